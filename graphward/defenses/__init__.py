"""Aggregation rules. None is ever told who is malicious."""

from graphward.defenses.aggregation.clipping import NormClip
from graphward.defenses.aggregation.fedavg import FedAvg
from graphward.defenses.aggregation.flame import Flame
from graphward.defenses.aggregation.fltrust import FlTrust
from graphward.defenses.aggregation.foolsgold import FoolsGold
from graphward.defenses.aggregation.multi_krum import MultiKrum
from graphward.defenses.aggregation.order_statistics import Median, TrimmedMean
from graphward.defenses.aggregation.robust_rate import RobustRate
from graphward.defenses.aggregation.updates import Aggregate, Updates
from graphward.defenses.aggregation.ward import Ward
from graphward.defenses.base import Defense

__all__ = [
    "Aggregate",
    "Defense",
    "FedAvg",
    "FlTrust",
    "Flame",
    "FoolsGold",
    "Median",
    "MultiKrum",
    "NormClip",
    "RobustRate",
    "TrimmedMean",
    "Updates",
    "Ward",
]
