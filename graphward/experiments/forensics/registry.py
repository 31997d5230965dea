"""The class of each level's inputs, and the loader of each zoo's data."""

from graphward.experiments.forensics.config import ZooConfig
from graphward.experiments.forensics.levels import base, graph, image, node
from graphward.io.images import is_image_source

LEVELS: dict[str, type[base.ForensicsInputs]] = {
    "graph": graph.GraphForensics,
    "node": node.NodeForensics,
    "image": image.ImageForensics,
}


def prepare_zoo(settings: ZooConfig) -> base.ZooData:
    return (image if is_image_source(settings.data) else graph).prepare_zoo(settings)
