"""The adapter from a user's DGL or PyG module to a `NodeModel`.

Its receptive field and its normalization are unknown, so it always runs on a whole graph.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from graphward.core.errors import GraphwardError
from graphward.core.plugins import Plugin
from graphward.core.rng import make_rng
from graphward.data.dataset import Dataset
from graphward.data.nodes.examples import Nodes
from graphward.data.nodes.graph import NodeGraph, scale_features
from graphward.data.nodes.schema import NodeSchema
from graphward.models.adapters import construction, weights
from graphward.models.adapters.node_locality import make_sample_graph, measure_locality
from graphward.models.adapters.options import AdapterOptions
from graphward.models.adapters.wrapper import ModuleWrapper
from graphward.models.node.base import NodeModel
from graphward.models.node.locality import Locality, TriggeredNodes
from graphward.models.node.spec import NodeSpec
from graphward.models.node.subgraph import scale_dense_features
from graphward.models.shapes import CUSTOM_WIDTH

_DGL_NODE_KEYS = ("feat", "x", "attr", "h")
_MAX_CACHED_EDGES, _MIN_PROBABILITY = 5_000_000, 1e-7
type Inputs = dict[str, Any]  # The argument of `ForwardBinding.call`.

# A client trains on the same graph in every round.
_inputs_cache = WeakKeyDictionary[NodeGraph, tuple[object, Inputs]]()


@dataclass(frozen=True, eq=False)
class CustomNodeBatch:
    passes: Sequence[tuple[Callable[[], Inputs], Tensor]]
    """For each forward pass, a function that returns its inputs, and the rows to keep."""
    labels: Tensor
    order: Tensor | None = None  # Each example's index among the kept rows, if they are permuted.


class CustomNodeClassifier(ModuleWrapper, NodeModel):
    """Wraps the user's module, `inner`, which must accept a graph of any size."""

    def __init__(self, spec: NodeSpec, seed: int = 0) -> None:
        super().__init__()
        self.spec = spec
        with self._build_inner(spec, _get_sizes(spec), seed):
            _disable_graph_caches(self.inner)
            self._run_smoke_test()
        construction.verify_code(spec, self.identity)

    @property
    def identity(self) -> str:
        return construction.compute_identity(self._name, self.inner)

    @property
    def locality(self) -> Locality:
        return get_locality(self.spec)

    def use_rng(self, rng: np.random.Generator) -> Any:
        return (
            construction.seed_torch(rng, self.device) if any(self._is_stochastic) else nullcontext()
        )

    def get_member(self, index: int) -> Self:
        return self

    def collate(self, nodes: Nodes) -> CustomNodeBatch:
        to_tensor = partial(torch.tensor, device=self.device)
        if not isinstance(nodes, TriggeredNodes):
            cache_key = self.spec, self.device
            cached_key, inputs = _inputs_cache.get(nodes.graph, (None, {}))
            if cached_key != cache_key:
                inputs = self._build_inputs(nodes.graph, self._encode_features(nodes.graph))
                _inputs_cache[nodes.graph] = cache_key, inputs
            return CustomNodeBatch(
                [(lambda: inputs, to_tensor(nodes.rows))], to_tensor(nodes.labels)
            )
        indices, groups = zip(*self.locality.isolate(nodes.originals), strict=True)
        # Every group's features are a prefix of those of the largest.
        largest = max(groups, key=len)
        x = self._encode_features(nodes.attach(largest.graph, largest.rows))

        def build_inputs(group: Nodes) -> Inputs:
            graph = nodes.attach(group.graph, group.rows)
            return self._build_inputs(graph, x[: len(graph)])

        is_small = (len(groups) - 1) * len(largest.graph.indices) <= _MAX_CACHED_EDGES
        build = cache(build_inputs) if is_small else build_inputs
        passes = [(partial(build, group), to_tensor(group.rows)) for group in groups]
        order = to_tensor(np.concatenate(indices).argsort())
        return CustomNodeBatch(passes, to_tensor(nodes.labels), order)

    def forward(self, batch: CustomNodeBatch) -> Tensor:
        logits = torch.cat([self._compute_logits(build())[rows] for build, rows in batch.passes])
        return logits if batch.order is None else logits[batch.order]

    def forward_graph(self, graph: NodeGraph, appended_features: Tensor | None = None) -> Tensor:
        """Return the logits of all nodes of `graph`, with gradients.

        `appended_features` replaces the unscaled features of the last nodes, such as a trigger's.
        """
        x = self._encode_features(graph)
        if appended_features is not None:
            rows = scale_dense_features(appended_features, self.spec.scaling)
            x = torch.cat([x[: len(x) - len(rows)], rows])
        return self._compute_logits(self._build_inputs(graph, x))

    def compute_member_logits(self, graph: NodeGraph, nodes: np.ndarray) -> np.ndarray:
        if self.training:
            self.eval()
        with torch.no_grad():
            return self.forward_graph(graph).numpy(force=True)[None, nodes]

    def _encode_features(self, graph: NodeGraph) -> Tensor:
        features = scale_features(self.spec.align_features(graph).features, self.spec.scaling)
        return torch.as_tensor(features.toarray(), device=self.device)

    def _build_inputs(self, graph: NodeGraph, x: Tensor) -> Inputs:
        nodes = np.arange(len(graph))
        edges = np.stack([graph.indices, nodes.repeat(graph.degrees)])
        if self.adds_self_loops:
            edges = np.hstack([edges, [nodes, nodes]])
        edge_index = torch.as_tensor(edges, device=x.device)
        inputs: Inputs = {"x": x, "edge_index": edge_index}
        if self.library == "dgl":
            inputs["graph"] = self._build_dgl_graph(edge_index, len(graph))
        if "edge_weight" in self.binding.required_roles:
            inputs["edge_weight"] = x.new_ones(edges.shape[1])
        if "batch" in self.binding.required_roles:
            inputs["batch"] = edge_index.new_zeros(len(graph))
        return inputs

    def _compute_logits(self, inputs: Inputs) -> Tensor:
        if self._mutates_inputs:
            inputs = inputs | {k: v.clone() for k, v in inputs.items() if isinstance(v, Tensor)}
        # A module may apply dropout in evaluation mode too; its outputs must still be repeatable.
        needs_seed = not self.training and self._is_stochastic[False]
        with self.use_rng(make_rng(0, "evaluation")) if needs_seed else nullcontext():
            outputs = self._call_module(inputs)
        if (activation := self._activations[self.training]) == "Sigmoid":
            outputs = outputs.logit(_MIN_PROBABILITY)
        elif activation == "Softmax":
            outputs = outputs.clamp(min=_MIN_PROBABILITY).log()
        return nn.functional.pad(outputs, (1, 0)) if outputs.shape[1] == 1 else outputs

    def _call_module(self, inputs: Inputs) -> Tensor:
        """Return the module's own outputs, with one row per node."""
        node_count, class_count = len(inputs["x"]), len(self.spec.classes)
        if self.library == "dgl":
            inputs = inputs | {"graph": inputs["graph"].local_var()}
            inputs["graph"].ndata.update(dict.fromkeys(_DGL_NODE_KEYS, inputs["x"]))
        outputs = self._call_inner(inputs)
        shapes: list[tuple[int, ...]] = [(node_count, class_count)]
        if class_count == 2:
            shapes += [(node_count,), (node_count, 1)]
        items = outputs if isinstance(outputs, tuple | list) else [outputs]  # (logits, embedding)
        matches = [item for item in items if isinstance(item, Tensor) and item.shape in shapes]
        if len(matches) != 1:
            shape = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            raise GraphwardError(
                f"{self._name} returns {shape} for {node_count:,} nodes; it must return a row of "
                f"{class_count} logits or log-probabilities for each."
            )
        return matches[0].reshape(node_count, -1).float()

    @torch.enable_grad()
    def _run_smoke_test(self) -> None:
        """Initialize lazy layers, and record how the module behaves in each mode."""
        # Both lists are indexed by `training`.
        self._is_stochastic: list[bool] = []
        self._activations: list[str | None] = []
        self._mutates_inputs = False
        self.eval()._run_sample(path_length=8)
        saved_buffers = [buffer.clone() for buffer in self.buffers()]
        for mode in (False, True):
            rng_state = torch.get_rng_state()
            # A smaller graph, on which a module fails if it has stored the edges of the first.
            outputs = self.train(mode)._run_sample(path_length=4)
            self._is_stochastic.append(not torch.equal(rng_state, torch.get_rng_state()))
            self._activations.append(_detect_activation(outputs))
        for buffer, value in zip(self.buffers(), saved_buffers, strict=True):
            buffer.data.copy_(value)

    def _run_sample(self, path_length: int) -> Tensor:
        graph = make_sample_graph(self.spec.features, path_length)
        inputs = self._build_inputs(graph, self._encode_features(graph))
        try:
            outputs = self._call_module(inputs)
        except GraphwardError as error:
            raise GraphwardError(
                f"{str(error).rstrip('.')}. It was tried on a graph of {len(graph)} nodes with "
                f"{self.spec.features:,} float32 features, since it must accept any graph."
            ) from error
        self._mutates_inputs |= any(getattr(value, "_version", 0) for value in inputs.values())
        return outputs


