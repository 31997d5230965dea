"""Attribute ranges and clustering."""

import torch

from graphward.defenses.forensics.inversion import compute_range_penalty
from graphward.defenses.forensics.scanner import AttributeRange, fit_scanner


def test_range_penalty_slopes():
    values = torch.tensor([10.0, 11.9, 13, 14, 16, 4], requires_grad=True)
    penalty = compute_range_penalty(
        {"area": values}, {"area": AttributeRange(mean=10, deviation=2)}
    )
    assert penalty.tolist() == [0, 0, 0.5, 1, 3, 3]
    (slopes,) = torch.autograd.grad(penalty.sum(), values)
    assert slopes[[1, 2, 4, 5]].tolist() == [0, 0.5, 1, -1]


def test_fit_scanner_separates_clusters_and_floors_deviations():
    def make_entry(nodes, density):
        return "subgraph", {"nodes": nodes, "density": density, "degree_spread": 0.5}

    scanner = fit_scanner(
        [make_entry(4, 1), make_entry(4, 1), make_entry(12, 0.2), make_entry(16, 0.2)]
    )
    small, large = sorted(scanner.clusters, key=lambda cluster: cluster.bands["nodes"].mean)
    assert (small.triggers, small.bands["nodes"]) == (2, AttributeRange(mean=4, deviation=1))
    assert large.bands["nodes"] == AttributeRange(mean=14, deviation=2)
    assert scanner.task == "graph" and scanner.is_guided
