"""The exporter of each level that has one."""

from graphward.experiments.export.base import Exporter
from graphward.experiments.export.graph import GraphExporter
from graphward.experiments.export.node import NodeExporter

EXPORTERS: dict[str, type[Exporter]] = {"graph": GraphExporter, "node": NodeExporter}
