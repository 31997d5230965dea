"""Full-batch training of a node classifier, with model selection on the validation nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched

import torch

from graphward.core.devices import limit_threads
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.nodes.graph import NodeGraph, Split
from graphward.models.node.classifier import NodeBatch, NodeClassifier
from graphward.models.node.dropout import DEFAULT_DROPOUT_RATE, Dropout
from graphward.models.node.spec import NodeSpec
from graphward.models.node.subgraph import Subgraph
from graphward.training.optimizers import Adam
from graphward.training.trainer import Trainer

_VALIDATION_INTERVAL = 10


@dataclass(frozen=True, kw_only=True)
class NodeTrainingConfig:
    """The defaults are those of Kipf and Welling (2017)."""

    epochs: int = 200
    learning_rate: float = 0.01
    weight_decay: float = 5e-4
    dropout: float = DEFAULT_DROPOUT_RATE


@limit_threads()
def train_node_classifier(
    graph: NodeGraph,
    spec: NodeSpec,
    split: Split,
    *,
    seeds: Sequence[int] = (0,),
    training_config: NodeTrainingConfig = NodeTrainingConfig(),
    device: str = "cpu",
) -> NodeClassifier:
    """Return an ensemble with one member per seed, each at its lowest validation loss.

    Without validation nodes, the last epoch is kept. Test nodes are never read. The members share
    only the dropout mask of the input features.
    """
    model = NodeClassifier(spec, seeds, Dropout(training_config.dropout)).to(device)
    parameters, compute_losses = list(model.parameters()), spec.objective.compute_member_losses
    to_tensor = partial(torch.as_tensor, device=device)
    train_batch, validation_batch = (
        NodeBatch(Subgraph.from_graph(graph, spec, nodes, device), to_tensor(graph.labels[nodes]))
        for nodes in (split.train, split.validation)
    )
    optimizer = Adam(parameters, training_config.learning_rate, training_config.weight_decay)
    rng = make_rng(seeds[0], "dropout")
    trainer = Trainer(model, optimizer, rng, lambda outputs, y: compute_losses(outputs, y).sum())
    has_validation = len(split.validation) > 0
    best_losses = torch.full((len(seeds),), torch.inf, device=device)
    best_parameters = [parameter.detach().clone() for parameter in parameters]
    # A shorter interval comes first, so that the last epoch is always validated.
    intervals = batched(range(training_config.epochs), _VALIDATION_INTERVAL, strict=False)
    for epochs in reversed(list(intervals)):
        trainer.fit(train_batch for _ in epochs)
        with torch.no_grad():
            losses = compute_losses(model(validation_batch), validation_batch.labels)
            improved_mask = (losses < best_losses) | (not has_validation)
            best_losses = torch.where(improved_mask, losses, best_losses)
            for best, parameter in zip(best_parameters, parameters, strict=True):
                column_mask = improved_mask.repeat_interleave(parameter.shape[-1] // len(seeds))
                torch.where(column_mask, parameter, best, out=best)
    is_finite = all(best.isfinite().all() for best in best_parameters)
    if not is_finite or (has_validation and not best_losses.isfinite().all()):
        raise GraphwardError("Training diverged; lower the learning rate or scale the features.")
    for best, parameter in zip(best_parameters, parameters, strict=True):
        parameter.data = best
    return model.eval()
