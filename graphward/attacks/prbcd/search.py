"""PR-BCD, its greedy variant GR-BCD, and the random control. Each returns the pairs to flip."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
import torch
from numpy import ndarray

from graphward.attacks.prbcd.block import EMPTY_BLOCK, Block, PairSampler, project_onto_budget
from graphward.attacks.prbcd.losses import Loss
from graphward.core.errors import GraphwardError
from graphward.models.node.relaxed_model import RelaxedModel

_STEP_SIZE, _RESAMPLING_FRACTION, _FINAL_SAMPLE_COUNT = 0.3, 0.8, 20


@dataclass(frozen=True, kw_only=True)
class SearchProblem:
    model: RelaxedModel
    sampler: PairSampler  # Its `nodes` are the attacked nodes.
    loss: Loss
    budget: int
    block_size: int
    epochs: int
    track: Callable[[Sequence[int]], Iterable[int]] = iter  # Reports the progress of a loop.

    def _compute_loss(self, keys: ndarray, amounts: torch.Tensor | None) -> torch.Tensor:
        nodes = self.sampler.nodes
        logits = self.model.compute_logits(keys, amounts).index_select(0, torch.from_numpy(nodes))
        return self.loss(logits, torch.from_numpy(self.model.graph.labels[nodes]))

    @torch.no_grad()
    def score_flips(self, keys: ndarray) -> float:
        return self._compute_loss(keys, None).item()

    @torch.enable_grad()
    def compute_gradient(self, block: Block) -> ndarray:
        amounts = torch.from_numpy(block.amounts).requires_grad_()
        loss = self._compute_loss(block.keys, amounts)
        gradient = torch.autograd.grad(loss, amounts)[0].numpy()
        if not np.isfinite(gradient).all():
            raise GraphwardError("The model's gradient with respect to the edges is not finite.")
        return gradient


def search_projected(problem: SearchProblem) -> ndarray:
    """Ascend the relaxed flips, project them onto the budget, and resample those at 0.

    The last fifth of the epochs fine-tunes the best block. The result is the best discrete
    candidate among each epoch's largest amounts and 20 samples from the best block.
    """
    budget, size, sampler = problem.budget, problem.block_size, problem.sampler
    resampling_epochs = round(_RESAMPLING_FRACTION * problem.epochs)
    block = best_block = EMPTY_BLOCK
    best_loss, best_keys = -np.inf, block.keys
    for epoch in problem.track(range(problem.epochs)):
        if epoch < resampling_epochs:
            block = sampler.fill_block(block.select_top(max(budget, size // 2)), size)
        elif epoch == resampling_epochs:
            block = best_block
        gradient = problem.compute_gradient(block)
        # The step is relative to the gradient of the best pairs, and so independent of the
        # graph's size and of the scale of the logits.
        if len(steepest := Block(block.keys, gradient).select_top(budget).amounts):
            step_size = _STEP_SIZE / sqrt(max(0, epoch - resampling_epochs) + 1)
            values = block.amounts + gradient / steepest.mean() * step_size
            block = Block(block.keys, project_onto_budget(values, budget))
        keys = block.select_top(budget).keys
        if (loss := problem.score_flips(keys)) > best_loss:
            best_loss, best_keys, best_block = loss, keys, block
    keys, amounts = best_block.select_top(size)
    for _ in range(_FINAL_SAMPLE_COUNT):
        sample = keys[sampler.rng.random(len(keys)) < amounts]
        if len(sample) <= budget and (loss := problem.score_flips(sample)) > best_loss:
            best_loss, best_keys = loss, sample
    return best_keys


def search_greedy(problem: SearchProblem) -> ndarray:
    """In each epoch, flip the pairs of a new block that have the largest positive gradients."""
    flipped, step_count = EMPTY_BLOCK, min(problem.epochs, problem.budget)
    for step in problem.track(range(1, step_count + 1)):
        block = problem.sampler.fill_block(flipped, problem.block_size)
        scores = np.where(block.amounts > 0, np.inf, problem.compute_gradient(block))
        keys = Block(block.keys, scores).select_top(problem.budget * step // step_count).keys
        flipped = Block(keys, np.ones(len(keys), np.float32))
    return flipped.keys


def sample_random_flips(sampler: PairSampler, count: int) -> ndarray:
    """Return `count` distinct pairs from the distribution of the attack's candidates."""
    keys = EMPTY_BLOCK.keys
    while len(keys) < count:
        keys = np.union1d(keys, sampler.sample_keys(count - len(keys)))
    return keys


SEARCHES = {"projected": search_projected, "greedy": search_greedy}
