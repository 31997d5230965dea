"""Decoding Flower's arrays from untrusted bytes."""

import numpy as np
import pytest
from flwr.app import Array
from hypothesis import given
from hypothesis import strategies as st

from graphward.transport.arrays import read_array

VALUES = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))


def test_fortran_order_round_trips():
    assert read_array(Array(VALUES)).tolist() == VALUES.tolist()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"NUMPY", b"OTHER", "not a NumPy array"),
        (b"(2, 3)", b"(2, 3 ", "is malformed"),
        (b"(2, 3), }         ", b"(2, 3000000000), }", "does not match"),
        (b"<f4", b"<U1", "does not match"),
    ],
)
def test_invalid_header_is_rejected(old, new, message):
    array = Array(VALUES)
    array.data = array.data.replace(old, new)
    with pytest.raises(ValueError, match=message):
        read_array(array)


@given(st.integers(0, 130), st.binary(min_size=1, max_size=4))
def test_corrupted_array_is_rejected_or_matches_numpy(offset, corruption):
    array = Array(VALUES)
    array.data = array.data[:offset] + corruption + array.data[offset + len(corruption) :]
    try:
        actual = read_array(array)
    except ValueError as error:
        assert str(error).startswith(("not a NumPy array", "its header"))
    else:
        np.testing.assert_array_equal(actual, array.numpy(), strict=True)
