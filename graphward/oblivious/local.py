"""A complete deployment on loopback: keys, and one process each for the dealer and the servers."""

import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Any

from graphward.core.errors import GraphwardError
from graphward.oblivious import Client, GraphOwner, publish_model
from graphward.oblivious.messages import CommitResult
from graphward.transport import keys
from graphward.transport.keys import DEALER, GRAPH_OWNER, MODEL_OWNER, PARTIES

SERVICES = (DEALER, *PARTIES)
# Every connection passes through a counter, keyed by its kind of traffic and its destination.
_ROUTES = [("users", role) for role in SERVICES] + [("peer", PARTIES[1]), ("keys", DEALER)]


class _TrafficCounter:
    """A TCP proxy on loopback that counts its connections' bytes, including TLS and framing."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.target_port = 0
        """The loopback port to forward to. While it is 0, connections are closed immediately."""
        self.byte_counts: dict[object, int] = {}
        """One total for each direction of each connection, so that no two threads share one."""
        Thread(target=self._accept_connections, daemon=True).start()

    def close(self) -> None:
        self.target_port = 0
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept_connections(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                Thread(target=self._forward_connection, args=[client], daemon=True).start()

    def _forward_connection(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.socket() as server:
            if self.target_port:
                server.connect(("127.0.0.1", self.target_port))
                thread = Thread(target=self._copy_bytes, args=[server, client], daemon=True)
                thread.start()
                self._copy_bytes(client, server)
                thread.join()

    def _copy_bytes(self, source: socket.socket, target: socket.socket) -> None:
        buffer, key = memoryview(bytearray(2**18)), object()
        self.byte_counts[key] = 0
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while size := source.recv_into(buffer):
                self.byte_counts[key] += size
                target.sendall(buffer[:size])
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


class LocalDeployment:
    def __init__(self, directory: Path, pool: int | None = None, budget: int | None = None) -> None:
        self._budget = budget
        self.directory, self.keys, self._pool = directory, directory / "keys", pool
        if not self.keys.exists():
            keys.make_oblivious_keys(self.keys, [keys.get_client_name(0)])
        self._counters = {route: _TrafficCounter() for route in _ROUTES}
        self.servers = ",".join(self._counters["users", role].address for role in PARTIES)
        self.dealer = self._counters["users", DEALER].address
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def get_traffic(self) -> dict[str, int]:
        """Return the bytes so far between the servers (peer), from the dealer (keys) and users."""
        totals = dict.fromkeys(("peer", "keys", "users"), 0)
        for (kind, _), counter in self._counters.items():
            totals[kind] += sum(counter.byte_counts.copy().values())
        return totals

    def open_client(self) -> Client:
        return Client(self.servers, self.keys / keys.get_client_name(0))

    def open_graph_owner(self) -> GraphOwner:
        return GraphOwner(**self._get_options(GRAPH_OWNER), state=self.directory / GRAPH_OWNER)

    def publish_model(self, model: Path, **options: Any) -> CommitResult:
        return publish_model(model, **self._get_options(MODEL_OWNER), **options)

    def start_services(self) -> None:
        logs = {role: self.directory / f"{role}.log" for role in SERVICES}
        for role, path in logs.items():
            with path.open("wb") as log:
                command = [sys.executable, "-m", "graphward", *self._build_arguments(role)]
                self.processes[role] = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
                )
        for role, path in logs.items():
            while not (match := re.search(r"Listening on \S+:(\d+)\.", path.read_text())):
                if self.processes[role].poll() is not None:
                    last_line = path.read_text().strip().rpartition("\n")[2]
                    raise GraphwardError(f"{role} exited during startup. {last_line}")
                time.sleep(0.01)
            for (_, destination), counter in self._counters.items():
                if destination == role:
                    counter.target_port = int(match[1])

    def close(self) -> None:
        for counter in self._counters.values():
            counter.close()
        for process in self.processes.values():
            with process:
                process.kill()

    def _get_options(self, role: str) -> dict[str, Any]:
        return {"servers": self.servers, "dealer": self.dealer, "credentials": self.keys / role}

    def _build_arguments(self, role: str) -> list[str]:
        flags: dict[str, object] = {"listen": "127.0.0.1:0", "credentials": self.keys / role}
        flags["state"] = self.directory / role
        if role != DEALER:
            flags |= {"party": PARTIES.index(role), "budget": self._budget}
            flags["dealer"] = self._counters["keys", DEALER].address
            flags |= {"peer": self._counters["peer", PARTIES[1]].address, "pool": self._pool}
        options = [f"--{name}={value}" for name, value in flags.items() if value is not None]
        return ["oblivious", DEALER if role == DEALER else "server", "--attached", *options]


@contextmanager
def start_local_deployment(
    directory: str | Path, pool: int | None = None, budget: int | None = None
) -> Iterator[LocalDeployment]:
    """Run a deployment for experiments only: `directory` contains every party's secrets."""
    with closing(LocalDeployment(Path(directory).resolve(), pool, budget)) as deployment:
        deployment.start_services()
        yield deployment
