"""Reads files and zip members within size limits. Each check runs before the work it bounds."""

import bz2
import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from graphward.core.errors import GraphwardError
from graphward.data.dataset import require_count

MAX_TABLE_BYTES, MAX_TABLE_ROWS, MAX_TABLE_COLUMNS = 1024**3, 10_000_000, 200_000
MAX_DENSE_CELLS = 50_000_000
"""The limit for formats that are held in memory as a dense grid: workbooks and SD files."""
MAX_COMPRESSION_RATIO, _RATIO_EXEMPT_BYTES = 200, 64 * 1024**2
MAX_FILE_BYTES = 2 * 1024**3
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


@contextmanager
def wrap_read_errors(message: str, *error_types: type[Exception]) -> Iterator[None]:
    try:
        yield
    except error_types as error:
        raise GraphwardError(f"{message}: {error}.") from None


def require_size(name: object, size: int, max_size: int) -> None:
    if size > max_size:
        unit, scale = ("GiB", 1024**3) if max_size >= 1024**3 else ("MiB", 1024**2)
        raise GraphwardError(
            f"{name} has {size / scale:.1f} {unit}; the limit is {max_size / scale:g} {unit} "
            "per file."
        )


def require_row_count(name: object, content: bytes) -> None:
    """Bound the lines that end in LF, CRLF or CR, and a last line with no terminator."""
    terminator_count = max(content.count(b"\n"), content.count(b"\r"))
    row_count = terminator_count + (not content.endswith((b"\n", b"\r")))
    hint = " Save a larger graph as arrays in an .npz file."
    require_count(name, row_count, "rows", MAX_TABLE_ROWS, hint)


def require_expansion(path: Path, compressed_size: int, uncompressed_size: int) -> None:
    if uncompressed_size > _get_max_uncompressed_size(compressed_size):
        raise GraphwardError(
            f"{path} decompresses to more than {MAX_COMPRESSION_RATIO} times its size, which is "
            "the limit. If you trust the file, decompress it and pass its content."
        )


def _get_max_uncompressed_size(compressed_size: int) -> int:
    return max(_RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * compressed_size)


def decompress_by_suffix(path: Path, content: bytes) -> bytes:
    """Decompress the content of a .gz or .bz2 file; return any other content unchanged."""
    if (suffix := path.suffix.lower()) not in (".gz", ".bz2"):
        return content
    file = io.BytesIO(content)
    stream = gzip.GzipFile(fileobj=file) if suffix == ".gz" else bz2.BZ2File(file)
    with wrap_read_errors(f"{path} cannot be decompressed", OSError, EOFError, zlib.error):
        result = stream.read(min(_get_max_uncompressed_size(len(content)), MAX_TABLE_BYTES) + 1)
    require_expansion(path, len(content), len(result))
    require_size(path, len(result), MAX_TABLE_BYTES)
    return result


def get_uncompressed_size(archive: zipfile.ZipFile) -> int:
    """Return the declared size, which is a bound: `zipfile` stops reading a member there."""
    return sum(member.file_size for member in archive.infolist())


def read_limited(path: Path, max_size: int = MAX_TABLE_BYTES) -> bytes:
    require_size(path, path.stat().st_size, max_size)
    if not path.is_file():
        raise GraphwardError(f"{path} is not a regular file; save the data to one.")
    return path.read_bytes()


@dataclass(frozen=True)
class Member:
    path: PurePosixPath
    size: int
    archive: Path | None = None
    entry_name: str = ""

    def read_bytes(self) -> bytes:
        require_size(self.path.name, self.size, MAX_FILE_BYTES)
        if self.archive is None:
            return Path(self.path).read_bytes()
        message = f"{self.path.name} in {self.archive} cannot be decompressed"
        with wrap_read_errors(message, *ZIP_ERRORS), zipfile.ZipFile(self.archive) as archive:
            return archive.read(self.entry_name)


def list_files(directory: Path, *patterns: str) -> list[Member]:
    files = (file for pattern in patterns for file in directory.glob(pattern))
    return [Member(PurePosixPath(f.as_posix()), f.stat().st_size) for f in files if f.is_file()]


def list_zip_members(path: Path) -> list[Member]:
    """Return the files in a zip archive. Raises zipfile.BadZipFile for any other file."""
    with zipfile.ZipFile(path) as archive:
        require_expansion(path, path.stat().st_size, get_uncompressed_size(archive))
        return [
            Member(PurePosixPath(name.replace("\\", "/")), entry.file_size, path, name)
            for entry in archive.infolist()
            if not (name := entry.filename).endswith("/")
        ]
