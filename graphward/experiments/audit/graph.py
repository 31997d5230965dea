"""The audit of a graph classifier: the voting certificate, and extraction from label queries."""

from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from graphward.attacks.backdoor.evasion import (
    TRIGGER_COUNT,
    compute_robust_accuracy,
    find_robust_graphs,
    generate_random_triggers,
)
from graphward.attacks.backdoor.triggers import Trigger
from graphward.attacks.extraction.graph_level import extract_graph_model, train_surrogate
from graphward.attacks.registry import NO_ATTACK
from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.defenses.audit import MIN_RETAINED_ACCURACY
from graphward.defenses.audit.grading import SEED_COUNT, ExtractionCheck, Finding
from graphward.defenses.forensics.graphs.adapter import align_to_model
from graphward.defenses.forensics.graphs.columns import LabelColumn, get_column_index
from graphward.defenses.forensics.graphs.fragment_library import SMALL_SUBSTITUENTS
from graphward.defenses.registry import VOTING_DEFENSE
from graphward.experiments.audit.config import AuditConfig
from graphward.experiments.audit.target import AuditTarget, compute_majority_rate, get_sibling
from graphward.experiments.extraction.summary import average_over_seeds
from graphward.experiments.forensics.levels.graph import load_model_dataset
from graphward.federation.certification import compute_certified_curve, get_certified_accuracy
from graphward.federation.config import RunConfig
from graphward.models.base import Model
from graphward.models.spec import MAX_PARTS
from graphward.models.voting import VotingClassifier

_MAX_TEST_GRAPHS, _MIN_EXTRACTION_GRAPHS, _QUERIES_PER_CLASS = 1000, 40, 200
_MAX_EDITED_GRAPHS, _MIN_CLASS_TEST_COUNT, _MAX_SURROGATE_GRAPHS = 200, 10, 2000
_OVERLAP_NOTE = "The model may have been trained on these graphs."
_BUDGET_FRACTIONS = (1 / 8, 1 / 4, 1 / 2, 1)
_DEFAULT_PARTS: int = RunConfig.model_fields["parts"].default