def resolve_node_spec(spec: NodeSpec, code: Plugin | str) -> NodeSpec:
    """Return `spec` with the class `code`, which is instantiated and tested."""
    spec = spec.with_code(construction.load_code(code) if isinstance(code, str) else code)
    return spec.model_copy(update={"custom": CustomNodeClassifier(spec).identity})


@lru_cache(maxsize=16)
def get_locality(spec: NodeSpec) -> Locality:
    """Return the locality of the class of `spec`, which does not depend on trained weights."""
    model, rng = CustomNodeClassifier(spec), make_rng(0, "locality")
    with torch.no_grad():  # a layer that is initialized to zero would have no effect
        for parameter in model.parameters():
            parameter.add_(parameter.new_tensor(rng.normal(0, 0.1, parameter.shape)))
    return measure_locality(model)


def wrap_foreign_module(
    state: weights.State, source: object, code: Plugin, schema: NodeSchema, dataset: Dataset | None
) -> CustomNodeClassifier:
    """Return the class `code` with the weights `state`. It receives the features unscaled."""
    fields = schema.model_dump(include={"classes", "feature_digest", "feature_names"})
    fields |= {"layer": "custom", "width": CUSTOM_WIDTH, "scaling": "none"}
    spec = NodeSpec(**fields, features=schema.features.width)
    sizes = _get_sizes(spec)
    arguments = weights.infer_arguments(code, sizes, state, source)
    options = AdapterOptions(arguments=tuple(arguments.items()))
    try:
        spec = resolve_node_spec(spec.model_copy(update={"adapter": options}), code)
    except GraphwardError:
        # A tensor's name says more than the failure of a matrix product.
        roles = construction.get_parameter_roles(code).items()
        arguments |= {name: sizes[role] for name, role in roles if role in ("features", "classes")}
        with construction.seed_torch(make_rng(0, "weights")):
            shapes = weights.get_shapes(construction.build_module(code, sizes, arguments))
        name = f"{code.name} with {spec.features:,} features and {len(spec.classes)} classes"
        weights.require_shapes(shapes, state, source, name)
        raise
    model = CustomNodeClassifier(spec)
    weights.load_state(model.inner, state, source)
    return model


def _get_sizes(spec: NodeSpec) -> dict[str, int]:
    sizes = {"features": spec.features, "classes": len(spec.classes)}
    return sizes | {"width": spec.width, "depth": spec.depth}


def _disable_graph_caches(module: nn.Module) -> None:
    """Undo `cached=True`, under which a layer would ignore every graph but its first."""
    for layer in module.modules():
        for name in ("cached", "_cached"):
            if vars(layer).get(name) is True:
                vars(layer)[name] = False


def _detect_activation(outputs: Tensor) -> str | None:
    """Return "Softmax", or "Sigmoid" for a single column, if `outputs` are probabilities."""
    node: Any = outputs.grad_fn
    while node and re.match("View|Squeeze|Reshape|Alias|UnsafeView", node.name()):
        node = node.next_functions[0][0]
    activation = "Sigmoid" if outputs.shape[1] == 1 else "Softmax"
    return activation if node and node.name().startswith(activation) else None
