from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

from graphward.defenses.aggregation.foolsgold import FoolsGold, compute_trust_scores
from tests.defenses.support import make_updates


def test_trust_scores_match_worked_example():
    similarities = np.array(
        [[1, 0.9, 0.6, 0], [0.9, 1, 0.3, 0], [0.6, 0.3, 1, 0.1], [0, 0, 0.1, 1]]
    )
    # Row maxima 0.9, 0.9, 0.6, 0.1. Pardoning turns the last two into 0.6 * 0.6 / 0.9 = 0.4 and
    # 0.1 * 0.1 / 0.6 = 1/60. Client 2 then has 0.6 / (59/60) = 36/59, whose logit is ln(36/23).
    assert_allclose(compute_trust_scores(similarities), [0, 0, np.log(36 / 23) + 0.5, 1])


def test_history_is_keyed_by_client_id():
    rule = FoolsGold()
    rule.aggregate(make_updates([[9, 0, 0], [9, 0, 0], [0, 9, 0]], clients=[7, 8, 9]))
    # This round's updates are orthogonal, and arrive in another order.
    actual = rule.aggregate(make_updates([[1, 0, 0], [0, 1, 0], [0, 0, 1]], clients=[9, 7, 8]))
    assert_allclose(actual.weights, [1, 0, 0])


def test_sybil_is_compared_with_unsampled_histories():
    defense = FoolsGold()
    defense.aggregate(make_updates([[1, 0, 0], [0, 1, 0]]))
    updates = make_updates([[1, 0, 0], [0, 0, 1]], clients=[2, 3])
    assert defense.aggregate(replace(updates, sampled_clients={2, 3})).weights.tolist() == [0, 1]
    alone = replace(make_updates([[1, 0, 0]], clients=[4]), sampled_clients={4})
    assert defense.aggregate(alone).weights.tolist() == [0]