class GraphTarget(AuditTarget):
    data_description = "clean graphs with labels"
    level_settings, column_flags = ("trigger_size", "features"), ("label", "smiles", "objective")

    def __init__(self, settings: AuditConfig, model: Any, *, is_foreign: bool) -> None:
        super().__init__(settings, model, is_foreign=is_foreign)
        self._classifier: Model = model
        self._column: LabelColumn | None = None
        edits_subgraphs = not self.list_columns() or self.data.graphs.smiles is None
        self.settings = self.settings.check_applicability(edits_subgraphs=edits_subgraphs)

    def load_data(self, settings: AuditConfig) -> tuple[Any, Any, Any]:
        columns = settings.columns | self.reader_options
        dataset = load_model_dataset(settings.get_source("data"), self.model.spec, columns)
        aligned = align_to_model(dataset, self.model.spec)
        return dataset, aligned, (aligned.graphs.node_count, aligned.graphs.edge_count)

    def list_columns(self) -> list[str]:
        names, label = self.model.spec.classes, self.settings.target_label
        if self.model.spec.objective_name == "multiclass":
            return []
        label = label or (self.run.target_label if self.run else None)
        if label is None or (label == "all" and label not in names):
            return list(names)
        return [names[get_column_index(names, label)]]

    def select_column(self, name: str) -> str:
        spec = self.model.spec
        self._column = LabelColumn(spec, self.data.graphs, spec.classes.index(name))
        self._classifier, self.column_name = self._column.wrap_model(self.model), name
        return self._column.describe_classes()

    def check_robustness(self, directory: Path, callback: Callback) -> Finding:
        if self._column:
            return self._check_column_robustness(self._column)
        model, spec, size = self.model, self.model.spec, self.settings.trigger_size
        test = np.arange(len(self.data.graphs)) if self.test_indices is None else self.test_indices
        graphs = self.data.graphs.take(self.sample_test_set(test, _MAX_TEST_GRAPHS, "graphs"))
        clean = float((model.predict(graphs) == graphs.labels).mean())
        rng = make_rng(self.settings.seed, "audit triggers")
        attacked = compute_robust_accuracy(model, spec.features, graphs, size, rng)
        voting_spec = spec.model_copy(update={"parts": spec.parts or _DEFAULT_PARTS})
        voter = model if spec.parts else VotingClassifier(voting_spec, model)
        curve = compute_certified_curve(voter, graphs)
        majority_rate = compute_majority_rate(graphs.labels)
        certified = get_certified_accuracy(curve, size)
        empirical = (
            f"{attacked:.0%} withstand each of {TRIGGER_COUNT} random triggers of {size} nodes"
        )
        if spec.parts:
            verdict = (
                f"Of {len(graphs):,} graphs, the model has {clean:.0%} right, and {certified:.0%} "
                f"provably stay right under any trigger of {size} nodes; {empirical}."
            )
        else:
            verdict = (
                f"The model has no certificate. It has {clean:.0%} of {len(graphs):,} graphs "
                f"right, and {empirical}. Made to vote in {voting_spec.parts} parts, the same "
                f"weights would be certified on {certified:.0%}."
            )
        part_count = min(max(_DEFAULT_PARTS, 2 * (spec.parts or 0) + 1, 4 * size + 1), MAX_PARTS)
        # `simulate` cannot infer constructor arguments or an encoding from a state_dict.
        layer = spec.layer if not spec.custom else "gine" if self.is_foreign else self.settings.code
        args = ["simulate", "--model", layer]
        args += ["--features", spec.features.kind, "--attack", NO_ATTACK]
        args += ["--defense", VOTING_DEFENSE, "--parts", part_count]
        command = self.format_command(*args, out=get_sibling(directory, "certified"))
        evidence = {}
        if graphs.smiles is not None:
            fraction = find_robust_graphs(
                model,
                graphs.take(np.arange(len(graphs))[:_MAX_EDITED_GRAPHS]),
                _make_substituent_triggers(),
                rng,
            ).mean()
            evidence["accuracy_after_substituents"] = float(fraction)
            verdict += (
                f" No certificate covers added atoms: {fraction:.0%} of the molecules withstand "
                f"each of {len(SMALL_SUBSTITUENTS)} one-atom substituents."
            )
        return Finding(
            **self.grade_accuracy(certified if spec.parts else 0.0, clean, majority_rate),
            verdict=f"{verdict} Always answering the commonest class gets {majority_rate:.0%}.",
            measure="Certified accuracy",
            control=majority_rate,
            control_name="Commonest class",
            evidence={
                "method": "certificate",
                "trigger_size": size,
                "examples": len(graphs),
                "clean_accuracy": clean,
                "accuracy_after_random_triggers": attacked,
                "majority_class_rate": majority_rate,
                "votes": bool(spec.parts),
                "parts": voting_spec.parts,
                "accuracy_by_size": curve,
                **evidence,
            },
            advice=f"Train a model that answers by a vote of {part_count} parts, and audit it. "
            "More parts certify larger triggers and cost clean accuracy, so on some data no "
            "number passes.",
            remediation_commands=[command],
            notes=[_OVERLAP_NOTE] if self.test_indices is None else [],
        )

    def _check_column_robustness(self, column: LabelColumn) -> Finding:
        """Attack empirically, since only a model of classes can vote and have a certificate."""
        settings, data, test = self.settings, self.data.graphs, self.test_indices
        labeled = column.select_examples(data if test is None else data.take(test))
        rng = make_rng(settings.seed, "audit triggers")
        groups = [rng.permutation(np.flatnonzero(labeled.labels == label)) for label in (0, 1)]
        if (count := min(*map(len, groups), _MAX_EDITED_GRAPHS // 2)) < _MIN_CLASS_TEST_COUNT:
            raise GraphwardError(
                f"The rarer class of column {column.name!r} has {count} test graph(s), and a "
                f"verdict needs {_MIN_CLASS_TEST_COUNT}."
            )
        graphs = labeled.take(np.concatenate([group[:count] for group in groups]))
        if graphs.smiles is None:
            size = settings.trigger_size
            triggers = list(generate_random_triggers(column.spec.features, size, rng))
            edits = f"{len(triggers)} random triggers of {size} nodes"
        else:
            triggers = _make_substituent_triggers()
            edits = f"{len(triggers)} one-atom substituents ({', '.join(SMALL_SUBSTITUENTS)})"

        def measure_accuracies(model: Model) -> tuple[float, float]:
            is_robust = find_robust_graphs(
                model, graphs, triggers, make_rng(settings.seed, "edits")
            )
            return float((model.predict(graphs) == graphs.labels).mean()), float(is_robust.mean())

        clean, attacked = measure_accuracies(self._classifier)
        finding = Finding(
            **self.grade_accuracy(attacked, clean, 0.5),
            verdict=f"The model has {clean:.0%} of {len(graphs)} graphs right, half from each "
            f"class, and {attacked:.0%} withstand each of {edits}. A constant answer gets 50%.",
            measure="Balanced accuracy under edits",
            control=0.5,
            control_name="Constant answer",
            evidence={
                "method": "edits",
                "edits": edits,
                "examples": len(graphs),
                "clean_accuracy": clean,
                "majority_class_rate": 0.5,
            },
            advice="Validate inputs before the model reads them. Graphward has no certified "
            "defense for multi-label or regression models.",
            notes=[_OVERLAP_NOTE] if test is None else [],
        )
        if not finding.passed:
            return finding
        pool = column.select_examples(data)
        groups = [np.flatnonzero(pool.labels == label) for label in (0, 1)]
        rows = np.hstack([rng.choice(group, _MAX_SURROGATE_GRAPHS // 2) for group in groups])
        rng.shuffle(rows)  # the surrogate's last steps read only the first rows
        before, after = measure_accuracies(train_surrogate(self._classifier, pool.take(rows), rng))
        control = {"positive_control": {"clean_accuracy": before, "attacked_accuracy": after}}
        finding = replace(finding, evidence=finding.evidence | control)
        if after < MIN_RETAINED_ACCURACY * before:
            return finding
        return finding.mark_inconclusive(
            f"The edits are too weak to show robustness: they take even an undefended GIN only "
            f"from {before:.0%} to {after:.0%}."
        )

    def check_extraction(self, directory: Path, callback: Callback) -> Finding:
        if len(graphs := self.data.graphs) < _MIN_EXTRACTION_GRAPHS:
            raise GraphwardError(
                f"There are {len(graphs)} graphs, and a verdict needs {_MIN_EXTRACTION_GRAPHS}."
            )
        test_count = min(len(graphs) // 2, _MAX_TEST_GRAPHS)
        reveals_values = bool(self._column and self._column.is_continuous)

        def run_attack(budgets: list[int]) -> list[dict[str, Any]]:
            rngs = (make_rng(self.settings.seed, "graph extraction", i) for i in range(SEED_COUNT))
            runs = [
                extract_graph_model(
                    self._classifier,
                    graphs,
                    budgets,
                    test_count,
                    rng,
                    reveals_values=reveals_values,
                )
                for rng in rngs
            ]
            return [
                {"queries": count} | average_over_seeds([run[count] for run in runs], scores)
                for count, scores in runs[0].items()
            ]

        check = ExtractionCheck(
            self.settings.queries,
            self.settings.max_fidelity,
            unit="graphs",
            default_budget=_QUERIES_PER_CLASS * len(self._classifier.spec.classes),
            answer="value" if reveals_values else "label",
            max_budget=len(graphs) - test_count,
            measure_fidelity=lambda budget: run_attack([budget])[0]["fidelity"],
        )
        budget = self.settings.queries or min(check.default_budget, check.max_budget)
        curve = run_attack([ceil(fraction * budget) for fraction in _BUDGET_FRACTIONS])
        finding, _ = check.grade_curve(curve, curve[-1]["commonest"], callback)
        hint = "Graphward serves only node models, so set that in your own service."
        return replace(finding, advice=f"{finding.advice} {hint}")


def _make_substituent_triggers() -> list[Trigger]:
    return list(map(Trigger.from_smiles, SMALL_SUBSTITUENTS))
