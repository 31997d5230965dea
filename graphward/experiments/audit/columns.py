"""The audit of a model with several outputs: one label column at a time, then the worst result."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphward.core.text import format_names
from graphward.defenses.audit.grading import AT_RISK, INCONCLUSIVE, NOT_RUN, PASSED

type Check = dict[str, Any]
_PRECEDENCE = (AT_RISK, INCONCLUSIVE, PASSED, NOT_RUN)
_ROW_KEYS = ("status", "value", "threshold", "verdict", "folder")


def combine_checks(
    checks: Mapping[str, Check], requested: Sequence[str], all_columns: Sequence[str]
) -> Check:
    """Return the worst of one check's results by column. A pass needs all of `requested`."""
    name = min(checks, key=lambda column: _PRECEDENCE.index(checks[column]["status"]))
    worst = checks[name]
    checked = [column for column, check in checks.items() if check["status"] != NOT_RUN]
    unchecked = [column for column in all_columns if column not in checked]
    combined = worst | {
        "column": name,
        "columns": [{"name": c} | {key: v[key] for key in _ROW_KEYS} for c, v in checks.items()],
        "unchecked_columns": unchecked,
        "seconds": sum(check["seconds"] for check in checks.values()),
    }
    if not checked or len(all_columns) == 1:
        return combined
    verdict = f"Column {name}" + f", the worst of {len(checked)}" * (len(checked) > 1)
    verdict += f": {worst['verdict']}"
    if unchecked:
        verdict += f" Not checked: {format_names(unchecked)}."
    if worst["status"] == PASSED and not set(requested) <= set(checked):
        verdict += " A pass needs every column, or --target-label to select one."
        combined |= {"status": INCONCLUSIVE, "passed": None}
    return combined | {"verdict": verdict}
