"""Figures of federations. A figure that shows a user's text disables math parsing."""

from collections.abc import Collection, Mapping, Sequence
from io import BytesIO
from itertools import product
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from graphward.reporting.intervals import compute_margin
from graphward.reporting.metrics import METRIC_LABELS, has_units

ATTACKED_COLOR, TWIN_COLOR = "#c2410c", "#1d6fb8"
_UNSAMPLED_COLOR = "#d4d4d4"
_FEDERATION_SERIES = (
    ("twin_", "--", TWIN_COLOR, "Clean twin"),
    ("", "-", ATTACKED_COLOR, "This run"),
)
type Columns = Mapping[str, Sequence[float | None]]


def style_axes(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.set_axisbelow(True)
    axes.set_ylim(-0.02, 1.02)


def plot_round_curves(
    rounds: Columns,
    panels: Mapping[str, Sequence[str]],
    selected_rounds: Mapping[str, int],
    local_baseline: float | None = None,
) -> Figure:
    """Plot the columns of each panel, by its title, beside the twin's.

    `selected_rounds` has the round to mark for the column prefixes "" and "twin_".
    `local_baseline` is a level in the first panel.
    """
    row_count, column_count = (len(panels) + 1) // 2, min(2, len(panels))
    figure = Figure(figsize=(10, 3.1 * row_count))
    bottom, top = 0.16 / row_count, 1 - 0.1 / row_count
    figure.subplots_adjust(0.06, bottom, 0.99, top, wspace=0.17, hspace=0.36)
    x = np.array(rounds["round"], float)
    marker = "o" if len(x) < 4 else ""
    for index, (title, names) in enumerate(panels.items()):
        axes, width = (
            figure.add_subplot(row_count, column_count, index + 1),
            1.5 if len(names) == 1 else 1,
        )
        for (prefix, style, color, label), name in product(_FEDERATION_SERIES, names):
            if prefix + name in rounds:
                y = np.array(rounds[prefix + name], float)
                axes.plot(x, y, marker + style, color=color, label=label, linewidth=width)
                if selected := selected_rounds.get(prefix):
                    axes.plot(selected, y[selected - 1], "D", color=color, markersize=5)
        if not index and local_baseline is not None:
            axes.axhline(local_baseline, color="grey", linestyle=":", label="Mean client alone")
        if not index and axes.lines:
            axes.legend(frameon=False, loc="best")
        style_axes(axes, title)
        _scale_axes(axes, names[0])
        axes.set_xlabel("Round")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return figure


def _scale_axes(axes: Axes, column: str) -> None:
    """Fit the y axis to a metric that has units, and include 0. Rates keep their fixed range."""
    if has_units(column):
        axes.update_datalim([(1, 0)], updatex=False)
        axes.autoscale(axis="y")


def plot_effect_decay(
    rounds: Columns, stop_round: int, half_effect: float | None, lifetime: int | None
) -> Figure:
    """Plot the trigger effect, with the attack's end and the level that defines `lifetime`."""
    figure = Figure(figsize=(10, 3.2))
    figure.subplots_adjust(0.06, 0.16, 0.99, 0.9)
    axes, x = figure.subplots(), np.array(rounds["round"], float)
    for prefix, style, color, label in _FEDERATION_SERIES:
        if (column := f"{prefix}trigger_effect") in rounds:
            axes.plot(x, np.array(rounds[column], float), style, color=color, label=label)
    axes.axvspan(stop_round, x[-1], color="grey", alpha=0.12, lw=0, label="After the attack")
    if half_effect is not None:
        axes.hlines(half_effect, stop_round, x[-1], "black", ":", label="Half the effect")
        if lifetime:
            axes.plot(stop_round + lifetime, half_effect, "D", color="black", markersize=5)
    lowest = axes.get_ylim()[0]
    style_axes(axes, "Trigger effect, global trigger")
    axes.set(xlabel="Round", ylim=(min(-0.02, lowest), 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 0.96), ncols=4)
    return figure


def plot_client_weights(
    rounds: Columns,
    client_count: int,
    attackers: Collection[int],
    dropped: Collection[tuple[int, int]] | None = None,
) -> Figure:
    """Plot a heat map, in which an empty cell is a dropped update.

    With client sampling, `dropped` lists those by client and round, and the others are gray.
    """
    weights = np.array([rounds[f"weight_{client}"] for client in range(client_count)], float)
    height = min(1.3 + 0.25 * client_count, 6)
    figure = Figure(figsize=(10, height))
    axes = figure.add_axes((0.13, 0.5 / height, 0.77, 1 - 0.62 / height))
    image = axes.imshow(
        weights,
        aspect="auto",
        interpolation="nearest",
        cmap=colormaps["Blues"].with_extremes(bad=ATTACKED_COLOR),
        vmin=0,
        vmax=max(float(np.nan_to_num(weights).max()), min(1, 2 / client_count)),
        extent=(0.5, weights.shape[1] + 0.5, client_count - 0.5, -0.5),
    )
    if dropped is not None:
        is_unsampled = np.isnan(weights)
        for client, server_round in dropped:
            is_unsampled[client, server_round - 1] = False
        overlay = is_unsampled[..., None] * np.array(to_rgba(_UNSAMPLED_COLOR))
        axes.imshow(overlay, aspect="auto", interpolation="nearest", extent=image.get_extent())
    ticks = range(0, client_count, -(-client_count // 20))
    axes.set_yticks(ticks, [f"{'Attacker' if c in attackers else 'Client'} {c}" for c in ticks])
    for client, label in zip(ticks, axes.get_yticklabels(), strict=True):
        label.set_color(ATTACKED_COLOR if client in attackers else "black")
    if 0 < len(attackers) < client_count:
        axes.axhline(max(attackers) + 0.5, color=ATTACKED_COLOR, linewidth=1)
    axes.set_xlabel("Round")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    bar = figure.add_axes((0.915, 0.5 / height, 0.015, 1 - 0.62 / height))
    figure.colorbar(image, cax=bar)
    return figure


def plot_seed_comparison(groups: Sequence[Mapping[str, Any]]) -> Figure:
    """Plot each group's mean as a bar and each seed as a dot, beside its twin's."""
    figure = Figure(figsize=(10, 3.2))
    figure.subplots_adjust(0.05, 0.1, 0.99, 0.9)
    axes = figure.subplots()
    series = ("", -0.18, ATTACKED_COLOR, "Attacked"), ("twin_", 0.18, TWIN_COLOR, "Clean twin")
    for prefix, shift, color, label in series:
        name = f"{prefix}attack_success"
        positions = np.arange(len(groups)) + shift
        means = [group[name]["mean"] for group in groups]
        axes.bar(positions, means, 0.32, color=color, alpha=0.35, label=label)
        for position, group in zip(positions, groups, strict=True):
            values = group[name]["values"]
            axes.plot(position + np.linspace(-0.08, 0.08, len(values)), values, "o", color=color)
    axes.set_xticks(range(len(groups)), [group["name"] for group in groups])
    style_axes(axes, "Attack success, global trigger")
    axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 0.98), ncols=2)
    return figure


@rc_context({"text.parse_math": False, "font.size": 9})
def plot_method_curves(
    rows: Sequence[tuple[str, str, Sequence[tuple[str, Sequence[Columns]]]]], methods: Sequence[str]
) -> Figure:
    """Plot attack success and a metric for each row: a title, the metric and runs by method."""
    colors = {method: colormaps["tab10"](index % 10) for index, method in enumerate(methods)}
    height = 2.3 * len(rows) + 0.25 * (len(methods) // 4 + 1)
    figure, handles = Figure(figsize=(10, height), layout="constrained"), {}
    grid = figure.subplots(len(rows), 2, squeeze=False)
    for (title, metric, groups), panels in zip(rows, grid, strict=True):
        metrics = {"attack_success": "Attack success", metric: METRIC_LABELS[metric]}
        for axes, (column, label) in zip(panels, metrics.items(), strict=True):
            for method, runs in groups:
                _plot_mean(axes, runs, f"twin_{column}", colors[method], ":")
                handles[method] = _plot_mean(axes, runs, column, colors[method], "-")
            axes.set_title(": ".join(filter(None, [label, title])), loc="left", fontsize=10)
            axes.set(ylim=(-0.02, 1.02), xlabel="Round")
            _scale_axes(axes, column)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles.values(), handles, loc="outside upper left", ncols=4, frameon=False)
    return figure


def _plot_mean(axes: Axes, runs: Sequence[Columns], column: str, color: Any, style: str) -> Any:
    if not all(column in run for run in runs):
        return None
    values = np.array([run[column] for run in runs], float)
    rounds, mean = np.arange(1, values.shape[1] + 1), values.mean(axis=0)
    if len(values) > 1 and style == "-":
        margin = compute_margin(1, len(values)) * values.std(axis=0, ddof=1)
        axes.fill_between(rounds, mean - margin, mean + margin, color=color, alpha=0.15, lw=0)
    return axes.plot(rounds, mean, style, color=color, linewidth=1.2)[0]


@rc_context({"pdf.fonttype": 42})  # publishers refuse Type 3 fonts
def encode_pdf(figure: Figure) -> bytes:
    figure.savefig(content := BytesIO(), format="pdf", metadata={"CreationDate": None})
    return content.getvalue()
