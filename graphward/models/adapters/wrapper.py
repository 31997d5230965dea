"""The construction that the graph and node adapters of a user's class share."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.io.dgl import wrap_dgl_import_errors
from graphward.models.adapters import construction
from graphward.models.adapters.binding import bind_forward


class ModuleWrapper:
    """A mixin for a `Model` that holds an instance of the user's class as `inner`."""

    @contextmanager
    def _build_inner(self, spec: Any, sizes: dict[str, int], seed: int) -> Iterator[None]:
        """Build and inspect the module. The block runs under the same torch seed."""
        self._code = construction.require_code(spec)
        self._name = self._code.name
        arguments = dict(spec.adapter.arguments) if spec.adapter else None
        rng = make_rng(seed, "weights")
        with wrap_dgl_import_errors("This model"), construction.seed_torch(rng):
            self.inner = construction.build_module(self._code, sizes, arguments)
            self.library = construction.detect_library(self.inner, self._name)
            self.binding = bind_forward(self.inner, self.library, self._name)
            if spec.adapter:
                construction.allow_isolated_nodes(self.inner)
            self.adds_self_loops = construction.needs_self_loops(self.inner)
            if not any(parameter.requires_grad for parameter in self.inner.parameters()):
                raise GraphwardError(f"{self._name} has no weights to train.")
            self._has_rnn = any(isinstance(x, torch.nn.RNNBase) for x in self.inner.modules())
            yield

    def _call_inner(self, inputs: dict[str, Any]) -> Any:
        """Call the module, and report its exceptions with their position in the user's file."""
        # cuDNN's RNNs, as in Set2Set, have no backward pass in evaluation mode, which scans use.
        disables_cudnn = self._has_rnn and not self.inner.training and torch.is_grad_enabled()
        with (
            self._code.wrap_errors(),
            torch.backends.cudnn.flags(enabled=False) if disables_cudnn else nullcontext(),
        ):
            return self.binding.call(self.inner, inputs)

    def _build_dgl_graph(self, edge_index: torch.Tensor, node_count: int) -> Any:
        import dgl

        dgl.utils.set_num_threads(1)  # as for torch, since workers run in parallel
        with self._code.wrap_errors():  # a CPU build of DGL rejects the tensors of a GPU
            graph = dgl.graph(tuple(edge_index), num_nodes=node_count)
        graph.create_formats_()  # eagerly, because threads may share a batch
        return graph
