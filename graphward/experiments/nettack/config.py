"""The settings of `graphward nettack`. `--help` imports this module."""

import csv
import re
from typing import Annotated, Any, Literal, Self

from pydantic import ValidationInfo, field_validator, model_validator

from graphward.core.applicability import Condition
from graphward.core.config import OptionalDevice, define_setting
from graphward.core.name_lists import list_names, normalize_names, to_text_or_list
from graphward.defenses.preprocessing.config import EdgeFilterConfig
from graphward.tasks.node_config import RESOLVE_CLASS, NodeJobConfig

SURROGATE_FILE = "surrogate.npy"
BASELINES: dict[str, dict[str, Any]] = {  # the options of `Nettack.attack`
    "influencer": {"influencers": 5},
    "gradient": {"method": "gradient"},
    "random": {"method": "random"},
}
VICTIMS = {
    "gcn": "GCN",
    "gat": "GAT",
    "sage": "GraphSAGE",
    "gin": "GIN",
    "cln": "Column Network",
    "deepwalk": "DeepWalk",
}
_LIST_CHOICES = {"baselines": [*BASELINES], "victims": [*VICTIMS]}
_ALIASES = {"graphsage": "sage", "fgsm": "gradient", "rnd": "random"}
_IS_EVALUATED = "--evaluate evasion or poisoning", lambda evaluate: evaluate != "none"


class NettackConfig(EdgeFilterConfig, NodeJobConfig):
    job = "nettack"
    object_fields = frozenset({"data", "surrogate"})
    # `evaluate` and `victims` may be None until the graph is read; the job checks again then.
    conditions = (
        Condition(["target_count"], "the default choice of --targets", lambda targets: not targets),
        Condition(
            ["stop_at_flip"],
            "other --targets, since a map always stops at the flip",
            lambda targets: targets != "all",
            accepted_values=[True],
        ),
        Condition(["victims", "model", "defense"], *_IS_EVALUATED, accepted_values=["none"]),
        Condition(["code", "scaling", "retrainings", "device"], *_IS_EVALUATED),
        Condition(
            ["scaling"],
            "--victims with a GNN; a model file has its own scaling, and DeepWalk has no features",
            lambda victims, model, code: (
                (victims not in ("none", "deepwalk") and (victims or model is None))
                or (code and model is None)
            ),
        ),
        Condition(
            ["retrainings"],
            "--evaluate poisoning or --victims, since evasion does not train a model file again",
            lambda evaluate, model, victims: (
                evaluate != "evasion" or model is None or victims not in (None, "none")
            ),
        ),
    )
    device: OptionalDevice = "cpu"
    largest_component: bool = define_setting(
        "Data", "Use only the largest component, if it holds every target.", True
    )
    targets: str | None = define_setting(
        "Attack", "Ids such as 3,17 or ann,bob; 'all' for a map (as in the paper).", None
    )
    target_count: int = define_setting(
        "Attack", "Size of the paper's selection.", 40, ge=1, le=1_000_000
    )
    perturb: Literal["structure", "features", "both"] | None = define_setting(
        "Attack", "What may be flipped (both, if the features are binary).", None
    )
    influencers: int = define_setting(
        "Attack", "Neighbors to edit instead of the target.", 0, ge=0, le=10_000
    )
    budget: int | None = define_setting(
        "Attack", "Flips per target (its degree + 2).", None, ge=0, le=100_000
    )
    stop_at_flip: bool = define_setting(
        "Attack", "Stop once the surrogate is wrong, as a map always does.", False
    )
    constraints: bool = define_setting(
        "Attack", "Keep the degree distribution and feature co-occurrence.", True
    )
    knowledge: float = define_setting(
        "Attack", "Fraction of nodes observed, nearest first.", 1.0, gt=0, le=1
    )
    surrogate: str | None = define_setting(
        "Attack", "An .npy file, features by classes (trained).", None, min_length=1
    )
    baselines: str | None = define_setting(
        "Attack", "Any of gradient, random, influencer, or none (gradient,random).", None
    )
    evaluate: Literal["none", "evasion", "poisoning"] | None = define_setting(
        "Model", "The test on victims (poisoning; none for a map or a huge graph).", None
    )
    victims: str | None = define_setting(
        "Model", f"Any of {', '.join(VICTIMS)} (gcn, or only --model or --code).", None
    )
    model: str | None = define_setting(
        "Model", "A node model file, as the first victim.", None, min_length=1
    )
    code: Annotated[
        str | None,
        define_setting(
            "Model", "The first victim's class, as file.py:Name: that of --model, or one to train."
        ),
        RESOLVE_CLASS,
    ] = None
    scaling: Literal["rows", "none"] = define_setting(
        "Model", "Victims' features: raw as in the paper, or divided by row sums.", "none"
    )
    retrainings: int = define_setting("Model", "Seeds per victim.", 10, ge=1, le=100)

    @property
    def is_map(self) -> bool:
        return self.targets == "all"

    def get_list(self, name: str) -> list[str]:
        return list_names(getattr(self, name))

    def list_target_ids(self, has_text_ids: bool) -> list[str]:
        """Return the ids in `targets`. Spaces and semicolons separate integer ids, not text ids."""
        ids = [] if self.is_map else _parse_csv_row(self.targets or "")
        return ids if has_text_ids else re.findall(r"[^\s;]+", " ".join(ids))

    @field_validator("targets", mode="before")
    @classmethod
    def _normalize_targets(cls, value: Any) -> str | None:
        if (value := to_text_or_list(value)) is None:
            return None
        if isinstance(value, str):
            if (text := " ".join(value.split())).lower() == "all":
                return "all"
            value = _parse_csv_row(text[1:-1] if text[:1] + text[-1:] == "[]" else text)
        if not (ids := [node.strip() for node in value if node.strip()]):
            raise ValueError("expected node ids, such as 3,17 or ann,bob, or 'all'")
        return ",".join(map(_quote_id, dict.fromkeys(ids)))

    @field_validator(*_LIST_CHOICES, mode="before")
    @classmethod
    def _normalize_list(cls, value: Any, info: ValidationInfo) -> str | None:
        if info.field_name == "victims" and ":" in str(value):
            raise ValueError("these are built-in models; name a class with --code")
        return normalize_names(value, _LIST_CHOICES[str(info.field_name)], _ALIASES)

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.evaluate == "evasion" and "deepwalk" in self.get_list("victims"):
            raise ValueError("DeepWalk must retrain on a changed graph; use --evaluate poisoning.")
        if self.victims == "none" and not (self.model or self.code) and self.evaluate != "none":
            raise ValueError("--victims needs a model; for no check, use --evaluate none.")
        if self.is_map and self.knowledge < 1 and not self.surrogate:
            raise ValueError(
                "A map with --knowledge would train a model per node; set --surrogate."
            )
        return self


def _parse_csv_row(text: str) -> list[str]:
    try:
        return next(csv.reader([text], skipinitialspace=True))
    except csv.Error:
        raise ValueError("separate the ids with commas") from None


def _quote_id(node: str) -> str:
    """Quote `node` if `_parse_csv_row` would not read it back as one id."""
    needs_quotes = node.lower() == "all" or re.search(r'[,"\[\]\r\n]', node)
    return '"' + node.replace('"', '""') + '"' if needs_quotes else node
