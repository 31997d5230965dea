"""Triggers that transform every pixel invertibly: a blend, a color filter or a warp.

Their decomposition starts from the transform that best maps the clean images' statistics to the
triggered ones', and is penalized for leaving it.
"""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from graphward.attacks.backdoor.images import displace_pixels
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
    FREQUENCY_BANDS,
    SpectralBasis,
    compute_color_moments,
    compute_matrix_power,
    estimate_trigger_presence,
)

_KNOT_COUNT, _MAX_OPACITY, _MIN_AMPLITUDE, _PRESENCE_THRESHOLD = 8, 0.6, 0.01, 0.4


class BlendTrigger(ImageTrigger):
    @staticmethod
    def apply(values: Tensor, strength: Tensor, arrays: Tensors) -> Tensor:
        return (values * (1 - strength * arrays["opacity"])).addcmul_(strength, arrays["pattern"])


class FilterTrigger(ImageTrigger):
    @staticmethod
    def apply(values: Tensor, strength: Tensor, arrays: Tensors) -> Tensor:
        mixed = (arrays["mixing"] @ values.flatten(3)).view_as(values)
        return values + strength * (mixed + arrays["tint"])


class WarpTrigger(ImageTrigger):
    @staticmethod
    def apply(values: Tensor, strength: Tensor, arrays: Tensors) -> Tensor:
        flow = (strength * arrays["flow"]).expand(*values.shape[:2], -1, -1, -1)
        return displace_pixels(values.flatten(0, 1), flow.flatten(0, 1)).view_as(values)


class TransformFamily(GradientFamily[Images]):
    """A family whose variables are a few tensors, each with a leading axis over triggers."""

    adapter: ImageAdapter
    min_flip_rate = 0.8  # a change to every pixel flips many images of any model
    trigger_class: ClassVar[type[ImageTrigger]]
    prior_penalty: ClassVar[float]  # Larger for a family that can imitate the others.

    @abstractmethod
    def estimate_variables(self, triggered: Tensor) -> tuple[Tensors, Tensors]:
        """Return the variables that the images' statistics suggest, and their standard errors."""

    @abstractmethod
    def compute_arrays(self, variables: Tensors) -> dict[str, Tensor]: ...

    @abstractmethod
    def apply_inverse(self, values: Tensor, arrays: Tensors) -> Tensor: ...

    def compute_attributes(self, variables: Tensors) -> dict[str, Tensor]:
        return {k: _compute_rms(v).clamp(min=_MIN_AMPLITUDE).log() for k, v in variables.items()}

    def rescale_variables(self, variables: Tensors, attributes: Tensors) -> Tensors:
        return {
            name: torch.einsum("n...,n->n...", value, attributes[name].exp() / _compute_rms(value))
            for name, value in variables.items()
        }

    def is_plausible(self, solution: Decomposition[Images], triggered: Images, target: int) -> bool:
        """Return False if clean images of `target` differ from the rest as `triggered` does."""
        if not len(members := self.clean.take(np.flatnonzero(self.clean.labels == target))):
            return True
        return estimate_trigger_presence(members, self.clean, triggered) < _PRESENCE_THRESHOLD

    def make_decomposition(self, triggered: Images) -> _TransformDecomposition:
        return _TransformDecomposition(self, triggered)

    def make_inversion(
        self, initial: Mapping[str, float], targets: np.ndarray, rng: np.random.Generator
    ) -> ImageInversion:
        return _TransformInversion(self, initial, len(targets), rng)


def _compute_rms(values: Tensor) -> Tensor:
    return (values.flatten(1).square().mean(dim=1) + 1e-12).sqrt()


