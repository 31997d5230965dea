"""Fixed-point encoding of a graph and a model, and the bounds that prevent overflow.

With d the degree plus one, s = d^-1/2, t = 1/d and q = d^1/2, a two-layer GCN is

    H = relu((A + I) (s F W0) + q b0),    logits = s (A + I) (t H W1) + b1,

because a positive scale commutes with ReLU. An edge then changes two entries of A and two nodes'
scales, whatever their degrees. Products have 48 fractional bits in 64, of which the top 32 are
kept. The servers cannot detect an overflow, so each owner checks that its input cannot cause one.
"""

from collections.abc import Mapping

import numpy as np
from numpy import ndarray

from graphward.core.errors import GraphwardError
from graphward.models.node.spec import NodeSpec
from graphward.oblivious import limits
from graphward.oblivious.fss.randomness import SeededMatrix
from graphward.oblivious.layout import Arrays, GraphLayout, ModelLayout
from graphward.oblivious.limits import BIAS_DIGITS, DEFAULT_GAIN, MAX_BITS

_DIGIT_BITS = 4
ROUNDING_MARGIN = 1.03
_MIN_UNIT_BOUND = 2**-4  # a hidden unit has rounding error even if its weights are zero
_FACTOR_CANDIDATES = 1 + np.arange(256) / 2048


def to_fixed_point(values: ndarray, bits: int) -> ndarray:
    return np.rint(np.ldexp(values.astype(np.float64), bits)).astype(np.int64)


def encode_features(values: ndarray, graph: GraphLayout) -> ndarray:
    return to_fixed_point(values, limits.FEATURE_BITS - graph.shift)


def encode_scales(degrees: ndarray, graph: GraphLayout) -> ndarray:
    """Return a row of scales for each degree. A degree of -1 is an unused node, with a zero row.

    q is split into digits, each with a separate encoding of b0. Their products then have 16
    fractional bits, so the bias needs no truncation.
    """
    d, digits = np.maximum(degrees, 0) + 1.0, []
    q = to_fixed_point(np.sqrt(d), _DIGIT_BITS * (BIAS_DIGITS - 1) - graph.shift)
    for _ in range(BIAS_DIGITS - 1):
        q, digit = np.divmod(q + 2 ** (_DIGIT_BITS - 1), 2**_DIGIT_BITS)
        digits.append(digit - 2 ** (_DIGIT_BITS - 1))
    s = to_fixed_point(1 / np.sqrt(d), limits.ROOT_BITS)
    t = to_fixed_point(1 / d, limits.INVERSE_BITS)
    return np.stack([np.ones_like(q), s, t, q, *digits[::-1]], axis=1) * (degrees >= 0)[:, None]


def require_builtin_layers(spec: NodeSpec) -> None:
    if spec.layer == "custom":
        raise GraphwardError(
            f"This model cannot be served obliviously: it is the custom class {spec.name}, and the "
            "protocol computes only the built-in GCN. Train one with `graphward train --model gcn`."
        )


def extract_gcn_weights(spec: NodeSpec, arrays: Mapping[str, ndarray]) -> Arrays:
    """Return the weights as floats, with the first logit subtracted from the others."""
    require_builtin_layers(spec)
    if spec.layer != "gcn":
        reason = f"it is a {spec.layer} model, and the protocol computes GCN layers with ReLU"
    elif spec.depth != 2:
        reason = f"it has {spec.depth} layer(s), and the protocol computes two"
    else:
        shapes, tensors, widths = [], [], (spec.features, spec.width, len(spec.classes))
        for index, shape in enumerate((widths[:2], widths[1:])):
            default_bias = np.zeros(0 if spec.bias else shape[1])
            tensors.append(arrays.get(f"layers.{index}.weight", np.zeros(0)))
            tensors.append(arrays.get(f"layers.{index}.bias", default_bias))
            shapes += [shape, shape[1:]]
        if [t.shape for t in tensors] == shapes and all(np.isfinite(t).all() for t in tensors):
            w0, b0, w1, b1 = (tensor.astype(np.float64) for tensor in tensors)
            w1, b1 = w1[:, 1:] - w1[:, :1], b1[1:] - b1[0]
            return {"first": w0, "first_bias": b0, "second": w1, "second_bias": b1}
        reason = "its weights are missing or not finite"
    raise GraphwardError(f"This model cannot be served obliviously: {reason}.")


