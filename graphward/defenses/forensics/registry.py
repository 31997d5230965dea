"""The trigger families of each level, and the trigger class of each family."""

from collections.abc import Callable
from typing import Any

from graphward.defenses.forensics.families import RecoveredTrigger, TriggerFamily
from graphward.defenses.forensics.graphs.families import SubgraphTrigger, make_graph_families
from graphward.defenses.forensics.graphs.fragments import FragmentTrigger
from graphward.defenses.forensics.images import patch, transforms
from graphward.defenses.forensics.nodes.families import AttachmentFamily, AttachmentTrigger

_IMAGE_FAMILIES: dict[str, Any] = {
    "patch": patch.PatchFamily,
    "blend": transforms.BlendFamily,
    "filter": transforms.FilterFamily,
    "warp": transforms.WarpFamily,
}
FAMILY_FACTORIES: dict[str, Callable[[Any, Any, int], list[TriggerFamily]]] = {
    "graph": make_graph_families,
    "node": lambda adapter, clean, _: [AttachmentFamily("attached", adapter, clean)],
    "image": lambda adapter, clean, _: [f(k, adapter, clean) for k, f in _IMAGE_FAMILIES.items()],
}
"""Each takes the model adapter, the clean inputs and a seed."""
TRIGGER_CLASSES: dict[str, type[RecoveredTrigger]] = {
    "subgraph": SubgraphTrigger,
    "features": SubgraphTrigger,
    "fragment": FragmentTrigger,
    "attached": AttachmentTrigger,
    **{name: family.trigger_class for name, family in _IMAGE_FAMILIES.items()},
}
