"""graphward list"""

import textwrap

from graphward.cli.output import print_line

_NODE_DATASETS = ("Cora", "Citeseer", "Pubmed", "Cora-ML", "PolBlogs", "synthetic")


def list_names() -> None:
    """Show the models, attacks, defences and data sets that can be named."""
    from graphward.attacks.registry import ATTACKS
    from graphward.core.plugins import FLOWER_STRATEGIES, PLUGIN_SETTINGS, list_entry_points
    from graphward.defenses.registry import DEFENSES
    from graphward.experiments.sweep.grid import list_presets
    from graphward.experiments.training.config import TrainConfig
    from graphward.federation.config import Settings
    from graphward.io.downloads import create_downloader
    from graphward.io.sources import TU_URL

    built_ins = {"model": Settings.get_choices("model"), "attack": ATTACKS, "defense": DEFENSES}
    tu_names = [name.removesuffix(".zip") for name in create_downloader("tu", TU_URL).registry]
    groups = {
        **{
            f"simulate --{kind}": [*built_ins[kind], *list_entry_points(kind), "FILE.py:NAME"]
            for kind in PLUGIN_SETTINGS
        },
        "simulate --defense, from Flower": FLOWER_STRATEGIES,
        "simulate --data": [*tu_names, "synthetic"],
        "sweep": list_presets(),
        "train --model": TrainConfig.get_choices("model"),
        "train, nettack, prbcd, extract and oblivious --data": _NODE_DATASETS,
    }
    for header, names in groups.items():
        print_line(header)
        for line in textwrap.wrap(", ".join(names), 96, break_on_hyphens=False):
            print_line(f"  {line}")
    print_line("--data also takes your own files; `graphward inspect` shows how one is read.")
