"""The reader of the clean data, for each task level that `graphward harden` supports."""

from graphward.experiments.hardening.inputs import load_graph_data, load_node_data

DATA_LOADERS = {"graph": load_graph_data, "node": load_node_data}
