"""A deployed client's state file."""

from pathlib import Path

import pytest

from graphward import GraphwardError
from graphward.client.app import create_fixed_client_app
from graphward.client.round import ClientSpec
from graphward.runtime.grpc.state import PersistentNode
from tests.support import ROOT, make_random_graphs


def load_node(path):
    app = create_fixed_client_app(ClientSpec(client_id=0, examples=make_random_graphs(0)))
    return PersistentNode("fixture", 0, app, path)


def test_format_1_opens():
    node = load_node(ROOT / "tests/fixtures/client-state-v1.safetensors")
    assert node._round == 2
    assert b"square" in node.dump_state()


def test_damaged_file_is_rejected():
    Path("state.safetensors").write_text("truncated")
    with pytest.raises(GraphwardError, match=r"is damaged\. Deleting it resets"):
        load_node(Path("state.safetensors"))
