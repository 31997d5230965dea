"""The operations on a DGL or PyG graph that the converters need."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from graphward.core.text import describe_names
from graphward.io import dgl, pyg

NODE_FEATURE_KEYS = ("feat", "x", "features")
_STRUCTURE_FIELDS = {"edge_index", "num_nodes", "batch", "ptr", "_ID"}


class GraphLibrary(Protocol):
    """Implemented by the modules `io.dgl` and `io.pyg`. No method modifies a graph."""

    FEATURE_KEY: str
    LABEL_KEY: str

    def is_graph(self, value: Any) -> bool: ...
    def unbatch_graph(self, graph: Any) -> list[Any]: ...
    def list_fields(self, graph: Any) -> list[str]: ...

    def get_node_data(self, graph: Any) -> Any:
        """Return the mapping that holds the nodes' tensors, or None if it is heterogeneous."""

    def read_edges(self, graph: Any, graph_name: str) -> tuple[int, np.ndarray]:
        """Return the node count and the validated int64 edges, shaped (2, edge count)."""

    def find_edge_features(self, graph: Any) -> tuple[str, Any] | None:
        """Return the entry of `list_fields` that holds edge features, and its tensor."""

    def build_graph(
        self,
        edge_index: Any,
        node_count: int,
        node_data: Any,
        label: Any = None,
        edge_features: Any = None,
        smiles: str | None = None,
    ) -> Any:
        """Return a graph, or with a `label` of shape (1,) or (1, k) one item of a data set."""

    def replace_edges(self, graph: Any, edge_index: Any, map_edge_data: Callable[..., Any]) -> Any:
        """Return a copy with `edge_index`, and `map_edge_data` applied to each edge tensor."""


_LIBRARIES: tuple[GraphLibrary, ...] = (dgl, pyg)


def get_library(value: Any, *, allow_heterogeneous: bool = False) -> GraphLibrary | None:
    library = next((library for library in _LIBRARIES if library.is_graph(value)), None)
    is_allowed = library and (allow_heterogeneous or library.get_node_data(value) is not None)
    return library if is_allowed else None


def describe_unused(fields: Iterable[str], used_keys: Iterable[str | None]) -> list[str]:
    names = sorted(set(fields).difference(_STRUCTURE_FIELDS, used_keys))
    return describe_names("Values that are not used", names)
