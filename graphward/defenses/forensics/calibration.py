"""Run a scanner on a model, and calibrate its threshold on clean reference models."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import nn

from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.defenses.forensics.adapter import ModelAdapter
from graphward.defenses.forensics.defaults import INVERSION_STEPS
from graphward.defenses.forensics.detection import (
    MIN_CLASSES,
    MIN_REFERENCES,
    DetectionResult,
    compare_classes,
    compare_with_references,
)
from graphward.defenses.forensics.families import GradientFamily, SearchFamily, TriggerFamily
from graphward.defenses.forensics.inversion import InversionResult, invert_triggers, search_library
from graphward.defenses.forensics.registry import FAMILY_FACTORIES
from graphward.defenses.forensics.scanner import Calibration, Evidence, Scanner

_REFERENCE_COUNT = 8
type LibraryEffects = Mapping[int, Any]
"""By the index of a cluster, the results of `measure_library` for one model or for several."""


@dataclass(frozen=True)
class ScanTarget:
    adapter: ModelAdapter
    clean: Any  # The sample on which triggers are optimized.
    all_inputs: Any  # The inputs on which control models are trained.
    data_hash: str  # Of the data as it was loaded.
    notes: list[str]  # Caveats for the report. Methods append to it.
    reference_modules: list[nn.Module] = field(default_factory=list, kw_only=True)
    """The clean models trained so far. Scans of one model's label columns share this list."""

    def make_families(self, seed: int) -> dict[str, TriggerFamily]:
        families = FAMILY_FACTORIES[self.adapter.level](self.adapter, self.clean, seed)
        return {family.name: family for family in families}

    def measure_libraries(self, scanner: Scanner, seed: int) -> LibraryEffects:
        families = self._select_families(scanner, seed)
        return {
            index: family.measure_library(cluster).round(4)
            for index, (cluster, family) in enumerate(zip(scanner.clusters, families, strict=True))
            if isinstance(family, SearchFamily)
        }

    def invert_clusters(
        self,
        scanner: Scanner,
        steps: int,
        seed: int,
        libraries: tuple[LibraryEffects, LibraryEffects] | None = None,
    ) -> list[list[InversionResult]]:
        """`libraries` replaces this model's effects and the calibration's, for a reference."""
        stored = scanner.calibration.library_effects if scanner.calibration else {}
        effects, references = libraries or (self.measure_libraries(scanner, seed), stored)
        results = []
        for index, family in enumerate(self._select_families(scanner, seed)):
            cluster = scanner.clusters[index]
            if isinstance(family, GradientFamily):
                results.append(invert_triggers(family, cluster, steps=steps, seed=seed))
                continue
            assert isinstance(family, SearchFamily)
            rows = references.get(index, ())
            if {len(row) for model in rows for row in model} != {effects[index].shape[1]} or {
                len(model) for model in rows
            } != {len(effects[index])}:
                raise GraphwardError(
                    f"The scanner's threshold is for another library of {family.name} triggers; "
                    "--reference sets a new one."
                )
            results.append(search_library(family, cluster, effects[index], np.array(rows), seed))
        return results

    def _select_families(self, scanner: Scanner, seed: int) -> list[TriggerFamily]:
        families = self.make_families(seed)
        if missing := {cluster.form for cluster in scanner.clusters} - families.keys():
            raise GraphwardError(
                f"The scanner is for {min(missing)} triggers, which do not apply to this model."
            )
        return [families[cluster.form] for cluster in scanner.clusters]

    def detect(self, evidence: Evidence, calibration: Calibration | None) -> DetectionResult:
        """Compare `evidence` with the references', or without any, between the classes."""
        if calibration is None:
            return compare_classes(np.array(evidence))
        references = np.array(calibration.evidence)
        return compare_with_references(np.array(evidence), references, self.adapter.scoring_rule)

    def find_mismatch(self, calibration: Calibration) -> str | None:
        architecture = self.adapter.describe_architecture()
        # An older calibration may describe its architecture with fewer keys.
        if architecture | calibration.model != architecture:
            return "another architecture"
        if calibration.classes != self.adapter.classes:
            return "other classes"
        if calibration.data_hash is None:
            size_ratio = self.adapter.get_input_size(self.clean) / calibration.input_size
            return None if 2 / 3 < size_ratio < 3 / 2 else "other data"
        return None if calibration.data_hash == self.data_hash else "other data"

    def ensure_calibration(
        self, scanner: Scanner, steps: int | None, seed: int, callback: Callback
    ) -> Scanner:
        """Return `scanner` with the first control that applies: its own, new models, or none."""
        stored = scanner.calibration
        mismatch = self.find_mismatch(stored) if stored else None
        if stored and scanner.reference_count >= MIN_REFERENCES and not mismatch:
            if steps not in (None, stored.steps):
                raise GraphwardError(
                    f"The scanner's threshold holds for --steps {stored.steps}. Omit --steps, or "
                    "give --reference to set a new one."
                )
            if stored.data_hash is None:
                self.notes.append(
                    "The scanner records no hash of its data, so its threshold may be from other "
                    "data. --reference sets a new one."
                )
            return scanner
        stale_note = f"The scanner's clean models had {mismatch}, so its threshold is not used. "
        if mismatch:
            self.notes.append(stale_note.strip())
        if self.adapter.can_train(self.all_inputs):
            self.notes.append(
                f"The clean models were trained just now on {len(self.all_inputs):,} inputs. Give "
                "the scan's directory as --scanner to use them again."
            )
            references = self._train_references(seed, callback)
            return calibrate_scanner(scanner, references, steps, seed, callback)
        if scanner.is_guided or len(self.adapter.classes) < MIN_CLASSES:
            raise GraphwardError(
                f"{stale_note if mismatch else ''}A verdict needs {MIN_REFERENCES} or more clean "
                "models of this architecture to compare with; give them with --reference. Only an "
                f"unguided scan (no --scanner) of {MIN_CLASSES} or more classes needs none."
            )
        self.notes.append(
            "With no clean models, the model's other classes are the control. --reference gives a "
            "more reliable verdict."
        )
        return scanner.model_copy(update={"calibration": None})

    def _train_references(self, seed: int, callback: Callback) -> Iterator[ScanTarget]:
        for index in range(_REFERENCE_COUNT):
            if index < len(self.reference_modules):
                yield replace(self, adapter=self.adapter.with_module(self.reference_modules[index]))
                continue
            callback.on_message(f"Training clean model {index + 1} of {_REFERENCE_COUNT}")
            rng = make_rng(seed, "reference", index)
            model_seed = int(rng.integers(2**63))
            module = self.adapter.train_clean_model(self.all_inputs, index, model_seed, rng)
            self.reference_modules.append(module)
            yield replace(self, adapter=self.adapter.with_module(module))


