"""The values that determine a partition. Imports no NumPy, so that `--help` can use them."""

from dataclasses import dataclass
from typing import Literal

MAX_CLIENTS = 10_000
DEFAULT_TEST_FRACTION = 0.2


@dataclass(frozen=True, kw_only=True)
class PartitionOptions:
    """Each field but `is_client_count_explicit` has the name and the meaning of a setting."""

    seed: int
    clients: int
    split: str
    features: Literal["auto", "labels", "attributes", "degrees", "ogb"]
    subset: int | None
    test_fraction: float
    test_nodes: str | None
    client_column: str | None
    non_iid_share: float | None
    dirichlet_alpha: float
    is_client_count_explicit: bool
    """Whether the user set `clients`, which must then equal the number of sites."""
    validation_fraction: float = 0


def resolve_non_iid_share(fraction: float | None, class_count: int) -> float:
    return fraction or (0.7 if class_count == 2 else 0.5)
