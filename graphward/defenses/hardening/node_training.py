"""Hardening of a node model: fine-tuning against the triggers that its own weights suggest.

A newly initialized student fails here. One party's community lacks whole classes, so what the model
knows about them cannot be relearned from it.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from graphward.core.errors import GraphwardError
from graphward.data.nodes.examples import Nodes
from graphward.data.nodes.graph import NodeGraph
from graphward.defenses.hardening.base import StudentPlan, require_finite_outputs
from graphward.defenses.hardening.config import HardeningConfig
from graphward.defenses.hardening.node_attributions import compute_attributions, score_features
from graphward.defenses.hardening.node_synthesis import NodeSynthesizer
from graphward.defenses.hardening.soft_labels import compute_soft_labels
from graphward.models.base import LabeledBatch, Model
from graphward.models.node.dropout import Dropout
from graphward.models.registry import build_model

_BATCH_SIZE, _LEARNING_RATE = 1100, 0.035  # half of a batch is real, and half synthetic
_DEFAULT_STEP_COUNT, _MAX_DERIVED_STEP_COUNT = 400, 1000
_COST_FRACTION = 2  # The student's samples for each of the teacher's, whose rounds cost more.
_TRIGGER_FRACTION = 0.06
_TEMPERATURE = 2.5
_TARGET_MARGIN = 4
"""Subtracted from a victim's logit for its trigger's class, since a real trigger is stronger."""
_POOL_SIZE, _POOL_PASS_COUNT = 6, 15  # building a batch costs several steps
_WALK_LENGTH = 4


def plan_node_training(
    teacher: Model,
    examples: Nodes,
    public: Any,
    config: HardeningConfig,
    teacher_sample_count: int | None,
    rng: np.random.Generator,
) -> StudentPlan:
    """Return the training of a copy of `teacher`. `examples.graph` may have unlabeled nodes.

    Raises:
        GraphwardError: `public` is given, or the outputs of `teacher` are not finite.
    """
    if public is not None:
        raise GraphwardError("A node model is hardened on its graph, and takes no public graphs.")
    batch_size = config.batch_size or _BATCH_SIZE
    steps = config.steps or _get_step_count(batch_size, teacher_sample_count)
    student = build_model(teacher.spec).to(teacher.device)
    student.load_state_dict(teacher.state_dict())
    # Dropout would make the student differ from the teacher by more than any trigger does.
    if isinstance(getattr(student, "dropout", None), Dropout):
        student.dropout = Dropout(0)  # type: ignore[assignment]
    builder = _BatchBuilder(teacher, examples, batch_size, bool(config.trigger_fraction), rng)
    batches = builder.iter_batches()

    def iter_batches(step_count: int) -> Iterator[LabeledBatch]:
        student.eval()  # for a user's dropout, and the statistics of its norms
        yield from islice(batches, step_count)

    return StudentPlan(
        student=student,
        iter_batches=iter_batches,
        loss_fn=lambda logits, targets: torch.nn.functional.cross_entropy(
            logits / _TEMPERATURE, targets
        ),
        steps=steps,
        batch_size=batch_size,
        learning_rate=config.learning_rate or _LEARNING_RATE,
        transfer_count=len(examples.graph),
    )


def _get_step_count(batch_size: int, teacher_sample_count: int | None) -> int:
    if teacher_sample_count is None:
        return _DEFAULT_STEP_COUNT
    count = _COST_FRACTION * teacher_sample_count // batch_size
    return min(max(1, count), _MAX_DERIVED_STEP_COUNT)


class _BatchBuilder:
    """Builds graphs with triggers, labeled with the teacher's predictions without them."""

    def __init__(
        self,
        teacher: Any,
        examples: Nodes,
        batch_size: int,
        has_triggers: bool,
        rng: np.random.Generator,
    ) -> None:
        self._teacher, self._graph, self._rng = teacher, examples.graph, rng
        self._real_count, self._trigger_fraction = batch_size // 2, _TRIGGER_FRACTION * has_triggers
        logits = require_finite_outputs(teacher.logits(self._graph))
        # A last row of zero logits gives the correction of each class's bias.
        outputs = np.pad(logits[examples.rows], ((0, 1), (0, 0)))
        calibrated = compute_soft_labels(teacher.spec.objective, outputs, examples.labels, 0)
        self._bias = np.log(calibrated.values[-1].clip(1e-12))
        probabilities = softmax(logits + self._bias, axis=1)
        probabilities[examples.rows] = np.eye(logits.shape[1])[examples.labels]
        attributions = compute_attributions(teacher, self._graph, rng)
        scores = score_features(attributions, self._graph.features, probabilities)
        self._synthesizer = NodeSynthesizer(self._graph, probabilities, scores, rng)

    def iter_batches(self) -> Iterator[LabeledBatch]:
        while True:
            pool = []
            for _ in range(_POOL_SIZE):
                pool.append(self._build_batch())
                yield pool[-1]
            yield from pool * (_POOL_PASS_COUNT - 1)

    def _build_batch(self) -> LabeledBatch:
        graph = self._synthesizer.add_nodes(self._sample_subgraph(), self._real_count)
        logits = self._teacher.logits(graph) + self._bias
        victims = np.flatnonzero(self._rng.random(len(graph)) < self._trigger_fraction)
        triggered, targets = self._synthesizer.attach_triggers(graph, victims)
        logits[victims, targets] -= _TARGET_MARGIN * (logits[victims].argmax(axis=1) != targets)
        labels = softmax(logits / _TEMPERATURE, axis=1).astype(np.float32)
        batch: LabeledBatch = self._teacher.collate(
            Nodes(graph=triggered, rows=np.arange(len(graph)), labels=labels)
        )
        return batch

    def _sample_subgraph(self) -> NodeGraph:
        """Return the graph, or if it is large, the part that some short random walks visit."""
        graph, rng = self._graph, self._rng
        if len(graph) <= 1.5 * self._real_count:
            return graph
        walks = [rng.integers(len(graph), size=max(1, self._real_count // (_WALK_LENGTH - 1)))]
        for _ in range(_WALK_LENGTH - 1):
            nodes = walks[-1][graph.degrees[walks[-1]] > 0]
            walks.append(graph.indices[graph.indptr[nodes] + rng.integers(graph.degrees[nodes])])
        return graph.subgraph(np.concatenate(walks))
