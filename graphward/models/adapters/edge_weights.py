"""Continuous edge weights in a user's module, whose `forward` has no parameter for them."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from graphward.core.errors import GraphwardError
from graphward.models.adapters.construction import Library


@dataclass(frozen=True)
class WeightedLayers:
    """The layers that receive edge weights, by their names in the module."""

    by_argument: tuple[str, ...] = ()
    """Through their `edge_weight` parameter, which PyG's GCNConv also applies to degrees."""
    by_mask: tuple[str, ...] = ()
    """Through the edge masks of torch_geometric.explain, which multiply each message."""

    @contextmanager
    def apply(self, module: nn.Module, edge_index: Tensor, weights: Tensor) -> Iterator[None]:
        def add_argument(layer: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
            bound = inspect.signature(layer.forward).bind(*args, **kwargs)
            previous = bound.arguments.get("edge_weight")
            bound.arguments["edge_weight"] = weights if previous is None else previous * weights
            return bound.args, bound.kwargs

        with ExitStack() as stack:
            for layer in map(module.get_submodule, self.by_argument):
                stack.enter_context(layer.register_forward_pre_hook(add_argument, with_kwargs=True))
            for layer in map(module.get_submodule, self.by_mask):
                from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

                stack.callback(clear_masks, layer)
                set_masks(layer, weights, edge_index, apply_sigmoid=False)
            yield


def find_weighted_layers(
    module: nn.Module, library: Library, edge_index: Tensor, run: Callable[[], Tensor]
) -> WeightedLayers | None:
    """Return layers in which weights of 1 change nothing and have a gradient, if there are any.

    `run` returns the outputs of `module` for a sample batch with the edges `edge_index`.
    """
    find_candidates = _find_dgl_layers if library == "dgl" else _find_pyg_layers
    weights = torch.ones(edge_index.shape[1], device=edge_index.device, requires_grad=True)
    with torch.enable_grad():
        expected = run()
        for layers in find_candidates(module, edge_index, run):
            try:
                with layers.apply(module, edge_index, weights):
                    outputs = run()
                torch.autograd.grad(outputs.sum(), weights)
            except GraphwardError, RuntimeError, AssertionError:
                continue
            if torch.allclose(outputs, expected, rtol=1e-4, atol=1e-5):
                return layers
    return None


def _takes_edge_weight(layer: nn.Module) -> bool:
    return "edge_weight" in inspect.signature(layer.forward).parameters


def _find_dgl_layers(module: nn.Module, *_: Any) -> list[WeightedLayers]:
    """DGL has no edge masks, so every convolution must take the weights itself."""
    layers = {
        name: layer
        for name, layer in module.named_modules()
        if type(layer).__module__.startswith("dgl.nn.pytorch.conv")
    }
    is_supported = layers and all(map(_takes_edge_weight, layers.values()))
    return [WeightedLayers(by_argument=tuple(layers))] if is_supported else []


def _find_pyg_layers(
    module: nn.Module, edge_index: Tensor, run: Callable[[], Tensor]
) -> list[WeightedLayers]:
    """Exclude the layers that propagate over other edges, such as AttentiveFP's readout."""
    edge_count, fits = edge_index.shape[1], dict[str, bool]()

    def record_edges(name: str, layer: nn.Module, inputs: Any) -> None:
        edges = inputs[0]  # a layer may append self-loops
        is_match = isinstance(edges, Tensor) and torch.equal(edges[:, :edge_count], edge_index)
        fits[name] = fits.get(name, True) and is_match

    with ExitStack() as stack:
        for name, layer in module.named_modules():
            if register := getattr(layer, "register_propagate_forward_pre_hook", None):
                stack.enter_context(register(partial(record_edges, name)))
        run()
    names = tuple(name for name, is_match in fits.items() if is_match)
    direct = tuple(name for name in names if _takes_edge_weight(module.get_submodule(name)))
    masked = tuple(name for name in names if name not in direct)
    return [WeightedLayers(direct, masked), WeightedLayers(by_mask=names)] if names else []


@contextmanager
def relax_embeddings(
    module: nn.Module, x: Tensor, blocks: list[tuple[Tensor, Tensor]]
) -> Iterator[None]:
    """Make each `nn.Embedding` of a column of `x` linear in that column's soft one-hot encoding.

    `blocks` has, for each column, the encoding minus that of `x`, and the integer behind each of
    its entries. A lookup of anything but a view of one column has no such gradient.
    """

    def add_offset(layer: Any, args: Any, output: Tensor) -> Tensor:
        index = args[0] if args else x.new_empty(0)
        if index.untyped_storage().data_ptr() != x.data_ptr() or index.numel() != len(x):
            return output
        offsets, values = blocks[index.storage_offset()]
        valid_mask = (values >= 0) & (values < len(layer.weight))
        return output + (offsets[:, valid_mask] @ layer.weight[values[valid_mask]]).view_as(output)

    with ExitStack() as stack:
        for layer in module.modules():
            if isinstance(layer, nn.Embedding):
                stack.enter_context(layer.register_forward_hook(add_offset))
        yield
