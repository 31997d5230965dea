"""Parsing of edits from files and command lines."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphward import GraphwardError
from graphward.oblivious.edits import Edit, parse_edit, parse_edit_arguments, read_edits
from graphward.oblivious.records import PlaintextGraph
from tests.oblivious.support import make_graph

EDITS = [
    Edit("add-edge", (3, 17), {}),
    Edit("add-node", (), {4: 0.5, 9: 2}),
    Edit("remove-edge", ("new", 3), {}),
    Edit("set-features", (5,), {1: 1, 2: 1}),
]


@given(
    st.sampled_from([" ", ",", "; ", "\t", '","']),
    st.sampled_from(["\n", "\r\n", "\n\n", ",,\n# note\n"]),
    st.sampled_from([str, str.upper, lambda text: text.replace("-", " ").title()]),
    st.sampled_from(["", "\ufeff", "Changes of 2027-01-04\nchange,u,v\n"]),
)
def test_edit_file_formats(tmp_path_factory, separator, ending, case, header):
    lines = ["add-edge 3 17", "add-node 4:0.5 9:2", "remove-edge new 3", "set-features 5 1 2"]
    path = tmp_path_factory.mktemp("edits") / "changes.txt"
    text = header + "".join(case(line.replace(" ", separator)) + ending for line in lines)
    path.write_bytes(text.encode())
    assert parse_edit_arguments(lines) == parse_edit_arguments(" ".join(lines).split()) == EDITS
    # The case of "new" is kept, because it could be an id.
    assert read_edits(path) == [*EDITS[:2], EDITS[2]._replace(nodes=(case("new"), 3)), EDITS[3]]


@pytest.mark.parametrize(
    ("line", "nodes", "node_id"),
    [
        ("add-edge user_1 a-b # note", ("user_1", "a-b"), None),
        ("add-edge,007,7", ("007", 7), None),
        ("add-edge O'Brien http://x/y#z", ("O'Brien", "http://x/y#z"), None),
        ('"add-edge","Lee, Ann","say ""hi"""', ("Lee, Ann", 'say "hi"'), None),
        ("'add-edge 3 17'", (3, 17), None),
        ("add-edge \"to add-node x\" 'a b'", ("to add-node x", "a b"), None),
        ("set-features a:b 4", ("a:b",), None),
        ("add-node id=007 4", (), "007"),
        ('add-node ID:"Lee, Ann" 4', (), "Lee, Ann"),
        ('add-node,"id=Lee, Ann",4', (), "Lee, Ann"),
    ],
)
def test_text_ids_are_verbatim(line, nodes, node_id):
    Path("changes.txt").write_text(f"change,u,v\n{line}\n")
    for edits in read_edits(Path("changes.txt")), parse_edit_arguments([line]):
        assert [(edit.nodes, edit.node_id) for edit in edits] == [(nodes, node_id)]
        assert edits[0].features == ({} if len(nodes) == 2 else {4: 1})


def test_arguments_keep_ids_with_spaces():
    arguments = ["add-node", "id=Ann Lee", "4 5", "add-edge", "Ann Lee", "add_on"]
    assert parse_edit_arguments(arguments) == [
        Edit("add-node", (), {4: 1, 5: 1}, "Ann Lee"),
        Edit("add-edge", ("Ann Lee", "add_on"), {}),
    ]


@pytest.mark.parametrize("line", ["add-edge 1 x", "set-features 1.000 4", "add-node id=x"])
def test_graph_without_ids_rejects_text(line):
    graph = make_graph([])
    plaintext = PlaintextGraph(graph.adjacency(), graph.features)
    with pytest.raises(GraphwardError, match="has no ids"):
        plaintext.make_records([parse_edit(line)], 16)
    records = plaintext.make_records(parse_edit_arguments(["add-node", "add-edge NEW 3.0"]), 16)
    assert (records[1].u, records[1].v) == (12, 3)


@pytest.mark.parametrize(
    "line",
    [
        "ad-edge 1 2",
        "delete 1 2",
        "1 2",
        "add-edge 1",
        "add-edge 1 2 3",
        "delete ann bob",
        "add-node 4:1,5",
        "add-node 1 1",
        "set-features 1,200 4",
        "add-node id= 4",
        "add-node 1:nan",
    ],
)
def test_invalid_edit_raises(line):
    Path("changes.txt").write_text(f"{line}\nadd-edge 0 1\n")
    with pytest.raises(GraphwardError, match="line 1: "):
        read_edits(Path("changes.txt"))
    with pytest.raises(GraphwardError):
        parse_edit(line)
