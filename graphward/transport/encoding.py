"""Serialization for the federation's gRPC stream. Frames are protobuf, so none can carry code."""

from flwr.app import RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto import recorddict_pb2

SERVICE, METHOD = "graphward.v1.Federation", "Join"
MAX_TASK_BYTES = 2**29  # larger than the largest built-in model


def serialize_records(content: RecordDict) -> bytes:
    return recorddict_to_proto(content).SerializeToString()


def deserialize_records(data: bytes) -> RecordDict:
    try:
        return recorddict_from_proto(recorddict_pb2.RecordDict.FromString(data))
    except Exception as error:  # protobuf and Flower raise many exception types for invalid input
        raise ValueError("the message is malformed") from error
