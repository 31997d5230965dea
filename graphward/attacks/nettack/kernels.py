"""Numba kernels for the surrogate's sums and the exact effect of each flip, in float64.

With C = XW (`scores`), d = degree + 1 and closed neighborhoods N[·], node u's logits are
T_u / √d_u, where T_u = Σ_{k ∈ N[u]} S_k / d_k and S_k = Σ_{j ∈ N[k]} C_j / √d_j (`sums`).
"""

import numpy as np
from numba import njit
from numpy import ndarray

from graphward.models.ops.kernels.vectors import inlined, kernel

type Adjacency = tuple[ndarray, ndarray, ndarray]
"""starts, degrees and indices: node v has the neighbors `indices[starts[v]:][:degrees[v]]`."""
type TargetState = tuple[ndarray, ndarray, ndarray, ndarray, ndarray, ndarray, int, int, int]
"""Degrees, C, S, `summarize_rows`, each node's weight in T, a mask of N[target], the target, its
label and the runner-up."""
type Endpoint = tuple[float, float, float]
"""A node's d, 1 if it is in N[target] and else 0, and its weight in T."""
_BOUND_TOLERANCE = 1e-9  # relative, and far above the rounding error of a bound


@inlined
def _get_member(starts: ndarray, indices: ndarray, node: int, index: int) -> int:
    """Return the member of N[node] at `index`. Index starts[node] - 1 is `node` itself."""
    return node if index < starts[node] else indices[index]


@kernel
def recompute_sums(adjacency: Adjacency, scores: ndarray, nodes: ndarray, sums: ndarray) -> None:
    """Recompute S for `nodes` in full, so that rounding errors do not accumulate over flips."""
    starts, degrees, indices = adjacency
    for node in nodes:
        for column in range(scores.shape[1]):
            sums[node, column] = 0.0
        for index in range(starts[node] - 1, starts[node] + degrees[node]):
            other = _get_member(starts, indices, node, index)
            scale = 1 / np.sqrt(degrees[other] + 1)
            for column in range(scores.shape[1]):
                sums[node, column] += scale * scores[other, column]


@kernel
def accumulate_node_weights(adjacency: Adjacency, target: int, weights: ndarray) -> None:
    """Add each node's weight in T: Σ 1/d_k over the k in both N[node] and N[target]."""
    starts, degrees, indices = adjacency
    for index in range(starts[target] - 1, starts[target] + degrees[target]):
        intermediate = _get_member(starts, indices, target, index)
        inverse_degree, start = 1 / (degrees[intermediate] + 1), starts[intermediate]
        weights[intermediate] += inverse_degree
        for inner_index in range(start, start + degrees[intermediate]):
            weights[indices[inner_index]] += inverse_degree


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def summarize_rows(
    values: ndarray, label: int, runner_up: int, nodes: ndarray, summary: ndarray
) -> None:
    """Write values[label] - values[runner_up], and the Euclidean norm of the row, for `nodes`."""
    for node in nodes:
        squares = 0.0
        for column in range(values.shape[1]):
            squares += values[node, column] * values[node, column]
        summary[0, node] = values[node, label] - values[node, runner_up]
        summary[1, node] = np.sqrt(squares)


@kernel
def add_to_rows(matrix: ndarray, rows: ndarray, values: ndarray) -> None:
    for row in rows:
        for column in range(len(values)):
            matrix[row, column] += values[column]


@inlined
def _compute_gains(
    end_a: Endpoint, end_b: Endpoint, is_neighbor: bool, is_direct: bool
) -> tuple[float, float, float, float, float]:
    """Return the multiples of C_a, S_a, C_b and S_b that a flip adds to T, and the new 1/√d_a."""
    (d_a, is_member_a, node_weight_a), (d_b, is_member_b, node_weight_b) = end_a, end_b
    has_edge = 1.0 if is_neighbor else 0.0
    sign = 1 - 2 * has_edge
    added_scale_a, removed_scale_a = 1 / np.sqrt(d_a + 1), 1 / np.sqrt(d_a - 1)
    new_scale_a = removed_scale_a if is_neighbor else added_scale_a
    new_scale_b = 1 / np.sqrt(d_b + sign)
    shift_a, shift_b = new_scale_a - 1 / np.sqrt(d_a), new_scale_b - 1 / np.sqrt(d_b)
    weight_a, weight_b = is_member_a / d_a, is_member_b / d_b
    new_weight_a = is_member_a * new_scale_a * new_scale_a
    new_weight_b = (1 - has_edge if is_direct else is_member_b) * new_scale_b * new_scale_b
    sum_gain_a, sum_gain_b = new_weight_a - weight_a, new_weight_b - weight_b
    gain_a = shift_a * (node_weight_a + sum_gain_a - has_edge * weight_b)
    gain_a += new_weight_b * (has_edge * shift_a + sign * new_scale_a)
    gain_b = shift_b * (node_weight_b + sum_gain_b - has_edge * weight_a)
    gain_b += new_weight_a * (has_edge * shift_b + sign * new_scale_b)
    return gain_a, sum_gain_a, gain_b, sum_gain_b, new_scale_a


