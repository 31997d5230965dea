"""Load and validate the model and its data, then run each check."""

import time
from pathlib import Path

from graphward.core.callbacks import Callback
from graphward.core.devices import limit_threads, require_device
from graphward.core.errors import GraphwardError
from graphward.core.experiment import experiment
from graphward.core.results import open_job_directory
from graphward.defenses.audit.grading import Finding
from graphward.experiments.audit.columns import Check, combine_checks
from graphward.experiments.audit.config import CHECKS, AuditConfig
from graphward.experiments.audit.registry import TARGET_CLASSES
from graphward.experiments.audit.report import AuditResult, AuditSummary
from graphward.experiments.audit.target import AuditTarget
from graphward.experiments.forensics.foreign import load_any_model
from graphward.models.files import is_foreign_file

_SYNTHETIC_NOTE = "The data is synthetic; these figures say nothing about real data."


@experiment(AuditConfig, argument="model")
def audit(settings: AuditConfig, callback: Callback) -> AuditResult:
    """Check a model for a backdoor, for robustness to edits, and for the risk of extraction.

    Args:
        model: A run directory, its result, a model file, or with `code` a `state_dict` file.
        **overrides: The command's flags. `data` may also be graph objects.

    Returns:
        A result with an entry for each check in `summary["checks"]`, and the required checks that
        did not pass in `summary["unmet"]`.

    Raises:
        GraphwardError: The model, the data or a setting is invalid. A check that cannot run does
            not raise; its status is "not run".
    """
    require_device(settings.device)
    is_foreign = is_foreign_file(settings.model)
    spec = (model := load_any_model(settings, TARGET_CLASSES).to(settings.device)).spec
    settings = (
        target := TARGET_CLASSES[spec.task](settings, model, is_foreign=is_foreign)
    ).settings
    with open_job_directory(settings, {"data": target.data_hash}) as directory, limit_threads():
        if target.list_columns():
            checks = _check_columns(target, directory, callback)
        else:
            checks = {name: _run_check(name, target, directory / name, callback) for name in CHECKS}
        summary = AuditSummary(
            job=settings.job,
            task=spec.task,
            layer=target.model.spec.layer,
            data=target.data.name,
            checks=checks,
            required=settings.required_checks,
            unmet=[name for name in settings.required_checks if not checks[name]["passed"]],
            notes=[*target.data.notes, *target.notes] + [_SYNTHETIC_NOTE] * target.data.synthetic,
        )
        if target.list_columns():
            summary["objective"] = spec.objective_name
        return AuditResult(path=directory, summary=summary).save()


def _check_columns(target: AuditTarget, directory: Path, callback: Callback) -> dict[str, Check]:
    """Run every check on one label column after another, and return each check's worst result."""
    settings, columns, all_columns = (
        target.settings,
        target.list_columns(),
        target.model.spec.classes,
    )
    deadline = time.monotonic() + settings.time_limit
    results: dict[str, dict[str, Check]] = {}
    for column in columns:
        if results and not settings.target_label and time.monotonic() >= deadline:
            target.notes.append(
                f"--time-limit ended the audit after {len(results)} of {len(columns)} columns; "
                "--target-label all checks every one."
            )
            break
        callback.on_message(f"Column: {column}")
        try:
            target.notes.append(target.select_column(column))
        except GraphwardError as error:
            target.notes.append(str(error))
            skipped = Finding(passed=None, verdict=str(error)).to_json() | {"seconds": 0.0}
            results[column] = dict.fromkeys(CHECKS, skipped)
            continue
        suffix = f"-{all_columns.index(column) + 1}" * (len(columns) > 1)
        results[column] = {
            name: _run_check(name, target, directory / f"{name}{suffix}", callback)
            for name in CHECKS
        }
    if len(results) > 1 and "backdoor" in settings.selected_checks:
        target.notes.append(
            f"Each of the {len(results)} columns has its own scan, so their false alarms add up."
        )
    return {
        name: combine_checks({c: row[name] for c, row in results.items()}, columns, all_columns)
        for name in CHECKS
    }


def _run_check(name: str, target: AuditTarget, out: Path, callback: Callback) -> Check:
    """Return the check's summary. Its error does not prevent the other checks."""
    start_time = time.perf_counter()
    finding = Finding(passed=None, verdict="--checks leaves it out.")
    if name in target.settings.selected_checks:
        callback.on_message(f"Checking: {CHECKS[name].lower()}")
        try:
            finding = getattr(target, f"check_{name}")(out, callback)
        except GraphwardError as error:
            finding = Finding(passed=None, verdict=str(error))
    return finding.to_json() | {"seconds": time.perf_counter() - start_time}
