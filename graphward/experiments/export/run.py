"""`graphward export`: write a model in a form that needs only PyTorch and PyG."""

from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, TypedDict

import torch

from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.core.experiment import experiment
from graphward.core.results import Output, Result, load_result, open_job_directory
from graphward.core.storage import write_atomically
from graphward.experiments.export.base import WEIGHTS_FILE
from graphward.experiments.export.config import ExportConfig
from graphward.experiments.export.registry import EXPORTERS
from graphward.federation.run_provenance import get_model_directory
from graphward.models.files import load_model, read_model
from graphward.reporting.page import render_page

_MODEL_SOURCE_FILE, _CUSTOM_SOURCE_FILE = "model.py", "processing.py"
_CUSTOM_PREFIX = "inner."


class ExportSummary(TypedDict):
    job: str
    model: dict[str, Any]
    """The spec, which has the classes, the feature encoding and any target statistics."""
    files: dict[str, str]
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class ExportResult(Result[ExportSummary]):
    def format_output(self) -> Output:
        return self.build_output(files=self.summary["files"])

    def render_report(self) -> str:
        name = self.summary["files"].get("code")
        source = name and (self.path / name).read_text(encoding="utf-8")
        rows = [["Content", "File"], *self.summary["files"].items()]
        values = {"summary": self.summary, "source": source}
        return render_page(__name__, "export.html", title="An exported model", rows=rows, **values)


@experiment(ExportConfig, argument="model")
def export(settings: ExportConfig, callback: Callback) -> ExportResult:
    """Write a model as a plain PyG module and its `state_dict`, which need no Graphward.

    A built-in model gives model.py, with `load_model`, `featurize` and `decode`. A custom model
    gives the `state_dict` of its class, and with `code` also processing.py, with the last two.

    Args:
        model: A run directory or a model file.
        overrides: The flags of `graphward export`.

    Raises:
        GraphwardError: The file is invalid, or holds a model of images or one that votes.
    """
    spec, arrays = read_model(settings.model)
    if spec.task not in EXPORTERS:
        raise GraphwardError(f"{settings.model} classifies {spec.task}s, so it has no PyG module.")
    if spec.parts:
        raise GraphwardError(
            f"{settings.model} predicts by a vote of {spec.parts} parts (--defense certified), "
            "which cannot be exported; use `graphward predict`."
        )
    settings = settings.check_applicability(is_custom=bool(spec.custom))
    state = {name.removeprefix(_CUSTOM_PREFIX): torch.from_numpy(a) for name, a in arrays.items()}
    files, source, notes = {"weights": WEIGHTS_FILE}, None, []
    if spec.custom and not settings.code:
        notes.append("With --code FILE.py:Name, export also writes featurize and decode functions.")
    else:
        model = load_model(settings.model, settings.get_source("code"))
        exporter = EXPORTERS[spec.task](model, is_molecular=_is_molecular_run(settings.model))
        state = state if spec.custom else exporter.convert_state()
        source = exporter.render_source()
        files["code"] = _CUSTOM_SOURCE_FILE if spec.custom else _MODEL_SOURCE_FILE
    if any(getattr(spec, "target_mean", ())) or set(getattr(spec, "target_scale", ())) - {1}:
        notes.append(
            "The outputs are standardized: a prediction is target_mean + target_scale * output. "
            "summary.json has both."
        )
    content, layout = BytesIO(), torch.contiguous_format
    torch.save({name: t.detach().clone(memory_format=layout) for name, t in state.items()}, content)
    with open_job_directory(settings) as directory:
        write_atomically(directory / WEIGHTS_FILE, content.getvalue())
        if source:
            write_atomically(directory / files["code"], source)
        description = spec.model_dump(mode="json")
        summary = ExportSummary(job=settings.job, model=description, files=files, notes=notes)
        return ExportResult(path=directory, summary=summary).save()


def _is_molecular_run(model: str | Path) -> bool:
    """Return whether the run beside `model` read molecules, so that node labels are elements."""
    with suppress(GraphwardError):
        return "trigger_validity" in load_result(get_model_directory(str(model))).summary
    return False
