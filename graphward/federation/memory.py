"""Estimating a job's peak memory before it starts, and refusing a job that cannot fit.

The constants count copies of the model's weights. `python -m benchmarks.memory` compares the
estimates with measured peaks.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.core.executor import get_cpu_count
from graphward.core.memory_limits import MemoryLimit, get_memory_limits, get_resident_bytes
from graphward.data.dataset import Dataset
from graphward.data.examples import Examples
from graphward.data.nodes.graph import NodeGraph
from graphward.defenses.base import Defense
from graphward.defenses.registry import get_defense_class
from graphward.federation.runtime_selection import count_concurrent_federations
from graphward.models import memory as sizes
from graphward.models.flat import get_model_byte_count
from graphward.models.image.spec import CnnSpec
from graphward.models.memory import FLOAT_BYTES, ModelShape, Workload
from graphward.models.node.spec import NodeSpec
from graphward.models.registry import estimate_workload
from graphward.models.shapes import CUSTOM_WIDTH, DEFAULT_WIDTH
from graphward.training.config import TrainingConfig

if TYPE_CHECKING:
    from graphward.federation.config import RunConfig, Settings
    from graphward.federation.setup import FederationSetup

_logger = logging.getLogger(__name__)

_MIN_LOGGED_BYTES = 2e9
_LIBRARY_BYTES = 0.15e9  # the kernels and the report's libraries, which load later
_PROCESS_BYTES = 0.4e9  # another Python process with torch, less the pages that it shares
_RAY_BYTES = 0.2e9
_STACK_MEMORY_FRACTION = 0.5
_REPLICA_GROUP_BYTES = 80e6

_OPTIMIZER_COPIES = 2
_TRAINER_COPIES = 6  # weights, gradients, the optimizer state in use, and the encoded reply
_SERVER_COPIES = 6  # the global model in its encodings, and the aggregate
_UPDATE_COPIES = 2  # per client: its reply and its update, or its checkpoint
# Per client, what malloc's arenas retain. Larger blocks go back to the system when freed.
_FRAGMENTATION_COPIES, _MAX_ARENA_BLOCK_BYTES = 1.4, 32 * 2**20
_TRANSPORT_COPIES = 3  # per client, for serialization between processes
_BYTES_PER_CLIENT_PAIR = 32
_SIZE_FIELDS = {"model", "width", "depth", "batch_size", "clients", "defense", "score_clients"}
_SIZE_FIELDS |= {"clients_per_round"}


@dataclass(frozen=True)
class MemoryEstimate:
    """The bytes that a job will allocate, in addition to this process's resident memory."""

    process_bytes: float
    flags: Sequence[str]  # The settings that lower it.
    subprocess_bytes: float = 0

    def get_bytes_under(self, limit: MemoryLimit) -> float:
        return self.process_bytes + (0 if limit.is_per_process else self.subprocess_bytes)


def require_memory(estimate: MemoryEstimate, log: Callable[[str], None] = _logger.warning) -> None:
    """Raise GraphwardError if `estimate` exceeds a limit; otherwise pass a large one to `log`."""
    limits, resident_bytes = get_memory_limits(), get_resident_bytes()
    limit = min(limits, key=lambda limit: limit.free_bytes - estimate.get_bytes_under(limit))
    required_bytes = resident_bytes + estimate.get_bytes_under(limit)
    allowed_bytes = resident_bytes + limit.free_bytes
    required, allowed = (f"{size / 1e9:,.1f} GB" for size in (required_bytes, allowed_bytes))
    if required_bytes > allowed_bytes:
        *other_flags, last_flag = estimate.flags
        flags = f"{', '.join(other_flags)} or {last_flag}" if other_flags else last_flag
        raise GraphwardError(
            f"This job needs about {required} of memory, and the limit is {allowed} "
            f"({limit.source}). Lower {flags}."
        )
    if required_bytes >= _MIN_LOGGED_BYTES:
        log(f"This job needs about {required} of memory, of {allowed} available.")


