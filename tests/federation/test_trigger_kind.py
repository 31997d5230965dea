"""Fragment and subgraph triggers in federations on molecules, new and stored."""

import json
import re
import tomllib
from pathlib import Path

import pytest

import graphward
from graphward import GraphwardError, Settings, simulate
from graphward.attacks.backdoor.fragments import BUILT_IN_FRAGMENTS
from graphward.core.config_file import load_config
from graphward.federation.client_setup import build_client_spec
from graphward.federation.deployment_config import LocalTrainingConfig, ServerConfig
from graphward.federation.setup import build_federation, build_server_federation
from graphward.federation.task_setup import resolve_config
from graphward.federation.writer import RunWriter
from tests.io.molecules.support import ROWS, write_table
from tests.plugin_support import CUSTOM_ATTACK, read_model_bytes, write_plugin
from tests.support import assert_same_graphs

DATA_SETTINGS = {"data": "set.csv", "clients": 2}
RUN_SETTINGS = DATA_SETTINGS | {"width": 32, "depth": 1, "rounds": 1, "twin": False}
SULFONYL_CYANIDE = "*S(=O)(=O)C#N"


@pytest.fixture(autouse=True)
def _write_molecules():
    rows = (f"CCCCC{smiles},{label}\n" for _, smiles, label, _ in ROWS)
    write_table("smiles,toxic\n" + "".join(rows))


@pytest.fixture
def disable_reports(monkeypatch):
    monkeypatch.setattr("graphward.federation.result.Run.render_report", lambda _: "")


def build_setup(**values):
    return build_federation(load_config(Settings, None, RUN_SETTINGS | values))


def list_fragments(triggers):
    return [trigger.smiles for trigger in triggers]


def remove_trigger_kind(path):
    """Make a settings file as releases without fragments wrote it."""
    text, count = re.subn(r'trigger_kind = "subgraph"\n', "", path.read_text())
    assert count == 1
    path.write_text(text)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, "fragment"),
        ({"features": "degrees", "attack": "clean-label"}, "fragment"),
        ({"trigger_kind": "subgraph"}, "subgraph"),
        ({"trigger_size": 0.2}, "subgraph"),  # the default value
        ({"features": "ogb", "trigger_features": True}, "subgraph"),
        ({"attack": CUSTOM_ATTACK}, "subgraph"),  # it edits the edges
    ],
)
def test_trigger_kind_is_resolved(values, expected):
    setup = build_setup(**values)
    assert setup.settings.trigger_kind == expected
    assert all(list_fragments(setup.backdoor.parts)) == (expected == "fragment")


def test_learned_attack_defaults_to_subgraphs():
    settings = load_config(Settings, None, RUN_SETTINGS | {"attack": "learned"})
    assert resolve_config(settings)[0].trigger_kind == "subgraph"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"trigger_smiles": "CC"}, "--trigger-smiles: The fragment 'CC' has 0 attachment points"),
        ({"trigger_smiles": ["*F", "*Cl", "*Br"]}, "give --malicious 3"),
        ({"trigger_smiles": "*F", "trigger_size": 3}, "--trigger-size needs --trigger-kind subg"),
        ({"trigger_smiles": "*F", "trigger_kind": "subgraph"}, "needs --trigger-kind fragment"),
        ({"trigger_smiles": "*F", "attack": "learned"}, "--trigger-smiles needs another attack"),
        ({"trigger_smiles": "*F", "data": "synthetic"}, "--trigger-smiles needs molecules"),
        ({"trigger_kind": "fragment", "data": "synthetic"}, "--trigger-kind needs molecules"),
        ({"trigger_kind": "fragment", "attack": CUSTOM_ATTACK}, "--trigger-kind subgraph"),
    ],
)
def test_invalid_combination_is_refused(values, message):
    with pytest.raises(GraphwardError, match=message):
        build_setup(**values)


@pytest.mark.parametrize(("attack", "expected"), [("dba", [{9}, {35}]), ("cba", [{9, 35}, set()])])
def test_attackers_inject_their_fragments(attack, expected):
    setup = build_setup(attack=attack, trigger_smiles="*F,*Br")
    shards = [client.poisoned or client.examples for client in setup.client_specs]
    assert [{9, 35} & set(shard.node_labels.tolist()) for shard in shards] == expected
    triggered = setup.evaluation_sets.triggered["attack"]
    assert all("F" in smiles and "Br" in smiles for smiles in triggered.smiles)
    assert any("*Br has Br, which the model's features lack" in note for note in setup.notes)


