"""The edge filters by name. Importing this module loads none of them."""

from pkgutil import resolve_name
from typing import Any, NamedTuple


class EdgeFilterEntry(NamedTuple):
    display_name: str
    reference: str  # MODULE:CLASS in this package.
    parameters: dict[str, str]  # The name of the setting behind each constructor parameter.

    def build_filter(self, settings: object) -> Any:
        arguments = {key: getattr(settings, name) for key, name in self.parameters.items()}
        return resolve_name(f"{__package__}.{self.reference}")(**arguments)


EDGE_FILTERS = {
    "jaccard": EdgeFilterEntry("Jaccard", "filters:Jaccard", {"threshold": "jaccard_threshold"}),
    "low-rank": EdgeFilterEntry(
        "low rank", "filters:LowRank", {"rank": "rank", "threshold": "rank_threshold"}
    ),
}
