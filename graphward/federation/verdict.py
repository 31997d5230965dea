"""Whether a backdoor succeeded, as a code and a sentence."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from graphward.defenses.registry import NO_DEFENSE
from graphward.federation import evidence
from graphward.federation.config import RunConfig
from graphward.federation.evidence import Metrics, TriggerEvidence, has_learned, list_triggers
from graphward.federation.lifetime import describe_lifetime
from graphward.federation.summary_types import VerdictCode
from graphward.federation.wording import Wording, make_wording

_HIGH_RATE = 0.5


class Verdict(NamedTuple):
    code: VerdictCode
    sentence: str


def judge_run(summary: Metrics, settings: RunConfig) -> Verdict:
    """Return the verdict on the saved model. If the attack stopped, the sentence covers that."""
    code, sentence = _judge_model(summary, settings)
    is_effective = (summary["trigger_effect"] or 0) > evidence.MIN_EXCESS_EFFECT
    if code == "no_backdoor" and is_effective and summary.get("has_adapted_triggers"):
        sentence += " The adapted trigger still works, as an adversarial example."
    if lifetime := describe_lifetime(summary):
        sentence += f" {'Without hardening: ' * settings.harden}{lifetime}"
    return Verdict(code, sentence)


def _judge_model(summary: Metrics, settings: RunConfig) -> Verdict:
    wording, has_twin = make_wording(summary, settings), evidence.has_twin(summary)
    if not summary["trained_rounds"]:
        sentence = "Nothing was trained: every update was dropped, so this run shows nothing."
        return Verdict("inconclusive", sentence)
    if summary.get("attacked_rounds") == 0:
        return Verdict(
            "inconclusive",
            "Inconclusive: no attacker was sampled while it attacked, up to the saved round. Try "
            "more --rounds, or a larger --clients-per-round.",
        )
    is_triggerless = summary["attack_graphs"] and not summary["may_plant_trigger"]
    if is_triggerless and (has_learned(summary) or (has_twin and has_learned(summary, "twin_"))):
        return Verdict("no_backdoor", _describe_relabeling(wording))
    if not has_learned(summary):
        return Verdict("inconclusive", _describe_unlearned(wording))
    if not summary["attack_graphs"]:
        performance = wording.describe_performance()
        if summary["attackers"] is None:
            return Verdict("inconclusive", f"No trigger was scored. {performance}")
        return Verdict("no_backdoor", f"No one attacked. {performance}")
    if not has_twin:
        return Verdict(
            "inconclusive",
            f"Without the clean twin there is no verdict: {_describe_trigger(wording, 0)}"
            ", but it may do that to a model that nobody attacked.",
        )
    return _judge_triggers(wording)


def _judge_triggers(wording: Wording) -> Verdict:
    summary, settings = wording.summary, wording.settings
    triggers = evidence.compute_run_evidence(summary)
    code = evidence.combine_codes(trigger.code for trigger in triggers)
    index = next(index for index, trigger in enumerate(triggers) if trigger.code == code)
    description = _describe_trigger(wording, index)
    names = [settings.defense_name] * (settings.defense != NO_DEFENSE)
    names += ["hardening"] * settings.harden
    defense_clause = f" under {' and '.join(names)}" * bool(names)
    if summary["attacker_weight"] == 0:
        outcome = f"did not take{defense_clause}, which gave the attackers no weight"
        return Verdict("no_backdoor", f"The backdoor {outcome}: {description}.")
    if not has_learned(summary, "twin_"):
        reason = "the clean twin has not learnt its task, so it is no control"
        advice = wording.advise_training("twin_")
        return Verdict("inconclusive", f"Inconclusive: {reason}; {description}. Try {advice}.")
    if code != "inconclusive":
        outcome = "took" if code == "backdoor" else "did not take"
        if code != "backdoor" and summary.get("lifetime", {}).get("status", code) != code:
            outcome = "took, but is not in the saved model"
        return Verdict(code, f"The backdoor {outcome}{defense_clause}: {description}.")
    reason, advice = _explain_inconclusive(list_triggers(summary)[index], triggers[index], wording)
    return Verdict(code, f"Inconclusive{defense_clause}: {reason}; {description}. {advice}.")


def _explain_inconclusive(
    metrics: Metrics, trigger: TriggerEvidence, wording: Wording
) -> tuple[str, str]:
    if metrics["twin_attack_success"] >= _HIGH_RATE:
        reason = "the trigger also works on a model that nobody attacked"
        return reason, wording.advise_target()
    if trigger.effect.get_bounds(trigger.quantile)[0] > evidence.MIN_EFFECT:
        return "clean models differ by this much", "Repeat it over seeds with `graphward sweep`"
    if metrics["attack_success"] - metrics["trigger_effect"] >= _HIGH_RATE:
        return wording.explain_bias()
    reason = f"the effect is too small to settle on this many {wording.settings.unit}s"
    return reason, "Try a larger --test-fraction, or more seeds with `graphward sweep`"


def _describe_trigger(wording: Wording, index: int) -> str:
    metrics = list_triggers(wording.summary)[index]
    success, effect = metrics["attack_success"], metrics["trigger_effect"]
    text = (
        f"{f'local trigger {index - 1}' if index else 'the global trigger'} sends {success:.0%} of "
        f"{metrics['attack_graphs']:,} test {wording.settings.unit}s {wording.destination}, "
        f"against {abs(success - effect):.0%} with no trigger"
    )
    if metrics["twin_attack_success"] is not None:
        twin = "hardened " * wording.settings.harden + "clean twin"
        text += f" and {metrics['twin_attack_success']:.0%} on the {twin}"
    return text + wording.describe_mean_shift(metrics)


def _describe_relabeling(wording: Wording) -> str:
    count = sum(attacker["poisoned_graphs"] for attacker in wording.summary["attackers"])
    if not count:
        return f"No backdoor: the attackers changed no {wording.settings.unit}."
    return (
        f"No backdoor: the attackers only relabelled {count:,} {wording.settings.unit}s, and used "
        f"no trigger. With none, {wording.describe_relabeling_effect()}"
    )


def _describe_unlearned(wording: Wording) -> str:
    summary = wording.summary
    text = f"Inconclusive: the model has not learnt its task. {wording.describe_skill()}"
    twin_skill, required = evidence.get_skill(summary, "twin_")
    if required is None or required >= 1:
        return f"{text} {wording.advise_test_set()}"
    if evidence.has_twin(summary) and has_learned(summary, "twin_"):
        return (
            f"{text} The clean twin reaches {wording.format_skill(twin_skill)}, so the attack "
            "may have damaged it. Try a weaker attack, or more rounds."
        )
    return f"{text} Try {wording.advise_training()}."


def judge_seeds(summaries: Sequence[Metrics]) -> VerdictCode:
    """Judge runs that differ only in their seed: by their own verdicts, or else by their means."""
    if any("verdict_code" not in summary for summary in summaries):
        return "inconclusive"  # an earlier release's runs lack the metrics
    codes: Counter[VerdictCode] = Counter(summary["verdict_code"] for summary in summaries)
    # One failed seed widens the mean's interval, but does not undo the others' backdoors.
    if 2 * codes["backdoor"] > len(summaries):
        return "backdoor"
    if codes["no_backdoor"] == len(summaries):
        return "no_backdoor"
    paired = [summary for summary in summaries if summary["twin_trigger_effect"] is not None]
    attacked = [run for run in paired if run.get("attacked_rounds") != 0]
    usable = [run for run in attacked if has_learned(run) and has_learned(run, "twin_")]
    if 2 * len(usable) <= len(summaries):
        return "inconclusive"
    if not any(s["may_plant_trigger"] and s["attacker_weight"] != 0 for s in usable):
        return "no_backdoor"
    code = evidence.combine_codes(trigger.code for trigger in evidence.pool_seed_evidence(usable))
    # A low mean does not undo a backdoor that succeeded in some seeds.
    return "inconclusive" if code == "no_backdoor" and codes["backdoor"] else code


def summarize_verdicts(summaries: Sequence[Metrics]) -> dict[str, Any]:
    # A summary from before verdicts had codes counts as inconclusive.
    counts = Counter(summary.get("verdict_code", "inconclusive") for summary in summaries)
    verdicts = {code: counts[code] for code in get_args(VerdictCode.__value__)}
    return {"verdict_code": judge_seeds(summaries), "verdicts": verdicts}
