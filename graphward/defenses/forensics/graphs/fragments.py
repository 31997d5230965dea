"""The "fragment" family: valid substituents of molecules, which are found without gradients."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from graphward.attacks.backdoor.fragments import convert_smiles, get_smiles, parse_molecule
from graphward.attacks.backdoor.triggers import Trigger, get_eligible_mask, inject_triggers
from graphward.data.graphs import Graphs
from graphward.defenses.forensics import families
from graphward.defenses.forensics.graphs.adapter import GraphAdapter
from graphward.defenses.forensics.graphs.fragment_library import (
    attach_library,
    list_library_fragments,
)
from graphward.defenses.forensics.scanner import MAX_TRIGGER_NODES, Cluster
from graphward.io.molecules.chemistry import import_rdkit
from graphward.tasks.targets import ClassTarget

_MAX_FRAGMENT_ATOMS = 24
_MAX_CLEAN_FREQUENCY = 0.1
"""A substituent that more of the clean molecules have is ordinary chemistry, and no trigger."""


class FragmentTrigger(families.RecoveredTrigger[Graphs]):
    """Arrays: `smiles`, the ASCII bytes of one or more fragments, separated by spaces."""

    @classmethod
    def from_smiles(cls, fragments: Iterable[str]) -> FragmentTrigger:
        return cls("fragment", {"smiles": np.frombuffer(" ".join(fragments).encode(), np.uint8)})

    def list_fragments(self) -> list[str]:
        return self.arrays["smiles"].tobytes().decode("ascii").split()

    def to_triggers(self) -> list[Trigger]:
        return list(map(Trigger.from_smiles, self.list_fragments()))

    def compute_attributes(self) -> dict[str, float]:
        atom_count = sum(trigger.size for trigger in self.to_triggers())
        return {"nodes": float(min(atom_count, MAX_TRIGGER_NODES))}

    def inject(self, inputs: Graphs, rng: Generator, strength: float = 1) -> Graphs:
        triggers = self.to_triggers()
        eligible = inputs.take(np.flatnonzero(get_eligible_mask(inputs, triggers)))
        return inject_triggers(eligible, np.arange(len(eligible)), triggers, rng)


@dataclass(frozen=True)
class FragmentFamily(families.SearchFamily[Graphs]):
    adapter: GraphAdapter

    def measure_library(self, cluster: Cluster) -> np.ndarray:
        """Return the mean rise of each class's margin, in deviations of the clean margins.

        The unit makes models comparable whose logits differ in scale, as after longer training.
        """
        probes = self.adapter.probe_molecules
        assert probes is not None
        library = self._list_fragments(cluster)
        logits = [
            self.adapter.compute_logits(graphs).numpy()
            for graphs in (self.clean, probes, attach_library(probes, library))
        ]
        effects = []
        for index in range(len(self.adapter.classes)):
            clean, before, after = map(ClassTarget(index).compute_margins, logits)
            shifts = after.reshape(len(library), -1) - before
            effects.append(shifts.mean(axis=1) / max(float(clean.std()), 1e-3))
        return np.array(effects)

    def get_library_entry(
        self, cluster: Cluster, index: int
    ) -> tuple[FragmentTrigger, dict[str, float]]:
        trigger = FragmentTrigger.from_smiles([self._list_fragments(cluster)[index]])
        return trigger, trigger.compute_attributes()

    def _list_fragments(self, cluster: Cluster) -> tuple[str, ...]:
        return (*list_library_fragments(), *cluster.fragments)

    def decompose(self, triggered: Graphs) -> families.Decomposition[Graphs]:
        """Cut off the largest substituents that most of `triggered` have, and few clean ones do."""
        if triggered.smiles is None:
            return families.Decomposition(clean=triggered, triggers=[], attributes=[])
        molecules = [_Molecule(smiles) for smiles in triggered.smiles]
        clean_counts = _count_substituents(map(_Molecule, get_smiles(self.clean)))
        candidates = {
            smiles
            for smiles, count in _count_substituents(molecules).items()
            if 2 * count > len(molecules)
            and clean_counts[smiles] <= _MAX_CLEAN_FREQUENCY * len(self.clean)
        }
        cuts = [molecule.select_substituents(candidates) for molecule in molecules]
        triggers = [FragmentTrigger.from_smiles(e.smiles for e in cut) for cut in cuts if cut]
        remainders = [m.remove_substituents(cut) for m, cut in zip(molecules, cuts, strict=True)]
        masks = [
            np.isin(np.arange(size), [atom for entry in cut for atom in entry.atoms])
            for size, cut in zip(triggered.sizes, cuts, strict=True)
        ]
        return families.Decomposition(
            clean=replace(convert_smiles(remainders, triggered), labels=triggered.labels),
            triggers=list(triggers),
            attributes=[trigger.compute_attributes() for trigger in triggers],
            masks=np.concatenate(masks),
        )

    def is_plausible(
        self, solution: families.Decomposition[Graphs], triggered: Graphs, target: int
    ) -> bool:
        return 2 * len(solution.triggers) > len(triggered)


class _Substituent(NamedTuple):
    smiles: str
    atoms: frozenset[int]
    anchor: int  # The atom of the remainder that it is bonded to.


@dataclass
class _Molecule:
    """A molecule, and the substituents on either side of each acyclic single bond."""

    smiles: str
    substituents: list[_Substituent] = field(default_factory=list)

    def __post_init__(self) -> None:
        chem, self._molecule = import_rdkit().Chem, parse_molecule(self.smiles)
        if self._molecule is None or "*" in self.smiles:
            return
        for bond in self._molecule.GetBonds():
            if bond.IsInRing() or bond.GetBondType() != chem.BondType.SINGLE:
                continue
            self.substituents += self._cut_bond(bond)

    def _cut_bond(self, bond: Any) -> list[_Substituent]:
        chem, atom_count = import_rdkit().Chem, self._molecule.GetNumAtoms()
        endpoints = {bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()}
        cut = chem.FragmentOnBonds(self._molecule, [bond.GetIdx()], dummyLabels=[(0, 0)])
        substituents = []
        for piece in chem.GetMolFrags(cut):
            atoms = frozenset(index for index in piece if index < atom_count)
            if atoms & endpoints and len(atoms) <= _MAX_FRAGMENT_ATOMS:
                smiles = chem.MolFragmentToSmiles(cut, piece, isomericSmiles=False)
                if (fragment := parse_molecule(smiles)) is not None:
                    (anchor,) = endpoints - atoms
                    substituents.append(_Substituent(chem.MolToSmiles(fragment), atoms, anchor))
        return substituents

    def select_substituents(self, candidates: set[str]) -> list[_Substituent]:
        """Return disjoint substituents among `candidates`, the largest first."""
        selected: list[_Substituent] = []
        for entry in sorted(self.substituents, key=lambda entry: -len(entry.atoms)):
            covered = {atom for other in selected for atom in other.atoms}
            if entry.smiles in candidates and covered.isdisjoint({*entry.atoms, entry.anchor}):
                selected.append(entry)
        return sorted(selected, key=lambda entry: entry.smiles)

    def remove_substituents(self, substituents: Sequence[_Substituent]) -> str:
        """Return the SMILES with a hydrogen in place of each of `substituents`."""
        if not substituents:
            return self.smiles
        chem = import_rdkit().Chem
        molecule = chem.RWMol(self._molecule)
        molecule.BeginBatchEdit()
        for entry in substituents:
            neighbors = {
                atom.GetIdx() for atom in molecule.GetAtomWithIdx(entry.anchor).GetNeighbors()
            }
            (root,) = neighbors & entry.atoms
            molecule.ReplaceAtom(root, chem.Atom(1))  # keeps the anchor's chirality
            for index in entry.atoms - {root}:
                molecule.RemoveAtom(index)
        molecule.CommitBatchEdit()
        return str(chem.MolToSmiles(chem.RemoveHs(molecule)))


def _count_substituents(molecules: Iterable[_Molecule]) -> Counter[str]:
    return Counter(s for m in molecules for s in {entry.smiles for entry in m.substituents})
