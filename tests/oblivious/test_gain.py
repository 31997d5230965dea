from itertools import product

import numpy as np
import pytest

from graphward.oblivious.encoding import compute_required_gain, encode_weights, normalize_units
from graphward.oblivious.layout import ModelLayout


@pytest.mark.parametrize("seed", range(10))
def test_gain_bounds_all_activation_patterns_tightly(seed):
    rng = np.random.default_rng(seed)
    shapes = {"first": (5, 8), "first_bias": 8, "second": (8, 3), "second_bias": 3}
    weights = {name: rng.normal(0, 4, shape) for name, shape in shapes.items()}
    units = abs(weights["first"]).max(axis=0) + abs(weights["first_bias"])
    active = np.array(list(product((0, 1), repeat=8)))
    worst = abs(active * units @ weights["second"] + weights["second_bias"]).max()
    assert worst <= 2 ** compute_required_gain(weights) < 2.5 * worst


@pytest.mark.parametrize("seed", range(10))
def test_normalization_keeps_function_and_gain_and_fits_32_bits(seed):
    rng = np.random.default_rng(seed)
    shapes = {"first": (5, 8), "first_bias": 8, "second": (8, 3), "second_bias": 3}
    scales = {
        "first": 4.0 ** (seed % 5),
        "first_bias": 20 * (seed // 5),
        "second": 0.05,
        "second_bias": 1,
    }
    weights = {name: rng.normal(0, scales[name], shape) for name, shape in shapes.items()}
    gain, inputs = compute_required_gain(weights, 0), rng.normal(size=(20, 5))
    normalized = normalize_units(weights, gain)
    expected, actual = (
        np.maximum(inputs @ w["first"] + w["first_bias"], 0) @ w["second"] + w["second_bias"]
        for w in (weights, normalized)
    )
    np.testing.assert_allclose(actual, expected)
    assert compute_required_gain(normalized, gain) == gain
    model = ModelLayout(
        features=5, scaling="rows", hidden=8, classes=tuple("abcd"), gain=gain, normalized=True
    )
    assert 2**17 * abs(encode_weights(weights, model)["first"]).max() < 2**31
