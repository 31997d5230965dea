"""RPCs between parties that are identified by role, over gRPC with mutual TLS.

Messages are JSON and raw arrays, so none can carry code.
"""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, NoReturn

import grpc
from cryptography import x509
from pydantic import BaseModel

from graphward.core.errors import GraphwardError
from graphward.oblivious.limits import DEFAULT_PORTS
from graphward.oblivious.links import Frame, Link, LinkBrokenError, encode_message
from graphward.transport import tls
from graphward.transport.addresses import parse_address
from graphward.transport.credentials import Credentials, get_role, get_service_name
from graphward.transport.trust import TrustStore

# Each version uses keys differently, so mixed versions would compute wrong results.
_VERSION, _SERVICE_TEMPLATE = 3, "graphward.v{}.Oblivious"
_UPGRADE_HINT = "Upgrade Graphward for every role, the graph owner first."
_THREAD_COUNT = 32
_OPTIONS = (("grpc.max_receive_message_length", 2**24), ("grpc.http2.max_frame_size", 2**20))


class Method(NamedTuple):
    allowed_roles: Collection[str]
    handler: Callable[..., Any]
    """Returns bytes or a message for a request's bytes. A stream's gets the Link and the role."""
    is_stream: bool = False
    needs_caller: bool = False  # Whether a unary handler also gets the name in the allowlist.


@contextmanager
def start_rpc_server(
    address: str, credentials: str | Path, role: str, methods: Mapping[str, Method]
) -> Iterator[str]:
    address, trust = _add_port(address, role), TrustStore(Credentials.read(Path(credentials), role))
    handlers = {name: _create_handler(name, method, trust) for name, method in methods.items()}
    service = _SERVICE_TEMPLATE.format(_VERSION)
    server, bound_address = tls.create_server(
        address, trust, service, handlers, threads=_THREAD_COUNT, options=_OPTIONS
    )
    server.add_generic_rpc_handlers([_reject_version(v, methods) for v in range(1, _VERSION)])
    server.start()
    try:
        yield bound_address
    finally:
        server.stop(0).wait()


def _add_port(address: str, role: str) -> str:
    return "{}:{}".format(*parse_address(address, DEFAULT_PORTS[role]))


def _reject_version(version: int, method_names: Collection[str]) -> grpc.GenericRpcHandler:
    warning = ", whose update keys disclose the update" if version == 1 else ""

    def abort_call(_: Iterator[bytes], context: grpc.ServicerContext) -> None:
        context.abort(
            grpc.StatusCode.FAILED_PRECONDITION,
            f"A caller uses oblivious protocol version {version}{warning}, and the service "
            f"requires version {_VERSION}. {_UPGRADE_HINT}",
        )

    handlers = dict.fromkeys(method_names, grpc.stream_stream_rpc_method_handler(abort_call))
    return grpc.method_handlers_generic_handler(_SERVICE_TEMPLATE.format(version), handlers)


def _get_method_path(method: str) -> str:
    return f"/{_SERVICE_TEMPLATE.format(_VERSION)}/{method}"


