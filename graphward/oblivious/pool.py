"""The key pool: one-time preprocessing keys for future epochs, stored only in memory."""

import threading
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from cryptography import x509

from graphward.core.errors import GraphwardError
from graphward.oblivious.circuit import MaskSeeds
from graphward.oblivious.fss.parties import Tape
from graphward.oblivious.layout import Plan, generate_id
from graphward.oblivious.links import encode_message
from graphward.oblivious.lookup import RowPads
from graphward.oblivious.messages import Change, Manifest, Status, TapeHeader, Token
from graphward.oblivious.rpc import RpcClient

_DEFAULT_EPOCHS, _DEFAULT_BYTES = 3, 2**30


@dataclass(frozen=True, repr=False)
class EpochKeys:
    plan: Plan
    serial: str
    tape: Tape
    seeds: MaskSeeds
    pads: RowPads
    dealer_certificate: x509.Certificate


class KeyPool:
    def __init__(self, dealer: RpcClient) -> None:
        self._dealer, self._keys, self.epoch_bytes = dealer, dict[str, EpochKeys](), 1

    @property
    def nonces(self) -> tuple[str, ...]:
        """The nonces of the usable keys, which exclude those of a revoked or superseded dealer."""
        try:
            certificate = self._dealer.get_trust_anchor()
        except GraphwardError:
            return ()
        snapshot = self._keys.copy()
        return tuple(n for n, keys in snapshot.items() if keys.dealer_certificate == certificate)

    def fetch_keys(self, plan: Plan) -> str:
        certificate = self._dealer.get_trust_anchor()
        with ThreadPoolExecutor(1) as executor, self._dealer.open_stream("Deal") as link:
            link.send_message(plan)
            pads = executor.submit(RowPads, plan.graph.nodes, plan.model.row_width)
            header = link.receive_message(TapeHeader)
            arrays = deque(link.receive_array(shape, dtype) for shape, dtype in header.arrays)
        seeds = {mask_id: (bytes.fromhex(seed),) for mask_id, seed in header.mask_seeds.items()}
        tape, serial = Tape(bytes.fromhex(header.seed), arrays), header.serial
        self.epoch_bytes = max(1, sum(array.nbytes for array in arrays))
        keys = EpochKeys(plan, serial, tape, seeds, pads.result(), certificate)
        self._keys[plan.nonce] = keys
        return serial

    def pop_keys(self, plan: Plan) -> EpochKeys:
        """Remove the keys before anything is derived from them, so that they are never reused."""
        if (keys := self._keys.pop(plan.nonce, None)) is None or keys.plan != plan:
            raise GraphwardError("A server has lost this epoch's keys, as in a restart; retry.")
        return keys

    def retain_keys(self, nonces: Collection[str]) -> None:
        for nonce in set(self._keys).difference(nonces):
            self._keys.pop(nonce, None)


class PoolScheduler:
    """Party 0's choice of plans for both pools: the next few updates, each following the last.

    Its methods require the commit lock. The function that `start_fetch` returns does not.
    """

    def __init__(self, pool: KeyPool, peer: RpcClient, max_epochs: int | None) -> None:
        self._pool, self._peer, self._max_epochs, self.plans = pool, peer, max_epochs, list[Plan]()
        self._fetch_lock, self._in_flight = threading.Lock(), ""

    @property
    def nonces(self) -> tuple[str, ...]:
        return tuple(plan.nonce for plan in self.plans)

    def sync_peer(self, manifest: Manifest) -> Manifest:
        """Return party 1's manifest, and keep the plans that follow `manifest` in both pools."""
        in_flight = self._in_flight  # read first: the fetch may finish during the call
        request = encode_message(Status(manifest=manifest, pool=self.nonces))
        peer_status = self._peer.call_unary("Sync", Status, request)
        available = {in_flight, *set(peer_status.pool) & {*self._pool.nonces}}
        plans, self.plans = self.plans, []
        for plan in plans:
            if plan.nonce in available and plan == self._make_next_plan(manifest, plan.nonce):
                self.plans.append(plan)
        self._pool.retain_keys(self.nonces)
        return peer_status.manifest

    def get_plan_to_fetch(self, manifest: Manifest) -> Plan | None:
        default = min(_DEFAULT_EPOCHS, max(1, _DEFAULT_BYTES // self._pool.epoch_bytes))
        is_full = len(self.plans) >= (default if self._max_epochs is None else self._max_epochs)
        return None if is_full else self._make_next_plan(manifest, generate_id())

    def is_full(self, manifest: Manifest) -> bool:
        nonces, graph = self._pool.nonces, manifest.graph and manifest.graph.strip_names()
        is_current = all(plan.nonce in nonces and plan.graph == graph for plan in self.plans)
        return is_current and not self._in_flight and not self.get_plan_to_fetch(manifest)

    def start_fetch(self, plan: Plan) -> Callable[[], None]:
        """Schedule `plan`, and return a function that makes both servers fetch its keys."""
        self._fetch_lock.acquire()
        self._in_flight = plan.nonce
        self.plans.append(plan)

        def fetch_keys() -> None:
            try:
                wait_for_peer = self._peer.start_call("Fetch", encode_message(plan), None)
                if self._pool.fetch_keys(plan) != Token.model_validate_json(wait_for_peer()).id:
                    raise GraphwardError("The dealer restarted between the two servers' fetches.")
            except BaseException:
                self._pool.retain_keys(set(self._pool.nonces) - {plan.nonce})
                raise
            finally:
                self._in_flight = ""
                self._fetch_lock.release()

        return fetch_keys

    def wait_for_first_plan(self) -> None:
        if self.plans and self.plans[0].nonce == self._in_flight:
            with self._fetch_lock:
                pass

    def pop_keys(self, base: Manifest, change: Change) -> EpochKeys | None:
        """Return the keys that `change` requires, if any: from the pool, or else the dealer."""
        if not (self.plans and self.plans[0] == base.make_plan(change, self.plans[0].nonce)):
            if (plan := base.make_plan(change, generate_id())) is None:
                return None
            self.plans.clear()
            self._pool.retain_keys(())
            try:
                self.start_fetch(plan)()
            except GraphwardError as error:
                raise GraphwardError(f"The key pool is empty: {error}") from None
        return self._pool.pop_keys(self.plans.pop(0))

    def _make_next_plan(self, manifest: Manifest, nonce: str) -> Plan | None:
        batches = self.plans[-1].batches if self.plans else manifest.batches
        if not (manifest.graph and manifest.model) or len(batches) >= manifest.graph.log:
            return None
        return Plan.from_layouts(nonce, manifest.graph, manifest.model, (*batches, nonce))
