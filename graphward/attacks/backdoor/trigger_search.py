"""Local search for the trigger with the lowest loss toward a backdoor's target."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphward.attacks.backdoor.poisoning import Backdoor
from graphward.attacks.backdoor.triggers import Trigger, make_graph_trigger
from graphward.attacks.registry import get_feature_proposer
from graphward.core.errors import GraphwardError
from graphward.models.base import Model

_EDGE_PROPOSAL_COUNT, _ROW_PROPOSAL_COUNT = 4, 8
_SWAP_COUNTS = (4, 1)  # the feature columns that successive proposals exchange


class TriggerSearch:
    """Accepts each proposal that lowers the weighted sum of the losses of `models`.

    Every proposal is injected at the same nodes of `examples`, so that the comparison is paired.
    """

    def __init__(
        self,
        backdoor: Backdoor,
        examples: Any,
        models: Sequence[tuple[Model, float]],
        rng: np.random.Generator,
    ) -> None:
        self.parts, self.models, self.rng = list(backdoor.parts), models, rng
        self._backdoor, self._indices = backdoor, np.arange(len(examples))
        self._placement_seed = int(rng.integers(2**63))
        labels = backdoor.relabel(examples, self._indices).labels
        if labels.ndim > 1:  # the loss of the other columns would favor a trigger with no effect
            labels = np.where(labels == examples.labels, np.nan, labels)
        self._examples = replace(examples, labels=labels)

    def improve_parts(self) -> list[Trigger]:
        best_loss = self._evaluate_parts(self.parts)
        for propose in (get_feature_proposer(self._examples.level), propose_edges):
            for index in range(len(self.parts)):
                # A proposer is lazy, so each of its proposals builds on the accepted ones.
                for part in propose(self, index):
                    parts = [*self.parts[:index], part, *self.parts[index + 1 :]]
                    if (loss := self._evaluate_parts(parts)) < best_loss:
                        self.parts, best_loss = parts, loss
        return self.parts

    def inject_parts(self, parts: Sequence[Trigger]) -> Any:
        """Return the examples with `parts`, and with the target as their label."""
        rng = np.random.default_rng(self._placement_seed)
        return replace(self._backdoor, parts=parts).stamp(self._examples, self._indices, rng)

    def compute_loss(self, outputs: Sequence[Tensor]) -> Tensor:
        """Return the search's objective, from the outputs of each of `models`."""
        labels = torch.tensor(self._examples.labels, device=outputs[0].device)
        losses = [
            weight * model.spec.objective.compute_loss(logits, labels)
            for (model, weight), logits in zip(self.models, outputs, strict=True)
        ]
        return torch.stack(losses).sum()

    @torch.no_grad()
    def _evaluate_parts(self, parts: Sequence[Trigger]) -> float:
        batch = self.models[0][0].collate(self.inject_parts(parts))
        return self.compute_loss([model(batch) for model, _ in self.models]).item()


def propose_edges(search: TriggerSearch, index: int) -> Iterator[Trigger]:
    """Add an edge or move one. Without removal, no trigger decays to an unchanged graph."""
    for _ in range(_EDGE_PROPOSAL_COUNT):
        part, rng = search.parts[index], search.rng
        is_absent = np.triu(np.ones((part.size,) * 2, bool), k=1)
        is_absent[*np.sort(part.edges).T] = False
        if not is_absent.any():
            return
        edges = rng.permutation(part.edges)[rng.integers(2) :]
        yield replace(part, edges=np.vstack([edges, rng.choice(np.argwhere(is_absent))]))


def propose_graph_features(search: TriggerSearch, index: int) -> Iterator[Trigger]:
    """Give one node of a trigger with features those of another of its nodes, or random ones."""
    part, rng = search.parts[index], search.rng
    spec: Any = search.models[0][0].spec
    names = [name for name in ("node_labels", "node_attributes") if getattr(part, name) is not None]
    for step in range(_ROW_PROPOSAL_COUNT if names else 0):
        donor = part = search.parts[index]
        if step % 4:
            seed = int(rng.integers(2**63))
            donor = make_graph_trigger(seed, 0, size=part.size, density=0, features=spec.features)
        node, donor_node = rng.integers(part.size, size=2)
        columns = {name: getattr(part, name).copy() for name in names}
        for name, column in columns.items():
            if (values := getattr(donor, name)) is not None:
                column[node] = values[donor_node]
        yield replace(part, **columns)


def propose_node_features(search: TriggerSearch, index: int) -> Iterator[Trigger]:
    """Move the least useful nonzero features to the columns that the gradient favors.

    Each row keeps its values, and so its density and its norm.
    """
    gradient = _compute_feature_gradient(search, index)
    for swap_count in _SWAP_COUNTS:
        part = search.parts[index]
        rows = np.array(part.node_attributes)
        for row in rows:
            used, unused = np.flatnonzero(row), np.flatnonzero(row == 0)
            count = min(swap_count, len(used), len(unused))
            old = used[np.argsort(-gradient[used], kind="stable")[:count]]
            new = unused[np.argsort(gradient[unused], kind="stable")[:count]]
            row[new], row[old] = row[old], 0
        yield replace(part, node_attributes=rows)


@torch.enable_grad()
def _compute_feature_gradient(search: TriggerSearch, index: int) -> np.ndarray:
    """Return the loss's gradient in each feature column, summed over one part's nodes."""
    triggered, model = search.inject_parts(search.parts), search.models[0][0]
    rows = [
        torch.tensor(part.node_attributes, dtype=torch.float32, device=model.device)
        for part in search.parts
    ]
    rows[index].requires_grad_()
    appended = torch.cat(rows).repeat(len(triggered), 1)
    models: list[Any] = [model for model, _ in search.models]
    loss = search.compute_loss(
        [model.forward_graph(triggered.graph, appended)[triggered.rows] for model in models]
    )
    (gradient,) = torch.autograd.grad(loss, rows[index], allow_unused=True)
    if gradient is None:
        raise GraphwardError(
            f"This attack needs the gradient of the node features, and the outputs of "
            f"{models[0].spec.name} are not differentiable in them. Use another --attack."
        )
    return gradient.sum(dim=0).numpy(force=True)
