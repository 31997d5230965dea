from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, global_mean_pool

from graphward import GraphwardError, load_dataset, load_graph, simulate, split
from graphward.data.dataset import Dataset
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.io.export import to_dgl, to_pyg
from tests.support import assert_same_graphs, get_edge_sets, make_random_graphs

TOY = Dataset(name="toy", graphs=make_random_graphs(0, count=30), classes=("-1", "1", "10"))
LIBRARIES = [(to_dgl, "dgl"), (to_pyg, "torch_geometric")]


@pytest.mark.parametrize(("convert", "library"), LIBRARIES)
@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sets(st.sampled_from(["node_labels", "node_attributes"])))
def test_round_trip(convert, library, seed, absent):
    pytest.importorskip(library)
    graphs = replace(make_random_graphs(seed, largest=5), **dict.fromkeys(absent))
    dataset = replace(TOY, graphs=graphs, ids=tuple("abcdefghijkl"))
    actual = load_dataset(convert(dataset))
    assert_same_graphs(actual.graphs, graphs)
    assert (actual.name, actual.classes, actual.ids) == ("toy", TOY.classes, dataset.ids)


@pytest.mark.parametrize(("convert", "library"), LIBRARIES)
def test_one_graph_round_trip(convert, library):
    pytest.importorskip(library)
    full_graph = make_synthetic_graph()
    for graph in (full_graph.subgraph(np.arange(200)), full_graph.subgraph(np.array([700, 1400]))):
        assert (graph.degrees == 0).any()
        for actual in (load_graph(convert(graph)), load_graph([convert(graph)])):
            assert (actual.adjacency() != graph.adjacency()).nnz == 0
            assert (actual.features != graph.features).nnz == 0
    with pytest.raises(GraphwardError, match="is one graph"):
        load_dataset(convert(full_graph.subgraph(np.arange(9))))


def test_dgl_sets_batches_and_files():
    dgl = pytest.importorskip("dgl")
    pairs = list(to_dgl(TOY))
    graphs, labels = [graph for graph, _ in pairs], torch.stack([label for _, label in pairs])

    class CustomDataset(dgl.data.DGLDataset):
        def process(self):
            pass

        def __getitem__(self, index):
            return pairs[index]

        def __len__(self):
            return len(pairs)

    dgl.save_graphs("toy.bin", graphs, {"glabel": labels, "other": labels * 0})
    for source in (
        CustomDataset("own", raw_dir="."),
        (graphs, labels),
        (dgl.batch(graphs), labels),
        "toy.bin",
    ):
        assert_same_graphs(load_dataset(source).graphs, TOY.graphs)
    assert load_dataset("toy.bin", label="other").classes == ("0",)
    assert set(load_dataset(graphs, labelled=False).graphs.labels) == {-1}
    with pytest.raises(GraphwardError, match=r"Give \(graph, label\) pairs"):
        load_dataset(graphs)
    Path("truncated.bin").write_bytes(Path("toy.bin").read_bytes()[:900])
    with pytest.raises(GraphwardError, match="damaged or truncated"):
        load_dataset("truncated.bin")
    dgl.save_graphs("one.dgl", to_dgl(make_synthetic_graph()))
    assert load_graph("one.dgl").edge_count == make_synthetic_graph().edge_count


def test_pyg_input_variants():
    data = pytest.importorskip("torch_geometric.data")
    path = {"x": torch.eye(3)[[2, 0]], "edge_index": torch.tensor([[0, 1], [1, 1]])}
    items = [
        data.Data(**path, y=torch.tensor([[-1.0]])),
        data.Data(**path, y=torch.tensor([[float("nan")]])),
        data.Data(x=torch.eye(3), y=1),
    ]
    dataset = load_dataset(items)
    assert (dataset.classes, dataset.ids) == (("-1", "1"), ("1", "3"))
    assert dataset.graphs.node_labels.tolist() == [2, 0, 0, 1, 2]
    assert get_edge_sets(dataset.graphs) == [{(0, 1)}, set()]
    assert dataset.skipped == ("graph 2: no label",)
    edgeless = load_graph(data.Data(x=torch.eye(3), team=torch.tensor([4, 2, 4])), label="team")
    assert (edgeless.edge_count, edgeless.classes, edgeless.labels.tolist()) == (
        0,
        ("2", "4"),
        [1, 0, 1],
    )
    assert_same_graphs(load_dataset(data.Batch.from_data_list(to_pyg(TOY))).graphs, TOY.graphs)
    for invalid, message in [
        (data.Data(x=torch.eye(2), y=0), "different numbers of node attributes: 2 and 3"),
        (data.Data(**path, y=torch.ones(4)), "Graph 4 has 4 labels"),
        (data.Data(x=torch.eye(3)[:1], edge_index=path["edge_index"]), "edge_index of graph 4"),
        ("text", "this has a str"),
    ]:
        with pytest.raises(GraphwardError, match=message):
            load_dataset([*items, invalid])


