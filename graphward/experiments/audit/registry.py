"""The audit target of each level."""

from graphward.experiments.audit.graph import GraphTarget
from graphward.experiments.audit.node import NodeTarget
from graphward.experiments.audit.target import AuditTarget

TARGET_CLASSES: dict[str, type[AuditTarget]] = {"graph": GraphTarget, "node": NodeTarget}
