"""Users' classes and Flower's strategies as defenses."""

from pathlib import Path

import numpy as np
import pytest
from flwr.app import ConfigRecord
from typer.testing import CliRunner

from graphward import GraphwardError, Settings, simulate
from graphward.cli.main import app
from graphward.core.plugins import FLOWER_STRATEGIES
from graphward.defenses import Updates
from graphward.federation.defense_setup import make_defense
from graphward.transport.grid import FutureGrid
from tests.plugin_support import LOCAL_SETTINGS, UNSIZED_SETTINGS, read_model_bytes, write_plugin


class Median:
    def aggregate(self, updates):
        return np.median(updates.deltas, axis=0)


def test_class_entry_point_and_flower_median_agree(monkeypatch):
    dist_info = Path("plugin-1.dist-info")
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text(
        f"[graphward.defenses]\ncustom-median = {__name__}:Median\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    runs = [
        simulate(**LOCAL_SETTINGS, defense=defense)
        for defense in (Median, "custom-median", "fed-median")
    ]
    assert read_model_bytes(runs[0]) == read_model_bytes(runs[1])
    assert runs[0].rounds["accuracy"] == pytest.approx(runs[2].rounds["accuracy"], abs=0.02)
    assert runs[2].summary["attacker_weight"] is None
    assert "no single weight" in runs[2].report.read_text()
    assert "custom-median," in CliRunner().invoke(app, ["list"]).stdout


def run_rounds(defense, rounds, start):
    for round_index in rounds:
        deltas = np.random.default_rng(round_index).normal(1, 0.1, (7, 300)).astype(np.float32)
        deltas[0] *= -50
        defense.configure_round(round_index, start, ConfigRecord(), list(range(7)))
        claims = [{"loss": 1.0, "num-examples": 10}] * 7
        result = defense.aggregate(
            Updates(
                round=round_index,
                clients=range(7),
                deltas=deltas,
                start=start,
                client_metrics=claims,
            )
        )
        start = (start + result.weights @ deltas + result.noise).astype(np.float32)
    return start, result


@pytest.mark.parametrize("name", FLOWER_STRATEGIES)
def test_flower_strategy_resumes_exactly(name):
    FutureGrid([], list)  # gives this process Flower's identity, as a runtime does
    arguments = {
        "FedAvgM": "(server_momentum=0.9)",
        "FedProx": "(proximal_mu=0.1)",
        "DifferentialPrivacyServerSideFixedClipping": "(noise_multiplier=0, clipping_norm=1)",
        "DifferentialPrivacyServerSideAdaptiveClipping": (
            "(noise_multiplier=0, clipped_count_stddev=0)"
        ),
    }.get(name, "(num_malicious_nodes=1)" * ("Krum" in name or name == "Bulyan"))
    settings = Settings(data="synthetic", defense=name + arguments)
    zeros = np.zeros(300, np.float32)
    expected, last_result = run_rounds(make_defense(settings, 7), [1, 2, 3], zeros)
    first, second = make_defense(settings, 7), make_defense(settings, 7)
    intermediate, _ = run_rounds(first, [1, 2], zeros)
    second.load_state_dict(first.state_dict())
    np.testing.assert_array_equal(run_rounds(second, [3], intermediate)[0], expected)
    if "Krum" in name:
        assert last_result.is_weighted
        assert last_result.weights[0] == 0
        assert last_result.weights.sum() == pytest.approx(1)


def test_fedprox_changes_client_training():
    def train_embedding(defense):
        run = simulate(**LOCAL_SETTINGS | {"rounds": 1, "batch_size": 8}, defense=defense)
        return run.model().embedding.weight

    difference = train_embedding("FedProx(proximal_mu=10)") - train_embedding("FedAvg")
    assert difference.abs().max() > 0.01


@pytest.mark.parametrize(
    ("defense", "message"),
    [
        ("Krun", "Did you mean 'Krum'"),
        ("plugin.py", "name the class too"),
        ("missing.py:Custom", "Cannot read"),
        ("Krum(num_malicious_nodes=len('a'))", "plain keywords"),
        ("FedXgbBagging", "XGBoost"),
        ("Bulyan(num_malicious_nodes=2)", "it needs more"),
    ],
)
def test_invalid_defense_reference_is_rejected(defense, message):
    with pytest.raises(GraphwardError, match=message):
        simulate(**LOCAL_SETTINGS, defense=defense)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Custom: ...", "no method `aggregate`"),
        ("class Custom:\n  def aggregate(self, u):\n    return 1 / 0", "line 5: ZeroDiv"),
        ("class Custom:\n  def aggregate(self, u): return u.deltas", "finite numbers"),
    ],
)
def test_invalid_defense_class_is_rejected(source, message):
    with pytest.raises(GraphwardError, match=message):
        simulate(**UNSIZED_SETTINGS, defense=write_plugin(source))
