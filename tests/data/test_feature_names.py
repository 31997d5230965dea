"""Feature columns are matched by name whenever a model is applied to new data."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphward
from graphward import GraphwardError, load_dataset, load_graph
from graphward.data.feature_names import match_columns
from graphward.data.nodes.examples import NodeDataset
from graphward.data.nodes.schema import NodeSchema
from graphward.data.schema import GraphSchema
from graphward.federation.config import Settings
from graphward.federation.setup import build_federation
from graphward.models.node.spec import NodeSpec

CHARGES = [(-1) ** (node // 3) * (1 + node / 100) for node in range(60)]
MASSES = [-charge for charge in CHARGES]
COLORS = ["blue", "green", "red"] * 20


def write_table(path, columns):
    path.parent.mkdir(exist_ok=True)
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def write_graph_set(name, **columns):
    """Write 20 paths of 3 nodes, whose class is the sign of CHARGES."""
    graph_ids = [node // 3 for node in range(60)]
    write_table(Path(name, "nodes.csv"), {"graph_id": graph_ids, "id": [0, 1, 2] * 20, **columns})
    edges = {"graph_id": sorted([*range(20)] * 2), "source": [0, 1] * 20, "target": [1, 2] * 20}
    write_table(Path(name, "edges.csv"), edges)
    write_table(Path(name, "graphs.csv"), {"graph_id": range(20), "class": "ab" * 10})
    return name


def write_graph(name, **columns):
    write_table(Path(name, "nodes.csv"), {"id": range(60), "label": "aaabbb" * 10, **columns})
    write_table(Path(name, "edges.csv"), {"source": range(59), "target": range(1, 60)})
    return name


def fit_data_schema(source):
    dataset = load_dataset(source)
    return GraphSchema.fit(dataset, dataset.graphs, "auto")[0]


@given(st.permutations(["a", "A", "b", "f[0]", "f[1]", "extra"]))
def test_any_order_is_matched(actual):
    expected = ["a", "A", "b", "f[0]", "f[1]"]
    indices, notes = match_columns(expected, actual, "data")
    assert [actual[index] for index in indices] == expected
    assert notes == ["Columns that the model does not take are left out: 'extra'."]


def test_repeated_names_are_rejected():
    with pytest.raises(GraphwardError, match="a name is repeated"):
        match_columns(["a", "b"], ["a", "a", "b"], "data")


def test_predict_matches_graph_attributes_by_name():
    data = write_graph_set("train", charge=CHARGES, mass=MASSES)
    graphward.simulate(data=data, attack="none", clients=2, rounds=1, out="run")
    expected = graphward.predict("run", data=data).probabilities
    reordered = write_graph_set("moved", MASS=MASSES, age=range(60), Charge=CHARGES)
    actual = graphward.predict("run", data=reordered)
    assert np.array_equal(actual.probabilities, expected)
    assert "Columns that the model does not take are left out: 'age'." in actual.notes
    with pytest.raises(GraphwardError, match=r"lacks .*'charge'.* has 'q_charge'"):
        graphward.predict("run", data=write_graph_set("renamed", q_charge=CHARGES, mass=MASSES))
    with pytest.raises(GraphwardError, match=r"lacks .*'mass'"):
        graphward.predict("run", data=write_graph_set("missing", charge=CHARGES))


def test_matching_by_position_is_noted():
    schema = fit_data_schema(write_graph_set("train", charge=CHARGES, mass=MASSES))
    dataset = load_dataset("train")
    assert schema.align_dataset(dataset).notes == dataset.notes
    unnamed = replace(dataset, attribute_names=None)
    assert "are taken as 'charge', 'mass'" in schema.align_dataset(unnamed).notes[-1]
    stored = schema.model_dump()
    del stored["features"]["names"]
    assert (
        "stores no feature names" in schema.model_validate(stored).align_dataset(dataset).notes[-1]
    )


def test_node_labels_keep_their_codes_and_column():
    schema = fit_data_schema(write_graph_set("train", type=COLORS))
    expected = schema.features.encode(load_dataset("train").graphs)[2]
    red_only = schema.align_dataset(load_dataset(write_graph_set("red", type=["Red"] * 60)))
    assert set(schema.features.encode(red_only.graphs)) == {expected}
    with pytest.raises(GraphwardError, match=r"lacks .*'type'.* has 'element'"):
        schema.align_dataset(load_dataset(write_graph_set("renamed", element=COLORS)))


def test_node_model_matches_columns_and_categories_by_name():
    data = write_graph("train", charge=CHARGES, mass=MASSES, color=COLORS)
    graph = load_graph(data)
    spec, schema = NodeSpec.from_graph(graph), NodeSchema.fit(NodeDataset.from_graph(graph))
    # No blue, and an unseen yellow: as many columns as before, each with another meaning.
    colors = [{"blue": "yellow", "red": "RED"}.get(color, color) for color in COLORS]
    other = load_graph(write_graph("other", color=colors, mass=MASSES, charge=CHARGES))
    expected = graph.features.toarray()
    expected[:, graph.feature_names.index("color=blue")] = 0
    for aligned in (
        spec.align_features(other),
        schema.align_dataset(NodeDataset.from_graph(other)).graph,
    ):
        assert np.array_equal(aligned.features.toarray(), expected)
        assert "'color=yellow'" in aligned.notes[-1]
    renamed = load_graph(write_graph("renamed", charge=CHARGES, mass=MASSES, hue=COLORS))
    with pytest.raises(GraphwardError, match=r"lacks .*'color'.* has 'hue'"):
        spec.align_features(renamed)
    # A model file without names still has their digest.
    unnamed = spec.model_copy(update={"feature_names": None})
    assert unnamed.align_features(graph) is graph
    with pytest.raises(GraphwardError, match="'hue=blue'"):
        unnamed.align_features(renamed)


@pytest.mark.parametrize("write", [write_graph_set, write_graph])
def test_names_are_sent_but_not_fingerprinted(write):
    data = write("train", charge=CHARGES, mass=MASSES)
    setup = build_federation(Settings(data=data, attack="none", clients=2))
    plan_json = setup.training_config.model_dump_json()
    assert '"charge","mass"' in plan_json
    for key in ("names", "feature_names"):
        plan_json = plan_json.replace(f',"{key}":["charge","mass"]', "")
    unnamed_plan = setup.training_config.model_validate_json(plan_json)
    assert "charge" not in plan_json
    assert replace(setup, training_config=unnamed_plan).fingerprint() == setup.fingerprint()
