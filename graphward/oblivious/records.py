"""The owner's plaintext graph, its masked upload, and its edits as secret-shared batches."""

import re
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, log2
from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy import sparse

from graphward.core.errors import GraphwardError
from graphward.data.nodes.graph import Scaling, scale_features
from graphward.oblivious import encoding
from graphward.oblivious.edits import NEW_NODE, Edit
from graphward.oblivious.engines import Seeds, mask_structure
from graphward.oblivious.fss import dpf, share
from graphward.oblivious.fss.randomness import SeededMatrix
from graphward.oblivious.layout import Arrays, GraphLayout, Groups
from graphward.oblivious.limits import DEFAULT_RANGE, FEATURE_BITS, MAX_BITS, SCALE_COLUMNS
from graphward.oblivious.node_ids import NodeIds, normalize_id


class Record(BaseModel):
    """The one representation of every kind of edit. With the defaults it is a no-op."""

    u: int = 0
    v: int = 0
    sign: int = 0  # Added to the adjacency entries of u and v.
    features: dict[int, float] | None = None
    """The new feature row of u. If u is the first unused node, this creates it."""
    node_id: str | None = None  # The id of a created node, if the graph has ids.


@dataclass(frozen=True, eq=False)
class PlaintextGraph:
    adjacency: sparse.csr_array
    features: sparse.csr_array  # Before scaling.
    ids: NodeIds | None = None  # None if nodes are addressed by row.

    def __len__(self) -> int:
        return int(self.adjacency.shape[0])

    def get_node_ids(self, rows: Iterable[int]) -> list[int | str]:
        """Return the values by which queries and edits address `rows`."""
        return [self.ids.names[row] if self.ids else int(row) for row in rows]

    def has_edge(self, u: int, v: int) -> bool:
        return max(u, v) < len(self) and bool(self.adjacency[u, v])

    def get_degrees(self, capacity: int) -> np.ndarray:
        """Return `capacity` degrees, with -1 for the unused nodes."""
        return np.pad(np.diff(self.adjacency.indptr), (0, capacity - len(self)), constant_values=-1)

    def compute_required_range(self, scaling: Scaling) -> int:
        """Return the bits by which the two aggregations can amplify weights of magnitude 1."""
        d = np.diff(self.adjacency.indptr) + 1.0
        magnitudes = abs(scale_features(self.features, scaling)).astype(np.float64)
        # Rounding at most doubles a small feature, and adds at most `max_error` to any other.
        max_error = 2.0 ** (MAX_BITS - DEFAULT_RANGE - FEATURE_BITS - 1)
        magnitudes.data += np.minimum(magnitudes.data, max_error)
        scaled = magnitudes.sum(axis=1) / np.sqrt(d)
        first = np.maximum(self.adjacency @ scaled + scaled, np.sqrt(d))
        second = self.adjacency @ (first / d) + first / d
        bound = encoding.ROUNDING_MARGIN * max(first.max(), second.max())
        return max(DEFAULT_RANGE, ceil(log2(bound)))

    def validate_range(self, layout: GraphLayout) -> None:
        if (bits := self.compute_required_range(layout.scaling)) > layout.range:
            hint = f"publish with --range {bits}" if bits <= MAX_BITS else "scale the features down"
            raise GraphwardError(
                f"These features and degrees could overflow with --range {layout.range}; {hint}."
            )

    def apply_records(self, records: Sequence[Record]) -> Self:
        if not records:
            return self
        rows = {record.u: record.features for record in records if record.features is not None}
        size = max(len(self), max(rows, default=0) + 1)
        u, v, signs = np.array([(r.u, r.v, r.sign) for r in records], np.int32).T
        delta = sparse.csr_array((signs, (u, v)), (size, size), np.float32)
        adjacency = _resize_matrix(self.adjacency, (size, size)) + (delta + delta.T).tocsr()
        features = _resize_matrix(self.features, (size, self.features.shape[1]))
        if rows:
            order = np.arange(size)
            order[list(rows)] = size + np.arange(len(rows))
            new_rows = _build_matrix(rows.values(), features.shape[1])
            features = sparse.vstack([features, new_rows], format="csr")[order]
        names = [record.node_id for record in records if record.node_id is not None]
        return type(self)(adjacency, features, self.ids and self.ids.append_names(names))

    def make_records(self, edits: Iterable[Edit], capacity: int) -> list[Record]:
        """Validate each edit against the graph after the preceding ones, and convert it."""
        records, size, edited_edges = [], len(self), dict[frozenset[int], bool]()
        rows = ChainMap({}, self.ids.rows) if self.ids else None
        for edit in edits:
            last_added = size - 1 if size > len(self) else None
            nodes = [_find_row(node, rows, size, last_added) for node in edit.nodes]
            if len(nodes) == 2:
                (u, v), adds = nodes, edit.kind == "add-edge"
                if u == v or edited_edges.get(frozenset(nodes), self.has_edge(u, v)) == adds:
                    state = "is a self-loop" if u == v else "exists" if adds else "does not exist"
                    endpoints = " ".join(map(repr, edit.nodes))
                    raise GraphwardError(f"Cannot {edit.kind} {endpoints}: that edge {state}.")
                edited_edges[frozenset(nodes)] = adds
                records.append(Record(u=u, v=v, sign=1 if adds else -1))
                continue
            if any(not 0 <= column < self.features.shape[1] for column in edit.features):
                raise GraphwardError(f"Feature indices must be 0 to {self.features.shape[1] - 1}.")
            if not nodes and size == capacity:
                raise GraphwardError(
                    f"The graph is at its capacity of {capacity:,} nodes; publish it again with "
                    "a larger --capacity."
                )
            name = None if nodes else _validate_new_id(edit.node_id, rows)
            if name and rows is not None:
                rows[name] = size
            row = nodes[0] if nodes else size
            records.append(Record(u=row, features=edit.features, node_id=name))
            size += not nodes
        return records

    def make_uploads(
        self, layout: GraphLayout, feature_seeds: Seeds, structure_seeds: Seeds
    ) -> list[Groups]:
        """Return each server's arrays. An owner only encodes and masks; it runs no inference."""
        shape, ring = (layout.nodes, layout.features), layout.feature_ring
        masked = SeededMatrix(feature_seeds, "features", shape, ring)[:]
        features = scale_features(self.features, layout.scaling).tocoo()
        masked[features.coords] += encoding.encode_features(features.data, layout).astype(ring)
        shares = share(encoding.encode_scales(self.get_degrees(layout.nodes), layout))
        return [
            groups | {"features": {"features": masked}, "nodes": {"scales": scales}}
            for groups, scales in zip(
                self.make_rebuild(layout, structure_seeds), shares, strict=True
            )
        ]

    def make_rebuild(self, layout: GraphLayout, structure_seeds: Seeds) -> list[Groups]:
        """Return each server's arrays that replace the structure, the id index and their logs."""
        groups = {"structure": mask_structure(self.adjacency, layout, structure_seeds)}
        if not self.ids:
            return [groups] * 2
        return [groups | {"ids": table} for table in self.ids.make_tables(layout)]

    def share_batch(self, records: Sequence[Record], layout: GraphLayout) -> list[Arrays]:
        """Return each server's arrays for `records`, padded with no-ops to the batch size."""
        records = [*records, *[Record()] * (layout.batch - len(records))]
        degrees, rows = self.get_degrees(layout.nodes), dict[int, np.ndarray]()
        payloads = np.zeros((2, layout.batch, 1 + SCALE_COLUMNS), np.int64)
        deltas = np.zeros((layout.batch, layout.features), np.int64)

        def encode_row(row: sparse.csr_array) -> np.ndarray:
            scaled = scale_features(row, layout.scaling)
            return encoding.encode_features(scaled.toarray()[0], layout)

        for index, record in enumerate(records):
            for endpoint, node in enumerate((record.u, record.v)):
                old_degree = degrees[node]
                degrees[node] = max(old_degree, 0) + record.sign
                scales = encoding.encode_scales(np.array([old_degree, degrees[node]]), layout)
                payloads[endpoint, index] = record.sign if endpoint else 1, *(scales[1] - scales[0])
            if record.features is not None:
                if record.u not in rows and record.u < len(self):
                    rows[record.u] = encode_row(self.features[[record.u]])
                row = encode_row(_build_matrix([record.features], layout.features))
                deltas[index], rows[record.u] = row - rows.get(record.u, 0), row
        points = np.array([record.u for record in records] + [record.v for record in records])
        bits = dpf.count_input_bits(layout.nodes)
        key_pair = dpf.point_keys(points, payloads.reshape(len(points), -1), bits)
        return [
            {"roots": k.roots, "words": k.correction_words, "last": k.leaf_corrections}
            | {"features": features}
            for k, features in zip(key_pair, share(deltas), strict=True)
        ]


