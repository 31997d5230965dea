"""Print the accuracy on attacked targets, averaged over splits. Finished runs are reused."""

import argparse
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any

from graphward.core.results import load_result
from graphward.experiments.nettack.report import METHOD_NAMES, format_model_name
from graphward.experiments.nettack.run import nettack
from graphward.reporting.intervals import describe_margin, format_mean

GRAPHS = ("Cora", "Citeseer", "PolBlogs")
TABLES: dict[str, dict[str, Any]] = {
    "poisoning": {"baselines": "none"},
    "scaled": {"baselines": "none", "scaling": "rows"},
    "evasion": {"evaluate": "evasion", "baselines": "influencer,gradient,random"},
    "transfer": {
        "victims": "gcn,gat,sage,cln,deepwalk",
        "baselines": "influencer,gradient,random",
        "retrainings": 1,
        "target_count": 20,
    },
    "defenses": {"defense": "jaccard,low-rank", "baselines": "none", "retrainings": 1},
    "knowledge": {"knowledge": 0.1, "baselines": "none", "retrainings": 1},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/nettack"))
    options = parser.parse_args()
    cells: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for seed, data in product(range(options.splits), GRAPHS):
        settings, out = dict(TABLES[options.table]), options.out / f"{options.table}-{data}-{seed}"
        if data == "PolBlogs" and options.table == "scaled":
            continue  # it has no features
        if data == "PolBlogs" and options.table == "defenses":
            settings["defense"] = "low-rank"  # Jaccard needs features
        if not out.exists():
            nettack(data=data, seed=seed, out=out, **settings)
        for evaluation in load_result(out).summary["checks"][1:]:
            row = cells[f"{data}, {format_model_name(evaluation)}"]
            for method, metrics in evaluation["methods"].items():
                row[METHOD_NAMES[method]].append(metrics["correct"])
            row["Test accuracy"].append(evaluation["accuracy"])
            if "defense" in settings:
                row["Edges kept"].append(evaluation["edges_kept"])
    print("| |", " | ".join(next(iter(cells.values()))), "|")
    for name, row in cells.items():
        print("|", name, "|", " | ".join(map(format_mean, row.values())), "|")
    print(f"\n{describe_margin(options.splits)} Each seed has its own split.")


if __name__ == "__main__":
    main()
