"""The settings of a federation's data, and of how it is divided among the clients."""

from typing import Any, ClassVar, Literal

from pydantic import field_validator

from graphward.core.applicability import Condition
from graphward.core.config import ColumnsConfig, define_setting
from graphward.data.partitioning.options import DEFAULT_TEST_FRACTION, MAX_CLIENTS
from graphward.tasks.registry import get_task


def limit_to_graphs(name: str, reason: str, *accepted_values: object) -> Condition:
    return Condition(
        [name],
        f"a set of graphs, since {reason}",
        lambda data, task: name not in get_task(task).inapplicable_settings,
        accepted_values=accepted_values,
    )


SPLIT_COLUMN_CONDITION = Condition(
    ["split_column"],
    "a table with one row for each molecule or graph",
    lambda data, *, reads_split_column: reads_split_column,
)


class TaskConfig(ColumnsConfig):
    conditions: ClassVar[tuple[Condition, ...]] = (SPLIT_COLUMN_CONDITION,)
    data: str = define_setting(
        "Data",
        "Molecules, many graphs or one: files, a name such as NCI1 or Cora, or 'synthetic'.",
        min_length=1,
    )
    task: Literal["auto", "graph", "node"] = define_setting(
        "Data", "What is classified; auto takes nodes if the data is one graph.", "auto"
    )
    split_column: str | None = define_setting(
        "Data", "A table's column that marks rows as train, validation or test.", None
    )

    @property
    def unit(self) -> str:
        return get_task(self.task).level


class DataConfig(TaskConfig):
    conditions: ClassVar[tuple[Condition, ...]] = (
        limit_to_graphs("features", "one graph's nodes keep their own features", "auto"),
    )
    features: Literal["auto", "labels", "attributes", "degrees", "ogb"] = define_setting(
        "Data",
        "Node inputs; ogb is the atom and bond features of PyG's from_smiles. auto takes ogb for "
        "molecules with gine, multilabel or regression, else the first that the data has.",
        "auto",
    )


class PartitionConfig(DataConfig):
    conditions: ClassVar[tuple[Condition, ...]] = (
        limit_to_graphs("subset", "all nodes of one graph are used"),
        limit_to_graphs("client_column", "each site gives its own graph to a `graphward client`"),
        Condition(
            ["validation_fraction"],
            "a set of graphs",
            lambda data, task: get_task(task).has_validation_set,
            accepted_values=(0,),
        ),
        Condition(
            ["subset"],
            "data with more graphs than that",
            lambda subset, data, *, example_count: subset is None or subset < example_count,
        ),
        Condition(
            ["test_nodes"],
            "one graph",
            lambda data, task, *, data_task: "test_nodes" not in data_task.inapplicable_settings,
        ),
        Condition(
            ["test_fraction"], "--test-nodes random", lambda test_nodes: test_nodes != "public"
        ),
        Condition(["non_iid_share"], "--split non-iid", lambda split: split == "non-iid"),
        Condition(["dirichlet_alpha"], "--split dirichlet", lambda split: split == "dirichlet"),
    )
    clients: int = define_setting("Data", "Number of clients.", 5, ge=1, le=MAX_CLIENTS)
    subset: int | None = define_setting(
        "Data", "Use about this many graphs, stratified by class (all).", None, ge=10
    )
    test_fraction: float = define_setting(
        "Data", "Fraction of each class held out for testing.", DEFAULT_TEST_FRACTION, gt=0, lt=1
    )
    validation_fraction: float = define_setting(
        "Data", "Fraction of the graphs held out to select the round to keep.", 0, ge=0, lt=1
    )
    split: Literal["iid", "non-iid", "dirichlet", "scaffold", "louvain"] = define_setting(
        "Data",
        "How clients' data differ (louvain for nodes). iid is also called random; scaffold "
        "also holds out whole scaffolds.",
        "iid",
    )
    test_nodes: Literal["public", "random"] | None = define_setting(
        "Data", "Nodes: the data's own test nodes (if it has any), or a --test-fraction.", None
    )
    client_column: str | None = define_setting(
        "Data", "A table's column of sites, each of which becomes a client.", None
    )
    non_iid_share: float | None = define_setting(
        "Data",
        "non-iid: the fraction of a class at its clients (0.7 of two classes, else 0.5).",
        None,
        gt=0,
        le=1,
    )
    dirichlet_alpha: float = define_setting("Data", "dirichlet: smaller is more uneven.", 0.5, gt=0)

    @field_validator("split", mode="before")
    @classmethod
    def _normalize_split(cls, value: Any) -> Any:
        return "iid" if str(value).strip().lower() == "random" else value
