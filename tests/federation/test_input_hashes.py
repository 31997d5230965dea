"""A stored result is not continued or used with edited code or changed data."""

from dataclasses import replace
from pathlib import Path

import pytest

from graphward import GraphwardError, load_dataset, load_graph, load_model, predict, simulate, train
from graphward.core.plugins import Plugin
from graphward.federation.input_hashes import read_hashes, record_client_inputs
from graphward.federation.setup import build_federation
from tests.federation.support import run_until_crash
from tests.support import QUICK_SETTINGS, ROOT, format_tu_files, make_random_graphs, write_tu

ATTACK = """
from dataclasses import replace
from graphward import Attack
from edge_limits import EDGE_COUNT
class Sparse(Attack):
    def trigger(self, usual, rng):
        return replace(usual, edges=usual.edges[:EDGE_COUNT])
"""


@pytest.fixture
def attack():
    Path("attack.py").write_text(ATTACK)
    Path("edge_limits.py").write_text("EDGE_COUNT = 3")
    return "attack.py:Sparse"


def test_resume_refuses_edited_attack_but_accepts_moved_attack(attack):
    run_until_crash(("model", 2), **QUICK_SETTINGS, attack=attack, twin=False)
    for _ in ("unfinished", "finished"):
        Path("edge_limits.py").write_text("EDGE_COUNT = 1 + 1")
        with pytest.raises(GraphwardError, match="The code of --attack has changed"):
            simulate(out="run", resume=True, attack=attack)
        Path("edge_limits.py").write_text("EDGE_COUNT = 3")
        Path("moved.py").write_text("# A comment.\n" + ATTACK)
        run = simulate(out="run", resume=True, attack="moved.py:Sparse")
        assert [len(trigger.edges) for trigger in run.triggers] == [3, 3]

    # A run with no hashes still opens, and its triggers reveal the edit.
    path = Path("run/settings.toml")
    path.write_text(path.read_text().partition("[hashes]")[0])
    assert simulate(out="run", resume=True, attack=attack).summary == run.summary
    Path("edge_limits.py").write_text("EDGE_COUNT = 1 + 1")
    with pytest.raises(GraphwardError, match="triggers of --attack differ"):
        simulate(out="run", resume=True, attack=attack)


def test_code_hash_is_in_model_file_but_not_fingerprint():
    source = (ROOT / "examples/pyg_model.py").read_text()
    Path("net.py").write_text(source)
    settings = {"data": "synthetic", "model": "net.py:Gcn", "attack": "none", "rounds": 3}
    run_until_crash(("model", 2), **settings)
    checkpoint = Path("run/checkpoint/model.safetensors").read_bytes()
    run = simulate(out="run", resume=True, model="net.py:Gcn")
    setup = build_federation(run.settings)
    spec = setup.training_config.model.model_copy(update={"code_hash": None})
    first_release = replace(
        setup, training_config=setup.training_config.model_copy(update={"model": spec})
    )
    assert first_release.fingerprint().encode() in checkpoint

    Path("copy.py").write_text(source.replace("\n", "\r\n") + "\nUNRELATED = 1\n")
    assert load_model("run", "copy.py:Gcn").spec.code_hash == setup.training_config.model.code_hash
    Path("net.py").write_text(source.replace("return self.classify", "return -self.classify"))
    with pytest.raises(GraphwardError, match="code or arguments of Gcn differ"):
        predict("run", data="synthetic", model="net.py:Gcn")


class Constant:
    value = 1


def test_class_object_and_file_reference_have_equal_hashes():
    references = Constant, f"{__file__}:Constant", f"{__file__}:Constant(value=2)"
    hashes = [Plugin.load(reference, "defense").code_hash for reference in references]
    assert hashes[0] == hashes[1] != hashes[2]
    assert Plugin.load("FedMedian", "defense").code_hash is None


def test_plugins_import_separate_modules_with_equal_names():
    for limit in (1, 2):
        Path(str(limit)).mkdir()
        Path(f"{limit}/shared_name.py").write_text(f"LIMIT = {limit}")
        Path(f"{limit}/rule.py").write_text("from shared_name import LIMIT\nclass Rule: n = LIMIT")
    limits = [Plugin.load(f"{limit}/rule.py:Rule", "defense").target.n for limit in (1, 2, 1)]
    assert limits == [1, 2, 1]


def test_finished_run_refuses_changed_data():
    texts = format_tu_files(make_random_graphs(0, count=60, smallest=10))
    simulate(
        **QUICK_SETTINGS | {"data": write_tu("toy", texts), "rounds": 1}, attack="none", out="run"
    )
    write_tu("toy", {part: text.replace("\n", "\r\n") for part, text in texts.items()})
    assert read_hashes(Path("run"))["data"] == load_dataset("toy").hash_content()
    write_tu("toy", format_tu_files(make_random_graphs(1, count=60, smallest=10)))
    with pytest.raises(GraphwardError, match="data has changed"):
        simulate(out="run", resume=True)
    assert read_hashes(ROOT / "tests/fixtures/run-v1") == {}


def test_data_hash_covers_labels_class_names_and_sites():
    dataset, graph = load_dataset("synthetic"), load_graph("synthetic")
    variants = [
        dataset,
        replace(dataset, classes=dataset.classes[::-1]),
        replace(dataset, sites=("a",) * len(dataset.graphs)),
        replace(dataset, graphs=replace(dataset.graphs, labels=1 - dataset.graphs.labels)),
        graph,
        replace(graph, features=graph.features * 2),
    ]
    assert len({data.hash_content() for data in variants}) == len(variants)
    assert read_hashes(train(epochs=1).path)["data"] == graph.hash_content()


def test_client_refuses_changed_inputs_only_within_one_run(tmp_path):
    record_client_inputs(tmp_path, "first", {"data": "a", "attack": "b"})
    record_client_inputs(tmp_path, "first", {"data": "a"})
    with pytest.raises(GraphwardError, match="The code of --attack has changed"):
        record_client_inputs(tmp_path, "first", {"data": "a", "attack": "c"})
    record_client_inputs(tmp_path, "second", {"data": "a", "attack": "c"})
