"""GPA's state and its training."""

import numpy as np
import torch
from hypothesis import given
from scipy.special import rel_entr, softmax

from graphward.attacks.extraction import reinforce
from graphward.attacks.extraction.policy import NeighborhoodAggregator, Policy, compute_state
from graphward.data.nodes.graph import NodeGraph
from tests.attacks.extraction.support import (
    SEEDS,
    make_random_adjacency,
)


@given(SEEDS)
def test_policy_state_matches_dense_formula(seed):
    rng = np.random.default_rng(seed)
    adjacency = make_random_adjacency(rng, 9)
    graph, degrees = NodeGraph.from_arrays(adjacency), adjacency.sum(1)
    p, queried_mask = softmax(2 * rng.normal(size=(9, 4)), axis=1), rng.random(9) < 0.3
    divergences = rel_entr(p[:, None], p[None]).sum(-1)
    means = [
        (kl * adjacency).sum(1) / np.maximum(degrees, 1) for kl in (divergences, divergences.T)
    ]
    columns = [-(p * np.log(p)).sum(1) / np.log(4), degrees / 20]
    columns += [*(mean / (mean.max() or 1) for mean in means), queried_mask]
    logs = torch.tensor(np.log(p), dtype=torch.float32)[:, None]
    actual = compute_state(logs, torch.tensor(queried_mask)[:, None], NeighborhoodAggregator(graph))
    np.testing.assert_allclose(actual[:, 0], np.column_stack(columns), atol=1e-4)


def test_reinforce_learns_informative_nodes():
    """Only the connected nodes have features, so a query elsewhere is uninformative."""
    labels, is_connected = np.arange(120) % 2, np.arange(120) < 60
    adjacency = (labels[:, None] == labels) & np.outer(is_connected, is_connected)
    graph = NodeGraph.from_arrays(adjacency, np.eye(2)[labels] * is_connected[:, None], labels)
    state = compute_state(
        torch.full((120, 1, 2), 0.5).log(), torch.zeros(120, 1), NeighborhoodAggregator(graph)
    )

    def get_connected_probability(policy):
        return policy(state, NeighborhoodAggregator(graph))[:, 0].softmax(0)[:60].sum().item()

    policy = min(
        map(Policy, range(5)), key=lambda policy: abs(get_connected_probability(policy) - 0.4)
    )
    assert get_connected_probability(policy) < 0.6
    assert (
        len(list(reinforce.iter_policy_updates(policy, [graph], updates=20, budget=3, seed=0)))
        == 20
    )
    assert get_connected_probability(policy) > 0.85
