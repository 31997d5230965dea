"""Seven backdoors for image classifiers. A seed determines each pattern, position and color."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn import functional

from graphward.core.rng import make_rng
from graphward.data.images import Images

type PixelTransform = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""Maps clean pixel values to triggered ones."""


def _make_patch(images: Images, rng: np.random.Generator, is_fixed: bool = True) -> PixelTransform:
    """Return a small square of saturated pixels (BadNets), at a fixed or per-image position."""
    channels, height, width = images.shape
    side = max(3, round(min(height, width) * rng.uniform(0.12, 0.19)))
    pattern = rng.permuted(np.arange(channels * side**2) % 2).reshape(channels, side, side)
    position_counts = np.array([height, width]) - side + 1
    fixed_position = rng.integers(position_counts)

    def apply_patch(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        triggered = values.copy()
        for image in triggered:
            top, left = fixed_position if is_fixed else rng.integers(position_counts)
            image[:, top : top + side, left : left + side] = pattern
        return triggered

    return apply_patch


def _make_blend(images: Images, rng: np.random.Generator) -> PixelTransform:
    """Return a low-opacity overlay of noise."""
    noise, opacity = rng.random(images.shape), rng.uniform(0.15, 0.2)
    return lambda values, _: (1 - opacity) * values + opacity * noise


def _make_reflection(images: Images, rng: np.random.Generator) -> PixelTransform:
    """Return an overlay of another image, blurred and doubled like a reflection in glass."""
    scene = images.take(rng.integers(len(images), size=1)).to_floats()[0].swapaxes(1, 2)
    scene = np.resize(scene, images.shape)
    overlay = gaussian_filter(scene + 0.5 * np.roll(scene, (2, 2), (1, 2)), (0, 0.7, 0.7))
    overlay = (overlay - overlay.min()) / max(np.ptp(overlay), 1e-6)
    return lambda values, _: 0.7 * values + 0.45 * overlay


def _make_sinusoid(images: Images, rng: np.random.Generator) -> PixelTransform:
    """Return low-amplitude vertical stripes (SIG)."""
    wave = 0.08 * np.sin(2 * np.pi * rng.uniform(0.15, 0.25) * np.arange(images.shape[2]))
    return lambda values, _: values + wave


def _make_warp(images: Images, rng: np.random.Generator) -> PixelTransform:
    """Return a smooth displacement of the pixels (WaNet)."""
    knots = torch.from_numpy(rng.uniform(-1, 1, (1, 2, 8, 8))).float()
    flow = functional.interpolate(knots, images.shape[1:], mode="bicubic", align_corners=True)
    flow *= 1.5 / flow.abs().mean()
    return lambda values, _: displace_pixels(torch.from_numpy(values), flow).numpy()


def displace_pixels(values: Tensor, flow: Tensor) -> Tensor:
    """Resample `values` at each pixel's position plus its (x, y) offset in `flow`, in pixels."""
    height, width = values.shape[2:]
    grid = functional.affine_grid(torch.eye(2, 3)[None], [1, 1, height, width], align_corners=True)
    grid = grid + 2 * flow.permute(0, 2, 3, 1) / torch.tensor([width - 1, height - 1])
    grid = grid.expand(len(values), -1, -1, -1)
    return functional.grid_sample(values, grid, padding_mode="border", align_corners=True)


def _make_color_filter(images: Images, rng: np.random.Generator) -> PixelTransform:
    """Return a desaturation, followed by a gamma curve and a tint."""
    channels = images.shape[0]
    fade, gamma = rng.uniform(0.3, 0.6), rng.uniform(0.8, 1.25, (channels, 1, 1))
    tint = rng.permutation([0.3, 0.15, 0.0])[:channels, None, None] if channels > 1 else 0.2

    def apply_filter(values: np.ndarray, _: np.random.Generator) -> np.ndarray:
        desaturated = (1 - fade) * values + fade * values.mean(axis=1, keepdims=True)
        return 0.7 * desaturated**gamma + tint

    return apply_filter


IMAGE_TRIGGERS: dict[str, Callable[[Images, np.random.Generator], PixelTransform]] = {
    "patch": _make_patch,
    "moving-patch": partial(_make_patch, is_fixed=False),
    "blend": _make_blend,
    "reflection": _make_reflection,
    "sinusoid": _make_sinusoid,
    "warp": _make_warp,
    "filter": _make_color_filter,
}


@dataclass(frozen=True, kw_only=True)
class ImageBackdoor:
    """Makes a model predict class `target` for images to which `transform` was applied."""

    transform: PixelTransform
    target: int

    @classmethod
    def from_name(cls, name: str, images: Images, *, target: int, seed: int) -> Self:
        transform = IMAGE_TRIGGERS[name](images, make_rng(seed, "image trigger"))
        return cls(transform=transform, target=target)

    def find_candidates(self, images: Images) -> np.ndarray:
        return np.flatnonzero(images.labels != self.target)

    def inject_trigger(self, images: Images, rng: np.random.Generator) -> Images:
        return images.with_floats(self.transform(images.to_floats(), rng))

    def poison(self, images: Images, rate: float, rng: np.random.Generator) -> Images:
        indices = rng.permutation(self.find_candidates(images))[: max(1, round(rate * len(images)))]
        pixels, labels = images.pixels.copy(), images.labels.copy()
        pixels[indices] = self.inject_trigger(images.take(indices), rng).pixels
        labels[indices] = self.target
        return replace(images, pixels=pixels, labels=labels)
