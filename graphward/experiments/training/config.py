"""The settings of `graphward train`."""

from typing import Literal, Self

from pydantic import model_validator

from graphward.core.applicability import Condition
from graphward.core.config import Device, Reference, define_setting
from graphward.federation.config import HEADS_CONDITIONS, RunConfig
from graphward.models.shapes import MAX_DEPTH, MAX_HEADS, MAX_WIDTH, NODE_WIDTH, NodeLayerKind
from graphward.tasks.node_config import NodeJobConfig

_CLASS_SIZE_CONDITIONS = [
    condition
    for condition in RunConfig.conditions
    if condition.fact_names in (("model_takes_width",), ("model_takes_depth",))
]


class TrainConfig(NodeJobConfig):
    job = "train"
    conditions = (
        *HEADS_CONDITIONS,
        *_CLASS_SIZE_CONDITIONS,
        Condition(
            ["bias", "dropout"],
            "a built-in model; for a class, write 'file.py:Name(argument=value)'",
            lambda model: ":" not in model,
        ),
        Condition(
            ["width"],
            "a hidden layer, which this model lacks",
            lambda model, depth: depth > 1 or model in ("gin", "cln") or ":" in model,
        ),
        Condition(
            ["bias"],
            "a model other than linear, which has no bias",
            lambda model: model != "linear",
            accepted_values=[False],
        ),
    )
    scaling: Literal["rows", "none"] | None = define_setting(
        "Data", "rows divides features by their row's sum (rows, unless any is negative).", None
    )
    model: NodeLayerKind | Reference = define_setting("Model", "The message-passing layer.", "gcn")
    width: int | None = define_setting(
        "Model", "Hidden width (16; 64 for gat or a class).", None, ge=1, le=MAX_WIDTH
    )
    depth: int = define_setting("Model", "Number of layers.", 2, ge=1, le=MAX_DEPTH)
    heads: int = define_setting(
        "Model", "gat: attention heads in all layers but the last.", 8, ge=1, le=MAX_HEADS
    )
    bias: bool = define_setting("Model", "Add a bias in each layer (never in linear).", True)
    epochs: int = define_setting("Training", "Full-batch steps.", 200, ge=1, le=100_000)
    learning_rate: float = define_setting("Training", "Adam's step size.", 0.01, gt=0)
    weight_decay: float = define_setting("Training", "The L2 penalty.", 5e-4, ge=0)
    dropout: float = define_setting(
        "Training", "Share of each layer's inputs to drop.", 0.5, ge=0, lt=1
    )
    seeds: int = define_setting(
        "Run", "Models to train for the spread; the first is saved.", 1, ge=1, le=20
    )
    device: Device = "cpu"

    @model_validator(mode="after")
    def _validate_heads(self) -> Self:
        width = self.width or NODE_WIDTH["gat"]
        if self.model == "gat" and self.depth > 1 and width % self.heads:
            raise ValueError(f"gat's width ({width}) must be a multiple of its {self.heads} heads.")
        return self
