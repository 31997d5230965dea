"""`graphward predict`: apply a saved model to new data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphward.core.applicability import Condition, require_applicable
from graphward.core.errors import GraphwardError
from graphward.core.text import join_column_names
from graphward.data.dataset import UNLABELED
from graphward.data.labels import get_label_key
from graphward.experiments.prediction.foreign import load_foreign_predictor
from graphward.experiments.prediction.registry import INFERENCE_FUNCTIONS
from graphward.models.files import Source, is_foreign_file, load_model, read_header
from graphward.tasks.objectives import ColumnObjective, Multiclass, Multilabel, Regression

_MODEL_CONDITION = Condition(
    ["model"],
    "a model file of a user's class, and this one is built in",
    lambda *, is_custom_model: is_custom_model,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class PredictionResult:
    """The predictions of a model, with one row per graph or node.

    Attributes:
        ids: The identifier of each row in the user's data.
        classes: The model's class names, or the names of its target columns.
        probabilities: Shape (rows, classes). For "multilabel", each is that of class 1 in one
            assay. None for "regression".
        scores: Metrics over the rows that have a label of the model; empty if there are none.
        notes: Warnings about the data.
        objective: "multiclass", "multilabel" or "regression".
        values: For "regression", shape (rows, columns), in the units of the training labels.
        task_scores: The metrics of each target column that has labels, by name.
    """

    ids: Sequence[Any]
    classes: tuple[str, ...]
    probabilities: np.ndarray | None = None
    scores: dict[str, float]
    notes: tuple[str, ...]
    objective: str = Multiclass.name
    values: np.ndarray | None = None
    task_scores: dict[str, dict[str, float | None]] = field(default_factory=dict)

    @property
    def predicted(self) -> list[Any]:
        """Each row's most probable class, or else its list of values or of classes (0 or 1)."""
        if self.probabilities is None:
            return np.asarray(self.values).tolist()
        if self.objective == Multilabel.name:
            return (self.probabilities > 0.5).astype(int).tolist()
        return [self.classes[index] for index in self.probabilities.argmax(axis=1)]

    def iter_rows(self) -> Iterator[dict[str, Any]]:
        columns: dict[str, Sequence[Any]] = {"id": self.ids}
        if self.objective == Multiclass.name:
            columns["predicted"] = self.predicted
        for index, name in enumerate(self.classes):
            if self.probabilities is not None:
                columns[f"p_{name}"] = self.probabilities[:, index].round(6).tolist()
            elif self.values is not None:  # significant digits, since the units have any scale
                columns[f"predicted_{name}"] = [float(f"{v:.7g}") for v in self.values[:, index]]
        for row in zip(*columns.values(), strict=True):
            yield dict(zip(columns, row, strict=True))


def predict(
    file: Source,
    *,
    data: Any,
    model: str | type | None = None,
    label: str | Sequence[str] | None = None,
    smiles: str | None = None,
    features: str = "auto",
    objective: str = "auto",
) -> PredictionResult:
    """Apply a saved model to new data.

    Args:
        file: A model file, the run directory that holds it, or a plain `state_dict` of `model`.
        data: A source that `load_dataset` accepts, or `load_graph` for a node classifier.
        model: The class of a custom model, or "file.py:Name". Model files hold no code.
        label: The columns of true classes or values, for `scores`. By default, a model with
            target columns is scored on those that have the same names.
        smiles: The column of SMILES, if it is ambiguous.
        features: For a `state_dict`, the kind of features that it was trained on.
        objective: For a `state_dict`, the meaning of its outputs, if `label` does not show it.

    Raises:
        GraphwardError: The file or data is invalid, the features are not the model's, an argument
            does not apply, or the model's outputs are not finite.
    """
    label = label if label is None or isinstance(label, str) else join_column_names(label)
    columns = {"label": label, "smiles": smiles}
    if is_foreign_file(file):
        module = load_foreign_predictor(file, model, data, columns, features, objective)
    else:
        is_custom_model = bool(read_header(file)[0].get("custom"))
        require_applicable([_MODEL_CONDITION], {"model": model}, is_custom_model=is_custom_model)
        for name, value in (("features", features), ("objective", objective)):
            if value != "auto":
                raise GraphwardError(f"--{name} applies to a state_dict, and {file} records it.")
        module = load_model(file, model)
    spec = module.spec
    if spec.task not in INFERENCE_FUNCTIONS:
        raise GraphwardError(f"{file} classifies {spec.task}s, which predict does not read.")
    loaded, ids, data_labels, logits = INFERENCE_FUNCTIONS[spec.task](module, data, columns)
    if not np.isfinite(logits).all():
        raise GraphwardError(f"{file} gives results that are not finite for this data.")
    if isinstance(spec.objective, ColumnObjective):
        return _predict_columns(spec, ids, logits, data_labels, loaded.notes)
    assert isinstance(spec.objective, Multiclass)
    keys, data_keys = (list(map(get_label_key, x.classes)) for x in (spec, loaded))
    class_map = [keys.index(key) if key in keys else UNLABELED for key in data_keys]
    labels = np.array([*class_map, UNLABELED])[data_labels]
    scores, notes = {}, loaded.notes
    if (scored_mask := labels >= 0).any():
        scores = spec.objective.compute_metrics(logits[scored_mask], labels[scored_mask])
        del scores["commonest_answer_rate"]
    if count := np.count_nonzero(~scored_mask & (data_labels >= 0)):
        notes += (f"{count:,} row(s) have a class that the model lacks, and are not scored.",)
    probabilities = spec.objective.compute_probabilities(logits)
    return PredictionResult(
        ids=ids, classes=spec.classes, probabilities=probabilities, scores=scores, notes=notes
    )


def _predict_columns(
    spec: Any, ids: Sequence[Any], outputs: np.ndarray, labels: np.ndarray, notes: tuple[str, ...]
) -> PredictionResult:
    objective = spec.objective
    tasks = objective.compute_task_metrics(outputs, labels)
    is_regression, is_labeled = isinstance(objective, Regression), ~np.isnan(labels).all(axis=0)
    return PredictionResult(
        ids=ids,
        classes=spec.classes,
        objective=objective.name,
        probabilities=None if is_regression else objective.compute_probabilities(outputs),
        values=objective.decode(outputs) if is_regression else None,
        scores=objective.average_task_metrics(tasks),
        task_scores={spec.classes[i]: tasks[i] for i in np.flatnonzero(is_labeled)},
        notes=notes,
    )
