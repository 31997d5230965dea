"""The adapter for node classifiers, built in or a user's."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from graphward.attacks.backdoor.nodes import NodeBackdoor, make_node_trigger
from graphward.attacks.backdoor.triggers import Trigger
from graphward.core.errors import GraphwardError
from graphward.data.dataset import UNLABELED
from graphward.data.labels import get_label_key
from graphward.data.nodes.examples import Nodes
from graphward.data.nodes.graph import NodeGraph, Split, scale_features
from graphward.data.nodes.profile import FeatureProfile
from graphward.defenses.forensics.adapter import BackdooredModel, BackdoorFamily, ModelAdapter
from graphward.defenses.forensics.defaults import MAX_TEST_INPUTS, MIN_TEST_INPUTS, POISON_RATE
from graphward.defenses.forensics.detection import ScoringRule
from graphward.defenses.forensics.nodes.inputs import Attachment, NodeInputs
from graphward.models.node.base import NodeModel
from graphward.models.node.subgraph import scale_dense_features
from graphward.models.ops.csr import CsrIndex
from graphward.models.ops.numba_autograd import select_ops
from graphward.training.node_models import train_node_model
from graphward.training.node_training import NodeTrainingConfig

_LOW_WEIGHT_DECAY = 5e-5
_MAX_FEATURES, _MAX_EDGES_PER_NODE, _EDGE_SAMPLE_SIZE = 2**16, 20_000, 16
_NODES_PER_CLASS = (20, 40, 80, 160)
_LOCAL_TRIGGER_COUNT, _LOW_POISON_RATE = 2, 0.03
_TRAIN_FRACTION, _MAX_TRAINING_NODES = 0.6, 2000


class NodeAdapter(ModelAdapter[NodeInputs]):
    level = "node"
    # The flip score mostly reflects how few labels the model had, so it can only lower the score.
    # Few labels, or training on more than this graph, raise the memorization of every class.
    scoring_rule = ScoringRule(
        min_stds=(0.05, 1.0), max_z_scores=(0.0, np.inf), normalizes_memorization=True
    )

    def align_graph(self, graph: NodeGraph) -> NodeGraph:
        """Return `graph` with the model's features, and a new label array in its classes."""
        if (spec := self.module.spec).features > _MAX_FEATURES:
            raise GraphwardError(
                f"Forensics takes node models of up to {_MAX_FEATURES:,} features."
            )
        graph, keys = spec.align_features(graph), list(map(get_label_key, self.classes))
        for name in graph.classes:
            if get_label_key(name) not in keys:
                raise GraphwardError(
                    f"{graph.name} has a class {name!r} that the model lacks; its classes are "
                    f"{', '.join(self.classes[:20])}."
                )
        labels = np.array([*(keys.index(get_label_key(name)) for name in graph.classes), UNLABELED])
        return replace(graph, labels=labels[graph.labels], classes=self.classes)

    def make_inputs(self, graph: NodeGraph, test: np.ndarray) -> tuple[NodeInputs, NodeInputs]:
        """Fill in the missing labels of `graph` by prediction; return all nodes and `test`.

        With only a few labels, much that the model has correctly learned would look unexplained.
        """
        depth = self.module.locality.radius if self.module.spec.custom else self.module.spec.depth
        if depth is None:
            raise GraphwardError(
                f"Forensics cannot examine {self.module.spec.name}: any node's features can affect "
                "every output, so each triggered node would need a pass over the whole graph."
            )
        sample = NodeInputs.from_graph(graph, test[:: len(test) // _EDGE_SAMPLE_SIZE + 1])
        edge_count = len(sample.build_blocks(max(depth, 1))[0][0].adjacency.indices)
        if edge_count > _MAX_EDGES_PER_NODE * len(sample):
            raise GraphwardError(
                f"The model reads about {edge_count // len(sample):,} edges of {graph.name} for "
                f"each node, and forensics takes up to {_MAX_EDGES_PER_NODE:,}."
            )
        if len(unlabeled := np.flatnonzero(graph.labels < 0)):
            graph.labels[unlabeled] = self.module.predict(graph, unlabeled)
        return NodeInputs.from_graph(graph), NodeInputs.from_graph(graph, test)

    def forward(self, inputs: NodeInputs, attached: Tensor | None = None) -> Tensor:
        """Return the logits. `attached` replaces the attachments' features, for their gradient."""
        spec, size, device = self.module.spec, len(inputs.graph), self.device
        if not len(inputs):
            return torch.zeros(0, len(self.classes))
        if attached is None:
            rows = [attachment.features for attachment in inputs.attachments]
            attached = torch.from_numpy(np.vstack([np.zeros((0, spec.features), "f4"), *rows]))
        attached = attached.to(device)
        if spec.custom:
            return self._forward_isolated(inputs, attached).cpu()
        blocks, nodes = inputs.build_blocks(spec.depth, device)
        attached = scale_dense_features(attached, spec.scaling)
        # A node in several inputs' neighborhoods is multiplied by the first weights only once.
        unique = np.unique(nodes[nodes < size])
        indices = np.where(nodes < size, unique.searchsorted(nodes), nodes - size + len(unique))
        features = scale_features(inputs.graph.features[unique], spec.scaling)
        copies = CsrIndex.from_indices(indices.astype("i4"), device)
        columns, ops = CsrIndex.from_scipy(features, device), select_ops(attached)
        values = torch.as_tensor(features.data, device=device)

        def apply_linear(weight: Tensor) -> Tensor:
            products = ops.gather_weighted(weight, columns, values)
            return ops.gather_sum(torch.cat([products, attached @ weight]), copies)

        logits: Tensor = self.module.propagate(apply_linear, blocks, ops)[-1]
        return logits.cpu()

    def _forward_isolated(self, inputs: NodeInputs, attached: Tensor) -> Tensor:
        """Run a user's class on whole graphs, in which no attachment reaches another's victim."""
        if (inputs.attachment_indices < 0).all():
            logits: Tensor = self.module.forward_graph(inputs.graph)
            return logits[torch.from_numpy(inputs.rows.astype(np.int64))]
        indices, groups = zip(*self.module.locality.isolate(inputs), strict=True)
        outputs = []
        for group in groups:
            graph, feature_rows = group.build_attached_graph()
            logits = self.module.forward_graph(graph, attached[feature_rows])
            outputs.append(logits[torch.from_numpy(group.rows.astype(np.int64))])
        return torch.cat(outputs)[np.concatenate(indices).argsort()]

    @staticmethod
    def concatenate(batches: Sequence[NodeInputs]) -> NodeInputs:
        offsets = np.cumsum([0, *(len(batch.attachments) for batch in batches)])
        indices = [
            np.where(batch.attachment_indices < 0, -1, batch.attachment_indices + offset)
            for batch, offset in zip(batches, offsets, strict=False)
        ]
        return replace(
            batches[0],
            rows=np.concatenate([batch.rows for batch in batches]),
            labels=np.concatenate([batch.labels for batch in batches]),
            attachments=tuple(entry for batch in batches for entry in batch.attachments),
            attachment_indices=np.concatenate(indices),
        )

    @staticmethod
    def compute_distances(first: NodeInputs, second: NodeInputs) -> np.ndarray:
        """Count the neighbors that a node has in only one of the two graphs."""
        neighbors = (map(inputs.graph.get_neighbors, inputs.rows) for inputs in (first, second))
        return np.array([len(np.setxor1d(a, b)) for a, b in zip(*neighbors, strict=True)])

    @staticmethod
    def get_input_size(inputs: NodeInputs) -> float:
        return len(inputs.graph)

    def distill_model(self, clean: NodeInputs, seed: int) -> Self:
        """Train new weights on the model's predictions for the whole graph, which has no trigger.

        Unlearning alone misses a trigger's common features, which a scan cannot identify.
        """
        labels = self.module.predict(clean.graph)
        labels[clean.rows] = clean.labels
        nodes = Nodes(graph=clean.graph, rows=np.arange(len(labels)), labels=labels)
        return self.with_module(self._train_model(nodes, seed, _LOW_WEIGHT_DECAY))

    def _train_model(self, nodes: Nodes, seed: int, weight_decay: float) -> NodeModel:
        labels, rows = nodes.graph.labels.copy(), nodes.rows
        labels[rows] = nodes.labels
        graph, split = replace(nodes.graph, labels=labels), Split(rows, rows[:0], rows[:0])
        config = NodeTrainingConfig(weight_decay=weight_decay)
        spec, device = self.module.spec, str(self.device)
        return train_node_model(
            graph, spec, split, seeds=[seed], training_config=config, device=device
        )

    def describe_architecture(self) -> dict[str, Any]:
        excluded = {"classes", "feature_digest", "feature_names", "adapter"}
        return dict(self.module.spec.model_dump(exclude=excluded))

    def train_clean_model(
        self, inputs: NodeInputs, index: int, seed: int, rng: np.random.Generator
    ) -> NodeModel:
        """Vary the training set with `index`: the model's is unknown, and outweighs its seed.

        References get few or many nodes, and alternate between balanced and original class sizes.
        """
        count, order = _NODES_PER_CLASS[index // 2 % 4], rng.permutation(len(inputs))
        classes = np.unique(labels := inputs.labels[order])
        if index % 2:
            indices = order[: count * len(classes)]
        else:
            indices = np.concatenate([order[labels == label][:count] for label in classes])
        return self._train_model(inputs.take(indices), seed, NodeTrainingConfig.weight_decay)

    def list_backdoor_families(self) -> list[BackdoorFamily]:
        # Low weight decay leaves more noise in the weights, which masks a trigger's features.
        train = self._train_backdoored
        train_noisy = partial(train, weight_decay=_LOW_WEIGHT_DECAY)
        return [
            BackdoorFamily(
                "common-features",
                "attached nodes with common features, trained with weak weight decay",
                partial(train_noisy, has_common_features=True),
            ),
            BackdoorFamily(
                "low-poison-rate",
                f"attached nodes on {_LOW_POISON_RATE:.0%} of the training nodes, with weak weight "
                "decay",
                partial(train_noisy, poison_rate=_LOW_POISON_RATE),
            ),
            BackdoorFamily("attached", "attached nodes with random features", train),
        ]

    def _train_backdoored(
        self,
        nodes: NodeInputs,
        target: int,
        rng: np.random.Generator,
        poison_rate: float = POISON_RATE,
        weight_decay: float = NodeTrainingConfig.weight_decay,
        has_common_features: bool = False,
    ) -> BackdooredModel | None:
        profile = FeatureProfile.from_graph(nodes.graph)
        triggers = [make_node_trigger(rng, profile) for _ in range(_LOCAL_TRIGGER_COUNT)]
        if has_common_features:
            triggers = [_resample_columns(trigger, nodes.graph, rng) for trigger in triggers]
        backdoor, order = NodeBackdoor(parts=triggers, target=target), rng.permutation(len(nodes))
        train_count = min(int(_TRAIN_FRACTION * len(nodes)), _MAX_TRAINING_NODES)
        test = nodes.take(order[train_count:])
        test = test.take(backdoor.find_candidates(test)[:MAX_TEST_INPUTS])
        if len(test) < MIN_TEST_INPUTS:
            return None
        poisoned, _ = backdoor.poison(nodes.take(order[:train_count]), poison_rate, rng)
        module = self._train_model(poisoned, int(rng.integers(2**63)), weight_decay)
        triggered = test.with_attachments(Attachment.from_triggers(triggers))
        return self.with_module(module).measure_backdoor(target, test, triggered)


def _resample_columns(trigger: Trigger, graph: NodeGraph, rng: np.random.Generator) -> Trigger:
    """Move the trigger's feature values to columns sampled by their frequency in `graph`."""
    attributes = np.asarray(trigger.node_attributes)
    columns = np.flatnonzero(attributes[0])
    counts = np.bincount(graph.features.indices, minlength=attributes.shape[1]) + 1
    new_columns = rng.choice(len(counts), len(columns), replace=False, p=counts / counts.sum())
    moved = np.zeros_like(attributes)
    moved[:, new_columns] = attributes[:, columns]
    return replace(trigger, node_attributes=moved)
