"""A model whose tensors are views of up to three flat vectors, each transferred in one copy."""

import threading
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from graphward.models.registry import build_model
from graphward.models.spec import BaseSpec

type Weights = Mapping[str, np.ndarray]
_thread_state = threading.local()


def _flatten_tensors(tensors: list[Tensor]) -> Tensor:
    vector = torch.cat([tensor.detach().flatten() for tensor in tensors])
    for tensor, chunk in zip(tensors, vector.split([t.numel() for t in tensors]), strict=True):
        tensor.data = chunk.view_as(tensor)
    return vector


class FlatModel:
    def __init__(self, spec: BaseSpec, device: str = "cpu", seed: int = 0) -> None:
        self.spec, self.device = spec, device
        self.module = build_model(spec, seed).to(device)
        self.parameters: list[Tensor] = [p for p in self.module.parameters() if p.requires_grad]
        # A custom model's other buffers are grouped with the means, so that `load` overwrites them
        # and none leaks from one client to the next.
        buffers = [(n, b) for n, b in self.module.named_buffers() if b.is_floating_point()]
        groups = {
            "parameters": self.parameters,
            "running_mean": [b for name, b in buffers if not name.endswith("running_var")],
            "running_var": [b for name, b in buffers if name.endswith("running_var")],
        }
        self.vectors = {name: _flatten_tensors(group) for name, group in groups.items() if group}

    def get_weights(self) -> dict[str, np.ndarray]:
        return {name: vector.numpy(force=True).copy() for name, vector in self.vectors.items()}

    def load(self, weights: Weights) -> FlatModel:
        for name, vector in self.vectors.items():
            if (shape := weights[name].shape) != vector.shape:  # copying would broadcast it
                raise ValueError(f"{name} has shape {shape}; the model's is {tuple(vector.shape)}.")
            if vector.is_cpu:
                np.copyto(vector.numpy(), weights[name])
            else:
                vector.copy_(torch.from_numpy(weights[name].copy()))
        return self


def get_model_byte_count(spec: BaseSpec) -> int:
    return sum(vector.nbytes for vector in FlatModel(spec).vectors.values())


def get_thread_model(spec: BaseSpec, device: str, weights: Weights) -> FlatModel:
    """Return the thread's cached model, which holds `weights` until the thread's next call."""
    model: FlatModel | None = getattr(_thread_state, "model", None)
    if model is None or model.spec != spec or model.device != device:
        model = _thread_state.model = FlatModel(spec, device)
    return model.load(weights)
