"""The RDKit adapter: parsing, conversion to graphs, and scaffolds."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from zlib import crc32

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.data import ogb_features
from graphward.data.dataset import UNLABELED, Dataset
from graphward.data.graphs import Graphs, compute_offsets
from graphward.data.ogb_features import import_rdkit
from graphward.io.cache import load_or_compute

MAX_SMILES_LENGTH = MAX_ATOMS = 5000
_HYDROGEN, _CARBON = 1, 6


def get_rdkit_version() -> str | None:
    return import_module("rdkit").__version__ if find_spec("rdkit") else None


class MoleculeParser:
    """Applies RDKit's default sanitization, without aromaticity and stereochemistry perception.

    Those steps are slow and do not affect the graphs. In place of an invalid molecule, the methods
    return an error message.
    """

    def __init__(self) -> None:
        self.chem = import_rdkit().Chem
        self._options = self.chem.SmilesParserParams()
        self._options.sanitize = self._options.removeHs = False
        self._options.parseName = False  # otherwise "CC O" parses as ethane with the name O
        # Otherwise RemoveHs keeps an imine's hydrogen, whose coordinates define a stereo bond.
        self._hydrogen_options = self.chem.RemoveHsParameters()
        self._hydrogen_options.removeDefiningBondStereo = True
        steps = ("CLEANUP", "CLEANUP_ORGANOMETALLICS", "PROPERTIES", "KEKULIZE", "FINDRADICALS")
        self._sanitize_flags = sum(getattr(self.chem, f"SANITIZE_{step}") for step in steps)

    def parse_smiles(self, smiles: str) -> Any:
        if len(smiles) > MAX_SMILES_LENGTH:
            return f"the SMILES is over {MAX_SMILES_LENGTH:,} characters"
        # RDKit silently truncates its input at an unknown character.
        is_printable = smiles.isascii() and smiles.isprintable()
        molecule = self.chem.MolFromSmiles(smiles, self._options) if is_printable else None
        if molecule is None or not molecule.GetNumAtoms():
            return f"{smiles[:60]!r} is not a SMILES"
        return self._sanitize_molecule(molecule, repr(smiles[:60]))

    def parse_record(self, record: str) -> tuple[Any, str, dict[str, str]]:
        title, supplier = record.partition("\n")[0], self.chem.SDMolSupplier()
        supplier.SetData(record, sanitize=False, removeHs=False, strictParsing=False)
        if (molecule := next(supplier, None)) is None:
            return "RDKit cannot read the connection table", title, {}
        properties = {name: molecule.GetProp(name) for name in molecule.GetPropNames()}
        if not 1 <= (atom_count := molecule.GetNumAtoms()) <= MAX_ATOMS:
            return f"{atom_count:,} atoms; expected 1 to {MAX_ATOMS:,}", title, properties
        return self._sanitize_molecule(molecule, "the molecule"), title, properties

    def remove_hydrogens(self, molecule: Any) -> tuple[Any, str]:
        """Return an SD record's heavy atoms, and their SMILES with the record's stereochemistry."""
        stereo_molecule = self.chem.RemoveHs(molecule, self._hydrogen_options, sanitize=False)
        stereo_molecule.UpdatePropertyCache(strict=False)
        smiles = self.chem.MolToSmiles(stereo_molecule, canonical=False)
        self.chem.RemoveStereochemistry(molecule)
        molecule = self.chem.RemoveHs(molecule, sanitize=False)
        molecule.UpdatePropertyCache(strict=False)
        return molecule, smiles

    def _sanitize_molecule(self, molecule: Any, description: str) -> Any:
        try:
            self.chem.SanitizeMol(molecule, self._sanitize_flags)
        except (ValueError, RuntimeError) as error:
            return f"RDKit refuses {description}: {' '.join(str(error).split())[:100]}"
        return molecule


def has_valid_smiles(cells: Sequence[str]) -> bool:
    molecules = map(MoleculeParser().parse_smiles, cells)
    with import_rdkit().rdBase.BlockLogs():
        return any(not isinstance(molecule, str) for molecule in molecules)


def convert_smiles(smiles: Sequence[str]) -> tuple[Graphs, dict[int, str]]:
    return pack_molecules(map(MoleculeParser().parse_smiles, smiles))


def convert_molecules(molecules: Sequence[Any], kind: str = "labels") -> Graphs:
    """Convert SMILES or sanitized RDKit molecules as a table's rows are, without labels.

    Args:
        molecules: The molecules. An RDKit molecule keeps its atom order.
        kind: The feature kind. Every kind but "ogb" gives only atomic numbers as node labels.

    Raises:
        GraphwardError: A SMILES is invalid.
    """
    chem, parser = import_rdkit().Chem, MoleculeParser()

    def parse_smiles(text: str) -> Any:
        molecule = chem.MolFromSmiles(text) if kind == "ogb" else None
        if molecule is None and isinstance(molecule := parser.parse_smiles(text), str):
            raise GraphwardError(f"Cannot convert a molecule: {molecule}.")
        return molecule

    with import_rdkit().rdBase.BlockLogs():
        smiles = [m if isinstance(m, str) else chem.MolToSmiles(m) for m in molecules]
        parsed = (parse_smiles(m) if isinstance(m, str) else m for m in molecules)
        is_ogb = kind == "ogb"
        graphs = ogb_features.featurize_molecules(parsed) if is_ogb else pack_molecules(parsed)[0]
    return replace(graphs, smiles=np.array(smiles, object))


def add_ogb_features(dataset: Dataset) -> Dataset:
    """Return `dataset` with the features of PyG's `from_smiles`, which are cached on disk."""

    def featurize(smiles: Sequence[str]) -> Graphs:
        def compute_arrays() -> dict[str, np.ndarray]:
            arrays = vars(ogb_features.featurize_smiles(smiles))
            return {name: array for name, array in arrays.items() if array is not None}

        content = "\n".join(smiles).encode()
        cache_key = "ogb", get_rdkit_version(), crc32(content)
        return Graphs(**load_or_compute(cache_key, content, compute_arrays))

    return ogb_features.add_ogb_features(dataset, featurize)


