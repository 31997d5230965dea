"""The padded engine on a GPU, with its kernels and CUDA graphs, against the thread runtime."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

from graphward.training.batched.padded.backends import REFERENCE_BACKEND, load_triton_backend
from graphward.training.batched.padded.trainer import PaddedTrainer
from tests.skip_policy import NO_GPU
from tests.training.padded.support import (
    CASES,
    assert_engine_matches_threads,
    assert_logits_match_threads,
    assert_nan_is_isolated,
    assert_results_close,
    make_engine,
    make_passes,
    reseed_passes,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason=NO_GPU)


@pytest.mark.filterwarnings("error:The Triton kernels failed")
@pytest.mark.parametrize("case", CASES)
def test_cuda_kernels_match_threads(case):
    engine = make_engine("cuda")
    passes = make_passes(case, learning_rate=1e-6, width=54)
    assert_engine_matches_threads(engine, passes, 1e-4, round_count=3)
    assert_logits_match_threads(engine, passes, 1e-5)
    # Among millions of activations, rounding moves a few across the kink of a ReLU.
    passes = make_passes(case, scale=150, learning_rate=1e-6, width=54)
    assert_engine_matches_threads(engine, passes, 2e-3, round_count=1)
    assert_logits_match_threads(engine, passes, 1e-5)


@pytest.mark.parametrize("case", CASES)
def test_cuda_reference_ops_match_threads_in_float64(case):
    engine = make_engine("cuda", backend=REFERENCE_BACKEND, dtype=torch.float64)
    assert_engine_matches_threads(engine, make_passes(case), 1e-9)


@pytest.mark.parametrize("case", ["gcn", "gat", "sage", "gine"])
def test_cuda_graphs_equal_eager_steps_and_isolate_nan(case):
    engine, eager_engine = (
        make_engine("cuda", backend=load_triton_backend(flag)) for flag in (True, False)
    )
    passes = make_passes(case, scale=20, width=54)
    replay_graph = torch.cuda.CUDAGraph.replay
    with patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=replay_graph) as m:
        for seed in range(4):
            # New objects fill the store, so that it is reallocated under the captured graphs.
            passes = [replace(entry, examples=replace(entry.examples)) for entry in passes]
            results = (e.train(reseed_passes(passes, seed % 2)) for e in (engine, eager_engine))
            assert_results_close(*results, 0)
    assert m.call_count
    assert_nan_is_isolated(engine, passes)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_cuda_steps_do_not_synchronize():
    engine = make_engine("cuda", backend=load_triton_backend())
    passes = make_passes("gine", width=54)
    start_passes = PaddedTrainer.start_passes

    def start_without_synchronizing(*args):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return start_passes(*args)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    with patch.object(PaddedTrainer, "start_passes", start_without_synchronizing):
        for _ in range(3):
            assert all(result.is_state_finite for result in engine.train(reseed_passes(passes)))
