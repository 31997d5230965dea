"""The base class of task levels. What the outputs mean is the model's `Objective`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, cast

if TYPE_CHECKING:
    from graphward.data.dataset import Dataset
    from graphward.data.partitioning.options import PartitionOptions
    from graphward.data.partitioning.partition import Partition
    from graphward.data.schema import Schema


class Task(ABC):
    """The rules of a federation for one level. `values` are the settings that were set."""

    level: ClassVar[str]  # Also the noun for one example in messages.
    schema_class: ClassVar[type[Schema]]
    inapplicable_settings: ClassVar[frozenset[str]] = frozenset()
    has_validation_set: ClassVar[bool] = False
    """Whether a federation can hold out validation examples."""
    supports_batching: ClassVar[bool] = False
    """Whether the level's built-in models have a form with a replica axis."""
    min_depth_with_width: ClassVar[int] = 1
    """The smallest depth at which a built-in model other than GIN has a hidden layer."""
    unreported_settings: ClassVar[frozenset[str]] = frozenset()
    test_set_context: ClassVar[str] = ""
    """Inserted after the size of the test set in the output of `graphward split`."""
    min_clean_deviation: ClassVar[float]
    """Of a trigger's success, between clean models with the same initialization and data."""
    no_candidate_message: ClassVar[str]
    """The error if no attacker can poison an example of `{classes}`."""

    @abstractmethod
    def validate_settings(self, values: Mapping[str, Any], dataset: Any) -> None:
        """Raise `GraphwardError` if one of `values` is invalid for this level or `dataset`."""

    def get_defaults(self, values: Mapping[str, Any], dataset: Any) -> dict[str, Any]:
        """Return the defaults that differ from those of the config classes."""
        return {}

    def prepare_features(self, dataset: Any, features: str, *, reads_edges: bool) -> Dataset:
        """Return `dataset` with the derived features that `--features` selects."""
        return cast("Dataset", dataset)

    @abstractmethod
    def fit_schema(self, dataset: Any, features: Any) -> tuple[Schema, list[str]]:
        """Return a schema fitted on all of `dataset`, and notes for the user."""

    @abstractmethod
    def count_features(self, dataset: Any, features: Any) -> int:
        """Return the width of a model's input under the setting `features`."""

    @abstractmethod
    def partition(self, dataset: Any, options: PartitionOptions) -> Partition:
        """Split `dataset` into a test set and the clients' training sets."""

    @abstractmethod
    def count_graphs(self, dataset: Dataset) -> int: ...
