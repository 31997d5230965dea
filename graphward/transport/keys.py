"""The certificate authority. It writes one directory per party, which only that party may read."""

import ipaddress
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from graphward.core import storage
from graphward.core.errors import GraphwardError, format_suggestion
from graphward.transport.credentials import (
    ALLOWLIST_FILE,
    BUNDLE_FILE,
    NAME_PATTERN,
    Allowlist,
    AllowlistEntry,
    Credentials,
    compute_fingerprint,
    encode_private_key,
    get_service_name,
    migrate_bundle,
)

AUTHORITY, SERVER, CLIENT = "authority", "server", "client"
PARTIES, DEALER = ("party-0", "party-1"), "dealer"
GRAPH_OWNER, MODEL_OWNER = "graph-owner", "model-owner"
SERVICES, OWNERS = (*PARTIES, DEALER), (GRAPH_OWNER, MODEL_OWNER)
OBLIVIOUS_ROLES = (*SERVICES, *OWNERS)
DEFAULT_DAYS, MAX_DAYS = 365, 3650
_CLOCK_SKEW = timedelta(days=1)
type _Hosts = Sequence[x509.GeneralName]


def get_client_name(client_id: int) -> str:
    return f"client-{client_id}"


def make_keys(
    directory: Path, hosts: Sequence[str], clients: Sequence[str], days: float = DEFAULT_DAYS
) -> None:
    if not hosts:
        raise GraphwardError("--server is required: the host names or addresses that clients use.")
    _create_keys(directory, clients, days, (SERVER,), hosts=list(map(_parse_host, hosts)))


def make_oblivious_keys(
    directory: Path, clients: Sequence[str], days: float = DEFAULT_DAYS
) -> None:
    _create_keys(directory, clients, days, OBLIVIOUS_ROLES)


def get_server_roles(directory: Path) -> Sequence[str]:
    """Return the roles that accept connections, each of which needs the complete allowlist."""
    is_oblivious = not (directory / SERVER).exists() and (directory / DEALER).exists()
    return SERVICES if is_oblivious else (SERVER,)


def issue_certificate(
    directory: Path, name: str, days: float = DEFAULT_DAYS
) -> AllowlistEntry | None:
    """Enroll a new client, or issue any party a certificate that supersedes its current one.

    Return the superseded entry. A renewed client keeps its id, and a revoked party is reinstated.
    """
    issuer = _Issuer(directory, days, Credentials.read(directory / AUTHORITY, AUTHORITY))
    with storage.lock_directory(directory):
        allowlist, server_roles = _read_allowlist(directory), get_server_roles(directory)
        previous = _index_by_name(allowlist).get(name.casefold())
        if previous is None:
            _validate_client_name(name)
            allowlist.clients.append(issuer.enroll_party(name))
        else:
            name, is_server = previous.name, previous in allowlist.servers
            role = name if is_server or (name in OWNERS and DEALER in server_roles) else CLIENT
            hosts = _get_alternative_names(directory, previous) if name == SERVER else ()
            entries = allowlist.servers if is_server else allowlist.clients
            entries[entries.index(previous)] = issuer.enroll_party(name, role, hosts)
        _write_allowlists(directory, allowlist)
    return previous


def revoke_certificate(directory: Path, name: str) -> AllowlistEntry:
    """Mark any party's certificate as revoked, in every allowlist under `directory`."""
    if name.casefold() == AUTHORITY:
        raise GraphwardError("The authority cannot be revoked; create new keys in another --out.")
    _read_allowlist(directory)  # a nonexistent directory raises here, before the lock creates it
    with storage.lock_directory(directory):
        entries = _index_by_name(allowlist := _read_allowlist(directory))
        if (entry := entries.get(name.casefold())) is None:
            raise GraphwardError(f"Unknown party {name!r}.{format_suggestion(name, entries)}")
        entry.revoked = True
        _write_allowlists(directory, allowlist)
    return entry


def sync_allowlists(directory: Path) -> Allowlist:
    """Rewrite every allowlist under `directory` from the first readable complete copy."""
    errors = []
    for role in (*get_server_roles(directory), AUTHORITY):
        try:
            _read_allowlist(directory, role)
        except GraphwardError as error:
            errors.append(error)
            continue
        with storage.lock_directory(directory):
            _write_allowlists(directory, allowlist := _read_allowlist(directory, role))
        return allowlist
    raise errors[0]


