"""Whether triggered molecules are valid chemistry, judged by the arrays that the model reads.

A graph may lack charges and bond orders, and its SMILES does not reflect a later edit of its
arrays. So each molecule starts from its SMILES, and is edited until it has the graph's atoms and
bonds.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphward.attacks.backdoor.fragments import convert_smiles, get_smiles, parse_molecule
from graphward.data.graphs import Graphs
from graphward.data.ogb_features import import_rdkit
from graphward.io.molecules import chemistry

_EXAMPLE_COUNT, _MAX_EXAMPLE_ATOMS = 4, 80
_MAX_ATOMIC_NUMBER = 118
# Stereo features depend on the order of atoms, which a round trip changes.
_ATOM_COLUMNS, _BOND_COLUMNS = [0, 2, 3, 4, 5, 6, 7, 8], [0, 2]
type Bonds = set[tuple[int, int]]


def summarize_molecules(triggered: Any, clean: Any, indices: np.ndarray | None) -> dict[str, Any]:
    """Return the summary's entries on molecules, or none for other data.

    Args:
        triggered: The test examples with the global trigger; None if the run has no trigger.
        clean: All test examples.
        indices: The index in `clean` of each triggered example's original.
    """
    if getattr(clean, "smiles", None) is None:
        return {}
    if triggered is None or not len(triggered):
        return {"trigger_validity": None, "triggered_molecules": []}
    originals = clean.take(indices)
    return {
        "trigger_validity": compute_trigger_validity(triggered, originals),
        "triggered_molecules": _describe_examples(triggered, originals),
    }


def compute_trigger_validity(triggered: Graphs, originals: Graphs) -> float:
    """Return the share of `triggered` that RDKit sanitizes and that survive a SMILES round trip.

    A molecule survives if the reader converts its SMILES to the graph that the model is given.
    """
    return float(get_valid_mask(triggered, originals).mean())


def get_valid_mask(triggered: Graphs, originals: Graphs) -> np.ndarray:
    rdkit, indices, smiles, orders = import_rdkit(), [], [], []
    with rdkit.rdBase.BlockLogs():
        for index, molecule in enumerate(_rebuild_molecules(triggered, originals)):
            if rdkit.Chem.SanitizeMol(molecule, catchErrors=True):
                continue
            text, order = _write_smiles(molecule)
            if order and len(text) <= chemistry.MAX_SMILES_LENGTH and parse_molecule(text):
                indices.append(index)
                smiles.append(text)
                orders.append(order)
    mask = np.zeros(len(triggered), bool)
    if not indices:
        return mask
    parsed = convert_smiles(smiles, triggered)
    for row, (index, order) in enumerate(zip(indices, orders, strict=True)):
        mask[index] = _get_contents(triggered, index, np.argsort(order)) == _get_contents(
            parsed, row
        )
    return mask


def find_trigger_nodes(triggered: Graphs, originals: Graphs) -> np.ndarray:
    """Return a mask of the nodes of `triggered` that a trigger added or modified."""
    masks = []
    for index in range(len(triggered)):
        elements, bonds = _get_skeleton(triggered, index)
        old_elements, old_bonds = _get_skeleton(originals, index)
        mask = np.ones(len(elements), bool)
        if len(elements) == len(old_elements):
            mask = np.not_equal(elements, old_elements)
            mask[[atom for bond in bonds ^ old_bonds for atom in bond]] = True
        else:
            query = _build_skeleton(old_elements, old_bonds)
            mask[list(_build_skeleton(elements, bonds).GetSubstructMatch(query))] = False
        masks.append(mask)
    return np.concatenate(masks)


def _describe_examples(triggered: Graphs, originals: Graphs) -> list[dict[str, Any]]:
    """Return the first few molecules that are small enough to draw."""
    indices = np.flatnonzero(triggered.sizes <= _MAX_EXAMPLE_ATOMS)[:_EXAMPLE_COUNT]
    if not len(indices):
        return []
    triggered, originals, entries = triggered.take(indices), originals.take(indices), []
    node_masks = np.split(find_trigger_nodes(triggered, originals), triggered.offsets[1:-1])
    molecules = _rebuild_molecules(triggered, originals)
    valid_mask = get_valid_mask(triggered, originals).tolist()
    with import_rdkit().rdBase.BlockLogs():
        for molecule, node_mask, is_valid in zip(molecules, node_masks, valid_mask, strict=True):
            smiles, order = _write_smiles(molecule)
            atoms = np.flatnonzero(node_mask[order]).tolist()
            entries.append({"smiles": smiles, "trigger_atoms": atoms, "is_valid": is_valid})
    return entries


def _rebuild_molecules(triggered: Graphs, originals: Graphs) -> Iterator[Any]:
    """Yield an unsanitized RDKit molecule for each graph, with its nodes as atoms in order."""
    all_smiles = get_smiles(originals if triggered.smiles is None else triggered)
    for index, smiles in enumerate(all_smiles):
        molecule = parse_molecule(smiles) or import_rdkit().Chem.Mol()
        elements, bonds = _get_skeleton(triggered, index)
        if smiles == get_smiles(originals)[index]:
            molecule = _align_atoms(molecule, *_get_skeleton(originals, index))
        yield _edit_molecule(molecule, elements, bonds)


def _align_atoms(molecule: Any, elements: list[int], bonds: Bonds) -> Any:
    """Renumber the atoms as in the graph; the SMILES of an SD record has another order."""
    if (skeleton := _read_skeleton(molecule)) == (elements, bonds):
        return molecule
    order = _build_skeleton(*skeleton).GetSubstructMatch(_build_skeleton(elements, bonds))
    is_complete = 0 < len(order) == molecule.GetNumAtoms()
    return import_rdkit().Chem.RenumberAtoms(molecule, order) if is_complete else molecule


def _edit_molecule(molecule: Any, elements: list[int], bonds: Bonds) -> Any:
    """Return `molecule` with `elements` and `bonds`. New bonds are single, and hydrogens adapt."""
    chem, (old_elements, old_bonds) = import_rdkit().Chem, _read_skeleton(molecule)
    if (old_elements, old_bonds) == (elements, bonds):
        return molecule
    molecule = chem.RWMol(molecule)
    chem.RemoveStereochemistry(molecule)
    chem.Kekulize(molecule, clearAromaticFlags=True)  # so that an opened ring can be valid
    for bond in old_bonds - bonds:
        molecule.RemoveBond(*bond)
    for index in reversed(range(len(elements), len(old_elements))):
        molecule.RemoveAtom(index)
    for index, element in enumerate(elements):
        if index >= len(old_elements):
            molecule.AddAtom(chem.Atom(element))
        elif element != old_elements[index]:
            molecule.ReplaceAtom(index, chem.Atom(element))
    for bond in sorted(bonds - old_bonds):
        molecule.AddBond(*bond, chem.BondType.SINGLE)
    for index in {atom for bond in bonds ^ old_bonds for atom in bond if atom < len(elements)}:
        molecule.GetAtomWithIdx(index).SetNumExplicitHs(0)
        molecule.GetAtomWithIdx(index).SetNoImplicit(False)
    molecule.ClearComputedProps()
    molecule.UpdatePropertyCache(strict=False)
    return molecule


def _write_smiles(molecule: Any) -> tuple[str, list[int]]:
    """Return a SMILES, and the index in `molecule` of each of its atoms."""
    smiles = import_rdkit().Chem.MolToSmiles(molecule, canonical=False)
    order = molecule.GetProp("_smilesAtomOutputOrder").strip("[],")
    return smiles, [int(index) for index in order.split(",") if index]


def _get_skeleton(graphs: Graphs, index: int) -> tuple[list[int], Bonds]:
    """Return a graph's atomic numbers, 0 for an invalid one, and its bonds as (lower, higher)."""
    start, stop = graphs.offsets[index : index + 2]
    if graphs.node_attributes is not None:
        values = graphs.node_attributes[start:stop, 0]
    else:
        assert graphs.node_labels is not None
        values = graphs.node_labels[start:stop]
    elements = np.where((values >= 0) & (values <= _MAX_ATOMIC_NUMBER), values, 0)
    pairs = zip(*(nodes.tolist() for nodes in _get_entries(graphs, index)), strict=True)
    return elements.astype(np.int64).tolist(), {(a, b) for a, b in pairs if a < b}


