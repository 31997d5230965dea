"""Round callbacks, TensorBoard's event files, and a run as a data frame."""

from pathlib import Path

import pytest

from graphward import GraphwardError, TensorBoardCallback, load_run, simulate, train
from tests.federation.support import InterruptingCallback
from tests.reporting.support import read_scalars
from tests.support import FIXTURES, QUICK_SETTINGS

SETTINGS = QUICK_SETTINGS | {"subset": 200, "workers": 1}


@pytest.fixture(autouse=True)
def _disable_reports(monkeypatch):
    monkeypatch.setattr("graphward.Run.render_report", lambda _: "")


def test_events_equal_the_stored_rounds_and_the_data_frames():
    events = []
    callbacks = [events.append, TensorBoardCallback("logs")]
    run = simulate(**SETTINGS, defense="flame", score_clients=True, out="run", callback=callbacks)
    rounds, clients = run.to_dataframe(), run.to_dataframe("clients")
    assert [(e.federation, e.round) for e in events] == [
        (name, number) for name in ("model", "twin") for number in (1, 2, 3)
    ]
    assert list(rounds.accuracy) == run.rounds["accuracy"] + run.rounds["twin_accuracy"]
    clients = clients.set_index(["federation", "round", "client"])
    for event, row in zip(events, rounds.to_dict("records"), strict=True):
        assert event.scores.items() | {("federation", event.federation)} <= row.items()
        client_rows = clients.loc[event.federation].loc[event.round]
        assert client_rows.weight.to_dict() == event.client_weights
        assert client_rows.accuracy[4] == event.client_scores[4]["accuracy"]
    dtypes = rounds.dtypes[["federation", "round", "test_graphs", "attack_success"]]
    assert list(map(str, dtypes)) == ["category", "Int64", "Int64", "float64"]
    expected = dict(enumerate(run.rounds["twin_weight_0"], 1))
    assert read_scalars("logs/run/twin", "client_weights/0") == pytest.approx(expected)


def test_resumed_run_has_each_tensorboard_step_once():
    with pytest.raises(KeyboardInterrupt):
        simulate(**SETTINGS, tensorboard=True, out="run", callback=InterruptingCallback("model", 2))
    assert list(read_scalars("run/tensorboard/model", "scores/accuracy")) == [1, 2]
    for path in Path("run/checkpoint").glob("model*"):  # as if it was killed before any save
        path.unlink()
    events = []
    run = simulate(resume=True, out="run", callback=events.append)
    assert events[0].round == 1  # so rounds 1 and 2 were written twice
    for name, prefix in (("model", ""), ("twin", "twin_")):
        expected = dict(enumerate(run.rounds[f"{prefix}accuracy"], 1))
        assert read_scalars(f"run/tensorboard/{name}", "scores/accuracy") == pytest.approx(expected)


def test_missing_tensorboard_is_refused_before_any_output(monkeypatch):
    monkeypatch.setattr("graphward.reporting.tensorboard.find_spec", lambda _: None)
    with pytest.raises(GraphwardError, match=r"pip install 'graphward\[tensorboard\]'"):
        simulate(**SETTINGS, tensorboard=True, out="run")
    assert not Path("run").exists()


def test_unusable_callback_is_refused():
    with pytest.raises(GraphwardError, match="expected an instance of Callback, a function"):
        simulate(**SETTINGS, callback=TensorBoardCallback)
    with pytest.raises(GraphwardError, match="expected an instance of Callback or a list"):
        train(data="synthetic", callback=print)


def test_run_of_an_earlier_release_converts_to_data_frames():
    run = load_run(FIXTURES / "run-v1")
    assert len(run.to_dataframe("clients")) == 5 * len(run.to_dataframe()) > 0
    with pytest.raises(GraphwardError, match="expected one of rounds, clients"):
        run.to_dataframe("cells")
