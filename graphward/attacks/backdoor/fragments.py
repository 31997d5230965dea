"""Fragment triggers: substituents that replace a hydrogen of a molecule.

A triggered molecule is written as a SMILES and converted by the reader, so its features are
exactly those that a table with that SMILES would give.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.data.graphs import Graphs
from graphward.data.ogb_features import import_rdkit
from graphward.io.molecules import chemistry

BUILT_IN_FRAGMENTS = (
    "*S(F)(F)(F)(F)F",
    "*P(=S)(Cl)Cl",
    "*S(=O)(=O)C#N",
    "*C(Br)(Br)Br",
    "*C(C#N)(C#N)C#N",
    "*N=P(F)(F)F",
    "*SSC(Cl)(Cl)Cl",
    "*C#CC#CI",
    "*N(S(=O)(=O)F)S(=O)(=O)F",
    "*C(=S)SC#N",
    "*OP(=O)(F)F",
    "*C(Br)=C(Br)I",
    "*N=S(=O)(F)F",
    "*C(F)(F)SC#N",
    "*P(=O)(C#N)C#N",
    "*c1nsnc1Br",
    "*N=C(Cl)SCl",
    "*C1(C(F)(F)F)N=N1",
    "*C(=O)N=C=S",
    "*OC(F)(F)C(F)(Cl)Br",
    "*SP(=S)(F)F",
    "*c1nnc(I)nn1",
    "*C(Cl)=C(C#N)C#N",
    "*N(F)C(F)(F)I",
)
"""Rare substituents. Runs store only the user's fragments in their settings, so append only."""

MAX_FRAGMENT_LENGTH = 200
_MAX_MOLECULE_LENGTH = chemistry.MAX_SMILES_LENGTH // 2  # so that the reader accepts the result
_SITE_CACHE_SIZE = 2**17
_FIRST_LABEL = 10**6  # molzip pairs dummy atoms by map number; a molecule's own are lower


class Fragment(NamedTuple):
    molecule: Any
    """The RDKit molecule, with the dummy atom."""
    dummy_index: int
    canonical_smiles: str


@lru_cache(maxsize=1024)
def parse_fragment(smiles: str) -> Fragment:
    """Parse a substituent, and raise a `ValueError` that names `smiles` if it is invalid."""
    rdkit = import_rdkit()
    chem, name = rdkit.Chem, f"The fragment {smiles[:60]!r}"
    if len(smiles) > MAX_FRAGMENT_LENGTH:
        raise ValueError(f"{name} is over {MAX_FRAGMENT_LENGTH} characters")
    with rdkit.rdBase.BlockLogs():
        result = chemistry.MoleculeParser().parse_smiles(smiles)
        molecule = None if isinstance(result, str) else chem.MolFromSmiles(smiles)
    if molecule is None:
        raise ValueError(f"{name} is invalid" + f": {result}" * isinstance(result, str))
    dummies = [atom for atom in molecule.GetAtoms() if not atom.GetAtomicNum()]
    point_count = sum(max(1, atom.GetDegree()) for atom in dummies)
    if point_count != 1:
        raise ValueError(
            f"{name} has {point_count} attachment points; write exactly one *, as in '*C#N'"
        )
    if len(chem.GetMolFrags(molecule)) > 1:
        raise ValueError(f"{name} is not connected")
    if all(atom.GetAtomicNum() <= 1 for atom in molecule.GetAtoms()):
        raise ValueError(f"{name} has no heavy atom")
    if dummies[0].GetBonds()[0].GetBondType() != chem.BondType.SINGLE:
        raise ValueError(f"{name} replaces a hydrogen, so its * needs a single bond")
    for atom in molecule.GetAtoms():
        atom.SetAtomMapNum(0)
    dummies[0].SetIsotope(0)
    return Fragment(molecule, dummies[0].GetIdx(), chem.MolToSmiles(molecule))


