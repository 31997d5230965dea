"""The graph and the selector runs that the extraction tests share."""

import numpy as np
from hypothesis import strategies as st

from graphward.attacks.extraction.attacker_view import (
    AttackerView,
    sample_pool,
)
from graphward.attacks.extraction.queries import QuerySession
from graphward.attacks.extraction.registry import (
    load_selector,
)
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.experiments.extraction.policy_training import load_policy
from graphward.models.predictions import Predictions

GRAPH = make_synthetic_graph(400, 900, features=60, classes=3, seed=3)
POOL = sample_pool(len(GRAPH), 100, 0)
TEST_NODES = np.setdiff1d(np.arange(len(GRAPH)), POOL)
SEEDS = st.integers(0, 2**32 - 1)


def make_random_adjacency(rng, node_count):
    upper = np.triu(rng.random((node_count, node_count)) < rng.uniform(0.05, 0.4), 1)
    return upper | upper.T


def run_selector(name, budget, graph=GRAPH, labels=GRAPH.labels, pool=POOL):
    view = AttackerView(graph, pool, GRAPH.classes)
    session = QuerySession(view, Predictions(labels, None).take, budget)
    load_selector(name, load_policy()[0])(view, session, np.random.default_rng(0))
    return view, session
