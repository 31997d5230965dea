"""Parsing of network addresses."""

import pytest

from graphward import GraphwardError
from graphward.transport.addresses import parse_address


@pytest.mark.parametrize(
    ("address", "expected"),
    [("host", ("host", 9455)), (" a.b:80", ("a.b", 80)), ("[::1]", ("[::1]", 9455))],
)
def test_parse_address(address, expected):
    assert parse_address(address) == expected


@pytest.mark.parametrize("address", ["", ":1", "::1", "host:99999", "https://host:1", "unix:/x"])
def test_parse_address_rejects_invalid_input(address):
    with pytest.raises(GraphwardError, match="HOST:PORT"):
        parse_address(address)
