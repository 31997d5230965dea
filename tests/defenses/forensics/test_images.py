"""Image trigger families."""

import numpy as np
import pytest
import torch

from graphward.attacks.backdoor.images import ImageBackdoor
from graphward.data.images import make_shapes
from graphward.defenses.forensics.images.adapter import ImageAdapter
from graphward.defenses.forensics.registry import FAMILY_FACTORIES
from graphward.defenses.forensics.scanner import ATTRIBUTES
from graphward.models.image.cnn import SmallCnn
from graphward.models.image.spec import CnnSpec

IMAGES = make_shapes(300).images


@pytest.mark.parametrize(
    ("attack", "name"), [("blend", "blend"), ("sinusoid", "blend"), ("filter", "filter")]
)
def test_statistics_alone_invert_transform(attack, name):
    model = SmallCnn(CnnSpec(channels=3, rows=16, columns=16, classes=tuple("abcdef")))
    adapter = ImageAdapter(model, model.spec.classes)
    families = FAMILY_FACTORIES["image"](adapter, IMAGES.take(np.arange(100)), 0)
    (family,) = (family for family in families if family.name == name)
    originals = IMAGES.take(np.arange(100, 110))
    backdoor = ImageBackdoor.from_name(attack, IMAGES, target=0, seed=0)
    triggered = backdoor.inject_trigger(originals, None)
    with torch.no_grad():
        solution = family.make_decomposition(triggered).get_solution()
    residual, distance = (
        adapter.compute_distances(images, originals).mean()
        for images in (solution.clean, triggered)
    )
    assert residual < 0.75 * distance
    assert solution.attributes[0].keys() == ATTRIBUTES[name].keys()
