"""Stored state of each format version, and callers and services of different protocol versions."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from graphward import GraphwardError
from graphward.oblivious import rpc, store
from graphward.oblivious.owner_state import read_owner_state
from graphward.oblivious.store import Store
from tests.oblivious.support import SERVICES, Deployment
from tests.support import ROOT

pytestmark = pytest.mark.integration

STATE_DIRECTORY = Path("state")


def copy_fixture(version, name="oblivious"):
    shutil.copytree(ROOT / f"tests/fixtures/{name}-v{version}", STATE_DIRECTORY)


def read_versions():
    paths = [STATE_DIRECTORY / "dealer/dealer.json", *STATE_DIRECTORY.glob("party-?/*.json")]
    versions = {json.loads(path.read_text())["format_version"] for path in paths}
    return versions | {read_owner_state(STATE_DIRECTORY / "graph-owner")[0].format_version}


def set_version(path, version):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": version}))


@pytest.mark.parametrize("version", [1, 2])
def test_stored_state_answers_and_updates(version, caplog):
    copy_fixture(version)
    assert read_versions() == {version}
    with Deployment(STATE_DIRECTORY) as deployment:
        assert read_versions() == {store.FORMAT_VERSION}
        deployment.model = STATE_DIRECTORY / "model.safetensors"
        np.testing.assert_array_equal(
            deployment.query_logits(), np.loadtxt(STATE_DIRECTORY / "logits.txt")
        )
        assert deployment.owner.update(["add-edge 12 5"], flush=True).applied == 2
        deployment.assert_exact()
    assert ("disclosed to both servers" in caplog.text) == (version == 1)


@pytest.mark.parametrize("version", [1, 2])
def test_stored_64_bit_features_and_model_are_replaced_separately(version):
    copy_fixture(version, "oblivious-published")
    expected = np.loadtxt(STATE_DIRECTORY / "logits.txt")
    with Deployment(STATE_DIRECTORY) as deployment:
        np.testing.assert_array_equal(deployment.query_logits(), expected)
        if version == 2:
            assert not deployment.owner.publish().manifest.graph.narrow_features
            np.testing.assert_array_equal(deployment.query_logits(), expected)
        deployment.publish_model(STATE_DIRECTORY / "model.safetensors")
        deployment.assert_exact()
        assert deployment.owner.publish().manifest.graph.narrow_features
        deployment.assert_exact()
        np.testing.assert_allclose(deployment.query_logits(), expected, atol=2e-3)


def test_stored_ids_and_budget_open():
    copy_fixture(3)
    with Deployment(STATE_DIRECTORY) as deployment:
        deployment.model = STATE_DIRECTORY / "model.safetensors"
        assert deployment.client.get_remaining_budget() == 87
        expected = np.loadtxt(STATE_DIRECTORY / "logits.txt")
        np.testing.assert_array_equal(deployment.query_logits(), expected)
        assert deployment.owner.update(["add-edge eve 7"], flush=True).applied == 2
        deployment.assert_exact()


def test_update_keys_are_never_stored():
    copy_fixture(1)
    with Deployment(STATE_DIRECTORY) as deployment:
        deployment.owner.update()
        key_names = set(deployment.get_manifest().graph.get_batch_shapes())
    for directory in STATE_DIRECTORY, ROOT / "tests/fixtures/oblivious-v1":
        stored_names = {name for path in directory.rglob("*.shares") for name in load_file(path)}
        assert "scales" in stored_names
        assert not stored_names & key_names


def test_interrupted_migration_completes_prepared_commit(monkeypatch):
    copy_fixture(1)
    # The patch outlives the servers, or their periodic sync could complete the commit.
    with monkeypatch.context() as patch, Deployment(STATE_DIRECTORY) as deployment:
        deployment.model = STATE_DIRECTORY / "model.safetensors"
        promote = Store.promote_state
        patch.setattr(
            Store, "promote_state", lambda self, chain: self.party or promote(self, chain)
        )
        deployment.owner.update()  # party 1 stays prepared, as after a crash within the commit
        expected = deployment.compute_expected()
    paths = [*STATE_DIRECTORY.glob("party-1/*.json")]
    assert len(paths) == 2
    write_atomically = store.write_atomically

    def write_until_crash(*arguments, **options):
        if next(remaining_writes) == 0:
            raise SystemExit
        write_atomically(*arguments, **options)

    for write_count in range(len(paths)):
        for path in paths:
            set_version(path, 1)
        remaining_writes = itertools.count(write_count, -1)
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(store, "write_atomically", write_until_crash)
            Store(STATE_DIRECTORY / "party-1", 1)
        assert read_versions() == {1, store.FORMAT_VERSION}
        Store(STATE_DIRECTORY / "party-1", 1)
        assert read_versions() == {store.FORMAT_VERSION}
    set_version(STATE_DIRECTORY / "party-1/prepared.json", 1)
    with Deployment(STATE_DIRECTORY) as deployment:
        np.testing.assert_array_equal(deployment.query_logits(), expected)
    assert read_versions() == {store.FORMAT_VERSION}


def test_newer_format_is_rejected_unchanged():
    copy_fixture(2)
    set_version(path := STATE_DIRECTORY / "party-0/state.json", 4)
    content = path.read_bytes()
    with pytest.raises(GraphwardError, match="format version 4"):
        Store(path.parent, 0)
    assert path.read_bytes() == content


@pytest.mark.parametrize("version", [1, 2])
def test_earlier_caller_is_rejected(monkeypatch, version):
    with Deployment() as deployment:
        deployment.publish_inputs()
        with monkeypatch.context() as patch:
            patch.setattr(rpc, "_get_method_path", f"/graphward.v{version}.Oblivious/{{}}".format)
            for call in (
                lambda: deployment.owner.update(["add-node 1"]),
                lambda: deployment.client.query(0),
                lambda: deployment.publish_model(deployment.model),
            ):
                with pytest.raises(
                    GraphwardError, match=f"uses oblivious protocol version {version}"
                ):
                    call()
        deployment.assert_exact()
        assert deployment.owner.update().applied == 1
        deployment.assert_exact()


@pytest.mark.parametrize("service", SERVICES)
def test_earlier_service_is_rejected(monkeypatch, service):
    with Deployment() as deployment:
        epoch = deployment.publish_inputs().manifest.epoch
        deployment.stop_services(service)
        with monkeypatch.context() as patch:
            patch.setattr(rpc, "_VERSION", 2)
            deployment.start_services(service)
        with pytest.raises(GraphwardError, match=f"{service} at .* not support .* version 3"):
            deployment.owner.update(["add-node 1"])
        deployment.restart_services(service)
        assert deployment.get_manifest().epoch == epoch
        assert deployment.owner.update().applied == 1
        deployment.assert_exact()
