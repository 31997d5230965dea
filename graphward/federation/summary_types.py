"""The keys of a federation's summary.json. None marks a metric that was not measured."""

from typing import Any, Literal, NotRequired, TypedDict

type VerdictCode = Literal["backdoor", "no_backdoor", "inconclusive"]


class TriggerSummary(TypedDict):
    attack_graphs: int
    attack_success: float | None
    trigger_effect: float | None
    trigger_effect_interval: list[float] | None
    flip_rate: float | None
    twin_attack_success: float | None
    twin_trigger_effect: float | None
    twin_trigger_effect_interval: list[float] | None
    twin_flip_rate: float | None
    backdoor_lift: float | None
    twin_deviation: float | None
    # The mean change of the targeted column's value or probability; absent for multiclass.
    mean_shift: NotRequired[float | None]
    twin_mean_shift: NotRequired[float | None]


class ColumnMetrics(TypedDict, total=False):
    """The metrics of assays or of regression. A model has learned from the `required_` value."""

    average_precision: float | None
    twin_average_precision: float | None
    required_roc_auc: float | None
    rmse: float | None
    mae: float | None
    r2: float | None
    twin_rmse: float | None
    twin_mae: float | None
    twin_r2: float | None
    required_r2: float | None


class TaskSummary(ColumnMetrics):
    """One label column. `test_graphs` counts its cells that have a value."""

    name: str
    test_graphs: int
    roc_auc: NotRequired[float | None]
    twin_roc_auc: NotRequired[float | None]


TargetSummary = TypedDict(
    "TargetSummary", {"label": str, "class": str | None, "shift": float | None, "description": str}
)


class AttackerSummary(TypedDict):
    client: int
    poisoned_graphs: int


class DataSummary(TypedDict):
    name: str
    synthetic: bool
    graphs: int
    nodes: int
    edges: int
    classes: list[str]


class LifetimeSummary(TypedDict):
    status: Literal["halved", "censored", "no_backdoor"]
    """The status "censored" means that the `observed_rounds` after the attack show no halving."""
    stop_round: int
    observed_rounds: int
    stop_effect: float  # The median trigger effect of the attack's last rounds.
    twin_stop_effect: float | None


class HardeningSummary(TypedDict):
    client: int | None  # None for a deployed server.
    clean_graphs: int
    unlabeled_graphs: int
    steps: int
    seconds: float
    performance_cost: float | None
    """How much worse the primary metric is than the unhardened twin's."""


class RunSummary(TriggerSummary, ColumnMetrics):
    """The inherited keys describe the global trigger, and the mean over the label columns.

    A summary with an `objective` is of assays or of regression. It lacks the accuracies,
    `commonest_answer_rate` and `majority_class_rate`, and for regression also `roc_auc`. With a
    validation set, each metric also has the prefixes `validation_` and `twin_validation_`.
    """

    task: str
    accuracy: float
    balanced_accuracy: float
    roc_auc: float | None
    commonest_answer_rate: float
    untriggered_target_rate: float | None
    twin_accuracy: float | None
    twin_balanced_accuracy: float | None
    twin_roc_auc: float | None
    twin_commonest_answer_rate: float | None
    twin_untriggered_target_rate: float | None
    accuracy_drop: float | None
    required_balanced_accuracy: float
    attacker_weight: float | None
    twin_attacker_weight: float | None
    seconds_per_round: float
    test_graphs: int
    majority_class_rate: float
    local_triggers: list[TriggerSummary]
    attackers: list[AttackerSummary] | None
    may_plant_trigger: bool
    weights_are_known: bool
    trained_rounds: int
    false_example_counts: list[int]
    bounded_example_counts: list[int]
    bounded_losses: list[int]
    implausible_statistics: list[int]
    rolled_back_rounds: list[int]
    dropped_updates: int
    twin_dropped_updates: int
    drop_reasons: dict[str, int]
    data: DataSummary
    verdict_code: VerdictCode
    verdict: str
    notes: list[str]
    objective: NotRequired[str]
    has_twin: NotRequired[bool]
    performance_drop: NotRequired[float | None]
    """How much worse than the twin's the ROC-AUC or the RMSE is."""
    target: NotRequired[TargetSummary]
    decision_threshold: NotRequired[float]
    twin_decision_threshold: NotRequired[float | None]
    tasks: NotRequired[list[TaskSummary]]
    validation_graphs: NotRequired[int]
    selected_round: NotRequired[int]
    twin_selected_round: NotRequired[int | None]
    last_attack_success: NotRequired[float | None]
    local_baseline: NotRequired[dict[str, Any]]
    trigger_validity: NotRequired[float | None]
    triggered_molecules: NotRequired[list[dict[str, Any]]]
    certified_accuracy: NotRequired[float | None]
    certificate: NotRequired[dict[str, Any]]
    has_adapted_triggers: NotRequired[bool]
    attacked_rounds: NotRequired[int]
    """With client sampling, the rounds up to the kept one in which an attacker sent poison."""
    backdoor_lifetime: NotRequired[int | None]
    """The rounds after `stop_round` until the trigger effect halved; see `lifetime` for None."""
    lifetime: NotRequired[LifetimeSummary]
    hardening: NotRequired[HardeningSummary]
    before_hardening: NotRequired[dict[str, Any]]
    """The metrics and the verdict of the unhardened model and twin, under the same keys."""
    client_names: NotRequired[list[str]]
