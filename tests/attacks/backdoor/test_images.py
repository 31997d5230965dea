"""Image backdoors."""

import numpy as np
import pytest

from graphward.attacks.backdoor.images import IMAGE_TRIGGERS, ImageBackdoor
from graphward.data.images import make_shapes
from graphward.defenses.forensics.images.adapter import ImageAdapter
from graphward.experiments.forensics.config import IMAGE_ATTACKS

IMAGES = make_shapes(300).images


@pytest.mark.parametrize("attack", IMAGE_ATTACKS)
def test_poisoning_rate_and_seed(attack):
    def poison_images(seed):
        backdoor = ImageBackdoor.from_name(attack, IMAGES, target=2, seed=seed)
        return backdoor.poison(IMAGES, 0.1, np.random.default_rng(0))

    assert tuple(IMAGE_TRIGGERS) == IMAGE_ATTACKS
    changed = ImageAdapter.compute_distances(poison_images(0), IMAGES) > 0
    assert changed.sum() == 24 and (changed == (poison_images(0).labels != IMAGES.labels)).all()
    assert (poison_images(0).labels[changed] == 2).all()
    assert (poison_images(0).pixels == poison_images(0).pixels).all()
    assert (poison_images(0).pixels != poison_images(1).pixels).any()
