"""The transfer set and the triggered batches of a graph model."""

from dataclasses import replace

import numpy as np

from graphward.data.features import FeatureSchema
from graphward.data.graphs import Graphs
from graphward.defenses.hardening.fragments import cut_fragments, join_fragments
from graphward.defenses.hardening.graph_triggers import TriggerSampler
from graphward.models.base import Model

_SAMPLES_PER_JOINED_GRAPH, _MAX_JOINED_COUNT = 10, 20_000
_MIN_FRAGMENT_FRACTION = 0.25
_USES_PER_TRIGGER = 2
_SEARCH_STAGES = (2, 4, 7)


class GraphAugmenter:
    """Builds a student's inputs: a transfer set, and batches of it that contain triggers.

    Args:
        features: The model's node features.
        examples: The trusted party's graphs.
        public: Unlabeled graphs with the same features, or None.
        sample_count: The number of graphs in all training batches together.
        rng: The source of all random draws.

    Attributes:
        transfer_set: `examples` in order, then public graphs and graphs joined from two fragments.
    """

    def __init__(
        self,
        features: FeatureSchema,
        examples: Graphs,
        public: Graphs | None,
        sample_count: int,
        rng: np.random.Generator,
    ) -> None:
        self.examples, self.public, self.rng = examples, public, rng
        self.transfer_set = self._build_transfer_set(sample_count)
        self._sampler = TriggerSampler(features, examples)
        self._pool = self.transfer_set  # later followed by a triggered copy of itself
        self._remaining_use_count = self._stage_count = 0

    def _build_transfer_set(self, sample_count: int) -> Graphs:
        count = min(_MAX_JOINED_COUNT, 1 + sample_count // _SAMPLES_PER_JOINED_GRAPH)
        sources = [self.examples]
        if self.public is not None:
            sources.append(self.public.take(self.rng.permutation(len(self.public))[:count]))
        graphs = Graphs.concatenate(
            [replace(source, labels=np.zeros(len(source), np.int64)) for source in sources]
        )
        fractions = self.rng.uniform(_MIN_FRAGMENT_FRACTION, 1 - _MIN_FRAGMENT_FRACTION, count)
        fragments = []
        # The first fragment is always the party's, since public graphs may be of another domain.
        for fraction, source_count in (fractions, len(self.examples)), (1 - fractions, len(graphs)):
            sample = graphs.take(self.rng.integers(source_count, size=count))
            sizes = np.rint(sample.sizes * fraction).astype(np.int64)
            fragments.append(cut_fragments(sample, sizes, self.rng))
        return Graphs.concatenate([graphs, join_fragments(*fragments)])

    def build_batch(self, indices: np.ndarray, trigger_mask: np.ndarray) -> Graphs:
        """Return `transfer_set.take(indices)`, with triggers in the graphs of `trigger_mask`."""
        graphs = self.transfer_set
        if not trigger_mask.any():
            return graphs.take(indices)
        # Injection into all graphs at once costs far less than into each batch.
        if self._remaining_use_count <= 0:
            self._pool = Graphs.concatenate(
                [graphs, self._sampler.inject_triggers(graphs, self.rng)]
            )
            self._remaining_use_count = _USES_PER_TRIGGER * len(graphs)
        self._remaining_use_count -= int(trigger_mask.sum())
        return self._pool.take(indices + len(graphs) * trigger_mask)

    def search_triggers(self, student: Model) -> None:
        """Adapt the triggers of later batches to `student`. Called between training stages."""
        self._stage_count += 1
        # Other graphs seldom get an attachment, so the search would not repay its cost.
        if self.examples.smiles is not None and self._stage_count in _SEARCH_STAGES:
            self._sampler = self._sampler.search_fragments(student, self.transfer_set, self.rng)
            self._remaining_use_count = 0
