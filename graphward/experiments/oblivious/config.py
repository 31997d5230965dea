"""The settings of `graphward oblivious demo`."""

from graphward.core.config import define_setting
from graphward.oblivious.limits import Engine
from graphward.tasks.node_config import NodeJobConfig


class ObliviousDemoConfig(NodeJobConfig):
    job = "oblivious demo"

    model: str | None = define_setting(
        "Model", "A two-layer GCN's file (one is trained).", None, min_length=1
    )
    engine: Engine = define_setting("Model", "The aggregation protocol.", "sparse")
    labels_only: bool = define_setting("Model", "Release no probabilities.", False)
    changes: int = define_setting(
        "Run", "Number of random changes, eight per update.", 24, ge=1, le=10_000
    )
    check: int = define_setting(
        "Run", "Maximum nodes to query before and after the changes.", 4096, ge=1
    )
