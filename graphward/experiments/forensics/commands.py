"""The stages of forensics: decompose, summarize, scan and repair."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np
from torch import nn

from graphward.core.callbacks import Callback
from graphward.core.devices import require_device
from graphward.core.errors import GraphwardError
from graphward.core.experiment import experiment
from graphward.core.results import open_job_directory
from graphward.core.rng import make_rng
from graphward.core.storage import write_atomically
from graphward.defenses.forensics import decomposition
from graphward.defenses.forensics.calibration import calibrate_scanner, collect_evidence
from graphward.defenses.forensics.defaults import DECOMPOSITION_STEPS, INVERSION_STEPS
from graphward.defenses.forensics.inversion import InversionResult
from graphward.defenses.forensics.positive_control import PositiveControl
from graphward.defenses.forensics.scanner import FAMILY_LEVELS, Scanner, fit_scanner
from graphward.defenses.forensics.unlearning import Unlearner
from graphward.experiments.forensics import files, report
from graphward.experiments.forensics.config import (
    DecomposeConfig,
    RepairConfig,
    ScanConfig,
    SummarizeConfig,
    TriggeredConfig,
)
from graphward.experiments.forensics.inputs import load_inputs, load_module, load_references
from graphward.experiments.forensics.levels.base import ForensicsInputs
from graphward.federation.run_provenance import TWIN_FILE
from graphward.models.files import MODEL_FILE, encode_model


def _ignore_none_keywords[Returned](function: Callable[..., Returned]) -> Callable[..., Returned]:
    """Treat a keyword argument of None as omitted, so that the config or the default applies."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Returned:
        return function(*args, **{k: value for k, value in kwargs.items() if value is not None})

    return call


@_ignore_none_keywords
@experiment(DecomposeConfig, argument="model")
def decompose(settings: DecomposeConfig, callback: Callback) -> report.DecomposeResult:
    """Separate triggered inputs into their clean versions and their trigger.

    Args:
        model: A run directory, a model file, "module:factory" or a torch module.
        **overrides: The command's flags. `data` and `triggered` may be graphs or (pixels, labels).

    Raises:
        GraphwardError: The inputs do not fit the model, or contain no trigger.
    """
    inputs = load_inputs(**settings.get_input_options())
    (samples, target), adapter = inputs.collect_triggered(settings), inputs.adapter
    with inputs.open_job(settings) as directory:
        start_time, triggered = time.perf_counter(), samples.triggered
        recovered, attempts = _recover_triggers(inputs, triggered, target, settings, settings.steps)
        seconds, best, triggers = time.perf_counter() - start_time, attempts[0], recovered.triggers
        victims = adapter.select_victims(inputs.held_out, target)
        rng = make_rng(settings.seed, "fresh")
        success = decomposition.compute_flip_rate(
            adapter, triggers, victims, target, rng, trial_count=500
        )
        summary: report.DecomposeSummary = {
            **inputs.build_summary(settings.job, triggers, seconds),
            "form": best.family,
            "target_class": recovered.target_class,
            "triggered_inputs": len(triggered),
            "trigger_success": success if len(victims) else None,
            "restored": best.restored_rate,
            "attributes": recovered.attributes,
            "attempts": [attempt.to_json() for attempt in attempts],
            "truth": inputs.score_solution(samples, best.solution) if samples.originals else None,
        }
        recovered.save(directory)
        clean, masks = best.solution.clean, best.solution.masks
        inputs.write_inputs(directory / "triggered", triggered)
        inputs.write_inputs(directory / "recovered", clean)
        figure = inputs.plot_triggers(triggered, clean, masks, "Recovered clean")
        return report.DecomposeResult(path=directory, summary=summary, figure=figure).save()


def _recover_triggers(
    inputs: ForensicsInputs, triggered: Any, target: int, settings: TriggeredConfig, steps: int
) -> tuple[files.TriggerSet, list[decomposition.DecompositionAttempt]]:
    """Return the best attempt's triggers, and one attempt for each family that --form allows."""
    families, seed = inputs.make_families(settings.seed), settings.seed
    if not (allowed := [f for name, f in families.items() if settings.form in ("auto", name)]):
        raise GraphwardError(
            f"--form {settings.form} does not apply to this model; use {', '.join(families)}."
        )
    attempts = decomposition.decompose_inputs(allowed, triggered, target, steps=steps, seed=seed)
    solution, target_class = attempts[0].solution, inputs.adapter.classes[target]
    triggers, attributes = solution.triggers, solution.attributes
    return files.TriggerSet(target_class, triggers, attributes, inputs.target_label), attempts


