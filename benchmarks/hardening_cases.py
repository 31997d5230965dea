"""Train, harden and score the federations of the hardening benchmark.

The figures equal those of `simulate --harden`. Unlike it, this trains and hardens each clean twin
once for all triggers, and measures CPU time.
"""

import os
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from graphward import simulate
from graphward.core.callbacks import Callback
from graphward.core.config_file import load_config
from graphward.core.results import read_json, write_json
from graphward.core.storage import write_atomically
from graphward.defenses.hardening.distillation import harden_model
from graphward.federation.config import Settings
from graphward.federation.hardening import count_training_samples
from graphward.federation.result import Run, load_run
from graphward.federation.runner import Federation
from graphward.federation.setup import FederationSetup, build_federation
from graphward.models.files import encode_model, load_model
from graphward.server.evaluation import EvaluationSets

NARROW = {"width": 32, "learning_rate": 0.001}
DATASETS: dict[str, dict[str, Any]] = {
    "NCI1": {"data": "tu/NCI1.zip", "rounds": 60, **NARROW},
    "BACE": {"data": "molecules/bace.csv", "model": "gine", "width": 32},
    "PROTEINS_full": {"data": "tu/PROTEINS_full.zip", "rounds": 50, "batch_size": 32, **NARROW},
    "TRIANGLES": {
        "data": "tu/TRIANGLES.zip",
        "subset": 2000,
        "rounds": 50,
        "batch_size": 64,
        "readout": "mean",
        "width": 32,
        "learning_rate": 0.002,
    },
    "Tox21": {
        "data": "molecules/tox21.csv",
        "label": "all",
        "subset": 2500,
        "model": "gine",
        "width": 32,
    },
    "Cora": {"data": "planetoid/ind.cora.x"},
    "Citeseer": {"data": "planetoid/ind.citeseer.x"},
}
NODE_DATASETS = ("Cora", "Citeseer")
ATTACK_SETTINGS: dict[str, dict[str, Any]] = {
    "NCI1": {"target_class": "1"},
    "PROTEINS_full": {"target_class": "2"},
    "TRIANGLES": {"trigger_size": 6},
    "Tox21": {"target_label": "SR-MMP"},
}
TRIGGERS: dict[str, dict[str, Any]] = {
    "structure": {"trigger_kind": "subgraph"},
    "features": {"trigger_kind": "subgraph", "trigger_features": True},
    "fragment": {"trigger_kind": "fragment"},
    "nodes": {},
    "label": {},  # anti-hardening chooses its trigger
    "label, class 0": {"target_class": "0"},
}
TIME_FILE, SCORES_FILE, STUDENT_FILE = "cpu_seconds.json", "scores.json", "student.safetensors"


@dataclass(frozen=True)
class Case:
    dataset: str
    split: str = "iid"
    attack: str = "none"
    trigger: str = "structure"

    @property
    def twin(self) -> Case:
        """The same federation with no poison. All attacks on it share this one run."""
        return Case(self.dataset, self.split)

    def get_directory(self, root: Path, seed: int) -> Path:
        return root / f"{self.dataset}-{self.split}-{self.attack}-{self.trigger}" / str(seed)

    def get_settings(self) -> dict[str, Any]:
        settings = DATASETS[self.dataset] | {"split": self.split, "attack": self.attack}
        settings["data"] = str(Path(os.environ["GRAPHWARD_DATA"], settings["data"]))
        if self == self.twin:
            return settings
        attack_settings = ATTACK_SETTINGS.get(self.dataset, {}) | TRIGGERS[self.trigger]
        return settings | attack_settings | {"twin": False}


class _RoundTimer(Callback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_progress(self, *_: Any) -> None:
        self.times.append(time.process_time())


def train_federation(case: Case, seed: int, root: Path) -> None:
    """Train unless the run exists, and store the CPU time of its rounds."""
    directory, timer = case.get_directory(root, seed), _RoundTimer()
    if (directory / TIME_FILE).exists():
        return
    start_scoring = Federation._start_scoring

    def score_last_rounds(self: Federation, weights: Any) -> Any:
        """Scoring each round would take a third of a node federation's time."""
        is_early = len(self.records) < self._settings.rounds - 2
        return dict if is_early and case.dataset in NODE_DATASETS else start_scoring(self, weights)

    with (
        patch.object(Run, "render_report", lambda _: ""),  # would take a fifth of the time
        patch.object(Federation, "_start_scoring", score_last_rounds),
    ):
        simulate(
            **case.get_settings(),
            seed=seed,
            runtime="local",
            workers=1,
            out=directory,
            callback=timer,
        )
    # The first round, which loads the kernels, counts as one of average length.
    round_count = len(timer.times)
    seconds = (timer.times[-1] - timer.times[0]) * round_count / (round_count - 1)
    write_json(directory / TIME_FILE, {"seconds": seconds})


def harden_run(setup: FederationSetup[Settings], directory: Path) -> None:
    """Harden the model in `directory` unless that was done, and store the CPU time."""
    if (directory / STUDENT_FILE).exists():
        return
    teacher, data = load_model(directory / "model.safetensors"), setup.hardening_data
    assert data is not None
    sample_count, start_time = count_training_samples(setup, data), time.process_time()
    result = harden_model(
        teacher, data.clean, seed=setup.settings.seed, teacher_sample_count=sample_count
    )
    times = {"hardening_seconds": time.process_time() - start_time}
    write_json(directory / TIME_FILE, read_json(directory / TIME_FILE) | times)
    write_atomically(directory / STUDENT_FILE, encode_model(result.model))


def measure_case(case: Case, seed: int, root: Path) -> None:
    """Store the scores of the attacked model and of its twin, before and after hardening."""
    directories = {"model": case.get_directory(root, seed)}
    directories["twin"] = case.twin.get_directory(root, seed)
    if (path := directories["model"] / SCORES_FILE).exists():
        return
    for entry in (case.twin, case):
        train_federation(entry, seed, root)
    values = case.get_settings() | {"seed": seed, "harden": True}
    setup, run = build_federation(load_config(Settings, None, values)), load_run(path.parent)
    sets, scores = setup.evaluation_sets, {}
    if setup.adaptive_parts:
        backdoor = replace(setup.backdoor, parts=run.triggers)
        sets = EvaluationSets.from_backdoor(sets.clean, backdoor, seed)
    for name, directory in directories.items():
        harden_run(setup, directory)
        for key, file in (name, "model.safetensors"), (f"hardened_{name}", STUDENT_FILE):
            model = load_model(directory / file)
            objective, outputs = model.spec.objective, model.logits(sets.triggered["attack"])
            metrics = sets.compute_scores(objective, model.logits(sets.clean), {"attack": outputs})
            scores[key] = metrics | {"performance": metrics[objective.primary_metric]}
    if abs(scores["model"]["attack_success"] - run.summary["attack_success"]) > 1e-9:
        raise ValueError(f"The scored trigger of {case}, seed {seed}, is not that of its run.")
    write_json(path, scores | {"times": read_json(path.with_name(TIME_FILE))})
