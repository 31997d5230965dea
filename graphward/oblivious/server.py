"""The two servers. Party 0 leads a two-phase commit, and party 1 follows.

Both prepare the next state on disk. Party 0's promotion is the commit point, and the owner gets a
response only after party 1 has promoted too. After a crash in between, the next sync completes it.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.oblivious import lookup, messages, node_ids
from graphward.oblivious.budget import QueryBudget
from graphward.oblivious.circuit import Epoch, get_log_group, load_kernels
from graphward.oblivious.fss.parties import Server
from graphward.oblivious.layout import NULL_ID, Groups, Plan, generate_id
from graphward.oblivious.links import Link
from graphward.oblivious.messages import (
    Allowance,
    Change,
    CommitResult,
    Manifest,
    Proposal,
    Status,
    Token,
)
from graphward.oblivious.pool import EpochKeys, KeyPool, PoolScheduler
from graphward.oblivious.rpc import Method, RpcClient, start_rpc_server
from graphward.oblivious.store import State, Store, lock_private_directory
from graphward.transport.credentials import Credentials
from graphward.transport.keys import CLIENT, DEALER, GRAPH_OWNER, MODEL_OWNER, OWNERS, PARTIES

_SYNC_INTERVAL_SECONDS, _REFILL_DELAY_SECONDS = 2.0, 0.1


class Replica:
    """The logic of both servers: buffer uploads, compute an epoch, and answer queries."""

    def __init__(
        self, store: Store, budget: QueryBudget, pool: KeyPool, callback: Callback
    ) -> None:
        self._budget = budget
        self.party, self._store, self._pool, self._callback = store.party, store, pool, callback
        self._commit_lock, self._uploads = threading.Lock(), dict[str, tuple[Change, Groups]]()

    def get_methods(self) -> dict[str, Method]:
        return {
            "Status": Method((CLIENT, *OWNERS), lambda _: self.get_status()),
            "Upload": Method(OWNERS, self.receive_upload, is_stream=True),
            "Query": Method((CLIENT,), self.answer_query, needs_caller=True),
            "Resolve": Method((CLIENT,), self.answer_id_query, needs_caller=True),
            "Budget": Method((CLIENT,), self.get_allowance, needs_caller=True),
        }

    def get_status(self) -> Status:
        return Status(manifest=self.manifest, pool=self._pool.nonces)

    @property
    def manifest(self) -> Manifest:
        return self._store.state.manifest

    def receive_upload(self, link: Link, role: str) -> None:
        """Buffer an upload, which has no effect until both servers commit it."""
        change = link.receive_message(Change)
        if role != (MODEL_OWNER if change.model else GRAPH_OWNER):
            raise PermissionError(f"the role {role!r} may not send a {change.kind}")
        groups = {
            group: {name: link.receive_array(*array_type) for name, array_type in shapes.items()}
            for group, shapes in change.get_shapes().items()
        }
        self._uploads[role] = change, groups
        link.send_message(Token(id=change.attempt))

    def pop_upload(self, attempt: str) -> tuple[Change, Groups]:
        for role, (change, _) in list(self._uploads.items()):
            if change.attempt == attempt:
                return self._uploads.pop(role)
        raise GraphwardError(f"party-{self.party} did not receive the change; neither applied it.")

    def compute_state(
        self, base: Manifest, proposal: Proposal, upload: Groups, keys: EpochKeys | None, peer: Link
    ) -> State:
        change, groups = proposal.change, dict(self._store.state.groups)
        manifest = base.apply_change(change, proposal.nonce)
        if change.model and base.updated:
            upload = {"waiting": upload["model"]}
        elif "features" in upload and "waiting" in groups:
            groups["model"] = groups["waiting"]
        groups |= upload
        if "id_page" in upload:
            groups[_get_page_group(proposal.nonce)] = upload["id_page"]
        if keys:
            party = Server(self.party, keys.tape, peer)
            changed, rows = Epoch(party, keys.plan, keys.seeds, groups).run()
            groups |= changed | {"table": keys.pads.make_table(party, rows)}
        return State(manifest, {name: groups[name] for name in _list_required_groups(manifest)})

    def get_allowance(self, _: bytes, client: str) -> Allowance:
        remaining = self._budget.get_remaining(client)
        return Allowance(limit=self._budget.limit, remaining=remaining, chain=self.manifest.chain)

    def answer_query(self, request: bytes, client: str) -> bytes:
        """Return the chain, so that a client never mixes epochs, followed by the rows."""
        manifest, groups = self._store.state
        if not request.startswith(tag := manifest.get_tag()):
            return b""
        table, request = groups["table"], request[len(tag) :]
        self._budget.charge_queries(client, "rows", len(lookup.split_request(table, request)))
        return bytes.fromhex(manifest.chain) + lookup.answer_query(self.party, table, request)

    def answer_id_query(self, request: bytes, client: str) -> bytes:
        manifest, groups = self._store.state
        if not (request.startswith(tag := manifest.get_tag()) and "ids" in groups):
            return b""
        table, request = groups["ids"], request[len(tag) :]
        self._budget.charge_queries(client, "ids", len(lookup.split_request(table, request)))
        pages = [groups[_get_page_group(batch)] for batch in manifest.batches]
        response = node_ids.answer_id_query(self.party, table, pages, request)
        return bytes.fromhex(manifest.chain) + response


def _get_page_group(batch_id: str) -> str:
    return f"ids-{batch_id}"


def _list_required_groups(manifest: Manifest) -> list[str]:
    is_required = {
        "model": manifest.model,
        "waiting": manifest.waiting,
        "structure": manifest.graph,
        "nodes": manifest.graph,
        "features": manifest.graph and not manifest.updated,
        "table": manifest.graph and manifest.model,
    }
    names = [*filter(is_required.get, is_required), *map(get_log_group, manifest.batches)]
    if manifest.graph and manifest.graph.has_ids:
        names += ["ids", *map(_get_page_group, manifest.batches)]
    return names


class Follower(Replica):
    def get_methods(self) -> dict[str, Method]:
        return super().get_methods() | {
            "Sync": Method(PARTIES[:1], self._handle_sync),
            "Fetch": Method(PARTIES[:1], self._handle_fetch),
            "Epoch": Method(PARTIES[:1], self._handle_epoch, is_stream=True),
        }

    def _handle_sync(self, request: bytes) -> Status:
        leader = Status.model_validate_json(request)
        with self._commit_lock:
            self._store.promote_state(leader.manifest.chain)
            self._pool.retain_keys(leader.pool)
            return self.get_status()

    def _handle_fetch(self, request: bytes) -> Token:
        return Token(id=self._pool.fetch_keys(Plan.model_validate_json(request)))

    def _handle_epoch(self, link: Link, _: str) -> None:
        proposal = link.receive_message(Proposal)
        with self._commit_lock:
            change, upload = self.pop_upload(proposal.change.attempt)
            base = proposal.manifest.get_base(self.manifest, change)
            plan = base.make_plan(change, proposal.nonce)
            keys = self._pool.pop_keys(plan) if plan else None
            if change != proposal.change or (keys.serial if keys else NULL_ID) != proposal.serial:
                raise GraphwardError("The servers have different changes or keys; retry.")
            link.send_message(Token(id=proposal.nonce))
            state = self.compute_state(base, proposal, upload, keys, link)
            self._store.prepare_state(state)
            link.send_message(Token(id=state.manifest.chain))
            self._store.promote_state(link.receive_message(Token).id)
            link.send_message(Token(id=self.manifest.chain))
        self._callback.on_message(f"Epoch {state.manifest.epoch}: {change.kind}.")


class Leader(Replica):
    def __init__(
        self,
        store: Store,
        budget: QueryBudget,
        pool: KeyPool,
        callback: Callback,
        peer: RpcClient,
        epochs: int | None,
    ) -> None:
        super().__init__(store, budget, pool, callback)
        self._peer, self._scheduler = peer, PoolScheduler(pool, peer, max_epochs=epochs)
        self._wake_event, self._is_stopping = threading.Event(), False

    def get_methods(self) -> dict[str, Method]:
        return super().get_methods() | {"Commit": Method(OWNERS, self._handle_commit)}

    def get_status(self) -> Status:
        manifest, nonces = self.manifest, self._scheduler.nonces
        is_full = not self._commit_lock.locked() and self._scheduler.is_full(manifest)
        return Status(manifest=manifest, pool=nonces, pool_is_full=is_full)

    def run_refill_loop(self) -> None:
        """Keep both pools full until `stop`. The periodic sync detects a restart of party 1."""
        last_error = ""
        while not self._is_stopping:
            try:
                with self._commit_lock:
                    if self._scheduler.sync_peer(self.manifest) != self.manifest:
                        raise GraphwardError(messages.STATE_MISMATCH)
                    plan = self._scheduler.get_plan_to_fetch(self.manifest)
                    fetch_keys = self._scheduler.start_fetch(plan) if plan else None
                if fetch_keys:
                    fetch_keys()
                last_error = ""
                if fetch_keys:
                    continue
            except (GraphwardError, MemoryError, ValueError) as error:
                if last_error != (last_error := str(error)) and not self._is_stopping:
                    self._callback.on_message(f"Cannot refill the key pool: {last_error}")
            if self._wake_event.wait(_SYNC_INTERVAL_SECONDS):
                self._wake_event.clear()
                time.sleep(_REFILL_DELAY_SECONDS)  # so that the owner's response is sent first

    def stop(self) -> None:
        self._is_stopping = True
        self._wake_event.set()

    def _handle_commit(self, request: bytes) -> CommitResult:
        with self._commit_lock:
            try:
                return self._commit_upload(Token.model_validate_json(request).id)
            finally:
                self._wake_event.set()

    def _commit_upload(self, attempt: str) -> CommitResult:
        current = self.manifest
        change, upload = self.pop_upload(attempt)
        self._scheduler.wait_for_first_plan()
        peer_manifest = self._scheduler.sync_peer(current)
        if current == peer_manifest and current.last_change == change.id:
            return CommitResult(manifest=current)
        base = current.get_base(peer_manifest, change)
        keys = self._scheduler.pop_keys(base, change)
        nonce, serial = (keys.plan.nonce, keys.serial) if keys else (generate_id(), NULL_ID)
        proposal = Proposal(manifest=current, change=change, nonce=nonce, serial=serial)
        start_time = time.perf_counter()
        with self._peer.open_stream("Epoch") as link:
            link.send_message(proposal)
            link.receive_message(Token)
            state = self.compute_state(base, proposal, upload, keys, link)
            manifest, protocol_seconds = state.manifest, time.perf_counter() - start_time
            self._store.prepare_state(state)
            if link.receive_message(Token).id != manifest.chain:
                raise GraphwardError(messages.STATE_MISMATCH)
            self._store.promote_state(manifest.chain)
            link.send_message(Token(id=manifest.chain))
            link.receive_message(Token)
        seconds = time.perf_counter() - start_time
        self._callback.on_message(f"Epoch {manifest.epoch}: {change.kind}, in {seconds:.2f} s.")
        return CommitResult(manifest=manifest, seconds=seconds, protocol_seconds=protocol_seconds)


@contextmanager
def running_server(
    *,
    party: int,
    listen: str,
    credentials: str | Path,
    state: str | Path,
    dealer: str,
    peer: str | None = None,
    pool: int | None = None,
    budget: int | None = None,
    callback: Callback | None = None,
) -> Iterator[str]:
    """Run one of the two servers until the block exits, and yield its bound address.

    Args:
        party: 0 or 1.
        listen: The address to bind. The default port is 9460 + `party`.
        credentials: This party's directory from `graphward keys --oblivious`.
        state: A private directory for this party's shares.
        dealer: The dealer's address.
        peer: The address of party 1, which party 0 requires.
        pool: For party 0, the number of updates to prefetch keys for (up to 3, within 1 GiB).
        budget: The number of nodes that each client may query. By default, the value stored in
            `state`, or no limit if none was ever set.
        callback: Receives log messages.

    Raises:
        GraphwardError: An argument is invalid, `state` is damaged or locked, or binding fails.
    """
    if party == 0 and not peer:
        raise GraphwardError("Party 0 requires --peer, the address of party 1.")
    role, callback = PARTIES[party], callback or Callback()
    bundle = Credentials.read(Path(credentials), role)
    with ExitStack() as stack:
        directory = stack.enter_context(lock_private_directory(state))
        store = stack.enter_context(closing(Store(directory, party)))
        query_budget = stack.enter_context(closing(QueryBudget(directory, role, budget)))
        if query_budget.limit is not None:
            callback.on_message(f"Each client may query {query_budget.limit:,} node(s).")
        key_pool = KeyPool(stack.enter_context(closing(RpcClient(dealer, bundle, DEALER))))
        if party == 0:
            follower = stack.enter_context(closing(RpcClient(str(peer), bundle, PARTIES[1])))
            service: Replica = Leader(store, query_budget, key_pool, callback, follower, pool)
        else:
            service = Follower(store, query_budget, key_pool, callback)
        load_kernels()
        methods = service.get_methods()
        address = stack.enter_context(start_rpc_server(listen, credentials, role, methods))
        if isinstance(service, Leader):
            threading.Thread(target=service.run_refill_loop, daemon=True).start()
            stack.callback(service.stop)
        yield address
