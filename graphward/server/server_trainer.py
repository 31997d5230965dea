"""The server's computations on its root dataset, which some defenses require."""

from functools import partial
from statistics import median_low

import numpy as np
import torch

from graphward.core.executor import WorkerPool
from graphward.core.rng import make_rng
from graphward.data.examples import Examples
from graphward.defenses.aggregation.updates import Updates
from graphward.defenses.registry import get_probe_injector
from graphward.models.flat import FlatModel, Weights, get_thread_model
from graphward.training.config import TrainingConfig
from graphward.training.local_training import train_local

_MAX_EPOCHS, _MIN_PROBE_COUNT = 100, 16


class ServerTrainer:
    def __init__(
        self, root: Examples, config: TrainingConfig, device: str, workers: WorkerPool
    ) -> None:
        self._root, self._config, self._workers = root, config, workers
        self._model = FlatModel(config.model, device)
        self._calibration_model = FlatModel(config.model, device)  # its norms get a momentum of 1
        self._optimizer_state: Weights = {}

    def compute_update(self, updates: Updates) -> np.ndarray:
        # As many steps as the median client reports, or this update would be too short.
        root_size = len(self._root)
        count = np.clip(_get_median_count(updates), root_size, _MAX_EPOCHS * root_size)
        examples = self._root.take(np.arange(count) % root_size)
        model = self._model.load(self._model.get_weights() | {"parameters": updates.start})
        rng = make_rng(self._config.seed, "root", updates.round)
        config = self._config.apply_schedule(updates.round)
        task = partial(train_local, model, examples, config, self._optimizer_state, rng)
        self._optimizer_state = self._workers.submit(task).result().optimizer_state
        return model.get_weights()["parameters"] - updates.start

    def compute_probe_logits(self, updates: Updates, deltas: np.ndarray) -> np.ndarray:
        config, rng = self._config, make_rng(self._config.seed, "probes", updates.round)
        # Proportional to the median client's data, so that the cost follows the round's.
        count = max(_MIN_PROBE_COUNT, _get_median_count(updates) // 2)
        clean = self._root.take(rng.permutation(len(self._root))[:count])
        # Triggered and clean examples share a batch in training mode, as they do at an attacker.
        is_odd, initial = np.arange(len(clean)) % 2 > 0, self._model.get_weights()
        inject_probes, collate = get_probe_injector(clean.level), self._model.module.collate
        batches = [collate(inject_probes(clean, mask, rng)) for mask in (is_odd, ~is_odd)]

        def compute_logits(delta: np.ndarray) -> np.ndarray:
            weights = initial | {"parameters": updates.start + delta}
            model = get_thread_model(config.model, self._model.device, weights).module.train()
            with torch.no_grad(), model.use_rng(make_rng(config.seed, "probes")):
                logits = np.stack([model(batch).numpy(force=True) for batch in batches])
            logits = np.nan_to_num(np.where(is_odd[:, None], logits[::-1], logits))
            return config.model.objective.to_relative_outputs(logits.astype(np.float64))

        futures = [self._workers.submit(partial(compute_logits, delta)) for delta in deltas]
        return np.stack([future.result() for future in futures], axis=1)

    def recalibrate_statistics(self, weights: Weights) -> Weights:
        return self._workers.submit(partial(self._recalibrate_statistics, weights)).result()

    def _recalibrate_statistics(self, weights: Weights) -> Weights:
        module = self._calibration_model.load(weights).module.train()
        if norms := [layer for layer in module.modules() if hasattr(layer, "running_var")]:
            for norm in norms:
                norm.momentum = 1.0  # type: ignore[assignment]
            with torch.no_grad(), module.use_rng(make_rng(self._config.seed, "statistics")):
                module(module.collate(self._root))
        return self._calibration_model.get_weights()

    def state_dict(self) -> Weights:
        return self._optimizer_state

    def load_state_dict(self, state: Weights) -> None:
        self._optimizer_state = dict(state)


def _get_median_count(updates: Updates) -> int:
    return median_low(int(metrics.get("num-examples", 1)) for metrics in updates.client_metrics)
