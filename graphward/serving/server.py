"""The prediction service: precomputed predictions, charged to each client's query budget."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from operator import methodcaller
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.defenses.output_perturbation import OutputPerturbation, compute_utility_loss
from graphward.serving import DEFAULT_PORT, SERVICE_NAME
from graphward.serving import prediction_pb2 as proto
from graphward.serving.budget_store import BudgetExceededError, BudgetStore
from graphward.serving.config import ServeConfig
from graphward.transport import tls
from graphward.transport.addresses import parse_address
from graphward.transport.credentials import Credentials
from graphward.transport.trust import ServiceSuspendedError, TrustStore

_THREADS, _MAX_BATCH_SIZE = 8, 10_000
_MAX_REPLY_VALUES = 400_000  # keeps a reply under gRPC's limit of 4 MiB
_MAX_REQUEST_BYTES, _NAME_OVERHEAD_BYTES = 2**17, 4
_OPTIONS = [("grpc.max_receive_message_length", _MAX_REQUEST_BYTES)]
_OPTIONS += [("grpc.max_concurrent_streams", 64)]
_Status = grpc.StatusCode
type _Context = grpc.ServicerContext


class PredictionServer(AbstractContextManager["PredictionServer"]):
    """Serves requests on `address` from its construction until `close`."""

    def __init__(
        self, settings: ServeConfig, ids: np.ndarray, logits: np.ndarray, classes: tuple[str, ...]
    ) -> None:
        listen = "{}:{}".format(*parse_address(settings.listen, DEFAULT_PORT))
        credentials = Path(settings.credentials).expanduser()
        trust = self._trust = TrustStore(Credentials.read(credentials, "server"))
        trust.validate_service()  # before the budget store is created
        directory = credentials if credentials.is_dir() else credentials.parent
        store_path = Path(settings.ledger or directory / "ledger.sqlite")
        self.budget_store = BudgetStore(store_path, settings.budget)
        self.perturbation = perturbation = settings.build_perturbation()
        self._ids, self._has_text_ids, self._classes = ids, ids.dtype == object, classes
        digest = hash_model(ids, logits, classes, perturbation)
        self._model_version = self.budget_store.compute_hmac("edition", digest)[:16].hex()
        # The same noise for every client and after every restart, so that it cannot be averaged.
        seed = int.from_bytes(self.budget_store.compute_hmac("noise", digest))
        self._predictions = perturbation.apply(logits, make_rng(seed, "answer noise"))
        self.utility_loss = compute_utility_loss(logits, self._predictions)
        self._max_batch_size = min(_MAX_BATCH_SIZE, _MAX_REPLY_VALUES // len(classes))
        if self._has_text_ids:
            id_bytes = max(len(name.encode()) for name in ids) + _NAME_OVERHEAD_BYTES
            max_ids = _MAX_REQUEST_BYTES // 2 // id_bytes
            self._max_batch_size = max(1, min(self._max_batch_size, max_ids))
        handlers = {
            "Describe": _create_handler(self._describe, proto.DescribeRequest),
            "Predict": _create_handler(self._predict, proto.PredictRequest),
        }
        try:
            self._server, self.address = tls.create_server(
                listen, trust, SERVICE_NAME, handlers, threads=_THREADS, options=_OPTIONS
            )
        except GraphwardError:
            self.budget_store.close()
            raise
        self._server.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        self._server.wait_for_termination()

    def close(self) -> None:
        """Stop the server, after at most one second for pending requests."""
        self._server.stop(grace=1).wait()
        self.budget_store.close()

    def _describe(self, _: object, context: _Context) -> proto.Description:
        with self._authorize_client(context) as client:
            return proto.Description(
                edition=self._model_version,
                classes=self._classes,
                nodes=len(self._ids) if self._has_text_ids else int(self._ids[-1]) + 1,
                text_ids=self._has_text_ids,
                probabilities=self.perturbation.probabilities,
                budget=self.budget_store.budget,
                remaining=self.budget_store.get_remaining(client),
                most_nodes=self._max_batch_size,
            )

    def _predict(self, request: proto.PredictRequest, context: _Context) -> proto.Predictions:
        with self._authorize_client(context) as client:
            rows = self._find_rows(request, context)
            result = self._predictions.take(rows)
            nodes = rows.tolist() if self._has_text_ids else request.nodes
            remaining = self.budget_store.charge_queries(client, self._model_version, nodes)
        labels = result.labels.tolist()
        values = () if result.probabilities is None else result.probabilities.ravel().tolist()
        return proto.Predictions(labels=labels, probabilities=values, remaining=remaining)

    def _find_rows(self, request: proto.PredictRequest, context: _Context) -> np.ndarray:
        has_text_ids = self._has_text_ids
        nodes = np.array(list(request.names if has_text_ids else request.nodes), self._ids.dtype)
        if request.edition not in ("", self._model_version):
            context.abort(
                _Status.FAILED_PRECONDITION,
                "The service's model, graph or defenses have changed since this client connected.",
            )
        if request.nodes if has_text_ids else request.names:
            hint = "text; send them as names" if has_text_ids else "integers; send them as nodes"
            context.abort(_Status.INVALID_ARGUMENT, f"The service's ids are {hint}.")
        if len(nodes) > self._max_batch_size:
            message = f"A request may name {self._max_batch_size:,} nodes, not {len(nodes):,}."
            context.abort(_Status.INVALID_ARGUMENT, message)
        rows = np.searchsorted(self._ids, nodes)
        if len(unknown := nodes[self._ids.take(rows, mode="clip") != nodes]):
            message = f"The service has no node {unknown.item(0)!r:.200}."
            context.abort(_Status.INVALID_ARGUMENT, message)
        return rows

    @contextmanager
    def _authorize_client(self, context: _Context) -> Iterator[str]:
        """Yield the caller's name, and convert errors in the block to gRPC status codes."""
        try:
            yield self._trust.authorize_caller(tls.get_peer_certificate(context)).name
        except PermissionError as error:
            context.abort(_Status.PERMISSION_DENIED, str(error))
        except ServiceSuspendedError as error:
            context.abort(_Status.FAILED_PRECONDITION, str(error))
        except BudgetExceededError as error:
            context.abort(_Status.RESOURCE_EXHAUSTED, str(error))
        except GraphwardError as error:  # no prediction is sent unless its charge is on disk
            logging.getLogger(__name__).error("%s", error)
            context.abort(_Status.INTERNAL, "it cannot record queries at present")


def _create_handler(method: Callable[..., object], request_class: Any) -> grpc.RpcMethodHandler:
    serialize = methodcaller("SerializeToString")
    return grpc.unary_unary_rpc_method_handler(method, request_class.FromString, serialize)


def hash_model(
    ids: np.ndarray, logits: np.ndarray, classes: tuple[str, ...], perturbation: OutputPerturbation
) -> bytes:
    """Return a digest of everything that determines a prediction.

    The hashed text is a stored format: if it changes, every client is charged again for nodes that
    it has queried, and receives a second sample of the noise.
    """
    text = (
        f"(AnswerPolicy(probabilities={perturbation.probabilities}, "
        f"decimals={perturbation.decimals}, noise={perturbation.noise}), {classes!r})"
    )
    id_bytes = ascii(ids.tolist()).encode() if ids.dtype == object else ids.tobytes()
    return hashlib.sha256(text.encode() + id_bytes + logits.tobytes()).digest()
