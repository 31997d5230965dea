import numpy as np
import pytest

from graphward import Settings, load_dataset, simulate
from graphward.federation.runtime_selection import select_runtime
from graphward.federation.setup import build_federation
from tests.support import QUICK_SETTINGS


@pytest.mark.parametrize(
    ("settings", "cores", "expected"),
    [
        ({}, 2, ("local", 2)),
        ({"width": 16}, 2, ("local", 1)),
        ({"width": 16, "rounds": 5000}, 2, ("ray", 2)),
        ({"width": 16, "rounds": 5000}, 1, ("local", 1)),
        ({"clients": 100, "rounds": 1000}, 32, ("ray", 32)),
        ({"runtime": "ray", "workers": 3}, 2, ("ray", 3)),
    ],
)
def test_ray_is_selected_when_faster(settings, cores, expected):
    setup = build_federation(Settings(data="synthetic", **settings))
    selected = select_runtime(
        setup.settings, [client.examples for client in setup.client_specs], cores
    )
    assert (selected.runtime, selected.workers) == expected


def test_subset_is_stratified():
    setup = build_federation(Settings(**QUICK_SETTINGS, subset=100))
    used = np.concatenate([setup.partition.test, *setup.partition.clients])
    labels = setup.dataset.graphs.labels
    assert len(set(used)) == len(used) == pytest.approx(100, abs=2)
    assert np.bincount(labels[used]) / 100 == pytest.approx(
        np.bincount(labels) / len(labels), abs=0.02
    )


@pytest.mark.parametrize(
    ("name", "nodes", "mean_edges", "isolated", "classes", "features"),
    [
        ("NCI1", 122_747, 32.30, 428, {"0": 2053, "1": 2057}, "labels"),
        ("PROTEINS_full", 43_471, 72.82, 5, {"1": 663, "2": 450}, "labels"),
        ("TRIANGLES", 938_438, 32.74, 34_870, {str(n): 4500 for n in range(1, 11)}, "degrees"),
        ("MUTAG", 3371, 19.79, 0, {"-1": 63, "1": 125}, "labels"),
        ("AIDS", 31_385, 16.20, 210, {"0": 400, "1": 1600}, "labels"),
        ("IMDB-BINARY", 19_773, 96.53, 0, {"0": 500, "1": 500}, "degrees"),
    ],
)
def test_real_dataset_statistics(
    real_data, monkeypatch, name, nodes, mean_edges, isolated, classes, features
):
    assert (real_data / f"{name}.zip").exists()  # or the name would be downloaded
    monkeypatch.setenv("GRAPHWARD_DATA", str(real_data.parent))
    setup = build_federation(Settings(data=name))
    graphs = setup.dataset.graphs
    assert graphs.node_count == nodes
    assert graphs.edge_count / len(graphs) == pytest.approx(mean_edges, abs=0.005)
    assert (graphs.degrees == 0).sum() == isolated
    assert dict(zip(setup.dataset.classes, np.bincount(graphs.labels), strict=True)) == classes
    assert setup.settings.features == features


def test_scaling_is_fitted_without_test_set(real_data):
    setup = build_federation(Settings(data=real_data / "AIDS.zip", features="attributes"))
    training = load_dataset(real_data / "AIDS.zip").graphs.take(np.hstack(setup.partition.clients))
    expected = training.node_attributes.mean(axis=0, dtype=float)
    np.testing.assert_allclose(setup.training_config.model.features.mean, expected)


def test_readme_example_rejects_attackers(real_data):
    settings = {"defense": "flame", "target_class": 1, "width": 32, "rounds": 60, "workers": 1}
    summary = simulate(data=real_data / "NCI1.zip", **settings).summary
    assert summary["attacker_weight"] < 0.1 < summary["twin_attacker_weight"]
    assert summary["verdict_code"] == "no_backdoor"


@pytest.mark.extended
def test_backdoor_succeeds_on_nci1_unless_flame_rejects_attackers(real_data):
    settings = Settings(data=real_data / "NCI1.zip", target_class=1, rounds=60)
    undefended = simulate(settings).summary
    assert undefended["twin_accuracy"] >= 0.72
    assert undefended["backdoor_lift"] > 0.3
    defended = simulate(settings, defense="flame", twin=False).summary
    assert defended["attacker_weight"] < 0.1
    assert defended["attack_success"] < undefended["attack_success"] - 0.3
