"""Architecture choices and limits. `--help` imports this module, so it has no heavy imports."""

from typing import Literal

LayerKind = Literal["gcn", "gat", "sage", "gin", "gine"]
NodeLayerKind = Literal["gcn", "gat", "sage", "gin", "cln", "linear"]
Readout = Literal["mean", "sum", "max", "mean-sum"]
Schedule = Literal["constant", "cosine"]

MIN_WIDTH, MAX_WIDTH = 4, 1024
MAX_DEPTH, MAX_HEADS, MAX_EPOCHS = 32, 64, 1000
# With four layers, each but gine has about 100,000 parameters (Xu et al., 2022).
DEFAULT_WIDTH: dict[LayerKind, int] = {"gcn": 146, "gat": 144, "sage": 90, "gin": 110, "gine": 64}
GINE_DEFAULTS = {
    "depth": 3,
    "readout": "mean-sum",
    "rounds": 30,
    "batch_size": 64,
    "learning_rate": 5e-3,
    "schedule": "cosine",
}
"""Selected on validation rows of ESOL, FreeSolv, BACE and Tox21."""
PREFERRED_FEATURES = {"gine": "ogb"}
"""What `--features auto` means for molecules, by layer."""
EDGE_FEATURE_LAYERS = frozenset({"gine"})
CUSTOM_WIDTH = 64
NODE_WIDTH = {"gcn": 16, "gat": 64, "sage": 16, "gin": 16, "cln": 16, "linear": 16}


def get_head_widths(layer: str, width: int) -> list[int]:
    """Return the input width of each affine map that follows a graph model's readout."""
    return [width, width] if layer == "gine" else [width, width // 2, width // 4]
