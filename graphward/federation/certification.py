"""Certified accuracy against trigger size: its summary entries and its figure."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from graphward.attacks.backdoor.triggers import Trigger
from graphward.data.graphs import Graphs
from graphward.defenses.certified import compute_certified_accuracy
from graphward.models.files import load_model
from graphward.models.voting import VotingClassifier
from graphward.reporting.page import encode_figure
from graphward.reporting.plots import ATTACKED_COLOR, TWIN_COLOR, style_axes

if TYPE_CHECKING:
    from graphward.federation.config import RunConfig
    from graphward.federation.setup import FederationSetup


def compute_certified_curve(model: VotingClassifier, graphs: Graphs) -> list[float]:
    """Entry k is for triggers of k nodes. The last is 0, since half the votes can tie any vote."""
    max_size = model.parts // 2 + 1
    return compute_certified_accuracy(model.count_votes(graphs), graphs.labels, max_size).tolist()


def get_certified_accuracy(curve: Sequence[float], trigger_size: int) -> float:
    return curve[min(trigger_size, len(curve) - 1)]


def is_certifiable(triggers: Sequence[Trigger]) -> bool:
    """Return whether a certificate covers `triggers`. It does not cover a fragment's new atoms."""
    return not any(trigger.smiles for trigger in triggers)


def summarize_certificate(setup: FederationSetup[RunConfig], directory: Path) -> dict[str, Any]:
    """Return the summary entries of the final model if it votes, or else none."""
    spec, test = setup.training_config.model, setup.evaluation_sets.clean
    if not spec.parts:
        return {}

    def compute_curve(name: str) -> list[float] | None:
        if not (path := directory / f"{name}.safetensors").exists():
            return None
        model: Any = load_model(path, setup.settings.model if spec.custom else None)
        return compute_certified_curve(model.to(setup.settings.device), cast(Graphs, test))

    curve, triggers = compute_curve("model") or [], setup.backdoor.parts
    size = sum(part.size for part in triggers) if is_certifiable(triggers) else 0
    return {
        "certified_accuracy": get_certified_accuracy(curve, size) if size else None,
        "certificate": {
            "parts": spec.parts,
            "trigger_nodes": size,
            "accuracy_by_size": curve,
            "twin_accuracy_by_size": compute_curve("twin"),
            "majority_class_rate": float(np.bincount(test.labels).max() / len(test)),
        },
    }


def plot_certificate_curves(certificate: Mapping[str, Any], label: str = "This model") -> str:
    figure = Figure(figsize=(10, 3.2))
    figure.subplots_adjust(0.05, 0.16, 0.99, 0.9)
    axes = figure.subplots()
    if twin := certificate.get("twin_accuracy_by_size"):
        axes.plot(twin, "--", color=TWIN_COLOR, label="Clean twin")
    axes.plot(certificate["accuracy_by_size"], "o-", color=ATTACKED_COLOR, ms=3, label=label)
    baseline = certificate["majority_class_rate"]
    axes.axhline(baseline, color="grey", linestyle=":", label="Always the commonest class")
    style_axes(axes, "Certified accuracy")
    axes.set_xlabel("Nodes in the trigger")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False, loc="lower left")
    return encode_figure(figure)
