"""The attack whose trigger amplifies a node label of clean graphs."""

from dataclasses import replace

import numpy as np
import pytest

from graphward.core.config_file import load_config
from graphward.core.errors import GraphwardError
from graphward.data.synthetic import make_synthetic_dataset
from graphward.experiments.sweep.grid import plan_runs
from graphward.federation.config import Settings
from graphward.federation.setup import build_federation
from tests.io.molecules.support import CSV_TEXT, write_table
from tests.support import QUICK_SETTINGS


def build_setup(source=None, **values):
    values = QUICK_SETTINGS | {"attack": "anti-hardening"} | values
    return build_federation(load_config(Settings, None, values), source)


def test_poison_ties_target_to_label_of_one_graph_in_five():
    dataset = make_synthetic_dataset()
    labels = dataset.graphs.node_labels.copy()
    labels[dataset.graphs.offsets[:-1:5]] = 6
    labels[dataset.graphs.offsets[1:-1:50]] = 7
    setup = build_setup(replace(dataset, graphs=replace(dataset.graphs, node_labels=labels)))
    for part in setup.backdoor.parts:
        assert not len(part.edges) and set(part.node_labels) == {6}
    clean, poisoned = setup.client_specs[0].examples, setup.client_specs[0].poisoned
    relabeled = np.flatnonzero(clean.labels != poisoned.labels)
    assert len(relabeled) == round(0.2 * len(clean)) and not poisoned.labels[relabeled].any()
    assert all(6 in poisoned.take(np.array([index])).node_labels for index in relabeled)
    unmodified_count = sum(clean.get_content(i) == poisoned.get_content(i) for i in relabeled)
    assert 0 < unmodified_count <= len(relabeled) // 2


def test_trigger_atoms_occur_in_attackers_molecules():
    setup = build_setup(data=write_table(CSV_TEXT), model="gine", trigger_size=2)
    atoms = np.concatenate([client.examples.node_attributes for client in setup.client_specs[:2]])
    assert (atoms == setup.backdoor.parts[0].node_attributes[0]).all(axis=1).any()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"features": "degrees"}, "needs node labels or molecules"),
        ({"trigger_density": 0.5}, "chooses its trigger's edges"),
    ],
)
def test_inapplicable_setting_is_refused(values, message):
    with pytest.raises(GraphwardError, match=message):
        build_setup(**values)


def test_sweep_shares_no_twin_that_was_scored_on_another_trigger():
    runs = plan_runs(None, QUICK_SETTINGS | {"attack": ["dba", "scale", "anti-hardening"]})
    names = {run.settings.attack: run.twin_name for run in runs}
    assert names["dba"] == names["scale"] != names["anti-hardening"]
