"""One epoch on shares: apply an update if there is one, then infer every node.

The dealer and both servers run this same code. The `encoding` module gives the formula.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from graphward.oblivious import engines, limits
from graphward.oblivious.fss import dpf
from graphward.oblivious.fss.gates import (
    Masked,
    argmax,
    extend_sign,
    mask,
    multiply,
    relu,
    truncate,
    widen,
)
from graphward.oblivious.fss.matrices import matmul, transposed_matmul
from graphward.oblivious.fss.parties import Dealer, Party
from graphward.oblivious.fss.randomness import SeededMatrix
from graphward.oblivious.layout import Groups, Plan, Shapes
from graphward.oblivious.limits import ACTIVATION_BITS, PRODUCT_BITS

type MaskSeeds = Mapping[str, tuple[bytes, ...]]
"""By the id of a long-lived mask: a server's one seed, or the dealer's two."""


def get_log_group(batch_id: str) -> str:
    return f"log-{batch_id}"


def deal_epoch(plan: Plan, seeds: MaskSeeds) -> Dealer:
    """Run the dealer's offline pass, which needs only the shapes."""
    graph, model = plan.graph, plan.model
    shapes = graph.get_shapes() | {"model": model.get_shapes(), "batch": graph.get_batch_shapes()}
    shapes["nodes"] |= {"projected": ((graph.nodes, model.hidden), np.uint64)}
    columns: Shapes = {"columns": ((2 * graph.batch, graph.nodes), np.uint32)}
    shapes |= {get_log_group(batch_id): columns for batch_id in plan.batches}
    zeros = {
        group: {name: np.broadcast_to(dtype(0), shape) for name, (shape, dtype) in arrays.items()}
        for group, arrays in shapes.items()
    }
    Epoch(dealer := Dealer(), plan, seeds, zeros).run()
    return dealer


def load_kernels() -> None:
    """Call every numba kernel, so that the first epoch and the first query do not load them."""
    for ring in (np.uint32, np.uint64):
        square = np.zeros((2, 2), ring)
        transposed_matmul(matmul(square, square), square)
    points = np.zeros(2, np.int64)
    dpf.all_values(dpf.point_keys(points, square, 2)[0], 0, 4)
    engines.compute_prefix_sums(np.zeros((2, 2), np.uint32), points)


