import re
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphward import GraphwardError, load_dataset
from graphward.io import limits
from tests.support import (
    assert_same_graphs,
    format_tu_files,
    get_edge_sets,
    make_random_graphs,
    write_tu,
)

GRAPHS = make_random_graphs(0, count=30, smallest=3)
TEXTS = format_tu_files(GRAPHS)


def write_zip():
    write_tu("source/TOY", TEXTS)
    return Path(shutil.make_archive("TOY", "zip", "source"))


@given(st.integers(0, 10**6))
def test_round_trip(seed):
    graphs = make_random_graphs(seed)
    with TemporaryDirectory() as directory:
        dataset = load_dataset(write_tu(directory, format_tu_files(graphs)))
    assert_same_graphs(dataset.graphs, graphs)
    assert dataset.classes == ("-1", "1", "10")


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text.rstrip(),
        lambda text: "\n" + text.replace("\n", "\n\n") + ",,\n",
        lambda text: text.replace(", ", "\t"),
        lambda text: text.replace(", ", "  "),
        lambda text: text.replace(", ", ";").replace(".", ","),
        lambda text: text.replace("\n", ",\n"),
        lambda text: "Export of 2 May\n\nfrom, to\n" + text,
        lambda text: "2026 screening results\n" + text,
        lambda text: text.replace("-", "\u2212").replace("e\u2212", "e-"),
        lambda text: "# a comment\n" + text,
        lambda text: re.sub(r"[^, \n]+", r'"\g<0>"', text),
    ],
)
def test_text_format_variants(transform):
    dataset = load_dataset(write_tu("toy", {part: transform(text) for part, text in TEXTS.items()}))
    assert_same_graphs(dataset.graphs, GRAPHS)
    assert dataset.classes == ("-1", "1", "10")


def test_zip_nested_directory_and_letter_case():
    assert_same_graphs(load_dataset(write_zip()).graphs, GRAPHS)
    assert_same_graphs(load_dataset("source").graphs, GRAPHS)
    directory = write_tu("upper", {part.swapcase(): text for part, text in TEXTS.items()})
    assert_same_graphs(load_dataset(directory).graphs, GRAPHS)


def test_one_direction_duplicates_and_loops():
    directed_edges = "".join(f"{a + 1}, {b + 1}\n" for a, b in zip(*GRAPHS.edges(), strict=True))
    for edges in (directed_edges, directed_edges + directed_edges, TEXTS["A"] + directed_edges):
        assert_same_graphs(load_dataset(write_tu("toy", TEXTS | {"A": edges})).graphs, GRAPHS)
    dataset = load_dataset(write_tu("toy", TEXTS | {"A": "1, 1\n" + directed_edges}))
    assert_same_graphs(dataset.graphs, GRAPHS)
    assert "1 self-loop" in dataset.notes[0]


def test_nodes_need_not_be_grouped_by_graph():
    texts = {
        "graph_indicator": "2\n1\n2\n1\n2\n",
        "A": "1,5\n2,4\n",
        "graph_labels": "0\n1\n",
        "node_labels": "10\n20\n30\n40\n50\n",
    }
    graphs = load_dataset(write_tu("toy", texts)).graphs
    assert get_edge_sets(graphs) == [{(0, 1)}, {(0, 2)}]
    assert graphs.node_labels.tolist() == [20, 40, 10, 30, 50]


def test_class_names_are_preserved():
    texts = format_tu_files(GRAPHS, ("Active", "not active", "active"))
    texts["graph_labels"] = "label\n" + texts["graph_labels"]
    dataset = load_dataset(write_tu("toy", texts))
    assert dataset.classes == ("Active", "not active")
    assert dataset.get_class_index("ACTIVE") == 0
    with pytest.raises(GraphwardError, match="Did you mean 'Active'"):
        dataset.get_class_index("activ")
    numeric = load_dataset(write_tu("toy", TEXTS))
    assert [numeric.get_class_index(name) for name in ("-1", "+1", "10.0")] == [0, 1, 2]
    with pytest.raises(GraphwardError, match=r"are -1, 1, 10\. Did you mean '10'"):
        numeric.get_class_index("9")


@pytest.mark.parametrize(
    ("part", "line", "text", "message"),
    [
        ("A", 5, "3", "expected 2"),
        ("A", 5, "3, x", "'x' is not a number"),
        ("A", 5, "0, 1", "node ids run from 1"),
        ("A", 5, "1, 99999", "node ids run from 1"),
        ("A", 5, f"1, {GRAPHS.node_count}", "two different graphs"),
        ("A", 5, "1.5, 2", "whole numbers"),
        ("graph_indicator", 1, "0", "start at 1"),
        ("graph_indicator", 9, "999999999999", "must be below"),
        ("graph_indicator", 9, "99", "has only 30 graphs"),
        ("graph_labels", 4, "NA", "not a number"),
        ("graph_labels", 4, "1, 2", "one value"),
        ("node_attributes", 1, "NA, 1, 2", "'NA' is not a number"),
        ("node_attributes", 7, "1, nan, 2", "missing or infinite"),
        ("node_attributes", 7, "1, , 2", "expected 3"),
        ("node_attributes", 7, "1, 1e300, 2", "too large"),
    ],
)
def test_error_names_invalid_line(part, line, text, message):
    lines = TEXTS[part].splitlines()
    lines[line - 1] = text
    with pytest.raises(GraphwardError, match=f"TOY_{part}.txt, line {line + 1}: .*{message}"):
        load_dataset(write_tu("toy", TEXTS | {part: "\n" + "\n".join(lines)}))


