import numpy as np

from graphward.attacks.backdoor.data_poisoning import Cba, CleanLabel
from graphward.attacks.backdoor.poisoning import Backdoor
from graphward.attacks.backdoor.triggers import make_graph_trigger
from graphward.attacks.base import Attack
from tests.support import get_edge_sets, make_random_graphs


def test_poison_selects_eligible_graphs_of_other_classes():
    graphs = make_random_graphs(0, count=100)
    backdoor = Backdoor(parts=[make_graph_trigger(0, 0, size=6, density=1)], target=2)
    poisoned, count = backdoor.poison(graphs, 0.2, np.random.default_rng(0))
    relabeled = poisoned.labels != graphs.labels
    assert count == relabeled.sum() == 20
    assert (poisoned.labels[relabeled] == 2).all()
    changed = [a != b for a, b in zip(get_edge_sets(graphs), get_edge_sets(poisoned), strict=True)]
    assert changed == relabeled.tolist()

    eligible = ((graphs.labels != 2) & (graphs.sizes >= 6)).sum()
    assert backdoor.poison(graphs, 1.0, np.random.default_rng(0))[1] == eligible
    triggered = backdoor.trigger_candidates(graphs, np.random.default_rng(0))
    assert len(triggered) == eligible
    assert 2 not in triggered.labels


def test_dba_splits_triggers_and_cba_does_not():
    parts = [make_graph_trigger(0, index, size=3, density=0.8) for index in range(3)]
    backdoor = Backdoor(parts=parts, target=0)
    assert [local.parts for local in Attack().share(backdoor)] == [[part] for part in parts]
    assert [local.parts for local in Cba().share(backdoor)] == [parts]


def test_clean_label_modifies_only_target_class():
    graphs = make_random_graphs(0, count=90, smallest=8)
    backdoor = Backdoor(parts=[make_graph_trigger(0, 0, size=6, density=1)], target=2)
    poisoned = CleanLabel().poison(graphs, backdoor, 0.2, np.random.default_rng(0))
    changed = [a != b for a, b in zip(get_edge_sets(graphs), get_edge_sets(poisoned), strict=True)]
    assert graphs.labels[changed].tolist() == [2] * 18
    np.testing.assert_array_equal(poisoned.labels, graphs.labels)