def _create_handler(name: str, method: Method, trust: TrustStore) -> grpc.RpcMethodHandler:
    def authorize_call(context: grpc.ServicerContext) -> tuple[x509.Certificate, str]:
        entry = trust.authorize_caller(certificate := tls.get_peer_certificate(context))
        if (role := get_role(certificate)) not in method.allowed_roles:
            raise PermissionError(f"the role {role!r} may not call {name}")
        return certificate, entry.name.casefold()

    def handle_unary(request: bytes, context: grpc.ServicerContext) -> bytes:
        with _abort_on_error(context):
            _, caller = authorize_call(context)
            response = method.handler(request, *([caller] if method.needs_caller else []))
            return response if isinstance(response, bytes) else encode_message(response)

    def handle_stream(frames: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[Frame]:
        """Authorize the caller again for every frame, so that a revocation ends the stream."""
        outbox: SimpleQueue[Frame | Exception | None] = SimpleQueue()

        def receive_frame() -> bytes | None:
            frame = next(frames, None)
            trust.authorize_caller(certificate)
            return frame

        def run_handler() -> None:
            try:
                method.handler(Link(outbox.put, receive_frame), get_role(certificate))
                outbox.put(None)
            except Exception as error:
                outbox.put(error)

        with _abort_on_error(context):
            certificate, _ = authorize_call(context)
            threading.Thread(target=run_handler, daemon=True).start()
            while (frame := outbox.get()) is not None:
                if isinstance(frame, Exception):
                    raise frame
                trust.authorize_caller(certificate)
                yield frame

    if method.is_stream:
        return grpc.stream_stream_rpc_method_handler(handle_stream, response_serializer=bytes)
    return grpc.unary_unary_rpc_method_handler(handle_unary)


@contextmanager
def _abort_on_error(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
    except GraphwardError as error:
        context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
    except LinkBrokenError, grpc.RpcError:
        context.abort(grpc.StatusCode.ABORTED, "the stream was interrupted")
    except ValueError:
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the message is malformed")
    except MemoryError:
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "out of memory")


class RpcClient(tls.Dialer):
    """Calls the party with the allowlisted certificate of `role`, regardless of its host name."""

    def __init__(self, address: str, credentials: Credentials, role: str) -> None:
        self._address = _add_port(address, role)
        options = (("grpc.ssl_target_name_override", get_service_name(role)), *_OPTIONS)
        super().__init__(self._address, TrustStore(credentials), role, options)

    def start_call(
        self, method: str, request: bytes, timeout_seconds: float | None = 30
    ) -> Callable[[], bytes]:
        """Send `request`, and return a function that waits for the response."""
        pinned = self.get_channel()
        call = pinned.channel.unary_unary(_get_method_path(method)).future(request, timeout_seconds)

        def wait_for_response() -> bytes:
            try:
                response = call.result()
            except grpc.RpcError as error:
                self._raise_rpc_error(error)
            self.verify_server(pinned)
            return response

        return wait_for_response

    def call_unary[Message: BaseModel](
        self, method: str, response_class: type[Message], request: bytes = b""
    ) -> Message:
        return response_class.model_validate_json(self.start_call(method, request)())

    @contextmanager
    def open_stream(self, method: str) -> Iterator[Link]:
        outbox, pinned = SimpleQueue[Frame | None](), self.get_channel()

        def iter_requests() -> Iterator[Frame]:
            # The server is verified when each frame is sent, which for a large upload is long
            # after it was queued. `receive_frame` raises the error.
            with suppress(GraphwardError):
                for frame in iter(outbox.get, None):
                    self.verify_server(pinned)
                    yield frame

        def receive_frame() -> bytes | None:
            try:
                return next(frames, None)
            except grpc.RpcError as error:
                self._raise_rpc_error(error)
            finally:
                self.verify_server(pinned)

        stub = pinned.channel.stream_stream(_get_method_path(method), request_serializer=bytes)
        frames = stub(iter_requests())
        try:
            yield Link(outbox.put, receive_frame)
            outbox.put(None)
            receive_frame()  # waits for the peer to close its end
        except LinkBrokenError as error:
            raise GraphwardError(f"{self._role} at {self._address}: {error}.") from None
        finally:
            outbox.put(None)
            frames.cancel()

    def _raise_rpc_error(self, error: Any) -> NoReturn:
        details, peer = str(error.details()), f"{self._role} at {self._address}"
        match error.code():
            case grpc.StatusCode.FAILED_PRECONDITION:
                message = details[:600]
            case grpc.StatusCode.PERMISSION_DENIED:
                message = f"{peer} rejected these credentials: {details[:200]}."
            case grpc.StatusCode.UNIMPLEMENTED:
                protocol = f"oblivious protocol version {_VERSION}"
                message = f"{peer} does not support {protocol}. {_UPGRADE_HINT}"
            case grpc.StatusCode.UNAVAILABLE | grpc.StatusCode.DEADLINE_EXCEEDED:
                self.reset()
                message = f"{self._address} is not {self._role}; check the order of the addresses."
                if not tls.is_name_mismatch(details):
                    self.raise_if_permanent_error(details)
                    message = f"{peer} is unreachable."
            case _:
                message = f"{peer} failed: {details[:200]}."
        raise GraphwardError(message) from None