@dataclass(repr=False)
class Epoch:
    party: Party
    plan: Plan
    seeds: MaskSeeds
    groups: Groups

    def run(self) -> tuple[Groups, ndarray]:
        """Return the groups of arrays that changed, and shares of each node's result row."""
        seeds = self.seeds[self.plan.model.masks]
        weights = {
            name: Masked(public, SeededMatrix(seeds, name, public.shape, public.dtype)[:])
            for name, public in self.groups["model"].items()
        }
        update_groups = self._apply_batch if self.plan.batches else self._project_features
        changed = update_groups(weights["first"])
        self.groups = self.groups | changed
        return changed, self._run_inference(weights, self._load_log())

    def _project_features(self, weight: Masked) -> Groups:
        """Compute F W0, which is stored, because an update changes only a few of its rows."""
        public, mask_id = self.groups["features"]["features"], self.plan.graph.feature_masks
        ring = public.dtype
        features = Masked(public, SeededMatrix(self.seeds[mask_id], "features", public.shape, ring))
        # The low bits of a masked value are the value's low bits under the mask's low bits.
        weight = Masked(weight.public.astype(ring), weight.mask.astype(ring))
        projected = multiply(self.party, features, weight, matmul)
        if ring != np.uint64:
            projected = extend_sign(self.party, projected)
        return {"nodes": self.groups["nodes"] | {"projected": projected}}

    def _apply_batch(self, weight: Masked) -> Groups:
        """Expand each record to columns for its nodes u and v. v's has the edge's sign, or 0.

        Stored arrays are never modified and reopened, which would reveal where they differ.
        """
        party, graph, batch = self.party, self.plan.graph, self.groups["batch"]
        nodes, batch_id = self.groups["nodes"], self.plan.batches[-1]
        scales = nodes["scales"].copy()
        columns = np.zeros((2 * graph.batch, graph.nodes), np.uint64)
        if party.index is not None:
            keys = dpf.Keys(party.index, batch["roots"], batch["words"], batch["last"])
            for index, column in enumerate(columns):
                values = dpf.all_values(keys, index, graph.nodes)
                column[:] = values[:, 0]
                scales += values[:, 1:]
        u_pad, v_pad = self._expand_column_masks(batch_id)
        u = mask(party, columns[: graph.batch], u_pad)
        v = mask(party, columns[graph.batch :].astype(np.uint32), v_pad)
        deltas = mask(party, multiply(party, mask(party, batch["features"]), weight, matmul))
        projected = nodes["projected"] + multiply(party, u, deltas, transposed_matmul)
        log = {"columns": np.concatenate([u.public.astype(np.uint32), v.public])}
        return {"nodes": {"scales": scales, "projected": projected}, get_log_group(batch_id): log}

    def _expand_column_masks(self, batch_id: str) -> list[ndarray]:
        shape, seeds = (self.plan.graph.batch, self.plan.graph.nodes), self.seeds[batch_id]
        return [SeededMatrix(seeds, "u", shape, "u8")[:], SeededMatrix(seeds, "v", shape, "u4")[:]]

    def _load_log(self) -> Masked | None:
        if not (batches := self.plan.batches):
            return None
        public = np.concatenate([self.groups[get_log_group(batch)]["columns"] for batch in batches])
        masks = [pad for batch in batches for pad in self._expand_column_masks(batch)]
        return Masked(public, np.concatenate(masks, dtype=np.uint32))

    def _run_inference(self, weights: dict[str, Masked], log: Masked | None) -> ndarray:
        party, model, nodes = self.party, self.plan.model, self.groups["nodes"]
        scales = mask(party, nodes["scales"][:, :3])
        exists, root, inverse = scales[:, :1], scales[:, 1:2], scales[:, 2:]
        digits = mask(party, nodes["scales"][:, 3:].astype(np.uint32))

        def scale_rows(scale: Masked, shares: ndarray) -> ndarray:
            return multiply(party, scale, mask(party, shares))

        def apply_w1(shares: ndarray) -> ndarray:
            return multiply(party, mask(party, shares), weights["second"], matmul)

        projected = nodes["projected"] << model.unit_shift
        sums = self._aggregate_rows(truncate(party, scale_rows(root, projected)), log)
        hidden = relu(party, sums + multiply(party, digits, weights["first_bias"], matmul))
        # Aggregate on the narrower side of W1.
        is_w1_first, bits = model.output_count <= model.hidden, limits.ROOT_BITS + ACTIVATION_BITS
        shift = PRODUCT_BITS - limits.INVERSE_BITS - ACTIVATION_BITS
        hidden = apply_w1(hidden) if is_w1_first else hidden << shift
        sums = widen(party, self._aggregate_rows(truncate(party, scale_rows(inverse, hidden)), log))
        if not is_w1_first:
            sums, bits = apply_w1(sums), bits + limits.W1_BITS
        bias = multiply(party, exists, weights["second_bias"])
        bias <<= PRODUCT_BITS - limits.B1_BITS - self.plan.graph.shift
        # Without truncation, a row would be a multiple of its scale, which reveals the degree.
        results = truncate(party, (scale_rows(root, sums) << PRODUCT_BITS - bits) + bias)
        if model.labels_only:
            results = argmax(party, np.pad(results, ((0, 0), (1, 0))))[:, None]
        return np.hstack([nodes["scales"][:, :1].astype(np.uint32), results])

    def _aggregate_rows(self, rows: ndarray, log: Masked | None) -> ndarray:
        """Return shares of (A + I) @ rows, where A is the uploaded matrix plus the logged edges."""
        party, graph, structure = self.party, self.plan.graph, self.groups["structure"]
        seeds = self.seeds[graph.structure_masks]
        if graph.engine == "dense":
            opened = mask(party, rows)
            matrix = Masked(structure["adjacency"], engines.get_adjacency_mask(graph, seeds))
            total = rows + multiply(party, matrix, opened, matmul)
        else:
            total = rows + engines.sum_neighbors(party, rows, structure, graph.entries, seeds)
            opened = mask(party, rows) if log else None  # type: ignore[assignment]
        if log:
            endpoints = multiply(party, log, opened, matmul)
            swapped = endpoints.reshape(-1, 2, graph.batch, rows.shape[1])[:, ::-1]
            messages = mask(party, swapped.reshape(endpoints.shape))
            total += multiply(party, log, messages, transposed_matmul)
        return total
