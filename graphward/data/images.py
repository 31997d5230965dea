"""Labeled images, and a generated set that needs no file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.dataset import MAX_CLASSES, Metadata
from graphward.data.examples import encode_content, hash_arrays

SHAPES = "shapes"
MIN_SIDE, MAX_SIDE = 8, 256
_IMAGES_PER_BATCH = 256
_CHANNELS = (1, 3)


@dataclass(frozen=True, kw_only=True, eq=False)
class Images:
    level: ClassVar[str] = "image"
    edge_count: ClassVar[int] = 0

    pixels: np.ndarray  # uint8, shaped (images, channels, height, width)
    labels: np.ndarray

    @classmethod
    def from_arrays(cls, pixels: Any, labels: Any) -> Self:
        """Accept uint8 or floats from 0 to 1, gray or RGB, with channels first, last or absent."""
        pixels, labels = np.asarray(pixels), np.asarray(labels)
        if pixels.ndim == 3:
            pixels = pixels[:, None]
        elif pixels.ndim == 4 and pixels.shape[3] in _CHANNELS:
            pixels = pixels.transpose(0, 3, 1, 2)
        if pixels.ndim != 4 or pixels.shape[1] not in _CHANNELS or not len(pixels):
            raise GraphwardError(f"An array shaped {pixels.shape} holds no grey or RGB images.")
        if not all(MIN_SIDE <= side <= MAX_SIDE for side in pixels.shape[2:]):
            raise GraphwardError(f"An image's sides must be {MIN_SIDE} to {MAX_SIDE} pixels.")
        if labels.shape not in ((len(pixels),), (len(pixels), 1)):
            raise GraphwardError(
                f"{len(pixels):,} images need one class number each; the labels are shaped "
                f"{labels.shape}."
            )
        if labels.dtype.kind not in "iuf" or not np.isin(labels, range(MAX_CLASSES)).all():
            raise GraphwardError(f"Labels must be class numbers from 0 to {MAX_CLASSES - 1}.")
        if pixels.dtype.kind not in "iuf" or not (pixels.min() >= 0 and pixels.max() <= 255):
            raise GraphwardError(
                "Pixels must be numbers from 0 to 1 or from 0 to 255. If the model expects "
                "standardised pixels, make that step its first layer."
            )
        if pixels.dtype.kind == "f":
            pixels = np.rint(pixels * 255 if pixels.max() <= 1 else pixels)
        pixels = np.ascontiguousarray(pixels, np.uint8)
        return cls(pixels=pixels, labels=labels.reshape(-1).astype(np.int64))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[1:]

    @property
    def node_count(self) -> int:
        return self.pixels[:, 0].size

    @property
    def attribute_count(self) -> int:
        return self.shape[0]

    @property
    def row_count(self) -> int:
        return self.node_count

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, pixels=self.pixels[indices], labels=self.labels[indices])

    def iter_batches(self) -> Iterator[Self]:
        boundaries = range(_IMAGES_PER_BATCH, len(self), _IMAGES_PER_BATCH)
        return map(self.take, np.split(np.arange(len(self)), boundaries))

    def fingerprint(self, prefix: str = "") -> str:
        return hash_arrays(prefix, (self.pixels, self.labels))

    def get_content(self, index: int) -> tuple[bytes, ...]:
        return encode_content(self.pixels[index])

    def to_floats(self) -> np.ndarray:
        return self.pixels / np.float32(255)

    def with_floats(self, values: np.ndarray) -> Self:
        scaled = 255 * values
        scaled += 0.5  # in place, since a scan does this thousands of times
        return replace(self, pixels=scaled.clip(0, 255, out=scaled).astype(np.uint8))


@dataclass(frozen=True, kw_only=True)
class ImageSet(Metadata):
    level: ClassVar[str] = "image"

    images: Images
    test: Images | None = None  # the source's test set


@cache  # a zoo or a calibration loads the images once for each model
def make_shapes(count: int = 3000, side: int = 16) -> ImageSet:
    """Generate bright shapes of random color, size and position on a dark gradient."""
    rng = make_rng(0, SHAPES)
    labels = np.arange(count) % 6
    grid = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j][:, None]
    centers, radii = rng.uniform(-0.2, 0.2, (2, count, 1, 1)), rng.uniform(0.5, 0.7, (count, 1, 1))
    y, x = np.abs(grid - centers) / radii
    outlines = {
        "disc": np.hypot(x, y),
        "ring": 0.7 + np.abs(np.hypot(x, y) - 0.8),
        "bar": np.maximum(x, 3 * y),
        "pillar": np.maximum(3 * x, y),
        "plus": np.minimum(np.maximum(x, 4 * y), np.maximum(4 * x, y)),
        "cross": np.maximum(3 * np.abs(x - y), np.maximum(x, y)),
    }
    distance = np.stack(list(outlines.values()))[labels, np.arange(count)]
    opacity = (0.5 + 4 * (1 - distance)).clip(0, 1)[:, None]
    brightness, *slopes = rng.uniform(-0.1, 0.1, (3, count, 3, 1, 1))
    background = 0.25 + brightness + slopes[0] * grid[0] + slopes[1] * grid[1]
    values = background + opacity * (rng.uniform(0.55, 0.95, (count, 3, 1, 1)) - background)
    values += rng.normal(0, 0.01, values.shape)
    images = Images.from_arrays(values.clip(0, 1), labels)
    train, test = map(images.take, np.split(np.arange(count), [count * 4 // 5]))
    return ImageSet(name=SHAPES, images=train, test=test, classes=tuple(outlines))
