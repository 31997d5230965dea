"""The finding of one check, and the grading of an extraction attack by its fidelity."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import takewhile
from operator import itemgetter
from typing import Any, Self

from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.defenses.audit import DEFAULT_MAX_FIDELITY

PASSED, AT_RISK, INCONCLUSIVE, NOT_RUN = "passed", "at risk", "inconclusive", "not run"
SEED_COUNT = 3
_CONTROL_BUDGET_FACTOR = 4


@dataclass(frozen=True, kw_only=True)
class Finding:
    passed: bool | None  # None if the check did not run, or ran and is inconclusive.
    verdict: str
    measure: str | None = None  # The name of the metric in `value`, `control` and `threshold`.
    value: float | None = None
    control: float | None = None
    control_name: str | None = None
    threshold: float | None = None
    evidence: dict[str, Any] = field(default_factory=dict)
    advice: str | None = None
    remediation_commands: list[str] = field(default_factory=list)
    """To be run in this order from the audit's working directory."""
    directory: str | None = None  # The name of the check's run directory inside the audit's.
    notes: list[str] = field(default_factory=list)

    def mark_inconclusive(self, reason: str) -> Self:
        """Withdraw a pass whose positive control failed."""
        return replace(self, passed=None, verdict=f"{self.verdict} {reason}")

    def to_json(self) -> dict[str, Any]:
        if self.passed is None:
            status = NOT_RUN if self.value is None else INCONCLUSIVE
        else:
            status = PASSED if self.passed else AT_RISK
        finding = self if status == AT_RISK else replace(self, advice=None, remediation_commands=[])
        keys = {"remediation_commands": "mend", "directory": "folder"}
        return {"status": status} | {keys.get(k, k): v for k, v in asdict(finding).items()}


@dataclass(frozen=True)
class ExtractionCheck:
    queries: int | None
    max_fidelity: float | None
    unit: str
    default_budget: int
    max_budget: int
    measure_fidelity: Callable[[int], float]
    """Runs the attack with another budget, for the positive control."""
    answer: str = "label"  # What a query returns.

    def __post_init__(self) -> None:
        if (self.queries or 0) > self.max_budget:
            raise GraphwardError(
                f"--queries may be at most {self.max_budget:,}: other {self.unit} score the copy."
            )

    def grade_curve(
        self, curve: Sequence[Mapping[str, Any]], majority_fidelity: float, callback: Callback
    ) -> tuple[Finding, int]:
        """Return the finding, and the query budget to recommend.

        A pass needs the attack to copy this model, with more queries if necessary. Its failure is
        otherwise no evidence that the budget is too small.
        """
        # Agreeing with a model that nearly always predicts one class extracts nothing.
        required = max(DEFAULT_MAX_FIDELITY, (1 + majority_fidelity) / 2)
        limit = required if self.max_fidelity is None else self.max_fidelity
        points = [{k: row[k] for k in ("queries", "fidelity", "fidelity_std")} for row in curve]
        best = max(points, key=itemgetter("fidelity"))  # an attacker need not use its whole budget
        safe = list(takewhile(lambda point: point["fidelity"] <= limit, points))
        allowed, budget = (safe or points[:1])[-1], points[-1]["queries"]
        query_count, fidelity = best["queries"], best["fidelity"]
        finding = Finding(
            passed=fidelity <= limit,
            verdict=f"{query_count:,} {self.answer} queries buy a copy that agrees with the "
            f"model on {fidelity:.0%} of other {self.unit}. Always giving the commonest answer "
            f"agrees on {majority_fidelity:.0%}.",
            measure="A copy's fidelity",
            value=fidelity,
            control=majority_fidelity,
            control_name="Commonest answer",
            threshold=limit,
            evidence={"queries": budget, "seeds": SEED_COUNT, "by_budget": points},
            advice=f"Answer with {self.answer}s only, and allow each client {allowed['queries']:,} "
            f"queries, which buy {'' if safe else 'as much as '}{allowed['fidelity']:.0%}. "
            "Clients that collude add their budgets.",
        )
        if not finding.passed:
            return finding, allowed["queries"]
        larger = min(self.max_budget, _CONTROL_BUDGET_FACTOR * max(budget, self.default_budget))
        if fidelity <= required and larger > budget:
            callback.on_message(f"Positive control: extraction with {larger:,} queries")
            query_count, fidelity = larger, self.measure_fidelity(larger)
        control = {"queries": query_count, "fidelity": fidelity, "required_fidelity": required}
        finding = replace(finding, evidence=finding.evidence | {"positive_control": control})
        if fidelity <= required:
            finding = finding.mark_inconclusive(
                f"The attack is too weak to show resistance: with {query_count:,} queries it "
                f"reaches {fidelity:.0%}, and a successful copy needs over {required:.0%}."
            )
        return finding, allowed["queries"]
