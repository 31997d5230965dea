"""Compile the Triton kernels for an H100 without one: `python -m <this module> CASE...`."""

import sys
from types import SimpleNamespace
from unittest.mock import patch

from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from triton.runtime.jit import JITFunction

from graphward.training.batched.base import LogitsRequest
from graphward.training.batched.padded.backends import load_triton_backend
from tests.training.padded.support import make_engine, make_pass

_DRIVER = SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda _: 0,
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
)


def compile_kernels(cases):
    """Run the engine with launches that only compile, and return the PTX of each kernel."""
    run_kernel, compiled = JITFunction.run, {}

    def compile_kernel(kernel, *args, grid, warmup, **options):
        binary = run_kernel(kernel, *args, grid=grid, warmup=True, **options)
        compiled[kernel.__name__] = binary.asm["ptx"]

    driver.set_active(_DRIVER)
    engine = make_engine(backend=load_triton_backend(uses_cuda_graphs=False))
    with patch.object(JITFunction, "run", compile_kernel):
        for entry in (make_pass(case, 0, 4, shape={"width": 36}) for case in cases):
            engine.train([entry])
            request = LogitsRequest(entry.config.model, entry.weights, [entry.examples])
            engine.compute_logits([request])
    return compiled


if __name__ == "__main__":
    for name, ptx in compile_kernels(sys.argv[1:]).items():
        assert "atom." not in ptx, f"{name} uses atomics"
        print(name)
