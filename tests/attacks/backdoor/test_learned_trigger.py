from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphward import Settings
from graphward.attacks.backdoor.learned_trigger import LearnedBackdoor
from graphward.attacks.backdoor.poisoning import Backdoor
from graphward.attacks.backdoor.triggers import make_graph_trigger
from graphward.federation.client_setup import build_client_spec
from graphward.federation.deployment_config import LocalTrainingConfig
from graphward.federation.setup import build_federation
from tests.support import QUICK_SETTINGS, assert_same_graphs, get_edge_sets, make_random_graphs


@given(st.integers(0, 10**6))
def test_search_keeps_edge_budget_and_improves_score(seed):
    graphs = make_random_graphs(seed, count=8, smallest=10)
    graphs = graphs.with_edges(*np.zeros((2, 0), int))
    parts = [make_graph_trigger(seed, index, size=4, density=0.5) for index in range(2)]
    fixed, indices = Backdoor(parts=parts, target=0), np.array([6, 2, 3])

    def compute_scores(examples, _):  # edges at high-numbered nodes
        node_indices = np.arange(examples.node_count) - np.repeat(
            examples.offsets[:-1], examples.sizes
        )
        return np.add.reduceat(examples.degrees * node_indices, examples.offsets[:-1])

    before, after = (
        backdoor.stamp(graphs, indices, np.random.default_rng(seed))
        for backdoor in (
            fixed,
            LearnedBackdoor(
                **vars(fixed), surrogates=[SimpleNamespace(compute_scores=compute_scores)] * 2
            ),
        )
    )
    assert list(map(len, get_edge_sets(after))) == list(map(len, get_edge_sets(before)))
    gains = compute_scores(after, 0) - compute_scores(before, 0)
    assert gains.min() == 0
    assert gains.any() or not before.edge_count


def test_deployed_client_learns_simulated_trigger():
    setup = build_federation(Settings(**QUICK_SETTINGS, attack="learned"))
    dataset = setup.dataset.take(setup.partition.clients[1])
    client, _ = build_client_spec(
        LocalTrainingConfig(data="x", attack="learned"), dataset, setup.training_config, 1
    )
    assert_same_graphs(client.poisoned, setup.client_specs[1].poisoned)
    backdoor = setup.backdoor.local()[1]
    fixed = Backdoor(parts=backdoor.parts, target=backdoor.target)
    learned, baseline = (
        backdoor.surrogates[0].compute_scores(
            variant.trigger_candidates(setup.evaluation_sets.clean, np.random.default_rng(0)), 0
        )
        for variant in (backdoor, fixed)
    )
    assert learned.mean() > baseline.mean()
