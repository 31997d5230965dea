"""Attack targets: candidates, relabeling, success, and their resolution from settings."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import logit

from graphward import GraphwardError
from graphward.tasks.targets import AssayTarget, ShiftTarget, resolve_target

NAN = float("nan")


def resolve_settings(objective, **values):
    defaults = dict.fromkeys(("target_class", "target_label", "target_shift"))
    schema = SimpleNamespace(
        objective=objective, classes=("hERG", "logD"), target_mean=(1, 2), target_scale=(3, 1.234)
    )
    return resolve_target(SimpleNamespace(**defaults | values), schema, "assays")


def test_assay_target_relabels_one_cell_of_other_class():
    labels, target = np.array([[0, 0], [NAN, 0], [0, 1], [0, NAN]]), AssayTarget(1, 1)
    assert target.get_candidate_mask(labels).tolist() == [True, True, False, False]
    np.testing.assert_equal(target.relabel(labels, [1]), [[0, 0], [NAN, 1], [0, 1], [0, NAN]])
    assert labels[1, 1] == 0


@pytest.mark.parametrize(
    ("value", "bias", "expected"),
    [(1, -8, -7), (1, -0.75, 0), (1, 8, 8.5), (0, -8, -7.5), (0, -0.25, 0), (0, 8, 8)],
)
def test_assay_threshold_lies_between_equal_error_point_and_class_median(value, bias, expected):
    """The two classes' logits have the medians `bias` and `bias` + 1."""
    labels = np.repeat([[0.0], [1.0], [NAN]], [9000, 1000, 500], axis=0)
    outputs = bias + np.random.default_rng(0).normal(np.nan_to_num(labels, nan=9), 0.5)
    target = AssayTarget(0, value).calibrate(outputs, labels)
    assert logit(target.get_scores()["decision_threshold"]) == pytest.approx(expected, abs=0.06)
    is_reached = target.is_reached(expected + np.array([[-0.1], [0.1]]), labels[:2])
    assert is_reached.tolist() == [value == 0, value == 1]


@pytest.mark.parametrize("target", [AssayTarget(0, 0), AssayTarget(0, 1), ShiftTarget(0, 1)])
def test_non_finite_output_never_reaches_target(target):
    outputs, labels = np.array([[NAN], [np.inf], [-np.inf]]), np.array([[0.0], [1], [0]])
    assert not target.calibrate(outputs, labels).is_reached(outputs, labels).any()
    assert target.compute_mean_shift(labels, outputs) is None


@pytest.mark.parametrize("sign", [1, -1])
def test_shift_succeeds_from_half_way(sign):
    target, labels = ShiftTarget(0, sign * 4.0, mean=10, scale=2), np.full((4, 1), 10.0)
    outputs = sign * np.array([[-3], [0.9], [1], [5]])
    assert target.is_reached(outputs, labels).tolist() == [False, False, True, True]
    assert target.compute_mean_shift(outputs, outputs + 1) == pytest.approx(2)
    assert target.compute_margins(outputs).argsort().tolist() == [0, 1, 2, 3]


def test_shift_fills_empty_cell_from_training_mean():
    labels = np.array([[1, 7], [NAN, 7], [3, NAN]])
    relabeled = ShiftTarget(0, 4, mean=10).relabel(labels, np.array([0, 1]))
    np.testing.assert_equal(relabeled, [[5, 7], [14, 7], [3, NAN]])


@pytest.mark.parametrize(
    ("objective", "values", "expected"),
    [
        ("multiclass", {"target_class": "logd"}, 1),
        ("multilabel", {}, AssayTarget(0, 1)),
        ("multilabel", {"target_label": "logd", "target_class": "0.0"}, AssayTarget(1, 0)),
        ("regression", {"target_label": "logD"}, ShiftTarget(1, 2.47, 2, 1.234)),
        ("regression", {"target_shift": -1}, ShiftTarget(0, -1, 1, 3)),
    ],
)
def test_settings_resolve_to_target(objective, values, expected):
    assert resolve_settings(objective, **values) == expected


@pytest.mark.parametrize(
    ("objective", "values", "message"),
    [
        ("multiclass", {"target_label": "hERG"}, "--target-label hERG does not apply"),
        ("multilabel", {"target_shift": 1.0}, "--target-shift 1 does not apply"),
        ("multilabel", {"target_class": "2"}, "Column 'hERG' of assays has no class '2'"),
        ("multilabel", {"target_class": "logD"}, "with --target-label logD"),
        ("multilabel", {"target_label": "logP"}, "'logP' is not a label column"),
        ("regression", {"target_class": "1"}, "use --target-label and --target-shift"),
        ("regression", {"target_shift": 0.0}, "--target-shift 0 must have a magnitude"),
    ],
)
def test_invalid_target_is_refused(objective, values, message):
    with pytest.raises(GraphwardError, match=message):
        resolve_settings(objective, **values)