@pytest.mark.parametrize("part", TEXTS)
def test_error_names_truncated_file(part):
    lines = TEXTS[part].splitlines(keepends=True)
    with pytest.raises(GraphwardError, match=r"line \d+") as error:
        load_dataset(write_tu("toy", TEXTS | {part: "".join(lines[: len(lines) // 3])}))
    assert f"TOY_{part}.txt" in str(error.value)


def test_error_names_line_skipped_as_header():
    damaged = "NA\n" + TEXTS["graph_labels"].partition("\n")[2]
    with pytest.raises(GraphwardError, match=r"Line 1 of TOY_graph_labels\.txt is not data"):
        load_dataset(write_tu("toy", TEXTS | {"graph_labels": damaged}))


def test_missing_last_edge_is_detected():
    with pytest.raises(GraphwardError, match="lacks its reverse"):
        load_dataset(write_tu("toy", TEXTS | {"A": TEXTS["A"].rstrip().rpartition("\n")[0]}))


@pytest.mark.parametrize("edges", ["", "1, 2\n2, 1\n"])
def test_self_loop_confirms_trailing_edgeless_graphs(edges):
    last = GRAPHS.node_count
    with pytest.raises(GraphwardError, match=f"end the file with the line '{last}, {last}'"):
        load_dataset(write_tu("toy", TEXTS | {"A": edges}))
    confirmed = write_tu("toy", TEXTS | {"A": f"{edges}{last}, {last}"})
    assert load_dataset(confirmed).graphs.edge_count == bool(edges)


@settings(max_examples=200)
@given(st.sampled_from(sorted(TEXTS)), st.floats(0, 1), st.integers(0, 30), st.binary(max_size=6))
def test_corrupt_file_is_read_safely_or_rejected(part, position, removed, inserted):
    content = TEXTS[part].encode()
    offset = int(position * len(content))
    with TemporaryDirectory() as directory, suppress(GraphwardError):
        damaged = content[:offset] + inserted + content[offset + removed :]
        (write_tu(directory, TEXTS) / f"TOY_{part}.txt").write_bytes(damaged)
        graphs = load_dataset(directory).graphs
        graph_ids = np.repeat(np.arange(len(graphs)), graphs.sizes)
        assert len(graph_ids) == len(graphs.node_labels) == len(graphs.node_attributes)
        assert (graph_ids[graphs.indices] == np.repeat(graph_ids, graphs.degrees)).all()


def test_broken_missing_and_oversized_files(monkeypatch):
    archive = write_zip()
    Path("cut.zip").write_bytes(archive.read_bytes()[:500])
    with pytest.raises(GraphwardError, match="truncated"):
        load_dataset("cut.zip")
    with pytest.raises(GraphwardError, match=r"Did you mean 'TOY\.zip'"):
        load_dataset("TOI.zip")
    with pytest.raises(GraphwardError, match=r"lacks TOY_graph_indicator\.txt"):
        load_dataset(write_tu("partial", {"A": ""}))
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    with pytest.raises(GraphwardError, match="the limit is"):
        load_dataset(archive)


@pytest.mark.parametrize(
    ("indicator", "ids", "classes"),
    [("2 2 3 3", "23", "67"), ("1 1 3 3", "13", "57"), ("1 1 2 2", "12", "56")],
)
def test_empty_graph_is_skipped(indicator, ids, classes):
    texts = {
        "graph_indicator": indicator.replace(" ", "\n"),
        "A": "1,2\n2,1\n3,4\n4,3\n",
        "graph_labels": "5\n6\n7\n",
    }
    dataset = load_dataset(write_tu("toy", texts))
    (empty_id,) = set("123") - set(ids)
    assert dataset.ids == tuple(ids)
    assert [dataset.classes[index] for index in dataset.graphs.labels] == list(classes)
    assert f"graph {empty_id}: empty" in dataset.notes[0]


def test_unlabeled_dataset_with_unused_file():
    texts = {part: text for part, text in TEXTS.items() if part != "graph_labels"}
    directory = write_tu("toy", texts | {"edge_attributes": "0.5\n", "colors": "1\n"})
    dataset = load_dataset(directory, labelled=False)
    assert dataset.graphs.labels.tolist() == [-1] * len(GRAPHS)
    assert dataset.notes[0].startswith("The edge attributes are left out. TOY_edge_attributes.txt")
    assert dataset.notes[1:] == ("Files that are not used: 'TOY_colors.txt'.",)
