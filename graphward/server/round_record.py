"""The result of one round. The field names are checkpoint keys."""

from dataclasses import dataclass, field


@dataclass(kw_only=True)
class AggregationReport:
    """How one round's aggregation treated each client.

    Attributes:
        shares: Each valid update's weight in the aggregate. They sum to 1 unless the model did not
            change. A rule that is not a weighted mean, such as a median, gives None.
        dropped: The reason for each selected client that has no valid update.
        false_counts: The clients that reported an invalid or implausible example count.
        bounded_claims: For "loss" and "num-examples", the clients whose value was clipped.
        implausible_statistics: The clients whose buffers moved implausibly far.
        rolled_back: Whether most clients diverged, so that the previous model was restored.
    """

    shares: dict[int, float | None] = field(default_factory=dict)
    dropped: dict[int, str] = field(default_factory=dict)
    false_counts: list[int] = field(default_factory=list)
    bounded_claims: dict[str, list[int]] = field(default_factory=dict)
    implausible_statistics: list[int] = field(default_factory=list)
    rolled_back: bool = False


@dataclass(kw_only=True)
class RoundRecord(AggregationReport):
    round: int
    seconds: float = 0.0
    scores: dict[str, float] = field(default_factory=dict)
    client_scores: dict[int, dict[str, float]] = field(default_factory=dict)
    triggers: dict[int, str] = field(default_factory=dict)
    """The encoded triggers of each adaptive attacker that changed them in this round."""
