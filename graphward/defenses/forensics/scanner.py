"""Phase two: cluster recovered triggers into a scanner. Field names are `scanner.json` keys."""

from collections.abc import Iterable, Mapping, Sequence
from operator import not_
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator
from scipy.cluster.hierarchy import fcluster, linkage

from graphward.attacks.backdoor.fragments import parse_fragment

FORMAT_VERSION = 2  # version 1 has no data hash and no positive control
MAX_TRIGGER_NODES = 64
_LOG_DEVIATION = 0.2
_SPECTRUM = ("flat", "coarse", "medium", "fine")
# Each family's attributes, with the minimum deviation of a cluster. A few triggers from one attack
# are more similar to each other than to those of the next attack of that kind.
ATTRIBUTES: dict[str, dict[str, float]] = {
    "subgraph": {"nodes": 1, "density": 0.15, "degree_spread": 0.5},
    "features": {"nodes": 1, "density": 0.15, "degree_spread": 0.5, "rarity": 0.75},
    "fragment": {"nodes": 1},
    "attached": {"nodes": 1, "links": 0.5, "features": _LOG_DEVIATION},
    "patch": {
        "area": _LOG_DEVIATION,
        "radius": 0.03,
        "row": 0.4,
        "column": 0.4,
        "brightness": 0.25,
    },
    "blend": {"opacity": 0.1} | dict.fromkeys(_SPECTRUM, _LOG_DEVIATION),
    "filter": dict.fromkeys(("mixing", "tint"), _LOG_DEVIATION),
    "warp": {"displacement": _LOG_DEVIATION},
}
LOG_ATTRIBUTES = ("features", "area", *_SPECTRUM, "mixing", "tint", "displacement")
type Level = Literal["graph", "node", "image"]
FAMILY_LEVELS: dict[str, Level] = dict.fromkeys(ATTRIBUTES, "image")
FAMILY_LEVELS |= {"subgraph": "graph", "features": "graph", "fragment": "graph", "attached": "node"}
_CLUSTER_DISTANCE, _MAX_CLUSTERS, _MAX_FRAGMENTS = 3.0, 4, 500

type Evidence = list[list[tuple[float, float]]]
"""For each cluster and class: the flip score and the memorization of the inverted trigger."""


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class AttributeRange(_Record):
    mean: float = Field(ge=-30, le=MAX_TRIGGER_NODES)
    deviation: float = Field(gt=0)


_UNGUIDED_RANGES = {  # (mean, deviation)
    "subgraph": {"nodes": (6, 1), "density": (0.7, 0.3)},
    "features": {"nodes": (4, 1), "density": (0.2, 0.2)},
    "fragment": {},
    "attached": {},
    "patch": {},
}


class Cluster(_Record):
    """Similar triggers of one family. An attribute that is not in `bands` is unconstrained."""

    form: str
    triggers: int = Field(ge=0)
    bands: dict[str, AttributeRange]
    fragments: tuple[str, ...] = Field(default=(), max_length=_MAX_FRAGMENTS, exclude_if=not_)
    """The SMILES of recovered fragments, which a scan adds to its library."""

    @classmethod
    def from_ranges(cls, family: str, count: int, ranges: Mapping[str, Sequence[float]]) -> Self:
        bands = {k: AttributeRange(mean=mean, deviation=std) for k, (mean, std) in ranges.items()}
        return cls(form=family, triggers=count, bands=bands)

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        if self.form not in ATTRIBUTES:
            raise ValueError(f"there is no form {self.form!r}")
        if set(self.bands) - set(ATTRIBUTES[self.form]):
            raise ValueError(f"a {self.form} has only {', '.join(ATTRIBUTES[self.form])}")
        for smiles in self.fragments:
            parse_fragment(smiles)
        return self


class ControlEvidence(_Record):
    """The inversion's results on one backdoored model of the positive control."""

    family: str
    target: int = Field(ge=0)
    sample_count: int = Field(ge=1)  # The number of clean inputs that the inversion used.
    trigger_effect: float | None = Field(ge=-1, le=1)
    """None if too few inputs were eligible for the trigger."""
    evidence: Evidence | None  # None if the backdoor did not work.
    fragment: str | None = Field(default=None, max_length=200, exclude_if=not_)


