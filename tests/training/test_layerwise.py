import torch

from graphward.training.optimizers import Adam, LayerwiseAdam


def test_layerwise_adam_equals_adam_for_scalar_layers():
    actual, expected = torch.tensor([1.0, -2.0]), torch.tensor([1.0, -2.0])
    layerwise, adam = LayerwiseAdam([actual], 0.1, 0.01, sizes=[1, 1]), Adam([expected], 0.1, 0.01)
    for gradient in torch.tensor([[0.3, -1.0], [0.1, 2.0], [-0.5, 0.2]]):
        layerwise.step([gradient])
        adam.step([gradient])
    assert torch.allclose(actual, expected, atol=1e-5)
