"""Remove a backdoor by training the model to ignore its trigger."""

from collections.abc import Container, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, smooth_l1_loss

from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.defenses.forensics.adapter import ModelAdapter
from graphward.defenses.forensics.decomposition import compute_flip_rate, inject_round_robin
from graphward.defenses.forensics.families import RecoveredTrigger
from graphward.defenses.forensics.optimization import minimize_loss
from graphward.tasks.targets import ClassTarget

_BATCH_SIZE, _TRIGGERS_PER_BATCH, _MIN_FLIP_RATE = 32, 4, 0.25
_DRIFT_WEIGHT, _TARGET_ERROR_WEIGHT, _OTHER_OUTPUT_WEIGHT = 30.0, 3.0, 3.0


@dataclass(frozen=True)
class Unlearner:
    adapter: ModelAdapter
    clean: Any
    steps: int
    learning_rate: float
    seed: int

    def validate_triggers(
        self, triggers: Sequence[RecoveredTrigger], target: int, families: Container[str]
    ) -> None:
        """Raise GraphwardError unless stored `triggers` are of `families`, and flip the model."""
        family = triggers[0].family
        error = GraphwardError(f"The {family} trigger does not fit this model's inputs.")
        if family not in families:
            raise error
        victims, rng = self.adapter.select_victims(self.clean, target), make_rng(self.seed, "check")
        try:
            flip_rate = compute_flip_rate(self.adapter, triggers, victims, target, rng)
        except AttributeError, LookupError, RuntimeError, TypeError, ValueError:
            raise error from None
        # A library's fragment only resembles the attacker's, so it may move inputs and flip few.
        if flip_rate < _MIN_FLIP_RATE and not (
            triggers[0].list_fragments() and self._raises_margin(triggers[0], target, rng)
        ):
            raise GraphwardError(
                f"--trigger flips only {flip_rate:.0%} of the clean inputs to class "
                f"{self.adapter.classes[target]} in this model. There is nothing to unlearn."
            )

    def _raises_margin(
        self, trigger: RecoveredTrigger, target: int, rng: np.random.Generator
    ) -> bool:
        triggered, indices = inject_round_robin(self.adapter, [trigger], self.clean, rng)
        if not len(triggered):
            return False
        before, after = (
            ClassTarget(target).compute_margins(self.adapter.compute_logits(inputs).numpy())
            for inputs in (self.clean, triggered)
        )
        return bool((after - before[indices]).mean() > 0)

    def unlearn(self, triggers: Sequence[RecoveredTrigger], target: int) -> ModelAdapter:
        """Return a student whose logits on triggered inputs are the teacher's on clean ones.

        Training on a hundred labels would overfit. They only correct the bias towards `target` that
        poisoning leaves; the teacher's logits and activations preserve the rest of its behavior.
        """
        teacher = self.adapter.distill_model(self.clean, self.seed)
        student, other_outputs = _copy_trainable(teacher), teacher.forward_other_outputs(self.clean)
        # A label column's threshold is fitted to the model, so its logits have no bias to correct.
        bias = _estimate_logit_bias(teacher, self.clean) if other_outputs is None else 0.0
        rng = make_rng(self.seed, "unlearn")

        def compute_loss(_: float) -> Tensor:
            batch = self._sample_batch(rng)
            subset = [triggers[i] for i in rng.permutation(len(triggers))[:_TRIGGERS_PER_BATCH]]
            triggered, indices = inject_round_robin(teacher, subset, batch, rng)
            teacher_logits, teacher_states = _forward_with_activations(teacher, batch)
            logits, states = _forward_with_activations(student, batch)
            expected = teacher_logits - bias
            residuals = logits - expected
            if len(triggered):
                residuals = torch.cat([residuals, student.forward(triggered) - expected[indices]])
            residuals = residuals - residuals.mean(dim=1, keepdim=True)  # softmax ignores a shift
            # A trigger may destroy an input's class. The uncertainty must not favor the target.
            is_triggered = torch.arange(len(residuals)) >= len(batch)
            favors_target = is_triggered & (residuals[:, target] > 0)
            errors = smooth_l1_loss(residuals, torch.zeros_like(residuals), reduction="none")
            errors = errors.mean(dim=1)
            drift = sum(
                ((state - reference).square().mean() / (reference.square().mean() + 1e-6)).cpu()
                for state, reference in zip(states, teacher_states, strict=True)
            )
            errors = errors.where(~favors_target, _TARGET_ERROR_WEIGHT * errors)
            loss = errors.mean() + _DRIFT_WEIGHT * drift / max(len(states), 1)
            if other_outputs is None:
                return loss
            actual, original = (model.forward_other_outputs(batch) for model in (student, teacher))
            assert actual is not None and original is not None
            squares = (actual - original).square() / (other_outputs.var(dim=0) + 1e-6)
            return loss + _OTHER_OUTPUT_WEIGHT * squares.mean()

        minimize_loss(student.module.parameters(), compute_loss, self.steps, self.learning_rate)
        student.module.requires_grad_(False)
        student.recalibrate_statistics(self.clean)  # or a later scan would flag the training data
        return student

    def fine_tune(self) -> ModelAdapter:
        """Return the control: a copy trained for as many steps on the clean labels alone."""
        student, rng = _copy_trainable(self.adapter), make_rng(self.seed, "unlearn")

        def compute_loss(_: float) -> Tensor:
            batch = self._sample_batch(rng)
            return cross_entropy(student.forward(batch), torch.from_numpy(batch.labels))

        minimize_loss(student.module.parameters(), compute_loss, self.steps, self.learning_rate)
        return student

    def _sample_batch(self, rng: np.random.Generator) -> Any:
        batch = self.clean.take(rng.integers(len(self.clean), size=_BATCH_SIZE))
        return self.adapter.augment_inputs(batch, rng)


def _copy_trainable(adapter: ModelAdapter) -> ModelAdapter:
    return replace(adapter, module=deepcopy(adapter.module).requires_grad_())


def _estimate_logit_bias(adapter: ModelAdapter, clean: Any) -> Tensor:
    """Return the constant excess of each class's logit; 0 for a class that `clean` lacks."""
    logits, labels = adapter.compute_logits(clean), torch.from_numpy(clean.labels)
    is_present = torch.bincount(labels, minlength=logits.shape[1]) > 0
    logits = logits.where(is_present, -1e4)
    bias = torch.zeros(len(is_present), requires_grad=True)
    log_scale = torch.zeros((), requires_grad=True)

    def compute_loss(_: float) -> Tensor:
        loss = cross_entropy((logits - bias) * log_scale.exp(), labels, reduction="sum")
        return loss + (bias * log_scale.exp()).square().sum() * len(is_present) / 2

    minimize_loss([bias, log_scale], compute_loss, steps=100, learning_rate=0.1)
    return bias.detach()


def _forward_with_activations(adapter: ModelAdapter, inputs: Any) -> tuple[Tensor, list[Tensor]]:
    """Return the logits, and the output of every leaf module that operates on nodes or pixels."""
    activations: list[Tensor] = []

    def record_output(_: nn.Module, __: Any, output: Any) -> None:
        if not (isinstance(output, Tensor) and output.is_floating_point() and output.dim()):
            return
        if output.numel() and (output.dim() > 2 or len(output) != len(inputs)):
            activations.append(output)

    leaves = (module for module in adapter.module.modules() if not any(module.children()))
    hooks = [module.register_forward_hook(record_output) for module in leaves]
    logits = adapter.forward(inputs)
    for hook in hooks:
        hook.remove()
    return logits, activations
