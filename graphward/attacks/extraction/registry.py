"""The query selectors and the surrogates by name. Importing this module loads none of them."""

from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from graphward.attacks.extraction.policy import Policy
    from graphward.attacks.extraction.queries import Selector


class SelectorEntry(NamedTuple):
    reference: str
    """MODULE:FUNCTION in this package, resolved on use: the k-means libraries import slowly."""
    uses_policy: bool = False
    has_budget: bool = True


class SurrogateEntry(NamedTuple):
    reference: str
    budget_fractions: tuple[float, ...]
    """The fractions of the budget at which to train it for the fidelity curve."""
    is_slow: bool = False


SELECTORS = {
    "variance": SelectorEntry("variance:select_by_variance"),
    "medoids": SelectorEntry("active:select_medoids"),
    "random": SelectorEntry("queries:select_random"),
    "age": SelectorEntry("active:select_by_age"),
    "cega": SelectorEntry("active:select_by_cega"),
    "gpa": SelectorEntry("active:select_by_policy", uses_policy=True),
    "whole-pool": SelectorEntry("queries:select_random", has_budget=False),  # the original Attack-0
}
BUDGETED_SELECTORS = tuple(name for name, entry in SELECTORS.items() if entry.has_budget)
SURROGATES = {
    "self-trained": SurrogateEntry("surrogates:fit_self_trained", (0.125, 0.25, 0.5, 0.75, 1)),
    "protocol": SurrogateEntry("surrogates:fit_protocol_gcn", (0.25, 0.5, 1), is_slow=True),
}


def load_function(entry: SelectorEntry | SurrogateEntry) -> Any:
    return resolve_name(f"{__package__}.{entry.reference}")


def load_selector(name: str, policy: Policy | None = None) -> Selector:
    select = load_function(SELECTORS[name])
    return partial(select, policy=policy) if SELECTORS[name].uses_policy else select