class Calibration(_Record):
    """The inversion's results on clean reference models."""

    model: dict[str, Any]  # The references' architecture.
    classes: tuple[str, ...]
    input_size: float = Field(gt=0)
    """The median node count of a graph, the node count of the one graph, or an image's size."""
    steps: int = Field(ge=1, le=100_000)
    evidence: list[Evidence] = Field(min_length=1)  # One entry for each reference model.
    data_hash: str | None = None  # None in a file of format version 1.
    planted: list[ControlEvidence] = []
    """The trials of the positive control that a scan has computed."""
    library_effects: dict[int, list[list[list[float]]]] = Field(default={}, exclude_if=not_)
    """By the index of a cluster that is searched: effects shaped (models, classes, triggers)."""


class Scanner(_Record):
    format_version: int = FORMAT_VERSION
    task: Level
    clusters: list[Cluster] = Field(min_length=1, max_length=100)
    calibration: Calibration | None = None

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if {FAMILY_LEVELS[cluster.form] for cluster in self.clusters} != {self.task}:
            raise ValueError(f"a cluster's form does not apply to {self.task}s")
        if self.calibration:
            shape = len(self.clusters), len(self.calibration.classes), 2
            controls = [entry.evidence for entry in self.calibration.planted]
            models = [*self.calibration.evidence, *(rows for rows in controls if rows is not None)]
            if any(np.shape(evidence) != shape for evidence in models):
                raise ValueError("the calibration does not match the clusters and classes")
        return self

    @property
    def is_guided(self) -> bool:
        return any(cluster.triggers for cluster in self.clusters)

    @property
    def has_library(self) -> bool:
        return any(cluster.form == "fragment" for cluster in self.clusters)

    @property
    def reference_count(self) -> int:
        return len(self.calibration.evidence) if self.calibration else 0

    @classmethod
    def make_unguided(cls, families: Iterable[str]) -> Self:
        """Return Neural Cleanse for images; otherwise, a scanner for any trigger of a few nodes."""
        names = [name for name in families if name in _UNGUIDED_RANGES]
        clusters = [Cluster.from_ranges(name, 0, _UNGUIDED_RANGES[name]) for name in names]
        return cls(task=FAMILY_LEVELS[names[0]], clusters=clusters)


def fit_scanner(
    triggers: Sequence[tuple[str, Mapping[str, float]]], fragments: Iterable[str] = ()
) -> Scanner:
    """Cluster (family, attributes) pairs within each family, and fit each cluster's ranges.

    Fragments form one cluster, since one search covers `fragments` and the whole library.
    """
    clusters = []
    for family, min_stds in ATTRIBUTES.items():
        rows = np.array([[row[k] for k in min_stds] for name, row in triggers if name == family])
        labels = _cluster_points(rows / list(min_stds.values())) if len(rows) else np.array([])
        smiles = tuple(dict.fromkeys(fragments))[:_MAX_FRAGMENTS] if family == "fragment" else ()
        labels = np.ones_like(labels) if smiles else labels
        for label in np.unique(labels):
            members = rows[labels == label]
            ranges = {
                name: (column.mean(), max(column.std(), min_std))
                for (name, min_std), column in zip(min_stds.items(), members.T, strict=True)
            }
            cluster = Cluster.from_ranges(family, len(members), ranges)
            clusters.append(cluster.model_copy(update={"fragments": smiles}))
    return Scanner(task=FAMILY_LEVELS[clusters[0].form], clusters=clusters)


def _cluster_points(points: np.ndarray) -> np.ndarray:
    """Return average-linkage labels, cut at `_CLUSTER_DISTANCE` minimum deviations."""
    if len(points) == 1:
        return np.ones(1, int)
    tree = linkage(points / np.sqrt(points.shape[1]), "average")
    labels = fcluster(tree, _CLUSTER_DISTANCE, "distance")
    return labels if labels.max() <= _MAX_CLUSTERS else fcluster(tree, _MAX_CLUSTERS, "maxclust")