class BlendFamily(TransformFamily):
    """T(x) = (1 - opacity) x + pattern, which also covers reflections and stripes."""

    trigger_class, prior_penalty = BlendTrigger, 0.15

    @cached_property
    def basis(self) -> SpectralBasis:
        return SpectralBasis(to_tensor(self.clean))

    def estimate_variables(self, triggered: Tensor) -> tuple[Tensors, Tensors]:
        basis, spectra, opacity = self.basis, self.basis.transform(triggered), 0.0
        if len(triggered) > 1:  # a blend reduces the variance between images
            ratio = (spectra.var(dim=0) / basis.variance)[-1][basis.band_masks[1] > 0].mean()
            opacity = float((1 - ratio.sqrt()).nan_to_num().clamp(0, _MAX_OPACITY))
            opacity *= len(triggered) / (len(triggered) + 3)
        # The pattern is relative to the mean image, which makes it independent of the opacity.
        pattern, error = basis.estimate_pattern(spectra - opacity * basis.mean, 1 - opacity)
        return (
            {"opacity": torch.tensor([opacity]), "spectrum": pattern[None]},
            {"opacity": torch.tensor([0.06]), "spectrum": error[None]},
        )

    def compute_arrays(self, variables: Tensors) -> dict[str, Tensor]:
        opacity = variables["opacity"].clamp(0, _MAX_OPACITY).view(-1, 1, 1, 1)
        pattern = self.basis.inverse_transform(variables["spectrum"] + opacity * self.basis.mean)
        return {"opacity": opacity, "pattern": pattern}

    def apply_inverse(self, values: Tensor, arrays: Tensors) -> Tensor:
        return (values - arrays["pattern"]) / (1 - arrays["opacity"])

    def compute_attributes(self, variables: Tensors) -> dict[str, Tensor]:
        amplitudes = self.basis.compute_amplitudes(variables["spectrum"]).clamp(min=_MIN_AMPLITUDE)
        bands = dict(zip(FREQUENCY_BANDS, amplitudes.log().T, strict=True))
        return {"opacity": variables["opacity"].clamp(0, _MAX_OPACITY)} | bands

    def rescale_variables(self, variables: Tensors, attributes: Tensors) -> Tensors:
        amplitudes = torch.stack([attributes[band] for band in FREQUENCY_BANDS], dim=1).exp()
        gains = amplitudes / self.basis.compute_amplitudes(variables["spectrum"])
        gains = torch.einsum("nb,bhw->nhw", gains, self.basis.band_masks)[:, None]
        return {"opacity": attributes["opacity"], "spectrum": variables["spectrum"] * gains}


class FilterFamily(TransformFamily):
    """T(x) = x + mixing (x - mean color) + tint, at every pixel."""

    trigger_class, prior_penalty = FilterTrigger, 0.05

    @cached_property
    def color_moments(self) -> tuple[Tensor, Tensor]:
        return compute_color_moments(to_tensor(self.clean))

    def estimate_variables(self, triggered: Tensor) -> tuple[Tensors, Tensors]:
        mean, covariance = self.color_moments
        new_mean, new_covariance = compute_color_moments(triggered)
        root, whitening = (compute_matrix_power(covariance, power) for power in (0.5, -0.5))
        transport = whitening @ compute_matrix_power(root @ new_covariance @ root, 0.5) @ whitening
        mixing = (transport - torch.eye(len(mean))) * len(triggered) / (len(triggered) + 3)
        tint_error = to_tensor(self.clean).mean(dim=(2, 3)).std(dim=0) / len(triggered) ** 0.5
        return (
            {"mixing": mixing[None], "tint": (new_mean - mean)[None]},
            {"mixing": torch.full_like(mixing, 0.06)[None], "tint": tint_error[None]},
        )

    def compute_arrays(self, variables: Tensors) -> dict[str, Tensor]:
        tint = variables["tint"] - variables["mixing"] @ self.color_moments[0]
        return {"mixing": variables["mixing"], "tint": tint[..., None, None]}

    def apply_inverse(self, values: Tensor, arrays: Tensors) -> Tensor:
        """Return the least-squares linear estimate, since the mixing may be nearly singular."""
        mean, covariance = self.color_moments
        matrix = arrays["mixing"][0] + torch.eye(len(mean))
        precision = (matrix @ covariance @ matrix.T + 4e-4 * torch.eye(len(mean))).inverse()
        centered = (values - arrays["tint"]).flatten(2) - (matrix @ mean)[:, None]
        return (covariance @ matrix.T @ precision @ centered + mean[:, None]).view_as(values)


