"""The three parties of a protocol on shares: two servers and a dealer.

A protocol is written once and run by all three. The dealer runs it offline, with zeros for every
value. It knows every pad, and writes each server's correlated randomness to that server's tape.
Party 1's share of every correlation is derived from its seed, so its tape has no arrays.
"""

from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike

from graphward.oblivious.fss.randomness import expand_seed, generate_seed
from graphward.oblivious.links import Frame, Link, LinkBrokenError

type Shape = tuple[int, ...]
type SecretFn = Callable[[], ndarray]
"""A function of whole pads, which only the dealer has. A server never calls it."""


@dataclass(frozen=True)
class Tape:
    """One server's one-time correlated randomness. Reading an array consumes it."""

    seed: bytes = field(repr=False)
    arrays: deque[ndarray] = field(default_factory=deque, repr=False)


class Party:
    index: int | None  # 0 or 1; None for the dealer.

    def __init__(self, seeds: Mapping[int, bytes]) -> None:
        self._seeds, self._labels = seeds, map(str, count())

    def reserve_private_pad(
        self, holder: int, shape: Shape, dtype: DTypeLike
    ) -> Callable[[], ndarray]:
        """Return a function that computes the next pad, so that it occupies memory only in use."""
        label = next(self._labels)
        if holder not in self._seeds:
            return partial(np.zeros, shape, dtype)
        return partial(expand_seed, self._seeds[holder], label, shape, dtype)

    def draw_private_pad(self, holder: int, shape: Shape, dtype: DTypeLike) -> ndarray:
        """Return uniform values known to server `holder` and the dealer; zeros for the other."""
        return self.reserve_private_pad(holder, shape, dtype)()

    def draw_private_pads(self, shape: Shape, dtype: DTypeLike) -> list[ndarray]:
        return [self.draw_private_pad(holder, shape, dtype) for holder in (0, 1)]

    def draw_pad(self, shape: Shape, dtype: DTypeLike) -> ndarray:
        """Return a server's additive share of a uniform pad. The dealer gets the whole pad."""
        shares = self.draw_private_pads(shape, dtype)
        return shares[0] + shares[1] if self.index is None else shares[self.index]

    def share_constant(self, values: ndarray) -> ndarray:
        return values if self.index == 0 else np.zeros(values.shape, values.dtype)

    def deal_shares(self, shape: Shape, dtype: DTypeLike, secret: SecretFn) -> ndarray:
        """Return an additive share of the dealer's `secret()`."""
        second = self.draw_private_pad(1, shape, dtype)
        first = self.deal_value(0, shape, dtype, lambda: secret() - second)
        return second if self.index == 1 else first

    def deal_bits(self, shape: Shape, dtype: DTypeLike, secret: SecretFn) -> ndarray:
        """Return an XOR share of the dealer's `secret()`."""
        second = self.draw_private_pad(1, shape, dtype)
        first = self.deal_value(0, shape, dtype, lambda: secret() ^ second)
        return second if self.index == 1 else first

    def deal_value(self, holder: int, shape: Shape, dtype: DTypeLike, secret: SecretFn) -> ndarray:
        """Return the dealer's `secret()` to server `holder`, and zeros to the other parties."""
        raise NotImplementedError

    def exchange_array(self, array: ndarray) -> ndarray:
        raise NotImplementedError


class Dealer(Party):
    index = None

    def __init__(self) -> None:
        self.tapes = Tape(generate_seed()), Tape(generate_seed())
        super().__init__({index: tape.seed for index, tape in enumerate(self.tapes)})

    def deal_value(self, holder: int, shape: Shape, dtype: DTypeLike, secret: SecretFn) -> ndarray:
        self.tapes[holder].arrays.append(secret().astype(dtype, copy=False).reshape(shape))
        return np.zeros(shape, dtype)

    def exchange_array(self, array: ndarray) -> ndarray:
        return np.zeros(array.shape, array.dtype)


class Server(Party):
    index: int

    def __init__(self, index: int, tape: Tape, peer: Link) -> None:
        super().__init__({index: tape.seed})
        self.index, self.peer, self._arrays = index, peer, tape.arrays

    def deal_value(self, holder: int, shape: Shape, dtype: DTypeLike, secret: SecretFn) -> ndarray:
        return self._read_tape(shape, dtype) if holder == self.index else np.zeros(shape, dtype)

    def exchange_array(self, array: ndarray) -> ndarray:
        self.peer.send_array(array)
        return self.peer.receive_array(array.shape, array.dtype)

    def _read_tape(self, shape: Shape, dtype: DTypeLike) -> ndarray:
        if not self._arrays or (self._arrays[0].shape, self._arrays[0].dtype) != (shape, dtype):
            raise LinkBrokenError("the dealer's tape is for a different computation")
        return self._arrays.popleft()


def run_locally[Output](
    protocol: Callable[..., Output], *shares: tuple[Any, Any]
) -> tuple[Output, Output]:
    """Run the dealer and both servers in this process, and return both servers' outputs.

    Args:
        protocol: A gate, or any function `protocol(party, *its_shares)` composed of gates.
        shares: The result of `share` for each argument of `protocol` after `party`.
    """
    protocol(dealer := Dealer(), *(np.zeros_like(pair[0]) for pair in shares))
    return run_servers(dealer, lambda party: protocol(party, *(s[party.index] for s in shares)))


def run_servers[Output](
    dealer: Dealer, protocol: Callable[[Server], Output]
) -> tuple[Output, Output]:
    inboxes = SimpleQueue[Frame | None](), SimpleQueue[Frame | None]()

    def run_server(index: int) -> Output:
        peer = Link(inboxes[1 - index].put, inboxes[index].get)
        try:
            return protocol(Server(index, dealer.tapes[index], peer))
        finally:
            inboxes[1 - index].put(None)  # closes the link, so that the peer never blocks on it

    with ThreadPoolExecutor(2) as executor:
        first, second = (executor.submit(run_server, index) for index in (0, 1))
        if isinstance(first.exception(), LinkBrokenError):
            second.result()  # raises the error that closed the link
        return first.result(), second.result()
