"""The training of the node models that attacks build, which uses mini-batches on a large graph."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphward.core.devices import limit_threads
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.nodes.graph import NodeGraph, Split, scale_features
from graphward.models.node.base import NodeModel
from graphward.models.node.classifier import NodeBatch, NodeClassifier
from graphward.models.node.dropout import Dropout
from graphward.models.node.layers import LAYERS, GcnLayer
from graphward.models.node.spec import NodeSpec
from graphward.models.node.subgraph import MessagePassingBlock, Subgraph
from graphward.models.ops.csr import CsrIndex
from graphward.training.node_models import train_node_model
from graphward.training.node_training import NodeTrainingConfig
from graphward.training.optimizers import Adam
from graphward.training.trainer import Trainer

MIN_BATCHED_NODES = 50_000
_BATCH_SIZE, _MIN_DENSITY = 512, 1 / 8
_DEFAULT_CONFIG = NodeTrainingConfig()


def uses_minibatches(graph: NodeGraph, spec: NodeSpec) -> bool:
    is_gcn = spec.layer in LAYERS and issubclass(LAYERS[spec.layer], GcnLayer)
    # ÂX is dense, and would be far larger than sparse features.
    is_dense = graph.features.nnz >= _MIN_DENSITY * len(graph) * spec.features
    return is_gcn and is_dense and len(graph) >= MIN_BATCHED_NODES


def describe_training(graph: NodeGraph, spec: NodeSpec) -> list[str]:
    """Return a note if `train_victim` departs from full-batch training."""
    note = f"On a graph of this size, a GCN trains on batches of {_BATCH_SIZE} nodes."
    return [note] * uses_minibatches(graph, spec)


def train_victim(
    graph: NodeGraph,
    spec: NodeSpec,
    split: Split,
    *,
    seeds: Sequence[int],
    training_config: NodeTrainingConfig = _DEFAULT_CONFIG,
    device: str = "cpu",
) -> NodeModel:
    """As `train_node_model`, but with `train_gcn_in_batches` for a GCN on a large graph."""
    train = train_gcn_in_batches if uses_minibatches(graph, spec) else train_node_model
    return train(graph, spec, split, seeds=seeds, training_config=training_config, device=device)


@limit_threads()
def train_gcn_in_batches(
    graph: NodeGraph,
    spec: NodeSpec,
    split: Split,
    *,
    seeds: Sequence[int],
    training_config: NodeTrainingConfig,
    device: str = "cpu",
) -> NodeClassifier:
    """Take `epochs` steps on 512 random training nodes each, and return the last weights.

    The first layer's ÂX is computed once, so a step reads one hop less, and input dropout applies
    to ÂX instead of X. The members share their batches.
    """
    model = NodeClassifier(spec, seeds, Dropout(training_config.dropout)).to(device)
    graph = spec.align_features(graph)
    graph = replace(graph, features=_convolve_features(graph, spec))
    upper_spec = spec.model_copy(update={"depth": spec.depth - 1, "scaling": "none"})
    rng, parameters = make_rng(seeds[0], "node batches"), list(model.parameters())

    def sample_batch() -> NodeBatch:
        nodes = rng.choice(split.train, min(_BATCH_SIZE, len(split.train)), replace=False)
        upper = Subgraph.from_graph(graph, upper_spec, nodes, device)
        rows = np.arange(len(upper.features), dtype=np.int32)
        identity = MessagePassingBlock(
            CsrIndex.from_indices(rows, model.device), np.ones_like(rows)
        )
        labels = torch.as_tensor(graph.labels[nodes], device=device)
        return NodeBatch(replace(upper, blocks=[identity, *upper.blocks]), labels)

    def compute_loss(outputs: Tensor, labels: Tensor) -> Tensor:
        return spec.objective.compute_member_losses(outputs, labels).sum()

    optimizer = Adam(parameters, training_config.learning_rate, training_config.weight_decay)
    trainer = Trainer(model, optimizer, make_rng(seeds[0], "dropout"), compute_loss)
    trainer.fit(sample_batch() for _ in range(training_config.epochs))
    if not all(parameter.isfinite().all() for parameter in parameters):
        raise GraphwardError("Training diverged; lower the learning rate or scale the features.")
    return model.eval()


def _convolve_features(graph: NodeGraph, spec: NodeSpec) -> sparse.csr_array:
    """Return ÂX with every entry stored, which skips the search for zeros."""
    scales = (graph.degrees[:, None] + 1).astype(np.float32) ** -0.5
    rows = scale_features(graph.features, spec.scaling).toarray() * scales
    rows += graph.adjacency() @ rows
    rows *= scales
    columns = np.tile(np.arange(spec.features, dtype=np.int32), len(graph))
    indptr = np.arange(len(graph) + 1) * spec.features
    indptr = indptr.astype(sparse.get_index_dtype(maxval=rows.size))
    return sparse.csr_array((rows.ravel(), columns, indptr), rows.shape)
