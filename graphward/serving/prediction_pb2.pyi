from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Description(_message.Message):
    __slots__ = ("edition", "classes", "nodes", "probabilities", "budget", "remaining", "most_nodes", "text_ids")
    EDITION_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    MOST_NODES_FIELD_NUMBER: _ClassVar[int]
    TEXT_IDS_FIELD_NUMBER: _ClassVar[int]
    edition: str
    classes: _containers.RepeatedScalarFieldContainer[str]
    nodes: int
    probabilities: bool
    budget: int
    remaining: int
    most_nodes: int
    text_ids: bool
    def __init__(self, edition: _Optional[str] = ..., classes: _Optional[_Iterable[str]] = ..., nodes: _Optional[int] = ..., probabilities: bool = ..., budget: _Optional[int] = ..., remaining: _Optional[int] = ..., most_nodes: _Optional[int] = ..., text_ids: bool = ...) -> None: ...

class PredictRequest(_message.Message):
    __slots__ = ("nodes", "edition", "names")
    NODES_FIELD_NUMBER: _ClassVar[int]
    EDITION_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedScalarFieldContainer[int]
    edition: str
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, nodes: _Optional[_Iterable[int]] = ..., edition: _Optional[str] = ..., names: _Optional[_Iterable[str]] = ...) -> None: ...

class Predictions(_message.Message):
    __slots__ = ("labels", "probabilities", "remaining")
    LABELS_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.RepeatedScalarFieldContainer[int]
    probabilities: _containers.RepeatedScalarFieldContainer[float]
    remaining: int
    def __init__(self, labels: _Optional[_Iterable[int]] = ..., probabilities: _Optional[_Iterable[float]] = ..., remaining: _Optional[int] = ...) -> None: ...
