"""Drawings of molecules."""

from base64 import b64decode

import pytest

from graphward.reporting.molecules import draw_fragment, draw_molecule, draw_triggered_molecules


def decode_image(url):
    return b64decode(url.removeprefix("data:image/svg+xml;base64,")).decode()


@pytest.mark.parametrize("smiles", ["c1ccccc1C#N", "C12C3C14C23C4(F)(F)(F)F"])
def test_only_trigger_atoms_are_highlighted(smiles):
    assert decode_image(draw_molecule(smiles, [6, 7])).count("<ellipse") == 2
    assert "<ellipse" not in decode_image(draw_molecule(smiles, []))


def test_undrawable_entry_is_omitted():
    entries = [{"smiles": smiles, "trigger_atoms": [0, 99]} for smiles in ("<script>", "CC")]
    assert [entry["smiles"] for entry in draw_triggered_molecules(entries)] == ["CC"]
    assert draw_fragment("*C#N")
