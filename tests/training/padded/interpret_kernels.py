"""Check the Triton kernels on a CPU. Set TRITON_INTERPRET=1; arguments: CHECK CASE..."""

import sys
from unittest.mock import patch

from graphward.models.ops.padded import triton_autograd
from graphward.training.batched.padded.backends import load_triton_backend
from tests.training.padded.support import (
    assert_engine_matches_threads,
    assert_logits_match_threads,
    assert_nan_is_isolated,
    make_engine,
    make_passes,
)

# Small tiles, so that small inputs span several of them, and the loops over tiles repeat.
SMALL_TILES = {"_REDUCTION_ROWS": 16, "_REDUCTION_STEP": 2, "_MIN_SPLIT_ROWS": 16}
SHAPES = {"small": {"width": 6, "depth": 1}, "large": {"width": 36, "depth": 2}}


def check_case(check, case):
    """`check` is "nan", or the key in `SHAPES` of a model to compare with the thread runtime."""
    engine = make_engine(backend=load_triton_backend(uses_cuda_graphs=False))
    if check == "nan":
        assert_nan_is_isolated(engine, make_passes(case, **SHAPES["small"]))
        return
    passes = make_passes(case, learning_rate=1e-5, **SHAPES[check])
    with patch.multiple(triton_autograd, **SMALL_TILES):
        assert_engine_matches_threads(engine, passes, 1e-4, round_count=1)
        assert_logits_match_threads(engine, passes, 1e-5)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        check_case(sys.argv[1], name)
