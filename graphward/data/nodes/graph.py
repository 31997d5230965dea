"""The container for node classification."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from scipy import sparse

from graphward.core.errors import GraphwardError, format_suggestion
from graphward.core.text import normalize_text
from graphward.data.dataset import MAX_CLASSES, UNLABELED, Metadata, require_count
from graphward.data.graphs import MAX_NODE_COUNT, describe_edge_changes, pack_edges

_MAX_SUGGESTION_DISTANCE = 10_000  # in rows of the sorted ids
type NodeId = int | str
Scaling = Literal["rows", "none"]


class Split(NamedTuple):
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False)
class NodeGraph(Metadata):
    """An undirected simple graph whose nodes have features and classes.

    Create one with `load_graph` or `NodeGraph.from_arrays`.
    """

    level: ClassVar[str] = "node"

    indptr: np.ndarray
    indices: np.ndarray  # Node v has the neighbors `indices[indptr[v]:indptr[v + 1]]`.
    features: sparse.csr_array
    """float32 and unscaled. The identity matrix if the source has no features."""
    labels: np.ndarray  # Each node's index into `classes`, or -1.
    ids: np.ndarray
    """Each node's id in the source, ascending: integers or str objects. Subgraphs keep them."""
    split: Split | None = None  # The data set's public split, if it has one.
    has_features: bool = True
    feature_names: tuple[str, ...] | None = None

    @classmethod
    def from_arrays(
        cls,
        adjacency: Any,
        features: Any = None,
        labels: Any = None,
        *,
        classes: tuple[str, ...] | None = None,
        name: str = "the graph",
        split: Split | None = None,
    ) -> Self:
        """Create a graph from SciPy or NumPy matrices, which are copied.

        Args:
            adjacency: A square matrix. It is symmetrized; weights and self-loops are dropped.
            features: One row for each node. None gives the identity matrix.
            labels: Each node's integer, name or one-hot row. Negative or empty means unlabeled.
            classes: The class names that integer `labels` index.
            name: The graph's name in messages and reports.
            split: The train, validation and test node indices.

        Raises:
            GraphwardError: The shapes are inconsistent, or a value is invalid.
        """
        adjacency = to_csr(adjacency, "adjacency matrix", name)
        node_count, column_count = adjacency.shape
        if column_count != node_count or not 1 <= node_count <= MAX_NODE_COUNT:
            raise GraphwardError(
                f"The adjacency matrix of {name} is {node_count:,} by {column_count:,}; it must be "
                f"square, with 1 to {MAX_NODE_COUNT:,} nodes."
            )
        if features is None:
            values = sparse.eye_array(node_count, dtype=np.float32, format="csr")
        else:
            values = to_csr(features, "feature matrix", name)
        if values.shape[0] != node_count or not values.shape[1]:
            raise GraphwardError(
                f"{name} has {node_count:,} nodes, but {values.shape[0]:,} rows of "
                f"{values.shape[1]:,} features."
            )
        sources, targets = adjacency.nonzero()
        indptr, indices = pack_edges(sources, targets, node_count)
        notes = describe_edge_changes(sources, targets, len(indices))
        if (adjacency.data != 1).any():
            notes.append("Edge weights were left out.")
        class_indices, classes = _index_labels(labels, classes, node_count, name)
        return cls(
            name=name,
            indptr=indptr,
            indices=indices,
            features=values,
            labels=class_indices,
            classes=classes,
            ids=np.arange(node_count),
            split=split,
            has_features=features is not None,
            notes=tuple(notes),
        )

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """Every array but `ids`, in the order on which stored hashes depend."""
        features = self.features.indptr, self.features.indices, self.features.data
        return self.indptr, self.indices, *features, self.labels, *(self.split or ())

    def hash_content(self) -> str:
        return self._hash_content(None, *self.arrays)

    def collect_column_facts(self, label: str | None) -> dict[str, bool]:
        facts = super().collect_column_facts(label)
        facts["reads_label_column"] |= label == "none" and not self.classes
        return facts

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def edge_count(self) -> int:
        return len(self.indices) // 2

    @property
    def degrees(self) -> np.ndarray:
        return np.diff(self.indptr)

    @property
    def has_text_ids(self) -> bool:
        return self.ids.dtype == object

    @property
    def feature_digest(self) -> str | None:
        """A hash of `feature_names`, or None if there are none."""
        names = "\0".join(self.feature_names or ()).casefold()
        return sha256(names.encode()).hexdigest()[:16] if names else None

    def find(self, ids: Iterable[Any] | NodeId) -> np.ndarray:
        """Return the row of each node id, in the shape of `ids`.

        Args:
            ids: One id or several, as the source writes them. 7 and "7" are the same id.

        Raises:
            GraphwardError: The graph has no node with one of the ids.
        """
        query = np.asarray(ids, None if isinstance(ids, np.ndarray) else object)
        if self.has_text_ids or query.dtype.kind != "i":
            values = (value.item() if hasattr(value, "item") else value for value in query.flat)
            texts = [normalize_text(str(value)) for value in values]
            for text in () if self.has_text_ids else texts:
                if not (text.isdecimal() and len(text) <= 18):
                    raise self._make_unknown_id_error(text)
            query = np.array(texts, object).astype(self.ids.dtype).reshape(query.shape)
        rows = self.ids.searchsorted(query.ravel()).clip(max=len(self) - 1)
        if len(missing := query.ravel()[self.ids[rows] != query.ravel()]):
            raise self._make_unknown_id_error(missing[0])
        return rows.reshape(query.shape)

    def _make_unknown_id_error(self, node: Any) -> GraphwardError:
        first, last = self.ids[[0, -1]].tolist()
        if not self.has_text_ids:
            id_range = f"whose ids run from {first} to {last}"
            return GraphwardError(f"There is no node {node} in {self.name}, {id_range}.")
        row = int(self.ids.searchsorted(node))
        nearby = self.ids[max(0, row - _MAX_SUGGESTION_DISTANCE) : row + _MAX_SUGGESTION_DISTANCE]
        hint = format_suggestion(str(node), nearby) or f" Its ids run from {first!r} to {last!r}."
        return GraphwardError(f"There is no node {node!r} in {self.name}.{hint}")

    def get_neighbors(self, node: int) -> np.ndarray:
        return self.indices[self.indptr[node] : self.indptr[node + 1]]

    def adjacency(self) -> sparse.csr_array:
        """Return a new symmetric matrix of ones."""
        ones = np.ones(len(self.indices), np.float32)
        return sparse.csr_array((ones, self.indices, self.indptr), (len(self),) * 2, copy=True)

    def with_adjacency(self, adjacency: Any) -> Self:
        sources, targets = adjacency.nonzero()
        indptr, indices = pack_edges(sources, targets, len(self))
        return replace(self, indptr=indptr, indices=indices)

    def with_nodes(self, features: sparse.csr_array) -> Self:
        """Append an unlabeled, isolated node for each row of `features`."""
        count, last = features.shape[0], self.ids[-1]
        steps = np.arange(1, count + 1)
        ids = [f"{last}+{step:09}" for step in steps] if self.has_text_ids else last + steps
        return replace(
            self,
            indptr=np.pad(self.indptr, (0, count), "edge"),
            features=sparse.vstack([self.features, features], "csr", np.float32),
            labels=np.pad(self.labels, (0, count), constant_values=UNLABELED),
            ids=np.concatenate([self.ids, np.array(ids, self.ids.dtype)]),
        )

    def subgraph(self, nodes: np.ndarray) -> Self:
        """Return the subgraph induced by `nodes`, in their original order."""
        nodes = np.unique(nodes)
        adjacency = self.adjacency()[nodes][:, nodes].sorted_indices()
        split = self.split and Split(*(np.flatnonzero(np.isin(nodes, rows)) for rows in self.split))
        return replace(
            self,
            indptr=adjacency.indptr.astype(np.int64),
            indices=adjacency.indices.astype(np.int32),
            features=self.features[nodes],
            labels=self.labels[nodes],
            ids=self.ids[nodes],
            split=split,
        )

    def largest_component(self) -> Self:
        from scipy.sparse.csgraph import connected_components

        _, component = connected_components(self.adjacency(), directed=False)
        return self.subgraph(np.flatnonzero(component == np.bincount(component).argmax()))


