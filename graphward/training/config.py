"""The training hyperparameters that the server sends to every client. Does not import torch."""

from math import cos, pi
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from graphward.data.nodes.profile import FeatureProfile
from graphward.models.registry import Spec
from graphward.models.shapes import MAX_EPOCHS

_WARMUP_FRACTION = 0.1


class TrainingConfig(BaseModel):
    """Field names and their order are part of the wire format and of checkpoint fingerprints."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: Spec = Field(discriminator="task")
    epochs: int = Field(ge=1, le=MAX_EPOCHS)
    batch_size: int = Field(ge=1)
    learning_rate: float = Field(gt=0)
    seed: int = Field(ge=0)
    mean_nodes: float = Field(default=1, gt=0)
    balance_classes: bool = Field(default=False, exclude_if=lambda v: not v)
    class_shares: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field(
        default=(), exclude_if=lambda v: not v
    )
    """Each class's fraction of every client's loss, regardless of the client's class counts."""
    weight_decay: float = Field(default=0, ge=0, exclude_if=lambda v: not v)
    profile: FeatureProfile | None = Field(default=None, exclude_if=lambda v: v is None)
    """The feature statistics from which triggers for a node model are sampled."""
    decay_rounds: int = Field(default=0, ge=0, exclude_if=lambda v: not v)
    """The length of a cosine schedule for `learning_rate`; 0 keeps it constant."""

    def apply_schedule(self, server_round: int) -> Self:
        """Return the config whose constant learning rate is that of `server_round` (from 1).

        The rate rises linearly over the first tenth of the rounds, and follows half a cosine
        period that reaches zero after the last round.
        """
        if not self.decay_rounds:
            return self
        elapsed_rounds = min(max(server_round, 1), self.decay_rounds) - 1
        warmup = min(1, (elapsed_rounds + 1) / (_WARMUP_FRACTION * self.decay_rounds))
        factor = warmup * (1 + cos(pi * elapsed_rounds / self.decay_rounds)) / 2
        return self.model_copy(
            update={"learning_rate": self.learning_rate * factor, "decay_rounds": 0}
        )

    @model_validator(mode="after")
    def _validate_against_model(self) -> Self:
        if self.model.profile_width != (self.profile and self.profile.width):
            raise ValueError("a node model needs a profile of its width, and no other has one")
        if len(self.class_shares) not in (0, len(self.model.classes)):
            raise ValueError(f"class_shares must have {len(self.model.classes)} entries")
        return self
