"""The server side of the gRPC runtime: it accepts clients, and provides a Grid over them."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue

import grpc
from cryptography import x509
from flwr.app import Error, Message
from flwr.common.constant import ErrorCode
from google.protobuf.message import DecodeError

from graphward.runtime.grpc.federation_pb2 import ClientFrame, Farewell, ServerFrame, Task, Welcome
from graphward.transport import encoding, tls
from graphward.transport.credentials import Credentials
from graphward.transport.grid import FutureGrid, ReplyFuture
from graphward.transport.keys import SERVER
from graphward.transport.trust import ServiceSuspendedError, TrustStore

_GRACE_SECONDS = 3  # for sending the last frame
_REPLY_OVERHEAD_BYTES = 2**16  # allowed in addition to the model's bytes


@dataclass(frozen=True)
class _PendingTask:
    message: Message
    future: ReplyFuture = field(default_factory=Future)

    def set_error(self, reason: str, code: int = ErrorCode.UNKNOWN) -> None:
        self.future.set_result([Message(Error(code, reason), reply_to=self.message)])


@dataclass(eq=False)
class _Connection:
    client_id: int
    certificate: x509.Certificate
    context: grpc.ServicerContext
    send_queue: SimpleQueue[ServerFrame | None] = field(default_factory=SimpleQueue)
    is_ready: bool = False
    task: _PendingTask | None = None
    """The client gets no other task until it replies to this one, which bounds `send_queue`."""


class FederationServer:
    """Binds its port on construction, and accepts clients from `start` until `close`."""

    def __init__(
        self,
        listen_address: str,
        credentials_directory: Path,
        model_bytes: int,
        log: Callable[[str], None],
    ) -> None:
        self._trust = TrustStore(Credentials.read(credentials_directory, SERVER))
        self._allowlist = self._trust.get_allowlist()
        self.client_names = [member.name for member in self._allowlist.clients]
        self._max_reply_bytes, self._log = model_bytes + _REPLY_OVERHEAD_BYTES, log
        self._connections: dict[int, _Connection] = {}
        self._condition = threading.Condition()  # guards the connections and the roster
        self._welcome: Welcome | None = None
        self._is_closed = False

        handler = grpc.stream_stream_rpc_method_handler(
            self._handle_stream, response_serializer=ServerFrame.SerializeToString
        )
        self._server, self.address = tls.create_server(
            listen_address,
            self._trust,
            encoding.SERVICE,
            {encoding.METHOD: handler},
            threads=2 * len(self.client_names) + 16,  # a reconnect overlaps the previous stream
            options=[
                ("grpc.max_concurrent_streams", 2),
                ("grpc.max_receive_message_length", 2 * self._max_reply_bytes),
            ],
        )

    @property
    def client_ids(self) -> list[int]:
        """The clients that were enrolled when this run started, and are not revoked."""
        members = self._allowlist.clients[: len(self.client_names)]
        return [client_id for client_id, member in enumerate(members) if not member.revoked]

    def start(self, run_id: str, plan_json: str) -> None:
        self._welcome = Welcome(run=run_id, plan=plan_json)
        self._server.start()

    def create_grid(self) -> FutureGrid:
        return FutureGrid(self.client_ids, self.send_messages)

    def wait_for_clients(self, count: int, timeout_seconds: float) -> bool:
        """Wait until `count` clients are idle or the server closes. Return False on timeout."""

        def is_satisfied() -> bool:
            idle_count = sum(c.is_ready and not c.task for c in self._connections.values())
            return self._is_closed or idle_count >= count

        with self._condition:
            return self._condition.wait_for(is_satisfied, timeout_seconds)

    def close(self, *, finished: bool = False) -> None:
        """Stop. Unless the run is `finished`, clients keep reconnecting in case it resumes."""
        with self._condition:
            self._is_closed = True
            for connection in self._connections.values():
                if task := connection.task:
                    connection.task = None
                    task.future.set_exception(CancelledError())
                if finished:
                    connection.send_queue.put(ServerFrame(farewell=Farewell(finished=True)))
                connection.send_queue.put(None)
            self._connections.clear()
            self._condition.notify_all()
        self._server.stop(_GRACE_SECONDS if finished else 0).wait()

    def send_messages(self, messages: list[Message]) -> list[ReplyFuture]:
        contents = {id(message.content): message.content for message in messages}
        payloads = {key: encoding.serialize_records(content) for key, content in contents.items()}
        tasks = [_PendingTask(message) for message in messages]
        with self._condition:
            if self._is_closed:
                raise CancelledError
            try:
                self._enforce_allowlist()
            except ServiceSuspendedError as error:
                # The round fails its quorum, and is repeated in case the roster is restored.
                for task in tasks:
                    task.set_error(str(error))
            else:
                for task in tasks:
                    self._send_task(task, payloads[id(task.message.content)])
        return [task.future for task in tasks]

    def _send_task(self, task: _PendingTask, payload: bytes) -> None:
        metadata = task.message.metadata
        connection = self._connections.get(metadata.dst_node_id)
        if connection is None or not connection.is_ready:
            task.set_error("not connected", ErrorCode.NODE_UNAVAILABLE)
        elif connection.task:
            task.set_error("a task of an earlier round is still pending")
        else:
            connection.task = task
            request = Task(
                id=metadata.message_id,
                type=metadata.message_type,
                round=int(metadata.group_id or 0),
                content=payload,
            )
            connection.send_queue.put(ServerFrame(task=request))

    def _enforce_allowlist(self) -> None:
        """Apply revocations and expiry to clients that are already connected."""
        self._allowlist = self._trust.get_service_allowlist()
        for connection in list(self._connections.values()):
            try:
                self._allowlist.authorize_certificate(connection.certificate)
            except PermissionError as error:
                self._disconnect(connection, str(error), is_permanent=True)

    def _handle_stream(
        self, frames: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[ServerFrame]:
        try:
            connection = self._accept_client(tls.get_peer_certificate(context), context)
        except PermissionError as error:
            self._log(f"Refused a client: {error}.")
            yield ServerFrame(farewell=Farewell(reason=str(error)))
            return
        except ServiceSuspendedError as error:
            context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        threading.Thread(target=self._read_frames, args=(connection, frames), daemon=True).start()
        yield from iter(connection.send_queue.get, None)

    def _accept_client(
        self, certificate: x509.Certificate, context: grpc.ServicerContext
    ) -> _Connection:
        with self._condition:
            self._enforce_allowlist()
            client_id = self._allowlist.authorize_certificate(certificate)
            if client_id >= len(self.client_names):
                raise PermissionError("it was enrolled after this run began")
            if previous := self._connections.get(client_id):
                reason = "a newer connection uses the same certificate"
                self._disconnect(previous, reason, is_permanent=True)
            connection = self._connections[client_id] = _Connection(client_id, certificate, context)
            frame = ServerFrame(welcome=self._welcome)
            frame.welcome.number = client_id
            connection.send_queue.put(None if self._is_closed else frame)
            return connection

    def _read_frames(self, connection: _Connection, frames: Iterator[bytes]) -> None:
        reason = "the connection was lost, or a message was far too large"
        try:
            for frame in frames:
                self._handle_frame(connection, ClientFrame.FromString(frame))
        except DecodeError:
            reason = "it sent a malformed frame"
        except ValueError as error:
            reason = str(error)
        except grpc.RpcError:
            pass
        finally:
            with self._condition:
                self._disconnect(connection, reason)

    def _handle_frame(self, connection: _Connection, frame: ClientFrame) -> None:
        with self._condition:
            if frame.HasField("fits") and not connection.is_ready:
                if not frame.fits:
                    raise ValueError("its data or settings are incompatible with the plan")
                connection.is_ready = True
                self._log(f"{self.client_names[connection.client_id]} joined.")
            elif (task := connection.task) and frame.reply.id == task.message.metadata.message_id:
                connection.task = None
                self._complete_task(task, frame, connection.certificate)
            else:
                raise ValueError("it sent an unexpected frame")
            self._condition.notify_all()

    def _complete_task(
        self, task: _PendingTask, frame: ClientFrame, certificate: x509.Certificate
    ) -> None:
        """Resolve the task's future, which has no reader if the round has timed out."""
        try:
            self._trust.authorize_caller(certificate)
            if frame.reply.HasField("error"):
                raise ValueError(frame.reply.error)
            if len(content := frame.reply.content) > self._max_reply_bytes:
                raise ValueError("the reply is oversized")
            task.future.set_result(
                [Message(encoding.deserialize_records(content), reply_to=task.message)]
            )
        except (PermissionError, ServiceSuspendedError, ValueError) as error:
            task.set_error(str(error))

    def _disconnect(
        self, connection: _Connection, reason: str, *, is_permanent: bool = False
    ) -> None:
        """Close a connection. With `is_permanent`, tell the client not to reconnect."""
        if self._connections.get(connection.client_id) is not connection:
            return
        del self._connections[connection.client_id]
        self._log(f"{self.client_names[connection.client_id]} left: {reason}.")
        if task := connection.task:
            connection.task = None
            task.set_error(reason, ErrorCode.NODE_UNAVAILABLE)
        if is_permanent:
            connection.send_queue.put(ServerFrame(farewell=Farewell(reason=reason)))
        connection.send_queue.put(None)
        # A peer that does not read would otherwise block its handler thread forever.
        timer = threading.Timer(_GRACE_SECONDS, connection.context.cancel)
        timer.daemon = True
        timer.start()
        self._condition.notify_all()
