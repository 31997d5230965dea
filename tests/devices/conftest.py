from contextlib import nullcontext

import pytest
import torch

from graphward.models import flat
from tests.devices.emulation import emulate_cuda
from tests.skip_policy import NO_GPU

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason=NO_GPU)


@pytest.fixture(params=["emulated", pytest.param("gpu", marks=requires_gpu)])
def device(request):
    """Run the test once on an emulated device, and once on a GPU."""
    with emulate_cuda() if request.param == "emulated" else nullcontext():
        yield "cuda"
    vars(flat._thread_state).clear()  # a later test must not reuse a model of this device
