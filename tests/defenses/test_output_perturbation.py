"""The utility loss of each output perturbation."""

import numpy as np
import pytest

from graphward.defenses.output_perturbation import OutputPerturbation, compute_utility_loss
from graphward.models.predictions import Predictions


def test_utility_loss_matches_manual_example():
    logits, rng = np.log([[0.64, 0.36], [0.2, 0.8]]), np.random.default_rng(0)
    for perturbation, error in [
        (OutputPerturbation(probabilities=True), 0),
        (OutputPerturbation(probabilities=True, decimals=1), 0.02),
        (OutputPerturbation(), 0.28),
    ]:
        loss = compute_utility_loss(logits, perturbation.apply(logits, rng))
        assert loss == pytest.approx({"changed_labels": 0, "probability_error": error})
    assert (
        compute_utility_loss(logits, Predictions(np.array([0, 0]), None))["changed_labels"] == 0.5
    )