@dataclass(frozen=True)
class _Issuer:
    directory: Path
    days: float
    authority: Credentials | None = None  # None for the authority's self-signed certificate.

    def enroll_party(self, name: str, role: str = CLIENT, hosts: _Hosts = ()) -> AllowlistEntry:
        # Two services may run on one host, so a host name would not identify which one answered.
        hosts = [x509.DNSName(get_service_name(role))] if role in SERVICES else hosts
        certificate = self.issue_bundle(name, role, hosts).certificate
        fingerprint, pinned = compute_fingerprint(certificate), certificate if hosts else None
        return AllowlistEntry(name=name, fingerprint=fingerprint, revoked=False, certificate=pinned)

    def issue_bundle(self, name: str, role: str, hosts: _Hosts = ()) -> Credentials:
        key, now, ca = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), self.authority
        signing_key = serialization.load_pem_private_key(ca.key, None) if ca else key
        assert isinstance(signing_key, ec.EllipticCurvePrivateKey)
        unit = x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, role)
        subject = x509.Name([unit, x509.NameAttribute(NameOID.COMMON_NAME, f"Graphward {name}")])
        builder = x509.CertificateBuilder(
            issuer_name=ca.certificate.subject if ca else subject,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
        ).not_valid_after(expiry := now + timedelta(days=self.days))
        builder = builder.not_valid_before(min(now, expiry) - _CLOCK_SKEW)
        constraints = x509.BasicConstraints(ca=not ca, path_length=None if ca else 0)
        builder = builder.add_extension(constraints, critical=True)
        if ca:
            # Separate key usages prevent a client from impersonating the server.
            usages = [ExtendedKeyUsageOID.SERVER_AUTH] if role in (SERVER, *SERVICES) else []
            usages += [ExtendedKeyUsageOID.CLIENT_AUTH] if role not in (SERVER, DEALER) else []
            builder = builder.add_extension(x509.ExtendedKeyUsage(usages), critical=False)
        if hosts:
            builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        certificate = builder.sign(signing_key, hashes.SHA256())
        root = ca.certificate if ca else certificate
        path = self.directory / (name if ca else AUTHORITY) / BUNDLE_FILE
        credentials = Credentials(encode_private_key(key), certificate, root, path)
        with storage.wrap_write_errors(path.parent):
            path.parent.mkdir(mode=0o700, exist_ok=True)
        storage.write_atomically(path, credentials.encode_bundle(), private=True)
        return credentials


def _create_keys(
    directory: Path, clients: Sequence[str], days: float, roles: Sequence[str], hosts: _Hosts = ()
) -> None:
    for name in clients:
        _validate_client_name(name, roles)
    if len({name.casefold() for name in clients}) < len(clients):
        raise GraphwardError("--clients has a duplicate name; names are case-insensitive.")
    storage.require_empty_directory(directory, "use --add or --revoke to change it")
    with storage.lock_directory(directory):
        name = f"{AUTHORITY} {secrets.token_hex(4)}"
        authority = _Issuer(directory, 2 * MAX_DAYS).issue_bundle(name, AUTHORITY)
        issuer = _Issuer(directory, days, authority)
        servers = [issuer.enroll_party(role, role, hosts) for role in roles if role not in OWNERS]
        owners = [issuer.enroll_party(role, role) for role in roles if role in OWNERS]
        entries = [*owners, *map(issuer.enroll_party, clients)]
        _write_allowlists(directory, Allowlist(clients=entries, servers=servers))


def _index_by_name(allowlist: Allowlist) -> dict[str, AllowlistEntry]:
    return {entry.name.casefold(): entry for entry in allowlist.entries}


def _read_certificate(directory: Path, role: str) -> x509.Certificate:
    return Credentials.read(directory / role, role, allow_expired=True).certificate


def _get_alternative_names(directory: Path, server: AllowlistEntry) -> _Hosts:
    certificate = server.certificate or _read_certificate(directory, SERVER)
    return list(certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)


def _validate_client_name(name: str, roles: Sequence[str] = ()) -> None:
    reserved_names = dict.fromkeys((SERVER, AUTHORITY, *roles))
    if not re.fullmatch(NAME_PATTERN, name) or name.lower() in reserved_names:
        raise GraphwardError(
            f"Invalid client name {name!r}: use up to 40 letters, digits, '.', '-' or '_', "
            f"other than {', '.join(map(repr, reserved_names))}."
        )


def _parse_host(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    if not re.fullmatch(r"[\w.-]{1,253}", host, re.ASCII):
        raise GraphwardError(f"--server {host!r} is not a host name or IP address; omit any port.")
    return x509.DNSName(host.lower())


def _read_allowlist(directory: Path, source_role: str | None = None) -> Allowlist:
    """Read the complete allowlist, and add the server certificates that version 1 lacks."""
    roles, servers = get_server_roles(directory), []
    allowlist = Allowlist.read(path := directory / (source_role or roles[0]) / ALLOWLIST_FILE)
    if not allowlist.clients:
        raise GraphwardError(f"{path} is a client's copy of the roster, which lists no clients.")
    for role in roles:
        unlisted = AllowlistEntry(name=role, fingerprint="", revoked=False)
        servers.append(server := allowlist.find_server(role) or unlisted)
        # A missing bundle must not block a revocation. Callers reject a server that is not listed.
        with suppress(GraphwardError):
            fingerprint = compute_fingerprint(certificate := _read_certificate(directory, role))
            if server.fingerprint in ("", fingerprint):
                server.fingerprint, server.certificate = fingerprint, certificate
    clients = [entry for entry in allowlist.clients if entry.name not in roles]
    return Allowlist(clients=clients, servers=servers)


def _write_allowlists(directory: Path, allowlist: Allowlist) -> None:
    """Write each party's copy. Only the servers and the authority get the client names."""
    complete, servers_only = (
        copy.model_dump_json(indent=2, exclude_none=True).encode()
        for copy in (allowlist, Allowlist(clients=[], servers=allowlist.servers))
    )
    contents = dict.fromkeys((*get_server_roles(directory), AUTHORITY), complete)
    contents |= {entry.name: servers_only for entry in allowlist.clients}
    for name, content in contents.items():
        if (directory / name).is_dir():
            _write_if_changed(directory / name / ALLOWLIST_FILE, content)
        # The bundle is migrated second, because a migrated bundle requires an allowlist.
        if (bundle_path := directory / name / BUNDLE_FILE).is_file():
            with storage.wrap_write_errors(bundle_path):
                _write_if_changed(bundle_path, migrate_bundle(bundle_path.read_bytes()))


def _write_if_changed(path: Path, content: bytes) -> None:
    with suppress(OSError):
        if path.read_bytes() == content:
            return
    storage.write_atomically(path, content, private=True)
