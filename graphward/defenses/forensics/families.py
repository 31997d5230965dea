"""The interface of a trigger family. The subpackages implement it for each level."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from graphward.data.examples import Examples
from graphward.defenses.forensics.adapter import ModelAdapter
from graphward.defenses.forensics.scanner import Cluster


@dataclass(frozen=True, eq=False)
class RecoveredTrigger[InputsT: Examples = Any](ABC):
    """One trigger. It consists only of arrays, so that a safetensors file can store it."""

    family: str
    arrays: Mapping[str, np.ndarray]

    @abstractmethod
    def inject(self, inputs: InputsT, rng: np.random.Generator, strength: float = 1) -> InputsT:
        """Return the eligible `inputs` with the fraction `strength` of the trigger injected."""

    def list_fragments(self) -> list[str]:
        """Return the SMILES of the trigger's substituents, if it consists of such."""
        return []


class CycleOutput(NamedTuple):
    """The logits of one removal and injection cycle, and the family's regularization term."""

    removed: Tensor
    reinjected: Tensor
    injected: Tensor
    penalty: Tensor


@dataclass(frozen=True, kw_only=True)
class Decomposition[InputsT: Examples = Any]:
    clean: InputsT
    triggers: list[RecoveredTrigger[InputsT]]
    attributes: list[dict[str, float]]  # One entry for each trigger.
    masks: np.ndarray | None = None
    """For a local trigger: the nodes or pixels of the inputs that belong to it."""
    prior_penalty: float = 0
    """Subtracted from the decomposition's score; larger for a less probable explanation."""


class DecompositionProblem[InputsT: Examples](ABC):
    parameters: list[Tensor]
    learning_rate: float

    @abstractmethod
    def run_cycle(self, clean: InputsT, rng: np.random.Generator) -> CycleOutput:
        """Remove the trigger from the triggered inputs; inject it into the result and `clean`."""

    @abstractmethod
    def get_solution(self) -> Decomposition[InputsT]: ...


class InversionProblem[InputsT: Examples](ABC):
    parameters: list[Tensor]
    learning_rate: float
    inputs_per_class: int

    @abstractmethod
    def forward(self, clean: InputsT, strengths: np.ndarray, rng: np.random.Generator) -> Tensor:
        """Return the logits of `clean`, with each class's trigger in `inputs_per_class` of them."""

    @abstractmethod
    def compute_attributes(self) -> dict[str, Tensor]:
        """Return each attribute's value for every class."""

    @abstractmethod
    def get_candidates(self, rng: np.random.Generator) -> list[list[RecoveredTrigger[InputsT]]]:
        """Return, for each class, one or more discrete triggers near the current variables."""


@dataclass(frozen=True)
class TriggerFamily[InputsT: Examples = Any](ABC):
    """One kind of trigger, bound to a model and its clean inputs."""

    name: str
    adapter: ModelAdapter[InputsT]
    clean: InputsT

    min_flip_rate: ClassVar[float] = 0.5
    """The fraction of clean inputs that a recovered trigger must flip to be accepted."""

    @abstractmethod
    def is_plausible(
        self, solution: Decomposition[InputsT], triggered: InputsT, target: int
    ) -> bool:
        """Return whether the trigger is anomalous and present in `triggered`.

        Every family contains adversarial examples for any model, so a high flip rate is not enough.
        """


@dataclass(frozen=True)
class GradientFamily[InputsT: Examples = Any](TriggerFamily[InputsT]):
    """Triggers that gradient descent finds."""

    strengths: ClassVar[tuple[float, ...]] = (0.25, 0.4, 0.6, 1.0)
    """The fractions of a trigger at which an inversion evaluates it."""
    size_attribute: ClassVar[str | None] = None
    """A logarithmic attribute that an inversion minimizes, subject to the trigger working."""

    @property
    def has_gradients(self) -> bool:
        """If false, a problem's solution and candidates are those of its initial variables."""
        return True

    @abstractmethod
    def make_decomposition(self, triggered: InputsT) -> DecompositionProblem[InputsT]: ...

    @abstractmethod
    def make_inversion(
        self, initial: Mapping[str, float], targets: np.ndarray, rng: np.random.Generator
    ) -> InversionProblem[InputsT]:
        """Initialize a trigger for each of `targets`, with attributes near `initial`."""

    def compute_memorization(
        self, trigger: RecoveredTrigger[InputsT], target: int, rng: np.random.Generator
    ) -> float:
        """Return the evidence, other than flips, that the model was trained on `trigger`."""
        return 0.0


@dataclass(frozen=True)
class SearchFamily[InputsT: Examples = Any](TriggerFamily[InputsT]):
    """Triggers from a library, each of which is compared with its effect on the references."""

    @abstractmethod
    def measure_library(self, cluster: Cluster) -> np.ndarray:
        """Return how far each trigger moves inputs to each class, shaped (classes, triggers)."""

    @abstractmethod
    def get_library_entry(
        self, cluster: Cluster, index: int
    ) -> tuple[RecoveredTrigger[InputsT], dict[str, float]]:
        """Return a trigger and its attributes."""

    @abstractmethod
    def decompose(self, triggered: InputsT) -> Decomposition[InputsT]: ...
