"""The model spec and training config that a federation derives from its settings and data."""

from itertools import pairwise

import numpy as np
import pytest
from pydantic import ValidationError

from graphward import load_model, simulate
from graphward.core.errors import GraphwardError
from graphward.federation.config import Settings
from graphward.federation.setup import build_federation
from graphward.models.shapes import GINE_DEFAULTS
from graphward.models.spec import ModelSpec
from tests.models.support import GRAPH


@pytest.fixture
def values(tmp_path):
    """Settings for chains whose target depends only on the type of their last bond."""
    rows = [
        f"{'C' * length}{bond}C,{100 + 10 * order + length / 100}"
        for length in [1, 2, 3, 4, 5] * 4
        for order, bond in enumerate(("", "=", "#"))
    ]
    (path := tmp_path / "chains.csv").write_text("\n".join(["smiles,value", *rows]))
    return {
        "data": str(path),
        "label": "value",
        "objective": "regression",
        "attack": "none",
        "clients": 1,
    }


def build_config(**values):
    return build_federation(Settings(**values)).training_config


def test_gine_defaults_yield_to_explicit_settings(values):
    setup = build_federation(Settings(**values, model="gine", depth=5))
    assert setup.settings.model_dump(include=set(GINE_DEFAULTS)) == GINE_DEFAULTS | {"depth": 5}
    spec = setup.training_config.model
    assert (spec.features.kind, spec.objective_name) == ("ogb", "regression")
    assert spec.build_schema(setup.training_config.mean_nodes) == setup.partition.schema
    assert ModelSpec.model_validate_json(spec.model_dump_json()) == spec


def test_other_layers_store_no_edge_features_or_schedule(values):
    config = build_config(**values, model="gin", features="ogb")
    assert (config.model.depth, config.batch_size, config.learning_rate) == (4, 128, 7e-4)
    assert "edge_features" not in config.model.model_dump()
    assert "decay_rounds" not in config.model_dump()
    assert config.apply_schedule(50) is config


def test_cosine_schedule_warms_up_and_decays(values):
    config = build_config(**values, model="gine", rounds=40, learning_rate=1)
    rates = [config.apply_schedule(index).learning_rate for index in range(1, 41)]
    assert (rates[0], np.argmax(rates), rates[20]) == (0.25, 3, pytest.approx(0.5))
    assert all(rate > next_rate > 0 for rate, next_rate in pairwise(rates[3:]))


def test_gine_learns_bond_types_in_original_units(values):
    values |= {
        "width": 18,
        "depth": 2,
        "rounds": 5,
        "local_epochs": 6,
        "batch_size": 12,
        "learning_rate": 0.01,
    }
    run = simulate(**values, model="gine", out="gine")
    assert run.summary["r2"] > 0.8, run.rounds["r2"]
    assert load_model(run.path).spec.target_mean == pytest.approx((110,), abs=3)
    # Control: element labels alone do not tell these molecules apart.
    assert simulate(**values, model="gin", features="labels", out="gin").summary["r2"] < 0.2


def test_clients_follow_schedule(values):
    values |= {"model": "gine", "width": 18, "depth": 1, "rounds": 2}
    cosine, constant = (
        simulate(**values, schedule=name, out=name).rounds["rmse"]
        for name in ("cosine", "constant")
    )
    assert cosine[0] == constant[0]  # the first round has the full rate
    assert cosine[1] != constant[1]


def test_certified_refuses_regression(values):
    with pytest.raises(GraphwardError, match=r"--defense certified.*regression"):
        build_config(**values, model="gine", defense="certified")


def test_gine_refuses_nodes():
    with pytest.raises(GraphwardError, match="--model gine needs a set of graphs"):
        simulate(data=GRAPH, model="gine")


@pytest.mark.parametrize(
    "fields",
    [
        {"objective_name": "multiclass"},
        {"target_scale": (0,)},
        {"target_mean": (0, 0)},
        {"target_mean": (np.nan,)},
        {"parts": 3},
    ],
    ids=str,
)
def test_spec_rejects_inconsistent_outputs(values, fields):
    stored_fields = build_config(**values, model="gine").model.model_dump()
    with pytest.raises(ValidationError):
        ModelSpec.model_validate(stored_fields | fields)