def _find_row(
    node: int | str, rows: Mapping[str, int] | None, size: int, last_added: int | None
) -> int:
    """Return the row of `node`: an id if `rows` maps the graph's ids, and otherwise an index."""
    name = normalize_id(node)
    if rows is not None and name in rows:
        return rows[name]
    if name.lower() == NEW_NODE:
        if last_added is None:
            raise GraphwardError(f"{NEW_NODE!r} requires an earlier add-node in this update.")
        return last_added
    integer = re.fullmatch(r"([+-]?\d{1,100})(\.00?)?", name)  # a spreadsheet writes 17 as 17.0
    if rows is not None:
        if integer and integer[1] in rows:
            return rows[integer[1]]
        raise GraphwardError(f"There is no node with the id {name[:60]!r}.")
    if not integer:
        raise GraphwardError(f"{name[:60]!r} is not a node index, and the graph has no ids.")
    if not 0 <= (row := int(integer[1])) < size:
        raise GraphwardError(f"There is no node {row}; the graph has 0 to {size - 1}.")
    return row


def _validate_new_id(node_id: str | None, rows: Mapping[str, int] | None) -> str | None:
    if rows is None:
        if node_id is not None:
            raise GraphwardError(f"The graph has no ids; omit id={node_id[:60]!r} from add-node.")
        return None
    if not (name := normalize_id(node_id or "")) or not name.isprintable():
        raise GraphwardError("The graph has node ids, so add-node requires a printable id=ID.")
    if name in rows:
        raise GraphwardError(f"Cannot add-node {name[:60]!r}: a node has that id.")
    return name


def _resize_matrix(matrix: sparse.csr_array, shape: tuple[int, int]) -> sparse.csr_array:
    indptr = np.pad(matrix.indptr, (0, shape[0] - matrix.shape[0]), mode="edge")
    return sparse.csr_array((matrix.data, matrix.indices, indptr), shape)


def _build_matrix(rows: Iterable[dict[int, float]], width: int) -> sparse.csr_array:
    items = [sorted(row.items()) for row in rows]
    columns, values = np.array([pair for row in items for pair in row]).reshape(-1, 2).T
    indptr = np.cumsum([0, *map(len, items)], dtype=np.int32)
    arrays = values.astype(np.float32), columns.astype(np.int32), indptr
    return sparse.csr_array(arrays, (len(items), width))
