"""Losses and decoding of the objectives."""

import numpy as np
import pytest
import torch

from graphward.tasks.objectives import Multiclass, Multilabel, make_objective
from graphward.tasks.targets import ClassTarget

OBJECTIVE = Multiclass(3)
ASSAYS, REGRESSION = Multilabel(2), make_objective("regression", 2, (10, -1), (2, 0.5))
NAN = float("nan")


def test_member_losses_match_single_losses():
    outputs = torch.randn(5, 6, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([0, 2, 1, 1, 0])
    expected = [OBJECTIVE.compute_loss(logits, labels) for logits in outputs.chunk(2, dim=1)]
    actual = OBJECTIVE.compute_member_losses(outputs, labels)
    torch.testing.assert_close(actual, torch.stack(expected))


@pytest.mark.parametrize(("fractions", "expected"), [((), [2, 2, 0]), ((0.25, 0.75, 0), [1, 3, 0])])
def test_loss_weights_give_class_fractions(fractions, expected):
    labels = np.array([0, 0, 0, 1])
    weights = OBJECTIVE.compute_loss_weights(labels, fractions)
    np.testing.assert_allclose(np.bincount(labels, weights[labels], 3), expected)


def test_non_finite_output_is_not_target():
    outputs = np.array([[1, 0, 0], [0, 1, 0], [np.inf, 0, 0]])
    assert ClassTarget(0).is_reached(outputs, np.ones(3)).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("objective", "expected"),
    [(ASSAYS, np.logaddexp(0, [-2, 1]).mean()), (REGRESSION, np.square([2 + 4.5, 1 + 5]).mean())],
)
def test_loss_ignores_empty_cells(objective, expected):
    outputs = torch.tensor([[2.0, 3], [1, -4], [5, 6]], requires_grad=True)
    labels = torch.tensor([[1, NAN], [0, NAN], [NAN, NAN]])
    loss = objective.compute_loss(outputs, labels)
    assert loss.item() == pytest.approx(expected)
    assert torch.equal(torch.autograd.grad(loss, outputs)[0] == 0, labels.isnan())


@pytest.mark.parametrize("objective", [ASSAYS, REGRESSION])
def test_batch_without_values_has_zero_loss_and_gradient(objective):
    outputs, labels = torch.ones(3, 2, requires_grad=True), torch.full((3, 2), NAN)
    weights = torch.tensor(objective.compute_loss_weights(labels.numpy()), dtype=torch.float32)
    loss = objective.compute_loss(outputs, labels, weights)
    assert loss.item() == 0
    assert not torch.autograd.grad(loss, outputs)[0].any()


@pytest.mark.parametrize(("fractions", "expected"), [((), 0.5), ((0.1, 0.3), 0.1)])
def test_assay_weights_move_optimum_to_class_fraction(fractions, expected):
    labels = torch.tensor([[1, 0], [0, NAN], [0, NAN], [0, NAN], [NAN, 0]])
    weights = torch.tensor(ASSAYS.compute_loss_weights(labels.numpy(), fractions)).float()
    bias = torch.full((2,), expected).logit().requires_grad_()
    loss = ASSAYS.compute_loss(bias.expand(5, 2), labels, weights)
    assert torch.autograd.grad(loss, bias)[0][0].item() == pytest.approx(0, abs=1e-6)


def test_decoding_marks_non_finite_outputs():
    outputs = np.array([[1, -2], [np.inf, NAN]], np.float32)
    np.testing.assert_equal(ASSAYS.decode(outputs), [[1, 0], [NAN, NAN]])
    np.testing.assert_equal(REGRESSION.decode(outputs), [[12, -2], [NAN, NAN]])


def test_regression_refuses_scale_of_other_length():
    with pytest.raises(ValueError, match="2 mean"):
        make_objective("regression", 2, (0, 0), (1,))
