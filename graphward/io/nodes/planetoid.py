"""The raw files of Yang, Cohen and Salakhutdinov (2016): ind.NAME.x, ind.NAME.graph and so on.

Their pickles are read as data: no name in one is ever imported or called.
"""

import io
import pickle
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from graphward.core.errors import GraphwardError
from graphward.data.dataset import require_count
from graphward.data.graphs import MAX_NODE_COUNT
from graphward.data.nodes.graph import NodeGraph, Split
from graphward.io.limits import require_size, wrap_read_errors
from graphward.io.tu.numeric_text import NumericTextFile

SUFFIXES = ("y", "allx", "ally", "tx", "ty", "graph", "test.index")
_VALIDATION_NODES = 500
_MAX_BYTES = 2**32


def find_planetoid_files(directory: Path) -> dict[str, dict[str, Path]]:
    """Return the files in `directory` by data set name and suffix, both in lower case."""
    files: dict[str, dict[str, Path]] = {}
    for file in sorted(directory.glob("[iI][nN][dD].*")):
        for suffix in SUFFIXES:
            if file.name.lower().endswith(f".{suffix}"):
                files.setdefault(file.name.lower()[4 : -len(suffix) - 1], {})[suffix] = file
    return files


def read_planetoid_directory(directory: Path, label: str | None) -> NodeGraph | None:
    files = find_planetoid_files(directory) or find_planetoid_files(directory / "raw")
    if len(files) > 1:
        raise GraphwardError(
            f"{directory} holds {', '.join(files)}; name one, as in {directory}/ind.{min(files)}."
        )
    return read_planetoid(*files.popitem()) if files else None


def read_planetoid(name: str, files: Mapping[str, Path]) -> NodeGraph:
    for suffix in SUFFIXES:
        if suffix not in files:
            raise GraphwardError(f"ind.{name}.{suffix} is missing from the Planetoid files.")
        require_size(files[suffix], files[suffix].stat().st_size, _MAX_BYTES)
    index_file = NumericTextFile(files["test.index"].name, files["test.index"].read_bytes())
    test = index_file.read_integers(1)[:, 0]
    data = {s: load_pickled_data(files[s].name, files[s].read_bytes()) for s in SUFFIXES[:-1]}
    error_types = AttributeError, IndexError, OverflowError, TypeError, ValueError
    with wrap_read_errors(f"The files ind.{name}.* are inconsistent", *error_types):
        return _build_graph(name.capitalize(), data, test, index_file)


def _build_graph(
    name: str, data: dict[str, Any], test: np.ndarray, index_file: NumericTextFile
) -> NodeGraph:
    test_start, neighbors = data["allx"].shape[0], data["graph"]
    if len(test) != data["tx"].shape[0]:
        raise GraphwardError(
            f"{index_file.name} lists {len(test):,} nodes, and there are {data['tx'].shape[0]:,} "
            f"test rows.{index_file.describe_skipped_header()}"
        )
    row_count = test_start + len(test)
    node_count = max(row_count, max(neighbors) + 1)
    require_count(name, node_count, "nodes", MAX_NODE_COUNT)
    is_valid = (test >= test_start) & (test < node_count)
    index_file.require(is_valid, f"expected a node from {test_start} to {node_count - 1}.")
    first_indices = np.unique(test, return_index=True)[1]
    index_file.require(np.isin(np.arange(len(test)), first_indices), "this node is listed twice.")

    sources = np.repeat(list(neighbors), list(map(len, neighbors.values())))
    edges = sources, np.fromiter(chain.from_iterable(neighbors.values()), np.int64)
    adjacency = sparse.coo_array((np.ones(len(sources), bool), edges), (node_count,) * 2).tocsr()
    rows = np.full(node_count, row_count)  # a node in neither file gets the last row, of zeros
    rows[np.concatenate([np.arange(test_start), test])] = np.arange(row_count)
    blocks = [data["allx"], data["tx"], np.zeros((1, data["tx"].shape[1]))]
    features = sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")[rows]
    if (len(data["ally"]), len(data["ty"])) != (test_start, len(test)):
        raise ValueError("labels and features differ in their number of rows")
    labels = np.vstack([data["ally"], data["ty"], np.zeros(data["ty"].shape[1])])[rows]

    train_count = len(data["y"])
    train = np.arange(min(train_count, test_start))
    validation = np.arange(train_count, min(train_count + _VALIDATION_NODES, test_start))
    subsets = [nodes[labels[nodes].any(axis=1)] for nodes in (train, validation, np.sort(test))]
    split = Split(*subsets) if all(map(len, subsets)) else None
    graph = NodeGraph.from_arrays(adjacency, features, labels, name=name, split=split)
    note = f"{node_count - row_count:,} node(s) have no features or label."
    return graph.with_notes(note) if node_count > row_count else graph


class _Record:
    """A stub for a pickled object, which only records its arguments and state."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Matrix(_Record): ...


def _encode_latin1(text: str, _: str = "") -> bytes:
    return text.encode("latin1")


_STUBS: dict[tuple[str, str], Any] = {
    **{("scipy", name): _Matrix for name in ("csr_matrix", "csr_array")},
    **{("numpy", name): _Record for name in ("_reconstruct", "_frombuffer", "dtype")},
    **dict.fromkeys([("numpy", "ndarray"), ("__builtin__", "list"), ("builtins", "list")]),
    ("collections", "defaultdict"): lambda _: {},
    ("_codecs", "encode"): _encode_latin1,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (key := (module.partition(".")[0], name)) not in _STUBS:
            raise pickle.UnpicklingError(f"it names {module[:40]}.{name[:40]}, which is not data")
        return _STUBS[key]


def load_pickled_data(name: str, content: bytes) -> Any:
    """Return a numeric array, a sparse matrix, or built-in containers."""
    # A damaged pickle can raise nearly anything.
    with wrap_read_errors(f"{name} is not a Planetoid file, or is damaged", Exception):
        value = _Unpickler(io.BytesIO(content), encoding="latin1").load()
        if isinstance(value, _Matrix):
            arrays = tuple(_build_array(value.state[key]) for key in ("data", "indices", "indptr"))
            matrix = sparse.csr_array(arrays, value.state["_shape"])
            matrix.check_format(full_check=True)
            return matrix
        return _build_array(value) if isinstance(value, _Record) else value


def _build_array(record: _Record) -> np.ndarray:
    if record.state is None:
        buffer, dtype_record, shape, order = record.arguments
    else:
        _, shape, dtype_record, is_fortran, buffer = record.state
        order = "F" if is_fortran else "C"
    dtype = np.dtype(str(dtype_record.arguments[0])).newbyteorder(dtype_record.state[1])
    if dtype.kind not in "biuf":
        raise ValueError("it holds something other than numbers")
    values = np.frombuffer(_encode_latin1(buffer) if isinstance(buffer, str) else buffer, dtype)
    return values.astype(dtype.newbyteorder("=")).reshape(shape, order=order)
