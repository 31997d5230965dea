"""Drawings of molecules, as SVG images for an <img>."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_WIDTH, _HEIGHT = 320, 220
_HIGHLIGHT_COLOR = (0.99, 0.73, 0.55)


def draw_triggered_molecules(entries: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return each drawable entry of a summary's `triggered_molecules`, with its `image`."""
    return [
        {**entry, "image": image}
        for entry in entries
        if (image := draw_molecule(entry["smiles"], entry["trigger_atoms"]))
    ]


def draw_fragment(smiles: str) -> str | None:
    return draw_molecule(smiles, ())


def draw_molecule(smiles: str, highlighted_atoms: Sequence[int]) -> str | None:
    """Return a data URL, or None if RDKit is missing or cannot draw `smiles`.

    A molecule with an impossible valence is drawn as it is written.
    """
    try:
        from rdkit import Chem, rdBase
        from rdkit.Chem.Draw import rdMolDraw2D
    except ImportError:  # the drawing code also needs system libraries
        return None
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles)
        is_valid = molecule is not None
        if not is_valid and (molecule := Chem.MolFromSmiles(smiles, sanitize=False)) is None:
            return None
        molecule.UpdatePropertyCache(strict=False)
        atoms = set(highlighted_atoms).intersection(range(molecule.GetNumAtoms()))
        bonds = [
            bond.GetIdx()
            for bond in molecule.GetBonds()
            if atoms >= {bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()}
        ]
        drawer: Any = rdMolDraw2D.MolDraw2DSVG(_WIDTH, _HEIGHT)
        drawer.drawOptions().setHighlightColour(_HIGHLIGHT_COLOR)
        drawer.drawOptions().prepareMolsBeforeDrawing = False
        try:
            molecule = rdMolDraw2D.PrepareMolForDrawing(
                molecule, kekulize=is_valid, addChiralHs=False, wedgeBonds=is_valid
            )
            drawer.DrawMolecule(molecule, highlightAtoms=sorted(atoms), highlightBonds=bonds)
        except ValueError, RuntimeError:
            return None
    drawer.FinishDrawing()
    return "data:image/svg+xml;base64," + b64encode(drawer.GetDrawingText().encode()).decode()
