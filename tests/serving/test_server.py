"""The digest behind a served model's version and noise."""

import numpy as np
import pytest

from graphward.serving.config import OutputPerturbationConfig
from graphward.serving.server import hash_model


@pytest.mark.parametrize(
    ("settings", "ids", "expected"),
    [
        ({}, np.arange(2), "cab7bb3380705104"),
        ({"decimals": 1, "noise": 0.5}, np.array(["007", "b"], object), "12b83b3a4f61301a"),
    ],
)
def test_model_digest_is_stable(settings, ids, expected):
    """Stored budgets and cached responses are keyed by this digest."""
    perturbation = OutputPerturbationConfig(**settings).build_perturbation()
    digest = hash_model(ids, np.eye(2, dtype=np.float32), ("a", "b"), perturbation)
    assert digest.hex()[:16] == expected
