"""Every version of every stored format has a fixture, which its reader opens.

first-release/ was written by commit 61a5071. Its report.html files are emptied, since only their
presence marks a run as finished.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import graphward
from graphward.client.app import create_fixed_client_app
from graphward.client.round import ClientSpec
from graphward.core.config_file import read_settings_file
from graphward.data.nodes.schema import NodeSchema
from graphward.data.schema import GraphSchema
from graphward.experiments.extraction.policy_training import load_policy
from graphward.experiments.forensics.files import read_scanner, read_triggers
from graphward.federation.checkpoint import CheckpointStore
from graphward.oblivious.owner_state import read_owner_state
from graphward.oblivious.store import Store
from graphward.runtime.grpc.state import PersistentNode
from graphward.serving.budget_store import BudgetStore
from graphward.serving.response_cache import ResponseCache
from graphward.transport.credentials import Allowlist
from tests.support import FIXTURES, ROOT, make_random_graphs


def read_checkpoint(directory):
    original = FIXTURES / directory / "checkpoint/model.safetensors"
    with safe_open(original, "np") as file:
        fingerprint = json.loads(file.metadata()["graphward"])["fingerprint"]
    return CheckpointStore(directory / "checkpoint", "model", fingerprint).load().records


def read_client_state(path):
    app = create_fixed_client_app(ClientSpec(client_id=0, examples=make_random_graphs(0)))
    return b"square" in PersistentNode("fixture", 0, app, path).dump_state()


def read_manifest(path):
    Path("sweep").mkdir(exist_ok=True)
    shutil.copy(path, "sweep/sweep.json")
    return graphward.sweep_report("sweep").summary["runs"] == 1


# By the module that defines the version. A name with {} needs a fixture for every version.
READERS = {
    "core/config_file": {
        "run-v{}/settings.toml": read_settings_file,
        "server-v{}/settings.toml": read_settings_file,
    },
    "core/results": {
        "run-v{}": graphward.load_run,
        "nettack-v{}": graphward.load_result,
        "sweep-v{}.json": read_manifest,
        "first-release/sweep": lambda path: graphward.load_run(next(path.glob("runs/*"))),
    },
    "data/schema": {"schema-v{}.json": GraphSchema.read, "node-schema-v{}.json": NodeSchema.read},
    "defenses/forensics/scanner": {"forensics-v{}": lambda path: read_scanner(str(path))},
    "experiments/extraction/policy_training": {"policy-v{}.safetensors": load_policy},
    "experiments/forensics/files": {
        "forensics-v{}/trigger.safetensors": lambda path: read_triggers(str(path))
    },
    "federation/checkpoint": dict.fromkeys(
        ("unfinished-v{}", "unfinished-nodes-v1", "server-v1", "first-release/unfinished"),
        read_checkpoint,
    ),
    "models/files": {
        "voting-v{}.safetensors": graphward.load_model,
        **dict.fromkeys(("run-v1", "oblivious-v1", "forensics-v1"), graphward.load_model),
        "first-release/sweep": lambda path: graphward.load_model(next(path.glob("runs/*"))),
    },
    "oblivious/store": {
        "oblivious-v{}/party-0": lambda path: Store(path, 0).state,
        "oblivious-v{}/graph-owner": read_owner_state,
        **{f"oblivious-published-v{v}/party-0": lambda path: Store(path, 0).state for v in (1, 2)},
    },
    "runtime/grpc/state": {"client-state-v{}.safetensors": read_client_state},
    "serving/budget_store": {
        "ledger-v{}.sqlite": lambda path: BudgetStore(path, 5).get_remaining("ann") == 3
    },
    "serving/response_cache": {
        "receipts-v{}.sqlite": lambda path: len(ResponseCache(path, "edition")) == 1
    },
    "transport/credentials": {"roster-v{}.json": Allowlist.read},
}


def find_format_versions():
    package, pattern = ROOT / "graphward", re.compile(r"^\w*FORMAT_VERSION = (\d+)", re.MULTILINE)
    return {
        path.relative_to(package).with_suffix("").as_posix(): int(match[1])
        for path in package.rglob("*.py")
        if (match := pattern.search(path.read_text()))
    }


VERSIONS = find_format_versions()
CASES = {
    (module, pattern.format(version)): read
    for module, readers in READERS.items()
    for pattern, read in readers.items()
    for version in range(1, VERSIONS.get(module, 1) + 1)
}


def test_every_format_and_fixture_has_reader():
    assert VERSIONS.keys() == READERS.keys()
    assert {Path(name).parts[0] for _, name in CASES} == {path.name for path in FIXTURES.iterdir()}


@pytest.mark.parametrize(("module", "name"), CASES)
def test_reader_opens_fixture_and_refuses_damaged_copy(module, name):
    read, source, path = CASES[module, name], FIXTURES / name, Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    source.copy(path)
    assert read(path)
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        file.unlink()  # a reader may still hold the file open
        file.write_text("This is not in any of the formats.")
    with pytest.raises(graphward.GraphwardError):
        read(path)


def test_version_1_voting_model_keeps_its_votes():
    graphs = graphward.load_dataset("synthetic").graphs.take(np.arange(12))
    votes = graphward.load_model(FIXTURES / "voting-v1.safetensors").count_votes(graphs)
    assert votes[:, 0].tolist() == [2, 0, 3, 0, 3, 1, 2, 0, 2, 0, 4, 0]


def test_first_release_checkpoint_resumes():
    directory = (FIXTURES / "first-release/unfinished").copy("run")
    lines = Path("run/checkpoint/model.jsonl").read_text().splitlines()
    stored_seconds = [round(json.loads(line)["seconds"], 6) for line in lines]
    run = graphward.simulate(out=directory, resume=True)
    assert run.rounds["round"] == [1, 2, 3]
    assert run.rounds["seconds"][:2] == stored_seconds  # those rounds were not trained again
