"""The result of an attack on one target."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from graphward.data.nodes.graph import NodeId
from graphward.io.flips import apply_flips

type FlipKind = Literal["edge", "feature"]
type StopReason = Literal[
    "budget spent", "no flip helps", "misclassified", "no neighbours", "no labels seen"
]


class Flip(NamedTuple):
    kind: FlipKind
    node: Any  # A row index during the search, and a node id in the result.
    other: Any  # The edge's other endpoint, or the feature's column.
    added: bool
    margin: float  # The target's logit margin on the attacker's surrogate, after this flip.

    def convert_nodes(self, convert: Callable[[Any], Any]) -> Flip:
        other = convert(self.other) if self.kind == "edge" else self.other
        return self._replace(node=convert(self.node), other=other)


@dataclass(frozen=True, kw_only=True)
class NettackTargetResult:
    """The flips against one target. Nodes are identified by their ids."""

    target: NodeId
    label: int  # The class whose margin the attack lowers.
    budget: int
    clean_margin: float
    flips: tuple[Flip, ...]
    stopped: StopReason
    influencers: tuple[NodeId, ...] = ()
    source: Any = field(repr=False, compare=False)
    feature_names: tuple[str, ...] | None = field(default=None, repr=False, compare=False)

    def get_flip_records(self) -> list[dict[str, Any]]:
        records = [flip._asdict() for flip in self.flips]
        for record in records:
            if self.feature_names and record["kind"] == "feature":
                record["other"] = self.feature_names[record["other"]]
        return records

    @property
    def margin(self) -> float:
        """The surrogate's margin after the last flip."""
        return self.flips[-1].margin if self.flips else self.clean_margin

    @property
    def edits_to_flip(self) -> int | None:
        """The number of flips after which the surrogate first misclassifies, or None."""
        margins = [self.clean_margin, *(flip.margin for flip in self.flips)]
        return next((step for step, margin in enumerate(margins) if margin <= 0), None)

    def perturbed(self, graph: Any = None) -> Any:
        """Return a copy of a graph, of the same type, with the flips applied.

        Args:
            graph: The graph to copy; by default the one that was attacked.
        """
        edges, features = (compute_net_flips(self.flips, kind) for kind in ("edge", "feature"))
        return apply_flips(self.source if graph is None else graph, edges, features)


def compute_net_flips(flips: Sequence[Flip], kind: str) -> np.ndarray:
    """Return the (node, other) pairs flipped an odd number of times: a second flip reverts one."""
    order = sorted if kind == "edge" else list
    counts = Counter(tuple(order((flip.node, flip.other))) for flip in flips if flip.kind == kind)
    pairs = [pair for pair, count in counts.items() if count % 2]
    has_text_ids = any(isinstance(flip.node, str) for flip in flips)
    return np.array(pairs, object if has_text_ids else np.int64).reshape(-1, 2)
