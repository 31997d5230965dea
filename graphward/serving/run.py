"""`graphward serve`: a model file and a graph, as a prediction service."""

from pathlib import Path

from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.core.experiment import experiment
from graphward.defenses.output_perturbation import compute_finite_logits
from graphward.models.node.loading import load_node_file
from graphward.serving.config import ServeConfig
from graphward.serving.server import PredictionServer
from graphward.tasks.node_graphs import load_job_graph


@experiment(ServeConfig)
def serve_model(settings: ServeConfig, callback: Callback) -> PredictionServer:
    """Start a prediction service in the background.

    Args:
        overrides: The settings of `graphward serve`. `data` may also be a graph object.

    Returns:
        The running server: a context manager with `address`, `wait()` and `close()`.

    Raises:
        GraphwardError: A setting or a file is invalid, or `listen` is in use.
    """
    if not (credentials := Path(settings.credentials).expanduser()).exists():
        raise GraphwardError(
            f"There are no keys at {credentials}. Create them with `graphward keys`, and pass the "
            "server's directory as --credentials."
        )
    settings, graph = load_job_graph(settings)
    model = load_node_file(settings.model, settings.code, graph)
    logits = compute_finite_logits(model, graph)
    return PredictionServer(settings, graph.ids, logits, model.spec.classes)
