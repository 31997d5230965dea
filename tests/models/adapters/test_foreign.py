"""Models that were trained elsewhere give the outputs that they give there."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from graphward import GraphwardError, load_dataset, load_model
from graphward.data.schema import GraphSchema
from graphward.models.files import encode_model, is_foreign_file, load_foreign_model
from graphward.models.registry import build_model
from tests.models.adapters.support import (
    MOLECULE_MODEL,
    batch_molecules,
    make_molecules,
    save_module,
    write_class,
)
from tests.support import format_tu_files, make_random_graphs

pytest.importorskip("torch_geometric")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.detach().numpy(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("objective", "column_count"), [("multiclass", 1), ("multilabel", 3), ("regression", 2)]
)
def test_outputs_equal_those_on_from_smiles(objective, column_count):
    expected = save_module(MOLECULE_MODEL, num_tasks=column_count)(batch_molecules())
    schema, dataset = make_molecules(objective, column_count)
    model = load_foreign_model("weights.pt", MOLECULE_MODEL, schema)
    assert_close(model.logits(dataset.graphs)[:, -column_count:], expected)
    if objective == "regression":
        assert_close(model.predict(dataset.graphs), expected)


def test_inferred_arguments_survive_rebuilding_and_saving():
    code, batch = write_class("Reordered"), batch_molecules(torch.float32)
    sizes = {"in_channels": 9, "edge_dim": 3, "num_tasks": 1, "hidden": 12, "num_layers": 3}
    module = save_module(code, **sizes)
    schema, dataset = make_molecules("regression")
    model = load_foreign_model("weights.pt", code, schema)
    assert dict(model.spec.adapter.arguments) == sizes
    assert build_model(model.spec, 1).identity == model.identity
    Path("saved.safetensors").write_bytes(encode_model(model))
    assert is_foreign_file("weights.pt") and not is_foreign_file("saved.safetensors")
    expected = module(batch.batch, batch.edge_index, batch.x, batch.edge_attr)
    assert_close(load_model("saved.safetensors", code).logits(dataset.graphs), expected)


def test_probabilities_become_logits():
    code, (schema, dataset) = write_class("Probabilities"), make_molecules()
    expected = save_module(code, in_channels=9, out_channels=1)(batch_molecules(torch.float32))
    logits = load_foreign_model("weights.pt", code, schema).logits(dataset.graphs)
    assert_close(torch.tensor(logits).softmax(1)[:, 1], expected)


@pytest.mark.parametrize("use_node_attr", [False, True])
def test_features_equal_those_of_tu_dataset(use_node_attr):
    from torch_geometric.data import Batch
    from torch_geometric.datasets import TUDataset

    graphs = make_random_graphs(0, smallest=3)
    graphs.node_labels[graphs.node_labels == 3] = 7  # TUDataset keeps columns for absent labels
    files = format_tu_files(graphs)
    pairs = [map(int, line.split(",")) for line in files["A"].splitlines()]
    files["edge_labels"] = "".join(f"{(1, 2, 4)[sum(pair) % 3]}\n" for pair in pairs)
    (directory := Path("toy/raw")).mkdir(parents=True)
    for part, text in files.items():
        (directory / f"toy_{part}.txt").write_text(text)
    batch = Batch.from_data_list(list(TUDataset(".", "toy", use_node_attr=use_node_attr)))
    code = write_class("Reordered")
    module = save_module(code, in_channels=batch.num_features, edge_dim=4, num_tasks=3)
    dataset = load_dataset(str(directory))
    schema, _ = GraphSchema.fit(dataset, dataset.graphs.take(np.arange(2)), "auto")
    model = load_foreign_model("weights.pt", code, schema, dataset)
    expected = module(batch.batch, batch.edge_index, batch.x, batch.edge_attr)
    # TUDataset omits the last graph, which has no edges.
    assert_close(model.logits(dataset.graphs)[:-1], expected)


def test_user_tensors_are_not_rescaled():
    from torch_geometric.data import Batch, Data

    edge_index, generator = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), torch.Generator()
    values = 5 + torch.randn(4, 7, 2, generator=generator.manual_seed(0))
    items = [Data(v[:3], edge_index, v[3:], torch.tensor([i % 2])) for i, v in enumerate(values)]
    code, dataset, batch = (
        write_class("Reordered"),
        load_dataset(items),
        Batch.from_data_list(items),
    )
    module = save_module(code, in_channels=2, edge_dim=2, num_tasks=2)
    schema, _ = GraphSchema.fit(dataset, dataset.graphs, "auto")
    expected = module(batch.batch, batch.edge_index, batch.x, batch.edge_attr)
    assert_close(load_foreign_model("weights.pt", code, schema).logits(dataset.graphs), expected)


@pytest.mark.parametrize("name", ["Gine", "Gcn"])
def test_outputs_equal_those_in_dgl(name):
    dgl = pytest.importorskip("dgl")
    code, (schema, dataset) = write_class(name, "dgl"), make_molecules("multilabel")
    batch = batch_molecules().index_select(slice(4))  # GraphConv refuses the isolated ions
    graph = dgl.batch([dgl.graph(tuple(item.edge_index)) for item in batch])
    x, edge_attr = (torch.cat([item[key] for item in batch]) for key in ("x", "edge_attr"))
    if name == "Gine":
        expected = save_module(code)(graph, x, edge_attr)
    else:
        expected = save_module(code, in_feats=9, n_classes=1)(x.float(), graph)
    model = load_foreign_model("weights.pt", code, schema)
    assert_close(model.logits(dataset.graphs)[:4], expected)
    assert (model.spec.edge_features is None) == (name == "Gcn")


@pytest.mark.parametrize(
    ("key", "prefix"),
    [("state_dict", "model."), ("model_state_dict", ""), (None, "module."), ("safetensors", "")],
)
def test_checkpoint_layouts(key, prefix):
    state = save_module(MOLECULE_MODEL).state_dict()
    content = {prefix + name: tensor for name, tensor in state.items()}
    if key == "safetensors":
        safetensors.torch.save_file(content, "weights.pt")
    else:
        torch.save({key: content, "epoch": 3} if key else content, "weights.pt")
    model = load_foreign_model("weights.pt", MOLECULE_MODEL, make_molecules()[0])
    torch.testing.assert_close(model.inner.state_dict(), state)


class _TouchesFileOnLoad(torch.nn.Module):
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("content", [torch.nn.Linear(1, 1), _TouchesFileOnLoad()])
def test_pickled_module_is_refused_without_running(content, is_zip):
    torch.save(content, "weights.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(GraphwardError, match=r"holds a pickled object.*state_dict\(\)"):
        load_foreign_model("weights.pt", MOLECULE_MODEL, make_molecules()[0])
    assert not Path("executed").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"norms.1.bias": torch.ones(5)},
            r"'norms.1.bias' has shape \(5,\) in the file and \(64,\)",
        ),
        ({"head.bias": None}, "'head.bias' .* is not in the file"),
        ({"extra": torch.ones(2)}, "'extra' .* is not in the class"),
        ({"head.bias": torch.tensor([torch.nan])}, "'head.bias' .* not finite"),
        ({"epoch": 3}, "'epoch' is not a dense tensor"),
        ({"head.weight": torch.ones(3, 64), "head.bias": torch.ones(3)}, r"returns \(3, 3\)"),
    ],
)
def test_invalid_tensor_is_named(changes, message):
    state = save_module(MOLECULE_MODEL).state_dict() | changes
    torch.save({name: value for name, value in state.items() if value is not None}, "weights.pt")
    with pytest.raises(GraphwardError, match=message):
        load_foreign_model("weights.pt", MOLECULE_MODEL, make_molecules()[0])


def test_wrong_features_are_refused():
    schema, dataset = make_molecules()
    save_module(code := write_class("Reordered"), in_channels=7, edge_dim=3, num_tasks=1)
    with pytest.raises(GraphwardError, match=r"'embed.weight' has shape \(8, 7\) .* \(8, 9\)"):
        load_foreign_model("weights.pt", code, schema)
    save_module(code, in_channels=9, edge_dim=3, num_tasks=1)
    with pytest.raises(
        GraphwardError, match=r"'layers.0.att_edge' .* features that the data lacks"
    ):
        load_foreign_model("weights.pt", code, schema.model_copy(update={"edge_features": None}))
    save_module(MOLECULE_MODEL)
    labels, _ = GraphSchema.fit(dataset, dataset.graphs, "labels")
    with pytest.raises(GraphwardError, match="--features ogb"):
        load_foreign_model("weights.pt", MOLECULE_MODEL, labels, dataset)


def test_ambiguous_argument_is_refused():
    code, schema = write_class("Transformer"), make_molecules()[0]
    save_module(code, in_channels=9, out_channels=2, heads=4)
    with pytest.raises(GraphwardError, match=r"Transformer\(hidden=\.\.\., heads=\.\.\.\)"):
        load_foreign_model("weights.pt", code, schema)
    assert load_foreign_model("weights.pt", f"{code}(heads=4)", schema).inner.first.heads == 4
