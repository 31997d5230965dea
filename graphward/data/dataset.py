"""A set of examples with its metadata."""

from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.data.examples import Examples, hash_arrays
from graphward.data.graphs import Graphs
from graphward.data.labels import get_class_index

ObjectiveName = Literal["multiclass", "multilabel", "regression"]
MAX_CLASSES = 1000
UNLABELED = -1
_MAX_SKIPPED_IN_NOTE = 3


class OneGraphError(GraphwardError):
    def __init__(self, source: object) -> None:
        super().__init__(
            f"{source} is one graph, and this command classifies many. Edge and node tables need "
            "a column graph_id for that; `graphward train` classifies the nodes of one graph."
        )


def require_one_graph(name: str, graph_count: int) -> None:
    if graph_count != 1:
        raise GraphwardError(
            f"{name} holds {graph_count:,} graphs, and this command classifies the nodes of one."
        )


def require_count(name: object, count: int, unit: str, limit: int, hint: str = "") -> None:
    if count > limit:
        raise GraphwardError(f"{name} has {count:,} {unit}; the limit is {limit:,} {unit}.{hint}")


class ColumnSelection(NamedTuple):
    label: str | None = None
    smiles: str | None = None
    client: str | None = None
    labelled: bool = True  # whether to skip graphs that have no class
    objective: str = "auto"
    split: str | None = None


def get_unlabeled_mask(labels: np.ndarray) -> np.ndarray:
    """Return True for each example that has no class, or no value in any target column."""
    return np.asarray(labels == UNLABELED if labels.ndim == 1 else np.isnan(labels).all(axis=1))


def format_skipped_note(skipped: tuple[str, ...]) -> tuple[str, ...]:
    hint = "; `graphward inspect` lists all" if len(skipped) > _MAX_SKIPPED_IN_NOTE else ""
    entries = "; ".join(skipped[:_MAX_SKIPPED_IN_NOTE])
    return (f"{len(skipped):,} row(s) were skipped: {entries}{hint}.",) if skipped else ()


