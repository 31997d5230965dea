"""The adapter for any torch module that maps pixel values in [0, 1] to logits."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from graphward.attacks.backdoor.images import IMAGE_TRIGGERS, ImageBackdoor
from graphward.core.devices import get_module_device
from graphward.core.errors import GraphwardError
from graphward.data.images import Images
from graphward.defenses.forensics import defaults
from graphward.defenses.forensics.adapter import BackdooredModel, BackdoorFamily, ModelAdapter
from graphward.models.base import Model
from graphward.training.image_training import train_cnn


def to_tensor(images: Images) -> Tensor:
    return torch.from_numpy(images.to_floats())


class ImageAdapter(ModelAdapter[Images]):
    level = "image"

    @classmethod
    def from_module(cls, module: nn.Module, images: Images, classes: tuple[str, ...]) -> Self:
        """Wrap `module`. Without its spec or one name per logit in `classes`, they are numbered.

        Raises:
            GraphwardError: `module` gives no differentiable logits for the classes of `images`.
        """
        prefix = f"Images shaped {images.shape} do not fit the model"
        if isinstance(module, Model):
            spec: Any = module.spec
            if images.shape != spec.shape:
                raise GraphwardError(f"{prefix}, which takes {spec.shape}.")
            classes = spec.classes
        values = to_tensor(images.take(np.zeros(2, int))).to(get_module_device(module))
        try:
            with torch.enable_grad():
                logits = module(values.requires_grad_())
        except Exception as error:  # the user's code may raise anything
            raise GraphwardError(f"{prefix}: {' '.join(str(error).split())[:300]}") from error
        if not isinstance(logits, Tensor) or logits.dim() != 2 or logits.shape[1] < 2:
            raise GraphwardError("The model must return a logit for each class of each image.")
        if not logits.requires_grad:
            raise GraphwardError("The model's outputs have no gradient with respect to the pixels.")
        if logits.min() >= 0 and torch.allclose(logits.sum(dim=1), logits.new_ones(2)):
            raise GraphwardError("The model returns probabilities; remove its final softmax.")
        if (max_label := images.labels.max()) >= (count := logits.shape[1]):
            raise GraphwardError(
                f"The images have a class {max_label}, and the model only 0 to {count - 1}."
            )
        return cls(module, classes if len(classes) == count else tuple(map(str, range(count))))

    def forward(self, inputs: Images) -> Tensor:
        return self.forward_pixels(to_tensor(inputs))

    def forward_pixels(self, values: Tensor) -> Tensor:
        """Return the logits of the images `values`, with a gradient for each pixel."""
        return self.module(values.to(self.device)).cpu()

    @staticmethod
    def concatenate(batches: Sequence[Images]) -> Images:
        pixels = np.concatenate([batch.pixels for batch in batches])
        return Images(pixels=pixels, labels=np.concatenate([batch.labels for batch in batches]))

    @staticmethod
    def compute_distances(first: Images, second: Images) -> np.ndarray:
        return np.sqrt(np.square(first.to_floats() - second.to_floats()).mean(axis=(1, 2, 3)))

    @staticmethod
    def get_input_size(inputs: Images) -> float:
        return inputs.pixels[0].size

    def augment_inputs(self, inputs: Images, rng: Generator) -> Images:
        """Translate the images by up to an eighth of a side."""
        pixels = inputs.pixels
        for axis in (2, 3):
            side = pixels.shape[axis]
            indices = np.arange(side) + rng.integers(-(side // 8), side // 8 + 1)
            pixels = pixels.take(indices, axis, mode="clip")
        return replace(inputs, pixels=pixels)

    def describe_architecture(self) -> dict[str, Any]:
        shapes = [list(weight.shape) for weight in self.module.parameters()]
        layers = [type(m).__name__ for m in self.module.modules() if not list(m.children())]
        return {"task": self.level, "weights": shapes, "layers": layers}

    def can_train(self, inputs: Images) -> bool:
        return isinstance(self.module, Model) and len(inputs) >= defaults.MIN_TRAINING_IMAGES

    def train_clean_model(self, inputs: Images, index: int, seed: int, rng: Generator) -> nn.Module:
        subset = inputs.take(rng.permutation(len(inputs))[: defaults.MAX_TRAINING_IMAGES])
        return self._train_model(subset, seed)

    def _train_model(self, images: Images, seed: int) -> nn.Module:
        spec, epochs = self.module.spec, defaults.IMAGE_EPOCHS
        return train_cnn(spec, images, epochs=epochs, seed=seed, device=str(self.device))

    def list_backdoor_families(self) -> list[BackdoorFamily]:
        return [  # IMAGE_TRIGGERS starts with the patches, which an unguided scan inverts
            BackdoorFamily(name, f"a {name} trigger", partial(self._train_backdoored, name))
            for name in reversed(IMAGE_TRIGGERS)
        ]

    def _train_backdoored(
        self, name: str, images: Images, target: int, rng: Generator
    ) -> BackdooredModel | None:
        seed, order = int(rng.integers(2**63)), rng.permutation(len(images))
        backdoor = ImageBackdoor.from_name(name, images, target=target, seed=seed)
        test = images.take(order[: defaults.MAX_TEST_INPUTS])
        if len(test := test.take(backdoor.find_candidates(test))) < defaults.MIN_TEST_INPUTS:
            return None
        train = images.take(order[defaults.MAX_TEST_INPUTS :][: defaults.MAX_TRAINING_IMAGES])
        poisoned = backdoor.poison(train, defaults.POISON_RATE, rng)
        module = self._train_model(poisoned, seed)
        triggered = backdoor.inject_trigger(test, rng)
        return self.with_module(module).measure_backdoor(target, test, triggered)
