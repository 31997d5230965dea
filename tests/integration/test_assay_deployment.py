"""A deployment whose clients hold different assays, and whose server has the validation rows."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import graphward
from graphward.federation.result import Run
from graphward.transport.keys import make_keys
from tests.federation.support import ASSAY_SETTINGS, write_assay_table
from tests.processes import find_free_port

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("label", ["oxygen,long", "value"])
def test_deployment_equals_simulation(label, monkeypatch):
    monkeypatch.setattr(Run, "render_report", lambda _: "")
    settings = ASSAY_SETTINGS | {"model": "gine"}
    data = {name: settings.pop(name) for name in ("split_column", "client_column")}
    data |= {"data": write_assay_table(), "label": label}
    expected = graphward.simulate(**data, **settings, attack="none")
    graphward.split(**data, out="data")
    # The second client brings its own table, which lacks the assay that it did not measure.
    table = pd.read_csv("assays.csv").query("site == 'Y' and split == 'train'")
    table[["smiles", label.partition(",")[0]]].to_csv("own.csv", index=False)
    make_keys(Path("keys"), ["127.0.0.1"], ["client-0", "client-1"])
    address = f"127.0.0.1:{find_free_port()}"
    with ThreadPoolExecutor() as executor:
        options = {"server": address, "wait": 20}
        clients = [
            executor.submit(
                graphward.join, **options, credentials=f"keys/client-{index}", data=path
            )
            for index, path in enumerate(["data/client-0", "own.csv"])
        ]
        actual = graphward.serve(
            **settings, data="data/server", credentials="keys/server", listen=address, wait=20
        )
        assert [client.result() for client in clients] == [3, 3]
    for name in ("selected_round", "validation_graphs", "tasks"):
        assert actual.summary[name] == expected.summary[name]
    actual_bytes, expected_bytes = (
        (r.path / "model.safetensors").read_bytes() for r in (actual, expected)
    )
    assert actual_bytes == expected_bytes
