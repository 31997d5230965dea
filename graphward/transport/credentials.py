"""A party's credential bundle, and the allowlist of current certificates (`roster.json`)."""

import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import NameOID
from pydantic import BaseModel, Field, PlainSerializer, PlainValidator

from graphward.core.errors import GraphwardError, require_format

FORMAT_VERSION = 2
"""From version 2, a bundle requires an allowlist in its directory, with the server certificates."""
BUNDLE_FILE, ALLOWLIST_FILE = "credentials.pem", "roster.json"
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}"
_HEADER = "Graphward credentials, format version "


def _validate_version(version: object, path: Path) -> None:
    if version != 1:
        require_format(version, FORMAT_VERSION, path)


def migrate_bundle(content: bytes) -> bytes:
    """Return a bundle of format version 1 at `FORMAT_VERSION`, and any other unchanged."""
    return content.replace(f"{_HEADER}1.".encode(), f"{_HEADER}{FORMAT_VERSION}.".encode())


def compute_fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()


def get_role(certificate: x509.Certificate) -> str:
    units = certificate.subject.get_attributes_for_oid(NameOID.ORGANIZATIONAL_UNIT_NAME)
    return str(units[0].value)


def get_service_name(role: str) -> str:
    """Return the DNS name that identifies a service by its role. The name is never resolved."""
    return f"{role}.graphward.invalid"


def encode_certificate(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def encode_private_key(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


@dataclass(frozen=True)
class Credentials:
    """The content of one PEM bundle: a private key, its certificate and the CA certificate."""

    key: bytes = field(repr=False)
    certificate: x509.Certificate
    authority: x509.Certificate
    path: Path = field(compare=False)
    """The bundle file. The party's allowlist is in the same directory."""
    format_version: int = field(default=FORMAT_VERSION, compare=False)

    @classmethod
    def read(cls, path: Path, role: str, *, allow_expired: bool = False) -> Self:
        """Read the credentials of `role` from a bundle file, or from its directory."""
        path = path.expanduser()
        bundle_path = path / BUNDLE_FILE if path.is_dir() else path
        try:
            content = bundle_path.read_bytes()
            certificate, authority = x509.load_pem_x509_certificates(content)
            key = serialization.load_pem_private_key(content, None)
            actual_role = get_role(certificate)
        except OSError as error:
            raise GraphwardError(f"Cannot read {error.filename}: {error.strerror}.") from None
        except ValueError, TypeError, IndexError:
            raise GraphwardError(f"{path} is not a bundle from `graphward keys`.") from None
        header = re.search(_HEADER.encode() + rb"(\d+)", content)
        _validate_version(version := int(header[1]) if header else FORMAT_VERSION, path)
        if actual_role != role:
            raise GraphwardError(f"{path} has credentials for role {actual_role!r}, not {role!r}.")
        if key.public_key() != certificate.public_key():
            raise GraphwardError(f"The private key in {path} does not match its certificate.")
        if not allow_expired and (expiry := certificate.not_valid_after_utc) < datetime.now(UTC):
            raise GraphwardError(
                f"The certificate in {path} expired on {expiry:%Y-%m-%d}; renew it with "
                "`graphward keys --add`."
            )
        return cls(encode_private_key(key), certificate, authority, bundle_path.absolute(), version)

    def encode_bundle(self) -> bytes:
        header = f"{_HEADER}{FORMAT_VERSION}. Keep this file secret.\n".encode()
        return (
            header
            + self.key
            + encode_certificate(self.certificate)
            + encode_certificate(self.authority)
        )


def _parse_certificate(value: object) -> x509.Certificate:
    if isinstance(value, x509.Certificate):
        return value
    return x509.load_pem_x509_certificate(str(value).encode())


_PEM_SERIALIZER = PlainSerializer(lambda certificate: encode_certificate(certificate).decode())
_PemCertificate = Annotated[x509.Certificate, PlainValidator(_parse_certificate), _PEM_SERIALIZER]


class AllowlistEntry(BaseModel, extra="forbid"):
    name: str = Field(pattern=f"^{NAME_PATTERN}$")
    fingerprint: str
    """SHA-256 of the party's only valid certificate, so a renewal invalidates the previous one."""
    revoked: bool
    certificate: _PemCertificate | None = None  # A server's certificate, which its callers pin.


class Allowlist(BaseModel, extra="forbid"):
    """The allowlist of current certificates. A client's index in `clients` is its permanent id."""

    format_version: int = FORMAT_VERSION
    clients: list[AllowlistEntry]  # Empty in the copy of a party that accepts no connections.
    servers: list[AllowlistEntry] = []

    @classmethod
    def read(cls, path: Path, authority: x509.Certificate | None = None) -> Self:
        """Read an allowlist. `authority`, if given, must have issued its server certificates."""
        try:
            fields = json.loads(path.read_bytes())
            _validate_version(fields["format_version"], path)
            allowlist = cls.model_validate(fields)
        except OSError as error:
            raise GraphwardError(f"Cannot read {path}: {error.strerror}.") from None
        except ValueError, TypeError, KeyError, RecursionError:
            raise GraphwardError(f"{path} is damaged, or is not from `graphward keys`.") from None
        try:
            for entry in allowlist.entries:
                if authority and entry.certificate:
                    entry.certificate.verify_directly_issued_by(authority)
        except ValueError, TypeError, InvalidSignature:
            raise GraphwardError(
                f"{path} is damaged, or is from other keys than the bundle in its directory."
            ) from None
        return allowlist

    @property
    def entries(self) -> list[AllowlistEntry]:
        return self.clients + self.servers

    def find_server(self, role: str) -> AllowlistEntry | None:
        # Version 1 lists the oblivious services in `clients`, and lists no other server.
        candidates = self.clients if self.format_version == 1 else self.servers
        return next((entry for entry in candidates if entry.name == role), None)

    def authorize_certificate(self, certificate: x509.Certificate) -> int:
        """Return the index of `certificate` in `entries`, or raise PermissionError."""
        if certificate.not_valid_after_utc < datetime.now(UTC):
            raise PermissionError("its certificate has expired")
        fingerprint = compute_fingerprint(certificate)
        for index, entry in enumerate(self.entries):
            if entry.fingerprint == fingerprint:
                if entry.revoked:
                    raise PermissionError("its certificate is revoked")
                return index
        raise PermissionError("its certificate is unknown, or a newer one has replaced it")
