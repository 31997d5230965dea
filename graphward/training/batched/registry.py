"""The engine of each device type. Classes are imported on first use."""

from pkgutil import resolve_name

from graphward.core.executor import WorkerPool
from graphward.training.batched.base import ReplicaEngine

ENGINES = {"cpu": "segmented:SegmentedEngine", "cuda": "padded.engine:PaddedEngine"}


def create_engine(device: str, workers: WorkerPool) -> ReplicaEngine:
    reference = f"graphward.training.batched.{ENGINES[device.partition(':')[0]]}"
    return resolve_name(reference)(device, workers)
