"""The optimizers."""

import torch

from graphward.training.optimizers import Adam


def test_scheduled_adam_matches_torch():
    actual, expected = (torch.linspace(-1, 1, 6).requires_grad_() for _ in range(2))
    optimizer = Adam([actual], 0.1, 0.01, schedule=lambda step: 1 / (step + 1))
    reference = torch.optim.Adam([expected], 0.1, weight_decay=0.01)
    scheduler = torch.optim.lr_scheduler.LambdaLR(reference, optimizer.schedule)
    for _ in range(4):
        optimizer.step([actual.detach().cos()])
        expected.grad = expected.detach().cos()
        reference.step()
        scheduler.step()
    torch.testing.assert_close(actual, expected)
