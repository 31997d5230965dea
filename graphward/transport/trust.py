"""A running party's bundle and allowlist, reloaded whenever their files change."""

import logging
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from cryptography import x509

from graphward.core.errors import GraphwardError
from graphward.transport.credentials import (
    ALLOWLIST_FILE,
    Allowlist,
    AllowlistEntry,
    Credentials,
    compute_fingerprint,
    get_role,
)

# A file that is overwritten in place, as by `cp`, is briefly incomplete.
_REREAD_TIMEOUT_SECONDS, _REREAD_INTERVAL_SECONDS = 1.0, 0.02
_logger = logging.getLogger(__name__)

type _FileSignature = tuple[int, ...] | None


class ServiceSuspendedError(GraphwardError):
    """The service's allowlist is unreadable or revokes the service, so it rejects every call."""


def _get_file_signature(path: Path) -> _FileSignature:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


@cache
def _warn_version_1_keys(directory: Path) -> None:
    _logger.warning(
        "%s contains keys of format version 1, which accept a superseded server certificate. Run "
        "`graphward keys --sync` where they were issued, and copy the directory again.",
        directory,
    )


class TrustStore:
    """Decides which peers to accept. It never falls back to an earlier allowlist. Thread-safe."""

    def __init__(self, credentials: Credentials) -> None:
        self.allowlist_path = credentials.path.with_name(ALLOWLIST_FILE)
        self._credentials, self._role = credentials, get_role(credentials.certificate)
        self._bundle_signature: _FileSignature = ()
        self._allowlist_signature: _FileSignature = ()
        self._allowlist_or_error: Allowlist | str | None = None
        self._logged_error = ""
        self._lock = threading.Lock()

    def get_credentials(self) -> Credentials:
        """Return the bundle on disk if it is a valid renewal, or else the last one loaded."""
        current = self._credentials
        if (signature := _get_file_signature(current.path)) != self._bundle_signature:
            with suppress(GraphwardError):
                renewed = Credentials.read(current.path, self._role)
                if renewed.authority == current.authority:
                    self._credentials = renewed
            self._bundle_signature = signature
        return self._credentials

    def get_allowlist(self) -> Allowlist:
        """Return the allowlist on disk, or raise GraphwardError if it is missing or damaged."""
        with self._lock:
            if _get_file_signature(self.allowlist_path) != self._allowlist_signature:
                self._reload_allowlist()
            if not isinstance(self._allowlist_or_error, Allowlist):
                raise GraphwardError(self._allowlist_or_error)
            return self._allowlist_or_error

    def _reload_allowlist(self) -> None:
        deadline, path = time.monotonic() + _REREAD_TIMEOUT_SECONDS, self.allowlist_path
        while True:
            self._allowlist_signature = _get_file_signature(path)
            try:
                self._allowlist_or_error = Allowlist.read(path, self._credentials.authority)
                return
            except GraphwardError as error:
                self._allowlist_or_error = (
                    f"{error} No peer is accepted without it; copy it again from where the keys "
                    "were issued, after `graphward keys --sync`."
                )
            if time.monotonic() >= deadline:
                return
            time.sleep(_REREAD_INTERVAL_SECONDS)

    def get_trust_anchor(self, role: str) -> x509.Certificate:
        """Return the certificate that the server of `role` must present.

        Keys of format version 1 do not list it, and get the CA certificate instead.

        Raises:
            GraphwardError: The server is revoked or expired, or the allowlist is unreadable.
        """
        credentials = self._credentials
        is_version_1 = credentials.format_version == 1
        if not is_version_1 or self._allowlist_or_error is not None or self.allowlist_path.exists():
            allowlist = self.get_allowlist()
            server = allowlist.find_server(role)
            if server and server.revoked:
                raise GraphwardError(
                    f"The certificate of {role!r} is revoked in {self.allowlist_path}. Its "
                    f"replacement, from `graphward keys --add {role}`, comes with a new roster."
                )
            if server and server.certificate:
                if (expiry := server.certificate.not_valid_after_utc) < datetime.now(UTC):
                    raise GraphwardError(
                        f"The certificate of {role!r} in {self.allowlist_path} expired on "
                        f"{expiry:%Y-%m-%d}; renew it with `graphward keys --add {role}`."
                    )
                return server.certificate
            if not (is_version_1 and allowlist.format_version == 1):
                raise GraphwardError(
                    f"{self.allowlist_path} lists no certificate for the role {role!r}; check that "
                    "these keys are for this service, and that the roster is current."
                )
        _warn_version_1_keys(self.allowlist_path.parent)
        return credentials.authority

    def validate_service(self) -> None:
        """Raise GraphwardError unless the allowlist has this service's certificate as current."""
        server, credentials = self.get_allowlist().find_server(self._role), self._credentials
        if not server:
            return
        is_superseded = server.fingerprint not in ("", compute_fingerprint(credentials.certificate))
        if server.revoked or is_superseded:
            state = "revoked" if server.revoked else "not the one listed"
            raise GraphwardError(
                f"The certificate in {credentials.path} is {state} in {self.allowlist_path}. "
                f"Copy the directory that `graphward keys --add {self._role}` writes."
            )

    def get_service_allowlist(self) -> Allowlist:
        """Return the allowlist that authorizes callers, or raise ServiceSuspendedError.

        That error is sent to callers, so local paths appear only in the log.
        """
        try:
            allowlist = self.get_allowlist()
        except GraphwardError as error:
            reason, details = "its roster is missing or damaged", str(error)
        else:
            if not ((server := allowlist.find_server(self._role)) and server.revoked):
                self._logged_error = ""
                return allowlist
            reason = "its certificate is revoked"
            details = f"{self.allowlist_path} revokes {self._role!r}, so every call is rejected."
        if details != self._logged_error:
            self._logged_error = details
            _logger.error("%s", details)
        raise ServiceSuspendedError(f"{self._role!r} rejects every call: {reason}.")

    def authorize_caller(self, certificate: x509.Certificate) -> AllowlistEntry:
        """Return the caller's entry, or raise PermissionError with the reason for the caller."""
        allowlist = self.get_service_allowlist()
        return allowlist.entries[allowlist.authorize_certificate(certificate)]
