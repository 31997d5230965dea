"""Training and evaluation of GPA's policy, by REINFORCE on labeled graphs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from graphward.attacks.extraction.attacker_view import add_neighbors
from graphward.attacks.extraction.policy import EpisodeBatch, Policy
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.nodes.graph import NodeGraph, scale_features, select_scaling
from graphward.training.optimizers import Adam

_EPISODES_PER_UPDATE, _UPDATES_PER_EVALUATION = 10, 50
_FINAL_EPOCHS, _MAX_TEST_NODES, _MAX_NODES = 35, 500, 2000
_LEARNING_RATE, _VARIANCE_EMA_RATE = 0.01, 0.05

type ActionRule = Callable[[Tensor, np.random.Generator], Tensor]
"""Maps the candidates' scores to one candidate index for each episode."""


def _sample_softmax(scores: Tensor, rng: np.random.Generator) -> Tensor:
    return (scores + torch.from_numpy(rng.gumbel(size=scores.shape))).argmax(1)


class PolicyEnvironment:
    """A labeled graph, the nodes that may be queried, and the nodes that measure the reward."""

    def __init__(self, source: NodeGraph, budget: int, rng: np.random.Generator) -> None:
        """Split the labeled nodes. Of a large graph, use random nodes and their neighbors."""
        graph = source
        if len(source) > _MAX_NODES:
            order = rng.permutation(np.flatnonzero(source.labels >= 0))
            count = np.searchsorted(np.cumsum(source.degrees[order] + 1), _MAX_NODES)
            graph = source.subgraph(add_neighbors(source, order[: count + 1]))
        labeled = rng.permutation(np.flatnonzero(graph.labels >= 0))
        if len(labeled) < 2 * budget:
            raise GraphwardError(
                f"--budget {budget} needs {2 * budget} labeled nodes, and an episode on "
                f"{source.name} has {len(labeled):,}."
            )
        test_count = min(_MAX_TEST_NODES, len(labeled) // 2)
        self.test_nodes, self.candidates = np.split(labeled, [test_count])
        features = scale_features(graph.features, select_scaling(graph.features))
        self.graph, self.budget = replace(graph, features=features), budget

    def rollout(
        self, policy: Policy, select_actions: ActionRule, rng: np.random.Generator
    ) -> tuple[np.ndarray, Tensor]:
        """Return each episode's final accuracy (micro-F1) and its actions' log-probability."""
        labels, seeds = self.graph.labels, rng.integers(2**31, size=_EPISODES_PER_UPDATE).tolist()
        episodes = EpisodeBatch(self.graph, self.candidates, labels.take, seeds)
        log_probability, rows = torch.zeros(len(seeds)), torch.arange(len(seeds))
        for _ in range(self.budget):
            scores = episodes.score_candidates(policy)
            actions = select_actions(scores.detach(), rng)
            log_probability = log_probability + scores.log_softmax(1)[rows, actions]
            episodes.step(actions)
        episodes.model.fit(episodes.nodes, episodes.labels, _FINAL_EPOCHS)
        predicted = episodes.model.predict()[1].argmax(-1).numpy()[self.test_nodes]
        return (predicted == labels[self.test_nodes, None]).mean(0), log_probability


def iter_policy_updates(
    policy: Policy, graphs: Sequence[NodeGraph], *, updates: int, budget: int, seed: int
) -> Iterator[tuple[int, float]]:
    parameters = list(policy.parameters())
    optimizer = Adam(parameters, _LEARNING_RATE)
    variances: dict[int, float] = {}
    for update in range(updates):
        index, rng = update % len(graphs), make_rng(seed, "policy update", update)
        environment = PolicyEnvironment(graphs[index], budget, rng)
        rewards, log_probability = environment.rollout(policy, _sample_softmax, rng)
        # The episodes share their test nodes, so their mean is a better baseline than an EMA.
        deviations = rewards - rewards.mean()
        variance = float(np.mean(deviations**2))
        previous = variances.get(index, variance)
        variances[index] = previous + _VARIANCE_EMA_RATE * (variance - previous)
        advantages = torch.from_numpy(deviations / (variances[index] ** 0.5 + 1e-8))
        optimizer.step(torch.autograd.grad(-(advantages * log_probability).mean(), parameters))
        yield index, float(rewards.mean())


@torch.no_grad()
def evaluate_policy(
    policy: Policy, graph: NodeGraph, *, updates: int, budget: int, seed: int
) -> dict[str, dict[str, float]]:
    """Return reward statistics on new episodes, for the greedy policy and for two controls."""
    agents: dict[str, tuple[Policy, ActionRule]] = {
        "policy": (policy, lambda scores, _: scores.argmax(1)),
        "untrained": (Policy(seed), lambda scores, _: scores.argmax(1)),
        "random": (policy, lambda x, rng: _sample_softmax(x.where(x.isinf(), 0), rng)),
    }
    statistics = {}
    for name, agent in agents.items():
        rewards = []
        for index in range(-(-updates // _UPDATES_PER_EVALUATION)):
            rng = make_rng(seed, "policy check", index)
            rewards += PolicyEnvironment(graph, budget, rng).rollout(*agent, rng)[0].tolist()
        mean, std = float(np.mean(rewards)), float(np.std(rewards, ddof=1))
        statistics[name] = {"mean": mean, "std": std, "episodes": len(rewards)}
    return statistics
