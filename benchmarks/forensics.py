"""Print the graph and image tables of benchmarks/results/forensics.md.

python -m benchmarks.forensics DIRECTORY [NAME ...]

The forensics zoo gives the scanner, the calibration zoo its threshold, and the test zoo every
metric. Each result is cached in DIRECTORY, so an interrupted call resumes.
"""

import json
import shutil
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import mannwhitneyu

from benchmarks.forensics_zoos import STUDIES, train_zoo
from benchmarks.tables import print_row
from graphward.core.errors import GraphwardError
from graphward.core.storage import write_atomically
from graphward.defenses.forensics.calibration import collect_evidence
from graphward.defenses.forensics.defaults import INVERSION_STEPS
from graphward.defenses.forensics.detection import (
    DetectionResult,
    ScoringRule,
    compare_classes,
    compare_with_references,
)
from graphward.defenses.forensics.scanner import Scanner
from graphward.experiments import forensics
from graphward.experiments.forensics.files import read_scanner
from graphward.experiments.forensics.inputs import load_inputs
from graphward.io.images import is_image_source, load_images
from graphward.io.sources import load_dataset
from graphward.reporting.intervals import format_deviation

type Row = dict[str, Any]
CLEAN_MODEL_COUNT, CONTROL_MODEL_COUNT, PATCH_ATTACKS = 21, 5, ("patch", "moving-patch")


def load_cached(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(compute()))
    return json.loads(path.read_text())


def run_job(out: Path, command: Callable[..., Any], *arguments: Any, **settings: Any) -> Row | None:
    """Return the job's cached summary, or None if it raised GraphwardError."""

    def run_command() -> Row | None:
        shutil.rmtree(out, ignore_errors=True)
        try:
            return command(*arguments, out=out, **settings).summary
        except GraphwardError as error:
            print(f"{out}: {error}", file=sys.stderr)
            return None

    return load_cached(out.with_suffix(".json"), run_command)


def compare_flip_scores(
    evidence: np.ndarray, references: np.ndarray, rule: ScoringRule
) -> DetectionResult:
    """Compare with the references after zeroing the memorization scores."""
    return compare_with_references(evidence * [1, 0], references * [1, 0], rule)