class WarpFamily(TransformFamily):
    """Pixels move along a smooth field, which is interpolated from a grid of knots."""

    trigger_class, prior_penalty, min_flip_rate = WarpTrigger, 0.15, 0.6

    def estimate_variables(self, triggered: Tensor) -> tuple[Tensors, Tensors]:
        knots = torch.zeros(1, 2, _KNOT_COUNT, _KNOT_COUNT)
        return {"displacement": knots}, {"displacement": knots + triggered.shape[-1] / 16}

    def compute_arrays(self, variables: Tensors) -> dict[str, Tensor]:
        knots, shape = variables["displacement"], self.clean.shape[1:]
        return {"flow": interpolate(knots, shape, mode="bicubic", align_corners=True)}

    def apply_inverse(self, values: Tensor, arrays: Tensors) -> Tensor:
        return displace_pixels(values, -displace_pixels(arrays["flow"], -arrays["flow"] / 2))

    def is_plausible(self, solution: Decomposition[Images], triggered: Images, target: int) -> bool:
        """Also require the warp in `triggered`, since the field is fitted to the model alone."""
        warped = solution.triggers[0].inject(self.clean, np.random.default_rng(0))
        is_present = estimate_trigger_presence(triggered, self.clean, warped) > _PRESENCE_THRESHOLD
        return is_present and super().is_plausible(solution, triggered, target)


class _TransformDecomposition(DecompositionProblem[Images]):
    learning_rate = 0.1

    def __init__(self, family: TransformFamily, triggered: Images) -> None:
        self._family, self._images, self._values = family, triggered, to_tensor(triggered)
        self._means, self._errors = family.estimate_variables(self._values)
        self.parameters = [torch.zeros_like(m, requires_grad=True) for m in self._means.values()]

    def _compute_variables(self) -> Tensors:
        pairs = zip(self._means.items(), self.parameters, strict=True)
        return {name: mean + self._errors[name] * offset for (name, mean), offset in pairs}

    def run_cycle(self, clean: Images, rng: np.random.Generator) -> CycleOutput:
        family, count = self._family, len(self._values)
        arrays = family.compute_arrays(self._compute_variables())
        removed = family.apply_inverse(self._values, arrays).clamp(0, 1)
        untriggered = torch.cat([removed, to_tensor(clean)])[None]
        rows = {name: array[:, None] for name, array in arrays.items()}
        injected = family.trigger_class.apply(untriggered, torch.ones(()), rows)[0].clamp(0, 1)
        logits = family.adapter.forward_pixels(torch.cat([removed, injected]))
        prior_loss = torch.stack([offset.square().sum() for offset in self.parameters]).sum() / 2
        reconstruction_loss = (injected[:count] - self._values).abs().mean()
        penalty = prior_loss / (3 * count) + 10 * reconstruction_loss
        return CycleOutput(logits[:count], logits[count : 2 * count], logits[2 * count :], penalty)

    def get_solution(self) -> Decomposition[Images]:
        family, variables = self._family, self._compute_variables()
        arrays = family.compute_arrays(variables)
        return Decomposition(
            clean=self._images.with_floats(family.apply_inverse(self._values, arrays).numpy()),
            triggers=family.trigger_class.from_rows(family.name, arrays),
            attributes=to_records(family.compute_attributes(variables)),
            prior_penalty=family.prior_penalty,
        )


class _TransformInversion(ImageInversion):
    """Direction and magnitude are separate variables, so that it starts at the cluster's mean."""

    learning_rate = 0.1
    family: TransformFamily

    def __init__(
        self,
        family: TransformFamily,
        initial: Mapping[str, float],
        class_count: int,
        rng: np.random.Generator,
    ) -> None:
        self.family = family
        identity = family.estimate_variables(to_tensor(family.clean))[0]
        self._directions = {
            name: torch.from_numpy(rng.normal(0, 0.1, (class_count, *value.shape[1:]))).float()
            for name, value in identity.items()
        }
        defaults = family.compute_attributes(identity)
        self._initial = {name: initial.get(name, float(value)) for name, value in defaults.items()}
        self._offsets = torch.zeros(len(self._initial), class_count)
        self.parameters = [x.requires_grad_() for x in (*self._directions.values(), self._offsets)]

    def compute_attributes(self) -> dict[str, Tensor]:
        pairs = zip(self._initial.items(), self._offsets, strict=True)
        return {name: value + offset / 10 for (name, value), offset in pairs}

    def compute_arrays(self) -> dict[str, Tensor]:
        variables = self.family.rescale_variables(self._directions, self.compute_attributes())
        return self.family.compute_arrays(variables)
