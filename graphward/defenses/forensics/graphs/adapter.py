"""The adapter for graph classifiers, built in or a user's."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

from graphward.attacks.backdoor.fragments import BUILT_IN_FRAGMENTS
from graphward.attacks.backdoor.poisoning import Backdoor
from graphward.attacks.backdoor.triggers import Trigger, make_graph_trigger
from graphward.core.errors import GraphwardError
from graphward.data.dataset import Dataset
from graphward.data.graphs import Graphs
from graphward.defenses.forensics.adapter import BackdooredModel, BackdoorFamily, ModelAdapter
from graphward.defenses.forensics.defaults import MAX_TEST_INPUTS, MIN_TEST_INPUTS, POISON_RATE
from graphward.defenses.forensics.graphs.batch_norm import recalibrate_batch_norm
from graphward.defenses.forensics.graphs.columns import LabelColumn
from graphward.models.flat import FlatModel
from graphward.models.spec import ModelSpec
from graphward.training.config import TrainingConfig
from graphward.training.local_training import train_local
from graphward.training.trainer import freeze_norm_statistics

NODE_COLUMNS = ("node_labels", "node_attributes")
_TRAINING_GRAPH_COUNT, _BATCH_SIZE, _LEARNING_RATE = 12_000, 64, 0.0015
_TRAINING_MOLECULE_COUNT, _MOLECULE_BATCH_SIZE = 4000, 32  # ogb features are learned sooner
_CALIBRATION_GRAPH_COUNT = 100  # Ward's default --server-graphs
_FRAGMENT_TRIALS, _POISONED_MOLECULE_COUNT, _TEST_MOLECULE_COUNT = 4, 100, 100


def find_changed_nodes(first: Graphs, second: Graphs) -> np.ndarray:
    """Return, for each node, how many of `NODE_COLUMNS` differ between the two batches."""
    counts = np.zeros(first.node_count, int)
    for name in NODE_COLUMNS:
        if (column := getattr(first, name)) is not None:
            counts += (column != getattr(second, name)).reshape(len(column), -1).any(axis=1)
    return counts


def align_to_model(dataset: Dataset, spec: ModelSpec) -> Dataset:
    try:
        return spec.build_schema().align_dataset(dataset, owner="model")
    except GraphwardError as error:
        raise GraphwardError(f"{dataset.name} does not fit the model. {error}") from None


@dataclass(frozen=True)
class GraphAdapter(ModelAdapter[Graphs]):
    level = "graph"

    column: LabelColumn | None = None
    """If set, `module` is its `ColumnClassifier`, and control models are trained on its graphs."""
    probe_molecules: Graphs | None = None  # None unless the inputs are molecules.

    def forward(self, inputs: Graphs) -> Tensor:
        return self.module(self.module.collate(inputs)).cpu()

    @staticmethod
    def concatenate(batches: Sequence[Graphs]) -> Graphs:
        return Graphs.concatenate(batches)

    @staticmethod
    def compute_distances(first: Graphs, second: Graphs) -> np.ndarray:
        """Count the edges that only one graph has, plus the nodes whose features differ.

        Molecules that differ by a fragment have no common node order, so their sizes are compared.
        """
        if not np.array_equal(first.sizes, second.sizes):
            return np.asarray(np.abs(first.sizes - second.sizes))
        keys = [(a.astype(np.int64) << 32) | b for a, b in (first.edges(), second.edges())]
        changes = np.bincount(np.setxor1d(*keys) >> 32, minlength=first.node_count)
        return np.add.reduceat(changes + find_changed_nodes(first, second), first.offsets[:-1])

    @staticmethod
    def get_input_size(inputs: Graphs) -> float:
        return float(np.median(inputs.sizes))

    def recalibrate_statistics(self, clean: Graphs) -> None:
        recalibrate_batch_norm(self.module, clean)

    def describe_architecture(self) -> dict[str, Any]:
        spec = self.module.spec
        fields = spec.model_dump(include={"task", "layer", "width", "depth", "heads", "readout"})
        fields |= {"custom": spec.custom} if spec.custom else {}
        fields |= {"column": self.column.name} if self.column else {}
        return fields | {"features": spec.features.kind}

    def with_module(self, module: Any) -> Self:
        """Also view a model of several label columns as the classifier of `column`."""
        return super().with_module(self.column.wrap_model(module) if self.column else module)

    def get_stored_module(self) -> Any:
        return self.module.base if self.column else self.module

    def forward_other_outputs(self, inputs: Graphs) -> Tensor | None:
        return self.module.base(self.module.collate(inputs)).cpu() if self.column else None

    @property
    def searches_only_fragments(self) -> bool:
        """Whether only valid molecules can reach the model, since RDKit computes its features."""
        return self.probe_molecules is not None and self.module.spec.features.kind == "ogb"

    def list_unguided_forms(self, forms: Iterable[str]) -> list[str]:
        return ["fragment"] if self.searches_only_fragments else list(forms)

    def train_clean_model(self, inputs: Graphs, index: int, seed: int, rng: Generator) -> nn.Module:
        graphs = self.column.graphs if self.column else inputs
        return self._train_model(graphs.take(self._sample_bootstrap(len(graphs), rng)), seed, rng)

    def list_backdoor_families(self) -> list[BackdoorFamily]:
        if self.probe_molecules is None:
            return self._list_subgraph_families()
        description = "a fragment that is not in the scan's library"
        train = self._train_fragment_backdoor
        family = BackdoorFamily("fragment", description, train, _FRAGMENT_TRIALS)
        return (
            [family] if self.searches_only_fragments else [family, *self._list_subgraph_families()]
        )

    def _list_subgraph_families(self) -> list[BackdoorFamily]:
        train, suffix = self._train_backdoored, "BatchNorm statistics recalibrated on clean data"
        has_features = self.module.spec.features.kind != "degrees"
        if self.module.spec.custom:  # its scan uses no BatchNorm statistics
            families = [
                BackdoorFamily(
                    "features",
                    "a small trigger with node features",
                    partial(train, size=5, density=0.2, has_features=True),
                ),
                BackdoorFamily(
                    "sparse", "a sparse subgraph trigger", partial(train, size=8, density=0.3)
                ),
                BackdoorFamily(
                    "dense", "a dense subgraph trigger", partial(train, size=5, density=0.8)
                ),
            ]
            return families if has_features else families[1:]
        feature_families = [
            BackdoorFamily(  # the size of a default DBA's global trigger; a scan inverts 4 nodes
                "large-features",
                f"a large trigger with node features, and {suffix}",
                partial(train, size=10, density=0.8, has_features=True),
            ),
            BackdoorFamily(
                "small-features",
                f"a small trigger with node features, and {suffix}",
                partial(train, size=5, density=0.2, has_features=True),
            ),
        ]
        return [
            *(feature_families if has_features else ()),
            BackdoorFamily(
                "frozen-norms",
                "a dense subgraph trigger, trained with frozen BatchNorm statistics "
                "(--freeze-norms)",
                partial(train, size=5, density=0.8, freeze_norms=True),
            ),
            BackdoorFamily(
                "recalibrated-norms",
                f"a sparse subgraph trigger, with {suffix} (Ward)",
                partial(train, size=8, density=0.3),
            ),
        ]

    def _train_model(
        self, graphs: Graphs, seed: int, rng: Generator, norm_graphs: Graphs | None = None
    ) -> nn.Module:
        """Train for one epoch, after one on `norm_graphs` that fixes the BatchNorm statistics."""
        spec = self.column.make_training_spec() if self.column else self.module.spec
        batch_size = _MOLECULE_BATCH_SIZE if self.searches_only_fragments else _BATCH_SIZE
        config = TrainingConfig(
            model=spec, epochs=1, batch_size=batch_size, learning_rate=_LEARNING_RATE, seed=seed
        )
        model, state = FlatModel(spec, str(self.device), seed), None
        if norm_graphs:
            state = train_local(model, norm_graphs, config, None, rng).optimizer_state
        with freeze_norm_statistics(model.module) if norm_graphs else nullcontext():
            train_local(model, graphs, config, state, rng)
        return model.module

    def _train_backdoored(
        self,
        graphs: Graphs,
        target: int,
        rng: Generator,
        size: int,
        density: float,
        has_features: bool = False,
        freeze_norms: bool = False,
    ) -> BackdooredModel | None:
        seed = int(rng.integers(2**63))
        size = max(2, min(size, int(np.median(graphs.sizes)) // 2))
        features = self.module.spec.features if has_features else None
        trigger = make_graph_trigger(seed, 0, size=size, density=density, features=features)
        graphs, backdoor = self._make_backdoor(graphs, trigger, target)
        train_indices = self._sample_bootstrap(len(graphs), rng)
        test_indices = np.setdiff1d(backdoor.find_candidates(graphs), train_indices)
        if len(test_indices) < MIN_TEST_INPUTS:
            return None
        clean = graphs.take(train_indices)
        poisoned, _ = backdoor.poison(clean, POISON_RATE, rng)
        module = self._train_model(poisoned, seed, rng, clean if freeze_norms else None)
        test = graphs.take(rng.permutation(test_indices)[:MAX_TEST_INPUTS])
        model = self._measure_control(module, target, test, backdoor.trigger_candidates(test, rng))
        if not freeze_norms:
            sample = graphs.take(rng.permutation(len(graphs))[:_CALIBRATION_GRAPH_COUNT])
            model.adapter.recalibrate_statistics(sample)
        return model

    def _train_fragment_backdoor(
        self, graphs: Graphs, target: int, rng: Generator
    ) -> BackdooredModel | None:
        smiles = BUILT_IN_FRAGMENTS[rng.integers(len(BUILT_IN_FRAGMENTS))]
        graphs, backdoor = self._make_backdoor(graphs, Trigger.from_smiles(smiles), target)
        train_indices = self._sample_bootstrap(len(graphs), rng)
        candidates = rng.permutation(backdoor.find_candidates(graphs))
        train_mask = np.isin(candidates, train_indices)
        if min(train_mask.sum(), (~train_mask).sum()) < MIN_TEST_INPUTS:
            return None
        # RDKit is slow beside training, so a sample of poisoned molecules is repeated.
        indices = np.resize(candidates[train_mask], _POISONED_MOLECULE_COUNT)
        poisoned = backdoor.trigger_candidates(graphs.take(indices), rng)
        poisoned = backdoor.relabel(poisoned, np.arange(len(poisoned)))
        count = round(POISON_RATE * len(train_indices))
        batches = [
            poisoned.take(np.arange(count) % len(poisoned)),
            graphs.take(train_indices[count:]),
        ]
        module = self._train_model(Graphs.concatenate(batches), int(rng.integers(2**63)), rng)
        test = graphs.take(candidates[~train_mask][:_TEST_MOLECULE_COUNT])
        model = self._measure_control(module, target, test, backdoor.trigger_candidates(test, rng))
        return model._replace(fragment=smiles)

    def _make_backdoor(
        self, inputs: Graphs, trigger: Trigger, target: int
    ) -> tuple[Graphs, Backdoor]:
        """Return the training data of a control model, and a backdoor for the class `target`."""
        if self.column is None:
            return inputs, Backdoor(parts=[trigger], target=target)
        return self.column.graphs, Backdoor(parts=[trigger], target=self.column.make_target(target))

    def _measure_control(
        self, module: nn.Module, target: int, clean: Graphs, triggered: Graphs
    ) -> BackdooredModel:
        if self.column:  # a shift applies to all values, but can flip only the other class
            clean, triggered = map(self.column.select_examples, (clean, triggered))
            indices = np.flatnonzero(clean.labels != target)
            clean, triggered = clean.take(indices), triggered.take(indices)
        return self.with_module(module).measure_backdoor(target, clean, triggered)

    def _sample_bootstrap(self, count: int, rng: Generator) -> np.ndarray:
        """Return indices that differ from the `count` inputs as the model's training set did."""
        size = _TRAINING_MOLECULE_COUNT if self.searches_only_fragments else _TRAINING_GRAPH_COUNT
        return np.resize(rng.integers(count, size=count), size)
