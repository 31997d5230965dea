"""Copies between the host and a device that do not wait for the device."""

import numpy as np
import torch
from torch import Tensor


def allocate_staging(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return host memory that `device` reads or writes asynchronously."""
    return torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")


def stage_array(array: np.ndarray, device: torch.device, float_dtype: torch.dtype) -> Tensor:
    """Return a copy of `array` in staging memory, with floats converted to `float_dtype`."""
    dtype = float_dtype if array.dtype.kind == "f" else getattr(torch, array.dtype.name)
    staging = allocate_staging(array.shape, dtype, device)
    np.copyto(staging.numpy(), array)
    return staging


def upload_array(array: np.ndarray, device: torch.device, float_dtype: torch.dtype) -> Tensor:
    return stage_array(array, device, float_dtype).to(device, non_blocking=True)


def start_download(tensor: Tensor) -> np.ndarray:
    """Return an array that holds `tensor` once the device's current stream is synchronized."""
    staging = allocate_staging(tensor.shape, tensor.dtype, tensor.device)
    return staging.copy_(tensor, non_blocking=True).numpy()
