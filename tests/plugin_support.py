"""The example plugins, and helpers for the tests of custom models, attacks and defenses."""

from pathlib import Path

from tests.support import QUICK_SETTINGS, ROOT

EXAMPLES = ROOT / "examples"
DGL_MODEL, PYG_MODEL = f"{EXAMPLES}/dgl_model.py:Gin", f"{EXAMPLES}/pyg_model.py:Gcn"
CUSTOM_ATTACK, CUSTOM_DEFENSE = f"{EXAMPLES}/own_attack.py:Rings", f"{EXAMPLES}/own_defense.py:Clip"
LOCAL_SETTINGS = QUICK_SETTINGS | {"runtime": "local", "twin": False}
UNSIZED_SETTINGS = {k: v for k, v in LOCAL_SETTINGS.items() if k not in ("width", "depth")}


def read_model_bytes(run):
    return (run.path / "model.safetensors").read_bytes()


def write_plugin(source):
    """Write `source` from line 3 of plugin.py, and return the reference to its class `Custom`."""
    Path("plugin.py").write_text(f"import numpy as np, torch\nfrom torch import nn\n{source}")
    return "plugin.py:Custom"
