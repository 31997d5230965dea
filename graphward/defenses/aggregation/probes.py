"""Probes: random triggers, which substitute for the one that a defense never sees."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from graphward.attacks.backdoor.placement import sort_nodes_by_rank
from graphward.data.graphs import Graphs, concatenate_ranges
from graphward.data.nodes.examples import Nodes, add_edges
from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.profile import FeatureProfile

_MAX_TRIGGER_COUNT = 3
_MAX_GRAPH_FRACTION, _MAX_GRAPH_TRIGGER_SIZE = 0.3, 16  # of the mean graph, and in nodes
_FEATURE_TRIGGER_PROBABILITY = 0.25
_MAX_NODE_TRIGGER_SIZE, _NODE_TRIGGER_DENSITY = 5, 0.8

type FeatureRandomizer = Callable[[Graphs, np.ndarray, np.random.Generator], Graphs]
"""Returns the graphs with random features at the given nodes."""


def inject_graph_probes(
    graphs: Graphs,
    mask: np.ndarray,
    rng: np.random.Generator,
    *,
    max_node_fraction: float = 0.5,
    feature_probability: float = _FEATURE_TRIGGER_PROBABILITY,
    randomize_features: FeatureRandomizer | None = None,
) -> Graphs:
    """Give each graph in `mask` triggers of random count, size, density and features.

    Several triggers together cover at most `max_node_fraction` of a graph's nodes.
    """
    count, graph_sizes = len(graphs), graphs.sizes
    max_size = np.clip(round(_MAX_GRAPH_FRACTION * graph_sizes.mean()), 4, _MAX_GRAPH_TRIGGER_SIZE)
    sizes = np.minimum(rng.integers(3, max_size + 1, count), graph_sizes).clip(1)
    trigger_counts = rng.integers(1, _MAX_TRIGGER_COUNT + 1, count)
    max_node_counts = (max_node_fraction * graph_sizes).astype(np.int64)
    trigger_counts = np.minimum(trigger_counts, (max_node_counts // sizes).clip(1))
    trigger_counts *= mask & (graph_sizes > 0)
    shuffled = sort_nodes_by_rank(graphs, np.zeros(graphs.node_count), rng)
    nodes = shuffled[concatenate_ranges(graphs.offsets[:-1], trigger_counts * sizes)]
    trigger_graphs = np.repeat(np.arange(count), trigger_counts)
    trigger_ids, sources, targets = _list_trigger_pairs(sizes[trigger_graphs])
    node_graphs = trigger_graphs[trigger_ids]
    is_edge = rng.random(len(sources)) < np.sqrt(rng.random(count))[node_graphs[sources]]
    groups = np.full(graphs.node_count, -1)
    groups[nodes] = trigger_ids
    has_features = rng.random(count) < feature_probability
    randomize_features = randomize_features or _randomize_features
    graphs = randomize_features(graphs, nodes[has_features[node_graphs]], rng)
    return graphs.replace_group_edges(groups, nodes[sources[is_edge]], nodes[targets[is_edge]])


def inject_node_probes(nodes: Nodes, mask: np.ndarray, rng: np.random.Generator) -> Nodes:
    """Attach triggers of random count, size, edges and features to each node in `mask`."""
    graph = nodes.graph
    trigger_counts = rng.integers(1, _MAX_TRIGGER_COUNT + 1, len(nodes)) * mask
    sizes = rng.integers(1, _MAX_NODE_TRIGGER_SIZE + 1, trigger_counts.sum())
    features = FeatureProfile.from_graph(graph).sample_rows(len(sizes), rng)
    victims = np.repeat(nodes.rows, trigger_counts)
    return replace(nodes, graph=attach_random_subgraphs(graph, victims, sizes, features, rng))


def attach_random_subgraphs(
    graph: NodeGraph,
    victims: np.ndarray,
    sizes: np.ndarray,
    features: sparse.csr_array,
    rng: np.random.Generator,
) -> NodeGraph:
    """Join each of `victims` to a new subgraph of its size, whose nodes share its feature row."""
    trigger_ids, sources, targets = _list_trigger_pairs(sizes)
    pairs = len(graph) + np.column_stack([sources, targets])
    root_edges = np.column_stack([victims, len(graph) + np.cumsum(sizes) - sizes])
    edges = np.concatenate([root_edges, pairs[rng.random(len(pairs)) < _NODE_TRIGGER_DENSITY]])
    return add_edges(graph.with_nodes(features[trigger_ids]), edges)


def _list_trigger_pairs(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each node's trigger, and the node pairs within consecutive triggers of `sizes`."""
    trigger_ids, nodes = np.repeat(np.arange(len(sizes)), sizes), np.arange(sizes.sum())
    pair_counts = np.cumsum(sizes)[trigger_ids] - nodes - 1
    return trigger_ids, np.repeat(nodes, pair_counts), concatenate_ranges(nodes + 1, pair_counts)


def _randomize_features(graphs: Graphs, nodes: np.ndarray, rng: np.random.Generator) -> Graphs:
    if graphs.node_labels is not None:
        labels = graphs.node_labels.copy()
        labels[nodes] = rng.choice(np.unique(labels), len(nodes))  # triggers often use rare labels
        graphs = replace(graphs, node_labels=labels)
    if graphs.node_attributes is not None:
        rows = graphs.node_attributes.copy()
        if rows.dtype.kind == "f":
            rows[nodes] = rng.normal(rows.mean(axis=0), rows.std(axis=0), rows[nodes].shape)
        else:  # categorical, so only the values that occur are valid
            rows[nodes] = np.column_stack([rng.choice(np.unique(c), len(nodes)) for c in rows.T])
        graphs = replace(graphs, node_attributes=rows)
    return graphs
