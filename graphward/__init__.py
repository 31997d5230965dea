"""Graphward: a security lab for graph neural networks."""

from typing import TYPE_CHECKING

from graphward.errors import GraphwardError
from graphward.experiment import forensics
from graphward.lazy import lazy_names

if TYPE_CHECKING:
    from graphward.attacks.backdoor.attack import Attack
    from graphward.attacks.nettack.attack import Nettack
    from graphward.data.nodes.graph import NodeGraph
    from graphward.data.nodes.sources import load_graph
    from graphward.data.objects import to_dgl, to_pyg
    from graphward.data.sources import load_dataset
    from graphward.experiment.audit.running import audit
    from graphward.experiment.extraction import extract
    from graphward.experiment.extraction_policy import train_policy
    from graphward.experiment.inspection import inspect_data
    from graphward.experiment.joining import join
    from graphward.experiment.nettack import nettack
    from graphward.experiment.oblivious_demo import oblivious_demo
    from graphward.experiment.partition import split
    from graphward.experiment.predicting import predict
    from graphward.experiment.prediction import serve_model
    from graphward.experiment.records import Result, load_result
    from graphward.experiment.run_folder import Run, load_run
    from graphward.experiment.serving import serve
    from graphward.experiment.settings import Settings
    from graphward.experiment.simulation import simulate
    from graphward.experiment.sweeps.results import sweep_report
    from graphward.experiment.sweeps.running import sweep
    from graphward.experiment.training import train
    from graphward.models.files import load_model
    from graphward.prediction.client import PredictionClient

__version__ = "0.1.0"
__all__ = [
    "Attack",
    "GraphwardError",
    "Nettack",
    "NodeGraph",
    "PredictionClient",
    "Result",
    "Run",
    "Settings",
    "audit",
    "extract",
    "forensics",
    "inspect_data",
    "join",
    "load_dataset",
    "load_graph",
    "load_model",
    "load_result",
    "load_run",
    "nettack",
    "oblivious_demo",
    "predict",
    "serve",
    "serve_model",
    "simulate",
    "split",
    "sweep",
    "sweep_report",
    "to_dgl",
    "to_pyg",
    "train",
    "train_policy",
]

_HOMES = {
    "Attack": "attacks.backdoor.attack",
    "Nettack": "attacks.nettack.attack",
    "NodeGraph": "data.nodes.graph",
    "PredictionClient": "prediction.client",
    "Result": "experiment.records",
    "Run": "experiment.run_folder",
    "Settings": "experiment.settings",
    "audit": "experiment.audit.running",
    "extract": "experiment.extraction",
    "inspect_data": "experiment.inspection",
    "join": "experiment.joining",
    "load_dataset": "data.sources",
    "load_graph": "data.nodes.sources",
    "load_model": "models.files",
    "load_result": "experiment.records",
    "load_run": "experiment.run_folder",
    "nettack": "experiment.nettack",
    "oblivious_demo": "experiment.oblivious_demo",
    "predict": "experiment.predicting",
    "serve": "experiment.serving",
    "serve_model": "experiment.prediction",
    "simulate": "experiment.simulation",
    "split": "experiment.partition",
    "sweep": "experiment.sweeps.running",
    "sweep_report": "experiment.sweeps.results",
    "to_dgl": "data.objects",
    "to_pyg": "data.objects",
    "train": "experiment.training",
    "train_policy": "experiment.extraction_policy",
}
__getattr__ = lazy_names(__name__, _HOMES)
