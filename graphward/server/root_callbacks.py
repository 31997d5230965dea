"""A `RootDatasetTrainer` from a Flower user's functions, which know the model and clean data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from flwr.app import ArrayRecord

from graphward.defenses import Updates
from graphward.transport.arrays import from_record, to_record
from graphward.transport.updates import Arrays, flatten_parameters

type TrainFn = Callable[[int, ArrayRecord], ArrayRecord]
"""Maps the round number and a model to another model."""
type ProbeFn = Callable[[int, ArrayRecord], np.ndarray]
"""Maps the round number and a model to logits, shaped (2, examples, classes)."""


@dataclass(kw_only=True)
class CallbackTrainer:
    """The strategy calls `start_round` before each aggregation."""

    train_fn: TrainFn | None = None
    probe_fn: ProbeFn | None = None
    recalibrate_fn: TrainFn | None = None
    _round: int = 0
    _weights: Arrays = field(default_factory=dict)
    _buffer_names: Sequence[str] = ()

    def start_round(self, server_round: int, weights: Arrays, buffer_names: Sequence[str]) -> None:
        self._round, self._weights, self._buffer_names = server_round, weights, buffer_names

    def compute_update(self, updates: Updates) -> np.ndarray:
        assert self.train_fn is not None
        trained = self._call_model_fn("train_fn", self.train_fn, self._weights)
        return flatten_parameters(trained, self._buffer_names) - updates.start

    def compute_probe_logits(self, updates: Updates, deltas: np.ndarray) -> np.ndarray:
        assert self.probe_fn is not None
        models = (self._build_record(updates.start + delta) for delta in deltas)
        outputs = [np.asarray(self.probe_fn(self._round, model), np.float64) for model in models]
        if outputs[0].ndim != 3 or len(outputs[0]) != 2 or outputs[0].shape[2] < 2:
            raise ValueError(
                f"probe_fn must return logits shaped (2, examples, classes) with at least 2 "
                f"classes, not {outputs[0].shape}."
            )
        # As float32, so that the square of a replaced infinity is finite.
        return np.nan_to_num(np.stack(outputs, axis=1).astype(np.float32)).astype(np.float64)

    def recalibrate_statistics(self, weights: Arrays) -> Arrays:
        if self.recalibrate_fn is None:
            return weights
        return self._call_model_fn("recalibrate_fn", self.recalibrate_fn, weights)

    def state_dict(self) -> Mapping[str, np.ndarray]:
        return {}

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        """The user's functions keep their own state."""

    def _call_model_fn(self, name: str, function: TrainFn, weights: Arrays) -> Arrays:
        result = from_record(function(self._round, to_record(weights)))
        for key, array in weights.items():
            if key not in result or result[key].shape != array.shape:
                raise ValueError(f"{name} must return {key} with the shape {array.shape}.")
            if not np.isfinite(result[key]).all():
                raise ValueError(f"{name} returned a value of {key} that is not finite.")
        return {key: result[key].astype(array.dtype) for key, array in weights.items()}

    def _build_record(self, parameters: np.ndarray) -> ArrayRecord:
        trainable = {k: v for k, v in self._weights.items() if k not in self._buffer_names}
        chunks = np.split(parameters, np.cumsum([array.size for array in trainable.values()])[:-1])
        pairs = zip(trainable.items(), chunks, strict=True)
        arrays = {name: chunk.reshape(old.shape).astype(old.dtype) for (name, old), chunk in pairs}
        return to_record({**self._weights, **arrays})
