"""The adapter from a user's DGL or PyG module to a `Model` of graphs."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from graphward.core.errors import GraphwardError
from graphward.core.plugins import Plugin
from graphward.data.graphs import Graphs
from graphward.models.adapters import construction
from graphward.models.adapters.construction import get_parameter_roles, has_batch_norm, load_code
from graphward.models.adapters.edge_weights import (
    WeightedLayers,
    find_weighted_layers,
    relax_embeddings,
)
from graphward.models.adapters.inputs import get_sizes, iter_formats, make_sample_graphs
from graphward.models.adapters.wrapper import ModuleWrapper
from graphward.models.base import Model
from graphward.models.spec import ModelSpec

__all__ = ["CustomClassifier", "get_parameter_roles", "has_batch_norm", "load_code"]

_DGL_NODE_KEYS, _DGL_EDGE_KEYS = ("feat", "x", "attr", "h"), ("feat", "edge_attr", "attr", "e")
_MIN_PROBABILITY = 1e-7


class OutputShapeError(GraphwardError):
    output_dim: int | None = None
    """The number of outputs per graph, if the module returns a row for each."""


@dataclass(frozen=True)
class CustomBatch:
    inputs: dict[str, Any]
    """The argument of `ForwardBinding.call`."""
    labels: Tensor


class _UsageTracker(TorchFunctionMode):
    """Records whether any torch function but a redundant `Tensor.to` receives `tensor`."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__()
        self.tensor, self.is_used = tensor, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        values = [*args, *(kwargs or {}).values()]
        items = [item for v in values for item in (v if isinstance(v, list | tuple) else [v])]
        result = func(*args, **(kwargs or {}))
        if any(item is self.tensor for item in items):
            self.is_used |= func is not Tensor.to or result is not self.tensor
        return result


def resolve_custom_spec(spec: ModelSpec, code: Plugin) -> ModelSpec:
    """Return `spec` with the class `code`, and without edge features unless it reads them."""
    model = CustomClassifier(spec := spec.with_code(code))
    if spec.edge_features and not model.reads_edge_features():
        model = CustomClassifier(spec := spec.model_copy(update={"edge_features": None}))
    return spec.model_copy(update={"custom": model.identity})


