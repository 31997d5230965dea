"""Independent random streams from one seed."""

from zlib import crc32

import numpy as np


def make_rng(seed: int | None, purpose: str, *indices: int) -> np.random.Generator:
    """Return the generator for one purpose, such as ("shuffle", client_id, round).

    Streams are independent of each other's use. An attacked run and its twin therefore differ
    only in the poisoning, and the order in which workers finish has no effect. `purpose` is
    hashed, so changing that string changes every seeded result.
    """
    key = (crc32(purpose.encode()), *indices)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
