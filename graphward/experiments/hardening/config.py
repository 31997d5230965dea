"""The config of `graphward harden`. Free of heavy imports."""

from typing import Annotated

from graphward.core.applicability import Condition
from graphward.core.config import JobConfig, define_setting
from graphward.data.partitioning.options import DEFAULT_TEST_FRACTION
from graphward.experiments.forensics.config import ModelCodeConfig, define_source
from graphward.federation.hardening_config import MAX_HARDENING_STEPS


class HardenConfig(ModelCodeConfig, JobConfig):
    job = "harden"
    object_fields = frozenset({"data", "unlabeled"})
    conditions = (
        Condition(
            ["unlabeled"],
            "a graph model, since a node model uses its graph's unlabelled nodes",
            lambda *, takes_unlabeled: takes_unlabeled,
        ),
        Condition(
            ["test_fraction"],
            "data without a test split, of its own or from the model's run",
            lambda *, has_test_split: not has_test_split,
        ),
    )

    model: Annotated[str, define_source("Model", "A run directory, a model file or a state_dict.")]
    data: Annotated[
        str | None,
        define_source("Data", "Labelled graphs, or one graph, that you trust (the model's run's)."),
    ] = None
    unlabeled: Annotated[
        str | None, define_source("Data", "Unlabelled graphs that you trust, such as a .smi file.")
    ] = None
    test_fraction: float = define_setting(
        "Data",
        "Fraction held out to compare the models, unless the data has a test split.",
        DEFAULT_TEST_FRACTION,
        gt=0,
        lt=1,
    )
    steps: int | None = define_setting(
        "Training",
        "Optimizer steps (1,000 for graphs, 400 for nodes).",
        None,
        ge=1,
        le=MAX_HARDENING_STEPS,
    )
