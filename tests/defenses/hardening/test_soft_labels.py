"""The removal of a teacher's bias, under each objective."""

import numpy as np
import pytest

from graphward.defenses.hardening.soft_labels import compute_soft_labels
from graphward.tasks.objectives import Multiclass, Multilabel, Regression


def make_logits(party_fraction, implied_fraction):
    """Return a party's labels, and the exact posterior logits under `implied_fraction`.

    The last row is an input that is equally likely in both classes.
    """
    rng = np.random.default_rng(0)
    labels = (rng.random(4000) < party_fraction).astype(np.int64)
    log_ratios = np.append(2 * rng.normal(2 * labels - 1), 0)
    margins = log_ratios + np.log(implied_fraction / (1 - implied_fraction))
    return np.column_stack([np.zeros_like(margins), margins]), labels


@pytest.mark.parametrize(
    ("party_fraction", "implied_fraction", "expected"),
    [
        pytest.param(0.5, 0.8, 0.5, id="poisoned teacher"),
        pytest.param(0.8, 0.5, 0.5, id="skewed party"),
        pytest.param(0.2, 0.8, 0.5, id="both"),
        pytest.param(0.1, 0.1, 0.1, id="rare class"),
    ],
)
def test_class_fraction_survives_one_wrong_estimate(party_fraction, implied_fraction, expected):
    logits, labels = make_logits(party_fraction, implied_fraction)
    values, weights = compute_soft_labels(Multiclass(2), logits, labels, 0)
    assert values[-1, 1] == pytest.approx(expected, abs=0.03)
    assert np.average(labels, weights=weights) == pytest.approx(expected, abs=0.03)


def test_class_that_party_lacks_is_still_predicted():
    labels = np.arange(100) % 2
    logits = 6 * np.eye(3)[np.append(labels, 2)]
    assert compute_soft_labels(Multiclass(3), logits, labels, 0.3).values[-1, 2] > 0.9


def test_assays_are_calibrated_separately_and_empty_cells_keep_prediction():
    logits, labels = make_logits(0.5, 0.9)
    cells = np.column_stack([labels, np.full(len(labels), np.nan)]).astype(np.float32)
    values = compute_soft_labels(Multilabel(2), logits[:, [1, 1]], cells, 1).values
    np.testing.assert_allclose(values[:-1, 0], labels, atol=1e-6)
    assert values[-1] == pytest.approx([0.5, 0.9], abs=0.03)
    np.testing.assert_allclose(values[:, 1], 1 / (1 + np.exp(-logits[:, 1])), atol=1e-5)


def test_regression_offset_is_removed_in_label_units():
    labels = np.append(np.linspace(0, 20, 999), np.nan)[:, None]
    outputs = (np.append(np.nan_to_num(labels), 7)[:, None] + 3 - 10) / 5
    values = compute_soft_labels(Regression(1, (10,), (5,)), outputs, labels, 0.3).values
    assert values[-2:, 0] == pytest.approx([0, 7], abs=0.01)
