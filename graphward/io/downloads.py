"""The directories and downloads of data sets that the user names."""

import os
from pathlib import Path

import pooch

from graphward.core.errors import GraphwardError

_CHECKSUM_DIRECTORY = Path(__file__).parent


def get_data_directories(kind: str) -> list[Path]:
    cache = os.environ.get("GRAPHWARD_CACHE") or pooch.os_cache("graphward")
    roots = [os.environ.get("GRAPHWARD_DATA"), cache]
    return [Path(root, kind).expanduser() for root in roots if root]


def create_downloader(kind: str, base_url: str) -> pooch.Pooch:
    """Fetch only files with a listed checksum, so that a mistyped name causes no request."""
    downloader = pooch.create(path=get_data_directories(kind)[-1], base_url=base_url)
    downloader.load_registry(_CHECKSUM_DIRECTORY / f"{kind}_checksums.txt")
    return downloader


def fetch_file(kind: str, base_url: str, file_name: str, name: str) -> Path:
    try:
        return Path(create_downloader(kind, base_url).fetch(file_name))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if type(error) is ValueError else "it failed"
        raise GraphwardError(
            f"{name} is not on this machine and needs a download, but {cause}. "
            f"Get {base_url}{file_name} and put it at {get_data_directories(kind)[0] / file_name}."
        ) from None
