"""The model under audit and its data, and the checks that each level implements."""

import shlex
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from graphward.core.callbacks import Callback
from graphward.core.config_file import load_config
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.defenses.audit import MIN_RETAINED_ACCURACY
from graphward.defenses.audit.grading import Finding
from graphward.experiments.audit.config import AuditConfig
from graphward.experiments.forensics.commands import run_scan
from graphward.experiments.forensics.config import ScanConfig
from graphward.experiments.forensics.files import read_scanner
from graphward.experiments.forensics.inputs import list_clean_models
from graphward.federation.model_data import resolve_model_data

_MIN_TEST_COUNT = 20
_FRAGMENT_KEYS = {"fragment", "effect", "reference_effect"}
_PASSED_BY_CODE = {"backdoor": False, "no_backdoor": True, "inconclusive": None}


class AuditTarget(ABC):
    """Loads and validates the model and its data. Each check takes a directory for its files."""

    data_description: ClassVar[str]
    level_settings: ClassVar[tuple[str, ...]]  # The settings that apply only to this level.
    column_flags: ClassVar[tuple[str, ...]]

    def __init__(self, settings: AuditConfig, model: Any, *, is_foreign: bool) -> None:
        spec = model.spec
        settings = settings.check_applicability(
            level_settings=self.level_settings,
            is_custom=bool(spec.custom),
            is_voting=bool(spec.parts),
            selects_features=is_foreign and "features" in self.level_settings,
            has_label_columns=spec.objective_name != "multiclass",
        )
        if settings.scanner:  # inside the check, a wrong path would only end as "not run"
            read_scanner(settings.scanner)
        for reference in settings.reference:
            list_clean_models(reference)
        self.model, self.is_foreign = model, is_foreign
        settings, source = resolve_model_data(settings, self.data_description)
        self.run, self.reader_options = source.run, dict(source.reader_options)
        loaded, self.data, counts = self.load_data(settings)
        self.data_hash = loaded.hash_content()
        self.split_seed = source.stored.get("seed", settings.seed)
        self.notes = source.check_data(self.data_hash, self.data.name)
        self.settings = settings.check_applicability(**loaded.collect_column_facts(settings.label))
        self.test_indices = source.get_test_indices(self.data_hash, counts)
        self.column_name: str | None = None
        self._reference_modules: list[Any] = []

    def list_columns(self) -> list[str]:
        """Return the label columns to check one by one; none for a model of classes."""
        return []

    def select_column(self, name: str) -> str:
        """Apply the following checks to the label column `name`, and return its definition."""
        raise NotImplementedError

    @abstractmethod
    def load_data(self, settings: AuditConfig) -> tuple[Any, Any, Any]:
        """Return the data as loaded and as aligned to the model, and its node and edge counts."""

    @abstractmethod
    def check_robustness(self, directory: Path, callback: Callback) -> Finding: ...

    @abstractmethod
    def check_extraction(self, directory: Path, callback: Callback) -> Finding: ...

    def check_backdoor(self, directory: Path, callback: Callback) -> Finding:
        """Run a scan, which uses neither the trigger nor the twin in the model's directory."""
        if self.model.spec.parts:
            raise GraphwardError(
                "A vote of parts has no gradients for a scan to use. Its certificate bounds what "
                "any trigger can do, planted or not."
            )
        model, data = self.settings.model, self.settings.get_source("data")
        names = {"label", "smiles", "objective", "code", "features", "reference", "scanner"}
        names |= {"seed", "device"}
        options = self.settings.model_dump(include=names, exclude_defaults=True)
        options |= {"model": model, "data": data, "out": directory}
        options |= {"target_label": self.column_name} if self.column_name else {}
        result = run_scan(load_config(ScanConfig, None, options), callback, self._reference_modules)
        summary: Any = result.summary
        best = result.list_top_candidates()[0]
        keys = ("target_class", "reference_models", "positive_control", "provenance")
        strongest = {key: best[key] for key in ("class", "form", "ease", "usual_ease")}
        evidence = {key: summary[key] for key in keys} | {"strongest": strongest}
        if description := result.describe_library_search():
            strongest |= {key: best[key] for key in best.keys() & _FRAGMENT_KEYS}
            evidence["library_search"] = description
        repair = ("forensics", "repair", format_path(model), "--trigger", format_path(directory))
        harden_command = self.format_command(
            "harden",
            format_path(model),
            *self.list_model_flags(),
            out=get_sibling(directory, "hardened"),
        )
        passed, notes = _PASSED_BY_CODE[summary["verdict_code"]], list(summary["notes"])
        if passed is None and not summary["provenance"].get("hardened"):
            notes.append(f"Hardening needs no trigger to be found: {harden_command}")
        return Finding(
            passed=passed,
            verdict=result.format_verdict(),
            measure="Scan score",
            value=summary["score"],
            control=0.0,  # a score counts deviations above the clean models' mean
            control_name="Clean models",
            threshold=summary["threshold"],
            evidence=evidence,
            advice="Unlearn the trigger that the scan found, with the first command. Or harden the "
            "model with the second, which does not depend on the scan being right or complete.",
            remediation_commands=[
                self.format_command(
                    *repair, *self.list_model_flags(), out=get_sibling(directory, "repaired")
                ),
                harden_command,
            ],
            directory=directory.name,
            notes=notes,
        )

    def list_model_flags(self) -> list[str]:
        """Return the flags that another command needs to load the model."""
        flags = ["--code", self.settings.code] if self.settings.code else []
        return flags + ["--features", self.settings.features] * (self.settings.features != "auto")

    def format_command(self, *args: object, out: Path | None = None) -> str:
        flags = {"data": "YOUR_DATA" if self.settings.has_object("data") else self.settings.data}
        flags |= {name: getattr(self.settings, name) for name in self.column_flags}
        for name, value in (flags | {"out": out and format_path(out)}).items():
            args += (f"--{name}", value) if value not in (None, "", "auto") else ()
        return shlex.join(map(str, ["graphward", *args]))

    def sample_test_set(self, indices: np.ndarray, max_count: int, unit: str) -> np.ndarray:
        if len(indices) < _MIN_TEST_COUNT:
            raise GraphwardError(
                f"There are {len(indices)} test {unit}, and a verdict needs {_MIN_TEST_COUNT}."
            )
        rng = make_rng(self.settings.seed, "audit sample")
        return np.sort(rng.permutation(indices)[:max_count])

    def grade_accuracy(self, value: float, clean: float, majority_rate: float) -> dict[str, Any]:
        """Return `Finding` fields. No edit changes a constant prediction, so it is the baseline."""
        if (threshold := self.settings.min_accuracy) is not None:
            return {"value": value, "threshold": threshold, "passed": value >= threshold}
        threshold = max(MIN_RETAINED_ACCURACY * clean, majority_rate)
        return {"value": value, "threshold": threshold, "passed": value > threshold}


def compute_majority_rate(labels: np.ndarray) -> float:
    return float(np.bincount(labels).max() / len(labels))


def format_path(path: str | Path) -> str:
    """Return `path` relative to the working directory if it is inside, and never like a flag."""
    path = Path(path).expanduser().resolve()
    text = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return f"./{text}" if text.startswith(("-", "~")) else text


def get_sibling(check_directory: Path, suffix: str) -> Path:
    """Return a path beside the audit's directory, which gets shared and so must hold no keys."""
    return Path(f"{check_directory.parent.resolve()}-{suffix}")
