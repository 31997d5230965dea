"""A federated client's training."""

import copy

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from graphward.models.flat import FlatModel
from graphward.models.graph.batch import GraphBatch
from graphward.training.config import TrainingConfig
from graphward.training.local_training import train_local
from tests.models.support import GRAPH_LAYERS, GRAPHS
from tests.skip_policy import NO_GPU
from tests.support import make_random_graphs, make_spec


@pytest.mark.skipif(not torch.cuda.is_available(), reason=NO_GPU)
@pytest.mark.parametrize("layer", GRAPH_LAYERS)
def test_cuda_training_matches_cpu(layer):
    config = TrainingConfig(
        model=make_spec(GRAPHS, layer), epochs=2, batch_size=8, learning_rate=1e-3, seed=0
    )
    results = []
    for device in ("cpu", "cuda"):
        model = FlatModel(config.model, device)
        loss = train_local(model, GRAPHS, config, None, np.random.default_rng(0)).loss
        results.append((loss, model.module.logits(GRAPHS)))
    (cpu_loss, cpu_logits), (cuda_loss, cuda_logits) = results
    assert cuda_loss == pytest.approx(cpu_loss, rel=1e-2)
    np.testing.assert_allclose(cuda_logits, cpu_logits, atol=0.02, rtol=0.02)


def test_two_rounds_match_torch_adam():
    config = TrainingConfig(
        model=make_spec(GRAPHS), epochs=1, batch_size=16, learning_rate=1e-3, seed=0
    )
    model = FlatModel(config.model)
    reference = copy.deepcopy(model.module)
    optimizer, optimizer_state = torch.optim.Adam(reference.parameters(), 1e-3), None
    for seed in range(2):
        optimizer_state = train_local(
            model, GRAPHS, config, optimizer_state, np.random.default_rng(seed)
        ).optimizer_state
        for indices in np.split(np.random.default_rng(seed).permutation(30), [16]):
            batch = GraphBatch.from_graphs(GRAPHS.take(indices), config.model)
            optimizer.zero_grad()
            cross_entropy(reference(batch), batch.labels).backward()
            optimizer.step()
    torch.testing.assert_close(model.module.state_dict(), reference.state_dict())


@pytest.mark.parametrize("layer", GRAPH_LAYERS)
def test_single_node_batch_is_finite(layer):
    graphs = make_random_graphs(0, count=5, largest=1)
    config = TrainingConfig(
        model=make_spec(graphs, layer), epochs=1, batch_size=4, learning_rate=1e-3, seed=0
    )
    model = FlatModel(config.model)
    assert np.isfinite(train_local(model, graphs, config, None, np.random.default_rng(0)).loss)
    assert all(np.isfinite(vector).all() for vector in model.get_weights().values())
