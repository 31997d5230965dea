"""`harden_model` on graph models."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from graphward.attacks.backdoor.poisoning import Backdoor
from graphward.attacks.backdoor.triggers import make_graph_trigger
from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.data.synthetic import make_synthetic_dataset
from graphward.defenses.hardening.config import HardeningConfig
from graphward.defenses.hardening.distillation import harden_model
from graphward.models.adapters.custom import load_code, resolve_custom_spec
from graphward.models.flat import FlatModel
from graphward.models.registry import build_model
from graphward.models.spec import ModelSpec
from graphward.server.evaluation import EvaluationSets
from graphward.training.config import TrainingConfig
from graphward.training.local_training import train_local
from tests.devices.emulation import emulate_cuda
from tests.models.adapters.support import make_molecules, write_class
from tests.support import make_random_graphs, make_spec

GRAPHS, QUICK = make_random_graphs(0, count=30), HardeningConfig(steps=5, batch_size=16)


def test_hardening_removes_backdoor_and_keeps_accuracy():
    graphs, rng = make_synthetic_dataset().graphs, np.random.default_rng(0)
    train, test = graphs.take(np.arange(700)), graphs.take(np.arange(700, 1000))
    spec = make_spec(graphs, width=32).model_copy(update={"classes": ("a", "b")})
    backdoor = Backdoor(parts=[make_graph_trigger(0, 0, size=6, density=0.9)], target=1)
    config = TrainingConfig(model=spec, epochs=15, batch_size=64, learning_rate=0.01, seed=0)
    teacher, sets = FlatModel(spec), EvaluationSets.from_backdoor(test, backdoor, 0)
    train_local(teacher, backdoor.poison(train, 0.15, rng)[0], config, None, rng)
    party = train.take(np.arange(200))
    student = harden_model(teacher.module, party, config=HardeningConfig(steps=200)).model
    before, after = (
        sets.compute_scores(
            spec.objective, model.logits(test), {"attack": model.logits(sets.triggered["attack"])}
        )
        for model in (teacher.module, student)
    )
    assert before["trigger_effect"] > 0.8 and abs(after["trigger_effect"]) < 0.05
    assert after["accuracy"] > before["accuracy"] - 0.02


@pytest.mark.parametrize(
    ("layer", "features"),
    [("gcn", "labels"), ("gat", "attributes"), ("sage", "degrees"), ("gin", "labels")],
)
def test_result_depends_on_seed_and_leaves_teacher_unchanged(layer, features):
    teacher = build_model(make_spec(GRAPHS, layer, features))
    state = deepcopy(teacher.state_dict())
    first, repeated, other = (
        harden_model(teacher, GRAPHS, config=QUICK, seed=seed).model for seed in (0, 0, 1)
    )
    torch.testing.assert_close(teacher.state_dict(), state, rtol=0, atol=0)
    assert first.spec == teacher.spec and not first.training
    np.testing.assert_array_equal(first.logits(GRAPHS), repeated.logits(GRAPHS))
    assert not np.allclose(first.logits(GRAPHS), other.logits(GRAPHS))


@pytest.mark.parametrize(
    ("objective", "class_name"),
    [("multiclass", "Scatter"), ("multilabel", None), ("regression", "Reordered")],
)
def test_molecule_models_of_each_objective(objective, class_name):
    schema, dataset = make_molecules(objective, 2)
    layer = "custom" if class_name else "gine"
    spec = ModelSpec.from_schema(schema, layer, width=18, depth=1, readout="mean")
    if class_name:
        pytest.importorskip("torch_geometric")
        spec = resolve_custom_spec(spec, load_code(write_class(class_name)))
    public = replace(dataset.graphs, labels=np.full(len(dataset.graphs), -1))
    result = harden_model(build_model(spec), dataset.graphs, public, QUICK)
    assert np.isfinite(result.model.logits(dataset.graphs)).all()
    assert result.diagnostics["public_count"] == len(public)


def test_student_is_on_teacher_device():
    with emulate_cuda():
        teacher = build_model(make_spec(GRAPHS)).to("cuda")
        assert harden_model(teacher, GRAPHS, config=QUICK).model.device == teacher.device


@pytest.mark.parametrize(("sample_count", "expected"), [(1, 100), (440, 110)])
def test_default_steps_follow_teacher_cost(sample_count, expected):
    class Recorder(Callback):
        def on_progress(self, name, completed, total, metrics):
            self.progress = completed, total

    teacher, config, recorder = (
        build_model(make_spec(GRAPHS)),
        HardeningConfig(batch_size=2),
        Recorder(),
    )
    party = GRAPHS.take(np.array([0]))
    harden_model(teacher, party, None, config, teacher_sample_count=sample_count, callback=recorder)
    assert recorder.progress == (expected, expected)


def test_empty_data_and_diverged_teacher_are_refused():
    teacher = build_model(make_spec(GRAPHS))
    with pytest.raises(GraphwardError, match="at least 1 labeled graph"):
        harden_model(teacher, GRAPHS.take(np.arange(0)))
    teacher.head[-1].bias.data[0] = torch.nan
    with pytest.raises(GraphwardError, match="not finite"):
        harden_model(teacher, GRAPHS, config=QUICK)


@pytest.mark.parametrize("inactive_count", [1, 4])
def test_constant_student_is_retrained_or_refused(inactive_count, monkeypatch):
    students = []

    def build_student(spec, seed):
        students.append(build_model(spec, seed))
        students[-1].head[1].bias.data[:] = -1e3 if len(students) <= inactive_count else 1
        return students[-1]

    monkeypatch.setattr("graphward.defenses.hardening.graph_training.build_model", build_student)
    teacher = build_model(make_spec(GRAPHS))
    if inactive_count == 4:
        with pytest.raises(GraphwardError, match="constant model 4 times"):
            harden_model(teacher, GRAPHS, config=QUICK)
    else:
        result = harden_model(teacher, GRAPHS, config=QUICK)
        assert result.model is students[1] and result.diagnostics["learning_rate"] == 0.006
