import numpy as np
from numpy.testing import assert_allclose

from graphward import simulate
from graphward.defenses.aggregation.alignins import AlignIns
from tests.defenses.support import make_updates
from tests.support import QUICK_SETTINGS


def test_outlying_cosine_is_rejected_and_norms_are_clipped():
    # All signs agree. The cosines with (1, 0) are 0.6, 0.6, 0.6 and 0.96; the median norm is 7.5.
    updates = make_updates([[3, 4], [3, 4], [6, 8], [24, 7]], start=[1, 0])
    assert_allclose(AlignIns().aggregate(updates).weights, [1 / 3, 1 / 3, 0.75 / 3, 0])


def test_only_largest_coordinates_count_for_sign_agreement():
    # All cosines are 0. Client 3 disagrees on its largest coordinate, client 2 on a small one.
    updates = make_updates([[0, 9, 1], [0, 9, 1], [0, 9, -1], [0, -9, 1]], start=[1, 0, 0])
    assert_allclose(AlignIns().aggregate(updates).weights, [1 / 3, 1 / 3, 1 / 3, 0])


def test_model_is_unchanged_if_every_client_is_rejected():
    updates = make_updates([[1, 0], [0, 1]], start=[1, 0])
    assert not AlignIns(max_deviations=0.5).aggregate(updates).weights.any()
    assert_allclose(AlignIns().aggregate(updates).weights, 0.5)


def test_simulation_accepts_registered_name():
    run = simulate(**QUICK_SETTINGS, defense="alignins", twin=False)
    weights = np.array([run.rounds[f"weight_{client_id}"] for client_id in range(5)])
    assert (weights == 0).any() and (weights > 0).any()
    assert "AlignIns" in run.report.read_text()
