"""Exported modules give Graphward's outputs in a process that cannot import it."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from graphward import GraphwardError, export
from graphward.data.dataset import Dataset
from graphward.data.schema import GraphSchema
from graphward.models.adapters.custom import load_code, resolve_custom_spec
from graphward.models.files import encode_model
from graphward.models.ops import numba_autograd, reference
from graphward.models.registry import build_model
from graphward.models.spec import ModelSpec
from tests.models.adapters.support import MOLECULE_MODEL, SMILES, make_molecules
from tests.models.support import GRAPH, GRAPHS, NODE_LAYERS, make_node_model
from tests.support import make_spec

pytestmark = pytest.mark.integration
NAMES = ('"""\nimport os\n\'\\', "{{ 7 * 7 }} <script>é\r")
SCRIPT = """
import runpy, sys, torch
sys.modules["graphward"] = None  # makes importing it fail
from torch_geometric.data import Batch
results = {}
for name, (file, custom_file, function, inputs) in torch.load("inputs.pt").items():
    module = runpy.run_path(file)
    if custom_file:
        model = runpy.run_path(custom_file)["Net"]().eval()
        model.load_state_dict(torch.load(f"{name}/state_dict.pt"))
    else:
        model = module["load_model"]()
    outputs = model(Batch.from_data_list([module[function](*item) for item in inputs])).detach()
    results[name] = outputs, module["decode"](outputs), module.get("CLASSES", module.get("COLUMNS"))
torch.save(results, "results.pt")
"""


def make_graph_model(schema, layer, readout="mean"):
    """Randomize every tensor, so that a misplaced one changes the outputs."""
    schema = schema.model_copy(update={"classes": NAMES})
    spec = ModelSpec.from_schema(schema, layer, width=18, depth=2, heads=3, readout=readout)
    if layer == "custom":
        spec = resolve_custom_spec(spec, load_code(MOLECULE_MODEL))
    model, generator = build_model(spec).eval(), torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        offsets = torch.rand(tensor.shape, generator=generator) / 5
        tensor += 0 if name.endswith("eps") else offsets - 0.1
    return model


def list_graph_inputs(graphs, spec):
    inputs = []
    for graph in (graphs.take(np.array([index])) for index in range(len(graphs))):
        nodes = {"labels": graph.node_labels, "attributes": graph.node_attributes}
        edges = np.stack([np.repeat(np.arange(graph.node_count), graph.degrees), graph.indices])
        arrays = [nodes.get(spec.features.kind, np.int64(graph.node_count)), edges]
        inputs.append(
            [a.tolist() for a in arrays + [graph.edge_features] * bool(spec.edge_features)]
        )
    return inputs


def iter_cases():
    """Yield a model, its examples, and the exported function and its arguments for each one."""
    rng, entry_count = np.random.default_rng(0), len(GRAPHS.indices)
    for layer, kind, readout, edge_features in [
        ("gcn", "labels", "sum", None),
        ("gat", "attributes", "max", None),
        ("sage", "degrees", "mean", None),
        ("gin", "labels", "mean-sum", None),
        ("gine", "degrees", "max", None),
        ("gine", "labels", "sum", rng.integers(1, 4, (entry_count, 2))),
        ("gine", "attributes", "mean", rng.normal(3, 2, (entry_count, 2)).astype(np.float32)),
    ]:
        graphs = replace(GRAPHS, edge_features=edge_features)
        dataset = Dataset(name="random", graphs=graphs, classes=NAMES)
        # Two training graphs leave some labels and degrees unknown.
        schema, _ = GraphSchema.fit(dataset, graphs.take(np.array([0, 1])), kind)
        model = make_graph_model(schema, layer, readout)
        yield model, graphs, "featurize", list_graph_inputs(graphs, model.spec)
    for layer, objective in [
        ("gine", "regression"),
        ("gat", "multilabel"),
        ("custom", "multiclass"),
    ]:
        schema, dataset = make_molecules(objective, 2)
        model = make_graph_model(schema, layer, "mean-sum")
        yield model, dataset.graphs, "featurize_smiles", [[text] for text in SMILES]
    inputs = [[GRAPH.features.toarray().tolist(), np.array(GRAPH.adjacency().nonzero()).tolist()]]
    for layer in NODE_LAYERS:
        yield make_node_model(layer), GRAPH, "featurize", inputs
    for layer in ("sage", "gin", "cln"):
        yield (
            make_node_model(layer, bias=False, scaling="none", depth=1),
            GRAPH,
            "featurize",
            inputs,
        )


def test_exported_outputs_equal_model_outputs(monkeypatch):
    pytest.importorskip("torch_geometric")
    # Other tests hold the kernels equal to these ops, which need no compilation.
    monkeypatch.setattr(numba_autograd, "select_ops", lambda _: reference)
    cases, inputs = {}, {}
    for index, (model, examples, function, arguments) in enumerate(iter_cases()):
        name = f"{index}-{model.spec.layer}"
        Path(path := f"{name}.safetensors").write_bytes(encode_model(model))
        code = {"code": MOLECULE_MODEL} if model.spec.custom else {}
        result = export(path, out=name, **code)
        assert "<script>é" not in result.report.read_text()
        custom_file = code and MOLECULE_MODEL.removesuffix(":Net")
        inputs[name] = f"{name}/{result.summary['files']['code']}", custom_file, function, arguments
        cases[name] = model.spec, model.logits(examples)
    torch.save(inputs, "inputs.pt")
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, timeout=300)
    for name, (outputs, decoded, names) in torch.load("results.pt").items():
        spec, logits = cases[name]
        decode = getattr(spec.objective, "compute_probabilities", None)
        decode = spec.objective.decode if spec.objective_name == "regression" else decode
        options = {"atol": 1e-4, "rtol": 1e-4, "err_msg": name}
        np.testing.assert_allclose(outputs, logits[:, -outputs.shape[1] :], **options)
        np.testing.assert_allclose(decoded, decode(logits), **options)
        assert names == spec.classes


def test_custom_state_dict_is_exported_without_code():
    pytest.importorskip("torch_geometric")
    model = make_graph_model(make_molecules()[0], "custom")
    Path("custom.safetensors").write_bytes(encode_model(model))
    state = torch.load(export("custom.safetensors").path / "state_dict.pt")
    torch.testing.assert_close(state, dict(model.inner.state_dict()))


def test_voting_model_and_unused_code_are_refused():
    for name, parts in [("voting", 4), ("plain", None)]:
        spec = make_spec(GRAPHS).model_copy(update={"parts": parts})
        Path(name).write_bytes(encode_model(build_model(spec)))
    with pytest.raises(GraphwardError, match="vote of 4 parts"):
        export("voting")
    with pytest.raises(GraphwardError, match="--code"):
        export("plain", code=MOLECULE_MODEL)
    assert not Path("runs").exists()
