"""The client of `graphward serve`."""

import operator
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import batched
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from graphward.core.errors import GraphwardError
from graphward.models.predictions import Predictions
from graphward.serving import DEFAULT_PORT, SERVICE_NAME
from graphward.serving import prediction_pb2 as proto
from graphward.serving.budget_store import BudgetExceededError
from graphward.transport import tls
from graphward.transport.addresses import parse_address
from graphward.transport.credentials import Credentials
from graphward.transport.trust import TrustStore

_Status = grpc.StatusCode


class PredictionClient(AbstractContextManager["PredictionClient"]):
    """A mutual-TLS connection to a prediction service. Close it, or use it in a `with` block.

    `classes`, `nodes`, `budget` and `remaining` hold the values that the service last sent.

    Args:
        server: The service's HOST or HOST:PORT.
        credentials: A client's directory from `graphward keys`.
        timeout: The deadline of each request, in seconds.

    Raises:
        GraphwardError: The service is unreachable, or either side rejects the other's certificate.
    """

    def __init__(
        self, server: str, credentials: str | os.PathLike[str], *, timeout: float = 20
    ) -> None:
        host, port = parse_address(server, DEFAULT_PORT)
        self.address, self._timeout = f"{host}:{port}", timeout
        trust = TrustStore(Credentials.read(Path(credentials), "client"))
        self._dialer = tls.Dialer(self.address, trust, "server")
        try:
            reply = self._call_unary("Describe", proto.DescribeRequest(), proto.Description)
            self._require_valid_reply(len(reply.classes) >= 2 and reply.most_nodes > 0)
        except BaseException:
            self.close()
            raise
        self.classes: tuple[str, ...] = tuple(reply.classes)
        self.model_version, self.max_batch_size = reply.edition, reply.most_nodes
        self.nodes, self.budget, self.remaining = reply.nodes, reply.budget, reply.remaining
        self.has_probabilities, self.has_text_ids = reply.probabilities, reply.text_ids

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection."""
        self._dialer.close()

    def query(self, nodes: Iterable[int] | Iterable[str]) -> Predictions:
        """Return the service's predictions. Each node costs this client one query, once.

        Args:
            nodes: Node ids in the owner's graph.

        Raises:
            GraphwardError: A node does not exist, the budget is exceeded, the model has changed
                since this client connected, or the service is unreachable.
        """
        nodes = self._validate_nodes(nodes)
        labels, values = [], []
        for batch in batched(nodes, self.max_batch_size, strict=False):
            fields: dict[str, Any] = {"names" if self.has_text_ids else "nodes": batch}
            request = proto.PredictRequest(**fields, edition=self.model_version)
            reply = self._call_unary("Predict", request, proto.Predictions)
            labels += reply.labels
            values += reply.probabilities
            self.remaining = reply.remaining
        width, flat = len(self.classes) * self.has_probabilities, np.array(values)
        self._require_valid_reply(
            (len(labels), len(flat)) == (len(nodes), len(nodes) * width)
            and max(labels, default=0) < len(self.classes)
            and ((flat >= 0) & (flat <= 1)).all()
        )
        return Predictions(np.array(labels, np.int64), flat.reshape(-1, width) if width else None)

    def _validate_nodes(self, nodes: Iterable[Any]) -> list[Any]:
        if self.has_text_ids:  # only the service can validate them
            return [nodes] if isinstance(nodes, str) else list(map(str, nodes))
        try:
            ids = list(map(operator.index, nodes))
        except TypeError as error:
            raise GraphwardError(f"nodes must be a list of integers: {error}.") from None
        for node in ids:  # before the first batch is charged
            if not 0 <= node < self.nodes:
                raise GraphwardError(
                    f"There is no node {node}; the service has nodes 0 to {self.nodes - 1}."
                )
        return ids

    def _require_valid_reply(self, is_valid: object) -> None:
        if not is_valid:
            raise GraphwardError(f"The service at {self.address} sent a malformed reply.")

    def _call_unary(self, method: str, request: Any, reply_class: Any) -> Any:
        call = self._dialer.get_channel().channel.unary_unary(
            f"/{SERVICE_NAME}/{method}", type(request).SerializeToString, reply_class.FromString
        )
        try:
            return call(request, timeout=self._timeout)
        except grpc.RpcError as error:
            raise self._convert_error(error.code(), str(error.details())[:400]) from None

    def _convert_error(self, code: grpc.StatusCode, details: str) -> GraphwardError:
        service = f"The service at {self.address}"
        match code:
            case _Status.RESOURCE_EXHAUSTED:
                return BudgetExceededError(details)
            case _Status.INVALID_ARGUMENT | _Status.FAILED_PRECONDITION:
                return GraphwardError(details)
            case _Status.PERMISSION_DENIED:
                return GraphwardError(f"{service} refused this client: {details}.")
            case _Status.UNIMPLEMENTED:
                return GraphwardError(f"{service} is not `graphward serve`; check the port.")
            case _Status.UNAVAILABLE | _Status.DEADLINE_EXCEEDED | _Status.CANCELLED:
                self._dialer.reset()
                self._dialer.raise_if_permanent_error(details)
                return GraphwardError(f"{service} does not respond; check that it is running.")
        return GraphwardError(f"{service} failed: {details}.")
