"""What the exporters of all levels share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pprint import pformat
from typing import Any, ClassVar

from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import Tensor

WEIGHTS_FILE = "state_dict.pt"
type State = dict[str, Tensor]


class Exporter(ABC):
    """Translates `model` to Python source and tensors. It does not import PyG.

    Args:
        model: A built-in model, or the adapter of a user's class.
        is_molecular: Whether the model was trained on molecules.
    """

    template: ClassVar[str]

    def __init__(self, model: Any, *, is_molecular: bool) -> None:
        self.model, self.spec, self.is_molecular = model, model.spec, is_molecular

    @abstractmethod
    def convert_state(self) -> State:
        """Return the weights of a built-in model under the names of the exported `Net`."""

    def get_template_values(self) -> dict[str, Any]:
        return {}

    def render_source(self) -> str:
        """Return the module. Templates must write users' text only through `define`."""
        environment = Environment(
            loader=PackageLoader("graphward.experiments.export"),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        values = {"spec": self.spec, "weights_file": WEIGHTS_FILE, "activation": None}
        values |= self.get_template_values()
        return environment.get_template(self.template).render(define=format_constant, **values)


def format_constant(name: str, value: Any) -> str:
    """Return an assignment of `value` as a literal, in which any string is escaped."""
    indent = len(name) + len(" = ")
    literal = pformat(value, width=100 - indent, compact=True)
    return f"{name} = " + literal.replace("\n", "\n" + " " * indent)


def add_prefix(prefix: str, state: Mapping[str, Tensor | None]) -> State:
    """Return `state` under `prefix`, without the absent tensors."""
    return {f"{prefix}.{name}": tensor for name, tensor in state.items() if tensor is not None}


def convert_linear(prefix: str, weight: Tensor, bias: Tensor | None = None) -> State:
    """Built-in weights have the shape (inputs, outputs), and those of torch the reverse."""
    return add_prefix(prefix, {"weight": weight.T, "bias": bias})


def convert_attention(attention: Tensor, head_count: int) -> State:
    source, target = attention.reshape(2, 1, head_count, -1)
    return {"att_src": source, "att_dst": target}
