"""The connections of an owner or a client to the two servers."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from graphward.core.errors import GraphwardError
from graphward.oblivious.layout import Groups
from graphward.oblivious.links import encode_message
from graphward.oblivious.messages import Change, CommitResult, Masks, Status, Token
from graphward.oblivious.rpc import RpcClient
from graphward.transport.credentials import Credentials
from graphward.transport.keys import DEALER, PARTIES

type Addresses = str | Sequence[str]


class Connection:
    def __init__(self, servers: Addresses, credentials: str | Path, role: str) -> None:
        addresses = servers.replace(",", " ").split() if isinstance(servers, str) else servers
        if len(addresses) != 2:
            raise GraphwardError(f"--servers takes two addresses, PARTY0,PARTY1, not {servers!r}.")
        self._credentials = Credentials.read(Path(credentials), role)
        self.servers = [RpcClient(addresses[i], self._credentials, PARTIES[i]) for i in (0, 1)]
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections, and unlock the state directory if there is one."""
        for server in self.servers:
            server.close()
        self._stack.close()

    def get_status(self) -> Status:
        """Return party 0's public state."""
        return self.servers[0].call_unary("Status", Status)

    def fetch_masks(self, dealer: str) -> Masks:
        with closing(RpcClient(dealer, self._credentials, DEALER)) as client:
            return client.call_unary("Masks", Masks)

    def commit_change(self, change: Change, uploads: Sequence[Groups]) -> CommitResult:
        """Upload and commit `change`. On return, both servers have it on disk."""

        def send_upload(server: RpcClient, groups: Groups) -> None:
            with server.open_stream("Upload") as link:
                link.send_message(change)
                for group, shapes in change.get_shapes().items():
                    for name in shapes:
                        link.send_array(groups[group][name])
                link.receive_message(Token)

        with ThreadPoolExecutor(2) as executor:
            list(executor.map(send_upload, self.servers, uploads))
        wait = self.servers[0].start_call("Commit", encode_message(Token(id=change.attempt)), None)
        return CommitResult.model_validate_json(wait())