@kernel
def bound_edge_margins(
    state: TargetState, total: ndarray, neighbor_mask: ndarray, a: int
) -> tuple[ndarray, ndarray]:
    """Return lower and upper bounds on the margin after flipping (a, b), for each b.

    They read only the summaries, and meet if no flip can change the runner-up.
    """
    degrees, _, _, summaries, weights, target_mask, target, label, runner_up = state
    gap, other_gap, magnitude = total[label] - total[runner_up], np.inf, 0.0
    for column in range(len(total)):
        magnitude = max(magnitude, abs(total[column]))
        if column not in (label, runner_up):
            other_gap = min(other_gap, total[label] - total[column])
    score_gaps, score_norms = summaries[0, 0], summaries[0, 1]
    sum_gaps, sum_norms = summaries[1, 0], summaries[1, 1]
    row_a = score_gaps[a], sum_gaps[a], score_norms[a], sum_norms[a]
    end_a = degrees[a] + 1.0, target_mask[a] * 1.0, weights[a]
    target_scale = 1 / np.sqrt(degrees[target] + 1)
    lower, upper = np.empty(len(degrees)), np.empty(len(degrees))
    for b in range(len(degrees)):
        end_b = degrees[b] + 1.0, target_mask[b] * 1.0, weights[b]
        gains = _compute_gains(end_a, end_b, neighbor_mask[b], a == target)
        gain_a, sum_gain_a, gain_b, sum_gain_b, new_scale_a = gains
        new_gap = gap + gain_a * row_a[0] + sum_gain_a * row_a[1]
        new_gap += gain_b * score_gaps[b] + sum_gain_b * sum_gaps[b]
        max_norm = abs(gain_a) * row_a[2] + abs(sum_gain_a) * row_a[3]
        max_norm += abs(gain_b) * score_norms[b] + abs(sum_gain_b) * sum_norms[b]
        tolerance = _BOUND_TOLERANCE * (magnitude + max_norm)
        scale = new_scale_a if a == target else target_scale
        # Two entries of a vector differ by at most √2 times its norm.
        lower[b] = (min(new_gap, other_gap - np.sqrt(2) * max_norm) - tolerance) * scale
        upper[b] = (new_gap + tolerance) * scale
    lower[a] = upper[a] = lower[target] = upper[target] = np.inf
    return lower, upper


@kernel
def minimize_edge_margins(
    state: TargetState,
    total: ndarray,
    neighbor_mask: ndarray,
    a: int,
    groups: ndarray,
    minima: ndarray,
    minimizers: ndarray,
) -> None:
    """Lower `minima[groups[b]]` to the margin after flipping (a, b), and record the first such b.

    `total` is T, and `neighbor_mask` is a's neighbors; b is never a or the target. A flip changes
    two degrees and two memberships, so the new T is T plus multiples of C_a, C_b, S_a and S_b.
    """
    degrees, scores, sums, _, weights, target_mask, target, label, _ = state
    lower, upper = bound_edge_margins(state, total, neighbor_mask, a)
    ceilings = minima.copy()
    for b in range(len(groups)):
        if upper[b] < ceilings[groups[b]]:
            ceilings[groups[b]] = upper[b]
    end_a = degrees[a] + 1.0, target_mask[a] * 1.0, weights[a]
    target_scale = 1 / np.sqrt(degrees[target] + 1)
    for b in range(len(groups)):
        if lower[b] > ceilings[groups[b]] or lower[b] >= minima[groups[b]]:
            continue
        end_b = degrees[b] + 1.0, target_mask[b] * 1.0, weights[b]
        gains = _compute_gains(end_a, end_b, neighbor_mask[b], a == target)
        gain_a, sum_gain_a, gain_b, sum_gain_b, new_scale_a = gains
        label_logit, max_other = 0.0, -np.inf
        for column in range(len(total)):
            value = total[column] + gain_a * scores[a, column] + sum_gain_a * sums[a, column]
            value += gain_b * scores[b, column] + sum_gain_b * sums[b, column]
            if column == label:
                label_logit = value
            else:
                max_other = max(max_other, value)
        margin = (label_logit - max_other) * (new_scale_a if a == target else target_scale)
        if margin < minima[groups[b]]:
            minima[groups[b]], minimizers[groups[b]] = margin, b


@kernel
def compute_edge_gradients(state: TargetState, gradients: ndarray, degree_terms: ndarray) -> None:
    """Write d(T[label] - T[runner_up]) / d(weight of the edge (target, b)), for each b."""
    degrees, _, _, summaries, weights, target_mask, target, _, _ = state
    score_gaps, sum_gaps, d_target = summaries[0, 0], summaries[1, 0], degrees[target] + 1
    target_score = score_gaps[target] / np.sqrt(d_target)
    for b in range(len(gradients)):
        inverse_degree = 1 / (degrees[b] + 1)
        score, sum_term = score_gaps[b] * np.sqrt(inverse_degree), sum_gaps[b] * inverse_degree
        degree_term = (target_mask[b] * sum_term + weights[b] * score / 2) * inverse_degree
        edge_term = sum_term + score / d_target + target_mask[b] * target_score * inverse_degree
        gradients[b], degree_terms[b] = edge_term - degree_term, degree_term
    target_term = degree_terms[target]
    for b in range(len(gradients)):
        gradients[b] -= target_term


@kernel
def accumulate_cooccurrence(
    indptr: ndarray,
    indices: ndarray,
    column_indptr: ndarray,
    column_indices: ndarray,
    node: int,
    scores: ndarray,
) -> float:
    """For each feature j of `node`, add 1/g_j to the scores of the g_j that co-occur with j.

    Return Σ 1/g_j. Only these rows of the co-occurrence matrix are computed.
    """
    last_source = np.full(len(scores), -1, np.int64)
    cooccurring = np.empty(len(scores), np.int64)
    total = 0.0
    for source in indices[indptr[node] : indptr[node + 1]]:
        last_source[source], count = source, 0
        for row in column_indices[column_indptr[source] : column_indptr[source + 1]]:
            for index in range(indptr[row], indptr[row + 1]):
                feature = indices[index]
                cooccurring[count] = feature
                count += last_source[feature] != source
                last_source[feature] = source
            if count == len(scores) - 1:
                break
        probability = 1 / (count + 1e-8)
        total += probability
        for index in range(count):
            scores[cooccurring[index]] += probability
    return total
