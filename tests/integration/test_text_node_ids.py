"""Text node ids in the prediction service and in model extraction."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from graphward import (
    GraphwardError,
    PredictionClient,
    extract,
    load_graph,
    load_model,
    serve_model,
    train,
)
from graphward.transport import keys
from tests.io.networks.support import read_result_csv, write_text_id_graph

pytestmark = pytest.mark.integration


def test_service_and_extraction_use_original_ids():
    graph = load_graph(write_text_id_graph(), label="team")
    graph = replace(graph, ids=np.array([f"{row:03}" for row in range(len(graph))], object))
    model = train(data=graph, epochs=10).path
    keys.make_keys(Path("keys"), ["127.0.0.1"], ["ann"], 1)
    model_versions = set()
    for query_count in (12, 0):  # a restart keeps the model version, and so the response cache
        copy = replace(graph, ids=np.array([f"{node_id} "[:-1] for node_id in graph.ids], object))
        with serve_model(model=model, data=copy, listen="127.0.0.1:0") as server:
            with PredictionClient(server.address, "keys/ann") as client:
                model_versions.add(client.model_version)
                expected = load_model(model).predict(graph)[[7, 3]]
                np.testing.assert_array_equal(client.query(["007", "003"]).labels, expected)
                with pytest.raises(GraphwardError, match="no node '7'"):
                    client.query([7])
            service_options = {
                "server": server.address,
                "credentials": "keys/ann",
                "compare": "none",
            }
            result = extract(data=graph, budget=12, seeds=1, **service_options)
        assert result.summary["bought"] == query_count
        assert {row["node"] for row in read_result_csv(result, "queries.csv")} < set(graph.ids)
    assert len(model_versions) == 1
