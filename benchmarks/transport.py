"""Measure the time per round without training, and the time to aggregate 100 clients."""

import multiprocessing
import re
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from flwr.app import ConfigRecord

from benchmarks.echo import app as echo
from graphward.core.executor import get_cpu_count, start_worker_pool
from graphward.runtime.grpc.client import run_client_loop
from graphward.runtime.grpc.federation_pb2 import Reply, Task, Welcome
from graphward.runtime.grpc.server import FederationServer
from graphward.runtime.grpc.state import PersistentNode
from graphward.runtime.local import ThreadRuntime
from graphward.runtime.ray_actors import RayRuntime, start_actor_pool
from graphward.server import FedAvgStrategy, FlameStrategy, FoolsGoldStrategy
from graphward.transport.arrays import to_record
from graphward.transport.credentials import Credentials
from graphward.transport.keys import CLIENT, get_client_name, make_keys
from tests.flower_cli import run_flower_app


class _EchoHandler:
    def handle_welcome(self, welcome: Welcome) -> None:
        self._node = PersistentNode(welcome.run, welcome.number, echo.create_echo_app(), None)

    def handle_task(self, task: Task) -> Reply:
        return self._node.handle_task(task)

    def handle_disconnect(self) -> None: ...


def _run_client(address: str, key_directory: Path) -> None:
    run_client_loop(
        address,
        Credentials.read(key_directory, CLIENT),
        _EchoHandler(),
        timeout_seconds=5,
        log=lambda _: None,
    )


def measure_grpc(client_count: int) -> float:
    with TemporaryDirectory() as directory:
        names = list(map(get_client_name, range(client_count)))
        make_keys(Path(directory), ["127.0.0.1"], names)
        server = FederationServer(
            "127.0.0.1:0", Path(directory, "server"), 4 * sum(echo.SIZES.values()), lambda _: None
        )
        server.start("benchmark", "")
        spawn = multiprocessing.get_context("spawn")
        for name in names:
            spawn.Process(target=_run_client, args=(server.address, Path(directory, name))).start()
        try:
            server.wait_for_clients(client_count, 120)
            return echo.measure_round(server.create_grid(), client_count, 100)
        finally:
            server.close(finished=True)


def measure_ray(client_count: int) -> float:
    nodes = dict.fromkeys(range(client_count), echo.create_echo_app)
    with start_actor_pool(get_cpu_count()) as pool, (runtime := RayRuntime(pool, nodes)):
        return echo.measure_round(runtime.grid, client_count, 30)


def measure_flower(client_count: int, *, superlink: bool) -> float:
    nodes = (
        [{"partition-id": index} for index in range(client_count)] if superlink else client_count
    )
    config = {"clients": client_count, "rounds": 4 if superlink else 10}
    output = run_flower_app(Path(echo.__file__).parent, config, nodes)
    return float(re.findall(r"seconds per round: (\S+)", output)[0])


def measure_aggregation(client_count: int) -> dict[str, int]:
    """Return each strategy's median milliseconds in `aggregate_train`, including validation."""
    rng, milliseconds = np.random.default_rng(0), {}
    nodes = dict.fromkeys(range(client_count), echo.create_echo_app)
    arrays = to_record({name: rng.random(size, np.float32) for name, size in echo.SIZES.items()})
    with start_worker_pool(1) as workers, (runtime := ThreadRuntime(workers, nodes)):
        grid = runtime.grid
        for strategy in (FedAvgStrategy(), FlameStrategy(), FoolsGoldStrategy()):
            replies = grid.send_and_receive(
                strategy.configure_train(1, arrays, ConfigRecord(), grid)
            )
            seconds = []
            for _ in range(15):
                start_time = perf_counter()
                strategy.aggregate_train(1, replies)
                seconds.append(perf_counter() - start_time)
            assert len(strategy.outcome.shares) == client_count
            milliseconds[type(strategy).__name__] = round(1000 * median(seconds))
    return milliseconds


def main() -> None:
    print("Aggregating 100 clients, ms:", measure_aggregation(100), flush=True)
    for label, duration, peer_duration in (
        ("gRPC and SuperLink, 5 clients", measure_grpc(5), measure_flower(5, superlink=True)),
        (
            "Ray and Flower's engine, 100 clients",
            measure_ray(100),
            measure_flower(100, superlink=False),
        ),
    ):
        ratio = peer_duration / duration
        print(f"{label}: {1000 * duration:.1f} ms and {1000 * peer_duration:.0f} ms, {ratio:.1f}x")


if __name__ == "__main__":
    main()
