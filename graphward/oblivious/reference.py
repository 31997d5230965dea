"""The same inference on plaintext integers. The servers' results must equal it bit for bit."""

import numpy as np
from scipy import sparse

from graphward.data.nodes.graph import scale_features
from graphward.oblivious import encoding, limits
from graphward.oblivious.layout import Arrays, GraphLayout, ModelLayout, get_logit_scale
from graphward.oblivious.records import PlaintextGraph


def compute_reference_logits(
    plaintext: PlaintextGraph, weights: Arrays, graph: GraphLayout, model: ModelLayout
) -> np.ndarray:
    """Return each logit minus the first. Nothing wraps here, so an overflow causes a mismatch."""
    w0, b0, w1, b1 = encoding.encode_weights(weights, model).values()
    scales = encoding.encode_scales(plaintext.get_degrees(len(plaintext)), graph)
    root, inverse, digits = scales[:, 1:2], scales[:, 2:3], scales[:, 3:]
    adjacency = plaintext.adjacency.astype(np.int64) + sparse.eye_array(len(scales), dtype=np.int64)
    scaled = scale_features(plaintext.features, graph.scaling)
    features = scaled.astype(np.int64)
    features.data = encoding.encode_features(scaled.data, graph)

    projected = features @ w0 << model.unit_shift
    hidden = np.maximum(adjacency @ (root * projected >> 32) + digits @ b0, 0)
    shift = limits.PRODUCT_BITS - limits.ROOT_BITS - limits.ACTIVATION_BITS
    if model.output_count <= model.hidden:
        logits = root * (adjacency @ (inverse * (hidden @ w1) >> 32)) << shift
    else:
        sums = adjacency @ (inverse * hidden >> limits.INVERSE_BITS)
        logits = root * (sums @ w1) << (shift - limits.W1_BITS)
    bias = b1 << (limits.PRODUCT_BITS - limits.B1_BITS - graph.shift)
    return np.pad(logits + bias >> 32, ((0, 0), (1, 0))) * get_logit_scale(graph, model)
