"""The base classes of image triggers, each of which is a function of pixels and a few arrays."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import hardtanh

from graphward.data.images import Images
from graphward.defenses.forensics.families import (
    InversionProblem,
    RecoveredTrigger,
)
from graphward.defenses.forensics.images.adapter import to_tensor

if TYPE_CHECKING:
    from graphward.defenses.forensics.images.patch import PatchFamily
    from graphward.defenses.forensics.images.transforms import TransformFamily

type Tensors = Mapping[str, Tensor]


class ImageTrigger(RecoveredTrigger[Images]):
    @staticmethod
    @abstractmethod
    def apply(values: Tensor, strength: Tensor, arrays: Tensors) -> Tensor:
        """Inject triggers into `values`, shaped (triggers, images, channels, height, width).

        `strength` and every array have, or broadcast to, the same two leading axes.
        """

    @classmethod
    def from_rows(cls, family: str, arrays: Tensors) -> list[RecoveredTrigger[Images]]:
        rows = zip(*(array.numpy(force=True) for array in arrays.values()), strict=True)
        return [cls(family, dict(zip(arrays, row, strict=True))) for row in rows]

    def inject(self, inputs: Images, rng: np.random.Generator, strength: float = 1) -> Images:
        arrays = {name: torch.tensor(array)[None, None] for name, array in self.arrays.items()}
        values = self.apply(to_tensor(inputs)[None], torch.full((1,) * 5, float(strength)), arrays)
        return inputs.with_floats(values[0].numpy())


class ImageInversion(InversionProblem[Images]):
    inputs_per_class = 8
    family: PatchFamily | TransformFamily

    @abstractmethod
    def compute_arrays(self) -> dict[str, Tensor]:
        """Return the trigger's arrays, each with one row per class."""

    def forward(self, clean: Images, strengths: np.ndarray, rng: np.random.Generator) -> Tensor:
        values = to_tensor(clean).unflatten(0, (-1, self.inputs_per_class))
        strength = torch.from_numpy(strengths).float().view(-1, self.inputs_per_class, 1, 1, 1)
        arrays = {name: array[:, None] for name, array in self.compute_arrays().items()}
        triggered = self.family.trigger_class.apply(values, strength, arrays)
        return self.family.adapter.forward_pixels(hardtanh(triggered.flatten(0, 1), 0.0, 1.0))

    def get_candidates(self, rng: np.random.Generator) -> list[list[RecoveredTrigger[Images]]]:
        triggers = self.family.trigger_class.from_rows(self.family.name, self.compute_arrays())
        return [[trigger] for trigger in triggers]


def to_records(attributes: Tensors) -> list[dict[str, float]]:
    columns = (column.tolist() for column in attributes.values())
    return [dict(zip(attributes, row, strict=True)) for row in zip(*columns, strict=True)]