def collect_evidence(results: Sequence[Sequence[InversionResult]]) -> Evidence:
    return [[(round(r.flip_score, 4), round(r.memorization, 4)) for r in row] for row in results]


def _stack_effects(libraries: Sequence[LibraryEffects]) -> dict[int, Any]:
    indices = libraries[0] if libraries else ()
    return {index: [library[index].tolist() for library in libraries] for index in indices}


def calibrate_scanner(
    scanner: Scanner,
    references: Iterable[ScanTarget],
    steps: int | None,
    seed: int,
    callback: Callback,
) -> Scanner:
    steps = steps or INVERSION_STEPS
    calibration: Calibration | None = None
    libraries: list[LibraryEffects] = []
    if scanner.has_library:  # each reference is compared with the others, so all are loaded first
        references = list(references)
        for reference in references:
            with reference.adapter.limit_threads():
                libraries.append(reference.measure_libraries(scanner, seed))
    for count, reference in enumerate(references, 1):
        callback.on_message(f"Scanning clean model {count}")
        if calibration and (mismatch := reference.find_mismatch(calibration)):
            raise GraphwardError(f"--reference model {count} has {mismatch} than the first.")
        with (adapter := reference.adapter).limit_threads():
            others = _stack_effects(libraries[: count - 1] + libraries[count:])
            pair = (libraries[count - 1] if libraries else {}), others
            evidence = collect_evidence(reference.invert_clusters(scanner, steps, seed, pair))
        if calibration:
            calibration.evidence.append(evidence)
        else:
            calibration = Calibration(
                model=adapter.describe_architecture(),
                classes=adapter.classes,
                input_size=adapter.get_input_size(reference.clean),
                steps=steps,
                data_hash=reference.data_hash,
                evidence=[evidence],
                library_effects=_stack_effects(libraries),
            )
    return scanner.model_copy(update={"calibration": calibration})
