"""The client that queries the servers."""

import operator
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.data.nodes.graph import NodeId
from graphward.oblivious.connection import Addresses, Connection
from graphward.oblivious.layout import GraphLayout, ModelLayout, get_logit_scale
from graphward.oblivious.limits import MAX_QUERY_NODES
from graphward.oblivious.lookup import PrivateQuery
from graphward.oblivious.messages import STATE_MISMATCH, TAG_BYTES, Allowance, Manifest
from graphward.oblivious.node_ids import IdQuery, normalize_id
from graphward.transport.keys import CLIENT, PARTIES

_MAX_ATTEMPTS, _RETRY_DELAY_SECONDS = 20, 0.1  # the servers do not promote an epoch simultaneously


@dataclass(frozen=True, kw_only=True, eq=False)
class Answer:
    """The predictions for the queried nodes, all from one epoch.

    Args:
        nodes: The queried nodes: their ids, or their rows if the graph has no ids.
        classes: The class names.
        labels: Each node's index into `classes`.
        logits: Each node's logits minus its first. None for a model with `labels_only`.
    """

    nodes: np.ndarray
    classes: tuple[str, ...]
    labels: np.ndarray
    logits: np.ndarray | None

    @property
    def probabilities(self) -> np.ndarray | None:
        """The softmax of `logits`, or None."""
        if self.logits is None:
            return None
        weights = np.exp(self.logits - self.logits.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)


class _EpochMismatchError(Exception):
    """The servers are in different epochs, or the cached manifest is stale."""


