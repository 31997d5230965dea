"""The engine's use of CUDA graphs, on a CPU: a replay repeats recorded ops on the same memory."""

from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import Mock, patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from graphward.training.batched.padded.backends import REFERENCE_BACKEND
from graphward.training.batched.padded.cuda_graphs import CudaGraphCache
from tests.training.padded.support import (
    assert_results_close,
    make_engine,
    make_pass,
    make_passes,
    reseed_passes,
)

SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class RecordedGraph(TorchDispatchMode):
    """A capture executes its ops, so it stands in for the first replay."""

    replay_count = 0

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        is_lookup = op is torch.ops.aten.index.Tensor and args[1][0].dtype == torch.int64
        assert is_lookup or not SYNCHRONIZING_TAGS & set(op.tags), f"{op} synchronizes"
        assert op is not torch.ops.aten.lift_fresh.default, "a host value is copied"
        outputs = op(*args, **kwargs or {})
        if not op.is_view:
            aliases = tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, outputs))
            self.calls.append((op, *aliases))
        return outputs

    def capture_begin(self, pool, capture_error_mode):
        self.calls, self.was_replayed = [], False
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def pool(self):
        return None

    @torch.no_grad()
    def replay(self):
        RecordedGraph.replay_count += self.was_replayed
        for op, args, kwargs, outputs in self.calls if self.was_replayed else ():
            results = op(*args, **kwargs)
            for output, result in zip(tree_leaves(outputs), tree_leaves(results), strict=True):
                output.copy_(result)
        self.was_replayed = True


@pytest.fixture(autouse=True)
def _record_graphs():
    RecordedGraph.replay_count = 0
    mocks = {name: Mock() for name in ("Stream", "current_stream", "current_blas_handle")}
    with patch.multiple(torch.cuda, CUDAGraph=RecordedGraph, stream=nullcontext, **mocks):
        yield


def compare_replays_with_eager_steps(case):
    engine = make_engine(backend=replace(REFERENCE_BACKEND, uses_cuda_graphs=True))
    engine._stream = Mock()  # so that it works on its own thread, as on a GPU
    eager_engine, passes = make_engine(), make_passes(case, depth=1)
    larger_data = make_pass(case, 4, 80, shape={"depth": 1}, training={"batch_size": 80})
    moved = [replace(entry, examples=replace(entry.examples)) for entry in passes]
    # The buffers grow in call 4, and the store is reallocated in call 7.
    calls = [*[passes[:2]] * 3, passes, passes[:2], passes[1::-1], [larger_data], moved[:2]]
    for call in calls:
        results = (x.train(reseed_passes(call)) for x in (engine, eager_engine))
        assert_results_close(*results, 0)


@pytest.mark.parametrize("case", ["gat", "gine-ogb"])
def test_replays_equal_eager_steps_as_buffers_move(case):
    compare_replays_with_eager_steps(case)
    assert RecordedGraph.replay_count > 4


def test_stale_graph_would_be_detected():
    with patch.object(CudaGraphCache, "clear"), pytest.raises(AssertionError, match="error"):
        compare_replays_with_eager_steps("gcn")
