"""`graphward forensics demo`."""

from functools import partial
from pathlib import Path
from typing import Any

from graphward.attacks.registry import NO_ATTACK
from graphward.core.callbacks import Callback
from graphward.core.devices import require_device
from graphward.core.experiment import experiment
from graphward.core.results import create_run_directory
from graphward.core.storage import lock_directory, require_empty_directory
from graphward.experiments.forensics.commands import decompose, repair, scan, summarize
from graphward.experiments.forensics.config import DemoConfig
from graphward.experiments.forensics.model_zoo import zoo
from graphward.experiments.forensics.report import DemoResult, DemoSummary
from graphward.federation.run_provenance import TWIN_FILE

_ZOO_SETTINGS: dict[str, dict[str, Any]] = {
    "graphs": {"data": "synthetic", "attacks": "dba", "depth": 2, "epochs": 25},
    "images": {"data": "shapes", "attacks": "patch", "epochs": 5},
}


@experiment(DemoConfig, argument="out")
def demo(settings: DemoConfig, callback: Callback) -> DemoResult:
    """Decompose, summarize, scan and repair, on generated graphs and images.

    Args:
        out: A new or empty directory; by default, a new one under runs/.
        **overrides: `seed` and `device`.

    Raises:
        GraphwardError: `out` is not empty, or `device` does not exist.
    """
    require_device(settings.device)
    out = Path(settings.out or create_run_directory("forensics-demo")).expanduser()
    require_empty_directory(out)
    with lock_directory(out):
        graphs, images = (_run_steps(out / name, settings, callback) for name in _ZOO_SETTINGS)
        summary = DemoSummary(job=settings.job, graphs=graphs, images=images)
        return DemoResult(path=out, summary=summary).save()


def _run_steps(out: Path, settings: DemoConfig, callback: Callback) -> dict[str, Any]:
    seed, device = settings.seed, settings.device
    options = _ZOO_SETTINGS[out.name] | {"device": device}
    callback.on_message(f"Training models on {out.name}")
    attacked = zoo(**options, models=2, seed=2 * seed, out=out / "attacked")
    clean = zoo(**options | {"attacks": NO_ATTACK}, models=6, seed=2 * seed + 1, out=out / "clean")
    first, second = (attacked.path / row["folder"] for row in attacked.summary["members"])
    callback.on_message(f"Investigating the models of {out.name}")
    trigger = decompose(first, device=device, out=out / "decompose")
    scanner = summarize(trigger, reference=clean, device=device, out=out / "summarize")
    run_scan = partial(scan, scanner=scanner, device=device)
    return {
        "decompose": trigger.summary,
        "summarize": scanner.summary,
        "scan": run_scan(second, out=out / "scan").summary,
        "scan-twin": run_scan(second / TWIN_FILE, out=out / "scan-twin").summary,
        "repair": repair(first, trigger=trigger, device=device, out=out / "repair").summary,
    }
