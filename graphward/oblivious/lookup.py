"""Private queries: the servers do not learn the node, and the client learns only its row.

A DPF can only select from a table that both servers have. So each server masks its share of every
row with a pad from its oblivious PRF (blinded Diffie-Hellman on P-256), under a key for this epoch.
A client selects one doubly masked row, and obtains that row's two pads without revealing its index.
"""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha512, shake_128

import numpy as np
from cryptography.hazmat.primitives.asymmetric import ec
from numpy import ndarray

from graphward.oblivious.fss import dpf
from graphward.oblivious.fss.gates import mask
from graphward.oblivious.fss.parties import Party
from graphward.oblivious.layout import Arrays
from graphward.oblivious.limits import MAX_QUERY_NODES

POINT_BYTES = 32
_CURVE, _ECDH = ec.SECP256R1(), ec.ECDH()
_PRIME = 2**256 - 2**224 + 2**192 + 2**96 - 1
_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
_B_OVER_3 = 0x5AC635D8AA3A93E7B3EBBD55769886BC651D06B0CC53B0F63BCE3C3E27D2604B * pow(3, -1, _PRIME)
_NON_SQUARE = -10
_row_points: list[ec.EllipticCurvePublicKey] = []


def _decode_point(x: bytes) -> ec.EllipticCurvePublicKey:
    """Raise ValueError unless `x` is on the curve. A Diffie-Hellman result depends only on x."""
    return ec.EllipticCurvePublicKey.from_encoded_point(_CURVE, b"\x02" + x)


def _hash_to_curve(node: int | str) -> ec.EllipticCurvePublicKey:
    """Hash a row or an id onto the curve by the simplified SWU map, in constant time.

    Exactly one of the two candidates is a point, both are always tried, and the inversion is
    blinded.
    """
    content = b"id " + node.encode() if isinstance(node, str) else b"row" + node.to_bytes(8)
    u = int.from_bytes(sha512(b"graphward " + content).digest()) % _PRIME
    ratio, blind = _NON_SQUARE * u * u % _PRIME, 1 + secrets.randbelow(_PRIME - 1)
    x = _B_OVER_3 * (1 + blind * pow(blind * ratio * (ratio + 1), -1, _PRIME))
    points = []
    for candidate in (x, x * ratio):
        with suppress(ValueError):
            points.append(_decode_point((candidate % _PRIME).to_bytes(POINT_BYTES)))
    return points[0]


def _generate_scalar() -> int:
    return 1 + secrets.randbelow(_ORDER - 1)


def _multiply_point(scalar: int, point: ec.EllipticCurvePublicKey) -> bytes:
    return ec.derive_private_key(scalar, _CURVE).exchange(_ECDH, point)


def generate_prf_key() -> ndarray:
    return np.frombuffer(_generate_scalar().to_bytes(32), np.uint8)


def _load_prf_key(key: ndarray) -> ec.EllipticCurvePrivateKey:
    return ec.derive_private_key(int.from_bytes(key.tobytes()), _CURVE)


def evaluate_prfs(keys: ndarray, names: Iterable[str]) -> Iterator[list[bytes]]:
    """Yield each name's outputs under `keys`, which a client obtains obliviously."""
    private_keys = list(map(_load_prf_key, keys))
    for point in map(_hash_to_curve, names):
        yield [key.exchange(_ECDH, point) for key in private_keys]


def _derive_pad(secret: bytes, width: int) -> bytes:
    return shake_128(b"graphward pad" + secret).digest(4 * width)


class RowPads:
    """One server's PRF key and pads for one epoch, precomputed because they depend on no data."""

    def __init__(self, rows: int, width: int) -> None:
        _row_points[len(_row_points) :] = map(_hash_to_curve, range(len(_row_points), rows))
        self._key = generate_prf_key()
        exchange = _load_prf_key(self._key).exchange
        pads = b"".join(_derive_pad(exchange(_ECDH, point), width) for point in _row_points[:rows])
        self._pads = np.frombuffer(pads, np.uint32).reshape(rows, width)

    def make_table(self, party: Party, shares: ndarray) -> Arrays:
        columns = np.ascontiguousarray(mask(party, shares, self._pads).public.T)
        return {"columns": columns, "key": self._key}


def split_request(table: Arrays, request: bytes) -> ndarray:
    """Return the 128-bit blocks of each query in `request`. Raise ValueError if it is malformed."""
    levels = dpf.count_bit_key_levels(dpf.count_input_bits(table["columns"].shape[1]))
    blocks = np.frombuffer(request, np.uint64).reshape(-1, levels + 4, 2).copy()
    if len(blocks) > MAX_QUERY_NODES:
        raise ValueError(f"a query has {len(blocks)} nodes; the limit is {MAX_QUERY_NODES}")
    return blocks


def answer_query(party: int, table: Arrays, request: bytes) -> bytes:
    """Return a server's response to a `PrivateQuery`, or raise ValueError if it is malformed."""
    size, blocks = table["columns"].shape[1], split_request(table, request)
    keys = dpf.Keys(party, blocks[:, 2], blocks[:, 4:].swapaxes(0, 1), blocks[:, 3])
    key, response = _load_prf_key(table["key"]), []
    for index, request_blocks in enumerate(blocks):
        response.append(key.exchange(_ECDH, _decode_point(request_blocks[:2].tobytes())))
        selected = table["columns"] * dpf.all_bits(keys, index, size)
        response.append(np.bitwise_xor.reduce(selected, axis=1).tobytes())
    return b"".join(response)


class PrivateQuery:
    """A client's single-use requests for some rows, one for each server."""

    def __init__(self, rows: ndarray, size: int, names: Sequence[str] | None = None) -> None:
        """The PRFs are evaluated at `names`, or by default at `rows`."""
        points = list(map(_hash_to_curve, names or rows.tolist()))
        self._blinds = [[_generate_scalar() for _ in rows] for _ in range(2)]
        self.requests, key_pair = [], dpf.equality_keys(rows, dpf.count_input_bits(size))
        for keys, blinds in zip(key_pair, self._blinds, strict=True):
            blinded = b"".join(map(_multiply_point, blinds, points, strict=True))
            blocks = [np.frombuffer(blinded, np.uint64).reshape(-1, 2, 2), keys.roots[:, None]]
            blocks += [keys.leaf_corrections[:, None], keys.correction_words.swapaxes(0, 1)]
            self.requests.append(np.hstack(blocks).tobytes())

    def decode_responses(
        self, responses: list[bytes], width: int
    ) -> tuple[ndarray, list[list[bytes]]]:
        """Return the selected rows, and each one's two PRF outputs, or raise ValueError."""
        count = len(self._blinds[0])
        selected = np.zeros((count, width), np.uint32)
        outputs: list[list[bytes]] = [[] for _ in range(count)]
        for response, blinds in zip(responses, self._blinds, strict=True):
            fields = np.frombuffer(response, np.uint32).reshape(count, POINT_BYTES // 4 + width)
            selected ^= fields[:, -width:]
            for pair, point, blind in zip(outputs, fields[:, :-width], blinds, strict=True):
                pair.append(_multiply_point(pow(blind, -1, _ORDER), _decode_point(point.tobytes())))
        return selected, outputs

    def decode_rows(self, responses: list[bytes], width: int) -> ndarray:
        """Return the rows as signed integers, or raise ValueError if a response is malformed."""
        selected, outputs = self.decode_responses(responses, width)
        for row, pair in zip(selected, outputs, strict=True):
            for output in pair:
                row -= np.frombuffer(_derive_pad(output, width), np.uint32)
        return selected.view(np.int32)
