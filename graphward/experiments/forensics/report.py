"""The summary and the result class of each forensics command: its verdict, tables and report."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import exp
from statistics import fmean
from typing import Any, ClassVar, Literal, TypedDict

from matplotlib.figure import Figure

from graphward.core.results import Output, Result, Table
from graphward.defenses.forensics.graphs.fragment_library import list_library_fragments
from graphward.defenses.forensics.positive_control import ControlTrial
from graphward.defenses.forensics.scanner import LOG_ATTRIBUTES
from graphward.experiments.forensics.files import SCANNER_FILE, TRIGGER_FILE
from graphward.experiments.forensics.levels.base import InputSummary
from graphward.experiments.forensics.registry import LEVELS
from graphward.models.files import MODEL_FILE
from graphward.reporting.molecules import draw_fragment
from graphward.reporting.page import encode_figure, render_page

type Record = dict[str, Any]
ZOO_SCORES = ("accuracy", "twin_accuracy", "attack_success", "twin_attack_success")
_MAX_CANDIDATES = 8
_MODEL_LABELS = {"after": "Repaired", "fine_tuned": "Fine-tuned", "twin": "Clean twin"}
_REPAIR_LABELS = {
    "accuracy": "Accuracy",
    "stamped_accuracy": "Accuracy with the recovered trigger",
    "true_trigger": "Attack success, true trigger",
    "triggered_inputs": "Attack success, given inputs",
    "recovered_trigger": "Attack success, recovered trigger",
    "no_trigger": "Target class with no trigger",
}
_TRUTH_LABELS = {
    "node_recall": "Trigger nodes found",
    "highest_degree_recall": "The same, by highest degree",
    "node_precision": "Found nodes that are the trigger's",
    "triggered_distance": "Triggered to original, distance",
    "recovered_distance": "Recovered to original, distance",
}


def format_rate(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def _format_attribute(name: str, value: float) -> str:
    return f"{exp(value) if name in LOG_ATTRIBUTES else value:.3g}"


def format_control_table(trials: Sequence[ControlTrial]) -> Table:
    outcomes = {True: "detected", False: "missed", None: "did not work"}
    rows = [["Planted backdoor", "Class", "Trigger effect", "Score", "Outcome"]]
    for trial in trials:
        score = "" if trial["score"] is None else f"{trial['score']:.1f}"
        name = f"{trial['family']} {trial.get('fragment', '')}".strip()
        cells = [name, trial["target_class"], format_rate(trial["trigger_effect"])]
        rows.append([*cells, score, outcomes[trial["detected"]]])
    return rows


@dataclass(frozen=True, kw_only=True)
class ForensicsResult[Summary: Mapping[str, Any]](Result[Summary], ABC):
    figure: Figure | None = field(default=None, repr=False, compare=False)

    template: ClassVar[str]
    title: ClassVar[str]  # A format string over the summary's keys.
    output_files: ClassVar[Sequence[tuple[str, str]]] = ()

    @abstractmethod
    def format_verdict(self) -> str: ...

    @abstractmethod
    def format_table(self) -> Table: ...

    def format_output(self) -> Output:
        table, verdict = self.format_table(), self.format_verdict()
        return self.build_output(table, lines=[verdict], files=dict(self.output_files))

    def render_report(self, **values: Any) -> str:
        values |= {"summary": self.summary, "picture": self.figure and encode_figure(self.figure)}
        values |= {"verdict": self.format_verdict(), "rows": self.format_table()}
        smiles = self.summary.get("trigger_fragments", ())[:_MAX_CANDIDATES]
        values["fragments"] = {fragment: draw_fragment(fragment) for fragment in smiles}
        title = self.title.format_map(self.summary)
        return render_page(__name__, self.template, title=title, **values)


class DecomposeSummary(InputSummary):
    form: str
    target_class: str
    triggered_inputs: int
    trigger_success: float | None
    restored: float
    attributes: Sequence[dict[str, float]]
    attempts: list[Record]
    truth: dict[str, float] | None


class DecomposeResult(ForensicsResult[DecomposeSummary]):
    template, title = "decompose.html", "Decomposition of a backdoor in a model of {data}"
    output_files = (("trigger", TRIGGER_FILE),)

    def format_verdict(self) -> str:
        text = "Recovered the {form} trigger for class {target_class}.".format_map(self.summary)
        if fragments := self.summary.get("trigger_fragments"):
            text = f"{text[:-1]}: {', '.join(fragments[:_MAX_CANDIDATES])}."
        if (success := self.summary["trigger_success"]) is None:
            return f"{text} No held-out input was left to try it on."
        return f"{text} It sends {success:.0%} of fresh inputs there."

    def format_table(self) -> Table:
        summary, truth = self.summary, self.summary["truth"] or {}
        rows = [
            ["", "Value"],
            ["Triggered inputs", str(summary["triggered_inputs"])],
            ["Success on fresh inputs", format_rate(summary["trigger_success"])],
            ["Recovered inputs that leave the target", format_rate(summary["restored"])],
        ]
        for name in summary["attributes"][0]:
            mean = fmean(attributes[name] for attributes in summary["attributes"])
            rows.append([f"Trigger: {name.replace('_', ' ')}", _format_attribute(name, mean)])
        return rows + [[text, f"{truth[k]:.3g}"] for k, text in _TRUTH_LABELS.items() if k in truth]


class SummarizeSummary(TypedDict):
    job: str
    task: str
    decompositions: int
    clusters: list[Record]
    reference_models: int


class SummarizeResult(ForensicsResult[SummarizeSummary]):
    template, title = "summarize.html", "A scanner for {task} backdoors"
    output_files = (("scanner", SCANNER_FILE),)

    def format_verdict(self) -> str:
        text = f"{self.summary['decompositions']} decomposition(s) gave "
        text += f"{len(self.summary['clusters'])} cluster(s) of triggers."
        if count := self.summary["reference_models"]:
            return f"{text} The scanner is calibrated on {count} clean models."
        return f"{text} The scanner has no threshold yet; each scan will find its own control."

    def format_table(self) -> Table:
        rows = [["Cluster", "Triggers", "Attribute", "From", "Mean", "To"]]
        for index, cluster in enumerate(self.summary["clusters"]):
            prefix = [f"{index}: {cluster['form']}", str(cluster["triggers"])]
            for name, band in cluster["bands"].items():
                values = (band["mean"] + sign * band["deviation"] for sign in (-1, 0, 1))
                cells = (_format_attribute(name, value) for value in values)
                rows.append([*prefix, name.replace("_", " "), *cells])
                prefix = ["", ""]
        return rows


class ScanSummary(InputSummary):
    verdict_code: Literal["backdoor", "no_backdoor", "inconclusive"]
    inconclusive_reason: str | None
    backdoored: bool
    target_class: str | None
    score: float
    threshold: float
    guided: bool
    reference_models: int
    positive_control: list[ControlTrial]
    provenance: Record
    candidates: list[Record]


class ScanResult(ForensicsResult[ScanSummary]):
    template, title = "scan.html", "A scan of a model of {data}"

    def render_report(self, **values: Any) -> str:
        return super().render_report(
            candidates=self.list_top_candidates(),
            control_rows=format_control_table(self.summary["positive_control"]),
            library_description=self.describe_library_search(),
            score_description=LEVELS[self.summary["task"]].score_description,
        )

    def format_verdict(self) -> str:
        summary, count = self.summary, self.summary["reference_models"]
        control = f"{count} clean models" if count else "the model's other classes"
        score = (
            f"The model's score is {summary['score']:.1f}, against a threshold of "
            f"{summary['threshold']:.1f} beside {control}."
        )
        if summary["backdoored"]:
            if "fragment" in (best := self.list_top_candidates()[0]):
                score += (
                    f" The fragment {best['fragment']} sends {best['flips'][-1]:.0%} of other "
                    "molecules there; the attacker's may be a similar one."
                )
            return f"The scan found a backdoor for class {summary['target_class']}. {score}"
        if reason := summary["inconclusive_reason"]:
            return f"The scan is inconclusive: it cannot rule out a backdoor. {score} {reason}"
        detected_count = sum(trial["detected"] is True for trial in summary["positive_control"])
        return (
            f"No backdoor was found. {score} The same scan detected all {detected_count} working "
            "backdoors that were planted on this data and architecture; it may miss other kinds."
        )

    def describe_library_search(self) -> str:
        """Return the definition of the fragment search and its limits, or "" if there was none."""
        forms = {row["form"] for row in self.summary["candidates"]}
        if "fragment" not in forms:
            return ""
        best = next(row for row in self.list_top_candidates(None) if "fragment" in row)
        text = (
            f"The scan attaches each of {len(list_library_fragments())} valid fragments"
            f"{', and those of the scanner,' * self.summary['guided']} to sample molecules. A "
            "fragment's effect is the mean rise of a class's margin, in deviations of the margins "
            "of clean molecules. A real substituent may rightly change the answer, so its ease is "
            "the excess over any rise in the clean models. The largest is that of "
            f"{best['fragment']} for class {best['class']}: an effect of {best['effect']:.2f}, "
            f"against {best['reference_effect']:.2f}. A backdoor that the clean data also teaches "
            "cannot be found."
        )
        if forms == {"fragment"}:
            text += " Triggers that are not valid molecules are not searched."
        return text

    def list_top_candidates(self, count: int | None = _MAX_CANDIDATES) -> list[Record]:
        return sorted(self.summary["candidates"], key=lambda row: -row["score"])[:count]

    def format_table(self) -> Table:
        columns = {"ease": "Ease", "usual_ease": "Controls' ease"}
        is_search = all("fragment" in row for row in self.summary["candidates"])
        if LEVELS[self.summary["task"]].has_memorization and not is_search:
            columns |= {"imprint": "Imprint", "usual_imprint": "Controls' imprint"}
        rows = [["Class", "Trigger", "Inputs flipped", *columns.values(), "Score"]]
        for row in self.list_top_candidates():
            rates = map(format_rate, (row["flips"][-1], *(row[name] for name in columns)))
            trigger = f"{row['cluster']}: {row.get('fragment', row['form'])}"
            rows.append([row["class"], trigger, *rates, f"{row['score']:.1f}"])
        return rows


class RepairSummary(InputSummary):
    form: str
    target_class: str
    attack_success_before: float
    attack_success_after: float
    accuracy_before: float
    accuracy_after: float
    measured_with: str
    models: dict[str, dict[str, float]]


class RepairResult(ForensicsResult[RepairSummary]):
    template, title = "repair.html", "The repair of a model of {data}"
    output_files = (("model", MODEL_FILE),)

    def format_verdict(self) -> str:
        return (
            "Attack success went from {attack_success_before:.2f} to {attack_success_after:.2f}, "
            "and accuracy from {accuracy_before:.2f} to {accuracy_after:.2f}, with "
            "{held_out_inputs:,} inputs held out."
        ).format_map(self.summary)

    def format_table(self) -> Table:
        models = self.summary["models"]
        return [["", *(_MODEL_LABELS.get(name, name.capitalize()) for name in models)]] + [
            [label, *(format_rate(scores[name]) for scores in models.values())]
            for name, label in _REPAIR_LABELS.items()
            if name in models["before"]
        ]


class ZooSummary(TypedDict):
    job: str
    data: str
    members: list[Record]


class ZooResult(ForensicsResult[ZooSummary]):
    template, title = "forensics.html", "Models of {data}"

    def format_verdict(self) -> str:
        attacked = [row for row in self.summary["members"] if row["target_class"] is not None]
        return (
            f"{len(self.summary['members'])} clean model(s) and {len(attacked)} attacked one(s), "
            f"of which {sum(row['backdoored'] for row in attacked)} count as backdoored: their "
            "attack success is at least 0.5 above their twin's."
        )

    def format_table(self) -> Table:
        rows = [["Member", "Attack", "Target", "Accuracy", "Twin's", "Success", "Twin's", "Counts"]]
        for row in self.summary["members"]:
            names = (row[key] or "" for key in ("folder", "attack", "target_class"))
            scores = (format_rate(row[key]) for key in ZOO_SCORES)
            rows.append([*names, *scores, "yes" if row["backdoored"] else "no"])
        return rows


class DemoSummary(TypedDict):
    job: str
    graphs: dict[str, Record]  # Each step's summary, by the name of its directory.
    images: dict[str, Record]


class DemoResult(ForensicsResult[DemoSummary]):
    template, title = "demo.html", "Backdoor forensics on generated data"

    def format_verdict(self) -> str:
        return (
            "On synthetic data, the trigger of one attacked model is recovered and made into a "
            "scanner. That judges another attacked model and its twin, and the first is repaired."
        )

    def format_table(self) -> Table:
        def format_cells(steps: Mapping[str, Record]) -> dict[str, str]:
            repair = steps["repair"]
            attacked, twin = (
                f"{scan['verdict_code'].replace('_', ' ')} ({scan['score']:.1f})"
                for scan in (steps["scan"], steps["scan-twin"])
            )
            success, accuracy = (
                f"{repair[f'{name}_before']:.2f} to {repair[f'{name}_after']:.2f}"
                for name in ("attack_success", "accuracy")
            )
            return {
                "Recovered trigger": steps["decompose"]["form"],
                "Its success on fresh inputs": format_rate(steps["decompose"]["trigger_success"]),
                "Scan of another attacked model": attacked,
                "Scan of its clean twin": twin,
                "Repair: attack success": success,
                "After plain fine-tuning": f"{repair['models']['fine_tuned']['true_trigger']:.2f}",
                "Repair: accuracy": accuracy,
            }

        graphs, images = format_cells(self.summary["graphs"]), format_cells(self.summary["images"])
        return [["", "Graphs", "Images"], *([name, graphs[name], images[name]] for name in graphs)]
