"""The graph owner, which publishes the graph and sends every update."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Any, Literal

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.data.nodes.graph import NodeGraph, Scaling, select_scaling
from graphward.oblivious import engines, owner_state
from graphward.oblivious.connection import Addresses, Connection
from graphward.oblivious.edits import MAX_EDITS, parse_edit
from graphward.oblivious.fss.randomness import derive_permutation, generate_seed
from graphward.oblivious.layout import NULL_ID, GraphLayout, generate_id
from graphward.oblivious.limits import DEFAULT_BATCH, DEFAULT_LOG, DEFAULT_RANGE, Engine
from graphward.oblivious.messages import Change, CommitResult
from graphward.oblivious.node_ids import NodeIds, normalize_id
from graphward.oblivious.owner_state import OwnerState, PendingChange
from graphward.oblivious.records import PlaintextGraph
from graphward.oblivious.store import lock_private_directory
from graphward.transport.keys import GRAPH_OWNER

type GraphSource = str | os.PathLike[str] | NodeGraph
_DEFAULTS = {"engine": "sparse", "batch": DEFAULT_BATCH, "log": DEFAULT_LOG, "range": DEFAULT_RANGE}
_SPARE_NODE_FRACTION, _MAX_ENTRY_GROWTH = 0.02, 1.125


def _round_up_size(count: float) -> int:
    """Round up to six significant bits, and to a multiple of 64."""
    step = max(64, 1 << max(0, int(count).bit_length() - 6))
    return -(-int(count) // step) * step


def get_default_capacity(node_count: int) -> int:
    return _round_up_size(node_count + max(32, _SPARE_NODE_FRACTION * node_count))


def _count_entries(graph: PlaintextGraph, capacity: int, minimum: int) -> int:
    return max(minimum, _round_up_size(engines.count_required_entries(graph.adjacency, capacity)))


def _index_node_ids(graph: NodeGraph) -> PlaintextGraph:
    """Return `graph` in a secret random order, because a client learns the row of its node."""
    order = derive_permutation(generate_seed(), "rows", len(graph))
    names = list(map(normalize_id, graph.ids[order].tolist()))
    if len(set(names)) < len(names):
        raise GraphwardError(
            f"Two node ids of {graph.name} differ only in white space or Unicode normalization; "
            "rename one, or publish with --by-row."
        )
    adjacency = graph.adjacency()[order][:, order].sorted_indices()
    return PlaintextGraph(adjacency, graph.features[order], NodeIds.from_names(names))


@dataclass(frozen=True, kw_only=True)
class UpdateResult:
    new_nodes: list[int | str]  # The ids of the added nodes, or the rows assigned to them.
    applied: int
    waiting: int
    """The number of queued changes that did not fit the batch. The next update sends them first."""
    receipt: CommitResult


class GraphOwner(Connection):
    """Publishes a graph to the two servers, and updates it.

    Args:
        servers: The addresses of party 0 and party 1, as a pair or a comma-separated string.
        dealer: The dealer's address.
        credentials: The `graph-owner` directory from `graphward keys --oblivious`.
        state: A private directory, which has the only plaintext copy of the updated graph.

    Raises:
        GraphwardError: `servers` or `credentials` is invalid, or `state` is damaged or locked.
    """

    def __init__(
        self, *, servers: Addresses, dealer: str, credentials: str | Path, state: str | Path
    ) -> None:
        super().__init__(servers, credentials, GRAPH_OWNER)
        self._dealer = dealer
        self._directory = self._stack.enter_context(lock_private_directory(state))
        self._state = owner_state.open_owner_state(self._directory)

    @property
    def graph(self) -> PlaintextGraph:
        """The graph as the servers last acknowledged it."""
        return self._require_state()[1]

    @property
    def waiting(self) -> int:
        """The number of queued changes."""
        return len(self._require_state()[0].queue)

    def publish(
        self,
        data: GraphSource | None = None,
        *,
        capacity: int | None = None,
        entries: int | None = None,
        engine: Engine | None = None,
        batch: int | None = None,
        log: int | None = None,
        range: int | None = None,
        scaling: Scaling | None = None,
        label: str | None = None,
        by_row: bool = False,
    ) -> CommitResult:
        """Upload a graph under new masks. An omitted option keeps its previous value.

        Args:
            data: The graph. By default, the stored graph with all of its queued changes.
            capacity: The maximum number of nodes. By default, about 2% more than the graph has.
            entries: The minimum length of the padded edge list.
            engine: "sparse" (the default) or "dense".
            batch: The number of changes in each update (8).
            log: The number of updates between rebuilds (16).
            range: The public bound on the graph's sums, in bits (8).
            scaling: "rows" or "none". By default, the published model's.
            label: The class column of the node table, which is not a feature.
            by_row: Address nodes by their row in `data`, and not by their ids.

        Raises:
            GraphwardError: An option is invalid, the graph could overflow or does not match the
                model, `state` already has a graph, or a service is unreachable.
        """
        graph, feature_digest, previous = self._load_graph(data, label, by_row)
        manifest = self.get_status().manifest
        model = manifest.waiting or manifest.model
        options: dict[str, Any] = _DEFAULTS | {"scaling": select_scaling(graph.features)}
        options |= previous.layout.model_dump(include={"scaling", *_DEFAULTS}) if previous else {}
        options |= {"scaling": model.scaling} if model else {}
        values = {"engine": engine, "batch": batch, "log": log, "range": range, "scaling": scaling}
        options |= {name: value for name, value in values.items() if value is not None}
        options |= {"features": graph.features.shape[1], "feature_digest": feature_digest}
        # This depends only on public options. A model stored by format version 2 is not normalized.
        options["narrow_features"] = options["scaling"] == "rows" and (
            not model or model.normalized
        )
        options["has_ids"] = graph.ids is not None
        if capacity is None:
            previous_capacity = previous.layout.nodes if previous else 0
            capacity = max(get_default_capacity(len(graph)), previous_capacity)
        if capacity < len(graph):
            raise GraphwardError(f"--capacity {capacity} is below the {len(graph):,} nodes.")
        minimum = entries or (previous.least_entries if previous else 0)
        size = _count_entries(graph, capacity, minimum) if options["engine"] == "sparse" else 0
        layout = GraphLayout.from_options(nodes=capacity, entries=size, **options)
        graph.validate_range(layout)
        change = Change(kind="graph", id=generate_id(), attempt=NULL_ID, graph=layout)
        manifest.apply_change(change, NULL_ID)  # raises if the graph does not match the model
        state = OwnerState(layout=layout, sized_entries=size, least_entries=minimum)
        state.last_change = previous.last_change if previous else NULL_ID
        self._state = state, graph
        return self._send_change("graph")

    def update(self, changes: Iterable[Any] = (), *, flush: bool = False) -> UpdateResult:
        """Queue `changes`, and send one padded batch from the queue, even if it is empty.

        Args:
            changes: Strings such as "add-edge 3 17", or tuples such as ("add-node", {4: 0.5}).
                In a graph with ids, a new node needs one: ("add-node", "ann", {4: 0.5}).
            flush: Send batches until the queue is empty, which reveals their number to the servers.

        Returns:
            The ids or rows of the `new_nodes`, and the numbers of `applied` and `waiting` changes.

        Raises:
            GraphwardError: A change is invalid or could overflow, and none is queued; or a service
                failed, and the changes stay queued for the next update.
        """
        state, graph = self._require_state()
        edits = [parse_edit(change) for change in changes]
        if len(state.queue) + len(edits) > MAX_EDITS:
            raise GraphwardError(f"Over {MAX_EDITS:,} changes would be queued; publish instead.")
        records = graph.apply_records(state.queue).make_records(edits, state.layout.nodes)
        queue = state.queue + records
        if records:  # every intermediate state of the servers must be within the range
            start = state.pending.records if state.pending else 0
            graph = graph.apply_records(queue[:start])
            for batch in batched(queue[start:], state.layout.batch, strict=False):
                graph = graph.apply_records(batch)
                graph.validate_range(state.layout)
        self._state = state.model_copy(update={"queue": queue}), self.graph
        if state.pending:
            self._save_state()
        try:
            receipt = self._send_queue(flush)
        except GraphwardError as error:
            if not (count := len(owner_state.read_owner_state(self._directory)[0].queue)):
                raise
            raise GraphwardError(
                f"{error} {count} change(s) are queued for the next update; do not pass them again."
            ) from None
        added = [r.node_id or r.u for r, edit in zip(records, edits, strict=True) if not edit.nodes]
        applied = len(queue) - self.waiting
        return UpdateResult(new_nodes=added, applied=applied, waiting=self.waiting, receipt=receipt)

    def _send_queue(self, flush: bool) -> CommitResult:
        if pending := self._require_state()[0].pending:
            self._commit_pending(pending)
        while True:
            self._rebuild_if_log_full()
            result = self._send_change("batch")
            if not (flush and self.waiting):
                # Rebuild now, so that the dealer can refill the pool. The batch is committed
                # either way, and the next update retries a failed rebuild.
                with suppress(GraphwardError):
                    self._rebuild_if_log_full()
                return result

    def _rebuild_if_log_full(self) -> None:
        state, graph = self._require_state()
        if state.logged < (layout := state.layout).log:
            return
        if layout.engine == "sparse":
            # Grow the list by the worst case for the records, so that its length leaks nothing.
            size = layout.entries + 2 * layout.batch * layout.log
            if layout.entries > _MAX_ENTRY_GROWTH * state.sized_entries:
                size = _count_entries(graph, layout.nodes, state.least_entries)
                state.sized_entries = size
            state.layout = layout.model_copy(update={"entries": size})
        self._send_change("rebuild")

    def _send_change(self, kind: Literal["graph", "batch", "rebuild"]) -> CommitResult:
        state = self._require_state()[0]
        count = min(len(state.queue), state.layout.batch) if kind == "batch" else 0
        state.pending = PendingChange(kind=kind, id=generate_id(), records=count)
        self._save_state()
        return self._commit_pending(state.pending)

    def _commit_pending(self, pending: PendingChange) -> CommitResult:
        """Make one attempt, with new masks and shares. The change's id makes retries idempotent."""
        state, graph = self._require_state()
        layout, records = state.layout, state.queue[: pending.records]
        updated = graph.apply_records(records)
        if pending.kind == "batch":
            page = {"id_page": updated.ids.make_page(len(graph), layout)} if updated.ids else {}
            uploads = [{"batch": arrays} | page for arrays in graph.share_batch(records, layout)]
        else:
            masks = self.fetch_masks(self._dealer)
            ids, seeds = {"structure_masks": masks.id, "dealer": masks.dealer}, masks.decode_seeds()
            layout = layout.model_copy(update=ids)
            if pending.kind == "rebuild":
                uploads = graph.make_rebuild(layout, seeds)
            else:
                masks = self.fetch_masks(self._dealer)
                layout = layout.model_copy(update={"feature_masks": masks.id})
                uploads = graph.make_uploads(layout, masks.decode_seeds(), seeds)
        kind, attempt, follows = pending.kind, generate_id(), state.last_change
        change = Change(kind=kind, id=pending.id, attempt=attempt, follows=follows, graph=layout)
        result = self.commit_change(change, uploads)
        state = state.model_copy(update={"layout": result.manifest.graph, "pending": None})
        state.last_change, state.logged = pending.id, len(result.manifest.batches)
        state.queue = state.queue[pending.records :]
        self._state = state, updated
        self._save_state()
        return result

    def _load_graph(
        self, data: GraphSource | None, label: str | None, by_row: bool
    ) -> tuple[PlaintextGraph, str | None, OwnerState | None]:
        if data is None:
            state, graph = self._require_state()
            if by_row and graph.ids:
                raise GraphwardError(f"--by-row requires --data: {self._directory} has node ids.")
            graph = graph.apply_records(state.queue)
            ids = graph.ids and NodeIds.from_names(graph.ids.names)  # rotates the servers' keys
            return replace(graph, ids=ids), state.layout.feature_digest, state
        if self._state and (self._state[0].last_change != NULL_ID or self._state[0].queue):
            raise GraphwardError(
                f"{self._directory} has a published graph and its changes. Omit --data to "
                "publish that again, or choose a new --state."
            )
        from graphward.io.sources import load_graph

        loaded = load_graph(data, label=label)
        if not by_row and not np.array_equal(loaded.ids, np.arange(len(loaded))):
            return _index_node_ids(loaded), loaded.feature_digest, None
        return PlaintextGraph(loaded.adjacency(), loaded.features), loaded.feature_digest, None

    def _require_state(self) -> tuple[OwnerState, PlaintextGraph]:
        if self._state is None:
            raise GraphwardError(f"{self._directory} has no graph; publish one with --data first.")
        return self._state

    def _save_state(self) -> None:
        owner_state.write_owner_state(self._directory, *self._require_state())
