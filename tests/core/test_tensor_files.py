from pathlib import Path

import numpy as np
import pytest

from graphward import GraphwardError
from graphward.core.tensor_files import encode_versioned, read_versioned, write_versioned

PATH, ARRAYS = Path("state.safetensors"), {"weights": np.arange(3.0)}


@pytest.mark.parametrize("key", ["graphward", None])
@pytest.mark.parametrize("private", [False, True])
def test_round_trip(key, private):
    write_versioned(PATH, ARRAYS, {"run": "a"}, 1, key=key, private=private)
    with read_versioned(PATH, (1, 2), "a state file", key=key) as file:
        assert (file.version, file.header) == (1, {"run": "a"})
        np.testing.assert_equal(file.load_arrays(), ARRAYS)
    Path("default").touch()
    assert PATH.stat().st_mode == (0o100600 if private else Path("default").stat().st_mode)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"text", "is not a state file, or is damaged"),
        (encode_versioned(ARRAYS, {"run": "a"}, 1)[:-1], "is damaged"),
        (encode_versioned(ARRAYS, {}, 1), "is damaged"),  # raised by the caller's block
        (encode_versioned(ARRAYS, {"run": "a"}, 3), "version 3, and this release reads version 2"),
    ],
    ids=["missing", "text", "truncated", "incomplete header", "newer"],
)
def test_invalid_file_is_refused(content, message):
    if content:
        PATH.write_bytes(content)
    with (
        pytest.raises(GraphwardError, match=message),
        read_versioned(PATH, (1, 2), "a state file") as file,
    ):
        assert file.header["run"]