def estimate_simulation(setup: FederationSetup[Settings]) -> MemoryEstimate:
    """Estimate a simulation, whose `runtime` and `workers` settings must be resolved."""
    shards = [client_spec.examples for client_spec in setup.client_specs]
    largest_shard = max(shards, key=lambda shard: (shard.node_count, len(shard)))
    workload = _get_workload(setup.training_config, largest_shard, setup.evaluation_sets.clean)
    return _estimate_federation(setup.settings, workload)


def estimate_server(setup: FederationSetup[RunConfig]) -> MemoryEstimate:
    settings, test = setup.settings, setup.evaluation_sets.clean
    workload = _get_workload(setup.training_config, setup.root_dataset or test, test)
    thread_count = settings.workers or get_cpu_count()
    byte_count = _estimate_server_bytes(settings, setup.client_count, workload)
    byte_count += setup.client_count * workload.model_bytes
    byte_count += thread_count * (workload.model_bytes + workload.inference_bytes)
    byte_count += _estimate_trainer_bytes(workload) if setup.root_dataset else 0
    return MemoryEstimate(byte_count, ("--width", "--depth", "the number of clients"))


def estimate_client(plan: TrainingConfig, examples: Examples) -> MemoryEstimate:
    workload = _get_workload(plan, examples, examples)
    state_bytes = (_OPTIMIZER_COPIES + _TRANSPORT_COPIES) * workload.model_bytes
    byte_count = _LIBRARY_BYTES + _estimate_trainer_bytes(workload) + state_bytes
    return MemoryEstimate(byte_count, ("the server's --width", "--depth", "--batch-size"))


def estimate_node_training(
    spec: NodeSpec, graph: NodeGraph, train_nodes: np.ndarray, seed_count: int
) -> MemoryEstimate:
    shape = sizes.get_model_shape(spec)
    # Weights, gradients, the optimizer state, the best epoch's weights and the model file.
    weight_bytes = 6 * FLOAT_BYTES * sizes.count_node_parameters(shape)
    activation_bytes = max(
        sizes.estimate_node_training_bytes(shape, graph, train_nodes),
        sizes.estimate_node_inference_bytes(shape, graph),
    )
    byte_count = _LIBRARY_BYTES + seed_count * (weight_bytes + activation_bytes)
    return MemoryEstimate(byte_count, ("--width", "--depth", "--seeds"))


def estimate_cnn_training(spec: CnnSpec) -> MemoryEstimate:
    parameter_count, activation_count = sizes.count_cnn_floats(spec)
    float_count = _TRAINER_COPIES * parameter_count + activation_count
    return MemoryEstimate(_LIBRARY_BYTES + FLOAT_BYTES * float_count, ["--width"])


