"""Load the weights of a user's class, from a Graphward model file or from another program's."""

from collections.abc import Collection, Mapping
from typing import Any

from graphward.core.errors import GraphwardError
from graphward.data.synthetic import NAME as SYNTHETIC
from graphward.experiments.forensics.registry import LEVELS
from graphward.io.sources import load_data
from graphward.models.base import Model
from graphward.models.files import is_foreign_file, load_model, read_model


def load_any_model(settings: Any, levels: Collection[str]) -> Model:
    """Load the setting `model`: a run directory, a model file of one of `levels`, or weights."""
    path, code = settings.model, settings.code
    if is_foreign_file(path):
        data = settings.get_source("data")
        return load_foreign_weights(path, code, data, settings.columns, settings.features)
    if (spec := read_model(path)[0]).task not in levels:
        raise GraphwardError(
            f"{path} classifies {spec.task}s, which {settings.job} does not support; use "
            "`graphward forensics scan`."
        )
    require_code(spec, code)
    return load_model(path, code)


def require_code(spec: Any, code: str | None) -> None:
    if spec.custom and not code:
        name = spec.custom.partition("#")[0]
        raise GraphwardError(
            f"This model is the class {name}, whose code its file does not hold. Name it with "
            f"--code FILE.py:{name}."
        )


def load_foreign_weights(
    path: str, code: str | None, source: Any, columns: Mapping[str, Any], features: str
) -> Model:
    """Return the class `code` with the weights in `path`, for the data in `source`."""
    if not code:
        raise GraphwardError(
            f"{path} is not a Graphward model file. If it holds a state_dict, name its class with "
            "--code FILE.py:Name; for an image model, give module:factory and its --weights."
        )
    if source is None:
        raise GraphwardError(
            f"--data is required for {path}: clean labeled data, which defines the model's inputs "
            "and outputs."
        )
    dataset = load_data(source, **columns)
    attempts = [(dataset, features)]
    if features == "auto" and dataset.smiles is not None:
        attempts.insert(0, (dataset, "ogb"))  # the second is for a class of one-hot elements
    elif isinstance(source, str) and source.casefold() == SYNTHETIC:
        attempts.append((load_data(source, "node"), features))  # the name exists at both levels
    errors = []
    for candidate, kind in attempts:
        try:
            model: Model = LEVELS[candidate.level].load_foreign_module(path, code, candidate, kind)
        except GraphwardError as error:
            errors.append(error)
        else:
            return model
    raise errors[0]
