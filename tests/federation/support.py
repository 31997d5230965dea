"""Interrupting a simulation, and comparing run directories."""

from pathlib import Path

import pytest

from graphward import load_run, simulate
from graphward.core.callbacks import Callback
from graphward.federation import runner


class InterruptingCallback(Callback):
    def __init__(self, federation_name, round_number):
        self._interrupt_at = federation_name, round_number

    def on_progress(self, name, completed, total, metrics):
        if (name, completed) == self._interrupt_at:
            raise KeyboardInterrupt


def run_until_crash(interrupt_at, **settings):
    """Simulate into "run", saving every round, until `interrupt_at`: (federation name, round)."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runner, "_MIN_CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr(runner, "_MIN_INTERVAL_TO_SAVE_TIME_RATIO", 0)
        simulate(**settings, out="run", callback=InterruptingCallback(*interrupt_at))


def assert_same_run(run_directory, expected):
    run = load_run(run_directory)
    for name in ("model.safetensors", "twin.safetensors"):
        assert (run.path / name).read_bytes() == (expected.path / name).read_bytes()
    for column in expected.rounds.keys() - {"seconds", "twin_seconds"}:
        assert run.rounds[column] == expected.rounds[column]


def write_assay_table(name="assays.csv"):
    """Write 120 molecules whose validation rows contradict the others in `value`.

    `oxygen` and `long` are assays, and site Y has no label for `long`.
    """
    rings = ("C1CC1", "c1ccccc1", "C1CCOC1", "c1ccncc1", "C1CCCCC1", "C1COC1")
    rows = ["smiles,oxygen,long,value,site,split"]
    for index in range(120):
        ring, length = rings[index % len(rings)], 1 + index // 12
        split, site = ("test", "valid", "train", "train", "train")[index % 5], "XY"[index // 6 % 2]
        is_long = "" if (site, split) == ("Y", "train") else int(length > 5)
        value = 1000 + 10 * (11 - length if split == "valid" else length) + index / 200
        smiles = "N" * (site == "Y") + "C" * length + ring
        rows.append(f"{smiles},{int('O' in ring)},{is_long},{value},{site},{split}")
    Path(name).write_text("\n".join(rows) + "\n")
    return name


ASSAY_SETTINGS = {
    "split_column": "split",
    "client_column": "site",
    "width": 32,
    "depth": 2,
    "rounds": 3,
    "learning_rate": 0.01,
    "batch_size": 8,
}
