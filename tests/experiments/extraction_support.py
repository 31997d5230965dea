"""The graph, victim and file readers that the extraction tests share."""

import csv

from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.experiments.training.run import train

GRAPH = make_synthetic_graph(300, 700, features=60, classes=3)
LOOPBACK = "127.0.0.1:0"


def train_victim(directory):
    return train(data=GRAPH, out=directory).path / "model.safetensors"


def read_table(result, name):
    with (result.path / name).open() as file:
        return list(csv.DictReader(file))


def read_model_bytes(result):
    return (result.path / "model.safetensors").read_bytes()