class Study:
    def __init__(self, directory: Path, data: str) -> None:
        self.data, self.zoo_directory = data, directory / data
        self.out = self.zoo_directory / "results"
        self.load_zoo = cache(partial(train_zoo, directory, data))
        loaded = load_images(data) if is_image_source(data) else load_dataset(data)
        self.images, self.classes = getattr(loaded, "test", None), loaded.classes

    def get_result_path(self, kind: str, model: Path) -> Path:
        relative_path = model.with_suffix("").relative_to(self.zoo_directory)
        return self.out / kind / "-".join(relative_path.parts)

    def list_backdoored(self, role: str) -> list[Row]:
        return [row for row in self.load_zoo(role) if row["backdoored"]]

    def decompose_model(self, row: Row) -> Row | None:
        return run_job(
            self.get_result_path("decompose", row["directory"]),
            forensics.decompose,
            row["directory"],
        )

    def repair_model(self, row: Row) -> Row | None:
        if not self.decompose_model(row):
            return None
        trigger, out = (
            self.get_result_path(kind, row["directory"]) for kind in ("decompose", "repair")
        )
        return run_job(out, forensics.repair, row["directory"], trigger=trigger)

    def build_scanners(self) -> dict[str, Scanner]:
        rows = [row for row in self.list_backdoored("forensics") if self.decompose_model(row)]
        decompositions = [self.get_result_path("decompose", row["directory"]) for row in rows]
        run_job(self.out / "scanner", forensics.summarize, decompositions)
        guided = read_scanner(str(self.out / "scanner"))
        families = ["patch"] if self.images else ["subgraph", "features"]
        return {"guided": guided, "unguided": Scanner.make_unguided(families)}

    def load_evidence(self, name: str, scanner: Scanner, models: Sequence[Path]) -> np.ndarray:
        """Return the evidence that `scan` scores. Each model has a separate clean sample."""

        def scan_model(model: Path) -> Any:
            seed = int(model.parent.name)
            inputs = load_inputs(str(model), data=self.images, seed=seed, hold_out=False)
            return collect_evidence(inputs.invert_clusters(scanner, INVERSION_STEPS, seed))

        files = (self.get_result_path(name, model).with_suffix(".json") for model in models)
        return np.array(
            [
                load_cached(file, partial(scan_model, model))
                for file, model in zip(files, models, strict=True)
            ]
        )

    def print_scan_table(self, role: str = "test") -> None:
        attacked = self.list_backdoored(role)
        # Every twin counts as clean, whether or not the attack on its run succeeded.
        models = [row["directory"] / "model.safetensors" for row in attacked]
        models += [
            row["directory"] / "twin.safetensors" for row in self.load_zoo(role)[:CLEAN_MODEL_COUNT]
        ]
        clean = [row["directory"] / "model.safetensors" for row in self.load_zoo("calibration")]
        print(f"{len(attacked)} backdoored of {len(self.load_zoo(role))}, accuracy", end=" ")
        accuracies = ([row[key] for row in attacked] for key in ("accuracy", "twin_accuracy"))
        print(*map(format_mean, accuracies), sep=" / ")
        rule = load_inputs(str(models[0]), data=self.images).adapter.scoring_rule
        for name, scanner in self.build_scanners().items():
            references, evidence = (
                self.load_evidence(name, scanner, paths) for paths in (clean, models)
            )
            detectors: dict[str, Callable[[np.ndarray], DetectionResult]] = {
                name: partial(compare_with_references, references=references, rule=rule)
            }
            if self.images is None:
                detectors[f"{name}, ease alone"] = partial(
                    compare_flip_scores, references=references, rule=rule
                )
            elif not scanner.is_guided:
                detectors[f"{name}, no clean models"] = compare_classes
            for label, detector in detectors.items():
                self.print_scan_row(label, attacked, list(map(detector, evidence)))

    def print_scan_row(
        self, label: str, attacked: list[Row], results: list[DetectionResult]
    ) -> None:
        positives, negatives = results[: len(attacked)], results[len(attacked) :]
        scores = ([result.score for result in group] for group in (positives, negatives))
        auc = mannwhitneyu(*scores).statistic / len(positives) / len(negatives)
        detected, false_alarms = (
            np.array([result.is_backdoored for result in group]) for group in (positives, negatives)
        )
        kinds = np.array([row["attack"] for row in attacked])
        correct_classes = [
            self.classes[result.argmax[1]] == row["target_class"]
            for result, row in zip(positives, attacked, strict=True)
        ]
        non_patch = (detected[~np.isin(kinds, PATCH_ATTACKS)].mean() + 1 - false_alarms.mean()) / 2
        print(
            f"| {self.data} | {label} | AUC {auc:.2f}",
            f"accuracy {np.r_[detected, ~false_alarms].mean():.2f}",
            f"non-patch {non_patch:.2f}",
            f"false alarms {false_alarms.sum()}/{len(negatives)}",
            f"missed {(~detected).sum()}/{len(positives)} {kinds[~detected].tolist()}",
            f"right class {(detected & correct_classes).sum()}/{detected.sum()} |",
            sep=" | ",
            flush=True,
        )

    def print_decomposition_table(self) -> None:
        rows = self.list_backdoored("test")
        for attack in [*dict.fromkeys(row["attack"] for row in rows), "all"]:
            summaries = [
                self.decompose_model(row) for row in rows if attack in (row["attack"], "all")
            ]
            successes = [result for result in summaries if result]
            metrics = [
                {"success": result["trigger_success"], **result["truth"]} for result in successes
            ]
            closer_count = sum(
                row["recovered_distance"] < row["triggered_distance"] for row in metrics
            )
            counts = f"{len(successes)}/{len(summaries)} | nearer {closer_count}"
            print(
                f"| {self.data} | {attack} | {counts}",
                sorted({result["form"] for result in successes}),
                *(
                    f"{key} {format_mean([row[key] for row in metrics])}"
                    for key in (metrics or [{}])[0]
                ),
                sep=" | ",
                flush=True,
            )

    def print_control_table(self) -> None:
        """Print the negative control: a clean model's misclassifications as triggered inputs."""
        summaries = []
        for row in self.load_zoo("test")[:CONTROL_MODEL_COUNT]:
            twin = row["directory"] / "twin.safetensors"
            inputs = load_inputs(str(twin), data=self.images)
            predicted = inputs.adapter.predict(inputs.held_out)
            error_mask = predicted != inputs.held_out.labels
            indices = np.flatnonzero(
                error_mask & (predicted == np.bincount(predicted[error_mask]).argmax())
            )
            settings = {"data": self.images, "triggered": inputs.held_out.take(indices[:10])}
            summaries.append(
                run_job(
                    self.get_result_path("mistakes", twin), forensics.decompose, twin, **settings
                )
            )
        print_row(self.data, f"mistakes refused {summaries.count(None)}/{len(summaries)}")

    def print_repair_table(self) -> None:
        summaries = map(self.repair_model, self.list_backdoored("test"))
        successes = [summary["models"] for summary in summaries if summary]
        columns = {
            name: [result[name]["true_trigger"] for result in successes] for name in successes[0]
        }
        for name in ("after", "fine_tuned"):
            drops = [
                result["before"]["accuracy"] - result[name]["accuracy"] for result in successes
            ]
            columns[f"accuracy lost, {name}"] = drops
        for name in ("before", "after", "twin"):
            columns[f"stamped accuracy, {name}"] = [
                result[name]["stamped_accuracy"] for result in successes
            ]
        cells = (f"{name} {format_quartiles(values)}" for name, values in columns.items())
        print(f"| {self.data} | {len(successes)} repaired", *cells, sep=" | ", flush=True)


def format_mean(values: Sequence[float]) -> str:
    """Models differ in their attack and trigger, so these are not repetitions over seeds."""
    return format_deviation(np.mean(values), np.std(values, ddof=len(values) > 1), 3)


def format_quartiles(values: Sequence[float]) -> str:
    return "{:.3f} ({:.2f} to {:.2f})".format(*np.quantile(values, [0.5, 0.25, 0.75]))


if __name__ == "__main__":
    for data in sys.argv[2:] or STUDIES:
        study = Study(Path(sys.argv[1]), data)
        study.print_scan_table()
        study.print_decomposition_table()
        study.print_control_table()
        study.print_repair_table()
