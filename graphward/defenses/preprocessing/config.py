"""The edge filters' settings, which `nettack` and `prbcd` share. `--help` imports this module."""

from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import field_validator

from graphward.core.applicability import Condition
from graphward.core.config import BaseConfig, define_setting
from graphward.core.name_lists import list_names, normalize_names
from graphward.defenses.preprocessing.registry import EDGE_FILTERS

if TYPE_CHECKING:
    from graphward.data.nodes.graph import NodeGraph
    from graphward.defenses.preprocessing.filters import EdgeFilter


def _require_filter(name: str) -> Condition:
    setting_names = [*EDGE_FILTERS[name].parameters.values()]
    return Condition(setting_names, f"--defense {name}", lambda defense: name in defense)


class EdgeFilterConfig(BaseConfig):
    conditions: ClassVar[tuple[Condition, ...]] = tuple(map(_require_filter, EDGE_FILTERS))

    defense: str = define_setting(
        "Defence", "Any of jaccard, low-rank; victims run with and without.", "none"
    )
    jaccard_threshold: float = define_setting(
        "Defence", "jaccard: minimum similarity of an edge.", 0.01, ge=0, le=1
    )
    rank: int = define_setting("Defence", "low-rank: the rank.", 15, ge=1, le=500)
    rank_threshold: float = define_setting(
        "Defence", "low-rank: minimum entry of an edge.", 0.05, ge=0, le=1
    )

    @field_validator("defense", mode="before")
    @classmethod
    def _normalize_defense(cls, value: Any) -> str | None:
        return normalize_names(value, [*EDGE_FILTERS], {"svd": "low-rank"})

    def build_filters(self, graph: NodeGraph) -> dict[str, EdgeFilter]:
        """Return the filters by name. Raise GraphwardError if one cannot score `graph`."""
        filters = {name: EDGE_FILTERS[name].build_filter(self) for name in list_names(self.defense)}
        for edge_filter in filters.values():
            edge_filter.validate_compatibility(graph)
        return filters
