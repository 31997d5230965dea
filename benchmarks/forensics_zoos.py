"""Train the model zoos of `benchmarks.forensics`.

python -m benchmarks.forensics_zoos DIRECTORY [NAME ...]

Each dataset has three zoos, with different seeds. An interrupted call resumes.
"""

import sys
from pathlib import Path
from typing import Any

from graphward.experiments.forensics import zoo

STUDIES: dict[str, dict[str, Any]] = {
    "NCI1": {"layer": "gcn"},
    "PROTEINS_full": {"layer": "gin", "epochs": 40},
    "AIDS": {"layer": "gcn"},
    "CIFAR-10": {},
    "MNIST": {"epochs": 2},
}
_ROLES: dict[str, dict[str, Any]] = {
    "forensics": {"seed": 1, "models": 14},
    "calibration": {"seed": 2, "models": 15, "attacks": "none"},
    "test": {"seed": 3, "models": 21},
}
_MIN_BACKDOORED_COUNT = 20


def train_zoo(directory: Path, data: str, role: str) -> list[dict[str, Any]]:
    """Return a zoo's rows. The test zoo grows until `_MIN_BACKDOORED_COUNT` attacks succeed."""
    out = directory / data / role
    settings: dict[str, Any] = STUDIES[data] | _ROLES[role] | {"data": data, "out": out}
    settings["models"] = max(settings["models"], len(list(out.glob("[0-9]*"))))
    while True:
        rows = zoo(**settings).summary["members"]
        missing_count = _MIN_BACKDOORED_COUNT - sum(row["backdoored"] for row in rows)
        if role != "test" or missing_count <= 0:
            return [{**row, "directory": out / row["folder"]} for row in rows]
        settings["models"] += missing_count


if __name__ == "__main__":
    for name in sys.argv[2:] or STUDIES:
        for zoo_role in _ROLES:
            print(name, zoo_role, len(train_zoo(Path(sys.argv[1]), name, zoo_role)), flush=True)
