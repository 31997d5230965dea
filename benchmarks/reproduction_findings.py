"""The talk's 16 findings as hypotheses, and the rule that decides each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import inf
from statistics import fmean

from benchmarks import reproduction_samples as samples
from benchmarks.sweeps import select_runs
from graphward.defenses.registry import get_defense_name
from graphward.experiments.sweep.statistics import Study
from graphward.federation.result import Run
from graphward.reporting.intervals import SeedStatistics, compute_margin

ATTACKS = ("dba", "cba")
EQUIVALENCE_MARGIN = 0.1
STRONG_LIFT, WEAK_LIFT = 0.5, 0.1
SATURATED_SUCCESS = 0.95
MIN_DEVIATION = 0.01
"""A lower bound on the deviation over seeds, so that ties and rounding errors decide nothing."""


class Verdict(StrEnum):
    HOLDS = "Holds"
    REFUTED = "Does not hold"
    UNSETTLED = "Unsettled"


@dataclass(frozen=True)
class Finding:
    """The hypothesis that the mean of `sampler` is between `low` and `high`.

    Attributes:
        unmet_precondition: Why the experiment cannot test the hypothesis, or "" if it can.
    """

    claim: str
    sampler: samples.Sampler
    low: float = -inf
    high: float = inf
    unmet_precondition: str = ""

    def compute_interval(self, comparison_count: int = 1) -> tuple[float, float]:
        """Return the 95% t interval over seeds, Bonferroni-corrected for `comparison_count`."""
        statistics = SeedStatistics.from_values(self.sampler("").values())
        if statistics is None or statistics.deviation is None:
            return -inf, inf
        deviation = max(statistics.deviation, MIN_DEVIATION)
        margin = compute_margin(deviation, statistics.seeds, comparison_count)
        return statistics.mean - margin, statistics.mean + margin

    def compute_verdict(self, comparison_count: int = 1) -> Verdict:
        """It holds if the interval is inside (`low`, `high`), and not if they are disjoint."""
        lower, upper = self.compute_interval(comparison_count)
        if self.unmet_precondition:
            return Verdict.UNSETTLED
        if self.low < lower and upper < self.high:
            return Verdict.HOLDS
        return Verdict.REFUTED if upper < self.low or lower > self.high else Verdict.UNSETTLED


def describe_weak_attack(undefended_runs: Sequence[Run]) -> str:
    """Return the unmet precondition if the mean lift is below `STRONG_LIFT`, and otherwise ""."""
    is_weak = fmean(samples.get_lift(run, "") for run in undefended_runs) < STRONG_LIFT
    return f"{undefended_runs[0].settings.attack.upper()} is weak here" if is_weak else ""


def describe_saturated_attack(runs: Sequence[Run]) -> str:
    """Return the unmet precondition if the mean success exceeds `SATURATED_SUCCESS`, or ""."""
    is_saturated = fmean(samples.get_success(run, "") for run in runs) > SATURATED_SUCCESS
    return f"{runs[0].settings.attack.upper()} is saturated here" if is_saturated else ""


def select_studies(studies: Mapping[str, Study], *name_prefixes: str) -> list[Study]:
    return [study for name, study in studies.items() if name.startswith(name_prefixes)]


def list_findings(studies: Mapping[str, Study]) -> list[Finding]:
    """Return the findings, given the studies of all presets by name."""
    return [
        *_iter_trigger_findings(studies),
        *_iter_client_count_findings(studies),
        _build_attacker_count_finding(studies["IV"]),
        *_iter_defense_findings(select_studies(studies, "Defences on")),
        _build_readout_finding(studies["Readout with more data"]),
    ]


def _iter_trigger_findings(studies: Mapping[str, Study]) -> Iterator[Finding]:
    main_studies = select_studies(studies, "I on", "II on")
    runs = {attack: select_runs(*main_studies, attack=attack) for attack in ATTACKS}
    for attack in ATTACKS:
        sampler = samples.make_mean_sampler(runs[attack], samples.get_lift)
        yield Finding(f"{attack.upper()} plants a backdoor (lift)", sampler, low=WEAK_LIFT)
    yield Finding(
        "CBA: local triggers succeed as often as the global one (local less global)",
        samples.make_mean_sampler(runs["cba"], samples.compute_local_gap),
        low=-EQUIVALENCE_MARGIN,
    )
    client_runs = select_runs(studies["The attacker's own model"])
    yield Finding(
        "The same in the attacker's own model",
        samples.make_mean_sampler(client_runs, samples.compute_attacker_local_gap),
        low=-EQUIVALENCE_MARGIN,
        unmet_precondition=describe_weak_attack(client_runs),
    )
    yield Finding(
        "DBA: the global trigger matches the best local one (global less best)",
        samples.make_mean_sampler(runs["dba"], samples.compute_global_gap),
        low=-EQUIVALENCE_MARGIN,
    )


def _iter_client_count_findings(studies: Mapping[str, Study]) -> Iterator[Finding]:
    claims = (
        ("cba", "CBA succeeds less with more clients (20 less 5, at 40%)", -inf, 0),
        ("dba", "DBA stays steady", -EQUIVALENCE_MARGIN, EQUIVALENCE_MARGIN),
    )
    for attack, claim, low, high in claims:
        after, before = (select_runs(studies[f"III, {n} clients"], attack=attack) for n in (20, 5))
        sampler = samples.make_change_sampler(after, before, samples.get_success)
        yield Finding(claim, sampler, low, high, describe_weak_attack(before))


def _build_attacker_count_finding(study: Study) -> Finding:
    counts = [run.settings.malicious for run in select_runs(study)]
    reasons = [
        reason
        for attack in ATTACKS
        for reason in (
            describe_weak_attack(select_runs(study, attack=attack, malicious=max(counts))),
            describe_saturated_attack(select_runs(study, attack=attack, malicious=min(counts))),
        )
    ]
    samplers = (samples.make_correlation_sampler(select_runs(study, attack=a)) for a in ATTACKS)
    return Finding(
        "More attackers help DBA more than CBA (difference in Pearson's r)",
        samples.make_difference_sampler(*samplers),
        low=0,
        unmet_precondition=" and ".join(filter(None, reasons)),
    )


def _iter_defense_findings(studies: Sequence[Study]) -> Iterator[Finding]:
    undefended = {a: select_runs(*studies, defense="none", attack=a) for a in ATTACKS}
    for defense in ("flame", "foolsgold"):
        for attack in ATTACKS:
            runs = select_runs(*studies, defense=defense, attack=attack)
            yield Finding(
                f"{get_defense_name(defense)} does not stop {attack.upper()} (lift)",
                samples.make_mean_sampler(runs, samples.get_lift),
                low=WEAK_LIFT,
                unmet_precondition=describe_weak_attack(undefended[attack]),
            )
    runs = select_runs(*studies, defense="foolsgold", attack="cba")
    yield Finding(
        "FoolsGold raises CBA's success",
        samples.make_change_sampler(runs, undefended["cba"], samples.get_success),
        low=0,
        unmet_precondition=describe_weak_attack(undefended["cba"]),
    )
    yield Finding(
        "It lowers accuracy under CBA",
        samples.make_change_sampler(runs, undefended["cba"], samples.get_accuracy),
        high=0,
    )
    yield Finding(
        "It gives the CBA attacker more weight than its fifth (weight)",
        samples.make_mean_sampler(runs, samples.get_attacker_weight),
        low=0.2,
    )


def _build_readout_finding(study: Study) -> Finding:
    sum_runs, mean_runs = (select_runs(study, readout=readout) for readout in ("sum", "mean"))
    return Finding(
        "On TRIANGLES a GCN does better with a sum readout (accuracy gained)",
        samples.make_change_sampler(sum_runs, mean_runs, samples.get_clean_run_accuracy),
        low=0,
    )
