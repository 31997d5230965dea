"""Merging the nodes of a batch that have equal states."""

from unittest.mock import patch

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphward.models.graph.classifier import GraphClassifier
from graphward.models.ops.kernels import refine as refinement
from tests.models.support import GRAPH_LAYERS, compute_outputs_and_gradients
from tests.support import make_random_graphs, make_spec


@given(st.integers(0, 10**6), st.sampled_from(GRAPH_LAYERS))
def test_merging_preserves_outputs_and_gradients(seed, layer):
    graphs = make_random_graphs(seed, count=8).take(np.random.default_rng(seed).integers(0, 8, 16))
    graphs.node_labels[:] %= 2
    model = GraphClassifier(make_spec(graphs, layer, depth=3), seed).double()
    merged = model.collate(graphs)
    with patch("graphward.models.graph.batch._MAX_MERGED_FRACTION", 0):
        unmerged = model.collate(graphs)
    assert len(merged.blocks[0].counts) < len(unmerged.blocks[0].counts) == graphs.node_count
    results = [compute_outputs_and_gradients(model, batch) for batch in (merged, unmerged)]
    torch.testing.assert_close(*results)


@given(st.integers(0, 10**6))
def test_refinement_is_exact_under_hash_collisions(seed):
    graphs = make_random_graphs(seed)
    colors = graphs.node_labels.astype(np.int32) % 2
    neighbor_colors, color_ids = colors[graphs.indices], {}
    expected = [
        color_ids.setdefault((color, *sorted(neighbors)), len(color_ids))
        for color, neighbors in zip(
            colors, np.split(neighbor_colors, graphs.indptr[1:-1]), strict=True
        )
    ]
    csr = graphs.indptr, neighbor_colors
    assert refinement.refine(*csr, colors, len(colors))[0].tolist() == expected
    compare = refinement._has_equal_neighbors.py_func
    with patch.multiple(refinement, _hash_int=lambda _: 0, _has_equal_neighbors=compare):
        actual, _ = refinement.refine.py_func(*csr, colors.astype(np.int64), len(colors))
    assert actual.tolist() == expected
