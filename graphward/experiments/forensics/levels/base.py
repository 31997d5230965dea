"""A model's validated inputs, with a subclass for each level."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, NotRequired, Self, TypedDict

import numpy as np
from matplotlib.figure import Figure
from numpy.random import Generator

from graphward.core.config import JobConfig
from graphward.core.errors import GraphwardError
from graphward.core.results import open_job_directory
from graphward.core.rng import make_rng
from graphward.core.storage import write_atomically
from graphward.data.labels import get_class_index
from graphward.defenses.forensics.calibration import ScanTarget
from graphward.defenses.forensics.decomposition import find_target, inject_round_robin
from graphward.defenses.forensics.families import Decomposition
from graphward.experiments.forensics.config import MAX_TRIGGERED, TriggeredConfig, ZooConfig
from graphward.federation.run_provenance import RunProvenance
from graphward.models.provenance import UNKNOWN_PROVENANCE, Provenance

_GENERATED_TRIGGERED_COUNT = 10
type Columns = Mapping[str, Any]


class InputSummary(TypedDict):
    job: str
    seconds: float
    task: str
    data: str
    classes: list[str]
    run: str | None
    clean_inputs: int
    held_out_inputs: int
    notes: list[str]
    trigger_features: NotRequired[list[str]]
    trigger_fragments: NotRequired[list[str]]
    target_label: NotRequired[str]


class TriggeredSamples(NamedTuple):
    """Inputs with a trigger. The other fields are known only if it is a run's own trigger."""

    triggered: Any
    originals: Any = None
    node_mask: Any = None


class ZooData(NamedTuple):
    settings: ZooConfig
    data_hash: str
    classes: Sequence[str]
    attacks: Sequence[str]
    train_member: Callable[[Path, str, int, str], None]
    """Takes the member's directory, attack, seed and target class."""


