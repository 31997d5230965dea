"""Progress on standard error: bars in a terminal, and a few lines otherwise."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from rich import progress
from rich.console import Console

from graphward.cli.output import escape_control_characters
from graphward.core.callbacks import Callback
from graphward.reporting.metrics import format_metric, get_inline_label

_FEDERATION_LABELS = {
    "model": "This run",
    "twin": "Clean twin",
    "local": "Clients alone",
    "all": "All runs",
}
_HARDENING_LABELS = {
    "hardening": "Hardening",
    "hardening model": "Hardening",
    "hardening twin": "Hardening the twin",
}
_PRIMARY_METRICS = ("accuracy", "rmse", "roc_auc")  # classes also have a ROC-AUC, so it is last
_LINES_PER_LOOP = 5


class TerminalCallback(Callback):
    """Shows one bar for each loop while it is entered as a context manager.

    Without a terminal, it prints five lines for a loop, or one for each step if `log_every_step`.
    """

    def __init__(self, *, log_every_step: bool = False) -> None:
        self._log_every_step = log_every_step
        self._console = Console(stderr=True, markup=False, highlight=False)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=16),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[metrics]}"),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._stage = self._bars.add_task("", total=None, visible=False, metrics="")
        self._tasks: dict[str, progress.TaskID] = {}

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def on_stage(self, description: str) -> None:
        is_visible = bool(description) and not self._tasks
        self._bars.update(self._stage, description=description, visible=is_visible)

    def on_message(self, text: str) -> None:
        self._console.print(escape_control_characters(text), soft_wrap=True)

    def on_progress(
        self, name: str, completed: int, total: int, metrics: Mapping[str, float]
    ) -> None:
        label, text = (
            (_FEDERATION_LABELS | _HARDENING_LABELS).get(name, name),
            _format_metrics(metrics),
        )
        if name not in self._tasks:
            self._bars.update(self._stage, visible=False)
            self._tasks[name] = self._bars.add_task(label, total=total, metrics="")
        self._bars.update(self._tasks[name], completed=completed, metrics=text)
        is_due = _LINES_PER_LOOP * completed // total > _LINES_PER_LOOP * (completed - 1) // total
        if self._bars.disable and (is_due or self._log_every_step):
            unit = "round" if name in _FEDERATION_LABELS else "step"
            self.on_message(f"{label}: {unit} {completed} of {total}" + (text and f", {text}"))

    def track[Item](self, items: Sequence[Item], description: str) -> Iterator[Item]:
        if self._bars.disable:
            self.on_message(description)
        task = self._bars.add_task(description, total=len(items), metrics="")
        try:
            for item in items:
                yield item
                self._bars.advance(task)
        finally:
            self._bars.remove_task(task)


def _format_metrics(metrics: Mapping[str, float]) -> str:
    labels = {"attack_success": "attack success"}
    if name := next((name for name in _PRIMARY_METRICS if name in metrics), None):
        labels = {name: get_inline_label(name), f"validation_{name}": "validation"} | labels
    texts = [f"{labels[k]} {format_metric(k, metrics[k], 2)}" for k in labels if k in metrics]
    if dropped_count := metrics.get("dropped"):
        texts.append(f"{dropped_count:.0f} dropped")
    return ", ".join(texts)
