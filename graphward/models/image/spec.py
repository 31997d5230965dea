"""The spec of the image classifier. Does not import torch."""

from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from graphward.data.dataset import MAX_CLASSES
from graphward.data.images import MAX_SIDE, MIN_SIDE
from graphward.models.shapes import MAX_WIDTH
from graphward.models.spec import BaseSpec


class CnnSpec(BaseSpec):
    task: Literal["image"] = "image"
    channels: Literal[1, 3]
    rows: int = Field(ge=MIN_SIDE, le=MAX_SIDE)
    columns: int = Field(ge=MIN_SIDE, le=MAX_SIDE)
    width: int = Field(default=32, ge=1, le=MAX_WIDTH)
    classes: tuple[str, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    if not TYPE_CHECKING:
        custom: ClassVar[None] = None
        parts: ClassVar[None] = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.rows, self.columns
