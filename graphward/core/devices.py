"""Torch devices and thread settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import torch

from graphward.core.errors import GraphwardError

CPU = torch.device("cpu")


def require_device(device: str) -> None:
    if device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise GraphwardError(f"torch finds no device {device} on this machine; use --device cpu.")


def get_module_device(module: torch.nn.Module) -> torch.device:
    """Return the device of the first parameter or buffer of `module`; without any, the CPU."""
    return next((tensor.device for tensor in chain(module.parameters(), module.buffers())), CPU)


@contextmanager
def limit_threads() -> Iterator[None]:
    """Limit torch to one thread: on small tensors, more are slower and change the rounding."""
    thread_count, was_flushing = torch.get_num_threads(), bool(torch.tensor(1e-30) * 1e-10 == 0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # weight decay produces many denormals, which are slow
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
        torch.set_flush_denormal(was_flushing)
