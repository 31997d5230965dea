"""Function secret sharing between two servers, batched over NumPy arrays.

`dpf` generates and evaluates keys for point, equality and comparison functions. `gates` computes
on additive shares, and `run_locally` runs such a protocol in one process.
"""

from graphward.oblivious.fss import dpf, gates
from graphward.oblivious.fss.parties import run_locally
from graphward.oblivious.fss.randomness import share

__all__ = ["dpf", "gates", "run_locally", "share"]
