"""One simulated experiment: an attacked federation and its clean twin."""

from dataclasses import replace
from pathlib import Path

from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.core.executor import get_cpu_count
from graphward.core.experiment import experiment
from graphward.data.dataset import Dataset
from graphward.federation.config import Settings
from graphward.federation.config_file import load_resumed_config
from graphward.federation.memory import estimate_simulation, require_memory
from graphward.federation.result import Run
from graphward.federation.runtime_selection import (
    find_batching_obstacle,
    select_runtime,
    suggest_batching,
)
from graphward.federation.setup import build_federation
from graphward.federation.simulation import train_federations
from graphward.federation.writer import find_finished_run, open_run
from graphward.io.objects import get_source_name


@experiment(Settings)
def simulate(
    settings: Settings,
    callback: Callback,
    *,
    twin_folder: Path | None = None,
    loaded_data: Dataset | None = None,
) -> Run:
    """Train a federation and its clean twin, and write their run directory.

    Args:
        twin_folder: A directory for the twin's checkpoint, so that runs with equal twins share it.
        loaded_data: The data set that `data` names, if it has been read already.
        **overrides: The command's flags with underscores, which override `config`. `data` may also
            be DGL, PyG or NetworkX graphs, and `model`, `attack` and `defense` may be classes.

    Raises:
        GraphwardError: A setting or the data is invalid. This is checked before any training.
    """
    source = loaded_data
    if settings.has_object("data"):
        source = settings.get_source("data")
        settings = settings.with_source_name("data", get_source_name(source))
    stored_settings = load_resumed_config(settings)
    callback.on_stage("Reading the data")
    setup = build_federation(settings, source)
    shards = [client_spec.examples for client_spec in setup.client_specs]
    requested = setup.settings
    setup = replace(setup, settings=select_runtime(requested, shards, get_cpu_count()))
    if run := find_finished_run(setup):
        return run
    if requested.runtime == "batched" and (obstacle := find_batching_obstacle(requested)):
        setup.notes.append(obstacle)
        callback.on_message(obstacle)
    if suggestion := suggest_batching(requested, setup.dataset.graphs):
        callback.on_message(suggestion)
    uses_grpc = setup.settings.runtime == "grpc"
    if stored_settings and (stored_settings.runtime == "grpc") != uses_grpc:
        raise GraphwardError("A run cannot resume into or out of --runtime grpc.")
    require_memory(estimate_simulation(setup), callback.on_message)
    with open_run(setup, callback, twin_folder) as writer:
        entries = train_federations(setup, writer, callback)
        callback.on_stage("Writing the report")
        names = setup.partition and setup.partition.client_names
        return writer.finish(**entries, **{"client_names": names} if names else {})
