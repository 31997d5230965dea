"""Compare PR-BCD and GR-BCD with `torch_geometric.contrib`'s, and tabulate the filters' effect."""

import argparse
import time
import warnings
from collections import defaultdict
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import GCNConv

import graphward
from benchmarks.tables import print_row, write_table
from graphward.attacks.prbcd.harness import attack_graph, count_flips, measure_accuracy
from graphward.core.devices import limit_threads
from graphward.data.nodes.graph import NodeGraph, scale_features
from graphward.data.nodes.pairs import encode_pairs, flip_edges
from graphward.models.adapters.node import CustomNodeClassifier
from graphward.models.node.spec import NodeSpec
from graphward.reporting.intervals import format_mean
from graphward.training.node_models import train_node_model

BLOCK_SIZE, BUDGET = 50_000, 0.05
PYG_ATTACKS = {"projected": "PRBCDAttack", "greedy": "GRBCDAttack"}
# Graphward's default loss for the greedy method is PyG's too.
IMPLEMENTATIONS = {
    "projected": ("PyG", "PyG, tanh margin", "Graphward"),
    "greedy": ("PyG", "Graphward"),
}


class Gcn(torch.nn.Module):
    """Both implementations attack this module, with the same weights."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.first, self.second = GCNConv(in_channels, 16), GCNConv(16, out_channels)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        hidden = self.first(x, edge_index, edge_weight).relu()
        hidden = torch.nn.functional.dropout(hidden, 0.5, self.training)
        return self.second(hidden, edge_index, edge_weight)


def train_module(graph: NodeGraph, seed: int) -> CustomNodeClassifier:
    """Return a `Gcn` with the weights of a built-in GCN, which trains much faster."""
    trained = train_node_model(graph, NodeSpec.from_graph(graph), graph.split, seeds=[seed])
    model = CustomNodeClassifier(NodeSpec.from_graph(graph, f"{__file__}:Gcn"))
    for convolution, layer in zip(model.inner.children(), trained.layers, strict=True):
        convolution.load_state_dict({"lin.weight": layer.weight.T, "bias": layer.bias})
    return model.eval().requires_grad_(False)


def attack_with_pyg(
    model: CustomNodeClassifier,
    graph: NodeGraph,
    budget: int,
    method: str,
    seed: int,
    **options: object,
) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # contrib warns that it is experimental
        from torch_geometric.contrib import nn

    torch.manual_seed(seed)
    x = torch.from_numpy(scale_features(graph.features, model.spec.scaling).toarray())
    edge_index = torch.from_numpy(np.array(graph.adjacency().nonzero(), np.int64))
    attack = getattr(nn, PYG_ATTACKS[method])(model.inner, BLOCK_SIZE, log=False, **options)
    labels, nodes = torch.from_numpy(graph.labels), torch.from_numpy(graph.split.test)
    flips = attack.attack(x, edge_index, labels, budget, nodes)[1].numpy()
    keys, counts = np.unique(encode_pairs(*flips), return_counts=True)
    return keys[counts % 2 == 1]


@limit_threads()
def compare_implementations(seed_count: int) -> None:
    graph = graphward.load_graph("Citeseer")
    nodes, budget = graph.split.test, count_flips(graph, BUDGET)
    accuracies, seconds = defaultdict(list), defaultdict(list)
    for seed in range(seed_count):
        model = train_module(graph, seed)
        attack_graph(model, graph, nodes, budget, epochs=1)  # loads the kernels
        attack_with_pyg(model, graph, budget, "greedy", seed, epochs=1)
        accuracies["clean"].append(measure_accuracy(model, graph, nodes))
        for method, names in IMPLEMENTATIONS.items():
            for name in names:
                start_time = time.process_time()
                if name == "Graphward":
                    options = {"seed": seed, "method": method, "block_size": BLOCK_SIZE}
                    keys = (attack := attack_graph(model, graph, nodes, budget, **options)).keys
                else:
                    options = {} if name == "PyG" else {"loss": "tanh_margin"}
                    keys = attack_with_pyg(model, graph, budget, method, seed, **options)
                seconds[method, name].append(time.process_time() - start_time)
                accuracy = measure_accuracy(model, flip_edges(graph, keys), nodes)
                accuracies[method, name].append(accuracy)
                print_row(seed, method, name, len(keys), accuracy, seconds[method, name][-1])
        random_graph = attack.build_graphs(graph)["random"]
        accuracies["random"].append(measure_accuracy(model, random_graph, nodes))
    cells = {key: format_mean(values, "{:.3f}".format) for key, values in accuracies.items()}
    rows = [["Method", "Implementation", "Seeds", "Test accuracy", "CPU time", "Time ratio"]]
    rows += [[name, "", str(seed_count), cells[name], "", ""] for name in ("clean", "random")]
    for key, values in seconds.items():
        ratio = fmean(values) / fmean(seconds[key[0], "Graphward"])
        rows.append([*key, str(seed_count), cells[key], f"{fmean(values):.2f} s", f"{ratio:.1f}"])
    write_table("prbcd comparison", rows, text_columns=2)


def tabulate_filters(seed_count: int) -> None:
    rows = [["Evaluation", "Filter", "No attack", "PR-BCD", "Random flips"]]
    for evaluate in ("evasion", "poisoning"):
        options = {"defense": "jaccard,low-rank", "evaluate": evaluate, "seeds": seed_count}
        with TemporaryDirectory() as out:
            summary = graphward.prbcd(data="Citeseer", **options, out=out).summary
        for check in summary["checks"]:
            values = (check[f"{key}_accuracy_by_seed"] for key in ("clean", "attacked", "random"))
            cells = (format_mean(accuracies, "{:.3f}".format) for accuracies in values)
            rows.append([evaluate, check["defense"], *cells])
            print_row(*rows[-1])
    write_table("prbcd filters", rows, text_columns=2)


if __name__ == "__main__":
    TABLES = {"comparison": compare_implementations, "filters": tabulate_filters}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    TABLES[arguments.table](arguments.seeds)
