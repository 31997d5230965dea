"""gRPC servers and channels with mutual TLS, for every Graphward service."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import grpc
from cryptography import x509

from graphward.core.errors import GraphwardError
from graphward.transport.addresses import parse_address
from graphward.transport.credentials import Credentials, encode_certificate
from graphward.transport.trust import TrustStore

type ChannelOptions = Sequence[tuple[str, int | str]]

# Keepalive pings detect an unreachable or stalled peer, for which TCP alone takes minutes.
_KEEPALIVE_OPTIONS = [
    ("grpc.keepalive_time_ms", 5_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    ("grpc.http2.max_ping_strikes", 0),
]


def create_server(
    address: str,
    trust: TrustStore,
    service: str,
    handlers: Mapping[str, grpc.RpcMethodHandler],
    *,
    threads: int,
    options: ChannelOptions = (),
) -> tuple[grpc.Server, str]:
    """Return a server that is bound but not started, and its address with the assigned port."""
    trust.validate_service()
    server = grpc.server(
        ThreadPoolExecutor(threads, "graphward-call"),
        [grpc.method_handlers_generic_handler(service, handlers)],
        # Without so_reuseport 0, a second server would bind the same port without an error.
        options=[*_KEEPALIVE_OPTIONS, ("grpc.so_reuseport", 0), *options],
    )
    tls_credentials = _create_server_credentials(trust)
    host, port = parse_address(address)
    try:
        return server, f"{host}:{server.add_secure_port(f'{host}:{port}', tls_credentials)}"
    except RuntimeError:
        raise GraphwardError(
            f"Cannot listen on {host}:{port}: the port is in use, or the address is not local."
        ) from None


def _create_server_credentials(trust: TrustStore) -> grpc.ServerCredentials:
    """Present the bundle on disk in each handshake, so that a renewal needs no restart."""
    loaded_credentials = None

    def fetch_configuration() -> grpc.ServerCertificateConfiguration | None:
        nonlocal loaded_credentials
        if (credentials := trust.get_credentials()) == loaded_credentials:
            return None
        loaded_credentials = credentials
        key_pair = credentials.key, encode_certificate(credentials.certificate)
        return grpc.ssl_server_certificate_configuration(
            [key_pair], encode_certificate(credentials.authority)
        )

    return grpc.dynamic_ssl_server_credentials(
        fetch_configuration(), fetch_configuration, require_client_authentication=True
    )


class SupersededError(GraphwardError):
    """The server's certificate was replaced during a call. A new channel pins the new one."""


class PinnedChannel(NamedTuple):
    channel: grpc.Channel
    credentials: Credentials
    trust_anchor: x509.Certificate


class Dialer:
    """Caches a channel to the server of `role`, which must present its allowlisted certificate.

    gRPC does not expose to a caller the server's certificate. With that certificate as the only
    trust anchor, the handshake with any other fails before a request is sent.
    """

    def __init__(
        self, address: str, trust: TrustStore, role: str, options: ChannelOptions = ()
    ) -> None:
        self._host, self._port = parse_address(address)
        self._trust, self._role, self._options = trust, role, options
        self._pinned: PinnedChannel | None = None
        self._lock, self._is_closed = threading.Lock(), False

    def get_trust_anchor(self) -> x509.Certificate:
        """Return the certificate that the server must present now, or raise GraphwardError."""
        return self._trust.get_trust_anchor(self._role)

    def get_channel(self) -> PinnedChannel:
        """Return a channel for one call, or raise GraphwardError if the allowlist forbids it."""
        credentials, anchor = self._trust.get_credentials(), self.get_trust_anchor()
        with self._lock:
            if self._is_closed:
                raise GraphwardError(f"The connection to {self._role!r} is closed.")
            pinned = self._pinned
            if pinned is None or (pinned.credentials, pinned.trust_anchor) != (credentials, anchor):
                pinned = PinnedChannel(self._open_channel(credentials, anchor), credentials, anchor)
                self._pinned = pinned
            return pinned

    def verify_server(self, pinned: PinnedChannel) -> None:
        """Raise GraphwardError if the allowlist no longer accepts the server behind `pinned`."""
        if self.get_trust_anchor() != pinned.trust_anchor:
            raise SupersededError(
                f"The certificate of {self._role!r} was superseded during the call; retry."
            )

    def reset(self) -> None:
        """Use a new connection for the next call: a failed one is in exponential backoff."""
        self._pinned = None

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if pinned := self._pinned:
                pinned.channel.close()

    def raise_if_permanent_error(self, details: str) -> None:
        """Classify `details` by its text, because gRPC reports all of these as UNAVAILABLE."""
        if is_name_mismatch(details):
            raise GraphwardError(
                f"The server's certificate is not for {self._host!r}. Use a host name that was "
                "passed to `graphward keys --server`."
            ) from None
        if "certificate_verify_failed" in (text := details.lower()):
            raise GraphwardError(
                f"{self._host}:{self._port} did not present the current certificate of "
                f"{self._role!r}. Its certificate is superseded, expired or from other keys, or "
                f"{self._trust.allowlist_path} is out of date, or the address is another party's."
            ) from None
        if "dns resolution failed" in text or "errors resolving" in text:
            raise GraphwardError(f"The host name {self._host!r} cannot be resolved.") from None

    def _open_channel(self, credentials: Credentials, anchor: x509.Certificate) -> grpc.Channel:
        tls_credentials = grpc.ssl_channel_credentials(
            encode_certificate(anchor), credentials.key, encode_certificate(credentials.certificate)
        )
        # With a local subchannel pool, a new channel never inherits the backoff of an old one.
        direct_options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        options = [*_KEEPALIVE_OPTIONS, *direct_options, *self._options]
        return grpc.secure_channel(f"dns:///{self._host}:{self._port}", tls_credentials, options)


def is_name_mismatch(details: str) -> bool:
    return "not in peer certificate" in details.lower() or "hostname verif" in details.lower()


_parse_certificate = lru_cache(maxsize=1024)(x509.load_pem_x509_certificate)


def get_peer_certificate(context: grpc.ServicerContext) -> x509.Certificate:
    (certificate_pem,) = context.auth_context()["x509_pem_cert"]
    return _parse_certificate(certificate_pem)