def limit_concurrent_runs(
    runs: Sequence[tuple[Settings, Dataset]], requested_count: int, log: Callable[[str], None]
) -> int:
    """Return how many runs fit in memory at once, up to `requested_count`. Raise if none fits."""
    if not runs:
        return requested_count
    distinct = {
        (id(dataset), *settings.model_dump(include=_SIZE_FIELDS).values()): (settings, dataset)
        for settings, dataset in runs
    }
    estimates = (estimate_sweep_run(*run) for run in distinct.values())
    largest = max(estimates, key=lambda estimate: estimate.process_bytes)
    free_bytes = min(limit.free_bytes for limit in get_memory_limits() if not limit.is_per_process)
    worker_bytes = largest.process_bytes + _PROCESS_BYTES
    count = min(requested_count, int((free_bytes - _RAY_BYTES) // worker_bytes))
    if count > 1:
        subprocess_bytes = _RAY_BYTES + count * worker_bytes - largest.process_bytes
        largest = replace(largest, subprocess_bytes=subprocess_bytes)
    require_memory(largest, log)
    if (count := max(1, count)) < requested_count:
        log(f"Memory allows {count} run(s) at a time, not {requested_count}.")
    return count


def get_stack_budget() -> float:
    """Return the default bytes of the runs that a sweep stacks."""
    return _STACK_MEMORY_FRACTION * min(x.free_bytes for x in get_memory_limits())


def estimate_sweep_run(
    settings: Settings, dataset: Dataset, runtime: str = "local"
) -> MemoryEstimate:
    """Estimate coarsely, since the data is neither partitioned nor encoded yet."""
    examples, is_built_in = dataset.graphs, settings.model in DEFAULT_WIDTH
    shape = ModelShape(
        layer=settings.model if is_built_in else "custom",
        width=settings.width or DEFAULT_WIDTH.get(settings.model, CUSTOM_WIDTH),  # type: ignore[call-overload]
        depth=settings.depth,
        feature_count=examples.attribute_count,
        class_count=len(dataset.classes),
    )
    batch_size = min(settings.batch_size, ceil(len(examples) / settings.clients))
    workload = estimate_workload(shape, examples, batch_size, examples)
    local_settings = settings.model_copy(update={"runtime": runtime, "workers": 1})
    return _estimate_federation(local_settings, workload)


def _estimate_federation(settings: Settings, workload: Workload) -> MemoryEstimate:
    client_count, model_bytes = settings.clients, workload.model_bytes
    worker_count = settings.workers or get_cpu_count()
    federation_count = count_concurrent_federations(settings)
    server_bytes = _estimate_server_bytes(settings, client_count, workload, federation_count)
    client_count *= federation_count
    trainer_count = client_count if settings.runtime == "grpc" else min(worker_count, client_count)
    client_bytes = trainer_count * _estimate_trainer_bytes(workload)
    client_bytes += client_count * _OPTIMIZER_COPIES * model_bytes
    scoring_bytes = worker_count * (model_bytes + workload.inference_bytes)
    flags = ("--clients", "--width", "--depth", "--batch-size", "--workers")
    if settings.runtime == "batched":  # a round holds the old optimizer states and the new
        client_bytes += client_count * _OPTIMIZER_COPIES * model_bytes
        client_bytes += (worker_count + 1) * max(_REPLICA_GROUP_BYTES, workload.training_bytes)
    if settings.runtime in ("local", "batched"):
        idle_fraction = 1 - trainer_count / worker_count  # the trainers' threads score too
        return MemoryEstimate(server_bytes + client_bytes + idle_fraction * scoring_bytes, flags)
    client_bytes += trainer_count * _PROCESS_BYTES + _RAY_BYTES * (settings.runtime == "ray")
    client_bytes += client_count * _TRANSPORT_COPIES * model_bytes
    subprocess_bytes = 0 if settings.ray_address else client_bytes
    return MemoryEstimate(server_bytes + scoring_bytes, flags, subprocess_bytes)


def _estimate_server_bytes(
    settings: RunConfig, client_count: int, workload: Workload, federation_count: int = 1
) -> float:
    defense_class = get_defense_class(settings.defense)
    if defense_class.state_dict is Defense.state_dict:  # or it may store rows for every client
        client_count = min(client_count, settings.clients_per_round or client_count)
    client_copies: float = _UPDATE_COPIES + defense_class.update_copy_count + settings.score_clients
    if workload.model_bytes < _MAX_ARENA_BLOCK_BYTES:
        client_copies += _FRAGMENTATION_COPIES
    weight_bytes = (_SERVER_COPIES + client_count * client_copies) * workload.model_bytes
    pair_count = client_count**2 if defense_class.is_pairwise else 0
    return _LIBRARY_BYTES + federation_count * (weight_bytes + _BYTES_PER_CLIENT_PAIR * pair_count)


def _estimate_trainer_bytes(workload: Workload) -> float:
    activation_bytes = max(workload.training_bytes, workload.inference_bytes)
    return _TRAINER_COPIES * workload.model_bytes + activation_bytes


def _get_workload(plan: TrainingConfig, train: Examples, test: Examples) -> Workload:
    spec = plan.model
    workload = estimate_workload(sizes.get_model_shape(spec), train, plan.batch_size, test)
    return replace(workload, model_bytes=get_model_byte_count(spec)) if spec.custom else workload
