"""A bidirectional, ordered stream of messages and arrays between two parties."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike
from pydantic import BaseModel

FRAME_BYTES = 2**19  # small enough that copying and encrypting a frame stay in the CPU cache
type Frame = bytes | memoryview


class LinkBrokenError(Exception):
    """The peer disconnected, or violated the protocol."""


def encode_message(message: BaseModel) -> bytes:
    return message.model_dump_json().encode()


class Link:
    """Sending never blocks, so both ends may send before either receives.

    An array is sent as raw bytes, because the receiver already knows its shape and dtype.
    """

    def __init__(self, put: Callable[[Frame], None], get: Callable[[], Frame | None]) -> None:
        self._put, self._get = put, get

    def send_message(self, message: BaseModel) -> None:
        self._put(encode_message(message))

    def receive_message[Message: BaseModel](self, message_class: type[Message]) -> Message:
        return message_class.model_validate_json(bytes(self._receive_frame()))

    def send_array(self, array: np.ndarray) -> None:
        """Send `array` without copying it, so the caller must not modify it afterward."""
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        for start in range(0, len(content), FRAME_BYTES):
            self._put(content[start : start + FRAME_BYTES])

    def receive_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        array = np.empty(shape, dtype)
        content = array.reshape(-1).view(np.uint8).data
        for start in range(0, len(content), FRAME_BYTES):
            frame, buffer = self._receive_frame(), content[start : start + FRAME_BYTES]
            if len(frame) != len(buffer):
                raise LinkBrokenError(f"a frame has {len(frame)} bytes, expected {len(buffer)}")
            buffer[:] = frame
        return array

    def _receive_frame(self) -> Frame:
        if (frame := self._get()) is None:
            raise LinkBrokenError("the peer closed the stream")
        return frame