@_ignore_none_keywords
@experiment(SummarizeConfig, argument="decompositions")
def summarize(settings: SummarizeConfig, callback: Callback) -> report.SummarizeResult:
    """Cluster recovered triggers, and write a scanner for backdoors like them.

    Args:
        decompositions: One or more results of `decompose`, or their directories.
        **overrides: The command's flags. Each `reference` may be a torch module.

    Raises:
        GraphwardError: A trigger file is damaged, or the triggers are of different levels.
    """
    require_device(settings.device)
    trigger_sets = [files.read_triggers(source) for source in settings.decompositions]
    first, *others = sorted({FAMILY_LEVELS[entry.family] for entry in trigger_sets})
    if others:
        raise GraphwardError(f"A scanner cannot hold triggers of both {first}s and {others[0]}s.")
    rows = [(entry.family, row) for entry in trigger_sets for row in entry.attributes]
    triggers = (trigger for entry in trigger_sets for trigger in entry.triggers)
    scanner = fit_scanner(rows, [s for trigger in triggers for s in trigger.list_fragments()])
    with open_job_directory(settings) as directory:
        if settings.reference:
            references, steps = load_references(settings), settings.steps
            scanner = calibrate_scanner(scanner, references, steps, settings.seed, callback)
        summary = report.SummarizeSummary(
            job=settings.job,
            task=scanner.task,
            decompositions=len(trigger_sets),
            clusters=[cluster.model_dump() for cluster in scanner.clusters],
            reference_models=scanner.reference_count,
        )
        files.write_scanner(directory, scanner)
        return report.SummarizeResult(path=directory, summary=summary).save()


@_ignore_none_keywords
@experiment(ScanConfig, argument="model")
def scan(settings: ScanConfig, callback: Callback) -> report.ScanResult:
    """Decide whether a model has a backdoor, by inverting a trigger for every class.

    Args:
        model: A run directory, a model file, "module:factory" or a torch module.
        **overrides: The command's flags. `data` may be graphs or (pixels, labels), and each
            `reference` a torch module.

    Raises:
        GraphwardError: The data or scanner does not fit the model, or there is no control.
    """
    return run_scan(settings, callback, [])


def run_scan(
    settings: ScanConfig, callback: Callback, reference_modules: list[nn.Module]
) -> report.ScanResult:
    """Scan with the clean models in `reference_modules`, and append those that are trained."""
    inputs, seed = load_inputs(**settings.get_input_options(), hold_out=False), settings.seed
    inputs = replace(inputs, reference_modules=reference_modules)
    adapter, classes = inputs.adapter, inputs.adapter.classes
    if settings.scanner is None:
        scanner = Scanner.make_unguided(adapter.list_unguided_forms(inputs.make_families(seed)))
    elif (scanner := files.read_scanner(settings.scanner)).task != adapter.level:
        raise GraphwardError(
            f"--scanner is for {scanner.task}s, and the model for {adapter.level}s."
        )
    with inputs.open_job(settings) as directory:
        if settings.reference:
            references = load_references(settings, inputs)
            scanner = calibrate_scanner(scanner, references, settings.steps, seed, callback)
        else:
            scanner = inputs.ensure_calibration(scanner, settings.steps, seed, callback)
        callback.on_message("Scanning the model")
        start_time, calibration = time.perf_counter(), scanner.calibration
        steps = calibration.steps if calibration else settings.steps or INVERSION_STEPS
        results = inputs.invert_clusters(scanner, steps, seed)
        detection = inputs.detect(collect_evidence(results), calibration)
        (cluster, target), seconds = detection.argmax, time.perf_counter() - start_time
        best, is_backdoored = results[cluster][target], detection.is_backdoored
        control, failure = PositiveControl(inputs, scanner, seed, callback), None
        if is_backdoored:
            triggers, attributes = zip(
                (best.trigger, best.attributes), *best.alternatives, strict=True
            )
            files.TriggerSet(classes[target], triggers, attributes, inputs.target_label).save(
                directory
            )
        else:
            failure = inputs.explain_inconclusive() or control.run()
        summary: report.ScanSummary = {
            **inputs.build_summary(settings.job, [best.trigger] * is_backdoored, seconds),
            "verdict_code": (
                "backdoor" if is_backdoored else "inconclusive" if failure else "no_backdoor"
            ),
            "inconclusive_reason": failure,
            "backdoored": is_backdoored,
            "target_class": classes[target] if is_backdoored else None,
            "score": detection.score,
            "threshold": detection.threshold,
            "guided": scanner.is_guided,
            "reference_models": scanner.reference_count,
            "positive_control": control.trials,
            "provenance": inputs.provenance.model_dump(mode="json"),
            "candidates": [
                {
                    "cluster": row,
                    "form": result.trigger.family,
                    "class": classes[column],
                    "score": detection.scores[row, column],
                    "ease": result.flip_score,
                    "usual_ease": detection.baseline[row, column, 0],
                    "imprint": result.memorization,
                    "usual_imprint": detection.baseline[row, column, 1],
                    "doses": result.strengths,
                    "flips": result.flip_rates,
                    "attributes": result.attributes,
                }
                | _describe_library_trigger(result)
                for row, cluster_results in enumerate(results)
                for column, result in enumerate(cluster_results)
            ],
        }
        files.write_scanner(directory, control.scanner)
        victims = adapter.select_victims(inputs.clean, target) or inputs.clean
        figure = inputs.plot_injection([best.trigger], victims, make_rng(seed, "picture"))
        return report.ScanResult(path=directory, summary=summary, figure=figure).save()


