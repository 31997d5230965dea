"""An attack: graphward simulate --data NCI1 --attack 'examples/own_attack.py:Rings(boost=3)'"""

from dataclasses import dataclass, replace

import numpy as np

from graphward import Attack
from graphward.attacks.backdoor.triggers import Trigger


@dataclass
class Rings(Attack):
    """Each attacker injects a ring trigger, and multiplies its update by `boost`."""

    boost: float = 2.0

    def trigger(self, usual: Trigger, rng: np.random.Generator) -> Trigger:
        nodes = np.arange(usual.size)
        return replace(usual, edges=np.column_stack([nodes, np.roll(nodes, 1)]))

    def forge(self, update: np.ndarray, server_round: int) -> np.ndarray:
        return self.boost * update
