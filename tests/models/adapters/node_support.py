from pathlib import Path

import pytest

from graphward.data.nodes.synthetic import make_synthetic_graph

GRAPH = make_synthetic_graph(150, 250, features=30, classes=3, words=6)


def get_reference(name):
    """Return "file.py:Name" for "pyg:Name" or "dgl:Name". Skip the test without the library."""
    library, _, class_name = name.partition(":")
    pytest.importorskip({"pyg": "torch_geometric"}.get(library, library))
    return f"{Path(__file__).parent}/{library}_node_classes.py:{class_name}"
