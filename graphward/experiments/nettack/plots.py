"""The figures of Nettack's report. Node ids are the only user text, and are never markup."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from graphward.reporting.plots import ATTACKED_COLOR, TWIN_COLOR

_GRAY = "#8a94a3"
_MAX_POINTS, _MAX_EDITS = 200, 10
_MAX_INNER_LABEL_LENGTH, _MAX_LABEL_LENGTH = 4, 16


def plot_margins(panels: Mapping[str, Mapping[str, Any]], names: Mapping[str, str]) -> Figure:
    """Plot each target's mean margin by method, for each model. The surrogate is the first."""
    rows, columns = ceil(len(panels) / 2), min(2, len(panels))
    figure = Figure(figsize=(10, 3 * rows))
    figure.subplots_adjust(0.08, 0.14 / rows, 0.99, 1 - 0.1 / rows, wspace=0.2, hspace=0.38)
    for index, (title, methods) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        for x, (method, margins) in enumerate(methods.items()):
            means = margins.mean(axis=1)
            y = means[:: ceil(len(means) / _MAX_POINTS)]
            jitter = ((np.arange(len(y)) * 0.618 + 0.5) % 1 - 0.5) * 0.5
            color = {"clean": TWIN_COLOR, "nettack": ATTACKED_COLOR}.get(method, _GRAY)
            axes.plot(x + jitter, y, "o", color=color, markersize=4, alpha=0.6, markeredgewidth=0)
            axes.hlines(np.median(means), x - 0.35, x + 0.35, "black", zorder=3)
        axes.axhline(0, color=_GRAY, linewidth=0.8, linestyle="--")
        axes.set_xticks(range(len(methods)), [names[key].replace(", ", ",\n") for key in methods])
        axes.set_ylabel("Probability margin" if index else "Logit margin")
        if index:
            axes.set_ylim(-1.05, 1.05)
        axes.set_title(title, loc="left", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def plot_edit_counts(targets: Sequence[Mapping[str, Any]]) -> Figure:
    figure = Figure(figsize=(10, 2.8))
    axes = figure.add_axes((0.07, 0.18, 0.92, 0.79), ylabel="Targets", ymargin=0.12)
    edits = (row["edits_to_flip"] for row in targets)
    counts = Counter(_MAX_EDITS + 2 if n is None else min(n, _MAX_EDITS + 1) for n in edits)
    labels = ["already\nwrong", *map(str, range(1, _MAX_EDITS + 1)), "more", "not\nflipped"]
    colors = [_GRAY, *[ATTACKED_COLOR] * (_MAX_EDITS + 1), TWIN_COLOR]
    heights = [counts[index] for index in range(len(labels))]
    bars = axes.bar(range(len(labels)), heights, color=colors, tick_label=labels)
    axes.bar_label(bars, [f"{height:,}" if height else "" for height in heights])
    axes.locator_params(axis="y", integer=True)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _label_node(axes: Axes, node: int | str, position: Any, size: float) -> None:
    """Write a short id inside the node's marker, and a longer one below it."""
    text = "".join(character if character.isprintable() else " " for character in str(node))
    style: dict[str, Any] = {"ha": "center", "parse_math": False}
    if len(text) <= _MAX_INNER_LABEL_LENGTH + 2 * isinstance(node, int):
        axes.annotate(text, position, va="center", fontsize=size / 3.6, **style)
        return
    if len(text) > _MAX_LABEL_LENGTH:
        text = f"{text[: _MAX_LABEL_LENGTH // 2]}\u2026{text[1 - _MAX_LABEL_LENGTH // 2 :]}"
    style["bbox"] = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    offset = (0, -size / 2 - 2)
    axes.annotate(text, position, offset, textcoords="offset points", va="top", fontsize=7, **style)


def plot_neighborhood(example: Mapping[str, Any]) -> Figure:
    """Plot the target's neighborhood before and after the attack, with nodes colored by class."""
    target = example["target"]
    labels = dict(example["nodes"]) | {target: example["label"]}
    edges, changed = (set(map(tuple, example[name])) for name in ("edges", "changed_edges"))
    # Original neighbors come first on the circle, so that the added edges are adjacent.
    ring = sorted(labels.keys() - {target}, key=lambda n: ((*sorted((n, target)),) not in edges, n))
    angles = np.pi / 2 + 2 * np.pi * (np.arange(len(ring)) + 0.5) / max(len(ring), 3)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    positions = {target: (0.0, 0.0)} | dict(zip(ring, circle, strict=True))
    edited_nodes = {flip["node"] for flip in example["flips"] if flip["kind"] == "feature"}
    figure = Figure(figsize=(10, 4.4))
    figure.subplots_adjust(0, 0.08, 1, 0.93)
    for axes, is_after in zip(figure.subplots(1, 2), (False, True), strict=True):
        for edge in sorted(edges | changed if is_after else edges):
            color, width = (ATTACKED_COLOR, 2) if is_after and edge in changed else (_GRAY, 1)
            style = ":" if is_after and edge in changed and edge in edges else "-"
            axes.plot(*np.transpose([positions[n] for n in edge]), style, color=color, lw=width)
        for node, position in positions.items():
            fill = colormaps["Set3"](labels[node] % 12) if labels[node] >= 0 else "white"
            is_edited = is_after and node in edited_nodes
            outline, outline_width = (ATTACKED_COLOR, 3) if is_edited else ("black", 0.6)
            size = 34 if node == target else 26 if len(ring) < 22 else 18
            axes.plot(*position, "o", markersize=size, mfc=fill, mec=outline, mew=outline_width)
            _label_node(axes, node, position, size)
        margin = example["flips"][-1]["margin"] if is_after else example["clean_margin"]
        title = f"{'After' if is_after else 'Before'}: margin {margin:+.2f}"
        axes.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.2), aspect="equal", title=title)
        axes.set_axis_off()
    handles = [Line2D([], [], color=ATTACKED_COLOR, lw=2, ls=style) for style in "-:"]
    handles.append(Line2D([], [], ls="", marker="o", ms=10, mfc="white", mec=ATTACKED_COLOR, mew=2))
    legend_labels = ["Edge added", "Edge removed", "Features flipped"]
    figure.legend(handles, legend_labels, loc="lower center", ncols=3, frameon=False)
    return figure