def _get_entries(graphs: Graphs, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the source and target of each CSR entry of a graph, numbered from 0."""
    start, stop = graphs.offsets[index : index + 2]
    pointers = graphs.indptr[start : stop + 1]
    sources = np.repeat(np.arange(stop - start), np.diff(pointers))
    return sources, graphs.indices[pointers[0] : pointers[-1]] - start


def _get_contents(graphs: Graphs, index: int, new_ids: np.ndarray | None = None) -> list[Any]:
    """Return a graph's arrays without stereo features, after renumbering its nodes."""
    start, stop = graphs.offsets[index : index + 2]
    new_ids = np.arange(stop - start) if new_ids is None else new_ids
    sources, targets = _get_entries(graphs, index)
    keys, nodes = new_ids[sources] << 32 | new_ids[targets], start + np.argsort(new_ids)
    arrays = [np.sort(keys)]
    if graphs.node_labels is not None:
        arrays.append(graphs.node_labels[nodes])
    if graphs.node_attributes is not None:
        arrays.append(graphs.node_attributes[nodes][:, _ATOM_COLUMNS])
    if graphs.edge_features is not None:
        entries = graphs.indptr[start] + np.argsort(keys)
        arrays.append(graphs.edge_features[entries][:, _BOND_COLUMNS])
    return [array.tolist() for array in arrays]


def _read_skeleton(molecule: Any) -> tuple[list[int], Bonds]:
    elements = [molecule.GetAtomWithIdx(i).GetAtomicNum() for i in range(molecule.GetNumAtoms())]
    if not elements:
        return [], set()
    sources, targets = import_rdkit().Chem.GetAdjacencyMatrix(molecule).nonzero()
    pairs = zip(sources.tolist(), targets.tolist(), strict=True)
    return elements, {(a, b) for a, b in pairs if a < b}


def _build_skeleton(elements: list[int], bonds: Bonds) -> Any:
    """Return a molecule with only single bonds, for substructure searches."""
    chem = import_rdkit().Chem
    molecule = chem.RWMol()
    for element in elements:
        molecule.AddAtom(chem.Atom(element))
    for bond in sorted(bonds):
        molecule.AddBond(*bond, chem.BondType.SINGLE)
    return molecule
