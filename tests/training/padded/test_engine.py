"""The padded engine with its reference ops, against the thread runtime in float64."""

import gc
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from graphward.training.batched.base import LogitsRequest
from graphward.training.batched.padded.batch import round_up
from graphward.training.batched.padded.store import FIRST_NODE, GraphStore
from graphward.training.batched.padded.trainer import PaddedTrainer
from tests.training.padded.support import (
    CASES,
    assert_engine_matches_threads,
    assert_logits_match_threads,
    assert_nan_is_isolated,
    assert_results_close,
    make_engine,
    make_inputs,
    make_pass,
    make_passes,
    reseed_passes,
)

TOLERANCE = 1e-9


@pytest.fixture
def engine():
    return make_engine(dtype=torch.float64)


@pytest.mark.parametrize("case", CASES)
def test_training_and_logits_match_threads(engine, case):
    passes = make_passes(case)
    assert_engine_matches_threads(engine, passes, TOLERANCE)
    assert_logits_match_threads(engine, passes, TOLERANCE)


def test_comparison_detects_changed_proximal_mu(engine):
    passes = make_passes("gcn")
    expected = engine.train(reseed_passes(passes))
    actual = engine.train(reseed_passes([replace(entry, proximal_mu=0) for entry in passes]))
    with pytest.raises(AssertionError, match="relative error"):
        assert_results_close(actual, expected, TOLERANCE)


@pytest.mark.parametrize("case", ["gcn", "gat", "sage", "gine"])
def test_nan_stays_in_its_replica(engine, case):
    assert_nan_is_isolated(engine, make_passes(case))


def test_batch_of_one_node_and_one_large_graph(engine):
    passes = [
        make_pass("gcn", 0, 3, largest=1, training={"batch_size": 2}),
        make_pass("gcn", 1, 2, largest=600, training={"batch_size": 1}),
    ]
    assert_engine_matches_threads(engine, passes, TOLERANCE, round_count=1)


def test_voting_model_trains_on_new_parts_each_round(engine):
    passes = []
    for entry in make_passes("gcn"):
        spec = entry.config.model.model_copy(update={"parts": 2})
        passes.append(replace(entry, config=entry.config.model_copy(update={"model": spec})))
    assert_engine_matches_threads(engine, passes, TOLERANCE, round_count=3)


def test_finished_replica_is_masked(engine):
    """33 replicas are rounded to 34, so the second step includes the one that has finished."""
    passes = [make_pass("gcn", 0, 3), *[make_pass("gcn", 1, 5)] * 33]
    results = engine.train(reseed_passes(passes))
    assert [result.optimizer_state["steps"] for result in results[:2]] == [1, 2]
    assert_results_close(results[:1], engine.train(reseed_passes(passes[:1])), TOLERANCE)


def test_memory_budget_splits_groups(engine):
    passes, small_engine = make_passes("gat"), make_engine(dtype=torch.float64, memory_bytes=1)
    start_passes = PaddedTrainer.start_passes
    with patch.object(PaddedTrainer, "start_passes", autospec=True, side_effect=start_passes) as m:
        actual = small_engine.train(reseed_passes(passes))
    assert m.call_count == len(passes)
    assert_results_close(actual, engine.train(reseed_passes(passes)), TOLERANCE)
    with patch("graphward.training.batched.padded.scoring._CHUNK_NODES", 10):
        assert_logits_match_threads(small_engine, passes, TOLERANCE)
        assert_logits_match_threads(engine, passes, TOLERANCE)


def test_accepts_numpy_optimizer_state(engine):
    passes = make_passes("gcn")
    states = [result.optimizer_state for result in engine.train(passes)]
    arrays = [{name: tensor.numpy().copy() for name, tensor in state.items()} for state in states]
    results = [
        engine.train(
            reseed_passes(replace(p, optimizer_state=s) for p, s in zip(passes, x, strict=True))
        )
        for x in (states, arrays)
    ]
    assert_results_close(*results, 0)


def test_empty_graph_set_has_no_logits(engine):
    entry = make_pass("gcn", 0, 3)
    empty = entry.examples.take(np.arange(0))
    for graph_sets in ([empty], [empty, entry.examples, empty], []):
        (outputs,) = engine.compute_logits(
            [LogitsRequest(entry.config.model, entry.weights, graph_sets)]
        )
        assert [x.shape for x in outputs] == [(len(graphs), 3) for graphs in graph_sets]


def test_store_uploads_graphs_once_for_each_schema_and_reclaims_space():
    store = GraphStore(torch.device("cpu"), torch.float32)
    (graphs, spec), (_, other_spec) = (make_inputs("gat", seed, 5) for seed in range(2))
    first, repeated, other = store.locate([(graphs, spec), (graphs, spec), (graphs, other_spec)])
    assert first is repeated is store.locate([(graphs, spec.model_copy(deep=True))])[0]
    assert other[0, FIRST_NODE] == first[0, FIRST_NODE] + graphs.node_count
    gc.collect()
    version = store.version
    for _ in range(20):
        tables = store.locate([(graphs, spec), (replace(graphs), spec)])
        for start in (table[0, FIRST_NODE] for table in tables):
            features = store.arrays["node_features"][start : start + graphs.node_count]
            np.testing.assert_array_equal(features, spec.features.encode(graphs))
    assert store.version <= version + 1


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [((5, 5), 5), ((33, 5), 34), ((129, 1), 256), ((128, 1), 128), ((4097, 5, 256), 4352)],
)
def test_round_up(arguments, expected):
    assert round_up(*arguments) == expected
