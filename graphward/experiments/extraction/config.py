"""The settings of `graphward extract` and `train-policy`. `--help` imports this module."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, field_validator, model_validator

from graphward.attacks.extraction.registry import BUDGETED_SELECTORS, SELECTORS, SURROGATES
from graphward.core.applicability import Condition
from graphward.core.config import JobConfig, OptionalDevice, define_setting
from graphward.core.errors import format_suggestion
from graphward.serving.config import OutputPerturbationConfig
from graphward.tasks.node_config import RESOLVE_CLASS, NodeJobConfig

_SURROGATE_NAMES = tuple(SURROGATES)
SelectorName = Literal[BUDGETED_SELECTORS]  # type: ignore[valid-type]
SurrogateName = Literal[_SURROGATE_NAMES]  # type: ignore[valid-type]
# Python and TOML may pass a list where a flag has comma-separated values.
_ACCEPT_LIST = BeforeValidator(
    lambda value: ",".join(map(str, value)) if isinstance(value, list | tuple) else value
)


def split_names(text: str) -> list[str]:
    return list(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))


class ExtractConfig(OutputPerturbationConfig, NodeJobConfig):
    job = "extract"
    conditions = (
        Condition(
            ["answers", "decimals", "noise"],
            "a local victim; a live victim decides its own answers in `graphward serve`",
            lambda server, oblivious: server is None and oblivious is None,
        ),
        Condition(
            ["credentials", "receipts", "test_queries"],
            "--server or --oblivious",
            lambda server, oblivious: server is not None or oblivious is not None,
        ),
        Condition(
            ["test_queries"],
            "a victim with no model file, which would score every node without queries",
            lambda model: model is None,
        ),
        Condition(
            ["code", "device"],
            "a local victim or --model",
            lambda server, oblivious, model: model or (server is None and oblivious is None),
        ),
        Condition(
            ["policy"],
            "--selector gpa, or gpa in --compare",
            lambda selector, compare, seeds, surrogate, *, uses_policy: uses_policy,
        ),
    )
    model: str | None = define_setting(
        "Model",
        "The victim's model file (a GCN is trained). With a live victim it only scores.",
        None,
        min_length=1,
    )
    code: Annotated[
        str | None,
        define_setting(
            "Model", "The victim's class, as file.py:Name: that of --model, or one to train."
        ),
        RESOLVE_CLASS,
    ] = None
    device: OptionalDevice = "cpu"
    server: str | None = define_setting(
        "Network", "Attack a running `graphward serve` at HOST:PORT.", None
    )
    oblivious: Annotated[
        str | None,
        define_setting("Network", "Attack the oblivious servers at HOST0:PORT,HOST1:PORT."),
        _ACCEPT_LIST,
    ] = None
    credentials: str | None = define_setting(
        "Network", "Client keys from `graphward keys`.", None, min_length=1
    )
    receipts: str | None = define_setting(
        "Network", "A live victim's response file (in the cache).", None, min_length=1
    )
    test_queries: int = define_setting(
        "Network", "With no --model: scoring queries outside the pool.", 0, ge=0
    )
    selector: SelectorName = define_setting("Attack", "The query selector.", "variance")
    surrogate: SurrogateName = define_setting(
        "Attack", "The copy's model; protocol is the published GCN.", "self-trained"
    )
    budget: int | None = define_setting("Attack", "Queries (20 per class).", None, ge=1)
    pool: float = define_setting(
        "Attack", "Fraction of nodes known and open to queries.", 0.25, gt=0, lt=1
    )
    policy: str | None = define_setting(
        "Attack", "gpa: a `graphward train-policy` run (built in).", None, min_length=1
    )
    compare: Annotated[
        str | None,
        define_setting(
            "Attack",
            "Comparison runs: comma-separated selectors and whole-pool, all, or none (random "
            "and whole-pool; all with several self-trained seeds; none on a live victim).",
        ),
        _ACCEPT_LIST,
    ] = None
    seeds: int = define_setting(
        "Run", "Repetitions; the first one's model is saved.", 1, ge=1, le=100
    )

    @field_validator("compare")
    @classmethod
    def _validate_compare(cls, value: str | None) -> str | None:
        if value is None:
            return None
        choices = (*SELECTORS, "all", "none")
        for name in (names := split_names(value.lower().replace("_", "-").replace(" ", ","))):
            if name not in choices:
                hint = format_suggestion(name, choices)
                raise ValueError(f"{name!r} is none of {', '.join(choices)}.{hint}".rstrip(".?"))
        return ",".join(names) or "none"

    @model_validator(mode="after")
    def _validate_victim(self) -> Self:
        if self.server is not None and self.oblivious is not None:
            raise ValueError("Set one victim: --server or --oblivious, not both.")
        if self.is_live and not self.credentials:
            raise ValueError("A live victim needs --credentials, a client's key directory.")
        return self

    def check_applicability(self, **facts: Any) -> Self:
        return super().check_applicability(uses_policy=self.uses_policy, **facts)

    @property
    def is_live(self) -> bool:
        return self.server is not None or self.oblivious is not None

    @property
    def uses_policy(self) -> bool:
        return any(SELECTORS[name].uses_policy for name in self.list_selectors())

    def list_selectors(self) -> list[str]:
        compare_all = self.seeds > 1 and not SURROGATES[self.surrogate].is_slow
        default = "none" if self.is_live else "all" if compare_all else "random,whole-pool"
        names = split_names(self.compare or default)
        others = [name for name in SELECTORS if name in names or "all" in names]
        return list(dict.fromkeys([self.selector, *others]))


class PolicyConfig(JobConfig):
    job = "train-policy"
    object_fields = frozenset()

    data: Annotated[
        str, define_setting("Data", "Labeled graphs, such as Citeseer,Pubmed."), _ACCEPT_LIST
    ]
    updates: int = define_setting(
        "Training", "REINFORCE steps, of ten episodes each.", 200, ge=1, le=100_000
    )
    budget: int = define_setting("Training", "Queries in an episode.", 35, ge=1, le=200)

    @field_validator("data")
    @classmethod
    def _require_graph_name(cls, value: str) -> str:
        if not split_names(value):
            raise ValueError("it must name at least one graph")
        return value
