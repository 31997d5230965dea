"""The poster's table on Cora, and an ablation of the choices in CEGA's reference code.

The rows after the first use data that no attacker has (true labels, test nodes) or another victim,
so they are implemented here and not in `graphward extract`.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import graphward
from benchmarks.tables import print_row
from graphward.attacks.extraction.active import compute_density, compute_pagerank, compute_ranks
from graphward.attacks.extraction.attacker_view import AttackerView, sample_pool
from graphward.attacks.extraction.interim_model import InterimModel, compute_entropy
from graphward.attacks.extraction.metrics import METRICS, compute_metrics
from graphward.attacks.extraction.policy import EpisodeBatch, Policy
from graphward.attacks.extraction.queries import QuerySession, Selector
from graphward.attacks.extraction.registry import load_selector
from graphward.attacks.extraction.surrogates import PROTOCOL
from graphward.core.devices import limit_threads
from graphward.core.rng import make_rng
from graphward.experiments.extraction.policy_training import load_policy
from graphward.models.node.classifier import NodeBatch, NodeClassifier
from graphward.models.node.dropout import Dropout
from graphward.models.node.spec import NodeSpec
from graphward.models.node.subgraph import Subgraph
from graphward.models.predictions import Predictions
from graphward.reporting.intervals import describe_margin, format_mean
from graphward.training.node_training import NodeTrainingConfig, train_node_classifier
from graphward.training.optimizers import Adam
from graphward.training.trainer import Trainer

BUDGET, SELECTORS = 140, ("gpa", "random", "age", "cega")
EVALUATION_INTERVAL = 10
CORA, POLICY = graphward.load_graph("Cora"), load_policy()[0]
SPEC = NodeSpec.from_graph(CORA)
type Metrics = dict[str, Any]


def build_subgraph(nodes: np.ndarray, self_loops: bool) -> Subgraph:
    subgraph = Subgraph.from_graph(CORA, SPEC, nodes)
    for block in [] if self_loops else subgraph.blocks:
        scales, starts = np.maximum(block.degrees - 1, 1) ** -0.5, block.adjacency.indptr
        weights = np.repeat(scales[: len(block)], np.diff(starts)) * scales[block.adjacency.indices]
        weights[starts[:-1]] = 0
        vars(block)["symmetric_weights"] = torch.tensor(weights, dtype=torch.float32)
    return subgraph


def make_trainer(spec: NodeSpec, seed: int, config: NodeTrainingConfig) -> Trainer:
    model = NodeClassifier(spec, [seed], Dropout(config.dropout))
    optimizer = Adam(list(model.parameters()), config.learning_rate, config.weight_decay)
    return Trainer(model, optimizer, make_rng(seed, "dropout"))


@torch.no_grad()
def predict_labels(model: Any, subgraph: Subgraph) -> np.ndarray:
    return model.compute_states(subgraph)[-1].argmax(1).numpy()


def train_reference_victim(seed: int, nodes: np.ndarray) -> np.ndarray:
    """Return the labels of a GCN without self-loops or dropout, after 1,000 epochs on `nodes`."""
    trainer = make_trainer(SPEC, seed, NodeTrainingConfig(dropout=0))
    batch = NodeBatch(build_subgraph(nodes, self_loops=False), torch.as_tensor(CORA.labels[nodes]))
    trainer.fit([batch] * 1000)
    return predict_labels(trainer.model, build_subgraph(CORA.ids, self_loops=False))


class Trial:
    """One seed's victim and attack pool."""

    def __init__(
        self, seed: int, pool: np.ndarray, victim_labels: np.ndarray, self_loops: bool
    ) -> None:
        self.seed, self.victim_labels = seed, victim_labels
        self.view = AttackerView(CORA, pool, CORA.classes)
        self.test_nodes = np.setdiff1d(CORA.ids, pool)
        self.test_subgraph = build_subgraph(self.test_nodes, self_loops)

    def create_session(self, budget: int = BUDGET) -> QuerySession:
        return QuerySession(self.view, Predictions(self.victim_labels, None).take, budget)

    def run_selector(
        self, name: str, stratified_start: bool = False, selector: Selector | None = None
    ) -> QuerySession:
        """Spend the budget. `stratified_start` first queries two nodes of each true class."""
        pool, rng = self.view.pool, make_rng(self.seed, "selector")
        session = self.create_session(len(pool) if name == "whole-pool" else BUDGET)
        true_labels = CORA.labels[self.view.graph.ids[pool]]
        for label in range(len(CORA.classes) if stratified_start and name != "gpa" else 0):
            session.query(rng.choice(pool[true_labels == label], 2, replace=False))
        (selector or load_selector(name, POLICY))(self.view, session, rng)
        return session

    def evaluate_model(self, model: Any) -> Metrics:
        predicted, nodes = predict_labels(model, self.test_subgraph), self.test_nodes
        return compute_metrics(predicted, self.victim_labels[nodes], CORA.labels[nodes])

    def train_surrogate(self, session: QuerySession) -> tuple[Metrics, Metrics]:
        """Return the protocol surrogate's final metrics, and each metric's best evaluation."""
        spec = NodeSpec.from_graph(CORA, scaling="none")
        subgraph = Subgraph.from_graph(self.view.graph, spec, session.nodes)
        batch = NodeBatch(subgraph, torch.tensor(session.predictions.labels))
        trainer, history = make_trainer(spec, self.seed, PROTOCOL), []
        for _ in range(PROTOCOL.epochs // EVALUATION_INTERVAL):
            trainer.fit([batch] * EVALUATION_INTERVAL)
            history.append(self.evaluate_model(trainer.model))
        return history[-1], {name: max(metrics[name] for metrics in history) for name in METRICS}

    @torch.no_grad()
    def evaluate_interim_model(self) -> Metrics:
        """Run the poster's steps 5 to 9: evaluate GPA's interim model after 35 more epochs."""
        session = self.create_session()
        seeds = [int(make_rng(self.seed, "selector").integers(2**31))]
        episode = EpisodeBatch(self.view.graph, session.candidates, session.query, seeds)
        while session.remaining:
            episode.step(episode.score_candidates(POLICY).argmax(1))
        episode.model.fit(episode.nodes, episode.labels, 35)
        return self.evaluate_model(episode.model._model)


def select_by_reference_age(
    view: AttackerView, session: QuerySession, rng: np.random.Generator
) -> None:
    """Run AGE as CEGA's code does on Cora: a low learning rate, a warm-up and fixed weights."""
    model = InterimModel(view.graph, [int(rng.integers(2**31))], learning_rate=0.001)
    centrality, epochs = compute_ranks(compute_pagerank(view.graph)), 400
    while session.remaining:
        model.fit(session.nodes[None], session.predictions.labels[None], epochs)
        log_probabilities, epochs = model.predict()[1][:, 0], 1
        scores = compute_ranks(compute_entropy(log_probabilities).numpy()) + 0.7 * centrality
        scores += 0.15 * compute_ranks(compute_density(log_probabilities.exp().numpy(), rng))
        session.query(session.candidates[[scores[session.candidates].argmax()]])


def iter_variant_rows(_: Trial, reference: Trial) -> Iterator[tuple[str, str, Metrics]]:
    untrained_gpa = load_selector("gpa", Policy(reference.seed))
    for label, name, selector in (
        ("Reference setting, the reference's AGE", "age", select_by_reference_age),
        ("Reference setting, an untrained policy", "gpa", untrained_gpa),
    ):
        session = reference.run_selector(name, stratified_start=True, selector=selector)
        yield label, name, reference.train_surrogate(session)[1]


def iter_ablation_rows(default: Trial, reference: Trial) -> Iterator[tuple[str, str, Metrics]]:
    for name in (*SELECTORS, "whole-pool"):
        last, best = default.train_surrogate(default.run_selector(name))
        yield "Graphward", name, last
        yield "Best epoch on the test nodes", name, best
    for name in SELECTORS[1:]:
        last, _ = default.train_surrogate(default.run_selector(name, stratified_start=True))
        yield "Two starting nodes of each true class", name, last
    for name in SELECTORS:
        _, best = reference.train_surrogate(reference.run_selector(name, stratified_start=True))
        yield "Both, with the reference's victim and pool", name, best
    for label, trial in (
        ("GPA's own classifier", default),
        ("GPA's own classifier, reference's victim and pool", reference),
    ):
        yield label, "gpa", trial.evaluate_interim_model()


@limit_threads()
def main() -> None:
    tables = {"ablations": iter_ablation_rows, "variants": iter_variant_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("table", choices=tables)
    options = parser.parse_args()
    seeds, pool_size, results = range(options.seeds), len(CORA) // 4, defaultdict(list)
    assert CORA.split is not None
    victims = train_node_classifier(CORA, SPEC, CORA.split, seeds=seeds)
    for seed in seeds:
        pool = sample_pool(len(CORA), pool_size, seed)
        default = Trial(seed, pool, victims.get_member(seed).predict(CORA), self_loops=True)
        # The reference code samples its pool with replacement.
        pool = np.unique(make_rng(seed, "attack pool").integers(len(CORA), size=pool_size))
        victim_labels = train_reference_victim(seed, CORA.split.train)
        reference = Trial(seed, pool, victim_labels, self_loops=False)
        for label, name, metrics in tables[options.table](default, reference):
            results[label, name].append([100 * metrics[metric] for metric in METRICS])
    print("| | Selector | Fidelity | Accuracy | Macro-F1 |")
    for key, values in results.items():
        columns = np.array(values).T
        print_row(*key, *(format_mean(column, "{:.1f}".format) for column in columns))
    print(f"\n{describe_margin(options.seeds)}")


if __name__ == "__main__":
    main()
