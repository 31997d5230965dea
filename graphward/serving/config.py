"""The settings of `graphward serve`. `--help` imports this module."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from graphward.core.applicability import Condition
from graphward.core.config import LABEL_CONDITION, BaseConfig, define_setting
from graphward.serving import DEFAULT_PORT
from graphward.tasks.node_config import GRAPH_HELP, RESOLVE_CLASS, NodeLabel

if TYPE_CHECKING:
    from graphward.defenses.output_perturbation import OutputPerturbation


class OutputPerturbationConfig(BaseConfig):
    conditions: ClassVar[tuple[Condition, ...]] = (
        Condition(["decimals"], "--answers probabilities", lambda answers: answers != "labels"),
    )
    answers: Literal["labels", "probabilities"] | None = define_setting(
        "Defence", "What a response holds (labels; probabilities with --decimals).", None
    )
    decimals: int | None = define_setting(
        "Defence", "Decimal places of probabilities.", None, ge=0, le=12
    )
    noise: float = define_setting("Defence", "Standard deviation of logit noise.", 0, ge=0, le=100)

    def build_perturbation(self) -> OutputPerturbation:
        from graphward.defenses.output_perturbation import OutputPerturbation

        probabilities = self.answers == "probabilities" or self.decimals is not None
        return OutputPerturbation(probabilities, self.decimals, self.noise)


class ServeConfig(OutputPerturbationConfig):
    conditions = (LABEL_CONDITION,)

    model: str = define_setting("Model", "A model file or run directory.", min_length=1)
    code: Annotated[
        str | None,
        define_setting("Model", "The class of a custom model or a state_dict, as file.py:Name."),
        RESOLVE_CLASS,
    ] = None
    data: str = define_setting("Data", GRAPH_HELP, min_length=1)
    label: NodeLabel = None
    credentials: str = define_setting(
        "Network", "The server's keys from `graphward keys`.", "keys/server", min_length=1
    )
    listen: str = define_setting(
        "Network", "HOST:PORT to accept clients on.", f"127.0.0.1:{DEFAULT_PORT}"
    )
    budget: int = define_setting(
        "Defence", "Nodes that each client may query.", 1000, ge=1, le=10**12
    )
    ledger: str | None = define_setting(
        "Defence", "Budget file (ledger.sqlite in --credentials).", None, min_length=1
    )