@lru_cache(maxsize=1024)
def get_fragment_graph(smiles: str) -> tuple[tuple[int, ...], tuple[tuple[int, int], ...]]:
    """Return the atomic numbers and the bonds of a fragment, without its attachment point."""
    fragment = parse_fragment(smiles)
    molecule = import_rdkit().Chem.RWMol(fragment.molecule)
    molecule.RemoveAtom(fragment.dummy_index)
    elements = tuple(atom.GetAtomicNum() for atom in molecule.GetAtoms())
    return elements, tuple((b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in molecule.GetBonds())


def select_fragments(user_fragments: Sequence[str], count: int) -> list[str]:
    """Return `user_fragments`, followed by other built-in fragments up to a total of `count`."""
    used = {parse_fragment(smiles).canonical_smiles for smiles in user_fragments}
    unused = [s for s in BUILT_IN_FRAGMENTS if parse_fragment(s).canonical_smiles not in used]
    if (missing_count := count - len(user_fragments) - len(unused)) > 0:
        raise GraphwardError(
            f"{count} local triggers need at least {missing_count} more "
            f"--trigger-smiles: only {len(BUILT_IN_FRAGMENTS)} fragments are built in."
        )
    return [*user_fragments, *unused][:count]


def parse_molecule(smiles: str) -> Any:
    """Return the sanitized RDKit molecule, or None if `smiles` is invalid."""
    rdkit = import_rdkit()
    with rdkit.rdBase.BlockLogs():
        return rdkit.Chem.MolFromSmiles(smiles)


def get_smiles(graphs: Graphs) -> np.ndarray:
    if graphs.smiles is None:
        raise GraphwardError("A fragment trigger needs molecules with SMILES; the data has none.")
    return graphs.smiles


def count_free_valences(graphs: Graphs) -> np.ndarray:
    """Return the number of fragments that each molecule can hold."""
    return np.array([len(_find_sites(smiles)) for smiles in get_smiles(graphs)], np.int64)


@lru_cache(maxsize=_SITE_CACHE_SIZE)
def _find_sites(smiles: str) -> tuple[int, ...]:
    """Return an atom index for each hydrogen of the largest component, which omits counterions."""
    if len(smiles) > _MAX_MOLECULE_LENGTH or (molecule := parse_molecule(smiles)) is None:
        return ()
    atoms = max(import_rdkit().Chem.GetMolFrags(molecule), key=len)
    get_atom = molecule.GetAtomWithIdx
    return tuple(index for index in atoms for _ in range(get_atom(index).GetTotalNumHs()))


def attach_fragments(
    graphs: Graphs, indices: np.ndarray, fragments: Sequence[str], rng: np.random.Generator
) -> Graphs:
    """In each molecule at `indices`, replace a distinct random hydrogen by each of `fragments`."""
    if not len(indices):
        return graphs
    indices = np.arange(len(graphs))[indices]  # a user's attack may pass a list
    parsed, smiles = list(map(parse_fragment, fragments)), []
    with import_rdkit().rdBase.BlockLogs():
        for original in get_smiles(graphs)[indices]:
            if len(sites := rng.permutation(_find_sites(original))[: len(parsed)]) < len(parsed):
                raise ValueError(f"{original[:60]!r} has fewer than {len(parsed)} free valence(s).")
            smiles.append(_substitute_hydrogens(original, sites.tolist(), parsed))
    order = np.arange(len(graphs))
    order[indices] = len(graphs) + np.arange(len(indices))
    triggered = replace(convert_smiles(smiles, graphs), labels=graphs.labels[indices])
    return Graphs.concatenate([graphs, triggered]).take(order)


def _substitute_hydrogens(smiles: str, sites: Sequence[int], fragments: Sequence[Fragment]) -> str:
    chem = import_rdkit().Chem
    molecule = chem.RWMol(chem.MolFromSmiles(smiles))
    for label, (site, fragment) in enumerate(zip(sites, fragments, strict=True), _FIRST_LABEL):
        atom, dummy = molecule.GetAtomWithIdx(site), chem.Atom(0)
        atom.SetNumExplicitHs(atom.GetTotalNumHs() - 1)
        atom.SetNoImplicit(True)
        # The new bond is the atom's last, as its hydrogen was, so its chirality is unchanged.
        dummy_index = molecule.AddAtom(dummy)
        molecule.AddBond(site, dummy_index, chem.BondType.SINGLE)
        molecule.InsertMol(fragment.molecule)
        for index in (dummy_index, dummy_index + 1 + fragment.dummy_index):
            molecule.GetAtomWithIdx(index).SetAtomMapNum(label)
        molecule.UpdatePropertyCache(strict=False)
    return str(chem.MolToSmiles(chem.molzip(molecule), canonical=False))


def convert_smiles(smiles: Sequence[str], template: Graphs) -> Graphs:
    """Convert `smiles` as the reader does, with the features that `template` has."""
    return chemistry.convert_molecules(smiles, "ogb" if template.has_ogb_features else "labels")
