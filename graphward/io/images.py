"""Reader for images in npz files."""

import os
from pathlib import Path

import numpy as np

from graphward.core.errors import GraphwardError, format_suggestion
from graphward.data.images import SHAPES, Images, ImageSet, make_shapes
from graphward.io.downloads import get_data_directories
from graphward.io.limits import get_uncompressed_size
from graphward.io.nodes.array_archive import wrap_load_errors

_MAX_BYTES = 2**32
_FILE_NAMES = {"cifar10": "cifar10_subset.npz", "mnist": "mnist.npz"}


def is_image_source(source: str) -> bool:
    return source.lower().endswith(".npz") or _normalize_name(source) in (*_FILE_NAMES, SHAPES)


def load_images(source: str | os.PathLike[str]) -> ImageSet:
    """Read an npz file, CIFAR-10 or MNIST by name, or "shapes"."""
    text = os.fspath(source)
    if _normalize_name(text) == SHAPES:
        return make_shapes()
    paths = [Path(text).expanduser()]
    if file_name := _FILE_NAMES.get(_normalize_name(text)):
        paths = [directory / file_name for directory in get_data_directories("images")]
    for path in paths:
        if path.is_file():
            with wrap_load_errors(path, "an npz of images"):
                return _read_npz(path, text if file_name else path.stem)
    hint = "" if file_name else format_suggestion(text, [*_FILE_NAMES, SHAPES])
    raise GraphwardError(
        f"There is no file {paths[0]}.{hint} Images come in an npz file with the arrays x and y, "
        "or x_train, y_train, x_test and y_test."
    )


def _normalize_name(name: str) -> str:
    return name.casefold().replace("-", "")


def _read_npz(path: Path, name: str) -> ImageSet:
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            assert file.zip is not None
            if get_uncompressed_size(file.zip) > _MAX_BYTES:
                raise GraphwardError("It unpacks to more than the limit of 4 GiB.")
            subsets = [
                Images.from_arrays(file[f"x{suffix}"], file[f"y{suffix}"])
                for suffix in ("", "_train", "_test")
                if f"x{suffix}" in file
            ]
            classes = tuple(file["classes"].astype(str).tolist()) if "classes" in file else ()
        if not subsets:
            raise GraphwardError("It needs the arrays x and y, or x_train and y_train.")
        class_count = max(subset.labels.max() for subset in subsets) + 1
        if subsets[0].shape != subsets[-1].shape or 0 < len(classes) < class_count:
            raise GraphwardError("Its arrays disagree about the images' shape or their classes.")
    except (GraphwardError, OSError) as error:
        raise GraphwardError(f"{path}: {error}") from None
    classes = classes or tuple(map(str, range(class_count)))
    test = subsets[-1] if len(subsets) > 1 else None
    return ImageSet(name=name, images=subsets[0], test=test, classes=classes)
