"""The protocol's constants. `--help` imports this module, so it has no heavy imports."""

from typing import Literal

Engine = Literal["sparse", "dense"]

DEFAULT_PORTS = {"party-0": 9460, "party-1": 9461, "dealer": 9462}
DEFAULT_BATCH, DEFAULT_LOG = 8, 16
DEFAULT_RANGE, DEFAULT_GAIN, MAX_BITS = 8, 6, 14
"""Base-2 logarithms of the public bounds on a graph's amplification and on a model's gain."""

BIAS_DIGITS = 4
SCALE_COLUMNS = 3 + BIAS_DIGITS
"""For each node: whether it exists, d^-1/2, 1/d, and the digits of d^1/2."""

MAX_BATCH, MAX_LOG = 1024, 256
MAX_CAPACITY, MAX_DENSE_NODES, MAX_ENTRIES, MAX_VALUES = 2**21, 25_000, 2**26, 2**30
MAX_QUERY_NODES, MAX_BUDGET = 1024, 10**12

ID_BUCKET_LOAD, ID_BUCKET_SLOTS = 32, 96
"""The id index has a bucket of 96 slots for every 32 nodes of the capacity."""
ID_ENTRY_WORDS, ID_SALT_WORDS = 3, 4  # in 32-bit words

# Fractional bits of products, activations, features, d^-1/2, 1/d, and W0, W1 and b1.
PRODUCT_BITS, ACTIVATION_BITS, FEATURE_BITS, ROOT_BITS, INVERSE_BITS = 48, 16, 16, 18, 20
UNIT_BITS = 2  # A normalized W0 has this many fractional bits fewer, and its units are scaled up.
W0_BITS, W1_BITS, B1_BITS = 14, 12, PRODUCT_BITS - (MAX_BITS - DEFAULT_RANGE)
