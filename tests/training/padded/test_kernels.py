"""The Triton kernels without a GPU, and the check that guards their use on one."""

import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from unittest.mock import patch

import pytest

from graphward.models.ops.padded import reference
from graphward.training.batched.padded import self_check
from graphward.training.batched.padded.backends import REFERENCE_BACKEND
from tests.support import ROOT
from tests.training.padded.support import make_engine, make_inputs

requires_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
KERNEL_CASES = "gcn", "gat", "sage", "gine-ogb"


def run_module(name, *arguments, **variables):
    """Triton chooses between its compiler and its interpreter when it is first imported."""
    command = [sys.executable, "-m", f"tests.training.padded.{name}", *arguments]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode()


@requires_triton
@pytest.mark.integration
@pytest.mark.parametrize(
    "arguments",
    [
        ("small", "gcn"),
        *(
            pytest.param((check, *KERNEL_CASES), marks=pytest.mark.extended)
            for check in ("large", "nan")
        ),
    ],
)
def test_interpreted_kernels(arguments):
    run_module("interpret_kernels", *arguments, TRITON_INTERPRET="1")


@requires_triton
@pytest.mark.integration
@pytest.mark.extended
def test_kernels_compile_for_h100_without_atomics(tmp_path):
    names = run_module("compile_kernels", *KERNEL_CASES, TRITON_CACHE_DIR=str(tmp_path)).split()
    assert {"attend_backward", "gather_max_backward", "sum_messages_backward"} < set(names)


def select_backend(**mock_options):
    graphs, spec = make_inputs("gcn", 0, 4)
    with patch.object(self_check, "load_triton_backend", **mock_options):
        return self_check.select_backend(lambda backend: make_engine(backend=backend), spec, graphs)


def test_self_check_accepts_correct_backend():
    backend = replace(REFERENCE_BACKEND)
    assert select_backend(return_value=backend) is backend


def test_self_check_rejects_incorrect_gradients():
    class WrongOps:
        def __getattr__(self, name):
            return getattr(reference, name)

        def gather_sum(self, rows, index):
            return reference.gather_sum(2 * rows - rows.detach(), index)

    with pytest.warns(RuntimeWarning, match="differs by"):
        backend = select_backend(return_value=replace(REFERENCE_BACKEND, ops=WrongOps()))
    assert backend is REFERENCE_BACKEND


def test_self_check_falls_back_without_triton():
    with pytest.warns(RuntimeWarning, match="No module named"):
        assert select_backend(side_effect=ImportError("No module named x")) is REFERENCE_BACKEND
