"""Builds the defense that the settings name: built in, a Flower strategy, or a custom class."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from flwr.serverapp.strategy import FedAvg, Strategy

from graphward.core.errors import GraphwardError
from graphward.core.plugins import Plugin
from graphward.defenses.aggregation.clipping import compute_buffer_clipping
from graphward.defenses.aggregation.updates import Aggregate, Updates
from graphward.defenses.base import Defense, DefenseContext, RootDatasetTrainer
from graphward.defenses.registry import DEFENSES, get_defense_class
from graphward.federation.config import RunConfig
from graphward.server.flower_adapter import FlowerStrategyAdapter


def load_defense_class(name: str) -> type[Defense]:
    target = get_defense_class(name) if name in DEFENSES else Plugin.load(name, "defense").target
    return target if isinstance(target, type) and issubclass(target, Defense) else Defense


def make_defense(
    settings: RunConfig,
    client_count: int,
    create_trainer: Callable[[], RootDatasetTrainer] | None = None,
) -> Defense:
    defense_class = load_defense_class(settings.defense)
    client_count = settings.count_round_clients(client_count)
    names = {"seed", "defense", "clients_per_round", *defense_class.setting_names}
    context = DefenseContext(
        settings=SimpleNamespace(**settings.model_dump(include=names)),
        client_count=client_count,
        create_trainer=create_trainer,  # type: ignore[arg-type]
    )
    defense_class.validate_settings(context.settings, client_count)
    if settings.defense in DEFENSES:
        return defense_class(**defense_class.get_arguments(context))
    plugin = Plugin.load(settings.defense, "defense")
    with plugin.wrap_errors():
        arguments = {
            "seed": settings.seed,
            "num_sampled_clients": max(1, client_count),
            "client_learning_rate": settings.learning_rate,
        } | defense_class.get_arguments(context)
    return PluginDefense(plugin, arguments)


class PluginDefense(Defense):
    """Adapts a custom class or a Flower strategy: errors name their line, results are validated."""

    def __init__(self, plugin: Plugin, arguments: Mapping[str, Any]) -> None:
        self._plugin, self._arguments = plugin, arguments
        self._defense = self._build_defense()

    def _build_defense(self) -> Any:
        # Flower's privacy wrappers take the strategy that they wrap.
        defense = self._plugin.build(**{"strategy": FedAvg(), **self._arguments})
        if isinstance(defense, Strategy):
            return FlowerStrategyAdapter(defense)
        if not hasattr(defense, "aggregate"):
            raise GraphwardError(
                f"{self._plugin.name} is no Flower strategy, and has no method `aggregate`."
            )
        return defense

    def _call_hook(self, names: Sequence[str], *arguments: Any) -> Any:
        with self._plugin.wrap_errors():
            name = next((name for name in names if hasattr(self._defense, name)), None)
            return name and getattr(self._defense, name)(*arguments)

    def configure_round(
        self, server_round: int, parameters: np.ndarray, config: Any, client_ids: Sequence[int]
    ) -> None:
        self._call_hook(["configure_round"], server_round, parameters, config, client_ids)

    def aggregate(self, updates: Updates) -> Aggregate:
        with self._plugin.wrap_errors():
            result = self._defense.aggregate(updates)
            if not isinstance(result, Aggregate):
                result = Aggregate.from_delta(np.asarray(result), updates)
            result.validate(updates)
        if result.buffer_weights is None:
            return result
        clipped = result.buffer_weights * compute_buffer_clipping(updates)
        return replace(result, buffer_weights=clipped)

    def state_dict(self) -> Mapping[str, np.ndarray]:
        return self._call_hook(["memory", "state_dict"]) or {}

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        if state:
            self._call_hook(["restore", "load_state_dict"], state)

    def reset_state(self) -> None:
        if isinstance(self._defense, FlowerStrategyAdapter):  # its momentum has no reset method
            self._defense = self._build_defense()
        else:
            self._call_hook(["reset_state"])