class Client(Connection):
    """Queries the two servers, which learn the number of nodes but not which they are.

    Args:
        servers: The addresses of party 0 and party 1, as a pair or a comma-separated string.
        credentials: A client's directory from `graphward keys --oblivious`.

    Raises:
        GraphwardError: `servers` or `credentials` is invalid.
    """

    def __init__(self, servers: Addresses, credentials: str | Path) -> None:
        super().__init__(servers, credentials, CLIENT)
        self._manifest: Manifest | None = None
        self._may_have_budget = True

    def query(self, nodes: NodeId | Iterable[NodeId], *, missing_ok: bool = False) -> Answer:
        """Return the predictions for `nodes`. Each counts against the query budget.

        Args:
            nodes: One node id, or several. Row indices if the graph was published `by_row`.
            missing_ok: Omit the nodes that do not exist from the answer, instead of raising.

        Raises:
            GraphwardError: A node does not exist, the budget is insufficient, nothing is published,
                a server is unreachable or rejects the credentials, or the servers' states differ.
        """
        requested = _validate_nodes(nodes)
        for attempt in range(_MAX_ATTEMPTS):
            try:
                rows, graph, model = self._fetch_rows(requested)
                break
            except _EpochMismatchError:
                self._manifest = None
                time.sleep(_RETRY_DELAY_SECONDS * bool(attempt))
        else:
            raise GraphwardError(STATE_MISMATCH)
        exists = rows[:, 0] == 1
        if not (missing_ok or exists.all()):
            node = requested[exists.argmin()]
            raise GraphwardError(f"There is no node {node!r} in the published graph.")
        rows, existing_nodes = rows[exists], np.array(requested, object)[exists]
        is_integer = all(isinstance(node, int) and abs(node) < 2**63 for node in existing_nodes)
        logits = None if model.labels_only else np.insert(rows[:, 1:], 0, 0, axis=1)
        return Answer(
            nodes=existing_nodes.astype(np.int64) if is_integer else existing_nodes,
            classes=model.classes,
            labels=rows[:, 1].astype(np.int64) if logits is None else logits.argmax(axis=1),
            logits=None if logits is None else logits * get_logit_scale(graph, model),
        )

    def get_remaining_budget(self) -> int | None:
        """Return the number of nodes that this client may still query, or None without a limit.

        Raises:
            GraphwardError: A server is unreachable, or rejects the credentials.
        """
        counts = (allowance.remaining for allowance in self._fetch_allowances())
        return min((count for count in counts if count is not None), default=None)

    def _fetch_allowances(self) -> list[Allowance]:
        waits = [server.start_call("Budget", b"") for server in self.servers]
        return [Allowance.model_validate_json(wait()) for wait in waits]

    def _check_budgets(self, count: int) -> bool:
        """Return whether a server has a budget, or raise if the query could not succeed.

        Otherwise one server would charge for a query that the other refuses or cannot answer.
        """
        allowances = self._fetch_allowances()
        for role, allowance in zip(PARTIES, allowances, strict=True):
            allowance.require_queries(count, role)
        has_budget = any(allowance.limit is not None for allowance in allowances)
        if has_budget and allowances[0].chain != allowances[1].chain:
            raise _EpochMismatchError
        return has_budget

    def _fetch_rows(self, nodes: list[NodeId]) -> tuple[np.ndarray, GraphLayout, ModelLayout]:
        """Return the result rows, whose first column is 1 if the node exists, and the layouts."""
        manifest = self._manifest or self.get_status().manifest
        tag, graph, model = manifest.get_tag(), manifest.graph, manifest.model
        assert graph and model
        is_cached, self._manifest = self._manifest is not None, manifest
        if not graph.has_ids and (names := [n for n in nodes if not _is_row_index(n)]):
            if is_cached:
                raise _EpochMismatchError  # a graph with ids may have been published since
            raise GraphwardError(
                f"{str(names[0])[:40]!r} is not a node index, and the published graph has no ids."
            )
        needs_check, self._may_have_budget = self._may_have_budget, True
        has_budget = needs_check and self._check_budgets(len(nodes))
        if graph.has_ids:
            indices = self._resolve_ids(list(map(normalize_id, nodes)), tag, graph)
        else:
            indices = np.array([int(n) if 0 <= int(n) < graph.nodes else -1 for n in nodes], int)

        def decode_rows(query: PrivateQuery, responses: list[bytes]) -> np.ndarray:
            return query.decode_rows(responses, model.row_width)

        # A missing node is queried like any other, so that the servers cannot tell.
        chunks = batched(indices % graph.nodes, MAX_QUERY_NODES, strict=False)
        queries = (PrivateQuery(np.array(chunk), graph.nodes) for chunk in chunks)
        results = self._send_queries("Query", tag, queries, decode_rows)
        rows = np.concatenate([np.empty((0, model.row_width), np.int32), *results])
        rows[indices < 0] = 0
        self._may_have_budget = has_budget
        return rows, graph, model

    def _resolve_ids(self, names: Sequence[str], tag: bytes, graph: GraphLayout) -> np.ndarray:
        """Return each id's row, or -1. Rows are never cached, which would reveal a repeated id."""
        queries = (IdQuery(chunk, graph) for chunk in batched(names, MAX_QUERY_NODES, strict=False))
        results = self._send_queries("Resolve", tag, queries, IdQuery.find_rows)
        return np.concatenate([np.empty(0, int), *results])

    def _send_queries[Query: PrivateQuery](
        self,
        method: str,
        tag: bytes,
        queries: Iterable[Query],
        decode: Callable[[Query, list[bytes]], np.ndarray],
    ) -> list[np.ndarray]:
        """Return the decoded responses to `queries`, which are all from one epoch."""
        chains, results = set(), []
        for query in queries:
            calls = zip(self.servers, query.requests, strict=True)
            waits = [server.start_call(method, tag + request, 120) for server, request in calls]
            responses = [wait() for wait in waits]
            chains |= {response[:TAG_BYTES] for response in responses}
            if len(chains) > 1 or b"" in chains:
                raise _EpochMismatchError
            try:
                results.append(decode(query, [response[TAG_BYTES:] for response in responses]))
            except ValueError:
                raise GraphwardError("A server's response is malformed.") from None
        return results


def _validate_nodes(nodes: NodeId | Iterable[NodeId]) -> list[NodeId]:
    values = nodes if isinstance(nodes, Iterable) and not isinstance(nodes, str) else [nodes]
    try:
        # Encoding rejects the surrogates that stand for a command line's undecodable bytes.
        return [v.encode().decode() if isinstance(v, str) else operator.index(v) for v in values]
    except TypeError, UnicodeError:
        raise GraphwardError("nodes must be an integer, a string or an iterable of them.") from None


def _is_row_index(node: NodeId) -> bool:
    return isinstance(node, int) or (node.isdecimal() and len(node) <= 18)