def pack_molecules(molecules: Iterable[Any]) -> tuple[Graphs, dict[int, str]]:
    """Return the valid molecules, with atomic numbers as node labels, and the errors by index."""
    chem, errors = import_rdkit().Chem, {}
    # One RDKit call per atom and bond would cost as much as parsing. Instead, one call returns all
    # bonds, and only non-carbon atoms are visited.
    pattern, match_options = chem.MolFromSmarts("[!#6]"), chem.SubstructMatchParameters()
    match_options.uniquify, match_options.maxMatches = False, MAX_ATOMS
    get_atomic_number = chem.Atom.GetAtomicNum

    def find_non_carbon_atoms(molecule: Any) -> tuple[list[int], list[int]]:
        atoms = [atom for (atom,) in molecule.GetSubstructMatches(pattern, match_options)]
        return atoms, list(map(get_atomic_number, map(molecule.GetAtomWithIdx, atoms)))

    sizes, bonds, atom_indices, atomic_numbers, atom_counts = [], [], [], [], []
    with import_rdkit().rdBase.BlockLogs():
        for index, molecule in enumerate(molecules):
            if isinstance(molecule, str):
                errors[index] = molecule
                continue
            atoms, elements = find_non_carbon_atoms(molecule)
            if _HYDROGEN in elements:
                molecule = chem.RemoveHs(molecule, sanitize=False)
                atoms, elements = find_non_carbon_atoms(molecule)
            adjacency = chem.GetAdjacencyMatrix(molecule)
            sizes.append(len(adjacency))
            bonds.append(adjacency.ravel().astype(bool).nonzero()[0])
            atom_indices += atoms
            atomic_numbers += elements
            atom_counts.append(len(atoms))

    offsets = compute_offsets(np.array(sizes, np.int64))
    node_labels = np.full(offsets[-1], _CARBON)
    atom_offsets = np.repeat(offsets[:-1], atom_counts)
    node_labels[np.array(atom_indices, np.int64) + atom_offsets] = atomic_numbers
    graph_index = np.repeat(np.arange(len(sizes)), list(map(len, bonds)))
    flat_bonds = np.concatenate([np.empty(0, np.int64), *bonds])
    sources, targets = np.divmod(flat_bonds, np.diff(offsets)[graph_index]) + offsets[graph_index]
    graphs = Graphs(
        offsets=offsets,
        indptr=compute_offsets(np.bincount(sources, minlength=offsets[-1])),
        indices=targets.astype(np.int32),
        labels=np.full(len(sizes), UNLABELED),
        node_labels=node_labels,
    )
    return graphs, errors


def compute_scaffold_ids(smiles: Sequence[str]) -> np.ndarray:
    """Return an id for each molecule's Bemis-Murcko scaffold. Acyclic molecules share one id."""

    def compute_arrays() -> dict[str, np.ndarray]:
        from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

        codes: dict[str, int] = {}
        scaffold_ids = []
        with import_rdkit().rdBase.BlockLogs():
            for text in smiles:
                try:
                    scaffold_ids.append(codes.setdefault(MurckoScaffoldSmiles(text), len(codes)))
                except ValueError:
                    raise GraphwardError(f"RDKit finds no scaffold for {text[:60]!r}.") from None
        return {"scaffolds": np.array(scaffold_ids)}

    content = "\n".join(smiles).encode()
    cache_key = "scaffolds", get_rdkit_version(), crc32(content)
    return load_or_compute(cache_key, content, compute_arrays)["scaffolds"]