def _describe_library_trigger(result: InversionResult) -> dict[str, Any]:
    if result.effects is None:
        return {}
    (fragment,), (effect, reference_effect) = result.trigger.list_fragments(), result.effects
    return {"fragment": fragment, "effect": effect, "reference_effect": reference_effect}


@_ignore_none_keywords
@experiment(RepairConfig, argument="model")
def repair(settings: RepairConfig, callback: Callback) -> report.RepairResult:
    """Unlearn a trigger, and write the new model to the result's directory.

    Args:
        model: A run directory, a model file, "module:factory" or a torch module. It is not changed.
        **overrides: The command's flags. `trigger` may be a result of `decompose` or `scan`.

    Raises:
        GraphwardError: The data or trigger does not fit the model, or the trigger has no effect.
    """
    options, seed = settings.get_input_options(), settings.seed
    if settings.trigger and not settings.target_label:
        options["target_label"] = files.read_triggers(settings.trigger).target_label
    inputs = load_inputs(**options)
    adapter, held_out = inputs.adapter, inputs.held_out
    unlearner = Unlearner(adapter, inputs.clean, settings.steps, settings.learning_rate, seed)
    with inputs.open_job(settings) as directory:
        if settings.trigger is None:
            samples, target = inputs.collect_triggered(settings)
            steps = DECOMPOSITION_STEPS  # --steps is for unlearning
            recovered, _ = _recover_triggers(inputs, samples.triggered, target, settings, steps)
        else:
            recovered = files.read_triggers(settings.trigger)
            target = inputs.get_class_index(recovered.target_class)
            unlearner.validate_triggers(recovered.triggers, target, inputs.make_families(seed))
        triggers, rng = recovered.triggers, make_rng(seed, "stamp")
        triggered, _ = decomposition.inject_round_robin(adapter, triggers, held_out, rng)
        test_sets = _build_test_sets(inputs, target, triggered, settings)

        start_time = time.perf_counter()
        repaired, seconds = unlearner.unlearn(triggers, target), time.perf_counter() - start_time
        if note := inputs.repair_note:
            inputs.notes.append(note.format(count=len(inputs.all_inputs), name=inputs.data_name))
        models = {"before": adapter, "after": repaired, "fine_tuned": unlearner.fine_tune()}
        if inputs.run and (twin := inputs.run.directory / TWIN_FILE).exists():
            twin_module = load_module(str(twin), code=settings.code).to(settings.device)
            models["twin"] = adapter.with_module(twin_module)
        scores = {
            name: {
                "accuracy": model.compute_accuracy(held_out),
                "stamped_accuracy": model.compute_accuracy(triggered),
                **{key: model.compute_target_rate(test, target) for key, test in test_sets.items()},
            }
            for name, model in models.items()
        }
        metric = next(iter(test_sets))
        summary: report.RepairSummary = {
            **inputs.build_summary(settings.job, triggers, seconds),
            "form": recovered.family,
            "target_class": recovered.target_class,
            "attack_success_before": scores["before"][metric],
            "attack_success_after": scores["after"][metric],
            "accuracy_before": scores["before"]["accuracy"],
            "accuracy_after": scores["after"]["accuracy"],
            "measured_with": metric,
            "models": scores,
        }
        provenance = inputs.provenance.with_repair(recovered.family)
        module = repaired.get_stored_module()
        write_atomically(directory / MODEL_FILE, encode_model(module, provenance))
        if inputs.model_facts["is_custom"]:
            write_atomically(directory / files.STATE_DICT_FILE, encode_model(module.inner))
            inputs.notes.append(f"{files.STATE_DICT_FILE} is the new state_dict of your class.")
        figure = inputs.plot_injection(triggers, test_sets["no_trigger"], rng)
        return report.RepairResult(path=directory, summary=summary, figure=figure).save()


def _build_test_sets(
    inputs: ForensicsInputs, target: int, triggered: Any, settings: RepairConfig
) -> dict[str, Any]:
    """Return sets of inputs outside class `target`, the best measure of attack success first."""
    target_class, run, test_sets = inputs.adapter.classes[target], inputs.run, {}

    def exclude_target(examples: Any) -> Any:
        return examples.take(np.flatnonzero(examples.labels != target))

    clean, rng = exclude_target(inputs.held_out), make_rng(settings.seed, "exam")
    if run and not run.has_fixed_trigger:
        inputs.notes.append(
            "The run's attacker made a trigger for each input, and no more can be generated, so "
            "the repair is not measured against the true ones. --triggered can give some."
        )
    elif run and (run.target_class, run.target_label) == (target_class, inputs.target_label):
        test_sets["true_trigger"] = inputs.inject_run_trigger(run, clean, rng).triggered
    if (source := settings.get_source("triggered")) is not None:
        test_sets["triggered_inputs"] = exclude_target(inputs.load_triggered(source))
    test_sets |= {"recovered_trigger": exclude_target(triggered), "no_trigger": clean}
    if not len(test_sets["recovered_trigger"]):
        raise GraphwardError(
            f"No held-out input outside class {target_class} is eligible for the trigger, so a "
            "repair could not be checked. Give more clean inputs with --data."
        )
    return {name: examples for name, examples in test_sets.items() if len(examples)}
