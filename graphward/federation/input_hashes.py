"""Hashes of a job's data and of its user's classes, and the refusal of changed inputs."""

from collections.abc import Mapping
from pathlib import Path

from graphward.core.config import BaseConfig
from graphward.core.config_file import SETTINGS_FILE, read_settings_file
from graphward.core.errors import GraphwardError
from graphward.core.plugins import PLUGIN_SETTINGS, Plugin, is_code_reference
from graphward.core.results import read_json, write_json
from graphward.data.dataset import Dataset
from graphward.data.nodes.graph import NodeGraph
from graphward.models.shapes import EDGE_FEATURE_LAYERS

type Hashes = Mapping[str, str]
"""SHA-256 digests under the keys "data", "edge_features", "model", "attack" and "defense"."""
_CLIENT_HASHES = "hashes.json"


def hash_code(settings: BaseConfig) -> dict[str, str]:
    """Hash each user's class in a federation's settings, unless its source is unavailable."""
    references = {kind: getattr(settings, kind, None) for kind in PLUGIN_SETTINGS}
    return {
        kind: digest
        for kind, reference in references.items()
        if is_code_reference(reference) and (digest := Plugin.load(reference, kind).code_hash)
    }


def hash_inputs(settings: BaseConfig, data: Dataset | NodeGraph) -> dict[str, str]:
    hashes = {"data": data.hash_content(), **hash_code(settings)}
    # The data hash of a multiclass run predates edge features, so they have their own.
    model = getattr(settings, "model", None)
    if (model in EDGE_FEATURE_LAYERS or is_code_reference(model)) and (
        digest := data.hash_edge_features()
    ):
        hashes["edge_features"] = digest
    return hashes


def read_hashes(run_directory: Path) -> Hashes:
    """Return a run's hashes. They are empty if it has no settings file or predates them."""
    path = run_directory / SETTINGS_FILE
    return (read_settings_file(path).hashes or {}) if path.is_file() else {}


def record_client_inputs(state_directory: Path, run_id: str, hashes: Hashes) -> None:
    path = state_directory / _CLIENT_HASHES
    try:
        record = read_json(path) if path.exists() else {}
        stored = dict(record["hashes"]) if record.get("run") == run_id else {}
    except OSError, ValueError, KeyError, TypeError:
        raise GraphwardError(f"{path} is damaged; delete it to continue.") from None
    hint = f"delete {state_directory} to rejoin with a new optimizer state"
    require_same_inputs(stored, hashes, "this client's part in the run", hint)
    write_json(path, {"run": run_id, "hashes": stored | dict(hashes)})


def list_changed_inputs(stored: Hashes, current: Hashes) -> list[str]:
    return [name for name, digest in current.items() if stored.get(name, digest) != digest]


def require_same_inputs(stored: Hashes, current: Hashes, source: object, hint: str) -> None:
    for name in list_changed_inputs(stored, current):
        description = f"The code of --{name}" if name in PLUGIN_SETTINGS else "The data"
        raise GraphwardError(
            f"{description} has changed since {source} began (hash {stored[name][:8]}, now "
            f"{current[name][:8]}); restore it, or {hint}."
        )
