"""The transfer of flips to other models, by evasion or by poisoning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphward.attacks.nettack.evaluation import AttacksByMethod, Evaluation
from graphward.attacks.nettack.flips import NettackTargetResult
from graphward.attacks.nettack.surrogate import compute_margins
from graphward.core.callbacks import Callback
from graphward.core.executor import get_cpu_count, start_worker_pool
from graphward.data.nodes.graph import NodeGraph, Split
from graphward.models.node.base import NodeModel
from graphward.models.node.deepwalk import compute_deepwalk_probabilities
from graphward.models.node.spec import NodeSpec
from graphward.training.node_victims import describe_training, train_victim

type Predictor = Callable[[NodeGraph, np.ndarray], np.ndarray]
"""Maps a graph and nodes to probabilities, shaped (seeds, nodes, classes)."""
_MAX_ENSEMBLE_VALUES, _MAX_ENSEMBLE_SIZE = 2**24, 10


@dataclass(frozen=True)
class Victim:
    name: str
    spec: NodeSpec | None  # None for DeepWalk.
    retrain: bool  # True for poisoning, and false for evasion.
    pretrained: NodeModel | None = None  # A user's model, which evasion does not train again.
    defense: str = "none"
    preprocess: Callable[[NodeGraph], NodeGraph] = lambda graph: graph
    device: str = "cpu"

    def fit(self, graph: NodeGraph, split: Split, seeds: Sequence[int]) -> Predictor:
        if (spec := self.spec) is None:
            return lambda _, nodes: np.stack(
                [compute_deepwalk_probabilities(graph, split.train, nodes, seed) for seed in seeds]
            )
        size = _MAX_ENSEMBLE_VALUES // (max(len(graph), spec.features) * spec.width)
        size = max(1, min(size, _MAX_ENSEMBLE_SIZE))
        chunks = (seeds[start : start + size] for start in range(0, len(seeds), size))
        train = partial(train_victim, graph, spec, split, device=self.device)
        ensembles = (train(seeds=chunk) for chunk in chunks)
        models = [self.pretrained] if self.pretrained and not self.retrain else list(ensembles)
        return lambda test_graph, nodes: np.concatenate(
            [np.array(model.probabilities(test_graph, nodes), ndmin=3) for model in models]
        )

    def list_notes(self, graph: NodeGraph) -> list[str]:
        is_trained = self.retrain or not self.pretrained
        return describe_training(graph, self.spec) if self.spec and is_trained else []

    def evaluate(
        self, graph: NodeGraph, attacks: AttacksByMethod, seeds: Sequence[int], callback: Callback
    ) -> Evaluation:
        """Apply each attack separately. The clean and the retrained models share `seeds`."""
        assert graph.split is not None
        split, targets = graph.split, next(iter(attacks.values()))
        rows = graph.find([attack.target for attack in targets])

        def evaluate_attack(index: int, attack: NettackTargetResult) -> np.ndarray:
            if not attack.flips:
                return margins["clean"][index]
            perturbed = self.preprocess(attack.perturbed(graph))
            predict = self.fit(perturbed, split, seeds) if self.retrain else predict_clean
            return compute_margins(predict(perturbed, rows[[index]])[:, 0], attack.label)

        with start_worker_pool(get_cpu_count()) as pool:
            clean = self.preprocess(graph)
            predict_clean = pool.submit(lambda: self.fit(clean, split, seeds)).result()
            probabilities = predict_clean(clean, np.concatenate([rows, split.test]))
            labels = np.array([attack.label for attack in targets])
            margins = {"clean": compute_margins(probabilities[:, : len(rows)], labels).T}
            jobs = (pair for results in attacks.values() for pair in enumerate(results))
            futures = [pool.submit(partial(evaluate_attack, *job)) for job in jobs]
            stage = f"Checking {self.name} with {self.defense}".removesuffix(" with none")
            attacked = np.array([future.result() for future in callback.track(futures, stage)])
        is_correct = probabilities[:, len(rows) :].argmax(-1) == graph.labels[split.test]
        return Evaluation(
            victim=self.name,
            defense=self.defense,
            margins=margins | dict(zip(attacks, np.split(attacked, len(attacks)), strict=True)),
            accuracy=float(is_correct.mean()) if is_correct.size else None,
            edges_kept=clean.edge_count / graph.edge_count if graph.edge_count else 1.0,
        )
