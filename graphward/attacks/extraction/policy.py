"""GPA's policy network (Hu et al., NeurIPS 2020), and the episodes in which it selects nodes."""

from collections.abc import Callable, Sequence
from math import log, sqrt

import numpy as np
import torch
from torch import Tensor, nn

from graphward.attacks.extraction.attacker_view import normalize_adjacency
from graphward.attacks.extraction.interim_model import InterimModel, compute_entropy
from graphward.core.rng import make_rng
from graphward.data.nodes.graph import NodeGraph
from graphward.models.ops.csr import CsrIndex
from graphward.models.ops.numba_autograd import gather_weighted

_STATE_DIM, _WIDTH = 5, 8
_MAX_DEGREE = 20
_LOGIT_SCALE = 10  # without it, the softmax over nodes is almost uniform after hundreds of updates


class NeighborhoodAggregator:
    """Weighted sums over each node's neighbors, for values shaped (nodes, episodes, columns)."""

    def __init__(self, graph: NodeGraph) -> None:
        degrees, normalized = graph.degrees, normalize_adjacency(graph)
        self.degrees = torch.as_tensor(degrees, dtype=torch.float32)[:, None]
        self._index = CsrIndex(graph.indptr, graph.indices)
        self._mean_weights = torch.as_tensor(np.repeat(1 / np.maximum(degrees, 1), degrees)).float()
        self._gcn_index = CsrIndex.from_scipy(normalized)
        self._gcn_data = torch.as_tensor(normalized.data)

    def average(self, values: Tensor) -> Tensor:
        return gather_weighted(values.flatten(1), self._index, self._mean_weights).view_as(values)

    def convolve(self, values: Tensor) -> Tensor:
        return gather_weighted(values.flatten(1), self._gcn_index, self._gcn_data).view_as(values)


def compute_state(
    log_probabilities: Tensor, queried_mask: Tensor, aggregator: NeighborhoodAggregator
) -> Tensor:
    """Return each node's entropy, degree, KL divergence to and from neighbors, and queried flag."""
    logs, average, degrees = log_probabilities.contiguous(), aggregator.average, aggregator.degrees
    probabilities, entropy = logs.exp(), compute_entropy(log_probabilities)
    forward_kl = -entropy - (probabilities * average(logs)).sum(-1)
    reverse_kl = -average(entropy) - (average(probabilities) * logs).sum(-1)
    divergences = [(kl * (degrees > 0)).clamp(min=0) for kl in (forward_kl, reverse_kl)]
    columns = [
        entropy / log(logs.shape[-1]),
        (degrees / _MAX_DEGREE).clamp(max=1).expand_as(entropy),
        *(kl / kl.amax(0).clamp(min=1e-12) for kl in divergences),
        queried_mask.float(),
    ]
    return torch.stack(columns, -1)


class Policy(nn.Module):
    """Two graph convolutions over the state, and a linear score for each node."""

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        rng = make_rng(seed, "policy weights")

        def init_glorot(fan_in: int, fan_out: int) -> nn.Parameter:
            bound = sqrt(6 / (fan_in + fan_out))
            return nn.Parameter(torch.tensor(rng.uniform(-bound, bound, (fan_in, fan_out))).float())

        # The attribute names are the tensor names in policy.safetensors.
        self.first, self.second = init_glorot(_STATE_DIM, _WIDTH), init_glorot(_WIDTH, _WIDTH)
        self.score = init_glorot(_WIDTH, 1)
        self.first_bias, self.second_bias = (nn.Parameter(torch.zeros(_WIDTH)) for _ in range(2))

    def forward(self, state: Tensor, aggregator: NeighborhoodAggregator) -> Tensor:
        hidden = (aggregator.convolve(state) @ self.first + self.first_bias).relu()
        hidden = (aggregator.convolve(hidden) @ self.second + self.second_bias).relu()
        return _LOGIT_SCALE * (hidden @ self.score)[..., 0]


class EpisodeBatch:
    """Active-learning episodes on one graph, one for each seed, that advance in lockstep."""

    def __init__(
        self,
        graph: NodeGraph,
        candidates: np.ndarray,
        get_labels: Callable[[np.ndarray], np.ndarray],
        seeds: Sequence[int],
    ) -> None:
        self.model = InterimModel(graph, seeds, width=64, learning_rate=0.03, dropout=0.2)
        self.nodes = self.labels = np.empty((len(seeds), 0), np.int64)
        self._get_labels, self._aggregator = get_labels, NeighborhoodAggregator(graph)
        self._queried_mask = torch.zeros(len(graph), len(seeds), dtype=torch.bool)
        self._candidates = torch.as_tensor(candidates)

    def score_candidates(self, policy: Policy) -> Tensor:
        """Return scores shaped (episodes, candidates), with -inf for queried nodes."""
        state = compute_state(self.model.predict()[1], self._queried_mask, self._aggregator)
        scores = policy(state, self._aggregator)[self._candidates]
        return scores.masked_fill(self._queried_mask[self._candidates], -torch.inf).T

    def step(self, actions: Tensor) -> None:
        """Query the candidate with index `actions[i]` in episode i, and train for one epoch."""
        nodes = self._candidates[actions]
        self._queried_mask[nodes, torch.arange(len(nodes))] = True
        self.nodes = np.column_stack([self.nodes, nodes.numpy()])
        self.labels = np.column_stack([self.labels, self._get_labels(nodes.numpy())])
        self.model.fit(self.nodes, self.labels)
