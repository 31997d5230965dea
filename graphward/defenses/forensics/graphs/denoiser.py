"""A prior over trigger nodes, learned from clean graphs.

Random subgraphs of many sizes and densities are injected into clean graphs, and a small network
learns to locate them. It has access to neither the model under investigation nor its trigger.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from graphward.attacks.backdoor.placement import Placement
from graphward.attacks.backdoor.triggers import (
    Trigger,
    get_eligible_mask,
    inject_triggers,
    make_graph_trigger,
)
from graphward.core.rng import make_rng
from graphward.data.features import FeatureSchema
from graphward.data.graphs import Graphs
from graphward.defenses.forensics.graphs.adapter import GraphAdapter
from graphward.defenses.forensics.graphs.soft import encode_dense_features
from graphward.defenses.forensics.optimization import minimize_loss
from graphward.models.graph.layers import Affine
from graphward.models.ops import numba_autograd as ops
from graphward.models.ops.csr import CsrIndex
from graphward.models.ops.kernels.triangles import count_common_neighbors

_WIDTH, _DEPTH, _DEGREE_BINS = 32, 3, 12
_TRIGGER_COUNT, _GRAPHS_PER_TRIGGER = 200, 5
_STEPS, _BATCH_SIZE, _LEARNING_RATE = 250, 24, 0.01


def inject_with_mask(
    graphs: Graphs,
    triggers: list[Trigger],
    rng: np.random.Generator,
    placement: Placement = "random",
) -> tuple[Graphs, np.ndarray]:
    """Inject `triggers` into every graph; also return the mask of the trigger's nodes."""
    indices, seed = np.arange(len(graphs)), rng.integers(2**63)
    unmarked = replace(graphs, node_labels=np.zeros(graphs.node_count, bool))
    markers = [
        Trigger(size=trigger.size, edges=trigger.edges[:0], node_labels=np.ones(trigger.size))
        for trigger in triggers
    ]
    triggered, marked = (  # an equal seed selects the same nodes
        inject_triggers(batch, indices, subgraphs, np.random.default_rng(seed), placement)
        for batch, subgraphs in ((graphs, triggers), (unmarked, markers))
    )
    assert marked.node_labels is not None
    return triggered, marked.node_labels


class Denoiser:
    def __init__(self, clean: Graphs, schema: FeatureSchema, seed: int) -> None:
        rng, self._schema = make_rng(seed, "denoiser"), schema
        self._surprisal = compute_surprisal(clean, schema)
        noisy, labels = _make_training_set(clean, schema, rng)
        rows = self._compute_features(noisy)
        widths = [(rows.shape[1], _WIDTH), *[(3 * _WIDTH, _WIDTH)] * _DEPTH, (_WIDTH, 2)]
        self._layers = [Affine(*shape, rng) for shape in widths]

        def compute_loss(_: float) -> Tensor:
            indices = rng.integers(len(noisy), size=_BATCH_SIZE)
            nodes = noisy.get_node_indices(indices)
            logits = self._forward(noisy.take(indices), rows[nodes])
            loss_weights = torch.stack([torch.ones(len(nodes)), labels[nodes, 0]], dim=1)
            return binary_cross_entropy_with_logits(logits, labels[nodes], loss_weights)

        weights = [weight for layer in self._layers for weight in layer.parameters()]
        minimize_loss(weights, compute_loss, _STEPS, _LEARNING_RATE)

    @torch.no_grad()
    def compute_log_odds(self, graphs: Graphs) -> Tensor:
        """Return two rows: that a node is in a trigger, and if so that its features changed."""
        return self._forward(graphs, self._compute_features(graphs)).T

    def _compute_features(self, graphs: Graphs) -> Tensor:
        # Message passing cannot count triangles, and injected edges have too many or too few.
        triangle_counts = count_common_neighbors(graphs.indptr, graphs.indices).astype(np.float32)
        triangles = sparse.csr_array(
            (triangle_counts, graphs.indices, graphs.indptr), (graphs.node_count,) * 2
        )
        open_edge_counts = graphs.degrees - (triangles > 0).sum(axis=1)
        counts = np.column_stack([graphs.degrees, triangles.sum(axis=1), open_edge_counts])
        columns = [
            torch.from_numpy(np.log1p(counts)),
            one_hot(torch.from_numpy(graphs.degrees.clip(max=_DEGREE_BINS - 1)), _DEGREE_BINS),
        ]
        if self._schema.kind != "degrees":
            features = encode_dense_features(graphs, self._schema)
            columns += [features, compute_rarity(features, self._surprisal)[:, None] / 2]
        return torch.cat([column.float() for column in columns], dim=1)

    def _forward(self, graphs: Graphs, rows: Tensor) -> Tensor:
        neighbors = CsrIndex(graphs.indptr, graphs.indices, symmetric=True)
        first, *hidden, last = self._layers
        h = ops.linear(rows, first.weight, first.bias).relu()
        for layer in hidden:
            inputs = [h, ops.gather_sum(h, neighbors) / 4, ops.gather_max(h, neighbors, 0.0)]
            h = h + ops.linear(torch.cat(inputs, dim=1), layer.weight, layer.bias).relu()
        return ops.linear(h, last.weight, last.bias)


def compute_surprisal(clean: Graphs, schema: FeatureSchema) -> Tensor | None:
    """Return each node label's negative log frequency; None for other kinds of features."""
    if schema.kind != "labels":
        return None
    counts = encode_dense_features(clean, schema).sum(dim=0) + 1
    return -(counts / counts.sum()).log()


def compute_rarity(features: Tensor, surprisal: Tensor | None) -> Tensor:
    """Return each row's surprisal, or else the root mean square of its standardized attributes."""
    if surprisal is None:
        return (features.square().mean(dim=-1) + 1e-6).sqrt()
    return features @ surprisal


def _make_training_set(
    clean: Graphs, schema: FeatureSchema, rng: np.random.Generator
) -> tuple[Graphs, Tensor]:
    """Return triggered and clean graphs, and each node's labels for `compute_log_odds`."""
    batches, labels = [], []
    max_size = max(3, min(int(np.median(clean.sizes)) // 2, 16))
    for _ in range(_TRIGGER_COUNT):
        has_features = schema.kind != "degrees" and rng.random() < 0.4
        size = int(rng.integers(3, max_size + 1))
        density, seed = rng.uniform(0 if has_features else 0.15, 1), int(rng.integers(2**63))
        features = schema if has_features else None
        triggers = [
            make_graph_trigger(seed, index, size=size, density=density, features=features)
            for index in range(rng.integers(1, 3))
        ]
        if len(eligible := np.flatnonzero(get_eligible_mask(clean, triggers))):
            sample = clean.take(rng.choice(eligible, _GRAPHS_PER_TRIGGER))
            triggered, mask = inject_with_mask(sample, triggers, rng)
            batches.append(triggered)
            labels.append(np.column_stack([mask, mask & has_features]))
    labels.append(np.zeros((clean.node_count, 2), bool))
    graphs = GraphAdapter.concatenate([*batches, clean])
    return graphs, torch.from_numpy(np.vstack(labels)).float()