@dataclass(frozen=True)
class ForensicsInputs(ScanTarget, ABC):
    data_name: str
    column_facts: Mapping[str, bool]  # Whether the reader used --label and --smiles.
    held_out: Any = None  # Clean inputs that are used only to measure the result.
    run: RunProvenance | None = None
    provenance: Provenance = UNKNOWN_PROVENANCE
    columns: Columns = field(default_factory=dict)
    target_label: str | None = None  # The label column that `adapter` classifies, if it is one.
    model_facts: Mapping[str, bool] = field(default_factory=dict)

    data_description: ClassVar[str] = "about a hundred clean inputs with their labels"
    score_description: ClassVar[str]  # Continues the scan report's definition of the flip score.
    has_memorization: ClassVar[bool] = True
    repair_note: ClassVar[str] = ""  # A template with the fields `count` and `name`, of the data.

    @classmethod
    @abstractmethod
    def load(
        cls,
        module: Any,
        source: Any,
        columns: Columns,
        run: RunProvenance | None,
        target_label: str | None,
    ) -> Self:
        """Load data that must fit `module`. `clean` gets the inputs least likely trained on."""

    @classmethod
    def load_foreign_module(cls, path: str, code: str, dataset: Any, features: str) -> Any:
        """Return the class `code` with the `state_dict` in `path`, for `dataset` of this level."""
        raise NotImplementedError

    @abstractmethod
    def read_triggered(self, source: Any) -> Any:
        """Load triggered inputs, and raise GraphwardError unless they fit the model."""

    @abstractmethod
    def write_inputs(self, stem: Path, inputs: Any) -> None:
        """Write `inputs` in a format that `read_triggered` reads."""

    @abstractmethod
    def inject_run_trigger(
        self, run: RunProvenance, inputs: Any, rng: Generator
    ) -> TriggeredSamples:
        """Inject the true trigger of `run` into the eligible `inputs`."""

    @abstractmethod
    def plot_triggers(self, triggered: Any, clean: Any, masks: Any, clean_label: str) -> Figure: ...

    def select_samples(self, samples: TriggeredSamples, indices: np.ndarray) -> TriggeredSamples:
        return TriggeredSamples(samples.triggered.take(indices), samples.originals.take(indices))

    def score_solution(self, truth: TriggeredSamples, solution: Decomposition) -> dict[str, Any]:
        """Compare with the original inputs, which only a simulation has and no attempt has seen."""
        compute_distances = self.adapter.compute_distances
        scores = {
            "triggered_distance": compute_distances(truth.triggered, truth.originals).mean(),
            "recovered_distance": compute_distances(solution.clean, truth.originals).mean(),
        }
        if truth.node_mask is not None and solution.masks is not None:
            scores["node_recall"] = solution.masks[truth.node_mask].mean()
            scores["node_precision"] = truth.node_mask[solution.masks].mean()
        return {name: float(value) for name, value in scores.items()}

    def explain_inconclusive(self) -> str | None:
        """Return why the model's recorded history rules out a pass. It can never grant one."""
        if self.provenance.hardened:
            return (
                "The model was hardened. Hardening trains against triggers like those that this "
                "scan searches for, so the scan cannot detect what remains of a backdoor."
            )
        if not self.provenance.repairs:
            return None
        return (
            "The model was repaired. A repair unlearns what this scan finds, so the scan cannot "
            "detect what remains of the backdoor."
        )

    @contextmanager
    def open_job(self, settings: JobConfig) -> Iterator[Path]:
        """Refuse column settings that neither the data nor --triggered uses, and yield --out."""
        facts = {} if getattr(settings, "triggered", None) else self.column_facts
        settings, hashes = (
            settings.check_applicability(**facts, **self.model_facts),
            {"data": self.data_hash},
        )
        with open_job_directory(settings, hashes) as path, self.adapter.limit_threads():
            yield path

    def get_class_index(self, label: str) -> int:
        return get_class_index(self.adapter.classes, label, "The model")

    def build_summary(self, job: str, triggers: Sequence[Any], seconds: float) -> InputSummary:
        summary = InputSummary(
            job=job,
            seconds=seconds,
            task=self.adapter.level,
            data=self.data_name,
            classes=list(self.adapter.classes),
            run=str(self.run.directory) if self.run else None,
            clean_inputs=len(self.clean),
            held_out_inputs=len(self.held_out),
            notes=self.notes,
        )
        if fragments := Counter(s for trigger in triggers for s in trigger.list_fragments()):
            summary["trigger_fragments"] = [smiles for smiles, _ in fragments.most_common()]
        if self.target_label:
            summary["target_label"] = self.target_label
        return summary

    def plot_injection(self, triggers: Sequence[Any], clean: Any, rng: Generator) -> Figure:
        triggered, indices = inject_round_robin(self.adapter, triggers, clean, rng)
        return self.plot_triggers(triggered, clean.take(indices), None, "Clean")

    def load_triggered(self, source: Any) -> Any:
        if len(triggered := self.read_triggered(source)) > MAX_TRIGGERED:
            raise GraphwardError(
                f"--triggered has {len(triggered):,} inputs; give at most {MAX_TRIGGERED}. "
                "Ten are enough."
            )
        return triggered

    def collect_triggered(self, settings: TriggeredConfig) -> tuple[TriggeredSamples, int]:
        """Return --triggered, or else held-out inputs with the run's trigger, and their target."""
        adapter, run, label = self.adapter, self.run, settings.target_class
        requested = None if label is None else self.get_class_index(label)
        if settings.triggered is not None:
            inputs = self.load_triggered(settings.get_source("triggered"))
            target = find_target(adapter, inputs, requested)
            active = np.flatnonzero((adapter.predict(inputs) == target) & (inputs.labels != target))
            if count := len(inputs) - len(active):
                self.notes.append(
                    f"{count} input(s) do not activate the backdoor and are left out."
                )
            return TriggeredSamples(inputs.take(active)), target
        if run is None or run.target_class is None or run.target_label != self.target_label:
            raise GraphwardError(
                "--triggered is required: about ten inputs that activate the backdoor, with their "
                "true labels. To look for a backdoor without any, use `graphward forensics scan`."
            )
        if not run.has_fixed_trigger:
            raise GraphwardError(
                "--triggered is required: the run's attacker made a trigger for each input, and no "
                "more can be generated. `graphward forensics scan` needs none."
            )
        target = self.get_class_index(run.target_class) if requested is None else requested
        victims = adapter.select_victims(self.held_out, target)
        truth = self.inject_run_trigger(run, victims, make_rng(settings.seed, "plant"))
        if not len(truth.triggered):
            raise GraphwardError(
                f"--samples leaves {len(self.held_out)} held-out input(s), of which {len(victims)} "
                f"are outside class {adapter.classes[target]} and none is eligible for the run's "
                "trigger. Lower --samples, or give --triggered."
            )
        find_target(adapter, truth.triggered, target)
        active = np.flatnonzero(adapter.predict(truth.triggered) == target)
        return self.select_samples(truth, active[:_GENERATED_TRIGGERED_COUNT]), target


def write_npz(stem: Path, **arrays: Any) -> None:
    np.savez_compressed(content := BytesIO(), **arrays)
    write_atomically(stem.with_suffix(".npz"), content.getvalue())
