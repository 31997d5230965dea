"""The nine atom and three bond features of PyG's `from_smiles`, which `--features ogb` selects."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.data.dataset import UNLABELED, Dataset
from graphward.data.graphs import Graphs, compute_offsets

ATOM_SIZES = (119, 9, 11, 12, 9, 5, 8, 2, 2)
"""The category counts of atomic number, chirality, total degree, formal charge (from -5),
hydrogen count, radical electron count, hybridization, aromaticity and ring membership."""
BOND_SIZES = (22, 6, 2)
"""The category counts of bond type, stereo configuration and conjugation."""
BOND_TYPES = (
    *("UNSPECIFIED", "SINGLE", "DOUBLE", "TRIPLE", "QUADRUPLE", "QUINTUPLE", "HEXTUPLE"),
    *("ONEANDAHALF", "TWOANDAHALF", "THREEANDAHALF", "FOURANDAHALF", "FIVEANDAHALF", "AROMATIC"),
    *("IONIC", "HYDROGEN", "THREECENTER", "DATIVEONE", "DATIVE", "DATIVEL", "DATIVER", "OTHER"),
    "ZERO",
)
_HYBRIDIZATIONS = ("UNSPECIFIED", "S", "SP", "SP2", "SP3", "SP3D", "SP3D2", "OTHER")
_MIN_CHARGE = -5


def import_rdkit() -> Any:
    try:
        import rdkit.Chem
    except ImportError:
        raise GraphwardError("Molecules need RDKit. Install it with: pip install rdkit") from None
    return rdkit


def featurize_molecules(molecules: Iterable[Any]) -> Graphs:
    """Convert sanitized RDKit molecules. Node labels are atomic numbers.

    A value for which PyG has no category, and raises, gets the nearest one or "OTHER".
    """
    chem = import_rdkit().Chem
    atom, bond = chem.Atom, chem.Bond
    atom_getters = (
        *(atom.GetAtomicNum, atom.GetChiralTag, atom.GetTotalDegree, atom.GetFormalCharge),
        *(atom.GetTotalNumHs, atom.GetNumRadicalElectrons, atom.GetHybridization),
        *(atom.GetIsAromatic, atom.IsInRing),
    )
    bond_getters = (
        *(bond.GetBondType, bond.GetStereo, bond.GetIsConjugated),
        *(bond.GetBeginAtomIdx, bond.GetEndAtomIdx),
    )
    atom_columns: list[list[int]] = [[] for _ in atom_getters]
    bond_columns: list[list[int]] = [[] for _ in bond_getters]
    atom_counts, bond_counts = [], []
    for molecule in molecules:
        # Lookups by index are faster than RDKit's iterators.
        atoms = list(map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms())))
        bonds = list(map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())))
        for column, getter in zip(atom_columns, atom_getters, strict=True):
            column.extend(map(getter, atoms))
        for column, getter in zip(bond_columns, bond_getters, strict=True):
            column.extend(map(getter, bonds))
        atom_counts.append(len(atoms))
        bond_counts.append(len(bonds))

    atom_rows, bond_rows = (np.array(c, np.int64).T.copy() for c in (atom_columns, bond_columns))
    atom_rows[:, 3] -= _MIN_CHARGE
    atom_rows[:, 6] = _map_enum(chem.HybridizationType, _HYBRIDIZATIONS)[atom_rows[:, 6]]
    bond_rows[:, 0] = _map_enum(chem.BondType, BOND_TYPES)[bond_rows[:, 0]]
    sizes = np.array(atom_counts, np.int64)
    sources, targets = bond_rows[:, 3:].T + np.repeat(compute_offsets(sizes)[:-1], bond_counts)
    return Graphs.from_edges(
        sizes,
        sources,
        targets,
        labels=np.full(len(sizes), UNLABELED),
        node_labels=atom_rows[:, 0].copy(),
        node_attributes=clip_categories(atom_rows, ATOM_SIZES),
        edge_features=clip_categories(bond_rows[:, :3], BOND_SIZES),
    )


def _map_enum(enum: Any, names: Sequence[str]) -> np.ndarray:
    """Return the index in `names` of each value of an RDKit enumeration."""
    indices = np.full(max(enum.values) + 1, names.index("OTHER"))
    indices[[int(enum.names[name]) for name in names]] = np.arange(len(names))
    return indices


def clip_categories(values: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Return the nearest valid categories as int64. Generated triggers may have any number."""
    rounded = np.rint(values) if values.dtype.kind == "f" else values
    return rounded.clip(0, np.array(sizes) - 1).astype(np.int64, copy=False)


def featurize_smiles(smiles: Sequence[str]) -> Graphs:
    rdkit = import_rdkit()

    def parse_smiles(text: str) -> Any:
        if (molecule := rdkit.Chem.MolFromSmiles(text)) is None or not molecule.GetNumAtoms():
            raise GraphwardError(f"Cannot compute ogb features: {text[:60]!r} is not a SMILES.")
        return molecule

    with rdkit.rdBase.BlockLogs():
        return featurize_molecules(map(parse_smiles, smiles))


def add_ogb_features(
    dataset: Dataset, featurize: Callable[[Sequence[str]], Graphs] = featurize_smiles
) -> Dataset:
    """Return `dataset` with the features of its SMILES, or else with its own as integers."""
    if (graphs := dataset.graphs).has_ogb_features:
        return dataset
    source_hash = dataset.hash_content()
    if (smiles := dataset.smiles) is not None:
        if graphs.node_attributes is not None:
            dataset = dataset.with_notes("The graphs and their features are rebuilt from SMILES.")
        graphs = replace(featurize(smiles), labels=graphs.labels, smiles=np.array(smiles, object))
    else:
        atoms = _validate_categories(graphs.node_attributes, ATOM_SIZES)
        bonds = _validate_categories(graphs.edge_features, BOND_SIZES)
        if atoms is None or bonds is None:
            raise GraphwardError(
                f"--features ogb needs molecules, and {dataset.name} has neither SMILES nor the "
                "9 integer atom and 3 integer bond features of PyG's from_smiles."
            )
        node_labels = atoms[:, 0].copy()
        graphs = replace(
            graphs, node_labels=node_labels, node_attributes=atoms, edge_features=bonds
        )
    return replace(
        dataset,
        graphs=graphs,
        attribute_names=None,
        edge_feature_names=None,
        integer_shape=(len(ATOM_SIZES),),
        source_hash=source_hash,
    )


def _validate_categories(values: np.ndarray | None, sizes: Sequence[int]) -> np.ndarray | None:
    """Return `values` as int64 if each is a valid category, and otherwise None."""
    if values is None or values.shape[1] != len(sizes):
        return None
    categories = clip_categories(values, sizes)
    return categories if np.array_equal(categories, values) else None