def select_scaling(features: sparse.csr_array) -> Scaling:
    """Select row normalization for counts and indicators, and none for signed values."""
    return "rows" if features.data.min(initial=0) >= 0 else "none"


def scale_features(features: sparse.csr_array, scaling: Scaling) -> sparse.csr_array:
    if scaling == "none":
        return features
    sums = abs(features).sum(axis=1, dtype=np.float64)
    values = features.data / np.repeat(np.where(sums > 0, sums, 1), np.diff(features.indptr))
    rows = values.astype(np.float32), features.indices, features.indptr
    return sparse.csr_array(rows, features.shape)


def to_csr(values: Any, description: str, name: str) -> sparse.csr_array:
    """Return a validated float32 copy. `description` and `name` describe the matrix in errors."""
    subject = f"The {description} of {name}"
    if sparse.issparse(values):
        require_count(subject, max(values.shape), "rows or columns", MAX_NODE_COUNT)
    try:
        with np.errstate(over="ignore"):
            if isinstance(values, np.ndarray) and values.dtype in (np.float16, object):
                values = values.astype(np.float32)  # SciPy has no such dtype
            matrix = sparse.csr_array(values, dtype=np.float32, copy=True)
        matrix.check_format(full_check=True)  # the kernels trust the indices
    except (TypeError, ValueError, OverflowError) as error:
        raise GraphwardError(f"{subject} is not a matrix of numbers: {error}.") from None
    if matrix.ndim != 2 or not np.isfinite(matrix.data).all():
        raise GraphwardError(f"{subject} must have two axes and only finite values.")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _index_labels(
    labels: Any, classes: tuple[str, ...] | None, node_count: int, name: str
) -> tuple[np.ndarray, tuple[str, ...]]:
    values: np.ndarray = np.full(node_count, UNLABELED) if labels is None else np.asarray(labels)
    if values.ndim == 2 and values.shape[1] > 1 and np.isin(values, (0, 1)).all():
        if values.sum(axis=1).max() > 1:
            raise GraphwardError(f"A node of {name} has several classes; it may have one.")
        classes = classes or tuple(map(str, range(values.shape[1])))
        values = np.where(values.any(axis=1), values.argmax(axis=1), UNLABELED)
    if (shape := values.shape) not in ((node_count,), (node_count, 1)):
        raise GraphwardError(f"{name} has {node_count:,} nodes, but labels of shape {shape}.")
    values = values.ravel()
    if values.dtype.kind in "biuf":
        values = np.nan_to_num(values.astype(float), nan=UNLABELED, posinf=0.5)
        if (values % 1).any():
            raise GraphwardError(f"The labels of {name} must be whole numbers or names.")
        values, labeled_mask = values.astype(np.int64), values >= 0
    else:
        values = np.char.strip(values.astype(str))
        classes, labeled_mask = None, values != ""
    class_indices = np.full(node_count, UNLABELED)
    if classes is None:
        distinct, class_indices[labeled_mask] = np.unique(values[labeled_mask], return_inverse=True)
        classes = tuple(map(str, distinct))
    else:
        class_indices[labeled_mask] = values[labeled_mask]
    require_count(name, len(classes), "classes", MAX_CLASSES)
    if (max_label := class_indices.max()) >= len(classes):
        raise GraphwardError(f"{name} has a label {max_label}, but {len(classes)} class names.")
    return class_indices, classes
