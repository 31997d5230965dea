"""`graphward train-policy`, and the file that holds GPA's policy."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch
from matplotlib.figure import Figure

from graphward.attacks.extraction import reinforce
from graphward.attacks.extraction.policy import Policy
from graphward.core.callbacks import Callback
from graphward.core.devices import limit_threads
from graphward.core.experiment import experiment
from graphward.core.results import Output, Result, Table, open_job_directory, write_csv
from graphward.core.rng import make_rng
from graphward.core.tensor_files import read_versioned, write_versioned
from graphward.experiments.extraction.config import PolicyConfig, split_names
from graphward.io.sources import load_graph
from graphward.reporting.intervals import format_deviation
from graphward.reporting.page import encode_figure, render_page
from graphward.tasks.node_graphs import describe_graph

FORMAT_VERSION = 1
POLICY_FILE, _HEADER_KEY = "policy.safetensors", "graphward-policy"


class PolicySummary(TypedDict):
    job: str
    seed: int
    updates: int
    budget: int
    graphs: list[dict[str, Any]]
    seconds: float


@dataclass(frozen=True, kw_only=True)
class PolicyResult(Result[PolicySummary]):
    rewards: list[dict[str, Any]]

    def format_output(self) -> Output:
        return self.build_output(self._format_table(), files={"policy": POLICY_FILE})

    def render_report(self) -> str:
        figure = Figure(figsize=(10, 3.4))
        axes = figure.add_axes((0.07, 0.15, 0.92, 0.82), xlabel="Update", ylabel="Mean reward")
        for index in range(len(self.summary["graphs"])):
            rows = [row for row in self.rewards if row["graph"] == index]
            updates, rewards = ([row[name] for row in rows] for name in ("update", "reward"))
            axes.plot(updates, rewards, ".-", linewidth=1, label=f"Graph {index + 1}")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
        values: dict[str, Any] = {"title": "A policy for choosing queries", "summary": self.summary}
        values |= {"rows": self._format_table(), "plot": encode_figure(figure)}
        return render_page(__name__, "extraction_policy.html", **values)

    def _format_table(self) -> Table:
        rows = [["Accuracy after querying", "By the policy", "Before training", "At random"]]
        for graph in self.summary["graphs"]:
            entries = graph["policy"], graph["untrained"], graph["random"]
            rows.append(
                [graph["name"], *(format_deviation(e["mean"], e["std"], 3) for e in entries)]
            )
        return rows


def load_policy(source: str | Path | None = None) -> tuple[Policy, list[str]]:
    path, policy = Path(source or Path(reinforce.__file__).parent).expanduser(), Policy()
    path = path / POLICY_FILE if path.is_dir() else path
    description = "a policy from `graphward train-policy`"
    with read_versioned(path, FORMAT_VERSION, description, key=_HEADER_KEY) as file:
        policy.load_state_dict({name: torch.tensor(a) for name, a in file.load_arrays().items()})
        if not all(weight.isfinite().all() for weight in policy.parameters()):
            raise ValueError("a weight is not finite")
        return policy, list(map(str, file.header["graphs"]))


@experiment(PolicyConfig)
@limit_threads()
def train_policy(settings: PolicyConfig, callback: Callback) -> PolicyResult:
    """Train GPA's query policy by reinforcement learning, and write a run directory.

    Args:
        overrides: The settings of `graphward train-policy`.

    Raises:
        GraphwardError: A setting is invalid, or a graph has fewer than 2 * `budget` labeled nodes.
    """
    graphs = [load_graph(name) for name in split_names(settings.data)]
    for graph in graphs:  # raises before training starts if a graph has too few labels
        reinforce.PolicyEnvironment(graph, settings.budget, make_rng(settings.seed, "policy trial"))
    policy, start_time = Policy(settings.seed), time.perf_counter()
    options = settings.model_dump(include={"updates", "budget", "seed"})
    hashes = {f"data_{index}": graph.hash_content() for index, graph in enumerate(graphs)}
    with open_job_directory(settings, hashes) as directory:
        rows: list[dict[str, Any]] = []
        for index, reward in reinforce.iter_policy_updates(policy, graphs, **options):
            rows.append({"update": len(rows) + 1, "graph": index, "reward": reward})
            if len(rows) % 10 == 0:
                mean = np.mean([row["reward"] for row in rows[-10:]])
                callback.on_message(f"Update {len(rows)} of {settings.updates}: reward {mean:.3f}")
        header = {"graphs": [graph.name for graph in graphs], **options}
        arrays = {name: tensor.numpy() for name, tensor in policy.state_dict().items()}
        write_versioned(directory / POLICY_FILE, arrays, header, FORMAT_VERSION, key=_HEADER_KEY)
        callback.on_message("Comparing the policy with random queries.")
        summary: Any = {"job": settings.job, **options, "graphs": list(map(describe_graph, graphs))}
        for entry, graph in zip(summary["graphs"], graphs, strict=True):
            entry |= reinforce.evaluate_policy(policy, graph, **options)
        summary["seconds"] = time.perf_counter() - start_time
        write_csv(directory / "rewards.csv", rows)
        return PolicyResult(path=directory, summary=summary, rewards=rows).save()
