"""A setting that can have no effect is refused, and an inherited one is dropped."""

import logging
import shutil
import tomllib
from pathlib import Path

import pytest
from flwr.app import Context, RecordDict

import graphward
from graphward import GraphwardError, Settings, simulate
from graphward.core.config import BaseConfig
from graphward.core.config_file import load_config
from graphward.deploy import flower_app
from graphward.experiments.extraction.config import ExtractConfig
from graphward.experiments.nettack.config import NettackConfig
from graphward.experiments.training.config import TrainConfig
from graphward.federation.deployment_config import LocalTrainingConfig, ServerConfig
from graphward.federation.setup import build_federation
from graphward.federation.task_setup import resolve_config
from tests.support import ROOT

PYG_MODEL = f"{ROOT}/examples/pyg_model.py:Gcn"
MODEL_POISONING_ATTACK = f"{ROOT}/examples/own_attack.py:Rings"
REMOTE_SERVICE = {"server": "127.0.0.1:1", "credentials": "keys"}
CLASSES = """
from torch import nn
from graphward import Attack
class Sized(nn.Module):
    def __init__(self, hidden, num_layers):
        super().__init__()
        self.norm = nn.BatchNorm1d(hidden)
class Plain(Attack): ...
"""


def resolve_settings(config_class, values):
    settings = load_config(config_class, None, {"data": "synthetic"} | values)
    return resolve_config(settings)[0] if "task" in config_class.model_fields else settings


@pytest.mark.parametrize(
    ("config_class", "name", "value", "inapplicable", "applicable"),
    [
        (Settings, "flame_noise", 0.001, {}, {"defense": "flame"}),  # the default value
        (Settings, "flame_compare", "updates", {"defense": "clip"}, {"defense": "flame"}),
        (Settings, "clip_noise", 0.1, {"defense": "flame"}, {"defense": "clip"}),
        (Settings, "tolerated", 0.3, {"defense": "FedMedian"}, {"defense": "rlr"}),
        (Settings, "parts", 5, {}, {"defense": "certified"}),
        (Settings, "server_graphs", 9, {"defense": "median"}, {"defense": "ward"}),
        (Settings, "clip_statistics", False, {"defense": "flame"}, {}),
        (Settings, "balance_classes", False, {"defense": "certified"}, {}),
        (Settings, "heads", 8, {}, {"model": "gat"}),
        (Settings, "heads", 4, {"model": "gat", "depth": 1}, {"model": "gat", "depth": 2}),
        (Settings, "dirichlet_alpha", 0.1, {}, {"split": "dirichlet"}),
        (Settings, "non_iid_share", 0.9, {"split": "dirichlet"}, {"split": "non-iid"}),
        (Settings, "evade", "clip", {"attack": "scale"}, {"attack": "constrain"}),
        (Settings, "boost", 3, {"attack": "neurotoxin"}, {}),
        (Settings, "boost", 3, {"attack": MODEL_POISONING_ATTACK}, {"attack": "classes.py:Plain"}),
        (Settings, "ray_address", "auto", {"runtime": "local"}, {}),
        (Settings, "freeze_norms", False, {"attack": "anti-ward"}, {}),
        (Settings, "freeze_norms", True, {"task": "node"}, {}),
        (Settings, "freeze_norms", True, {"model": PYG_MODEL}, {"model": "classes.py:Sized"}),
        (Settings, "width", 8, {"model": PYG_MODEL}, {"model": "classes.py:Sized"}),
        (Settings, "depth", 3, {"model": PYG_MODEL}, {"model": "classes.py:Sized"}),
        (Settings, "readout", "max", {"model": "classes.py:Sized"}, {}),
        (Settings, "width", 8, {"task": "node", "depth": 1}, {"task": "node"}),
        (Settings, "placement", "random", {"task": "node"}, {}),
        (Settings, "test_nodes", "random", {}, {"task": "node"}),
        (ServerConfig, "trigger_size", 4, {}, {"triggers": 2}),
        (LocalTrainingConfig, "poison_rate", 0.5, {}, {"attack": "dba"}),
        (LocalTrainingConfig, "trigger", 1, {"attack": "cba"}, {"attack": "dba"}),
        (TrainConfig, "heads", 2, {}, {"model": "gat"}),
        (TrainConfig, "width", 9, {"depth": 1}, {"depth": 1, "model": "gin"}),
        (TrainConfig, "bias", True, {"model": "linear"}, {}),
        (NettackConfig, "rank", 15, {}, {"defense": "jaccard,low-rank"}),
        (NettackConfig, "jaccard_threshold", 0.1, {"defense": "svd"}, {"defense": "jaccard"}),
        (NettackConfig, "target_count", 5, {"targets": "1"}, {}),
        (NettackConfig, "retrainings", 2, {"evaluate": "none"}, {"evaluate": "evasion"}),
        (NettackConfig, "scaling", "rows", {"model": "m"}, {"model": "m", "victims": "gat"}),
        (ExtractConfig, "policy", "p", {}, {"compare": "all"}),
        (ExtractConfig, "noise", 1, REMOTE_SERVICE, {}),
        (ExtractConfig, "test_queries", 5, {}, REMOTE_SERVICE),
    ],
)
def test_only_inapplicable_setting_is_refused(config_class, name, value, inapplicable, applicable):
    Path("classes.py").write_text(CLASSES)
    flag = name.replace("_", "-")
    with pytest.raises(GraphwardError, match=f"^--(no-)?{flag} .*does not apply.*: --{flag} needs"):
        resolve_settings(config_class, inapplicable | {name: value})
    assert getattr(resolve_settings(config_class, applicable | {name: value}), name) == value


