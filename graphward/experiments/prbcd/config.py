"""The settings of `graphward prbcd`. `--help` imports this module."""

from typing import Annotated, Literal

from graphward.core.applicability import Condition
from graphward.core.config import define_setting
from graphward.defenses.preprocessing.config import EdgeFilterConfig
from graphward.models.shapes import NODE_WIDTH
from graphward.tasks.node_config import RESOLVE_CLASS, NodeJobConfig


class PrbcdConfig(EdgeFilterConfig, NodeJobConfig):
    job = "prbcd"
    conditions = (
        Condition(["code"], "a model file, or no --model", lambda model: model not in NODE_WIDTH),
    )
    budget: float = define_setting("Attack", "Flips, as a fraction of the edges.", 0.05, gt=0, le=1)
    method: Literal["projected", "greedy"] = define_setting(
        "Attack", "PR-BCD, or its greedy variant GR-BCD.", "projected"
    )
    loss: Literal["tanh-margin", "probability-margin", "masked"] | None = define_setting(
        "Attack", "The objective (tanh-margin; for greedy, the masked cross-entropy).", None
    )
    block_size: int | None = define_setting(
        "Attack",
        "Candidate pairs in each step (100,000 or 20,000 by model; at least 10 per flip).",
        None,
        ge=2,
        le=100_000_000,
    )
    epochs: int = define_setting("Attack", "Gradient steps.", 125, ge=1, le=100_000)
    evaluate: Literal["evasion", "poisoning"] = define_setting(
        "Model", "Keep the victim's weights, or train it again on each graph.", "evasion"
    )
    model: str | None = define_setting(
        "Model", f"A model file, or one of {', '.join(NODE_WIDTH)} (gcn).", None, min_length=1
    )
    code: Annotated[
        str | None,
        define_setting(
            "Model", "The victim's class, as file.py:Name: that of --model, or one to train."
        ),
        RESOLVE_CLASS,
    ] = None
    seeds: int = define_setting(
        "Run", "Repetitions of the training, the attack and the control.", 3, ge=1, le=100
    )