def compute_required_gain(weights: Arrays, bits: int = DEFAULT_GAIN) -> int:
    """Return the bits by which the model can amplify inputs of magnitude 1, at least `bits`."""
    while True:
        floor = _MIN_UNIT_BOUND * 2.0 ** (bits - DEFAULT_GAIN)
        units = np.maximum(abs(weights["first"]).max(axis=0) + abs(weights["first_bias"]), floor)
        # After ReLU no unit is negative, so weights of opposite signs never add up.
        step = 2.0**-limits.W1_BITS
        bounds = [units @ (sign * weights["second"] + step).clip(0) for sign in (1, -1)]
        logits = np.maximum(*bounds) + abs(weights["second_bias"])
        if ROUNDING_MARGIN * max(units.max(), logits.max()) <= 2**bits or bits > MAX_BITS:
            return bits
        bits += 1


def normalize_units(weights: Arrays, gain: int) -> Arrays:
    """Return the same function, within `gain`, with every encoded entry of W0 below 2^14.

    A positive factor commutes with ReLU, so it moves from a column of W0 to a row of W1. A row of
    features with the scaling "rows" has an encoded L1 norm of at most 2^17, because rounding at
    most doubles it. F W0 then fits 32 signed bits.
    """
    encoding_bits = limits.W0_BITS - limits.UNIT_BITS + DEFAULT_GAIN - gain
    min_factors = abs(weights["first"]).max(axis=0) * 2.0**encoding_bits / (2**limits.W0_BITS - 1)

    def divide_units(factors: ndarray) -> Arrays:
        scaled = {name: weights[name] / factors for name in ("first", "first_bias")}
        return weights | scaled | {"second": weights["second"] * factors[:, None]}

    # Larger units have less rounding error. Among nearby factors, select the one that brings the
    # row of W1 closest to its fixed-point grid.
    factors = np.maximum(min_factors, 2.0**-limits.UNIT_BITS)
    for unit, row in enumerate(weights["second"] * factors[:, None] * 2**limits.W1_BITS):
        candidates = np.outer(_FACTOR_CANDIDATES, row)
        factors[unit] *= _FACTOR_CANDIDATES[
            np.square(candidates - candidates.round()).sum(1).argmin()
        ]
    if compute_required_gain(normalized := divide_units(factors), gain) == gain:
        return normalized
    return divide_units(np.maximum(min_factors, 1))  # shrinking a unit never raises the gain


def encode_weights(weights: Arrays, model: ModelLayout) -> Arrays:
    if (gain := compute_required_gain(weights, model.gain)) > model.gain:
        hint = f"publish with --gain {gain}" if gain <= MAX_BITS else "use more weight decay"
        raise GraphwardError(f"The weights could overflow with --gain {model.gain}; {hint}.")
    weights = normalize_units(weights, model.gain) if model.normalized else weights
    shift = DEFAULT_GAIN - model.gain
    bias_bits = [limits.ACTIVATION_BITS - _DIGIT_BITS * k + shift for k in range(BIAS_DIGITS)]
    biases = [to_fixed_point(weights["first_bias"], bits) for bits in bias_bits]
    return {
        "first": to_fixed_point(weights["first"], limits.W0_BITS + shift - model.unit_shift),
        "first_bias": np.stack(biases).astype(np.int32),
        "second": to_fixed_point(weights["second"], limits.W1_BITS),
        "second_bias": to_fixed_point(weights["second_bias"][None], limits.B1_BITS + shift),
    }


def mask_weights(encoded_weights: Arrays, seeds: tuple[bytes, ...]) -> Arrays:
    masked = {}
    for name, values in encoded_weights.items():
        unsigned = values.view(f"u{values.itemsize}")
        masked[name] = unsigned + SeededMatrix(seeds, name, values.shape, unsigned.dtype)[:]
    return masked
