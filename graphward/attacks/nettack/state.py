"""The perturbed graph during an attack on one target, and the effect of each further flip."""

import numpy as np

from graphward.attacks.nettack import kernels
from graphward.attacks.nettack.adjacency import EditableAdjacency
from graphward.attacks.nettack.flips import Flip, FlipKind
from graphward.attacks.nettack.surrogate import Surrogate

# On a large graph, recomputing the sums of all of a hub's neighbors would dominate each flip.
# Updating them in place differs only in rounding.
LARGE_NODE_COUNT, _MAX_RECOMPUTED_DEGREE = 50_000, 16


class AttackState:
    """Holds copies, so one surrogate serves any number of attacks. Nodes are row indices."""

    def __init__(self, surrogate: Surrogate, target: int, label: int) -> None:
        """A negative `label` selects the class that the surrogate predicts."""
        self.graph, self.target, self._weights = surrogate.graph, target, surrogate.weights
        self._adjacency = EditableAdjacency(self.graph)
        self._scores, self._sums = surrogate.scores, surrogate.sums.copy()
        self._feature_masks: dict[int, np.ndarray] = {}
        self.degrees, self.label = self._adjacency.degrees, label
        self._summaries, self._summarized_class = np.empty((2, 2, len(self.graph))), -1
        self._changed_mask = np.zeros(len(self.graph), bool)  # rows with an outdated summary
        self._shares_scores = True
        self._cached_weights: np.ndarray | None = None
        self.flips: list[Flip] = []
        self._update_margin()
        self.clean_margin = self.margin

    def get_neighbors(self, node: int) -> np.ndarray:
        return self._adjacency.get_neighbors(node)

    def get_neighbor_mask(self, node: int) -> np.ndarray:
        mask = np.zeros(len(self.graph), bool)
        mask[self.get_neighbors(node)] = True
        return mask

    def get_feature_mask(self, node: int) -> np.ndarray:
        if node not in self._feature_masks:
            rows = self.graph.features
            mask = self._feature_masks[node] = np.zeros(rows.shape[1], bool)
            mask[rows.indices[rows.indptr[node] : rows.indptr[node + 1]]] = True
        return self._feature_masks[node]

    def get_required_neighbors(self, node: int) -> np.ndarray:
        """Return the neighbors whose edge to `node` is the only edge of either endpoint."""
        neighbors = self.get_neighbors(node)
        return neighbors if len(neighbors) == 1 else neighbors[self.degrees[neighbors] == 1]

    def compute_edge_margins(self, node: int) -> np.ndarray:
        """Return the margin after flipping each edge of `node`; inf for itself and the target."""
        groups, neighbor_mask = np.arange(len(self.graph)), self.get_neighbor_mask(node)
        return self._minimize_margins(node, neighbor_mask, groups, np.inf)[0]

    def list_best_edges(self, node: int, bound: float) -> list[tuple[float, int, bool]]:
        """Return (margin, other, is_neighbor) of edge flips with a margin below `bound`, sorted.

        Only the best addition and the best removal for each degree of `other` are included, and
        none that isolates a node.
        """
        neighbor_mask = self.get_neighbor_mask(node)
        groups = 2 * self.degrees
        groups[self.get_neighbors(node)] += 1
        margins, others = self._minimize_margins(node, neighbor_mask, groups, bound)
        margins[groups[self.get_required_neighbors(node)]] = bound
        margins, others = margins[margins < bound], others[margins < bound]
        columns = margins.tolist(), others.tolist(), neighbor_mask[others].tolist()
        return sorted(zip(*columns, strict=True))

    def _minimize_margins(
        self, node: int, neighbor_mask: np.ndarray, groups: np.ndarray, bound: float
    ) -> tuple[np.ndarray, np.ndarray]:
        minima = np.full(groups.max() + 1, bound)
        minimizers, state = np.zeros(len(minima), np.int64), self._get_kernel_state()
        kernels.minimize_edge_margins(
            state, self._total, neighbor_mask, node, groups, minima, minimizers
        )
        return minima, minimizers

    def compute_feature_margins(self, node: int) -> np.ndarray:
        """Return the margin over the current runner-up after flipping each feature of `node`."""
        scale = np.sqrt((self.degrees[node] + 1) * (self.degrees[self.target] + 1))
        change = self._node_weights[node] / scale * self._subtract_runner_up(self._weights)
        return self.margin + np.where(self.get_feature_mask(node), -change, change)

    def compute_edge_gradients(self) -> np.ndarray:
        """Return the margin's derivative in the weight of each possible edge of the target."""
        gradients, scratch = np.empty((2, len(self.graph)))
        kernels.compute_edge_gradients(self._get_kernel_state(), gradients, scratch)
        degree = self.degrees[self.target] + 1
        gradients /= np.sqrt(degree)
        gradients -= self.margin / (2 * degree)
        return gradients

    def apply_flip(self, kind: FlipKind, node: int, other: int) -> None:
        if kind == "edge":
            self._add_weight_terms((node, other), -1)
            added = self._adjacency.flip_edge(node, other)
            self._add_weight_terms((node, other), 1)
            outdated = [self._shift_hub_sums(endpoint, added) for endpoint in (node, other)]
            nodes = np.concat([[node, other], *outdated])
        else:
            mask = self.get_feature_mask(node)
            added = mask[other] = not mask[other]
            if self._shares_scores:
                self._scores, self._shares_scores = self._scores.copy(), False
            self._scores[node] = self._weights[mask].sum(axis=0)
            nodes = np.concat([[node], self.get_neighbors(node)])
        kernels.recompute_sums(self._adjacency.arrays, self._scores, nodes, self._sums)
        self._changed_mask[nodes] = True
        self._update_margin()
        self.flips.append(Flip(kind, node, other, added, self.margin))

    def _shift_hub_sums(self, node: int, added: bool) -> np.ndarray:
        """After an edge flip at a hub, update its term in its neighbors' sums.

        Return the neighbors whose sums remain to be recomputed: all, if `node` is not a hub.
        """
        neighbors, degree = self.get_neighbors(node), self.degrees[node] + 1
        if len(self.graph) < LARGE_NODE_COUNT or len(neighbors) <= _MAX_RECOMPUTED_DEGREE:
            return neighbors
        shift = 1 / np.sqrt(degree) - 1 / np.sqrt(degree - 1 if added else degree + 1)
        kernels.add_to_rows(self._sums, neighbors, shift * self._scores[node])
        self._changed_mask[neighbors] = True
        return neighbors[:0]

    def _add_weight_terms(self, endpoints: tuple[int, int], sign: int) -> None:
        """Add or subtract the only terms of the node weights that an edge flip changes."""
        if self._cached_weights is None or len(self.graph) < LARGE_NODE_COUNT:
            self._cached_weights = None
            return
        for node in endpoints:
            if node == self.target or self.target in self.get_neighbors(node):
                members = np.append(self.get_neighbors(node), node)
                self._cached_weights[members] += sign / len(members)

    @property
    def _node_weights(self) -> np.ndarray:
        if self._cached_weights is None:
            self._cached_weights = weights = np.zeros(len(self.graph))
            kernels.accumulate_node_weights(self._adjacency.arrays, self.target, weights)
        return self._cached_weights

    def _get_kernel_state(self) -> kernels.TargetState:
        if is_outdated := self._summarized_class != self._runner_up:
            self._changed_mask[:] = True
        nodes, classes = self._changed_mask.nonzero()[0], (self.label, self._runner_up)
        kernels.summarize_rows(self._sums, *classes, nodes, self._summaries[1])
        if is_outdated or not self._shares_scores:  # only a feature flip changes the scores
            kernels.summarize_rows(self._scores, *classes, nodes, self._summaries[0])
        self._changed_mask[nodes], self._summarized_class = False, self._runner_up
        arrays = self.degrees, self._scores, self._sums, self._summaries, self._node_weights
        return *arrays, self._target_mask, self.target, *classes

    def _update_margin(self) -> None:
        self._target_mask = target_mask = self.get_neighbor_mask(self.target)
        target_mask[self.target] = True
        members = target_mask.nonzero()[0]
        self._total = (1 / (self.degrees[members] + 1)) @ self._sums[members]
        self.logits = self._total / np.sqrt(len(members))
        if self.label < 0:
            self.label = int(self.logits.argmax())
        other_logits = self.logits.copy()
        other_logits[self.label] = -np.inf
        self._runner_up = int(other_logits.argmax())
        self.margin = float(self._subtract_runner_up(self.logits))

    def _subtract_runner_up(self, by_class: np.ndarray) -> np.ndarray:
        return by_class[..., self.label] - by_class[..., self._runner_up]
