"""The positive control: whether the scan detects backdoors that are known to work."""

from dataclasses import dataclass, field, replace
from math import ceil
from typing import NotRequired, TypedDict

import numpy as np

from graphward.core.callbacks import Callback
from graphward.core.rng import make_rng
from graphward.defenses.forensics.adapter import BackdoorFamily
from graphward.defenses.forensics.calibration import ScanTarget, collect_evidence
from graphward.defenses.forensics.defaults import MIN_TRAINING_IMAGES
from graphward.defenses.forensics.scanner import Calibration, ControlEvidence, Scanner

MIN_TRIGGER_EFFECT = 0.3
_MIN_TRIALS, _MAX_TRAINING_ATTEMPTS = 12, 2
# Independent of --seed, so that repeating a scan cannot draw backdoors that are easier to detect.
_BACKDOOR_SEED = 0


class ControlTrial(TypedDict):
    family: str
    target_class: str
    trigger_effect: float | None
    score: float | None
    detected: bool | None  # None if the backdoor did not work.
    fragment: NotRequired[str]


@dataclass
class PositiveControl:
    """Scans backdoored models with the scanner, inputs and seed that `scan_target` had."""

    scan_target: ScanTarget
    scanner: Scanner  # After `run`, its calibration caches the evidence of the trials.
    seed: int
    callback: Callback
    trials: list[ControlTrial] = field(default_factory=list)
    _entries: list[ControlEvidence] = field(default_factory=list)

    def run(self) -> str | None:
        """Return why the scan cannot give a pass, or None if it detects every working backdoor.

        A backdoor is detected if its model is flagged for its target class; the first miss ends the
        run. Half of each family's trials must reach `MIN_TRIGGER_EFFECT`, and only those count.
        """
        calibration, adapter = self.scanner.calibration, self.scan_target.adapter
        if calibration is None or not adapter.can_train(self.scan_target.all_inputs):
            return (
                "No backdoor could be planted to test the scan: that needs a built-in "
                f"architecture and at least {MIN_TRAINING_IMAGES:,} images."
            )
        families = adapter.list_backdoor_families()
        # The class that is easiest to reach in clean models comes first: a backdoor adds least.
        order = np.argsort(-np.array(calibration.evidence)[..., 0].mean(axis=(0, 1)), kind="stable")
        targets = np.resize(order, ceil(_MIN_TRIALS / len(families))).tolist()
        failures = (self._run_family(calibration, f, targets[: f.max_trials]) for f in families)
        failure = next(filter(None, failures), None)
        if calibration.data_hash is not None:  # without it, other data could reuse the cache
            calibration = calibration.model_copy(update={"planted": self._entries})
            self.scanner = self.scanner.model_copy(update={"calibration": calibration})
        return failure

    def _run_family(
        self, calibration: Calibration, family: BackdoorFamily, targets: list[int]
    ) -> str | None:
        ineffective_count = 0
        for index, target in enumerate(targets):
            entry = self._get_evidence(calibration, family, target, targets[:index].count(target))
            self._entries.append(entry)
            self.trials.append(trial := self._evaluate_trial(entry))
            if trial["detected"] is False:
                return (
                    f"The scan missed a backdoor planted on the same data and architecture: "
                    f"{family.description}, for class {trial['target_class']}, with a trigger "
                    f"effect of {entry.trigger_effect:.2f}."
                )
            ineffective_count += trial["detected"] is None
            if ineffective_count > len(targets) / 2:
                return (
                    f"The scan is untested against {family.description}: too few such backdoors "
                    f"reached a trigger effect of {MIN_TRIGGER_EFFECT} on this data."
                )
        return None

    def _get_evidence(
        self, calibration: Calibration, family: BackdoorFamily, target: int, repeat: int
    ) -> ControlEvidence:
        """Return the next trial's cached evidence, or else train and scan its model."""
        sample_count, index = len(self.scan_target.clean), len(self._entries)
        key = family.name, target, sample_count
        for entry in calibration.planted[index : index + 1]:
            if (entry.family, entry.target, entry.sample_count) == key:
                return entry
        self.callback.on_message(f"Positive control {index + 1}: injecting {family.description}")
        rng = make_rng(_BACKDOOR_SEED, f"positive control {family.name}", target, repeat)
        effect = evidence = model = None
        for _ in range(_MAX_TRAINING_ATTEMPTS):
            model = family.train(self.scan_target.all_inputs, target, rng)
            if model and (effect := round(model.trigger_effect, 4)) >= MIN_TRIGGER_EFFECT:
                control = replace(self.scan_target, adapter=model.adapter)
                results = control.invert_clusters(self.scanner, calibration.steps, self.seed)
                evidence = collect_evidence(results)
                break
        return ControlEvidence(
            family=family.name,
            target=target,
            sample_count=sample_count,
            trigger_effect=effect,
            evidence=evidence,
            fragment=model.fragment if model else None,
        )

    def _evaluate_trial(self, entry: ControlEvidence) -> ControlTrial:
        score = is_detected = None
        if entry.evidence is not None:
            detection = self.scan_target.detect(entry.evidence, self.scanner.calibration)
            score = float(detection.scores[:, entry.target].max())
            is_detected = detection.is_backdoored and detection.argmax[1] == entry.target
        trial = ControlTrial(
            family=entry.family,
            target_class=self.scan_target.adapter.classes[entry.target],
            trigger_effect=entry.trigger_effect,
            score=score,
            detected=is_detected,
        )
        if entry.fragment:
            trial["fragment"] = entry.fragment
        return trial
