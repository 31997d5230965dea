"""One seed of a global attack: the search, and every victim's accuracy on the resulting graphs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphward.attacks.prbcd.harness import GlobalAttack, attack_graph
from graphward.core.rng import make_rng
from graphward.data.nodes.graph import NodeGraph, Split
from graphward.models.node.base import NodeModel
from graphward.models.node.spec import NodeSpec
from graphward.training.node_victims import train_victim

type Preprocess = Callable[[NodeGraph], NodeGraph]


@dataclass(frozen=True)
class Trial:
    seed: int
    attack: GlobalAttack
    correct_masks: dict[str, dict[str, np.ndarray]]
    """By defense, and by "clean", "attacked" or "random": which test nodes are classified right."""


@dataclass(frozen=True, kw_only=True)
class TrialRunner:
    graph: NodeGraph
    split: Split
    spec: NodeSpec
    pretrained: NodeModel | None  # A user's model, which evasion does not train again.
    retrain: bool  # True for poisoning, and false for evasion.
    defenses: Mapping[str, Preprocess]

    def run_trial(self, seed: int, budget: int, **options: Any) -> Trial:
        """Attack the undefended model. `options` are those of `attack_graph`."""
        model = self.pretrained or self._train_model(self.graph, seed)
        attack = attack_graph(model, self.graph, self.split.test, budget, seed=seed, **options)
        graphs = attack.build_graphs(self.graph)
        masks = {"none": self._classify_graphs(graphs, seed, model)}
        for name, preprocess in self.defenses.items():
            filtered = {key: preprocess(graph) for key, graph in graphs.items()}
            masks[name] = self._classify_graphs(filtered, seed, self.pretrained)
        return Trial(seed, attack, masks)

    def _classify_graphs(
        self, graphs: Mapping[str, NodeGraph], seed: int, model: NodeModel | None
    ) -> dict[str, np.ndarray]:
        if self.retrain:
            # A separate seed, or the attacker would know the victim's initial weights.
            victim_seed = int(make_rng(seed, "poisoned victim").integers(2**62))
            models = [self._train_model(graph, victim_seed) for graph in graphs.values()]
        else:
            models = [model or self._train_model(graphs["clean"], seed)] * len(graphs)
        test = self.split.test
        return {
            name: victim.predict(graph, test) == graph.labels[test]
            for (name, graph), victim in zip(graphs.items(), models, strict=True)
        }

    def _train_model(self, graph: NodeGraph, seed: int) -> NodeModel:
        return train_victim(graph, self.spec, self.split, seeds=[seed])
