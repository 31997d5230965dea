"""Build a user's module from a "module:factory" reference and a safetensors file."""

import sys
from pathlib import Path

import safetensors.torch
from torch import nn

from graphward.core.errors import GraphwardError
from graphward.core.plugins import Plugin, is_code_reference


def is_factory_reference(source: str) -> bool:
    return is_code_reference(source) and not Path(source).expanduser().exists()


def call_factory(reference: str) -> nn.Module:
    sys.path.append(directory := str(Path.cwd()))  # as for a script in that directory
    try:
        module = Plugin.load(reference, "model").build()
    finally:
        sys.path.remove(directory)
    if not isinstance(module, nn.Module):
        raise GraphwardError(f"{reference} returns a {type(module).__name__}, not a torch module.")
    return module


def load_weights(module: nn.Module, path: Path) -> None:
    try:
        safetensors.torch.load_model(module, path)
    except OSError as error:
        raise GraphwardError(f"Cannot read {path}: {error}.") from None
    except safetensors.SafetensorError:
        raise GraphwardError(
            f"{path} is not a safetensors file. Pickled weights can run code and are never "
            "opened; save them with safetensors.torch.save_model."
        ) from None
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise GraphwardError(f"{path} does not fit the model. {detail}") from None
