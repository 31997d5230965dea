"""The settings of hardening. Does not import torch."""

from pydantic import BaseModel, ConfigDict, Field


class HardeningConfig(BaseModel):
    """The settings of `harden_model`.

    Args:
        steps: The number of optimizer steps. By default it follows the teacher's training cost.
        batch_size: The examples in a step. The default depends on the level.
        learning_rate: Adam's peak step size. The default depends on the level.
        label_weight: The weight of an example's true label beside the teacher's prediction.
        trigger_fraction: The fraction of each batch that has triggers; 0 is plain distillation.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    steps: int | None = Field(default=None, ge=1, le=10_000_000)
    batch_size: int | None = Field(default=None, ge=2)
    learning_rate: float | None = Field(default=None, gt=0)
    label_weight: float = Field(default=0.3, ge=0, le=1)
    trigger_fraction: float = Field(default=0.4, ge=0, lt=1)