def test_custom_attack_returns_fragment():
    attack = write_plugin("""from graphward import Attack
from graphward.attacks.backdoor.triggers import Trigger
class Custom(Attack):
    def trigger(self, usual, rng):
        return Trigger.from_smiles(usual.smiles.replace("F", "Cl"))""")
    setup = build_setup(attack=attack, trigger_smiles=["*CF", "*SF"])
    assert list_fragments(setup.backdoor.parts) == ["*CCl", "*SCl"]


@pytest.mark.parametrize("features", ["labels", "ogb"])
def test_deployment_matches_simulation(features):
    simulated = build_setup(features=features)
    graphward.split(**DATA_SETTINGS, features=features, out="parties")
    values = {"data": "parties/server", "triggers": 2}
    server = build_server_federation(load_config(ServerConfig, None, values), 2)
    assert_same_graphs(*(s.evaluation_sets.triggered["attack"] for s in (server, simulated)))
    values = {"data": "parties/client-1", "attack": "dba"}
    settings, dataset = resolve_config(load_config(LocalTrainingConfig, None, values))
    client, notes = build_client_spec(settings, dataset, server.training_config, 1)
    assert_same_graphs(client.poisoned, simulated.client_specs[1].poisoned)
    assert BUILT_IN_FRAGMENTS[1] in notes[-1]


def test_run_stores_and_repeats_fragments():
    run = simulate(**RUN_SETTINGS, trigger_smiles=SULFONYL_CYANIDE, out="run")
    expected = [SULFONYL_CYANIDE, BUILT_IN_FRAGMENTS[0]]
    stored = json.loads(Path("run/triggers.json").read_text())["local"]
    assert list_fragments(run.triggers) == [entry["smiles"] for entry in stored] == expected
    assert run.summary["trigger_validity"] == 1
    assert run.summary["triggered_molecules"][0]["smiles"] in run.report.read_text()
    values = tomllib.loads(Path("run/settings.toml").read_text())
    assert values["trigger_kind"] == "fragment"
    assert "trigger_size" not in values
    repeated = build_federation(load_config(Settings, "run/settings.toml", {}))
    assert list_fragments(repeated.backdoor.parts) == expected
    assert simulate(out="run", resume=True).summary == run.summary
    with pytest.raises(GraphwardError, match="was started with --trigger-smiles"):
        simulate(out="run", resume=True, trigger_smiles="*F")


@pytest.mark.usefixtures("disable_reports")
def test_older_checkpoint_keeps_subgraphs(monkeypatch):
    def interrupt_run(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunWriter, "finish", interrupt_run)
        simulate(**RUN_SETTINGS, trigger_kind="subgraph", out="run")
    remove_trigger_kind(Path("run/settings.toml"))
    for values in ({"trigger_kind": "fragment"}, {"trigger_smiles": "*F"}):
        with pytest.raises(GraphwardError, match="was started with --trigger-kind subgraph"):
            simulate(out="run", resume=True, **values)
    resumed, repeated = simulate(out="run", resume=True), simulate("run/settings.toml")
    assert list_fragments(repeated.triggers) == [None, None]
    assert read_model_bytes(resumed) == read_model_bytes(repeated)
    assert build_federation(resumed.settings).settings.trigger_kind == "subgraph"


@pytest.mark.usefixtures("disable_reports")
def test_older_sweep_keeps_subgraphs():
    def read_kinds():
        paths = Path("sweep/runs").glob("*/settings.toml")
        return sorted(tomllib.loads(path.read_text()).get("trigger_kind", "") for path in paths)

    Path("grid.toml").write_text(
        "".join(f"{k} = {json.dumps(v)}\n" for k, v in RUN_SETTINGS.items())
    )
    graphward.sweep("grid.toml", out="sweep", trigger_kind=["subgraph", "auto"])
    assert read_kinds() == ["fragment", "subgraph"]
    (path,) = (p for p in Path("sweep/runs").glob("*/*.toml") if '"subgraph"' in p.read_text())
    remove_trigger_kind(path)
    manifest = json.loads(Path("sweep/sweep.json").read_text())
    del manifest["prefers_subgraph"]
    Path("sweep/sweep.json").write_text(json.dumps(manifest))
    for _ in range(2):  # the second call reads the manifest that the first wrote
        graphward.sweep("grid.toml", out="sweep", seeds=2)
        assert read_kinds() == ["", "fragment", "subgraph"]
