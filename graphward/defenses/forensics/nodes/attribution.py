"""Feature attributions of a node model that the graph's labels do not explain.

New nodes with a class's typical features flip a victim to that class in any model. A backdoor's
features differ in being no more common in its target class than in the others.
"""

import numpy as np
import torch
from scipy import sparse

from graphward.data.nodes.graph import NodeGraph, Scaling, scale_features
from graphward.defenses.forensics.nodes.adapter import NodeAdapter
from graphward.defenses.forensics.nodes.inputs import Attachment, NodeInputs

_MAX_PROBED_NODES, _MIN_VARIANCE_QUANTILE = 256, 0.05
_SCALE_QUANTILE, _SCALE_Z_SCORE = 0.8, 1.2816  # so a trigger may use a fifth of the features


def compute_mean_features(graph: NodeGraph) -> np.ndarray:
    return np.asarray(graph.features.mean(axis=0), np.float32)


def compute_residual_attributions(adapter: NodeAdapter, clean: NodeInputs) -> np.ndarray:
    """Return, for each class and feature, the z-score of the residual of a least-squares fit."""
    std, excesses = _compute_feature_statistics(clean.graph, adapter.module.spec.scaling)
    rows = []
    for gradient, excess in zip(_compute_gradients(adapter, clean), excesses, strict=True):
        # Training gives a feature a weight between `excess` and `excess / std`, plus noise that
        # grows with `std`.
        terms = np.column_stack([np.ones_like(excess), excess, excess / std, std])
        terms, gradient = terms / std[:, None], gradient / std
        rows.append(gradient - terms @ np.linalg.lstsq(terms, gradient)[0])
    residuals = rows - np.median(rows, axis=1, keepdims=True)
    scale = np.quantile(np.abs(residuals), _SCALE_QUANTILE, axis=1, keepdims=True) / _SCALE_Z_SCORE
    return residuals / (scale + 1e-9)


def _compute_gradients(adapter: NodeAdapter, clean: NodeInputs) -> np.ndarray:
    """Differentiate each centered logit by the features of an attached node with mean features."""
    row = compute_mean_features(clean.graph)[None]
    leaf = Attachment(np.zeros((1, 1), bool), np.ones(1, bool), row)
    inputs = clean.take(np.arange(len(clean))[:_MAX_PROBED_NODES]).with_attachments(leaf)
    with torch.enable_grad():
        features = torch.from_numpy(row).requires_grad_()
        logits = adapter.forward(inputs, features).mean(dim=0)
        centered = logits - logits.mean()
        gradients = [torch.autograd.grad(x, features, retain_graph=True)[0] for x in centered]
    return torch.cat(gradients).double().numpy()


def _compute_feature_statistics(graph: NodeGraph, scaling: Scaling) -> tuple[np.ndarray, ...]:
    rows, size = scale_features(graph.features, scaling).astype(float), len(graph)
    members = sparse.csr_array(
        (np.ones(size), (graph.labels, np.arange(size))), (len(graph.classes), size)
    )
    sums, counts = (members @ rows).toarray(), members.sum(axis=1)[:, None]
    excess = sums / counts.clip(min=1) - (sums.sum(axis=0) - sums) / (size - counts).clip(min=1)
    variance = rows.power(2).mean(axis=0) - rows.mean(axis=0) ** 2
    positive = variance[variance > 1e-12]
    min_variance = np.quantile(positive, _MIN_VARIANCE_QUANTILE) if len(positive) else 1.0
    return np.sqrt(variance.clip(min=min_variance)), excess
