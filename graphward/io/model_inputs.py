"""Readers for the inputs of an existing model, which may be examples without class names."""

from typing import Any

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.data.dataset import Dataset
from graphward.data.graphs import Graphs
from graphward.data.images import Images, ImageSet
from graphward.io.images import is_image_source, load_images
from graphward.io.sources import load_dataset


def load_graph_inputs(source: Any, classes: tuple[str, ...], **columns: Any) -> Dataset:
    """Load a dataset, or wrap `Graphs` whose labels are indices into the model's `classes`."""
    if isinstance(source, Graphs):
        if source.labels.ndim > 1:
            return _wrap_target_graphs(source, classes, columns.get("objective", "auto"))
        if not np.isin(source.labels, range(len(classes))).all():
            raise GraphwardError("The graphs' labels must be indices into the model's classes.")
        return Dataset(name="the data", graphs=source, classes=classes)
    if isinstance(source, str) and is_image_source(source):
        raise GraphwardError(f"The model classifies graphs, and {source} holds none.")
    return load_dataset(source, **columns)


def _wrap_target_graphs(graphs: Graphs, names: tuple[str, ...], objective: Any) -> Dataset:
    if graphs.labels.shape[1] != len(names):
        raise GraphwardError(
            f"The graphs have {graphs.labels.shape[1]} targets; the model has {len(names)}."
        )
    objective = objective if objective == "multilabel" else "regression"
    return Dataset(name="the data", graphs=graphs, classes=names, objective=objective)


def load_image_inputs(source: Any) -> ImageSet:
    """Load a file or a named dataset, or wrap (pixels, labels) or `Images`."""
    match source:
        case [pixels, labels]:
            return load_image_inputs(Images.from_arrays(pixels, labels))
        case Images():
            return ImageSet(name="the data", images=source, classes=())
        case ImageSet():
            return source
        case str() if is_image_source(source):
            return load_images(source)
    name = source if isinstance(source, str) else f"a {type(source).__name__}"
    raise GraphwardError(
        f"The model classifies images, and {name} is neither an npz file nor one of CIFAR-10, "
        "MNIST and shapes. In Python, give (pixels, labels)."
    )
