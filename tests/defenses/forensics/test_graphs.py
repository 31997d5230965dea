"""Soft graphs, BatchNorm evidence and trigger inversion for graph classifiers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphward.attacks.backdoor.triggers import make_graph_trigger
from graphward.defenses.forensics.decomposition import inject_round_robin
from graphward.defenses.forensics.graphs.adapter import GraphAdapter
from graphward.defenses.forensics.graphs.batch_norm import compute_batch_norm_score
from graphward.defenses.forensics.graphs.denoiser import inject_with_mask
from graphward.defenses.forensics.graphs.families import make_graph_families
from graphward.defenses.forensics.graphs.soft import SoftGraphs
from graphward.defenses.forensics.inversion import invert_triggers
from graphward.defenses.forensics.scanner import Scanner
from graphward.models.graph.classifier import GraphClassifier
from tests.support import get_edge_sets, make_random_graphs, make_spec


def make_graph_adapter(graphs, layer="gcn", features="labels"):
    # The widths are those of the model tests, so that both use the same compiled kernels.
    model = GraphClassifier(make_spec(graphs, layer, features)).eval().requires_grad_(False)
    return GraphAdapter(model, model.spec.classes)


@pytest.mark.parametrize(
    ("layer", "features"),
    [("gcn", "degrees"), ("gin", "labels"), ("sage", "attributes"), ("gat", "labels")],
)
def test_soft_edges_match_discrete_edges_and_finite_differences(layer, features):
    graphs, rng = make_random_graphs(0, smallest=4), np.random.default_rng(0)
    adapter = make_graph_adapter(graphs, layer, features)
    soft = SoftGraphs.from_graphs(graphs, adapter.module.spec.features)

    def compute_logits(weights):
        return replace(soft, edge_weights=weights).compute_logits(adapter.module)

    keep_mask = rng.random(len(soft.edge_weights)) < 0.6
    subgraphs = graphs.with_edges(*soft.edges[:, keep_mask])
    torch.testing.assert_close(
        compute_logits(torch.from_numpy(keep_mask).float()),
        adapter.forward(subgraphs),
        atol=1e-4,
        rtol=1e-4,
    )
    weights = torch.from_numpy(rng.uniform(0.2, 0.8, len(keep_mask))).float().requires_grad_()
    (gradient,) = torch.autograd.grad(compute_logits(weights)[:, 0].sum(), weights)
    step = 0.005 * gradient / gradient.norm()
    slope = (compute_logits(weights + step) - compute_logits(weights - step))[:, 0].sum() / 0.01
    assert slope.item() == pytest.approx(gradient.norm().item(), rel=0.1)


@given(st.integers(0, 10_000))
def test_injection_mask_covers_changed_nodes(seed):
    graphs = make_random_graphs(seed, smallest=6)
    parts = [make_graph_trigger(seed, index, size=3, density=1) for index in range(2)]
    triggered, marked = inject_with_mask(graphs, parts, np.random.default_rng(seed))
    assert (np.add.reduceat(marked.astype(int), graphs.offsets[:-1]) == 6).all()
    changes = [a ^ b for a, b in zip(get_edge_sets(graphs), get_edge_sets(triggered), strict=True)]
    for first, changed in zip(graphs.offsets, changes, strict=False):
        assert all(marked[first + a] and marked[first + b] for a, b in changed)
    assert GraphAdapter.compute_distances(graphs, triggered).tolist() == list(map(len, changes))
    assert get_edge_sets(GraphAdapter.concatenate([graphs, triggered])) == get_edge_sets(
        graphs
    ) + get_edge_sets(triggered)


def test_batch_norm_score_detects_training_and_recalibration_clears():
    clean, rng = make_random_graphs(1, count=200, smallest=8), np.random.default_rng(0)
    triggered, _ = inject_with_mask(clean, [make_graph_trigger(0, 0, size=8, density=1)], rng)
    adapter = make_graph_adapter(clean)
    poisoned = adapter.concatenate([clean, triggered.take(np.arange(30))])

    def update_statistics(graphs, step_count):
        adapter.module.train()
        for _ in range(step_count):
            adapter.forward(graphs)
        adapter.module.eval()

    update_statistics(clean, 8)  # the stored variances are still far from the data's
    assert compute_batch_norm_score(adapter.module, clean, triggered) < 0.01
    update_statistics(poisoned, 60)
    before = adapter.forward(triggered)
    assert compute_batch_norm_score(adapter.module, clean, triggered) > 0.05
    adapter.recalibrate_statistics(clean)
    assert compute_batch_norm_score(adapter.module, clean, triggered) == pytest.approx(0, abs=1e-3)
    torch.testing.assert_close(adapter.forward(triggered), before, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("features", ["attributes", "degrees"])
def test_inversion_returns_discrete_triggers_for_every_class(features):
    graphs = make_random_graphs(2, count=30)  # some are smaller than the trigger
    adapter = make_graph_adapter(graphs, features=features)
    adapter.module.head[-1].bias -= adapter.forward(graphs).mean(dim=0)  # so that predictions vary
    families = {family.name: family for family in make_graph_families(adapter, graphs, 0)}
    assert ("features" in families) == (features == "attributes")
    for cluster in Scanner.make_unguided(families).clusters:
        results = invert_triggers(families[cluster.form], cluster, steps=3, seed=0)
        assert len(results) == 3
        triggered, indices = inject_round_robin(
            adapter, [results[0].trigger], graphs, np.random.default_rng(0)
        )
        assert (
            indices.tolist() == np.flatnonzero(graphs.sizes >= cluster.bands["nodes"].mean).tolist()
        )
        assert adapter.compute_distances(triggered, graphs.take(indices)).any()
