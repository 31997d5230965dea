"""`graphward harden`: load a model and trusted data, harden it, and compare the two models."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from graphward.core.callbacks import Callback
from graphward.core.devices import limit_threads, require_device
from graphward.core.errors import GraphwardError
from graphward.core.experiment import experiment
from graphward.core.results import open_job_directory
from graphward.core.rng import make_rng
from graphward.core.storage import write_atomically
from graphward.data.examples import Examples
from graphward.defenses.hardening.assessment import assess_models
from graphward.defenses.hardening.config import HardeningConfig
from graphward.defenses.hardening.distillation import harden_model
from graphward.experiments.forensics.foreign import load_any_model
from graphward.experiments.hardening.config import HardenConfig
from graphward.experiments.hardening.inputs import split_examples
from graphward.experiments.hardening.registry import DATA_LOADERS
from graphward.experiments.hardening.report import HardenResult, HardenSummary
from graphward.federation.hardening_data import load_unlabeled
from graphward.federation.model_data import resolve_model_data
from graphward.federation.run_provenance import read_provenance, resolve_source
from graphward.models.files import MODEL_FILE, encode_model, is_foreign_file

_MIN_RELIABLE_COUNT = 100


@dataclass(frozen=True, kw_only=True)
class _Inputs:
    settings: HardenConfig
    data_name: str
    train: Examples
    test: Examples
    unlabeled: Examples | None
    test_source: str
    run_directory: str | None
    hashes: dict[str, str]
    notes: list[str]


@experiment(HardenConfig, argument="model")
def harden(settings: HardenConfig, callback: Callback) -> HardenResult:
    """Retrain a model on trusted data so that it ignores triggers, and write the new model.

    Args:
        model: A run directory, its result, a model file, or with `code` a `state_dict` file. It is
            not modified.
        **overrides: The command's flags. `data` and `unlabeled` may also be graph objects.

    Returns:
        A result whose directory holds model.safetensors, with the figures of both models in
        `summary["before"]` and `summary["after"]`.

    Raises:
        GraphwardError: The model, the data or a setting is invalid, or training diverges.
    """
    require_device(settings.device)
    callback.on_stage("Reading the model and the data")
    teacher = load_any_model(settings, DATA_LOADERS).to(settings.device)
    if teacher.spec.parts:
        raise GraphwardError(
            "The model predicts by a vote of parts, which is certified as it was trained and "
            "cannot be hardened. `graphward audit` gives its certificate."
        )
    inputs, provenance = _load_inputs(settings, teacher.spec), read_provenance(settings.model)
    settings = inputs.settings
    with open_job_directory(settings, inputs.hashes) as directory, limit_threads():
        callback.on_stage("Hardening")
        config, seed = HardeningConfig(steps=settings.steps), settings.seed
        result = harden_model(
            teacher, inputs.train, inputs.unlabeled, config, seed=seed, callback=callback
        )
        content = encode_model(result.model, provenance.with_hardening())
        write_atomically(directory / MODEL_FILE, content)
        (before, after), change = assess_models(
            [teacher, result.model], inputs.test, make_rng(seed, "hardening probes")
        )
        summary = HardenSummary(
            job=settings.job,
            task=teacher.spec.task,
            objective=teacher.spec.objective_name,
            data=inputs.data_name,
            run=inputs.run_directory,
            clean_graphs=len(inputs.train),
            unlabeled_graphs=result.diagnostics["public_count"],
            test_graphs=len(inputs.test),
            test_source=inputs.test_source,
            steps=result.diagnostics["steps"],
            seconds=result.diagnostics["seconds"],
            before=before,
            after=after,
            agreement=1 - change if teacher.spec.objective.has_classes else None,
            prediction_change=change,
            notes=inputs.notes + ["The model was hardened before."] * provenance.hardened,
        )
        return HardenResult(path=directory, summary=summary).save()


def _load_inputs(settings: HardenConfig, spec: Any) -> _Inputs:
    settings, source = resolve_model_data(settings, "clean labelled data that you trust")
    columns = settings.columns | dict(source.reader_options)
    data = DATA_LOADERS[spec.task](settings.get_source("data"), spec, columns)
    dataset, hashes = data.aligned, {"data": data.source.hash_content()}
    source_notes = source.check_data(hashes["data"], dataset.name)
    counts = dataset.graphs.node_count, dataset.graphs.edge_count
    test_indices, test_source = source.get_test_indices(hashes["data"], counts), "run"
    if test_indices is None:
        test_indices = data.test_indices
        test_source = "random" if test_indices is None else "data"
    settings = settings.check_applicability(
        is_custom=bool(spec.custom),
        selects_features=is_foreign_file(settings.model) and data.unlabeled_schema is not None,
        takes_unlabeled=data.unlabeled_schema is not None,
        has_test_split=test_indices is not None,
        **data.source.collect_column_facts(settings.label),
    )
    rng = make_rng(settings.seed, "hardening test")
    train, test = split_examples(dataset, test_indices, settings.test_fraction, rng)
    notes = [*dataset.notes, *source_notes, *_iter_notes(dataset.synthetic, train, test)]
    unlabeled = None
    if settings.unlabeled is not None and data.unlabeled_schema:
        unlabeled, hashes["unlabeled"], unlabeled_notes = load_unlabeled(
            settings.get_source("unlabeled"), data.unlabeled_schema, [test], "--unlabeled"
        )
        notes += unlabeled_notes
    if not settings.has_object("data"):  # so that another command finds it from any directory
        settings = settings.model_copy(update={"data": resolve_source(str(settings.data))})
    return _Inputs(
        settings=settings.with_source_name("data", dataset.name),
        data_name=dataset.name,
        train=train,
        test=test,
        unlabeled=unlabeled,
        test_source=test_source,
        run_directory=str(source.run.directory) if source.run else None,
        hashes=hashes,
        notes=notes,
    )


def _iter_notes(is_synthetic: bool, train: Examples, test: Examples) -> Iterator[str]:
    if is_synthetic:
        yield "The data is synthetic; these figures say nothing about real data."
    if len(train) < _MIN_RELIABLE_COUNT:
        yield f"Only {len(train)} {train.level}s were available to harden with; more cost less."
    if len(test) < _MIN_RELIABLE_COUNT:
        yield f"Only {len(test)} {test.level}(s) are held out, so the figures are imprecise."
