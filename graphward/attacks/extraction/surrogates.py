"""The surrogates that an attacker fits to its queries."""

from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import log_softmax, softmax

from graphward.attacks.extraction.attacker_view import AttackerView
from graphward.attacks.extraction.embedding import compute_similarity, embed_nodes
from graphward.data.nodes.graph import Split
from graphward.models.node.classifier import NodeClassifier
from graphward.models.node.spec import NodeSpec
from graphward.models.predictions import Predictions
from graphward.training.node_training import NodeTrainingConfig, train_node_classifier

PROTOCOL = NodeTrainingConfig(epochs=1000, learning_rate=0.001, weight_decay=5e-4, dropout=0.0)
_LABEL_NOISE, _PROBABILITY_NOISE, _TEMPERATURE, _PENALTY = 1.0, 0.1, 0.15, 2.5
_PRIOR_WEIGHT = 0.25  # ridge shrinks the coefficients, so the full class prior would dominate them
_MAX_TRAINING_NODES = 1500
_LOGIT_SCALES = np.geomspace(1, 64, 13)


def fit_protocol_gcn(
    view: AttackerView, nodes: ndarray, predictions: Predictions, seed: int
) -> NodeClassifier:
    """Return the published surrogate: a two-layer GCN at its last epoch on the queried labels."""
    labels = view.graph.labels.copy()
    labels[nodes] = predictions.labels
    graph, split = replace(view.graph, labels=labels), Split(nodes, nodes[:0], nodes[:0])
    spec = NodeSpec.from_graph(graph, scaling="none")  # synthetic rows must not be scaled again
    model = train_node_classifier(graph, spec, split, seeds=[seed], training_config=PROTOCOL)
    model.spec = NodeSpec.from_graph(graph, scaling=view.scaling)
    return model


def fit_self_trained(
    view: AttackerView, nodes: ndarray, predictions: Predictions, seed: int
) -> NodeClassifier:
    """Pseudo-label the pool, and regress a linear GCN, softmax(Â²XW), on those labels."""
    targets, features = _compute_soft_labels(view, nodes, predictions), view.pool_features
    mean, weights = features.mean(axis=0), fit_ridge(features, targets - targets.mean(0), _PENALTY)
    intercepts = _PRIOR_WEIGHT * targets.mean(0) - mean @ weights
    # The model has no bias, so intercepts use a direction whose product with each row is about 1.
    direction = np.ones(len(mean)) if view.scaling == "rows" else mean / (mean @ mean or 1)
    weights = weights + np.outer(direction, intercepts)
    weights -= weights.mean(1, keepdims=True)
    logits = view.propagate(view.graph.features @ weights, 2)[view.pool]
    likelihoods = [np.sum(targets * log_softmax(scale * logits, 1)) for scale in _LOGIT_SCALES]
    weights *= _LOGIT_SCALES[np.argmax(likelihoods)]
    spec = NodeSpec.from_graph(view.graph, "linear", width=view.class_count, scaling=view.scaling)
    model, identity = NodeClassifier(spec, [seed]), torch.eye(view.class_count)
    model.load_state_dict({"layers.0.weight": torch.tensor(weights), "layers.1.weight": identity})
    return model.eval()


def _compute_soft_labels(view: AttackerView, nodes: ndarray, predictions: Predictions) -> ndarray:
    """Return class probabilities for the pool, by Gaussian-process regression on the embedding."""
    points, labels = embed_nodes(view), predictions.labels
    targets = np.eye(view.class_count)[labels]
    precision = np.bincount(labels)[labels] ** -0.5  # higher for a rare class
    noise = _LABEL_NOISE * precision.mean() / precision
    if predictions.probabilities is not None:
        roots = np.sqrt(predictions.probabilities)
        roots -= roots.mean(1, keepdims=True)
        # Coarse rounding can tie a row's top classes; such a row keeps its one-hot label.
        is_tied = (roots == roots.max(1, keepdims=True)).sum(1) > 1
        if not is_tied.all():
            targets[~is_tied] = roots[~is_tied] * targets.std() / roots[~is_tied].std()
            noise[~is_tied] *= _PROBABILITY_NOISE / _LABEL_NOISE
    inputs = points[nodes[:_MAX_TRAINING_NODES]]
    gram = compute_similarity(inputs, inputs) + np.diag(noise[:_MAX_TRAINING_NODES])
    duals = linalg.solve(gram, targets[:_MAX_TRAINING_NODES], assume_a="pos")
    chunks = np.array_split(view.pool, len(view.pool) // 2000 + 1)
    scores = np.vstack([compute_similarity(points[chunk], inputs) @ duals for chunk in chunks])
    scores[np.searchsorted(view.pool, nodes)] = targets
    return softmax(scores / _TEMPERATURE, axis=1)


def fit_ridge(features: sparse.csr_array, targets: ndarray, penalty: float) -> ndarray:
    """Regress on implicitly centered features. `penalty` is relative to the mean squared norm."""
    mean, transposed = features.mean(axis=0), features.T.tocsr()
    penalty *= np.sum(features.data**2) / len(targets) or 1
    shape = len(mean), targets.shape[1]

    def apply_transpose(rows: ndarray) -> ndarray:
        return (transposed @ rows - np.outer(mean, rows.sum(0))).ravel()

    def apply_normal_matrix(flat: ndarray) -> ndarray:
        weights = flat.reshape(shape)
        return apply_transpose(features @ weights - mean @ weights) + penalty * flat

    system = LinearOperator((shape[0] * shape[1],) * 2, apply_normal_matrix, dtype=np.float64)
    return cg(system, apply_transpose(targets), rtol=1e-4, maxiter=200)[0].reshape(shape)
