"""Evidence of a trigger in a graph model's BatchNorm statistics.

A trigger flips a clean model by being out of distribution. One that was in the training set
contributes to the stored means and variances, unless they were recalibrated. A user's class has no
such layer of Graphward's, whatever norm it uses, and gives no such evidence.
"""

from typing import Any

import torch
from torch import Tensor

from graphward.data.graphs import Graphs
from graphward.models.graph.classifier import GraphClassifier
from graphward.models.graph.layers import Norm
from graphward.models.ops.reference import NORM_EPSILON

_POISON_FRACTIONS = torch.cat([torch.zeros(1), torch.logspace(-2.5, -0.5, 9)]).double()
_INITIAL_VALUE_WEIGHTS = torch.cat([torch.zeros(1), torch.logspace(-3, -0.1, 16)]).double()


def _list_norms(model: GraphClassifier) -> list[Norm]:
    return [module for module in model.modules() if isinstance(module, Norm)]


@torch.no_grad()
def _compute_moments(model: GraphClassifier, graphs: Graphs) -> Tensor:
    """Return the mean and the mean square of the norms' inputs, shaped (2, norms, width)."""
    totals = dict.fromkeys(_list_norms(model), torch.zeros(()))

    def record_input(norm: Any, inputs: tuple[Any, ...]) -> None:
        rows, _, block, _ = inputs
        rows = (rows.relu() if norm.activation == "relu-first" else rows).double()
        totals[norm] = totals[norm] + block.counts.double() @ torch.stack([rows, rows.square()])

    hooks = [norm.register_forward_pre_hook(record_input) for norm in totals]
    for batch in graphs.iter_batches():
        model(model.collate(batch))
    for hook in hooks:
        hook.remove()
    return torch.stack(list(totals.values()), dim=1) / graphs.node_count


def compute_batch_norm_score(model: GraphClassifier, clean: Graphs, triggered: Graphs) -> float:
    """Return how much better a mixture with `triggered` explains the stored variances than `clean`.

    The score is the decrease in the deviation of their log ratio, at the best mixture. Short or
    non-IID training also biases the stored variances, by a factor per layer and by a remainder of
    their initial value of 1. Both fits allow for that.
    """
    if not (norms := _list_norms(model)):
        return 0.0
    stored = torch.stack([norm.running_var for norm in norms]).cpu()
    pairs = zip(*(_compute_moments(model, x).cpu() for x in (clean, triggered)), strict=True)
    mean, mean_square = (a.lerp(b, _POISON_FRACTIONS.view(-1, 1, 1)) for a, b in pairs)
    mixed = (mean_square - mean.square()).clamp(min=0)
    # Shaped (initial value weight, poison fraction, norm, width).
    expected = mixed + _INITIAL_VALUE_WEIGHTS.view(-1, 1, 1, 1) * (1 - mixed)
    ratios = (expected + NORM_EPSILON) / (stored + NORM_EPSILON)
    errors = ratios.log().var(dim=3).mean(dim=2).sqrt().amin(dim=0)
    return float(errors[0] - errors.min())


@torch.no_grad()
def recalibrate_batch_norm(model: GraphClassifier, clean: Graphs) -> None:
    """Store the statistics of `clean`, and adjust the weights so that no output changes."""
    if not _list_norms(model):
        return
    for norm, mean, square in zip(_list_norms(model), *_compute_moments(model, clean), strict=True):
        variance = (square - mean.square()).clamp(min=0)
        gain = norm.weight / (norm.running_var + NORM_EPSILON).sqrt()
        norm.bias.add_(gain * (mean - norm.running_mean))
        norm.weight.copy_(gain * (variance + NORM_EPSILON).sqrt())
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)
