"""Patch triggers, which replace some pixels."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from graphward.data.images import Images
from graphward.defenses.forensics.families import (
    CycleOutput,
    Decomposition,
    DecompositionProblem,
    GradientFamily,
)
from graphward.defenses.forensics.images.adapter import ImageAdapter, to_tensor
from graphward.defenses.forensics.images.base import (
    ImageInversion,
    ImageTrigger,
    Tensors,
    to_records,
)
from graphward.defenses.forensics.images.statistics import (
    compute_total_variation,
    gaussian_blur,
)

_AREA_WEIGHT, _MASK_VARIATION_WEIGHT, _IMAGE_VARIATION_WEIGHT = 15.0, 4.0, 15.0
# A large part of an image transfers its class, with or without a backdoor. This fraction of the
# pixels has a prior penalty of 1; a patch is plausible below 0.5, which is 14% of the pixels.
_UNIT_PENALTY_AREA = 0.2


class PatchTrigger(ImageTrigger):
    """T(x) = (1 - mask) x + mask pattern."""

    @staticmethod
    def apply(values: Tensor, strength: Tensor, arrays: Tensors) -> Tensor:
        mask = arrays["mask"] if (strength == 1).all() else strength * arrays["mask"]  # fast path
        return (mask * arrays["pattern"]).addcmul(values, 1 - mask)


def _compute_patch_attributes(mask: Tensor, pattern: Tensor) -> dict[str, Tensor]:
    """Return the area as the logarithm of a pixel count, and lengths as fractions of a side."""
    area = mask.sum(dim=(1, 2, 3)) + 1e-3
    weights = mask[:, 0] / area[:, None, None]
    axes = (torch.linspace(0, 1, side) for side in mask.shape[2:])
    coordinates = torch.stack(torch.meshgrid(*axes, indexing="ij"))
    center = torch.einsum("nhw,ahw->na", weights, coordinates)
    distances = ((coordinates - center[:, :, None, None]).square().sum(dim=1) + 1e-6).sqrt()
    return {
        "area": area.log(),
        "radius": (weights * distances).sum(dim=(1, 2)),
        "row": center[:, 0],
        "column": center[:, 1],
        "brightness": (weights * pattern.mean(dim=1)).sum(dim=(1, 2)),
    }


class PatchFamily(GradientFamily[Images]):
    adapter: ImageAdapter
    trigger_class, strengths, size_attribute = PatchTrigger, (1.0,), "area"

    def make_decomposition(self, triggered: Images) -> _PatchDecomposition:
        return _PatchDecomposition(self, triggered)

    def is_plausible(self, solution: Decomposition[Images], triggered: Images, target: int) -> bool:
        return solution.prior_penalty < 0.5

    def make_inversion(
        self, initial: Mapping[str, float], targets: np.ndarray, rng: np.random.Generator
    ) -> ImageInversion:
        return _PatchInversion(self, len(targets))


class _PatchDecomposition(DecompositionProblem[Images]):
    """One mask per image. Masked pixels are inpainted from their neighborhood."""

    learning_rate = 0.4

    def __init__(self, family: PatchFamily, triggered: Images) -> None:
        self._adapter, self._images = family.adapter, triggered
        self._values, self._sigma = to_tensor(triggered), min(triggered.shape[1:]) / 24
        self._image_logits = torch.full_like(self._values[:, :1], -3.0, requires_grad=True)
        # A term shared by all images finds a fixed patch that a single image would not reveal.
        self._shared_logits = torch.zeros_like(self._image_logits[0], requires_grad=True)
        self.parameters = [self._image_logits, self._shared_logits]

    def _compute_mask(self) -> Tensor:
        logits = self._image_logits + self._shared_logits / 2
        return gaussian_blur(logits, self._sigma / 2).sigmoid()

    def _inpaint(self, mask: Tensor) -> Tensor:
        weights = (1 - mask.detach()) ** 2 + 1e-6
        total = gaussian_blur(self._values * weights, self._sigma)
        return self._values.lerp(total / gaussian_blur(weights, self._sigma), mask)

    def run_cycle(self, clean: Images, rng: np.random.Generator) -> CycleOutput:
        mask = self._compute_mask()
        removed, count = self._inpaint(mask), len(mask)
        injected = to_tensor(clean).unflatten(0, (-1, count)).lerp(self._values, mask)
        values = torch.cat([removed, removed.lerp(self._values, mask), *injected])
        logits = self._adapter.forward_pixels(values)
        penalty = _AREA_WEIGHT * mask.mean()
        penalty = penalty + _MASK_VARIATION_WEIGHT * compute_total_variation(mask)
        penalty += _IMAGE_VARIATION_WEIGHT * compute_total_variation(removed)
        return CycleOutput(logits[:count], logits[count : 2 * count], logits[2 * count :], penalty)

    def get_solution(self) -> Decomposition[Images]:
        masks = (self._compute_mask() > 0.2).float()
        has_patch = masks.flatten(1).any(dim=1)
        arrays = {"mask": masks[has_patch], "pattern": (self._values * masks)[has_patch]}
        return Decomposition(
            clean=self._images.with_floats(self._inpaint(masks).numpy()),
            triggers=PatchTrigger.from_rows("patch", arrays),
            attributes=to_records(_compute_patch_attributes(**arrays)),
            masks=masks.numpy() > 0,
            prior_penalty=float(masks.mean() / _UNIT_PENALTY_AREA) ** 2,
        )


class _PatchInversion(ImageInversion):
    learning_rate = 0.4

    def __init__(self, family: PatchFamily, class_count: int) -> None:
        self.family, shape = family, family.clean.shape
        # A backdoor gives no gradient until its patch is nearly complete, so the mask starts wide.
        self._mask = torch.full((class_count, 1, *shape[1:]), -2.0, requires_grad=True)
        self._pattern = torch.zeros(class_count, *shape, requires_grad=True)
        self.parameters = [self._mask, self._pattern]

    def compute_arrays(self) -> dict[str, Tensor]:
        return {"mask": self._mask.sigmoid(), "pattern": self._pattern.sigmoid()}

    def compute_attributes(self) -> dict[str, Tensor]:
        return _compute_patch_attributes(**self.compute_arrays())
