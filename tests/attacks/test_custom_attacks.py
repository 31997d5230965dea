"""Users' subclasses of `Attack`."""

import pytest

from graphward import GraphwardError, Settings, simulate
from graphward.federation.setup import build_federation
from tests.plugin_support import (
    CUSTOM_ATTACK,
    CUSTOM_DEFENSE,
    LOCAL_SETTINGS,
    UNSIZED_SETTINGS,
    write_plugin,
)
from tests.support import QUICK_SETTINGS


def test_trigger_hook():
    setup = build_federation(Settings(**QUICK_SETTINGS, attack=CUSTOM_ATTACK))
    assert [len(trigger.edges) for trigger in setup.backdoor.parts] == [5, 5]


def test_forge_hook():
    unboosted, boosted = (
        simulate(**LOCAL_SETTINGS, attack=f"{CUSTOM_ATTACK}(boost={n})", defense=CUSTOM_DEFENSE)
        for n in (1, 9)
    )
    assert boosted.summary["attacker_weight"] < 0.1 < 0.3 < unboosted.summary["attacker_weight"]


def test_poison_hook():
    attack = write_plugin("""from graphward import Attack
class Custom(Attack):
    def poison(self, graphs, own, rate, rng):
        graphs.labels[:7] = 1 - graphs.labels[:7]
        return graphs""")
    setup = build_federation(Settings(**QUICK_SETTINGS, attack=attack))
    assert setup.poisoned_counts == {0: 7, 1: 7}
    attacker = setup.client_specs[0]
    assert (attacker.examples.labels != attacker.poisoned.labels).sum() == 7


def test_class_without_attack_base_is_rejected():
    with pytest.raises(GraphwardError, match=r"subclass of graphward\.Attack"):
        simulate(**UNSIZED_SETTINGS, attack=write_plugin("class Custom: ..."))
