"""The triggers of an adaptive attacker, as an entry of its client state."""

import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import Sequence

import numpy as np
from flwr.app import ArrayRecord

from graphward.attacks.backdoor.triggers import Trigger
from graphward.models.flat import Weights
from graphward.transport.arrays import from_record, get_records
from graphward.transport.encoding import deserialize_records

STATE_KEY = "triggers"


def to_state(parts: Sequence[Trigger]) -> Weights:
    # Compressed, because the feature rows of a node trigger are almost all zeros.
    text = b64encode(zlib.compress(json.dumps([part.to_json() for part in parts]).encode()))
    return {"encoded": np.frombuffer(text, np.uint8)}


def get_encoded_triggers(state: Weights) -> str:
    return state["encoded"].tobytes().decode()


def read_encoded_triggers(serialized_state: bytes) -> str | None:
    """Return the entry of a client's whole state; None before the client's first attack."""
    record = get_records(deserialize_records(serialized_state), ArrayRecord).get(STATE_KEY)
    return None if record is None else get_encoded_triggers(from_record(record))


def decode_triggers(encoded: str) -> list[Trigger]:
    return list(map(Trigger.from_json, json.loads(zlib.decompress(b64decode(encoded)))))
