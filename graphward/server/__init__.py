"""Validation, aggregation and evaluation, and the aggregation rules as Flower strategies."""

from graphward.server.rule_strategies import (
    AlignInsStrategy,
    FedAvgStrategy,
    FlameStrategy,
    FlTrustStrategy,
    FoolsGoldStrategy,
    MedianStrategy,
    MultiKrumStrategy,
    NormClipStrategy,
    RobustRateStrategy,
    TrimmedMeanStrategy,
    WardStrategy,
)
from graphward.server.strategies import DefendedStrategy

__all__ = [
    "AlignInsStrategy",
    "DefendedStrategy",
    "FedAvgStrategy",
    "FlTrustStrategy",
    "FlameStrategy",
    "FoolsGoldStrategy",
    "MedianStrategy",
    "MultiKrumStrategy",
    "NormClipStrategy",
    "RobustRateStrategy",
    "TrimmedMeanStrategy",
    "WardStrategy",
]
