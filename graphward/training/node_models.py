"""Full-batch training of any node model: a built-in one, or a user's class."""

from collections.abc import Sequence
from itertools import batched
from math import inf

import torch

from graphward.core.devices import limit_threads
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.nodes.examples import Nodes
from graphward.data.nodes.graph import NodeGraph, Split
from graphward.models.adapters.node import CustomNodeClassifier
from graphward.models.node.base import NodeEnsemble, NodeModel
from graphward.models.node.spec import NodeSpec
from graphward.training.node_training import NodeTrainingConfig, train_node_classifier
from graphward.training.optimizers import Adam
from graphward.training.trainer import Trainer

_VALIDATION_INTERVAL = 10
_DEFAULT_CONFIG = NodeTrainingConfig()


def train_node_model(
    graph: NodeGraph,
    spec: NodeSpec,
    split: Split,
    *,
    seeds: Sequence[int] = (0,),
    training_config: NodeTrainingConfig = _DEFAULT_CONFIG,
    device: str = "cpu",
) -> NodeModel:
    """Return an ensemble with one member per seed, each at its lowest validation loss.

    A user's class applies its own dropout, not that of `training_config`.
    """
    if spec.layer != "custom":
        return train_node_classifier(
            graph, spec, split, seeds=seeds, training_config=training_config, device=device
        )
    members = [_train_class(graph, spec, split, seed, training_config, device) for seed in seeds]
    return NodeEnsemble(members).eval() if len(members) > 1 else members[0]


@limit_threads()
def _train_class(
    graph: NodeGraph,
    spec: NodeSpec,
    split: Split,
    seed: int,
    config: NodeTrainingConfig,
    device: str,
) -> CustomNodeClassifier:
    model = CustomNodeClassifier(spec, seed).to(device)
    train_batch, validation_batch = (
        model.collate(Nodes.from_graph(graph, nodes)) for nodes in (split.train, split.validation)
    )
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = Adam(parameters, config.learning_rate, config.weight_decay)
    trainer = Trainer(model, optimizer, make_rng(seed, "dropout"))
    best_loss, best_state = inf, dict[str, torch.Tensor]()
    # A shorter interval comes first, so that the last epoch is always validated.
    for epochs in reversed(list(batched(range(config.epochs), _VALIDATION_INTERVAL, strict=False))):
        loss = trainer.fit(train_batch for _ in epochs)
        if len(split.validation):
            with torch.no_grad():
                outputs = model.eval()(validation_batch)
            loss = spec.objective.compute_loss(outputs, validation_batch.labels).item()
        else:
            best_loss, best_state = inf, {}  # the last epoch is kept
        if loss < best_loss:
            best_loss, best_state = loss, {k: v.clone() for k, v in model.state_dict().items()}
    if best_state:
        model.load_state_dict(best_state)
    if not best_state or not all(parameter.isfinite().all() for parameter in parameters):
        raise GraphwardError("Training diverged; lower the learning rate or scale the features.")
    return model.eval()
