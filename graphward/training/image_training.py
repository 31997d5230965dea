"""Training of the image classifier."""

import numpy as np

from graphward.core.rng import make_rng
from graphward.data.images import Images
from graphward.models.image.cnn import SmallCnn
from graphward.models.image.spec import CnnSpec
from graphward.training.optimizers import Adam
from graphward.training.trainer import Trainer

_BATCH_SIZE, _LEARNING_RATE, _WARMUP_STEPS = 64, 0.005, 20


def train_cnn(
    spec: CnnSpec, images: Images, *, epochs: int, seed: int, device: str = "cpu"
) -> SmallCnn:
    """Train with Adam; the learning rate warms up, and decays to zero over the second half."""
    model, rng = SmallCnn(spec, seed).to(device), make_rng(seed, "shuffle")
    order = np.concatenate([rng.permutation(len(images)) for _ in range(epochs)])
    step_count = max(1, len(order) // _BATCH_SIZE)
    optimizer = Adam(
        list(model.parameters()),
        _LEARNING_RATE,
        schedule=lambda step: min(1, (step + 1) / _WARMUP_STEPS, 2 * (1 - step / step_count)),
    )
    batches = map(images.take, np.array_split(order, step_count))
    Trainer(model, optimizer, rng).fit(map(model.collate, batches))
    return model.eval()
