"""Attaching fragments to molecules, and the validity of triggered molecules."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rdkit import Chem

from graphward import GraphwardError, load_dataset
from graphward.attacks.backdoor.fragments import (
    BUILT_IN_FRAGMENTS,
    count_free_valences,
    parse_fragment,
    select_fragments,
)
from graphward.attacks.backdoor.fragments_validity import (
    compute_trigger_validity,
    find_trigger_nodes,
    get_valid_mask,
    summarize_molecules,
)
from graphward.attacks.backdoor.triggers import Trigger, get_eligible_mask, inject_triggers
from graphward.io.molecules.chemistry import add_ogb_features, convert_molecules
from tests.support import assert_same_graphs, make_random_graphs

MOLECULES = [
    "N[C@@H](C)C(=O)O",
    "C/C=C/c1cc[nH]c1",
    "C[N+](C)(C)C.[Cl-].O",
    "[O-][N+](=O)c1ccccc1",
    "[2H]C([H])([H])[CH2]",
    "C",
    "*CC[CH3:1]",
]
KINDS = ("labels", "ogb")


def attach_to_all(graphs, *fragments, seed=0):
    parts, rng = list(map(Trigger.from_smiles, fragments)), np.random.default_rng(seed)
    return inject_triggers(graphs, np.arange(len(graphs)), parts, rng)


def test_built_in_fragments_are_distinct_and_valid():
    canonical = {parse_fragment(smiles).canonical_smiles for smiles in BUILT_IN_FRAGMENTS}
    assert len(canonical) == len(BUILT_IN_FRAGMENTS)
    graphs = convert_molecules(MOLECULES, "ogb")
    for smiles in BUILT_IN_FRAGMENTS:
        assert compute_trigger_validity(attach_to_all(graphs, smiles), graphs) == 1, smiles


def test_selection_skips_user_fragments():
    respelled = Chem.MolToSmiles(Chem.MolFromSmiles(BUILT_IN_FRAGMENTS[0]), rootedAtAtom=2)
    assert select_fragments([respelled], 3) == [respelled, *BUILT_IN_FRAGMENTS[1:3]]
    with pytest.raises(GraphwardError, match="at least 2 more --trigger-smiles"):
        select_fragments([], len(BUILT_IN_FRAGMENTS) + 2)


@pytest.mark.parametrize(
    ("smiles", "message"),
    [
        ("*C(", "not a SMILES"),
        ("*C N", "not a SMILES"),
        ("*C(C)(C)(C)C", "valence"),
        ("CC", "0 attachment points"),
        ("*CC*", "2 attachment points"),
        ("C*C", "2 attachment points"),
        ("*=O", "single bond"),
        ("*C.O", "not connected"),
        ("*", "no heavy atom"),
        ("*[H]", "no heavy atom"),
    ],
)
def test_invalid_fragment_is_named(smiles, message):
    with pytest.raises(ValueError, match=message) as error:
        Trigger.from_smiles(smiles)
    assert repr(smiles) in str(error.value)


@pytest.mark.parametrize("kind", KINDS)
def test_triggered_molecules_equal_reader_output(kind):
    graphs = convert_molecules(MOLECULES, kind)
    triggered = attach_to_all(graphs, "*S(=O)(=O)C#N", "c1ccccc1*")
    Path("set.csv").write_text("\n".join(["smiles", *triggered.smiles]))
    dataset = load_dataset("set.csv", labelled=False)
    assert_same_graphs(triggered, (add_ogb_features(dataset) if kind == "ogb" else dataset).graphs)
    assert (triggered.sizes - graphs.sizes == 11).all()
    assert find_trigger_nodes(triggered, graphs).sum() == 11 * len(graphs)


@pytest.mark.parametrize(
    ("smiles", "fragment", "expected"),
    [
        ("F[C@H](Cl)Br", "*I", "F[C@](I)(Cl)Br"),
        ("ClC(Cl)Cl", "F[C@H](*)Br", "F[C@H](C(Cl)(Cl)Cl)Br"),
        ("F/C=C(/Cl)Br", "*I", "F/C(I)=C(/Cl)Br"),
        ("Clc1c(Cl)c(Cl)c(Cl)[nH]1.O", "*C", "Clc1c(Cl)c(Cl)c(Cl)n1C.O"),
    ],
)
def test_fragment_replaces_only_free_hydrogen(smiles, fragment, expected):
    (actual,) = attach_to_all(convert_molecules([smiles]), fragment).smiles
    assert Chem.CanonSmiles(actual) == Chem.CanonSmiles(expected)


def test_injection_is_seeded_and_limited_to_indices():
    graphs = replace(convert_molecules(MOLECULES * 3), labels=np.arange(21))
    first, repeated, other = (attach_to_all(graphs, "*Br", seed=s).smiles for s in (0, 0, 1))
    assert list(first) == list(repeated) != list(other)
    parts, rng = [Trigger.from_smiles("*Br")], np.random.default_rng(0)
    output = inject_triggers(graphs, np.array([4, 1]), parts, rng)
    assert np.flatnonzero(output.sizes != graphs.sizes).tolist() == [1, 4]
    assert output.labels.tolist() == graphs.labels.tolist()


def test_eligibility_needs_free_valences():
    graphs = convert_molecules(["FC(F)(F)F", "FC(F)F.O", "FCF"])
    assert count_free_valences(graphs).tolist() == [0, 1, 2]
    parts = [Trigger.from_smiles("*Br")] * 2
    assert get_eligible_mask(graphs, parts).tolist() == [False, False, True]
    with pytest.raises(ValueError, match="free valence"):
        attach_to_all(graphs, "*Br")
    with pytest.raises(GraphwardError, match="needs molecules with SMILES"):
        get_eligible_mask(make_random_graphs(0), parts)


@pytest.mark.parametrize("kind", KINDS)
def test_clique_trigger_is_invalid(kind):
    graphs = convert_molecules(["CCCCCCCC", "c1ccccc1CO"], kind)
    clique = Trigger(size=6, edges=np.column_stack(np.triu_indices(6, k=1)))
    triggered = inject_triggers(graphs, np.arange(2), [clique], np.random.default_rng(0))
    summary = summarize_molecules(triggered, graphs, np.arange(2))
    assert summary["trigger_validity"] == 0
    assert [len(entry["trigger_atoms"]) for entry in summary["triggered_molecules"]] == [6, 6]


@pytest.mark.parametrize(("kind", "expected"), [("labels", True), ("ogb", False)])
def test_validity_judges_arrays_instead_of_smiles(kind, expected):
    graphs = convert_molecules(["CCCC"], kind)
    # Cyclobutane is valid, but the ogb features still say that no atom is in a ring.
    ring = graphs.with_edges(np.arange(4), np.roll(np.arange(4), 1))
    assert get_valid_mask(ring, graphs).tolist() == [expected]
    triggered = attach_to_all(graphs, "*Br")
    fluorine = replace(triggered, node_labels=np.full_like(triggered.node_labels, 9))
    assert get_valid_mask(fluorine, graphs).tolist() == [False]


def test_validity_accepts_other_atom_order():
    molecule = Chem.RenumberAtoms(Chem.MolFromSmiles("C[N+](C)(C)CC=O"), [6, 3, 5, 0, 4, 2, 1])
    graphs = convert_molecules([molecule])
    assert compute_trigger_validity(graphs, graphs) == 1


def test_summary_without_trigger_or_smiles():
    assert summarize_molecules(None, make_random_graphs(0), None) == {}
    assert summarize_molecules(None, convert_molecules(["CC"]), None)["trigger_validity"] is None
