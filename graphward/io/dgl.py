"""The `GraphLibrary` for DGL, which is optional, and its file format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, metadata
from pathlib import Path
from traceback import walk_tb
from typing import Any

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.io.arrays import find_key, to_numpy
from graphward.io.limits import require_size

DGL_VERSION = "1.1.3"
FEATURE_KEY, LABEL_KEY = "feat", "label"
_EDGE_FEATURE_KEYS = ("feat", "edge_attr", "attr", "e", "edge_labels", "label", "type")
_MAGIC, _MAX_FILE_BYTES = (0xDD2E4FF046B4A13F).to_bytes(8, "little"), 8 * 1024**3


def get_dgl_version() -> str | None:
    return next((package.version for package in metadata.distributions(name="dgl")), None)


def import_dgl(purpose: str) -> Any:
    """Return `dgl`. `purpose` is the subject of the error message, as in "Reading a.bin"."""
    with wrap_dgl_import_errors(purpose):
        return import_module("dgl")


@contextmanager
def wrap_dgl_import_errors(purpose: str) -> Iterator[None]:
    """Report a failed `import dgl` in the block, or as an error's cause, with the fix."""
    os.environ.setdefault("DGLBACKEND", "pytorch")  # or DGL writes a config to the home directory
    try:
        yield
    except Exception as error:
        if not any(map(_is_dgl_import_error, filter(None, (error, error.__cause__)))):
            raise
        version = get_dgl_version()
        state = f"the installed DGL {version} cannot be imported" if version else "it is missing"
        raise GraphwardError(
            f"{purpose} needs DGL {DGL_VERSION}, and {state}. Run `graphward install-dgl`."
        ) from error


def _is_dgl_import_error(error: BaseException) -> bool:
    if isinstance(error, ModuleNotFoundError) and error.name == "dgl":
        return True
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    return any(frame.f_globals.get("__name__") == "dgl" for frame in frames)


def read_dgl_file(path: Path) -> tuple[list[Any], dict[str, Any]] | None:
    """Return the graphs and labels that `dgl.save_graphs` wrote (no pickle), or else None."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            return None
    require_size(path, path.stat().st_size, _MAX_FILE_BYTES)
    dgl = import_dgl(f"Reading {path}")
    try:
        return tuple(dgl.load_graphs(str(path)))
    except dgl.DGLError, MemoryError:
        raise GraphwardError(f"DGL cannot read {path}, which is damaged or truncated.") from None


def is_graph(value: Any) -> bool:
    return hasattr(type(value), "ndata")


def unbatch_graph(graph: Any) -> list[Any]:
    return list(import_dgl("A DGL batch").unbatch(graph)) if graph.batch_size > 1 else [graph]


def get_node_data(graph: Any) -> Any:
    return graph.ndata if graph.is_homogeneous else None


def list_fields(graph: Any) -> list[str]:
    return [*graph.ndata, *(f"edata[{name}]" for name in graph.edata if name != "_ID")]


def read_edges(graph: Any, graph_name: str) -> tuple[int, np.ndarray]:
    edges = [to_numpy(nodes, f"An edge of {graph_name}") for nodes in graph.edges()]
    return graph.num_nodes(), np.array(edges, np.int64)


def find_edge_features(graph: Any) -> tuple[str, Any] | None:
    key = find_key(graph.edata, _EDGE_FEATURE_KEYS)
    return None if key is None else (f"edata[{key}]", graph.edata[key])


def build_graph(
    edge_index: Any,
    node_count: int,
    node_data: Any,
    label: Any = None,
    edge_features: Any = None,
    smiles: str | None = None,
) -> Any:
    """DGL has no field for `smiles`."""
    graph = import_dgl("to_dgl").graph(tuple(edge_index), num_nodes=node_count)
    graph.ndata.update(node_data)
    if edge_features is not None:
        graph.edata[FEATURE_KEY] = edge_features
    return graph if label is None else (graph, label[0])


def replace_edges(graph: Any, edge_index: Any, map_edge_data: Any) -> Any:
    options = {"num_nodes": graph.num_nodes(), "idtype": graph.idtype, "device": graph.device}
    copy = import_dgl("A DGL graph").graph(tuple(edge_index), **options)
    copy.ndata.update({name: values.clone() for name, values in graph.ndata.items()})
    copy.edata.update({name: map_edge_data(values) for name, values in graph.edata.items()})
    return copy
