"""The settings of a federation: its model, training and defence, besides its data and attack."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from graphward.attacks.registry import get_attack_class
from graphward.core.applicability import Condition
from graphward.core.config import Device, OutputDirectory, Reference, define_setting
from graphward.core.errors import GraphwardError
from graphward.core.plugins import is_code_reference
from graphward.defenses.registry import (
    LEGACY_CLIPPING_DEFENSES,
    DefenseName,
    get_defense_class,
    get_defense_name,
)
from graphward.federation import attack_config
from graphward.federation.data_config import DataConfig, PartitionConfig, limit_to_graphs
from graphward.federation.hardening_config import (
    HARDENING_CONDITIONS,
    MAX_HARDENING_STEPS,
    limit_to_hardening,
)
from graphward.models import shapes
from graphward.tasks.node_config import limit_to_batch_norm
from graphward.tasks.registry import get_task

MAX_PROCESSES = 100
_GINE = shapes.GINE_DEFAULTS
_WIDTHS = ", ".join(f"{width} for {layer}" for layer, width in shapes.DEFAULT_WIDTH.items())

HEADS_CONDITIONS = (
    Condition(["heads"], "--model gat", lambda model: model == "gat"),
    Condition(
        ["heads"], "--depth 2 or more, since the last layer has one head", lambda depth: depth > 1
    ),
)


def _limit_to_defenses(name: str, examples: str) -> Condition:
    return Condition(
        [name],
        f"--defense {examples}",
        lambda defense: name in get_defense_class(defense).setting_names,
    )


class RunConfig(attack_config.TriggerConfig, DataConfig):
    resume_mutable_fields: ClassVar[set[str]] = {
        "out",
        "resume",
        "workers",
        "device",
        "tensorboard",
    }
    conditions: ClassVar[tuple[Condition, ...]] = (
        *HEADS_CONDITIONS,
        *HARDENING_CONDITIONS,
        Condition(
            ["width"],
            "a class with a parameter such as `hidden` that has no default; for "
            "one that has, write 'file.py:Name(hidden=N)'",
            lambda model, *, model_takes_width: model_takes_width,
        ),
        Condition(
            ["depth"],
            "a class with a parameter such as `num_layers` that has no default; for "
            "one that has, write 'file.py:Name(num_layers=N)'",
            lambda model, *, model_takes_depth: model_takes_depth,
        ),
        Condition(
            ["width"],
            "a hidden layer, which a node model of one layer lacks",
            lambda task, model, depth: (
                depth >= get_task(task).min_depth_with_width or model == "gin" or ":" in model
            ),
        ),
        limit_to_graphs("readout", "a node model does no pooling"),
        Condition(
            ["balance_classes"],
            "another defence, since this one always balances the classes",
            lambda defense: not get_defense_class(defense).balances_classes,
            accepted_values=[True],
        ),
        _limit_to_defenses("flame_noise", "flame"),
        _limit_to_defenses("flame_compare", "flame"),
        _limit_to_defenses("clip_noise", "clip"),
        _limit_to_defenses("tolerated", "trimmed-mean or multi-krum or rlr"),
        _limit_to_defenses("parts", "certified"),
        # A custom class is not imported until the data is read, and then it supplies a fact.
        Condition(
            ["server_graphs"],
            "--defense fltrust or ward",
            lambda defense: (
                is_code_reference(defense)
                or "server_graphs" in get_defense_class(defense).setting_names
            ),
        ),
        Condition(
            ["server_graphs"],
            "--defense fltrust or ward",
            lambda defense, *, defense_uses_root_dataset: defense_uses_root_dataset,
        ),
        limit_to_batch_norm("clip_statistics"),
        Condition(
            ["clip_statistics"],
            "another defence, since this one has its own rule for BatchNorm's statistics",
            lambda defense: not get_defense_class(defense).clips_statistics,
        ),
        Condition(
            ["clip_statistics"],
            "a model with BatchNorm's running statistics",
            lambda model, *, has_batch_norm: has_batch_norm,
            accepted_values=[False],
        ),
    )
    model: shapes.LayerKind | Reference = define_setting(
        "Model", "The message-passing layer; gine reads edge features.", "gcn"
    )
    width: int | None = define_setting(
        "Model",
        f"Hidden width ({_WIDTHS}; for nodes 16, and 64 for gat).",
        None,
        ge=shapes.MIN_WIDTH,
        le=shapes.MAX_WIDTH,
    )
    depth: int = define_setting(
        "Model",
        f"Number of layers ({_GINE['depth']} for gine, 2 for nodes).",
        4,
        ge=1,
        le=shapes.MAX_DEPTH,
    )
    heads: int = define_setting(
        "Model", "gat: attention heads in all layers but the last.", 8, ge=1, le=shapes.MAX_HEADS
    )
    readout: shapes.Readout | None = define_setting(
        "Model",
        "Pooling over nodes (mean; mean-sum for gine; sum for gcn and gat on TRIANGLES).",
        None,
    )
    rounds: int = define_setting(
        "Training", f"Number of rounds ({_GINE['rounds']} for gine).", 100, ge=1, le=1_000_000
    )
    clients_per_round: int | None = define_setting(
        "Training",
        "Clients that are sampled at random for each round (all).",
        None,
        ge=1,
        exclude_if=lambda value: value is None,
    )
    local_epochs: int = define_setting(
        "Training", "Passes over a client's data in each round.", 1, ge=1, le=shapes.MAX_EPOCHS
    )
    batch_size: int = define_setting(
        "Training",
        f"Graphs in a batch ({_GINE['batch_size']} for gine, a million for nodes).",
        128,
        ge=1,
        lt=2**63,
    )
    learning_rate: float = define_setting(
        "Training",
        f"Adam's step size ({_GINE['learning_rate']} for gine, 0.05 for nodes).",
        7e-4,
        gt=0,
    )
    schedule: shapes.Schedule | None = define_setting(
        "Training", "The learning rate over the rounds (constant; cosine for gine).", None
    )
    weight_decay: float | None = define_setting(
        "Training", "The L2 penalty (none; nodes: up to 0.0003).", None, ge=0, le=1
    )
    balance_classes: bool = define_setting(
        "Training", "Each client weighs its classes equally, however rare one is.", False
    )
    defense: DefenseName | Reference = define_setting(
        "Defence", "none is plain averaging. Flower's strategies go by name: FedMedian.", "none"
    )
    flame_noise: float = define_setting(
        "Defence", "flame: noise deviation over the median update norm.", 0.001, ge=0, le=1
    )
    flame_compare: Literal["models", "updates"] = define_setting(
        "Defence", "flame: what is clustered.", "models"
    )
    clip_noise: float = define_setting(
        "Defence", "clip: noise deviation over the median update norm.", 0.001, ge=0, le=1
    )
    tolerated: float = define_setting(
        "Defence",
        "trimmed-mean, multi-krum, rlr: the fraction of attackers to tolerate.",
        0.2,
        ge=0,
        lt=0.5,
    )
    clip_statistics: bool = define_setting(
        "Defence",
        "Limit each client's change of BatchNorm's statistics to twice the median change.",
        True,
    )
    server_graphs: int = define_setting(
        "Defence",
        "fltrust, ward: test graphs or nodes, up to half, for the server's use.",
        100,
        ge=2,
    )
    parts: int = define_setting(
        "Defence", "certified: how many parts of a graph vote.", 31, ge=2, le=256
    )
    harden: bool = define_setting(
        "Defence",
        "After the last round, retrain the model on one trusted party's data to ignore triggers.",
        False,
    )
    harden_steps: int | None = define_setting(
        "Defence",
        "harden: optimizer steps (as many as cost less than the federation did).",
        None,
        ge=1,
        le=MAX_HARDENING_STEPS,
    )
    harden_unlabeled: str | None = define_setting(
        "Defence", "harden: trusted unlabelled graphs, such as a .smi file.", None, min_length=1
    )
    score_clients: bool = define_setting(
        "Run", "Also score every client's own model in every round.", False
    )
    tensorboard: bool = define_setting(
        "Run", "Write each round's scores to tensorboard/ in the run's directory.", False
    )
    workers: int | None = define_setting(
        "Run", "Threads or actors (up to one for each core).", None, ge=1, le=1024
    )
    device: Device = "cpu"
    out: OutputDirectory = None
    resume: bool = define_setting(
        "Run", "Continue the run in --out, with its settings, if it holds one.", False
    )

    @classmethod
    def add_legacy_defaults(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        return {"clip_statistics": values.get("defense") in LEGACY_CLIPPING_DEFENSES, **values}

    @property
    def defense_name(self) -> str:
        return get_defense_name(self.defense)

    def count_round_clients(self, client_count: int) -> int:
        """Return how many of `client_count` clients train in a round; 0 while that is unknown.

        Raises:
            GraphwardError: `clients_per_round` exceeds `client_count`.
        """
        if 0 < client_count < (self.clients_per_round or 0):
            raise GraphwardError(
                f"--clients-per-round {self.clients_per_round} exceeds the {client_count} "
                "client(s)."
            )
        return self.clients_per_round or client_count

    @model_validator(mode="after")
    def _validate_heads(self) -> Self:
        width = self.width or shapes.DEFAULT_WIDTH["gat"]
        if self.model == "gat" and self.depth > 1 and width % self.heads:
            nearest = max(1, round(width / self.heads)) * self.heads
            raise ValueError(
                f"gat's width ({width}) must be a multiple of its {self.heads} heads, "
                f"such as {nearest}."
            )
        return self


class Settings(RunConfig, attack_config.PoisonConfig, PartitionConfig):
    """The validated settings of `simulate`, which accepts an instance as `config`.

    Args:
        **values: The flags of `graphward simulate`, with underscores.

    Raises:
        pydantic.ValidationError: A value is outside its range, or values conflict.
    """

    job = "simulate"
    resume_mutable_fields = RunConfig.resume_mutable_fields | {"runtime", "ray_address"}
    conditions = (
        *attack_config.FREEZE_NORMS_CONDITIONS,
        Condition(
            ["readout"],
            "a built-in model, since a class does its own pooling",
            lambda model, attack: ":" not in model or get_attack_class(attack).trains_surrogate,
        ),
        Condition(
            ["twin"],
            "an attacker",
            attack_config.has_attacker,
            accepted_values=[False],
            is_control=True,
        ),
        limit_to_hardening(["harden_client"]),
        Condition(["ray_address"], "--runtime ray", lambda runtime: runtime in ("auto", "ray")),
    )
    harden_client: int | None = define_setting(
        "Defence", "harden: the honest client whose data is used, from 0 (the last).", None, ge=0
    )
    twin: bool = define_setting("Run", "Also train the clean twin, the attack's control.", True)
    local_baseline: bool = define_setting("Run", "Also train each client alone.", False)
    runtime: Literal["auto", "local", "batched", "ray", "grpc"] = define_setting(
        "Run",
        "Threads, Ray actors or processes give the same model; auto picks the faster. "
        "batched trains all clients as one batch, and rounds differently.",
        "auto",
    )
    ray_address: str | None = define_setting(
        "Run", "ray: join this cluster, given as HOST:PORT or auto.", None, min_length=1
    )

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.runtime == "grpc" and self.clients > MAX_PROCESSES:
            raise ValueError(
                f"--runtime grpc starts a process for each client, up to {MAX_PROCESSES}; "
                "use --runtime ray for more."
            )
        if self.runtime == "grpc" and "__main__:" in self.model + self.attack:
            raise ValueError("--runtime grpc needs a class from a file: give 'file.py:Name'.")
        if self.local_triggers > self.clients and not self.client_column:
            raise ValueError(
                f"There are more attackers than clients: --malicious is {self.malicious} "
                f"and --clients is {self.clients}."
            )
        if self.local_triggers and self.start_round > self.rounds:
            raise ValueError(
                f"The attack would start in round {self.start_round}, after the last "
                f"of {self.rounds} rounds."
            )
        if self.local_triggers and (self.stop_round or 0) >= self.rounds:
            raise ValueError(
                f"--stop-round {self.stop_round} leaves no round after the attack, since --rounds "
                f"is {self.rounds}."
            )
        return self
