"""A3FL's search, and the scoring of triggers that change between rounds."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from graphward import Attack, GraphwardError, Settings, simulate
from graphward.attacks.backdoor.a3fl import A3fl
from graphward.attacks.backdoor.adaptation import AdaptationContext
from graphward.attacks.backdoor.trigger_search import TriggerSearch
from graphward.defenses.aggregation.fedavg import FedAvg
from graphward.federation.setup import build_federation
from graphward.federation.verdict import judge_run
from graphward.models.flat import FlatModel
from graphward.server.evaluation import EvaluationSets
from tests.federation.support import (
    ASSAY_SETTINGS,
    assert_same_run,
    run_until_crash,
    write_assay_table,
)
from tests.support import QUICK_SETTINGS

SETTINGS = QUICK_SETTINGS | {"attack": "a3fl", "trigger_features": True, "runtime": "local"}
NODE_SETTINGS = {"data": "synthetic", "task": "node", "attack": "a3fl", "rounds": 3}


def to_json(parts):
    return [part.to_json() for part in parts]


def assert_scored_on_stored_triggers(run, settings):
    setup = build_federation(Settings(**settings))
    assert to_json(run.triggers) != to_json(setup.backdoor.parts)
    backdoor = replace(setup.backdoor, parts=run.triggers)
    sets = EvaluationSets.from_backdoor(setup.evaluation_sets.clean, backdoor, run.settings.seed)
    for prefix, model in (("", run.model()), ("twin_", run.twin())):
        outputs = {name: model.logits(examples) for name, examples in sets.triggered.items()}
        scores = sets.compute_scores(model.spec.objective, model.logits(sets.clean), outputs)
        for name in {"attack_success", "flip_rate", "mean_shift"} & scores.keys():
            assert run.summary[prefix + name] == pytest.approx(scores[name], abs=1e-4)


@pytest.mark.parametrize("settings", [SETTINGS, NODE_SETTINGS], ids=["graph", "node"])
def test_search_lowers_loss_within_trigger_budget(settings):
    setup = build_federation(Settings(**settings))
    own, examples = setup.backdoor.local()[0], setup.client_specs[0].examples
    candidates = examples.take(own.find_candidates(examples)[:16])
    model = FlatModel(setup.training_config.model).module.eval()
    search = TriggerSearch(own, candidates, [(model, 1.0)], np.random.default_rng(0))

    def compute_margin(parts):
        return own.goal.compute_margins(model.logits(search.inject_parts(parts))).mean()

    (before,), (after,) = own.parts, search.improve_parts()
    assert compute_margin([after]) > compute_margin([before])
    assert after.size == before.size
    assert len({*map(frozenset, after.edges.tolist())}) == len(after.edges) >= len(before.edges)
    if settings is NODE_SETTINGS:
        assert (after.node_attributes != before.node_attributes).any()
        np.testing.assert_array_equal(*(np.sort(t.node_attributes) for t in (before, after)))


def test_unlearned_copy_changes_result_and_structure_search_adds_no_features():
    setup = build_federation(Settings(**SETTINGS))
    config, own = setup.training_config, setup.backdoor.local()[0]

    def adapt_trigger(backdoor, unlearned_weight):
        context = AdaptationContext(
            round=1,
            examples=setup.client_specs[0].examples,
            config=config,
            weights=FlatModel(config.model).get_weights(),
            rng=np.random.default_rng(0),
        )
        return A3fl(unlearned_weight=unlearned_weight).adapt_backdoor(backdoor, context).parts

    assert to_json(adapt_trigger(own, 0)) != to_json(adapt_trigger(own, 100))
    structural = replace(own, parts=[replace(own.parts[0], node_labels=None, node_attributes=None)])
    assert to_json(adapt_trigger(structural, 1))[0].keys() == {"size", "edges"}


def test_model_and_twin_are_scored_on_final_triggers_and_resume():
    settings = SETTINGS | {"clients_per_round": 3, "rounds": 4}
    Path("twins").mkdir()
    baseline = simulate(**settings | {"attack": "dba"}, twin_folder=Path("twins"))
    expected = simulate(**settings, twin_folder=Path("twins"))
    assert_scored_on_stored_triggers(expected, settings)
    twin_files = [(run.path / "twin.safetensors").read_bytes() for run in (baseline, expected)]
    assert twin_files[0] == twin_files[1]
    run_until_crash(("model", 2), **settings)
    run_until_crash(("twin", 1), **settings, resume=True)
    resumed = simulate(**settings, out="run", resume=True)
    assert_same_run("run", expected)
    assert to_json(resumed.triggers) == to_json(expected.triggers)


def test_batched_runtime_scores_final_triggers():
    settings = SETTINGS | {"runtime": "batched", "clients_per_round": 3, "stop_round": 2}
    run = simulate(**settings)
    assert run.summary["dropped_updates"] == 0
    assert_scored_on_stored_triggers(run, settings)


def test_node_run_is_scored_on_final_triggers():
    run = simulate(**NODE_SETTINGS)
    assert_scored_on_stored_triggers(run, NODE_SETTINGS)
    rejected = run.summary | {"attacker_weight": 0, "required_balanced_accuracy": 0}
    for effect, expected in ((0.7, True), (0.05, False)):
        rates = {"trigger_effect": effect, "flip_rate": effect}
        code, sentence = judge_run(rejected | rates, run.settings)
        assert (code, "adversarial example" in sentence) == ("no_backdoor", expected)


def test_selected_round_is_scored_on_triggers_of_that_round():
    settings = ASSAY_SETTINGS | {"data": write_assay_table(), "label": "value", "rounds": 6}
    settings |= {"attack": "a3fl", "malicious": 1, "trigger_size": 3, "trigger_features": True}
    run = simulate(**settings)
    assert run.summary["selected_round"] < 6
    assert_scored_on_stored_triggers(run, settings)


class RoundCounter(Attack):
    """Gives its trigger one edge for each call, which it counts in its state."""

    def adapt_backdoor(self, backdoor, context):
        context.state["calls"] = context.state.get("calls", np.zeros(1, int)) + 1
        edges = [(0, node) for node in range(1, context.state["calls"][0] + 1)]
        return replace(backdoor, parts=[replace(backdoor.parts[0], edges=edges)])


class MetricChecker(FedAvg):
    def aggregate(self, updates):
        assert all(entry.keys() <= {"loss", "num-examples"} for entry in updates.client_metrics)
        return super().aggregate(updates)


def test_custom_hook_keeps_state_and_runs_only_during_attack():
    options = {"rounds": 5, "start_round": 2, "stop_round": 3, "trigger_size": 5, "twin": False}
    run = simulate(**QUICK_SETTINGS | options, attack=RoundCounter, defense=MetricChecker)
    assert [part.edges.tolist() for part in run.triggers] == [[[0, 1], [0, 2]]] * 2


class Resizer(Attack):
    def adapt_backdoor(self, backdoor, context):
        return replace(
            backdoor, parts=[replace(backdoor.parts[0], size=backdoor.parts[0].size + 1)]
        )


class OtherInjector(RoundCounter):
    def poison(self, graphs, own, rate, rng):
        return replace(own, parts=[replace(own.parts[0], edges=np.array([[1, 2]]))]).poison(
            graphs, rate, rng
        )[0]


class TriggerSharer(RoundCounter):
    def share(self, backdoor):
        return [backdoor] * 2


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        (Resizer, "must keep the number and the sizes"),
        (OtherInjector, "must inject exactly those"),
        (TriggerSharer, "each of backdoor.parts to one attacker"),
    ],
)
def test_unscorable_adaptation_is_refused_before_training(attack, message):
    with pytest.raises(GraphwardError, match=message):
        simulate(**QUICK_SETTINGS, attack=attack, out="run")
    assert not Path("run").exists()


def test_node_class_needs_feature_gradients():
    Path("net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self, in_channels, out_channels, detach=False):\n"
        "        super().__init__()\n"
        "        self.linear, self.detach = torch.nn.Linear(in_channels, out_channels), detach\n"
        "    def forward(self, x, edge_index):\n"
        "        x = self.linear(x.detach() if self.detach else x)\n"
        "        return x.index_add(0, edge_index[1], x[edge_index[0]])\n"
    )
    run = simulate(**NODE_SETTINGS, model="net.py:Net", twin=False)
    assert run.summary["dropped_updates"] == 0
    with pytest.raises(GraphwardError, match="not differentiable"):
        simulate(**NODE_SETTINGS, model="net.py:Net(detach=True)")