@pytest.mark.parametrize(
    ("function", "keywords", "message"),
    [
        (simulate, {"label": "y"}, "--label y does not apply"),
        (simulate, {"subset": 10**6}, "--subset 1000000 does not apply"),
        (graphward.split, {"smiles": "s"}, "--smiles s does not apply"),
        (graphward.train, {"label": "y"}, "--label y does not apply"),
        (graphward.nettack, {"targets": "all", "retrainings": 2}, "with --evaluate none"),
    ],
)
def test_data_conditions_are_checked_before_output(function, keywords, message):
    with pytest.raises(GraphwardError, match=message):
        function(data="synthetic", out="out", **keywords)
    assert not Path("out").exists()


@pytest.mark.parametrize("keywords", [{"model": PYG_MODEL}, {"label": "y"}, {"smiles": "s"}])
def test_predict_refuses_inapplicable_options(keywords):
    with pytest.raises(GraphwardError, match=f"--{min(keywords)} .* does not apply"):
        graphward.predict(ROOT / "tests/fixtures/run-v1", data="synthetic", **keywords)


@pytest.mark.parametrize(
    ("run_config", "message"),
    [
        ({"attack": "dba", "triggers": 2}, "--attack needs split-folder"),
        ({"attack": "dba", "split-folder": "shares"}, "--attack needs --triggers"),
        ({"listen": "127.0.0.1:1"}, "--listen needs `graphward server`"),
    ],
)
def test_flwr_run_refuses_inapplicable_keys(run_config, message):
    context = Context(0, 0, {}, RecordDict(), {"clients": 2, "data": "synthetic"} | run_config)
    with pytest.raises(GraphwardError, match=message):
        flower_app.server(None, context)


def test_conditions_name_existing_fields():
    def list_leaf_classes(config_class):
        children = config_class.__subclasses__()
        return [leaf for child in children for leaf in list_leaf_classes(child)] or [config_class]

    unknown = [
        (config_class.__name__, name)
        for config_class in list_leaf_classes(BaseConfig)
        for condition in config_class.list_conditions()
        for name in (*condition.names, *condition.dependencies)
        if name not in config_class.model_fields
    ]
    assert unknown == []


def test_file_setting_is_dropped_only_if_flag_disables_setting():
    Path("run.toml").write_text('data = "synthetic"\ndefense = "clip"\nclip_noise = 0.5\n')
    assert load_config(Settings, "run.toml", {"defense": "flame"}).clip_noise == 0.001
    with pytest.raises(GraphwardError, match=r"--clip-noise 0\.2 does not apply"):
        load_config(Settings, "run.toml", {"defense": "flame", "clip_noise": 0.2})
    Path("run.toml").write_text('data = "synthetic"\nflame_noise = 0.5\n')
    assert load_config(Settings, "run.toml", {"defense": "flame"}).flame_noise == 0.5
    with pytest.raises(GraphwardError) as error:
        load_config(Settings, "run.toml", {"seed": "1", "defense": "none"})
    assert str(error.value) == (
        "--flame-noise 0.5 does not apply with --defense none: --flame-noise needs --defense flame."
    )


@pytest.mark.parametrize("control", [{"attack": "none"}, {"attack": "scale", "malicious": 0}])
def test_clean_control_accepts_and_logs_attack_settings(control, caplog):
    with caplog.at_level(logging.INFO, "graphward"):
        settings = resolve_settings(Settings, control | {"poison_rate": 0.5})
    assert settings.local_triggers == 0
    assert sum("--poison-rate 0.5 has no effect" in line for line in caplog.messages) == 1


def test_stored_file_holds_only_applicable_settings():
    run = simulate(data="synthetic", model=PYG_MODEL, defense="flame", rounds=1, attack="none")
    path = run.path / "settings.toml"
    names = tomllib.loads(path.read_text()).keys()
    assert "flame_noise" in names
    assert names.isdisjoint({"clip_noise", "heads", "width", "depth", "readout", "poison_rate"})
    repeated = simulate(path, model=PYG_MODEL)
    assert repeated.rounds["roc_auc"] == run.rounds["roc_auc"]
    path.write_text("parts = 3\n" + path.read_text())
    with pytest.raises(GraphwardError, match="--parts 3 does not apply"):
        simulate(path, model=PYG_MODEL)


def test_legacy_file_loads_with_inapplicable_settings():
    path = shutil.copytree(ROOT / "tests/fixtures/run-v1", Path("run")) / "settings.toml"
    path.write_text(path.read_text().replace("heads = 8", "heads = 3"))
    stored = graphward.load_run("run").settings
    assert stored.heads == 3
    for config in (path, stored):
        settings = load_config(Settings, config, {"defense": "none"})
        assert (settings.heads, settings.width, settings.clip_statistics) == (8, 8, False)
    assert load_config(NettackConfig, ROOT / "tests/fixtures/nettack-v1/settings.toml", {})


def test_single_layer_gat_accepts_any_width():
    setup = build_federation(Settings(data="synthetic", model="gat", depth=1, width=6))
    assert setup.training_config.model.width == 6
