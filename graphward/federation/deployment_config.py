"""The settings of `graphward split`, `server` and `client`."""

from typing import Any, Self

from pydantic import model_validator

from graphward.attacks.registry import NO_ATTACK, AttackName, get_attack_class
from graphward.core.applicability import Condition
from graphward.core.config import Device, Reference, define_setting
from graphward.core.errors import GraphwardError
from graphward.data.partitioning.options import MAX_CLIENTS
from graphward.federation.attack_config import (
    ATTACKER_SETTINGS,
    FREEZE_NORMS_CONDITIONS,
    TRIGGER_SETTINGS,
    PoisonConfig,
    has_attacker,
)
from graphward.federation.config import RunConfig
from graphward.federation.data_config import PartitionConfig, TaskConfig
from graphward.federation.hardening_config import limit_to_hardening

_MAX_TIMEOUT_SECONDS = 31 * 24 * 3600


class SplitConfig(PartitionConfig):
    out: str = define_setting("Run", "A new or empty directory.", min_length=1)


class ServerConfig(RunConfig):
    job = "server"
    resume_mutable_fields = RunConfig.resume_mutable_fields | {
        "credentials",
        "listen",
        "deadline",
        "quorum",
        "wait",
    }
    conditions = (
        Condition(TRIGGER_SETTINGS, "--triggers 1 or more", lambda triggers: triggers > 0),
        Condition(
            ["readout"],
            "a built-in model, since a class does its own pooling",
            lambda model: ":" not in model,
        ),
        limit_to_hardening(["harden_data"]),
        Condition(
            ["credentials", "listen"],
            "`graphward server`, since `flwr run` uses Flower's own connections",
            lambda *, is_flower_run: not is_flower_run,
        ),
    )
    data: str = define_setting(
        "Data", "The test set, in any form that simulate reads.", min_length=1
    )
    schema_file: str | None = define_setting(
        "Data", "Classes and features to announce (schema.json in --data, else fitted on it).", None
    )
    triggers: int = define_setting(
        "Attack",
        "Local triggers to score the model on. This makes no client attack.",
        0,
        ge=0,
        le=MAX_CLIENTS,
    )
    harden_data: str | None = define_setting(
        "Defence", "harden: labelled data that you trust, not the test set.", None, min_length=1
    )
    credentials: str | None = define_setting(
        "Network", "The server's directory from `graphward keys`. Required.", None
    )
    listen: str = define_setting("Network", "HOST:PORT to accept clients on.", "0.0.0.0:9455")
    deadline: float = define_setting(
        "Network", "Seconds that a round waits for replies.", 120, gt=0, le=_MAX_TIMEOUT_SECONDS
    )
    quorum: int | None = define_setting(
        "Network", "Usable replies that a round needs (a majority of its clients).", None, ge=1
    )
    wait: float = define_setting(
        "Network",
        "Seconds to wait for everyone at the start, or for a quorum later.",
        600,
        gt=0,
        le=_MAX_TIMEOUT_SECONDS,
    )

    @property
    def local_triggers(self) -> int:
        return self.triggers

    def resolve_quorum(self, client_count: int) -> int:
        """Return the usable replies that a round needs. Raise if no round can have them."""
        count = self.count_round_clients(client_count)
        if (quorum := self.quorum or count // 2 + 1) > count:
            source = "of --clients-per-round" if self.clients_per_round else "in the roster"
            raise GraphwardError(
                f"A quorum of {quorum} needs more than the {count} client(s) {source}."
            )
        return quorum


class LocalTrainingConfig(PoisonConfig, TaskConfig):
    conditions = (
        *FREEZE_NORMS_CONDITIONS,
        Condition(
            ["trigger", "target_class", *TRIGGER_SETTINGS, *ATTACKER_SETTINGS],
            "--attack dba or another attack",
            lambda attack, *, is_attack_set: is_attack_set,
        ),
        Condition(
            ["trigger", "target_class"],
            "an attacker",
            has_attacker,
            is_control=True,
        ),
        Condition(
            ["trigger"],
            "another attack, since this one injects all local triggers",
            lambda attack: not get_attack_class(attack).is_centralized,
        ),
        Condition(
            ["model"],
            "a server whose model is not built in",
            lambda *, is_server_model_custom: is_server_model_custom,
        ),
    )
    data: str = define_setting("Data", "This client's graphs or graph, in any form.", min_length=1)
    model: Reference | None = define_setting(
        "Model", "Needed if the server's model is not built in.", None
    )
    attack: AttackName | Reference = define_setting(
        "Attack", "cba injects all local triggers, and the others one.", NO_ATTACK
    )
    trigger: int | None = define_setting(
        "Attack", "Which local trigger, from 0 (this client's id).", None, ge=0
    )
    seed: int = define_setting(
        "Attack", "Decides the triggers, so attackers must share it.", 0, ge=0, lt=2**63
    )
    device: Device = "cpu"

    def check_applicability(self, **facts: Any) -> Self:
        # The default "none" is no request for a clean control; an explicit one is.
        return super().check_applicability(is_attack_set="attack" in self.model_fields_set, **facts)

    @model_validator(mode="after")
    def _validate_attack_parameters(self) -> Self:
        attack_class = get_attack_class(self.attack)
        if attack_class.requires_boost and self.boost is None:
            raise ValueError(f"{self.attack} needs --boost, such as clients over attackers.")
        if attack_class.adapts_to_defense and self.evade is None:
            raise ValueError(
                f"{self.attack} needs --evade: a client does not know the server's defence."
            )
        return self


class ClientConfig(LocalTrainingConfig):
    server: str = define_setting("Network", "The server, as HOST:PORT.")
    credentials: str = define_setting("Network", "This client's directory from `graphward keys`.")
    wait: float = define_setting(
        "Network", "Seconds to retry an unreachable server.", 600, gt=0, le=_MAX_TIMEOUT_SECONDS
    )
    state: str | None = define_setting(
        "Run", "A directory in which optimizer state survives a restart.", None, min_length=1
    )
