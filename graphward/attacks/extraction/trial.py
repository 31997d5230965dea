"""One seed of an extraction experiment: every selector against the same victim and pool."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphward.attacks.extraction.attacker_view import AttackerView, sample_pool
from graphward.attacks.extraction.metrics import compute_metrics
from graphward.attacks.extraction.queries import Oracle, QuerySession, Selector
from graphward.attacks.extraction.registry import SELECTORS, SURROGATES, load_function
from graphward.core.rng import make_rng
from graphward.data.dataset import UNLABELED
from graphward.data.nodes.graph import NodeGraph
from graphward.models.node.classifier import NodeClassifier
from graphward.models.predictions import Predictions


@dataclass(frozen=True)
class Victim:
    oracle: Oracle
    classes: tuple[str, ...]
    labels: np.ndarray | None
    """The undefended model's prediction for every node, if the evaluation has the model."""
    utility_loss: dict[str, float] | None = None
    """The effect of its output perturbation on benign clients."""


@dataclass
class Trial:
    graph: NodeGraph
    seed: int
    pool_size: int
    test_queries: int
    query_rows: list[dict[str, Any]] = field(default_factory=list)
    score_rows: list[dict[str, Any]] = field(default_factory=list)
    mismatch_count: int = 0  # The number of responses whose label differs from `victim.labels`.
    utility_loss: dict[str, float] | None = None
    # These describe the first selector at its full budget; the other runs are comparisons.
    surrogate: NodeClassifier = field(init=False)
    seconds: float = field(init=False)
    has_probabilities: bool = field(init=False)
    majority_metrics: dict[str, float | None] = field(init=False)
    victim_metrics: dict[str, float | None] = field(init=False)

    def run(
        self, victim: Victim, selectors: Mapping[str, Selector], surrogate_name: str, budget: int
    ) -> None:
        entry, self.utility_loss = SURROGATES[surrogate_name], victim.utility_loss
        pool = sample_pool(len(self.graph), self.pool_size, self.seed)
        test_nodes = np.setdiff1d(np.arange(len(self.graph)), pool)
        fit_surrogate, start_time = load_function(entry), time.perf_counter()
        view = AttackerView(self.graph, pool, victim.classes)
        for name, select in selectors.items():
            has_budget = SELECTORS[name].has_budget
            session = QuerySession(view, victim.oracle, budget if has_budget else len(pool))
            select(view, session, make_rng(self.seed, "selector"))
            fractions = entry.budget_fractions if has_budget else (1,)
            counts = {max(1, round(fraction * session.budget)) for fraction in fractions}
            for count in sorted(counts, reverse=True):
                predictions = session.predictions.take(slice(count))
                surrogate = fit_surrogate(view, session.nodes[:count], predictions, self.seed)
                if not self.score_rows:
                    self.surrogate, self.seconds = surrogate, time.perf_counter() - start_time
                    references = self._score_controls(victim, test_nodes, session.predictions)
                predicted = surrogate.predict(self.graph)[test_nodes]
                row = {"seed": self.seed, "selector": name, "queries": count}
                self.score_rows.append(row | compute_metrics(predicted, *references))
            if has_budget:
                self._record_queries(victim, name, session)

    def _score_controls(
        self, victim: Victim, nodes: np.ndarray, responses: Predictions
    ) -> tuple[np.ndarray, np.ndarray]:
        """Score the majority class and the victim; return the victim's and the true labels."""
        victim_labels = self._get_victim_labels(victim, nodes)
        true_labels = self._get_true_labels(victim.classes)[nodes]
        self.has_probabilities = responses.probabilities is not None
        majority = np.full(len(nodes), np.bincount(responses.labels).argmax())
        self.majority_metrics = compute_metrics(majority, victim_labels, true_labels)
        comparable_labels = np.where(victim_labels == UNLABELED, UNLABELED, true_labels)
        self.victim_metrics = compute_metrics(victim_labels, victim_labels, comparable_labels)
        return victim_labels, true_labels

    def _get_victim_labels(self, victim: Victim, nodes: np.ndarray) -> np.ndarray:
        """Return the model's labels, or else those of `test_queries` nodes and UNLABELED."""
        if victim.labels is not None:
            return victim.labels[nodes]
        labels = np.full(len(nodes), UNLABELED)
        if count := self.test_queries:
            sample = make_rng(self.seed, "test queries").permutation(len(nodes))[:count]
            labels[sample] = victim.oracle(self.graph.ids[nodes[sample]]).labels
        return labels

    def _get_true_labels(self, victim_classes: tuple[str, ...]) -> np.ndarray:
        """Return indices into the victim's classes; a class that it lacks gets a higher index."""
        if set(classes := self.graph.classes).isdisjoint(victim_classes):
            return np.full(len(self.graph), UNLABELED)
        indices = {name: i for i, name in enumerate(dict.fromkeys([*victim_classes, *classes]))}
        return np.array([*map(indices.get, classes), UNLABELED])[self.graph.labels]

    def _record_queries(self, victim: Victim, name: str, session: QuerySession) -> None:
        ids, labels = session.ids[session.nodes], session.predictions.labels
        self.query_rows += [
            {"seed": self.seed, "selector": name, "node": node, "label": victim.classes[label]}
            for node, label in zip(ids.tolist(), labels.tolist(), strict=True)
        ]
        if victim.labels is not None:
            expected = victim.labels[np.searchsorted(self.graph.ids, ids)]
            self.mismatch_count += int(np.sum(expected != labels))
