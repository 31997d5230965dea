"""The `Examples` protocol at every level."""

from dataclasses import replace

import numpy as np
import pytest

from graphward.data.images import make_shapes
from graphward.data.nodes.examples import Nodes
from graphward.data.nodes.synthetic import make_synthetic_graph
from tests.support import make_random_graphs


@pytest.fixture(params=["graph", "node", "image"])
def examples(request):
    return {
        "graph": lambda: make_random_graphs(0, 700),
        "node": lambda: Nodes.from_graph(make_synthetic_graph(50, 90)),
        "image": lambda: make_shapes(400).images,
    }[request.param]()


def list_contents(examples):
    return [examples.get_content(index) for index in range(len(examples))]


def test_take_preserves_content(examples):
    contents, indices = list_contents(examples), [7, 0, 7, 31]
    assert contents[0] != contents[7]
    assert list_contents(examples.take(np.array(indices))) == [contents[i] for i in indices]


def test_batches_cover_examples_in_order(examples):
    actual = [content for batch in examples.iter_batches() for content in list_contents(batch)]
    assert actual == list_contents(examples)


def test_fingerprint_depends_on_prefix_and_labels(examples):
    relabeled = replace(examples, labels=np.roll(examples.labels, 1))
    assert examples.fingerprint() == replace(examples).fingerprint()
    assert len({examples.fingerprint(), examples.fingerprint("a"), relabeled.fingerprint()}) == 3
