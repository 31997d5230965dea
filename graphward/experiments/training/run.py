"""`graphward train`: train, evaluate and save a node classifier."""

import time
from pathlib import Path

import numpy as np

from graphward.core.callbacks import Callback
from graphward.core.devices import require_device
from graphward.core.experiment import experiment
from graphward.core.plugins import is_code_reference
from graphward.core.results import open_job_directory, write_csv
from graphward.core.storage import write_atomically
from graphward.data.nodes.graph import NodeGraph, Split
from graphward.data.partitioning.nodes import get_default_split
from graphward.experiments.training.config import TrainConfig
from graphward.experiments.training.result import TrainResult, TrainSummary
from graphward.federation.input_hashes import hash_inputs
from graphward.federation.memory import estimate_node_training, require_memory
from graphward.models.adapters.construction import get_parameter_roles, load_code
from graphward.models.files import MODEL_FILE, encode_model
from graphward.models.node.spec import NodeSpec
from graphward.models.provenance import Provenance
from graphward.tasks.node_graphs import describe_graph, load_job_graph
from graphward.training.node_models import train_node_model
from graphward.training.node_training import NodeTrainingConfig


@experiment(TrainConfig)
def train(settings: TrainConfig, callback: Callback) -> TrainResult:
    """Train a node classifier on one graph, and write its model file to a run directory.

    Args:
        config: The path of a TOML file of settings.
        **overrides: Settings, named as the flags of `graphward train`. `data` may also be any
            object that `load_graph` accepts.

    Raises:
        GraphwardError: A setting or the data is invalid, `out` is not empty, memory is
            insufficient, or training diverges.
    """
    require_device(settings.device)
    if is_code_reference(settings.model):
        roles = get_parameter_roles(load_code(settings.model)).values()
        facts = {f"model_takes_{role}": role in roles for role in ("width", "depth")}
        settings = settings.check_applicability(**facts)
    settings, graph = load_job_graph(settings)
    split = get_default_split(graph, settings.seed)
    overrides = settings.model_dump(include={"width", "depth", "scaling"})
    heads = settings.heads if settings.model == "gat" and settings.depth > 1 else 1
    bias = settings.bias and settings.model != "linear"
    spec = NodeSpec.from_graph(graph, settings.model, heads=heads, bias=bias, **overrides)
    config = NodeTrainingConfig(**settings.model_dump(include=set(vars(NodeTrainingConfig()))))
    require_memory(estimate_node_training(spec, graph, split.train, settings.seeds))
    seeds = range(settings.seed, settings.seed + settings.seeds)
    with open_job_directory(settings, hash_inputs(settings, graph)) as directory:
        start_time = time.perf_counter()
        ensemble = train_node_model(
            graph, spec, split, seeds=seeds, training_config=config, device=settings.device
        )
        seconds = time.perf_counter() - start_time
        content = encode_model(ensemble.get_member(0), Provenance(training="centralized"))
        write_atomically(directory / MODEL_FILE, content)
        predicted = ensemble.predict(graph).reshape(len(seeds), -1)
        _write_predictions(directory / "predictions.csv", graph, split, predicted[0])
        summary = _summarize_training(graph, spec, split, predicted, seconds)
        return TrainResult(path=directory, summary=summary).save()


def _summarize_training(
    graph: NodeGraph, spec: NodeSpec, split: Split, predicted: np.ndarray, seconds: float
) -> TrainSummary:
    """`predicted` has the shape (seeds, nodes); its first row is the saved model's."""
    correct_mask, test_labels = predicted == graph.labels, graph.labels[split.test]
    accuracies, validation = correct_mask[:, split.test].mean(1), correct_mask[0, split.validation]
    majority_class = np.bincount(graph.labels[split.train]).argmax()
    confusion = np.zeros((len(spec.classes),) * 2, np.int64)
    np.add.at(confusion, (test_labels, predicted[0, split.test]), 1)
    return {
        "job": TrainConfig.job,
        "data": describe_graph(graph),
        "model": spec.model_dump(mode="json"),
        "split": "public" if graph.split else "random",
        "nodes": {name: len(nodes) for name, nodes in split._asdict().items()},
        "accuracy": accuracies[0],
        "validation_accuracy": validation.mean() if len(validation) else None,
        "majority_accuracy": (test_labels == majority_class).mean(),
        "seed_accuracies": accuracies.tolist(),
        "confusion": confusion.tolist(),
        "seconds": seconds,
        "notes": list(graph.notes),
    }


def _write_predictions(path: Path, graph: NodeGraph, split: Split, predicted: np.ndarray) -> None:
    split_names = np.full(len(graph), "", object)
    for name, nodes in split._asdict().items():
        split_names[nodes] = name
    class_names = np.array([*graph.classes, ""], object)  # the last entry is for unlabeled nodes
    columns = graph.ids.tolist(), split_names, class_names[graph.labels], class_names[predicted]
    header = ("node", "split", "label", "predicted")
    write_csv(path, (dict(zip(header, row, strict=True)) for row in zip(*columns, strict=True)))
