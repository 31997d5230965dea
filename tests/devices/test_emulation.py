"""The emulated device accepts and rejects the same operations as a GPU (see `requires_gpu`)."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch

from graphward import train
from graphward.models.ops import numba_autograd

INDEX = torch.tensor([1, 0])
REJECTED = {
    "mixed operands": lambda x: x + torch.ones(2),
    "in-place update": lambda x: torch.zeros(()).add_(x.sum()),
    "concatenation": lambda x: torch.stack([x.sum(), torch.zeros(())]),
    "numpy": lambda x: x.numpy(),
    "array conversion": lambda x: np.asarray(x),
    "array operand": lambda x: x * np.ones(2),
    "index of a CPU tensor": lambda x: torch.ones(2)[x[0] > 0],
    "index_select": lambda x: x.index_select(0, INDEX),
    "indexed assignment": lambda x: x.__setitem__(INDEX, torch.ones(2, 2)),
    "integer product": lambda x: x.long() @ x.long(),
    "CPU generator": lambda x: x.normal_(generator=torch.Generator()),
    "numba kernel": lambda x: numba_autograd.linear(x, x) + x,
    "CPU layer": lambda x: torch.nn.Linear(2, 2)(x),
}
ACCEPTED = {
    "scalar operand": lambda x: x * torch.tensor(2.0),
    "CPU index": lambda x: x[INDEX][np.arange(2)],
    "copy": lambda x: x.copy_(torch.ones(2, 2)),
    "factory": lambda x: x.new_zeros(2) + torch.arange(2, device=x.device),
    "copied layer": lambda x: deepcopy(torch.nn.Linear(2, 2).to(x.device))(x),
    "gradient": lambda x: torch.autograd.grad(x.requires_grad_().cpu().sum(), x)[0],
    "thread": lambda x: ThreadPoolExecutor(1).submit(x.exp).result(),
}


@pytest.mark.parametrize("name", REJECTED)
def test_device_rejects_operation(device, name):
    REJECTED[name](torch.ones(2, 2))
    with pytest.raises((RuntimeError, TypeError), match=r"(?i)device|cuda|unsupported operand"):
        REJECTED[name](torch.ones(2, 2, device=device))


@pytest.mark.parametrize("name", ACCEPTED)
def test_device_accepts_operation(device, name):
    result = ACCEPTED[name](torch.ones(2, 2, device=device))
    assert result.device == torch.device("cuda:0") and result.cpu().is_cpu


def test_command_fails_if_product_leaves_tensor_on_cpu(device, monkeypatch):
    monkeypatch.setattr(
        "graphward.models.node.subgraph.MessagePassingBlock._to_tensor",
        lambda _, weights: torch.from_numpy(weights).float(),
    )
    with pytest.raises(RuntimeError, match="same device"):
        train(data="synthetic", epochs=1, device=device)
