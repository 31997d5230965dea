"""Baseline: federated averaging as a standalone PyG or DGL training loop.

On a GPU, it uses fused Adam, keeps its test batches on the device, and never reads a loss.
"""

from importlib import import_module
from time import perf_counter
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from graphward.data.examples import Examples
from graphward.federation.setup import FederationSetup
from graphward.server.evaluation import Scores
from graphward.training.config import TrainingConfig


def _build_model(library: str, config: TrainingConfig) -> nn.Module:
    models = import_module(f"tests.models.references.{library}_models")
    return (models.CustomClassifier if config.model.custom else models.Classifier)(config.model)


def _build_loader(
    library: str, config: TrainingConfig, graphs: Examples, *, shuffle: bool
) -> DataLoader:
    models = import_module(f"tests.models.references.{library}_models")

    def collate_samples(samples: list[tuple[Any, int]]) -> tuple[Any, Tensor]:
        sample_graphs, labels = zip(*samples, strict=True)
        return models.batch_graphs(sample_graphs), torch.tensor(labels)

    samples = models.convert_graphs(graphs, config.model)
    return DataLoader(samples, config.batch_size, shuffle=shuffle, collate_fn=collate_samples)


class BaselineClient:
    def __init__(self, setup: FederationSetup, client_id: int, library: str = "pyg") -> None:
        config, client_spec = setup.training_config, setup.client_specs[client_id]
        graphs = client_spec.poisoned or client_spec.examples
        self.loader = _build_loader(library, config, graphs, shuffle=True)
        self.device = setup.settings.device
        self.model = _build_model(library, config).to(self.device)
        fused = None if self.device == "cpu" else True
        self.optimizer = torch.optim.Adam(
            self.model.parameters(), config.learning_rate, fused=fused
        )

    def train(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        self.model.load_state_dict(state)
        for samples in self.loader:
            batch, labels = samples
            if self.device != "cpu":
                batch, labels = (x.to(self.device, non_blocking=True) for x in samples)
            self.optimizer.zero_grad()
            nn.functional.cross_entropy(self.model(batch), labels).backward()
            self.optimizer.step()
        return self.model.state_dict()


class BaselineEvaluator:
    """Evaluates on the same graphs as Graphward and, like Graphward, collates them only once."""

    def __init__(self, setup: FederationSetup, library: str = "pyg") -> None:
        self.evaluation_sets, config = setup.evaluation_sets, setup.training_config
        self.objective = config.model.objective
        device = setup.settings.device
        self.model = _build_model(library, config).to(device).eval()
        self.batches = [
            [batch.to(device) for batch, _ in _build_loader(library, config, graphs, shuffle=False)]
            for graphs in (self.evaluation_sets.clean, *self.evaluation_sets.triggered.values())
        ]

    @torch.no_grad()
    def compute_scores(self, state: dict[str, Tensor]) -> Scores:
        self.model.load_state_dict(state)
        clean, *triggered = (
            torch.cat([self.model(batch) for batch in batches]).numpy(force=True)
            for batches in self.batches
        )
        return self.evaluation_sets.compute_scores(
            self.objective, clean, dict(zip(self.evaluation_sets.triggered, triggered, strict=True))
        )


def run_federation(setup: FederationSetup, library: str = "pyg") -> tuple[list[float], Scores]:
    """Return each round's seconds, and the last round's scores."""
    torch.manual_seed(setup.settings.seed)
    clients = [BaselineClient(setup, index, library) for index in range(setup.settings.clients)]
    evaluator = BaselineEvaluator(setup, library)
    state, seconds = evaluator.model.state_dict(), []
    for _ in range(setup.settings.rounds):
        start_time = perf_counter()
        states = [client.train(state) for client in clients]
        state = {name: sum(update[name] for update in states) / len(states) for name in state}
        scores = evaluator.compute_scores(state)
        seconds.append(perf_counter() - start_time)
    return seconds, scores
