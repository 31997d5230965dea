"""Load and validate a model, its inputs and its references, before a command does any work."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from graphward.core.devices import require_device
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.defenses.forensics.detection import MIN_REFERENCES
from graphward.experiments.forensics.config import MIN_SAMPLES, CalibrationConfig
from graphward.experiments.forensics.foreign import load_foreign_weights, require_code
from graphward.experiments.forensics.levels.base import ForensicsInputs
from graphward.experiments.forensics.registry import LEVELS
from graphward.federation import run_provenance
from graphward.models.adapters.factory import call_factory, is_factory_reference, load_weights
from graphward.models.base import Model
from graphward.models.files import MODEL_FILE, encode_model, is_foreign_file, load_model, read_model

_MAX_HELD_OUT, _MAX_SAMPLE_FRACTION = 1000, 0.7
_MODEL_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt")


def load_inputs(
    model: str | nn.Module,
    *,
    weights: str | None = None,
    data: Any = None,
    samples: int = 100,
    seed: int = 0,
    hold_out: bool = True,
    label: str | None = None,
    smiles: str | None = None,
    objective: str = "auto",
    code: str | None = None,
    features: str = "auto",
    target_label: str | None = None,
    device: str = "cpu",
) -> ForensicsInputs:
    """With `hold_out`, 30% of a small dataset is held out even if `samples` asks for more."""
    require_device(device)
    overrides: dict[str, Any] = {"label": label, "smiles": smiles}
    overrides |= {} if objective == "auto" else {"objective": objective}
    run = run_provenance.find_run(model) if isinstance(model, str) else None
    is_foreign = isinstance(model, str) and weights is None and is_foreign_file(model)
    loaded = (
        load_foreign_weights(str(model), code, data, overrides, features) if is_foreign else model
    )
    module = load_module(loaded, weights, code).to(device)
    level = LEVELS[module.spec.task if isinstance(module, Model) else "image"]
    if (source := run.data if run and data is None else data) is None:
        raise GraphwardError(f"--data is required: {level.data_description}.")
    stored = run.columns if run and run_provenance.is_same_source(source, run.data) else {}
    columns = overrides | {k: stored[k] for k in ("label", "smiles", "objective") if stored.get(k)}
    inputs = level.load(module, source, stored | columns, run, target_label)
    facts = {
        "is_custom": isinstance(module, Model) and bool(module.spec.custom),
        "selects_features": is_foreign,
        "has_label_columns": inputs.target_label is not None,
    }
    inputs = replace(inputs, model_facts=facts)
    name, test, notes = inputs.data_name, inputs.clean, inputs.notes
    if run:
        notes += run_provenance.check_run_data(
            run.data_hash, inputs.data_hash, name, is_from_run=data is None
        )
    if len(test) < MIN_SAMPLES:
        raise GraphwardError(
            f"{name} gives {len(test)} clean inputs; forensics needs at least {MIN_SAMPLES}, "
            "and works best with a hundred."
        )
    order = make_rng(seed, "samples").permutation(len(test))
    count = min(samples, round(_MAX_SAMPLE_FRACTION * len(test)) if hold_out else len(test))
    clean, held_out = test.take(order[:count]), test.take(order[count : count + _MAX_HELD_OUT])
    inputs = replace(inputs, run=run, provenance=run_provenance.read_provenance(model))
    notes += inputs.adapter.check_accuracy(clean, name)
    return replace(inputs, clean=clean, held_out=held_out, notes=notes, columns=columns)


def load_module(
    source: str | nn.Module, weights: str | None = None, code: str | None = None
) -> nn.Module:
    """Return a frozen copy of `source` on the CPU, in evaluation mode."""
    if isinstance(source, nn.Module):
        module = deepcopy(source)
    elif is_factory_reference(source):
        if weights is None:
            raise GraphwardError(f"{source} needs --weights, a safetensors file.")
        module = call_factory(source)
    elif weights is None:
        module = _read_model_file(Path(source).expanduser(), code)
    else:
        raise GraphwardError(f"--weights needs a model given as module:factory, not {source}.")
    if isinstance(module, Model) and module.spec.parts:
        raise GraphwardError(
            "The model predicts by a vote of parts, which has no gradients for forensics to use. "
            "`graphward audit` gives its certificate."
        )
    if isinstance(module, Model) and module.ensemble_size > 1:
        raise GraphwardError("The ensemble holds several models; select one with `get_member`.")
    if weights is not None:
        load_weights(module, Path(weights).expanduser())
    return module.cpu().float().eval().requires_grad_(False)


def _read_model_file(source: Path, code: str | None) -> nn.Module:
    if not (path := source / MODEL_FILE if source.is_dir() else source).is_file():
        raise GraphwardError(f"There is no model file {path}.")
    try:
        spec, _ = read_model(path)
    except GraphwardError as error:
        raise GraphwardError(
            f"{error} For a custom image model, give module:factory and its safetensors --weights."
        ) from None
    require_code(spec, code)
    return load_model(path, code)


def load_references(
    settings: CalibrationConfig, scanned: ForensicsInputs | None = None
) -> Iterator[ForensicsInputs]:
    """Yield each reference on --data, else on the data of the run of `scanned`, or of its own."""
    options, items = settings.get_input_options(), settings.get_source("reference")
    sources = dict.fromkeys(model for item in items for model in list_clean_models(item))
    models = [_resolve_reference(source, options.get("model")) for source in sources]
    if scanned:  # a model is no control for itself, whatever its file's metadata
        content = encode_model(scanned.adapter.get_stored_module())
        models = [pair for pair in models if _encode_reference(*pair, settings) != content]
        options["target_label"] = scanned.target_label
        if settings.data is None and scanned.run:
            options |= {"data": scanned.run.data, **scanned.columns}
    if len(models) < MIN_REFERENCES:
        raise GraphwardError(
            f"--reference gives {len(models)} clean model(s), and a threshold needs at least "
            f"{MIN_REFERENCES}. `graphward forensics zoo --attacks none` trains some."
        )
    for model, weights in models:
        options.update(model=model, weights=weights)
        reference = load_inputs(**options, hold_out=False)
        architecture = reference.adapter.describe_architecture()
        if scanned and architecture != scanned.adapter.describe_architecture():
            raise GraphwardError("The --reference models have another architecture than the model.")
        yield reference


def _encode_reference(source: Any, weights: str | None, settings: CalibrationConfig) -> bytes:
    if isinstance(source, str) and weights is None and is_foreign_file(source):
        data, columns = settings.get_source("data"), settings.columns
        source = load_foreign_weights(source, settings.code, data, columns, settings.features)
    return encode_model(load_module(source, weights, settings.code))


def _resolve_reference(source: Path | nn.Module, scanned_model: Any) -> tuple[Any, str | None]:
    """Return the arguments of `load_module`. A bare file holds weights for a custom model."""
    if isinstance(source, nn.Module):
        return source, None
    is_custom = isinstance(scanned_model, nn.Module) or is_factory_reference(scanned_model or "")
    if is_custom and run_provenance.find_run(str(source)) is None:
        return scanned_model, str(source)
    return str(source), None


def list_clean_models(source: str | nn.Module) -> list[Path | nn.Module]:
    """Return a file itself, a run's twin, a zoo's twins, or the model files in a directory."""
    if isinstance(source, nn.Module):
        return [source]
    if not (path := Path(source).expanduser().resolve()).exists():
        raise GraphwardError(f"There is no file or directory {source}.")
    if path.is_file() or (path / run_provenance.TWIN_FILE).exists():
        return [path if path.is_file() else path / run_provenance.TWIN_FILE]
    if run := run_provenance.find_run(str(path)):
        if run.target_class is not None:
            raise GraphwardError(f"{source} was attacked and has no twin, so it is no reference.")
        return [path / MODEL_FILE]
    members = sorted(file.parent for file in path.glob(f"*/{MODEL_FILE}"))
    nested = [model for member in members for model in list_clean_models(str(member))]
    return [*sorted(file for file in path.iterdir() if file.suffix in _MODEL_SUFFIXES), *nested]
