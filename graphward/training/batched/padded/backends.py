"""The two implementations of the padded ops and of Adam."""

from dataclasses import dataclass
from types import ModuleType

from graphward.models.ops.padded import reference
from graphward.training.batched.padded import adam


@dataclass(frozen=True)
class Backend:
    ops: ModuleType
    update_rows: adam.UpdateFn
    uses_cuda_graphs: bool = False


REFERENCE_BACKEND = Backend(reference, adam.update_rows)


def load_triton_backend(uses_cuda_graphs: bool = True) -> Backend:
    """Raises ImportError where torch comes without Triton."""
    from graphward.models.ops.padded import triton_autograd
    from graphward.training.batched.padded import triton_adam

    return Backend(triton_autograd, triton_adam.update_rows, uses_cuda_graphs)
