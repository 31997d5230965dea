"""Zero-copy decoding of Flower's arrays, which may come from an untrusted sender."""

from collections.abc import Mapping
from functools import lru_cache
from io import BytesIO
from math import prod

import numpy as np
from flwr.app import Array, ArrayRecord, RecordDict
from flwr.common.constant import SType

_NPY_PREFIX = b"\x93NUMPY\x01\x00"


@lru_cache(maxsize=1024)
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    return np.lib.format.read_array_header_1_0(BytesIO(header))


def read_array(array: Array) -> np.ndarray:
    """Return a read-only view. Unlike `Array.numpy`, this never allocates the header's shape."""
    data, prefix_end = array.data, len(_NPY_PREFIX)
    if array.stype != SType.NUMPY or not data.startswith(_NPY_PREFIX):
        raise ValueError("not a NumPy array")
    offset = prefix_end + 2 + int.from_bytes(data[prefix_end : prefix_end + 2], "little")
    try:
        shape, is_fortran, dtype = _parse_header(data[prefix_end:offset])
    except Exception as error:  # numpy propagates the tokenizer's and the parser's errors
        raise ValueError("its header is malformed") from error
    if dtype.kind not in "biuf" or len(data) - offset != prod(shape) * dtype.itemsize:
        raise ValueError("its header does not match its content")
    values = np.frombuffer(data, dtype, offset=offset)
    return values.reshape(shape, order="F" if is_fortran else "C")


def get_records[Record](content: RecordDict, record_type: type[Record]) -> dict[str, Record]:
    """Replace `content.array_records` and the like, whose reference cycles retain the message."""
    return {name: record for name, record in content.items() if isinstance(record, record_type)}


def from_record(record: ArrayRecord) -> dict[str, np.ndarray]:
    return {name: read_array(array) for name, array in record.items()}


def to_record(arrays: Mapping[str, np.ndarray]) -> ArrayRecord:
    return ArrayRecord({name: Array.from_numpy_ndarray(array) for name, array in arrays.items()})
