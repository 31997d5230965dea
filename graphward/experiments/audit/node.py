"""The audit of a node classifier: Nettack, and extraction through its prediction interface."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphward.attacks.prbcd.harness import attack_graph, count_flips, measure_accuracy
from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.data.partitioning.nodes import get_default_split
from graphward.defenses.audit import MIN_RETAINED_ACCURACY
from graphward.defenses.audit.grading import SEED_COUNT, ExtractionCheck, Finding
from graphward.experiments.audit.config import AuditConfig
from graphward.experiments.audit.target import (
    AuditTarget,
    compute_majority_rate,
    format_path,
    get_sibling,
)
from graphward.experiments.extraction.config import ExtractConfig
from graphward.experiments.extraction.run import extract
from graphward.experiments.nettack.run import nettack
from graphward.io.sources import load_graph
from graphward.models.node.loading import load_node_file

_MAX_TEST_NODES, _QUERIES_PER_CLASS = 200, 20
_FLIP_FRACTION, _EPOCHS = 0.05, 20


class NodeTarget(AuditTarget):
    data_description, level_settings, column_flags = "its graph", ("edits",), ("label",)

    def load_data(self, settings: AuditConfig) -> tuple[Any, Any, Any]:
        graph = load_graph(settings.get_source("data"), label=settings.label)
        return graph, self.model.spec.align_features(graph), (len(graph), graph.edge_count)

    def _get_job_options(self) -> dict[str, Any]:
        data = self.data if self.settings.has_object("data") else self.settings.data
        names = {"label", "model", "seed", "device", *["code"] * bool(self.settings.code)}
        return self.settings.model_dump(include=names) | {"data": data}

    def check_robustness(self, directory: Path, callback: Callback) -> Finding:
        settings, graph, test = self.settings, self.data, self.test_indices
        test = get_default_split(graph, self.split_seed).test if test is None else test
        test = test[graph.labels[test] >= 0]
        # A uniform sample, whereas the paper selects its targets by their margins.
        rows = self.sample_test_set(test, _MAX_TEST_NODES, "nodes")
        summary = nettack(
            **self._get_job_options(),
            targets=graph.ids[rows],
            largest_component=False,
            budget=settings.edits,
            baselines="random",
            evaluate="evasion",
            out=directory,
        ).summary
        results = {check["victim"]: check["methods"] for check in summary["checks"]}
        before, after = (results["surrogate"][name]["correct"] for name in ("clean", "nettack"))
        scores = results["model"]
        clean, attacked, random = (scores[k]["correct"] for k in ("clean", "nettack", "random"))
        majority_rate = compute_majority_rate(graph.labels[rows])
        args = ("nettack", "--model", format_path(settings.model), "--budget", settings.edits)
        out = get_sibling(directory, "filter")
        whole_graph, whole_graph_text = self._attack_whole_graph(test)
        finding = Finding(
            **self.grade_accuracy(attacked, clean, majority_rate),
            verdict=f"With {settings.edits} edit(s) at each node, Nettack takes accuracy on "
            f"{len(rows)} test nodes from {clean:.0%} to {attacked:.0%}. As many random edges to "
            f"other classes leave {random:.0%}. {whole_graph_text}",
            measure="Accuracy under Nettack",
            control=random,
            control_name="Random edges",
            evidence={
                "method": "nettack",
                "edits": settings.edits,
                "examples": len(rows),
                "clean_accuracy": clean,
                "majority_class_rate": majority_rate,
                "positive_control": {"clean_accuracy": before, "attacked_accuracy": after},
                "whole_graph": whole_graph,
            },
            advice="Limit who may edit the graph, or filter its edges before the model reads them. "
            "No filter stops Nettack: this measures what one recovers, and what it costs.",
            remediation_commands=[
                self.format_command(
                    *args, *self.list_model_flags(), "--defense", "low-rank", out=out
                )
            ],
            directory=directory.name,
        )
        if finding.passed and after >= MIN_RETAINED_ACCURACY * before:
            return finding.mark_inconclusive(
                f"The attack is too weak to show robustness: it takes even its own undefended "
                f"surrogate only from {before:.0%} to {after:.0%}. Raise --edits."
            )
        return finding

    def _attack_whole_graph(self, test: np.ndarray) -> tuple[dict[str, Any] | None, str]:
        """Return the evidence and the sentence of a short PR-BCD run, which is not graded."""
        graph, settings = self.data, self.settings
        try:
            model = load_node_file(settings.model, settings.code or None, graph)  # on the CPU
            budget = count_flips(graph, _FLIP_FRACTION)
            attack = attack_graph(model, graph, test, budget, seed=settings.seed, epochs=_EPOCHS)
        except GraphwardError as error:
            return None, f"PR-BCD was not run: {error}"
        graphs = attack.build_graphs(graph).items()
        scores = {f"{name}_accuracy": measure_accuracy(model, g, test) for name, g in graphs}
        text = (
            f"With {_FLIP_FRACTION:.0%} of all edges flipped, PR-BCD takes accuracy on all "
            f"{len(test):,} test nodes from {scores['clean_accuracy']:.0%} to "
            f"{scores['attacked_accuracy']:.0%}. As many random flips leave "
            f"{scores['random_accuracy']:.0%}."
        )
        return {
            "budget": _FLIP_FRACTION,
            "flips": len(attack.keys),
            "epochs": _EPOCHS,
        } | scores, text

    def check_extraction(self, directory: Path, callback: Callback) -> Finding:
        def run_attack(budget: int | None, out: Path) -> Any:
            pool = max(ExtractConfig.model_fields["pool"].default, (budget or 0) / len(self.data))
            options = self._get_job_options() | {"compare": "none", "seeds": SEED_COUNT}
            return extract(**options, budget=budget, pool=pool, out=out).summary

        check = ExtractionCheck(
            self.settings.queries,
            self.settings.max_fidelity,
            unit="nodes",
            default_budget=_QUERIES_PER_CLASS * len(self.model.spec.classes),
            max_budget=len(self.data) // 2,
            measure_fidelity=lambda budget: run_attack(budget, directory / "control")["fidelity"],
        )
        summary, keys = run_attack(self.settings.queries, directory), get_sibling(directory, "keys")
        curve = summary["curves"][summary["selector"]]
        finding, budget = check.grade_curve(curve, summary["commonest"]["fidelity"], callback)
        model, credentials = format_path(self.settings.model), format_path(keys / "server")
        commands = [
            shlex.join(["graphward", "keys", "--server", "localhost", "--out", format_path(keys)]),
            self.format_command(
                "serve",
                model,
                *self.list_model_flags(),
                "--credentials",
                credentials,
                "--budget",
                budget,
            ),
        ]
        return replace(finding, remediation_commands=commands, directory=directory.name)
