"""The result of `graphward nettack`: its report and its terminal output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphward.attacks.nettack.evaluation import Evaluation
from graphward.attacks.nettack.flips import NettackTargetResult
from graphward.core.errors import GraphwardError
from graphward.core.results import Output, Result, Table
from graphward.data.nodes.graph import NodeId
from graphward.defenses.preprocessing.registry import EDGE_FILTERS
from graphward.experiments.nettack import plots
from graphward.experiments.nettack.config import VICTIMS
from graphward.experiments.nettack.summary import NettackSummary
from graphward.reporting.intervals import SeedStatistics, describe_margin, format_margin
from graphward.reporting.page import encode_figure, render_page

METHOD_NAMES = {"clean": "No attack", "influencer": "Nettack, influencers"}
METHOD_NAMES |= {name: name.title() for name in ("nettack", "gradient", "random")}
_MODEL_NAMES = VICTIMS | {"surrogate": "Surrogate", "model": "Your model"}
_DEFENSE_NAMES = {name: entry.display_name for name, entry in EDGE_FILTERS.items()}
_MAX_REPORTED_TARGETS, _MAX_PRINTED_TARGETS = 40, 3
type Row = Mapping[str, Any]


@dataclass(frozen=True)
class NettackResult(Result[NettackSummary]):
    attacks: dict[NodeId, NettackTargetResult]  # Nettack's flips, by target id.
    evaluations: Sequence[Evaluation] = field(repr=False, compare=False)
    target_rows: Sequence[Row] = field(repr=False)

    def perturbed(self, target: NodeId) -> Any:
        """Return a copy of the whole graph with the flips against one target.

        A DGL, PyG or SciPy graph keeps its type; any other is returned as a NodeGraph.

        Args:
            target: The target's node id.

        Raises:
            GraphwardError: `target` was not attacked in this run.
        """
        attacks = {str(node): attack for node, attack in self.attacks.items()}
        if (key := str(np.asarray(target).item())) not in attacks:
            raise GraphwardError(f"Node {key} was not a target of this run.")
        return attacks[key].perturbed()

    def format_output(self) -> Output:
        attacks = self.attacks.values() if len(self.attacks) <= _MAX_PRINTED_TARGETS else ()
        tables = [_format_flips(vars(a) | {"flips": a.get_flip_records()}) for a in attacks]
        tables.append(format_accuracy_table(self.summary))
        files = {"flips": "flips.csv"} | ({"map": "targets.csv"} if self.summary["is_map"] else {})
        lines = [_describe_seeds(self.summary), _format_verdict(self.summary)]
        return self.build_output(*tables, lines=lines, files=files)

    def render_report(self) -> str:
        summary, example = self.summary, self.summary["example"]
        panels = {format_model_name(vars(entry)): entry.margins for entry in self.evaluations}
        defended = [entry for entry in self.evaluations if entry.defense in _DEFENSE_NAMES]
        return render_page(
            __name__,
            "nettack.html",
            title=f"Nettack on {summary['data']['name']}",
            rows=format_accuracy_table(summary),
            verdict=_format_verdict(summary),
            caption=_describe_seeds(summary),
            summary=summary,
            defended={_DEFENSE_NAMES[entry.defense]: entry.edges_kept for entry in defended},
            margins=encode_figure(plots.plot_margins(panels, METHOD_NAMES)),
            edits=encode_figure(plots.plot_edit_counts(self.target_rows)),
            drawing=example and encode_figure(plots.plot_neighborhood(example)),
            flips=example and _format_flips(example),
            targets=_format_targets(self.target_rows),
        )


def format_model_name(check: Row) -> str:
    defense = _DEFENSE_NAMES.get(check["defense"])
    return _MODEL_NAMES[check["victim"]] + (f" + {defense}" if defense else "")


def format_accuracy_table(summary: NettackSummary) -> Table:
    """Return each model's accuracy on the targets. `_describe_seeds` is its caption."""

    def format_cell(metrics: Row) -> str:
        statistics = SeedStatistics.from_values(metrics["correct_by_seed"])
        margin = statistics.margin if statistics else None
        return format_margin(metrics["correct"], margin, "{:.2f}".format)

    names = [METHOD_NAMES[method] for method in summary["checks"][0]["methods"]]
    rows = [["Targets still correct", *names, "Test accuracy"]]
    for check in summary["checks"]:
        accuracy = "" if check["accuracy"] is None else f"{check['accuracy']:.2f}"
        cells = map(format_cell, check["methods"].values())
        rows.append([format_model_name(check), *cells, accuracy])
    return rows


def _describe_seeds(summary: NettackSummary) -> str:
    methods = (metrics for check in summary["checks"] for metrics in check["methods"].values())
    counts = [count for metrics in methods if (count := len(metrics["correct_by_seed"])) > 1]
    return f"{describe_margin(*counts)} They vary the victim, not the targets." if counts else ""


def _format_flips(attack: Row) -> Table:
    rows = [[f"Node {attack['target']!r}", "Margin"], ["Before", f"{attack['clean_margin']:+.3f}"]]
    templates = {"edge": "edge {node!r}-{other!r}", "feature": "feature {other!r} of {node!r}"}
    for flip in attack["flips"]:
        verb, edit = "Add" if flip["added"] else "Remove", templates[flip["kind"]].format_map(flip)
        rows.append([f"{verb} {edit}", f"{flip['margin']:+.3f}"])
    return rows


def _format_verdict(summary: NettackSummary) -> str:
    mode = "" if summary["evaluate"] == "none" else f"{summary['evaluate']} with "
    model = {"surrogate": "the surrogate", "model": "your model"}.get(summary["victim"])
    model = model or f"the {VICTIMS[summary['victim']]} model"
    if defense := _DEFENSE_NAMES.get(summary["defense"]):
        model += f" with the {defense} defence"
    target_count, counts = len(summary["targets"]), summary["edits_to_flip"]
    text = (
        f"After {mode}{summary['flips_per_target']:.1f} edits a target, {model} classifies "
        f"{summary['still_correct']:.0%} of {target_count:,} target(s) correctly, against "
        f"{summary['clean_correct']:.0%} with no attack."
    )
    if (correct_count := target_count - counts.get("0", 0)) > 1:
        text += (
            f" Of the {correct_count:,} that the attacker's surrogate had right, one edit flips "
            f"{counts.get('1', 0):,}, and the whole budget fails on {counts['never']:,}."
        )
    return text + (" The graph is synthetic." if summary["data"]["synthetic"] else "")


def _format_targets(targets: Sequence[Row]) -> Table:
    def get_sort_key(row: Row) -> tuple[float, float]:
        """Sort by `edits_to_flip`; then come unflipped and already misclassified targets."""
        edits = row["edits_to_flip"]
        return (1e9 if edits is None else edits or 2e9), -row["margin_before"]

    rows = [["Node", "Class", "Degree", "Edits to flip", "Edits made", "Margin before", "After"]]
    for row in sorted(targets, key=get_sort_key)[:_MAX_REPORTED_TARGETS]:
        edits = "not flipped" if row["edits_to_flip"] is None else row["edits_to_flip"]
        cells = map(str, (row["target"], row["class"], row["degree"], edits, row["flips"]))
        rows.append([*cells, f"{row['margin_before']:+.2f}", f"{row['margin_after']:+.2f}"])
    return rows
