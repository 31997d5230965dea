"""NumPy's .npz and .npy files, and the sparse matrices in them. Pickles are never loaded."""

import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from graphward.core.errors import GraphwardError
from graphward.io.arrays import find_key
from graphward.io.limits import get_uncompressed_size, read_limited, require_expansion
from graphward.io.tabular.table import normalize_column_name

MAX_ARRAY_BYTES = 2**33
_COMPONENTS = ("data", "indices", "indptr", "row", "col", "shape")
_SAVE_NPZ_NAMES = (*_COMPONENTS, "format", "coords", "offsets", "_is_array")
_LOAD_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError)


class ArrayArchive:
    """Finds arrays regardless of case and punctuation, and tracks which were read."""

    def __init__(self, path: Path, file: Any) -> None:
        self.path, self._file = path, file
        self._names: dict[Any, str] = {normalize_column_name(name): name for name in file.files}
        self.unread_names: list[str] = list(file.files)

    def find(self, keys: Iterable[str]) -> str | None:
        """Return the stored name of the first of `keys` that the archive has."""
        return self._names.get(find_key(self._names, map(normalize_column_name, keys)))

    def read(self, name: str) -> np.ndarray:
        try:
            array = self._file[name]
        except ValueError:
            raise GraphwardError(
                f"Array {name!r} of {self.path} is damaged or holds pickled Python objects, which "
                "are never loaded. Store numbers or strings, and a sparse matrix with "
                "scipy.sparse.save_npz."
            ) from None
        self.unread_names = [other for other in self.unread_names if other != name]
        return np.asarray(array)

    def read_matrix(self, keys: Iterable[str]) -> Any:
        """Return the first of `keys` that is an array, or the prefix of CSR or COO parts."""
        for key in keys:
            for prefix in (key, f"{key}_matrix"):
                if (matrix := self._read_sparse_components(prefix)) is not None:
                    return matrix
                if name := self.find([prefix]):
                    return self.read(name)
        return None

    def has_single_matrix(self) -> bool:
        return len(self._file.files) == 1 or self.find(["indptr", "format"]) is not None

    def read_single_matrix(self) -> Any:
        """Return the matrix of `scipy.sparse.save_npz`, of unprefixed parts, or the only array."""
        if {"format", "shape", "data"} <= {*self._file.files}:
            try:
                matrix = sparse.load_npz(self.path)
            except NotImplementedError as error:
                raise ValueError(error) from None
            self.unread_names = sorted({*self.unread_names}.difference(_SAVE_NPZ_NAMES))
            return _check_indices(matrix)
        if len(self._file.files) == 1:
            return self.read(self._file.files[0])
        return self._read_sparse_components("")

    def _read_sparse_components(self, prefix: str) -> Any:
        names = {component: self.find([f"{prefix}_{component}"]) for component in _COMPONENTS}
        is_csr = names["indptr"] and names["indices"]
        if not (is_csr or (names["row"] and names["col"] and names["shape"])):
            return None
        components = {component: self.read(name) for component, name in names.items() if name}
        shape = tuple(components["shape"]) if "shape" in components else None
        entry_count = len(components["indices" if is_csr else "row"])
        values = components.get("data", np.ones(entry_count, bool))
        if is_csr:
            if not shape and prefix in ("", "adj"):
                shape = (len(components["indptr"]) - 1,) * 2
            arrays = values, components["indices"], components["indptr"]
            return _check_indices(sparse.csr_array(arrays, shape or None))
        return sparse.coo_array((values, (components["row"], components["col"])), shape)


@contextmanager
def open_archive(path: Path) -> Iterator[ArrayArchive]:
    with (
        wrap_load_errors(path, "an npz graph"),
        path.open("rb") as stream,
        np.lib.npyio.NpzFile(stream, allow_pickle=False) as file,
    ):
        assert file.zip is not None
        if (size := get_uncompressed_size(file.zip)) > MAX_ARRAY_BYTES:
            raise GraphwardError(f"{path} unpacks to more than the limit of 8 GiB.")
        require_expansion(path, path.stat().st_size, size)
        yield ArrayArchive(path, file)


def read_npy(path: Path) -> np.ndarray:
    content = read_limited(path, MAX_ARRAY_BYTES)
    with wrap_load_errors(path, "an array of numbers or strings"):
        return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)


@contextmanager
def wrap_load_errors(path: Path, expected: str) -> Iterator[None]:
    try:
        yield
    except _LOAD_ERRORS as error:
        raise GraphwardError(f"{path} is not {expected}, or is damaged: {error}.") from None
    except MemoryError:
        raise GraphwardError(f"{path} declares an array larger than memory.") from None


def _check_indices(matrix: Any) -> Any:
    """SciPy's conversions between formats trust the indices."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix
