"""What a spec stores about a model that was trained elsewhere. Does not import torch."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

MAX_ARGUMENT = 100_000


class AdapterOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    arguments: tuple[tuple[str, Annotated[int, Field(ge=0, le=MAX_ARGUMENT)]], ...] = ()
    """The constructor's sizes by parameter name, as inferred from the weights."""
    appended_labels: tuple[int, ...] = Field(default=(), max_length=MAX_ARGUMENT)
    """The node label of each one-hot column that follows the attributes, as in PyG's TUDataset."""