def test_networkx_and_scipy():
    networks = [nx.path_graph(3), nx.empty_graph(2), nx.grid_2d_graph(2, 2)]
    expected = [{(0, 1), (1, 2)}, set(), {(0, 1), (0, 2), (1, 3), (2, 3)}]
    matrices = [nx.to_scipy_sparse_array(graph) for graph in networks]
    for graphs in (networks, matrices):
        for source in ((graphs, ["b", "a", "b"]), list(zip(graphs, "bab", strict=True))):
            dataset = load_dataset(source)
            assert (get_edge_sets(dataset.graphs), dataset.classes) == (expected, ("a", "b"))
    club = load_graph(nx.karate_club_graph())
    assert (len(club), club.edge_count, club.classes) == (34, 78, ("Mr. Hi", "Officer"))
    nx.set_node_attributes(networks[0], {n: np.array([n, 0.5]) for n in range(3)}, "x")
    assert load_graph(networks[0]).features.toarray().tolist() == [[0, 0.5], [1, 0.5], [2, 0.5]]
    assert load_graph((matrices[2], sparse.eye(4), [0, 1, 0, 1])).classes == ("0", "1")


def test_split_takes_objects():
    partition = split(data=TOY, clients=2, out="shards")
    assert_same_graphs(load_dataset("shards/server").graphs, TOY.graphs.take(partition.test))


NODES = torch.arange(10)
TRAIN, VALIDATION, TEST = NODES < 4, (NODES >= 4) & (NODES < 7), NODES >= 7


def make_cycle(library="pyg", **values):
    edge_index = torch.stack([NODES, NODES.roll(1)])
    values = {"x": torch.eye(10), "y": NODES % 2} | values
    if library == "pyg":
        return Data(**{"edge_index": edge_index} | values)
    graph = pytest.importorskip("dgl").graph(tuple(edge_index))
    graph.ndata.update(values)
    return graph


@pytest.mark.parametrize("library", ["pyg", "dgl"])
@pytest.mark.parametrize(
    ("masks", "sizes", "note"),
    [
        ({"train_mask": TRAIN, "test_mask": TEST}, [4, 0, 3], "no validation nodes"),
        ({"train_mask": TRAIN, "valid_mask": VALIDATION}, [4, 3, 3], "no test nodes"),
        ({"test_mask": TEST.byte()}, [7, 0, 3], "no train nodes"),
        ({"train_mask": TRAIN[:, None], "test_mask": TEST[:, None]}, [4, 0, 3], "no validation"),
        ({"train_mask": torch.stack([TRAIN, TEST], 1), "test_mask": TEST}, [4, 0, 3], "the first"),
        ({"train_mask": ~VALIDATION, "test_mask": TEST}, [7, 0, 3], "3 test node(s) are also"),
    ],
)
def test_masks_define_split(library, masks, sizes, note):
    graph = load_graph(make_cycle(library, **masks))
    assert [len(nodes) for nodes in graph.split] == sizes
    assert (graph.split.train[0], graph.split.test.tolist()) == (0, [7, 8, 9])
    assert note in " ".join(graph.notes)
    assert "not used:" not in " ".join(graph.notes)


def test_index_splits_and_unused_values():
    graph = load_graph(make_cycle(train_idx=NODES[:2], test_mask=NODES[8:], edge_attr=NODES))
    assert [nodes.tolist() for nodes in graph.split] == [[0, 1], [], [8, 9]]
    assert "Values that are not used: 'edge_attr'." in graph.notes
    graphs = [make_cycle(y=torch.tensor([label]), pos=torch.ones(10, 3)) for label in (0, 1)]
    assert "Values that are not used: 'pos'." in load_dataset(graphs).notes


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"edge_index": torch.ones(3, 2).long()}, r"edge_index .* shape \(3, 2\).*Transpose"),
        ({"edge_index": NODES}, r"edge_index .* shape \(10,\)"),
        ({"edge_index": torch.full((2, 3), 0.5)}, "edge_index .* whole numbers"),
        ({"edge_index": [[0, 1], [1]]}, "edge_index .* not an array"),
        ({"edge_index": torch.tensor([[0], [10]])}, "edge_index .* names node 10"),
        ({"x": torch.eye(9), "num_nodes": 10}, r"10 nodes"),
    ],
)
def test_malformed_pyg_graphs_are_rejected(values, message):
    with pytest.raises(GraphwardError, match=message):
        load_graph(make_cycle(**values))
    with pytest.raises(GraphwardError, match=message):
        load_dataset([make_cycle(**values, y=torch.tensor([label])) for label in (0, 1)])


@pytest.mark.parametrize("mask", [TRAIN[:9], TRAIN[:9].long(), NODES[8:] + 1, NODES / 2])
def test_malformed_masks_are_rejected(mask):
    with pytest.raises(GraphwardError, match="train_mask has shape"):
        load_graph(make_cycle(train_mask=mask))


RECEIVED_FEATURES = []


class EmbeddingNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.convolution = torch.nn.Embedding(67, 4), GCNConv(4, 2)

    def forward(self, x, edge_index, batch):
        RECEIVED_FEATURES.append(x)
        hidden = self.embedding(x).reshape(len(x), -1, 4).sum(dim=1)
        return global_mean_pool(self.convolution(hidden, edge_index), batch)


@pytest.mark.parametrize("shape", [(), (1,), (3,)])
def test_embedding_model_receives_integer_features(shape):
    RECEIVED_FEATURES.clear()
    features = (7 * NODES + 3).reshape(10, *[1] * len(shape)).expand(10, *shape)
    graphs = [make_cycle(x=features, y=torch.tensor([index % 2])) for index in range(20)]
    options = {"clients": 2, "malicious": 1, "rounds": 1, "trigger_features": True}
    simulate(data=graphs, model=EmbeddingNet, attack="cba", twin=False, out="run", **options)
    assert {x.dtype for x in RECEIVED_FEATURES} == {torch.int64}
    assert any(torch.equal(x[:10], features) for x in RECEIVED_FEATURES)
