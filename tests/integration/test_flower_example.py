"""examples/flower_app.py on Flower's simulation engine."""

import re
import sys

import pytest

from tests.network_trace import assert_only_loopback_was_contacted, run_traced
from tests.support import ROOT

pytestmark = pytest.mark.integration


def test_defenses_resist_label_flipping_on_loopback():
    output = run_traced([sys.executable, ROOT / "examples/flower_app.py"])
    accuracy = {name: float(x) for name, x in re.findall(r"(\w+): accuracy (\S+)", output)}
    assert accuracy["FedAvg"] < 0.3
    assert min(accuracy["FlameStrategy"], accuracy["FoolsGoldStrategy"]) > 0.8
    assert accuracy["FlTrustStrategy"] > 0.7  # Flower's sampling is not seeded
    assert_only_loopback_was_contacted()
