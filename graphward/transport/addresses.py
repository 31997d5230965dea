"""Parsing of network addresses."""

from graphward.core.errors import GraphwardError

DEFAULT_PORT = 9455


def parse_address(address: str, default_port: int = DEFAULT_PORT) -> tuple[str, int]:
    host, colon, port = address.strip().rpartition(":")
    if not colon or port.endswith("]"):
        host, port = address.strip(), str(default_port)
    is_name = all(character.isalnum() or character in ".-_" for character in host)
    is_ipv6 = host.startswith("[") and host.endswith("]")
    if not (host and (is_name or is_ipv6) and port.isdecimal() and int(port) < 2**16):
        raise GraphwardError(f"Invalid address {address!r}: expected HOST:PORT.")
    return host, int(port)
