"""Figures with three rows: triggered inputs, clean inputs, and the triggers."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from graphward.reporting.plots import ATTACKED_COLOR

GRAPH_COLUMNS, _IMAGE_COLUMNS = 5, 8
_EDGE_COLOR, _NODE_COLORS = "#9aa5b1", colormaps["tab10"](np.array([7, 0, 2, 4, 5, 6, 8, 9]))
type Edges = set[tuple[int, int]]


class GraphView(NamedTuple):
    edges: Edges
    node_labels: np.ndarray


def _create_grid(column_count: int, clean_label: str) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(10, 29 / column_count))
    figure.subplots_adjust(0.03, 0.01, 0.995, 0.99, wspace=0.04, hspace=0.04)
    grid = figure.subplots(
        3, column_count, subplot_kw={"xticks": [], "yticks": [], "frame_on": False}
    )
    for axes, label in zip(grid[:, 0], ("Triggered", clean_label, "Trigger"), strict=True):
        axes.set_ylabel(label, fontsize=9)
    return figure, grid.T


def plot_image_triggers(
    triggered: np.ndarray, clean: np.ndarray, masks: np.ndarray | None, clean_label: str
) -> Figure:
    """Draw each trigger as its masked pixels, or without `masks` as the normalized difference."""
    figure, columns = _create_grid(_IMAGE_COLUMNS, clean_label)
    for index, (column, after, before) in enumerate(zip(columns, triggered, clean, strict=False)):
        difference = (after - before) / max(np.abs(after - before).max(), 0.05)
        trigger = 0.5 + difference / 2 if masks is None else np.where(masks[index], after, 0.5)
        for axes, values in zip(column, (after, before, trigger), strict=True):
            pixels = values.transpose(1, 2, 0).clip(0, 1)
            axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, interpolation="none")
    return figure


def plot_graph_triggers(
    graphs: Iterable[tuple[GraphView, GraphView, np.ndarray]], clean_label: str, *, adds_nodes: bool
) -> Figure:
    """Draw (triggered, clean, node mask) triples. With `adds_nodes`, masked nodes are not clean."""
    figure, columns = _create_grid(GRAPH_COLUMNS, clean_label)
    for column, (triggered, clean, mask) in zip(columns, graphs, strict=False):
        _draw_graphs(column, triggered, clean, mask, adds_nodes)
    return figure


def _draw_graphs(
    column: Sequence[Axes], after: GraphView, before: GraphView, mask: np.ndarray, adds_nodes: bool
) -> None:
    added, all_nodes = after.edges - before.edges, np.ones_like(mask)
    positions = _compute_layout(len(mask), before.edges, added, 1.5 if adds_nodes else 4)
    rows: tuple[tuple[GraphView, Edges, Edges, np.ndarray, np.ndarray], ...] = (
        (after, after.edges & before.edges, added, all_nodes, mask),
        (before, before.edges, set(), ~mask if adds_nodes else all_nodes, ~all_nodes),
        (after, set(), added, mask, mask),
    )
    for axes, (graph, original, marked, is_visible, is_marked) in zip(column, rows, strict=True):
        for edges, color, width in ((original, _EDGE_COLOR, 1.0), (marked, ATTACKED_COLOR, 1.4)):
            segments = [positions[list(edge)] for edge in sorted(edges)]
            axes.add_collection(LineCollection(segments, colors=color, linewidths=width, zorder=1))
        axes.scatter(
            positions[is_visible, 0],
            positions[is_visible, 1],
            s=np.where(is_marked, 42, 16)[is_visible],
            c=_NODE_COLORS[graph.node_labels[is_visible] % len(_NODE_COLORS)],
            edgecolors=np.where(is_marked, ATTACKED_COLOR, "white")[is_visible].tolist(),
            linewidths=np.where(is_marked, 1.5, 0.3)[is_visible].tolist(),
        )
        axes.set(xlim=(-1.12, 1.12), ylim=(-1.12, 1.12))


def _compute_layout(size: int, original: Edges, added: Edges, added_length: float) -> np.ndarray:
    """Return node positions. `added` edges are long, so that they do not distort the graph."""
    import networkx  # slow to import, and not needed for images

    graph = networkx.empty_graph(size)
    graph.add_edges_from(sorted(original), weight=1)
    graph.add_edges_from(sorted(added), weight=added_length)
    distances = networkx.floyd_warshall_numpy(graph)
    distances = distances.clip(max=distances[np.isfinite(distances)].max() + 1)
    rows = {node: dict(enumerate(row)) for node, row in enumerate(distances)}
    positions = networkx.kamada_kawai_layout(graph, rows)
    return np.array([positions[node] for node in range(size)])
