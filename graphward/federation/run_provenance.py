"""What a model's file and run directory record about its training, its data and its trigger."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from graphward.attacks.backdoor.placement import Placement
from graphward.attacks.backdoor.triggers import Trigger
from graphward.attacks.registry import NO_ATTACK, get_attack_class, is_attack
from graphward.core.config_file import SETTINGS_FILE, read_toml
from graphward.core.errors import GraphwardError
from graphward.core.results import SUMMARY_FILE, load_result, read_json
from graphward.data.synthetic import NAME as SYNTHETIC
from graphward.defenses.forensics.defaults import VALUE_CLASSES
from graphward.federation.input_hashes import read_hashes
from graphward.federation.result import load_run
from graphward.models.adapters.factory import is_factory_reference
from graphward.models.files import is_foreign_file, read_header
from graphward.models.provenance import UNKNOWN_PROVENANCE, Provenance

TWIN_FILE = "twin.safetensors"
REPAIR_JOB, ZOO_MEMBER_JOB = "forensics repair", "forensics zoo member"
DERIVED_JOBS = (REPAIR_JOB, "harden")
"""Jobs that write a new model from another, whose run their summary names."""


@dataclass(frozen=True, kw_only=True)
class RunProvenance:
    directory: Path
    data: str
    data_hash: str | None  # None if the run predates data hashes, or has no test split.
    target_class: str | None  # None if nothing was poisoned.
    target_label: str | None = None  # The attacked assay or regression column.
    attack: str
    seed: int
    has_fixed_trigger: bool = True
    """False if the attacker optimized a trigger for each input, with models that were not saved."""
    triggers: list[Trigger] = field(default_factory=list)
    placement: Placement = "random"
    columns: dict[str, Any] = field(default_factory=dict)
    counts: tuple[int, int] | None = None  # The data's node count and edge count.
    test_indices: np.ndarray | None = None

    def get_test_indices(self, data_hash: str, counts: tuple[int, int]) -> np.ndarray | None:
        """Return the run's test set if it used this data; without a hash, judged by `counts`."""
        is_same_data = self.data_hash in (None, data_hash) and self.counts == counts
        return self.test_indices if is_same_data else None


def resolve_source(source: str) -> str:
    """Return the absolute path of `source`, or `source` itself if it is a data set's name."""
    path = Path(source).expanduser()
    return str(path.resolve()) if path.exists() and source.casefold() != SYNTHETIC else source


def is_same_source(source: object, stored: str) -> bool:
    return isinstance(source, str) and stored in (source, str(Path(source).expanduser().resolve()))


def get_model_directory(model: str) -> Path:
    path = Path(model).expanduser().resolve()
    return path if path.is_dir() else path.parent


def find_run(model: str) -> RunProvenance | None:
    directory = get_model_directory(model)
    if not Path(model).expanduser().exists() or not (directory / SUMMARY_FILE).is_file():
        return None
    try:
        summary = load_result(directory).summary
        if summary.get("job") in DERIVED_JOBS and summary["run"]:
            summary = load_result(directory := Path(summary["run"])).summary
    except GraphwardError:
        return None  # another program's summary, or a run that has moved
    if summary.get("job") == ZOO_MEMBER_JOB:
        return RunProvenance(
            directory=directory,
            target_class=summary["target_class"] if is_attack(summary["attack"]) else None,
            data_hash=summary.get("data_hash"),
            **{name: summary[name] for name in ("data", "attack", "seed")},
        )
    if not (directory / "triggers.json").exists():
        return None
    run, split = load_run(directory), directory / "split.json"
    attack = getattr(run.settings, "attack", NO_ATTACK)
    target = (summary.get("target") if run.triggers else None) or {}
    target_class = target.get("class") or run.settings.target_class
    if shift := target.get("shift"):
        target_class = VALUE_CLASSES[shift > 0]
    return RunProvenance(
        directory=directory,
        data=run.settings.data,
        # A deployed server has no split to reuse, and its hash is of the aligned test set.
        data_hash=read_hashes(directory).get("data") if split.exists() else None,
        target_class=target_class if run.triggers else None,
        target_label=target.get("label"),
        attack=attack,
        seed=run.settings.seed,
        has_fixed_trigger=not get_attack_class(attack).trains_surrogate,
        triggers=run.triggers,
        placement=run.settings.placement,
        columns=run.settings.columns,
        counts=(summary["data"]["nodes"], summary["data"]["edges"]),
        test_indices=np.array(read_json(split)["test"]) if split.exists() else None,
    )


def read_adjacent_settings(model: str) -> dict[str, Any]:
    """Return the unvalidated settings in the model's directory, or {} if it has none."""
    path = get_model_directory(model) / SETTINGS_FILE
    return read_toml(path) if path.is_file() else {}


def read_provenance(model: object) -> Provenance:
    if not isinstance(model, str) or is_factory_reference(model):
        return UNKNOWN_PROVENANCE
    provenance = UNKNOWN_PROVENANCE if is_foreign_file(model) else read_header(model)[1]
    if provenance != UNKNOWN_PROVENANCE:
        return provenance
    settings = read_adjacent_settings(model)
    if settings.get("job") == REPAIR_JOB:
        return provenance.with_repair("unknown")
    defense = settings.get("defense")
    return Provenance.from_federation(defense) if isinstance(defense, str) else provenance


def check_run_data(
    stored_hash: str | None, data_hash: str, name: str, *, is_from_run: bool
) -> list[str]:
    """Return a note if the hashes differ; raise instead if the data `is_from_run`, not --data."""
    if stored_hash in (None, data_hash):
        return []
    if is_from_run:
        raise GraphwardError(
            f"{name} has changed since the model's run (hash {str(stored_hash)[:8]}, now "
            f"{data_hash[:8]}); restore it, or name it with --data to use it without the run's "
            "test split."
        )
    return [f"{name} differs from the data of the model's run, so its test split is not used."]
