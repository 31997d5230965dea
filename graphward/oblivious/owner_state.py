"""The graph owner's state file: the graph as the servers have it, and the unsent records."""

import logging
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field
from scipy import sparse

from graphward.core.tensor_files import read_versioned, write_versioned
from graphward.oblivious.layout import NULL_ID, GraphLayout, Id
from graphward.oblivious.node_ids import NodeIds
from graphward.oblivious.records import PlaintextGraph, Record
from graphward.oblivious.store import (
    FORMAT_VERSION,
    READABLE_VERSIONS,
    VersionedState,
    wrap_read_errors,
)

STATE_FILE = "graph.safetensors"
_CSR_FIELDS = ("data", "indices", "indptr")


class PendingChange(BaseModel):
    """A change that the servers may or may not have applied. It is retried until they respond."""

    kind: Literal["graph", "batch", "rebuild"]
    id: Id
    records: int = 0


class OwnerState(VersionedState):
    """The file's header. Field names are stored keys."""

    layout: GraphLayout
    sized_entries: int
    """The length of the sparse edge list when it was last computed from the graph."""
    least_entries: int = 0  # The `entries` option: the minimum length of that list.
    last_change: Id = NULL_ID
    logged: int = 0
    pending: PendingChange | None = None
    queue: list[Record] = Field(default_factory=list)


def write_owner_state(directory: Path, state: OwnerState, graph: PlaintextGraph) -> None:
    arrays = {
        f"{name}.{field}": getattr(getattr(graph, name), field)
        for name in ("adjacency", "features")
        for field in _CSR_FIELDS
    }
    if ids := graph.ids:  # a normalized id has no line break
        names = np.frombuffer("\n".join(ids.names).encode(), np.uint8)
        arrays |= {"ids.names": names, "ids.keys": ids.keys, "ids.tokens": ids.tokens}
    header = state.model_dump(mode="json", exclude={"format_version"})
    write_versioned(directory / STATE_FILE, arrays, header, FORMAT_VERSION, private=True)


def read_owner_state(directory: Path) -> tuple[OwnerState, PlaintextGraph]:
    path, versions, matrices = directory / STATE_FILE, READABLE_VERSIONS, []
    with read_versioned(path, versions, "a graph owner's state") as file, wrap_read_errors(path):
        state, arrays = OwnerState(**file.header, format_version=file.version), file.load_arrays()
        node_count = len(arrays["adjacency.indptr"]) - 1
        for name, width in (("adjacency", node_count), ("features", state.layout.features)):
            csr_arrays = tuple(arrays[f"{name}.{field}"] for field in _CSR_FIELDS)
            matrices.append(sparse.csr_array(csr_arrays, (node_count, width)))
            matrices[-1].check_format(full_check=True)
        ids = None
        if state.layout.has_ids:
            names = tuple(arrays["ids.names"].tobytes().decode().split("\n"))
            ids = NodeIds(names, arrays["ids.keys"], arrays["ids.tokens"])
            if not len(names) == len(ids.tokens) == node_count:
                raise ValueError(f"{len(names)} ids for {node_count} nodes")
        return state, PlaintextGraph(matrices[0], matrices[1], ids)


def open_owner_state(directory: Path) -> tuple[OwnerState, PlaintextGraph] | None:
    """Read the state if there is one, and migrate it to `FORMAT_VERSION` with one atomic write."""
    if not (directory / STATE_FILE).exists():
        return None
    state, graph = read_owner_state(directory)
    if state.format_version == 1:
        logging.getLogger(__name__).warning(
            "Migrating %s from format version 1. Treat every update sent from it so far as "
            "disclosed to both servers: its kind, its nodes, and the degrees of an edge's nodes.",
            directory,
        )
    if state.format_version != FORMAT_VERSION:
        write_owner_state(directory, state, graph)
    return state, graph
