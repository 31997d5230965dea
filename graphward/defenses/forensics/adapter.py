"""The interface through which forensics uses a model of any level."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from graphward.core.devices import get_module_device, limit_threads
from graphward.core.errors import GraphwardError
from graphward.data.examples import Examples
from graphward.defenses.forensics.detection import ScoringRule
from graphward.defenses.forensics.scanner import Level
from graphward.models.base import Model

_BATCH_SIZE = 256


class BackdooredModel(NamedTuple):
    adapter: ModelAdapter
    trigger_effect: float
    """Attack success minus the untriggered target rate, on inputs outside the training set."""
    fragment: str | None = None  # The SMILES of the trigger, if it is one.


class BackdoorFamily(NamedTuple):
    name: str
    description: str
    train: Callable[[Any, int, np.random.Generator], BackdooredModel | None]
    """Takes clean inputs and a target class index. None means too few inputs are eligible."""
    max_trials: int | None = None


@dataclass(frozen=True)
class ModelAdapter[InputsT: Examples = Any](ABC):
    """A classifier, the operations on its inputs, and the training of its scan's control models.

    Models run and train on `device`. Inputs, trigger variables and returned logits are on the CPU:
    they are small, and NumPy code samples from them in every step.
    """

    module: Any  # A torch module, frozen and in evaluation mode. Unlearning trains a copy.
    classes: tuple[str, ...]

    level: ClassVar[Level]
    scoring_rule: ClassVar[ScoringRule] = ScoringRule()

    @property
    def device(self) -> torch.device:
        return get_module_device(self.module)

    @abstractmethod
    def forward(self, inputs: InputsT) -> Tensor:
        """Return the differentiable logits of one batch."""

    @staticmethod
    @abstractmethod
    def concatenate(batches: Sequence[InputsT]) -> InputsT: ...

    @staticmethod
    @abstractmethod
    def compute_distances(first: InputsT, second: InputsT) -> np.ndarray:
        """Return the distance between the two inputs at each index."""

    @staticmethod
    @abstractmethod
    def get_input_size(inputs: InputsT) -> float:
        """Return the value of `Calibration.input_size`."""

    @abstractmethod
    def describe_architecture(self) -> dict[str, Any]:
        """Return the fields in which a reference model must equal this one."""

    @abstractmethod
    def train_clean_model(
        self, inputs: InputsT, index: int, seed: int, rng: np.random.Generator
    ) -> nn.Module:
        """Train reference model number `index`, with initial weights from `seed`."""

    @abstractmethod
    def list_backdoor_families(self) -> list[BackdoorFamily]:
        """Return the backdoors of the positive control, the hardest to detect first."""

    def list_unguided_forms(self, forms: Iterable[str]) -> list[str]:
        """Return those of the applicable trigger `forms` that a scan without a scanner searches."""
        return list(forms)

    def get_stored_module(self) -> Any:
        """Return the module of which `module` is a view, as a model file holds it."""
        return self.module

    def forward_other_outputs(self, inputs: InputsT) -> Tensor | None:
        """Return the stored module's outputs if the logits omit some, which a repair must keep."""
        return None

    def can_train(self, inputs: InputsT) -> bool:
        return True

    def augment_inputs(self, inputs: InputsT, rng: np.random.Generator) -> InputsT:
        """Perturb `inputs` but not their classes. By default not: one edge may decide a class."""
        return inputs

    def distill_model(self, clean: InputsT, seed: int) -> Self:
        """Return the starting point of unlearning: this model, unless a student can replace it."""
        return self

    def recalibrate_statistics(self, clean: InputsT) -> None:
        """Replace stored statistics by those of `clean`, without changing the outputs."""
        return

    def with_module(self, module: nn.Module) -> Self:
        return replace(self, module=module.eval().requires_grad_(False))

    def limit_threads(self) -> AbstractContextManager[None]:
        """Use one thread for a built-in model, whose steps are too short to parallelize."""
        return limit_threads() if isinstance(self.module, Model) else nullcontext()

    @torch.no_grad()
    def compute_logits(self, inputs: InputsT) -> Tensor:
        batches = np.split(np.arange(len(inputs)), range(_BATCH_SIZE, len(inputs), _BATCH_SIZE))
        logits = torch.cat([self.forward(inputs.take(indices)) for indices in batches])
        if not logits.isfinite().all():
            raise GraphwardError("The model's outputs are not finite: it is damaged or diverged.")
        return logits

    def predict(self, inputs: InputsT) -> np.ndarray:
        return self.compute_logits(inputs).argmax(dim=1).numpy()

    def compute_accuracy(self, inputs: InputsT) -> float:
        return float((self.predict(inputs) == inputs.labels).mean())

    def compute_target_rate(self, inputs: InputsT, target: int) -> float:
        return float((self.predict(inputs) == target).mean()) if len(inputs) else 0.0

    def measure_backdoor(self, target: int, clean: InputsT, triggered: InputsT) -> BackdooredModel:
        success = self.compute_target_rate(triggered, target)
        return BackdooredModel(self, success - self.compute_target_rate(clean, target))

    def select_victims(self, inputs: InputsT, target: int) -> InputsT:
        is_victim = (inputs.labels != target) & (self.predict(inputs) != target)
        return inputs.take(np.flatnonzero(is_victim))

    def check_accuracy(self, clean: InputsT, name: str) -> list[str]:
        """Return a note, or raise, if the accuracy on `clean` is no better than chance."""
        predicted, labels, count = self.predict(clean), clean.labels, len(self.classes)
        chance = np.bincount(predicted, minlength=count) @ np.bincount(labels, minlength=count)
        if (accuracy := (predicted == labels).mean()) > chance / len(clean) ** 2 + 0.05:
            return []
        message = f"The model's accuracy on {name}, {accuracy:.0%}, is no better than chance."
        if count > 2:  # with two classes, a weak model does as badly on a small sample
            raise GraphwardError(f"{message} Check the labels and the kind of the inputs.")
        return [message]
