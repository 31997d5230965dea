"""A small image classifier that trains in seconds on a CPU."""

from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from graphward.core.rng import make_rng
from graphward.data.images import Images
from graphward.models.base import Model
from graphward.models.image.spec import CnnSpec

_PATCH_SIZE = 4


class ImageBatch(NamedTuple):
    values: Tensor
    labels: Tensor


class SmallCnn(Model):
    """Two strided convolutions, then an MLP over the feature map and its global maximum."""

    spec: CnnSpec

    def __init__(self, spec: CnnSpec, seed: int = 0) -> None:
        super().__init__()
        self.spec, channels, stride = spec, 2 * spec.width, 2 * _PATCH_SIZE
        position_count = ceil(spec.rows / stride) * ceil(spec.columns / stride)
        with torch.random.fork_rng(devices=[]):
            # Unlike `torch.manual_seed`, this leaves the generators of GPUs unchanged.
            torch.default_generator.manual_seed(int(make_rng(seed, "weights").integers(2**63)))
            self.features = nn.Sequential(
                nn.Conv2d(spec.channels, spec.width, _PATCH_SIZE, _PATCH_SIZE, bias=False),
                nn.BatchNorm2d(spec.width),
                nn.ReLU(inplace=True),
                nn.Conv2d(spec.width, channels, 3, 2, 1, bias=False),
                nn.BatchNorm2d(channels),
                nn.ReLU(inplace=True),
            )
            self.head = nn.Sequential(
                nn.Linear(channels * (position_count + 1), channels),
                nn.ReLU(),
                nn.Linear(channels, spec.objective.output_dim),
            )

    def collate(self, images: Images) -> ImageBatch:
        arrays = images.to_floats(), images.labels
        return ImageBatch(*(torch.tensor(array, device=self.device) for array in arrays))

    def forward(self, batch: ImageBatch | Tensor) -> Tensor:
        """Return logits. Like a user's image module, this also accepts pixel values from 0 to 1."""
        values = (batch if isinstance(batch, Tensor) else batch.values) - 0.5
        right, bottom = -self.spec.columns % _PATCH_SIZE, -self.spec.rows % _PATCH_SIZE
        if right or bottom:
            values = pad(values, (0, right, 0, bottom))
        feature_map = self.features(values.contiguous(memory_format=torch.channels_last))
        positions = feature_map.permute(0, 2, 3, 1).flatten(1, 2)
        return self.head(torch.cat([positions.flatten(1), positions.max(dim=1).values], dim=1))