@dataclass(frozen=True, kw_only=True, eq=False)
class Metadata:
    level: ClassVar[str]

    name: str
    classes: tuple[str, ...]
    """The class names as the source writes them, into which labels are indices. For multi-label
    classification and regression, the names of the target columns."""
    objective: ObjectiveName = "multiclass"
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    columns: dict[str, str] = field(default_factory=dict)
    """The name of the column that was read for each role, such as "label"."""
    skipped: tuple[str, ...] = ()  # Each omitted row, with the reason.

    def with_notes(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def get_class_index(self, label: str) -> int:
        return get_class_index(self.classes, label, self.name)

    def collect_column_facts(self, label: str | None) -> dict[str, bool]:
        """Return whether the reader used each column option, for applicability checks."""
        return {
            "reads_label_column": "label" in self.columns,
            "reads_smiles_column": "SMILES" in self.columns,
            "reads_split_column": "split" in self.columns,
        }

    def hash_edge_features(self) -> str | None:
        """Hash the source of the edge features, or return None if there is none."""
        return None

    def _hash_content(self, sites: tuple[str, ...] | None, *arrays: np.ndarray | None) -> str:
        digest = sha256(repr((tuple(map(str, self.classes)), sites)).encode())
        for array in arrays:
            digest.update(repr(None if array is None else array.shape).encode())
            if array is not None:
                # SciPy chooses the width of an index array by its history, not by its content.
                dtype = None if array.dtype.kind == "f" else "<i8"
                digest.update(np.ascontiguousarray(array, dtype))
        return digest.hexdigest()


@dataclass(frozen=True, kw_only=True)
class Dataset(Metadata):
    """A set of graphs, as `load_dataset` returns it."""

    level: ClassVar[str] = "graph"

    graphs: Graphs
    ids: tuple[str, ...] | None = None
    """Each graph's id, name or line in the source. None numbers them from 1."""
    smiles: tuple[str, ...] | None = None
    sites: tuple[str, ...] | None = None  # Each graph's value in --client-column.
    attribute_names: tuple[str, ...] | None = None
    node_label_name: str | None = None
    integer_shape: tuple[int, ...] | None = None
    """If the source stores node attributes as integers, their shape per node: () or (width,)."""
    test_mask: np.ndarray | None = None
    """True for each graph in the source's test set, if it defines one."""
    validation_mask: np.ndarray | None = None
    """True for each validation graph. If this is set, every party follows the source's split."""
    edge_feature_names: tuple[str, ...] | None = None
    """The name of each column of `graphs.edge_features`, if the source has names."""
    source_hash: str | None = None
    """The result of `hash_content` before features were computed from `smiles`."""

    def take(self, indices: np.ndarray) -> Self:
        def gather(values: tuple[str, ...] | None) -> tuple[str, ...] | None:
            return values and tuple(map(values.__getitem__, indices.tolist()))

        return replace(
            self,
            graphs=self.graphs.take(indices),
            ids=gather(self.ids) or tuple(map(str, (indices + 1).tolist())),
            smiles=gather(self.smiles),
            sites=gather(self.sites),
            test_mask=None if self.test_mask is None else self.test_mask[indices],
            validation_mask=None if self.validation_mask is None else self.validation_mask[indices],
            source_hash=None,
        )

    def get_client_shard(self, indices: np.ndarray, test_indices: np.ndarray) -> Self:
        """Return the data of the client that owns `indices`. It has no test example's label."""
        return replace(self.take(indices), validation_mask=None)

    def get_test_shard(self, test_indices: np.ndarray) -> Self:
        """Return the server's data. It has only the test examples' labels."""
        return replace(self.take(test_indices), validation_mask=None)

    def select_examples(self, *, test: bool) -> Examples:
        """Return the examples that a party holding this data tests or trains on."""
        mask = ~get_unlabeled_mask(self.graphs.labels) | (self.objective == "multiclass")
        if self.validation_mask is not None and self.test_mask is not None:
            mask &= self.test_mask if test else ~(self.test_mask | self.validation_mask)
        return self.graphs if mask.all() else self.graphs.take(np.flatnonzero(mask))

    def prefers_ogb_features(self, *, reads_edges: bool) -> bool:
        """Return whether `--features auto` means ogb, for a model that reads edges or not."""
        return (reads_edges or self.objective != "multiclass") and self.graphs.smiles is not None

    def select_validation_examples(self) -> Examples | None:
        """Return the source's validation examples, or None if it has none."""
        if self.validation_mask is None:
            return None
        indices = np.flatnonzero(self.validation_mask & ~get_unlabeled_mask(self.graphs.labels))
        return self.graphs.take(indices) if len(indices) else None

    def hash_content(self) -> str:
        """Hash the parsed content, so that the file's path, format and newlines do not count."""
        if self.source_hash:
            return self.source_hash
        digest = self._hash_content(self.sites, *self.graphs.arrays, self.test_mask)
        if self.objective == "multiclass" and self.validation_mask is None:
            return digest
        prefix = f"{digest} {self.objective} {self.hash_edge_features()}"
        return hash_arrays(prefix, [self.validation_mask])

    def hash_edge_features(self) -> str | None:
        if self.smiles is not None:  # from which ogb features follow
            return hash_arrays("\n".join(self.smiles), [])
        features = getattr(self.graphs, "edge_features", None)  # `Nodes` have no such field
        return None if features is None else hash_arrays("", [features])

    def drop_graphs(self, mask_by_reason: dict[str, np.ndarray]) -> Self:
        """Remove the graphs in any mask, and add each to `skipped` with its first reason."""
        reasons = {
            int(index): reason
            for reason, mask in reversed(mask_by_reason.items())
            for index in np.flatnonzero(mask)
        }
        ids = self.ids or range(1, len(self.graphs) + 1)
        skipped = (*self.skipped, *(f"graph {ids[i]}: {reasons[i]}" for i in sorted(reasons)))
        note = format_skipped_note(skipped)
        if len(reasons) == len(self.graphs):
            raise GraphwardError(f"{self.name} has no usable graph. {''.join(note)}")
        if not skipped:
            return self
        remaining = self.take(np.setdiff1d(np.arange(len(self.graphs)), list(reasons)))
        return replace(remaining, skipped=skipped, notes=(*note, *self.notes))
