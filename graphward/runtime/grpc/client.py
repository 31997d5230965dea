"""The client side of the gRPC runtime: it connects, handles tasks, and reconnects on failure."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from queue import SimpleQueue
from typing import Protocol

import grpc

from graphward.core.errors import GraphwardError
from graphward.runtime.grpc.federation_pb2 import ClientFrame, Reply, ServerFrame, Task, Welcome
from graphward.transport import encoding, tls
from graphward.transport.addresses import parse_address
from graphward.transport.credentials import Credentials
from graphward.transport.keys import SERVER
from graphward.transport.trust import TrustStore

_RECONNECT_DELAY_SECONDS = 0.25
_CHANNEL_OPTIONS = [("grpc.max_receive_message_length", encoding.MAX_TASK_BYTES)]


class TaskHandler(Protocol):
    def handle_welcome(self, welcome: Welcome) -> None:
        """Prepare for tasks, or raise GraphwardError. This is called on every connection."""

    def handle_task(self, task: Task) -> Reply: ...

    def handle_disconnect(self) -> None: ...


def run_client_loop(
    address: str,
    credentials: Credentials,
    handler: TaskHandler,
    *,
    timeout_seconds: float,
    log: Callable[[str], None],
) -> None:
    """Handle tasks until the run finishes, or the server is unreachable for `timeout_seconds`."""
    host, port = parse_address(address)
    trust, disconnect_time, has_joined = TrustStore(credentials), None, False
    while True:
        with closing(tls.Dialer(address, trust, SERVER, _CHANNEL_OPTIONS)) as dialer:
            session = _Session(dialer, handler)
            try:
                if session.run():
                    return
                cause = "the server closed the connection"
            except grpc.RpcError as error:
                cause = str(error.details())
            except tls.SupersededError as error:
                cause = str(error)
            except _RejectedError as error:
                if trust.get_credentials() == session.pinned.credentials:
                    raise
                cause = str(error)  # the rejected certificate has been renewed since
            finally:
                handler.handle_disconnect()
        has_joined |= session.has_joined
        if not has_joined:
            dialer.raise_if_permanent_error(cause)
        if session.has_joined or disconnect_time is None:
            disconnect_time = time.monotonic()
            log(f"Waiting for the server at {host}:{port}.")
        if time.monotonic() - disconnect_time > timeout_seconds:
            dialer.raise_if_permanent_error(cause)
            raise GraphwardError(
                f"No server answered at {host}:{port} for {timeout_seconds:g} s ({cause[-120:]})."
            )
        time.sleep(_RECONNECT_DELAY_SECONDS)


class _RejectedError(GraphwardError):
    """The server does not accept the certificate that this client presented."""


class _Session:
    def __init__(self, dialer: tls.Dialer, handler: TaskHandler) -> None:
        self._dialer, self._handler, self.has_joined = dialer, handler, False
        self._send_queue: SimpleQueue[ClientFrame | None] = SimpleQueue()
        self.pinned = dialer.get_channel()

    def run(self) -> bool:
        """Return True if the run has finished, and False if the connection was closed."""
        frames = self.pinned.channel.stream_stream(
            f"/{encoding.SERVICE}/{encoding.METHOD}",
            ClientFrame.SerializeToString,
            ServerFrame.FromString,
        )(iter(self._send_queue.get, None))
        try:
            for frame in frames:
                if frame.farewell.finished:
                    return True
                self._dialer.verify_server(self.pinned)
                if frame.HasField("farewell"):
                    reason = frame.farewell.reason[:200]
                    raise _RejectedError(f"The server refused this client: {reason}.")
                if frame.HasField("task") and self.has_joined:
                    self._send_frame(ClientFrame(reply=self._handler.handle_task(frame.task)))
                elif frame.HasField("welcome") and not self.has_joined:
                    self._complete_handshake(frame.welcome, frames)
                else:
                    raise GraphwardError("The server does not follow Graphward's protocol.")
            return False
        finally:
            self._send_queue.put(None)

    def _send_frame(self, frame: ClientFrame) -> None:
        self._dialer.verify_server(self.pinned)  # the roster may have changed during training
        self._send_queue.put(frame)

    def _complete_handshake(self, welcome: Welcome, call: grpc.Future) -> None:
        try:
            self._handler.handle_welcome(welcome)
        except GraphwardError:
            # The error message describes private data, so the server receives only a flag.
            self._send_frame(ClientFrame(fits=False))
            with suppress(grpc.FutureTimeoutError, grpc.FutureCancelledError):
                call.exception(timeout=0.5)
            raise
        self.has_joined = True
        self._send_frame(ClientFrame(fits=True))
