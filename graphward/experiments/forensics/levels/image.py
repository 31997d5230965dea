"""The forensics commands on image classifiers."""

from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import numpy as np
from matplotlib.figure import Figure

from graphward.attacks.backdoor.images import IMAGE_TRIGGERS, ImageBackdoor
from graphward.core.errors import GraphwardError
from graphward.core.results import SUMMARY_FILE, write_json
from graphward.core.rng import make_rng
from graphward.core.storage import write_atomically
from graphward.data.images import Images, ImageSet
from graphward.data.partitioning.indices import hold_out
from graphward.defenses.forensics.defaults import IMAGE_EPOCHS
from graphward.defenses.forensics.images.adapter import ImageAdapter
from graphward.experiments.forensics.config import ZooConfig
from graphward.experiments.forensics.levels.base import (
    Columns,
    ForensicsInputs,
    TriggeredSamples,
    ZooData,
    write_npz,
)
from graphward.federation.memory import estimate_cnn_training, require_memory
from graphward.federation.run_provenance import (
    TWIN_FILE,
    ZOO_MEMBER_JOB,
    RunProvenance,
    is_same_source,
)
from graphward.io.images import load_images
from graphward.io.model_inputs import load_image_inputs
from graphward.models.files import MODEL_FILE, encode_model
from graphward.models.image.spec import CnnSpec
from graphward.models.provenance import Provenance
from graphward.reporting.trigger_plots import plot_image_triggers
from graphward.training.image_training import train_cnn

_COLUMN_FACTS = {"reads_label_column": False, "reads_smiles_column": False}


class ImageForensics(ForensicsInputs):
    score_description = ", or for a patch minus the logarithm of its area in pixels"
    has_memorization = False

    @classmethod
    def load(
        cls,
        module: Any,
        source: Any,
        columns: Columns,
        run: RunProvenance | None,
        target_label: str | None,
    ) -> Self:
        dataset = load_image_inputs(source)
        data_hash, test = _hash_images(dataset), dataset.test or dataset.images
        if run and is_same_source(source, run.data) and run.data_hash in (None, data_hash):
            _, test = _split_images(dataset, run.seed)
        adapter = ImageAdapter.from_module(module, test, dataset.classes)
        return cls(adapter, test, dataset.images, data_hash, [], dataset.name, _COLUMN_FACTS)

    def read_triggered(self, source: Any) -> Images:
        if (images := load_image_inputs(source).images).shape != (shape := self.clean.shape):
            raise GraphwardError(
                f"The triggered images are shaped {images.shape}, and the clean ones {shape}."
            )
        ImageAdapter.from_module(self.adapter.module, images, ())  # validates the labels
        return images

    def write_inputs(self, stem: Path, inputs: Images) -> None:
        write_npz(stem, x=inputs.pixels.transpose(0, 2, 3, 1), y=inputs.labels)

    def inject_run_trigger(
        self, run: RunProvenance, inputs: Images, rng: np.random.Generator
    ) -> TriggeredSamples:
        pool, _ = _split_images(load_images(run.data), run.seed)
        backdoor = ImageBackdoor.from_name(run.attack, pool, target=0, seed=run.seed)
        return TriggeredSamples(backdoor.inject_trigger(inputs, rng), inputs)

    def plot_triggers(
        self, triggered: Images, clean: Images, masks: Any, clean_label: str
    ) -> Figure:
        return plot_image_triggers(triggered.to_floats(), clean.to_floats(), masks, clean_label)


def prepare_zoo(settings: ZooConfig) -> ZooData:
    data_hash = _hash_images(dataset := load_images(settings.data))
    settings = settings.check_applicability(level_settings=("images",), **_COLUMN_FACTS)
    train = partial(_train_member, settings, dataset, data_hash)
    return ZooData(settings, data_hash, dataset.classes, list(IMAGE_TRIGGERS), train)


def _split_images(dataset: ImageSet, seed: int) -> tuple[Images, Images]:
    """Return the training pool and the test set of the zoo member with `seed`."""
    if dataset.test is not None:
        return dataset.images, dataset.test
    train, test = hold_out(dataset.images.labels, 0.2, make_rng(seed, "test"))
    return dataset.images.take(train), dataset.images.take(test)


def _hash_images(dataset: ImageSet) -> str:
    digest = sha256()
    for images in filter(None, (dataset.images, dataset.test)):
        digest.update(repr(images.pixels.shape).encode())
        digest.update(np.ascontiguousarray(images.pixels))
        digest.update(np.ascontiguousarray(images.labels, "<i8"))
    return digest.hexdigest()


def _train_member(
    settings: ZooConfig,
    dataset: ImageSet,
    data_hash: str,
    out: Path,
    attack: str,
    seed: int,
    target: str,
) -> None:
    pool, test = _split_images(dataset, seed)
    train = pool.take(make_rng(seed, "subset").permutation(len(pool))[: settings.images])
    test = test.take(make_rng(seed, "exam").permutation(len(test))[:2000])
    shape = dict(zip(("channels", "rows", "columns"), train.shape, strict=True))
    spec = CnnSpec.model_validate(shape | {"width": settings.width, "classes": dataset.classes})
    require_memory(estimate_cnn_training(spec))
    path = Path(settings.data).expanduser()
    data = str(path.resolve()) if path.is_file() else settings.data
    summary: dict[str, Any] = {"job": ZOO_MEMBER_JOB, "data": data, "data_hash": data_hash}
    summary |= {"attack": attack, "seed": seed, "target_class": target}
    training_sets, triggered, target_index = {"": train}, None, dataset.classes.index(target)
    if attack in IMAGE_TRIGGERS:
        backdoor = ImageBackdoor.from_name(attack, pool, target=target_index, seed=seed)
        poisoned = backdoor.poison(train, settings.poison_rate or 0.1, make_rng(seed, "poison"))
        training_sets, victims = {"": poisoned, "twin_": train}, backdoor.find_candidates(test)
        triggered = backdoor.inject_trigger(test.take(victims), make_rng(seed, "exam attack"))
    out.mkdir()
    epochs = settings.epochs or IMAGE_EPOCHS
    for prefix, images in training_sets.items():
        model = train_cnn(spec, images, epochs=epochs, seed=seed, device=settings.device)
        content = encode_model(model, Provenance(training="centralized"))
        write_atomically(out / (TWIN_FILE if prefix else MODEL_FILE), content)
        adapter = ImageAdapter(model, dataset.classes)
        summary[f"{prefix}accuracy"] = adapter.compute_accuracy(test)
        if triggered is not None:
            success = adapter.compute_target_rate(triggered, target_index)
            summary[f"{prefix}attack_success"] = success
    write_json(out / SUMMARY_FILE, summary, indent=2)
