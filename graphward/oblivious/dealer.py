"""The dealer, which receives only shapes, and generates masks and one-time keys.

Long-lived masks are derived from its one stored key. One-time keys come from the operating system
and are never stored, so restoring a disk cannot cause their reuse.
"""

import hmac
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import Field

from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.oblivious import store
from graphward.oblivious.circuit import deal_epoch, load_kernels
from graphward.oblivious.fss.parties import Tape
from graphward.oblivious.layout import Plan, generate_id
from graphward.oblivious.links import Link
from graphward.oblivious.messages import DEALER_MISMATCH, Masks, TapeHeader
from graphward.oblivious.rpc import Method, start_rpc_server
from graphward.transport.keys import DEALER, OWNERS, PARTIES


class _DealerState(store.VersionedState):
    key: str = Field(pattern=r"^[0-9a-f]{64}$", repr=False)


class DealerService:
    def __init__(self, directory: Path, callback: Callback) -> None:
        if not (path := directory / "dealer.json").exists():
            _DealerState(key=secrets.token_hex(32)).write_json(path)
        self._key, self._callback = bytes.fromhex(_DealerState.read_json(path).key), callback
        self._id, self._lock = self._derive_secret("name").hex(), threading.Lock()
        self._unclaimed: dict[tuple[Plan, int], tuple[str, Tape]] = {}

    def generate_masks(self, _: bytes) -> Masks:
        """Choose the id here, so that no caller can request both seeds of a mask that is in use."""
        first, second = self._derive_mask_seeds(mask_id := generate_id())
        return Masks(id=mask_id, dealer=self._id, seeds=(first.hex(), second.hex()))

    def send_tape(self, link: Link, role: str) -> None:
        plan, party = link.receive_message(Plan), PARTIES.index(role)
        if {plan.graph.dealer, plan.model.dealer} != {self._id}:
            raise GraphwardError(DEALER_MISMATCH)
        mask_ids = [plan.graph.feature_masks, plan.graph.structure_masks, plan.model.masks]
        seeds = {name: self._derive_mask_seeds(name) for name in (*mask_ids, *plan.batches)}
        with self._lock:
            if (plan, party) not in self._unclaimed:
                self._unclaimed.clear()  # frees a tape that its server never fetched
                serial, tapes = generate_id(), deal_epoch(plan, seeds).tapes
                self._unclaimed = {(plan, index): (serial, tapes[index]) for index in (0, 1)}
                self._callback.on_message(f"Generated keys for {plan.graph.nodes:,} nodes.")
            serial, tape = self._unclaimed.pop((plan, party))
        header = TapeHeader(
            serial=serial,
            seed=tape.seed.hex(),
            mask_seeds={mask_id: pair[party].hex() for mask_id, pair in seeds.items()},
            arrays=[(array.shape, array.dtype.str) for array in tape.arrays],  # type: ignore[misc]
        )
        link.send_message(header)
        while tape.arrays:
            link.send_array(tape.arrays.popleft())

    def _derive_mask_seeds(self, mask_id: str) -> tuple[bytes, ...]:
        return tuple(self._derive_secret(f"{party} {mask_id}") for party in PARTIES)

    def _derive_secret(self, label: str) -> bytes:
        return hmac.digest(self._key, label.encode(), "sha256")[:16]


@contextmanager
def running_dealer(
    *, listen: str, credentials: str | Path, state: str | Path, callback: Callback | None = None
) -> Iterator[str]:
    """Run the dealer until the block exits, and yield its bound address.

    Args:
        listen: The address to bind. The default port is 9462.
        credentials: The dealer's directory from `graphward keys --oblivious`.
        state: A private directory for the dealer's key.
        callback: Receives log messages.

    Raises:
        GraphwardError: `credentials` is invalid, `state` is damaged or locked, or binding fails.
    """
    with store.lock_private_directory(state) as directory:
        dealer = DealerService(directory, callback or Callback())
        load_kernels()
        methods = {
            "Masks": Method(OWNERS, dealer.generate_masks),
            "Deal": Method(PARTIES, dealer.send_tape, is_stream=True),
        }
        with start_rpc_server(listen, credentials, DEALER, methods) as address:
            yield address