class CustomClassifier(ModuleWrapper, Model):
    """Wraps the user's module, `inner`. Trial passes select the format of its inputs."""

    spec: ModelSpec

    def __init__(self, spec: ModelSpec, seed: int = 0) -> None:
        super().__init__()
        self.spec = spec
        with self._build_inner(spec, get_sizes(spec), seed):
            self._select_input_format()
        construction.use_linear_kernel(self.inner)
        construction.verify_code(spec, self.identity)

    @property
    def identity(self) -> str:
        return construction.compute_identity(self._name, self.inner)

    @property
    def has_edge_gradients(self) -> bool:
        return self._weighted_layers is not None

    def use_rng(self, rng: np.random.Generator) -> Any:
        return construction.seed_torch(rng, self.device) if self._is_stochastic else nullcontext()

    def collate(self, graphs: Graphs) -> CustomBatch:
        x = torch.as_tensor(self.input_format.encode_nodes(self.spec, graphs), device=self.device)
        return self._build_batch(graphs, x)

    def forward(self, batch: CustomBatch) -> Tensor:
        outputs = self._call_module(batch)
        if (activation := self.output_activations[self.training]) == "sigmoid":
            outputs = outputs.logit(_MIN_PROBABILITY)
        elif activation == "softmax":
            outputs = outputs.clamp(min=_MIN_PROBABILITY).log()
        is_binary_logit = outputs.shape[1] < self.spec.objective.output_dim
        return nn.functional.pad(outputs, (1, 0)) if is_binary_logit else outputs

    def forward_weighted(
        self, graphs: Graphs, edge_index: np.ndarray, edge_weights: Tensor, features: Tensor
    ) -> Tensor:
        """Implement `SupportsEdgeWeights`. An edge that `graphs` lacks has default features."""
        if (layers := self._weighted_layers) is None:
            raise GraphwardError(f"The layers of {self._name} give no gradients for edges.")
        run = partial(self._run_weighted, layers, graphs, features=features)
        if (present_mask := edge_weights != 0).all():
            return run(edge_index, edge_weights)
        # Attention, a mean or a degree would count an edge of weight 0. So the outputs are those
        # without such edges, and a second pass contributes only their gradients.
        outputs = run(edge_index[:, present_mask.numpy(force=True)], edge_weights[present_mask])
        if edge_weights.requires_grad and torch.is_grad_enabled():
            weights = torch.where(present_mask, edge_weights.detach(), edge_weights)
            relaxed = run(edge_index, weights, features=features.detach())
            outputs = outputs + (relaxed - relaxed.detach())
        return outputs

    def reads_edge_features(self) -> bool:
        """Return whether the module computes anything from the edge features."""
        batch = self.collate(make_sample_graphs(self.spec))
        if "edge_attr" not in batch.inputs:
            return False
        if self.library == "dgl" and "edge_attr" not in self.binding.roles.values():
            batch.inputs["graph"].edata.clear()  # DGL itself accesses every tensor in it
            try:
                self.compute_batch_logits(batch)
            except GraphwardError:
                return True
            return False
        with _UsageTracker(batch.inputs["edge_attr"]) as tracker:
            self.compute_batch_logits(batch)
        return tracker.is_used

    def _call_module(self, batch: CustomBatch) -> Tensor:
        """Return the module's own outputs, with one row per graph."""
        graph_count, output_dim = len(batch.labels), self.spec.objective.output_dim
        outputs = self._call_inner(batch.inputs)
        shapes: set[tuple[int, ...]] = {(graph_count, output_dim)}
        is_binary = output_dim == 2 and self.spec.objective_name == "multiclass"
        if is_binary or output_dim == 1:
            shapes |= {(graph_count,), (graph_count, 1)}
        if graph_count == 1:  # after `squeeze()`
            shapes |= {shape[1:] for shape in shapes}
        items = outputs if isinstance(outputs, tuple | list) else [outputs]  # (logits, embedding)
        matches = [item for item in items if isinstance(item, Tensor) and item.shape in shapes]
        if len(matches) == 1:
            return matches[0].reshape(graph_count, -1)
        shape = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        unit = "class" if self.spec.objective_name == "multiclass" else "--label column"
        error = OutputShapeError(
            f"{self._name} returns {shape} for {graph_count} graphs; it must return a row of "
            f"{output_dim} outputs for each, one for each {unit}."
        )
        if isinstance(outputs, Tensor) and outputs.shape[:1] == (graph_count,):
            error.output_dim = outputs[0].numel()
        raise error

    def _build_batch(self, graphs: Graphs, x: Tensor) -> CustomBatch:
        nodes, indptr, neighbors = np.arange(graphs.node_count), graphs.indptr, graphs.indices
        edge_features = self.input_format.encode_edges(self.spec, graphs)
        if self.adds_self_loops:
            neighbors = np.insert(neighbors, indptr[:-1], nodes)
            if edge_features is not None:
                edge_features = np.insert(edge_features, indptr[:-1], 0, axis=0)
            indptr = indptr + np.arange(len(indptr))
        to_tensor = partial(torch.as_tensor, device=self.device)
        rows = np.repeat(nodes, np.diff(indptr))
        # Edge features are those of the direction from a row to its neighbor.
        edges = to_tensor(
            np.stack([neighbors, rows] if edge_features is None else [rows, neighbors])
        )
        inputs: dict[str, Any] = {"x": x, "edge_index": edges}
        if edge_features is not None:
            inputs["edge_attr"] = to_tensor(edge_features)
        if self.library == "dgl":
            graph = inputs["graph"] = self._build_dgl_graph(edges, len(nodes))
            graph.set_batch_num_nodes(to_tensor(graphs.sizes))
            graph.set_batch_num_edges(to_tensor(np.diff(indptr[graphs.offsets])))
            graph.ndata.update(dict.fromkeys(_DGL_NODE_KEYS, x))
            if edge_features is not None:
                graph.edata.update(dict.fromkeys(_DGL_EDGE_KEYS, inputs["edge_attr"]))
        else:
            inputs["batch"] = to_tensor(np.repeat(np.arange(len(graphs)), graphs.sizes))
            inputs["ptr"] = to_tensor(graphs.offsets)
            if "edge_weight" in self.binding.required_roles:
                inputs["edge_weight"] = torch.ones(len(rows), device=self.device)
        return CustomBatch(inputs, to_tensor(graphs.labels))

    def _select_input_format(self) -> None:
        """Set `input_format` to the first one with which the module runs."""
        layers, errors = self.inner.modules(), []
        has_embedding = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in layers)
        formats = list(iter_formats(self.spec, has_embedding))
        can_omit_edges = not self.spec.adapter and "edge_attr" not in self.binding.required_roles
        if self.spec.edge_features and can_omit_edges:
            formats += dict.fromkeys(replace(entry, edges=None) for entry in formats.copy())
        for self.input_format in formats:
            try:
                return self._run_smoke_test()
            except OutputShapeError:
                raise
            except GraphwardError as error:
                errors.append(error)
        self.input_format = formats[0]
        inputs = self.collate(make_sample_graphs(self.spec)).inputs
        x, edge_attr = (_describe_tensor(inputs.get(key)) for key in ("x", "edge_attr"))
        hint = "" if self.spec.features.kind == "ogb" else "; molecules may need --features ogb"
        raise GraphwardError(
            f"{str(errors[0]).rstrip('.')}. With --features {self.spec.features.kind}, the node "
            f"features are {x} and the edge features {edge_attr}{hint}."
        ) from errors[0]

    def _run_smoke_test(self) -> None:
        """Initialize lazy layers, and record how the module behaves in each mode."""
        batch = self.collate(make_sample_graphs(self.spec))
        with torch.enable_grad():
            evaluation_outputs = self.eval()._call_module(batch)
            saved_buffers, rng_state = [b.clone() for b in self.buffers()], torch.get_rng_state()
            training_outputs = self.train()._call_module(batch)
        for buffer, value in zip(self.buffers(), saved_buffers, strict=True):
            buffer.data.copy_(value)
        self._is_stochastic = not torch.equal(rng_state, torch.get_rng_state())
        # Indexed by `training`.
        self.output_activations = [
            *map(self._detect_activation, (evaluation_outputs, training_outputs))
        ]

    def _detect_activation(self, outputs: Tensor) -> str | None:
        """Return "sigmoid" or "softmax" if `outputs` are probabilities that need inverting."""
        objective, node = self.spec.objective_name, outputs.grad_fn
        # Stored federations of such a class trained on its probabilities, and must resume so.
        is_unchanged = objective == "multiclass" and outputs.shape[1] > 1 and not self.spec.adapter
        if objective == "regression" or is_unchanged:
            return None
        while node and re.match("View|Squeeze|Reshape|Alias|UnsafeView", node.name()):
            node = node.next_functions[0][0]
        match = node and re.match("Sigmoid|Softmax", node.name())
        return match[0].lower() if match else None

    @cached_property
    def _weighted_layers(self) -> WeightedLayers | None:
        batch, was_training = self.collate(make_sample_graphs(self.spec)), self.training
        run: Callable[[], Tensor] = partial(self.eval(), batch)
        try:
            return find_weighted_layers(self.inner, self.library, batch.inputs["edge_index"], run)
        finally:
            self.train(was_training)

    def _run_weighted(
        self,
        layers: WeightedLayers,
        graphs: Graphs,
        edge_index: np.ndarray,
        edge_weights: Tensor,
        features: Tensor,
    ) -> Tensor:
        graphs, node_count = graphs.with_edges(*edge_index), graphs.node_count
        sources, targets = edge_index.ravel().astype(np.int64), edge_index[::-1].ravel()
        rows = np.repeat(np.arange(node_count), graphs.degrees)
        entries = (rows * node_count + graphs.indices).searchsorted(sources * node_count + targets)
        # An edge that is listed twice has the sum of its weights.
        to_tensor, zeros = partial(torch.as_tensor, device=self.device), edge_weights.new_zeros
        weights = zeros(len(rows)).index_add(0, to_tensor(entries), edge_weights.repeat(2))
        if self.spec.features.kind == "degrees":
            degrees = zeros(node_count).index_add(0, to_tensor(rows), weights)
            features = _encode_soft_degrees(degrees, self.spec.features.width)
        if self.adds_self_loops:
            order = np.insert(np.arange(len(rows)), graphs.indptr[:-1], len(rows))
            weights = torch.cat([weights, weights.new_ones(1)])[order]
        x, blocks = self.input_format.convert_soft_features(self.spec, graphs, features)
        batch = self._build_batch(graphs, x)
        with (
            layers.apply(self.inner, batch.inputs["edge_index"], weights),
            relax_embeddings(self.inner, x, blocks) if blocks else nullcontext(),
        ):
            # The last term gives `features` a gradient of 0 if the module reads only integers.
            return self(batch) + 0 * features.sum()


def _encode_soft_degrees(degrees: Tensor, width: int) -> Tensor:
    """Interpolate between the one-hot rows of the two nearest degrees."""
    degrees = degrees.clamp(max=width - 1)[:, None]
    distances = torch.arange(width, device=degrees.device) - (floor := degrees.detach().floor())
    return (distances == 0).float().lerp((distances == 1).float(), degrees - floor)


def _describe_tensor(tensor: Tensor | None) -> str:
    if tensor is None:
        return "absent"
    dimensions = "".join(f", {size}" for size in tensor.shape[1:]) or ","
    return f"{str(tensor.dtype).removeprefix('torch.')} (n{dimensions})"
