"""Print the node tables of benchmarks/results/forensics.md.

python -m benchmarks.forensics_nodes DIRECTORY [NAME ...]

No seed here was used in developing the method. An interrupted call resumes.
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import mannwhitneyu

import graphward
from benchmarks.forensics import Row, format_mean, format_quartiles, load_cached, run_job
from benchmarks.tables import print_row
from graphward.core.rng import make_rng
from graphward.defenses.forensics.nodes.inputs import Attachment
from graphward.experiments import forensics
from graphward.experiments.forensics.inputs import load_inputs

_FIRST_SEED = 1000
_RUNS: list[dict[str, Any]] = [
    *[{"attack": "dba"}] * 3,
    *[{"attack": "cba"}] * 2,
    {"attack": "scale"},
    {"attack": "dba", "malicious": 4, "clients": 10},
    {"attack": "dba", "poison_rate": 0.1},
    {"attack": "dba", "model": "sage"},
    {"attack": "dba", "model": "gat"},
]


def analyze_run(directory: Path, data: str, index: int) -> Row:
    """Analyze a federation with a random target, its twin and a model from `graphward train`."""
    seed, run_settings, out = _FIRST_SEED + index, _RUNS[index], directory / data / str(index)
    layer, run = run_settings.get("model", "gcn"), out / "run"
    target = str(make_rng(seed, "target").choice(graphward.load_graph(data).classes))
    settings = {"data": data, "seed": seed}
    row: Row = {"target": target}
    row["run"] = run_job(
        run, graphward.simulate, **run_settings, **settings, target_class=target, runtime="local"
    )
    run_job(out / "train", graphward.train, **settings, model=layer)
    row["scan"] = run_job(out / "scan", forensics.scan, run, seed=seed)
    rescan = partial(forensics.scan, **settings, scanner=out / "scan")
    row["twin"] = run_job(out / "scan-twin", rescan, run / "twin.safetensors")
    row["train"] = run_job(out / "scan-train", rescan, out / "train")
    row["decomposition"] = run_job(out / "decomposition", forensics.decompose, run, seed=seed)
    if row["scan"]["backdoored"]:
        row["repair"] = run_job(
            out / "repair", forensics.repair, run, trigger=out / "scan", seed=seed
        )
        row["rescan"] = run_job(out / "scan-repaired", rescan, out / "repair")
        row["distilled"] = load_cached(
            out / "distilled.json", partial(_measure_distillation, run, target, seed)
        )
        attachment = Attachment.from_triggers(graphward.load_run(run).triggers)
        true_mask = attachment.features.any(axis=0)
        recovered_columns = list(map(int, row["scan"]["trigger_features"]))
        row["recall"] = true_mask[recovered_columns].sum() / true_mask.sum()
    return row


def _measure_distillation(run: Path, target: str, seed: int) -> float:
    """Return the true trigger's success after distillation, the trigger-free stage of repair."""
    inputs = load_inputs(str(run), seed=seed)
    assert inputs.run is not None
    class_index = inputs.get_class_index(target)
    victims = inputs.held_out.take(np.flatnonzero(inputs.held_out.labels != class_index))
    truth = inputs.inject_run_trigger(inputs.run, victims, make_rng(seed, "exam"))
    student = inputs.adapter.distill_model(inputs.clean, seed)
    return student.compute_target_rate(truth.triggered, class_index)


def print_tables(data: str, rows: list[Row]) -> None:
    print_cells = partial(print_row, data)
    scores = {kind: [row[kind]["score"] for row in rows] for kind in ("scan", "twin", "train")}
    clean = scores["twin"] + scores["train"]
    print_cells(
        f"lifts {[round(row['run']['backdoor_lift'], 2) for row in rows]}",
        *(f"{kind} scores {np.round(values, 1).tolist()}" for kind, values in scores.items()),
    )
    print_cells(
        f"AUC {mannwhitneyu(scores['scan'], clean).statistic / len(rows) / len(clean):.3f}",
        *(f"{kind} flagged {sum(row[kind]['backdoored'] for row in rows)}" for kind in scores),
        f"right class {sum(row['scan']['target_class'] == row['target'] for row in rows)}",
    )
    decompositions = [row["decomposition"] for row in rows if row["decomposition"]]
    print_cells(
        f"{len(decompositions)} decomposed",
        f"success {format_mean([result['trigger_success'] for result in decompositions])}",
        *(
            f"{key} {format_mean([result['truth'][key] for result in decompositions])}"
            for key in decompositions[0]["truth"]
        ),
    )
    repaired_rows = [row for row in rows if row.get("repair")]
    models = [row["repair"]["models"] for row in repaired_rows]
    gaps = [result["after"]["true_trigger"] - result["twin"]["true_trigger"] for result in models]
    print_cells(
        f"{len(repaired_rows)} repaired",
        *(
            f"{name} {format_quartiles([result[name]['true_trigger'] for result in models])}"
            for name in models[0]
        ),
        f"relearnt alone {format_quartiles([row['distilled'] for row in repaired_rows])}",
        *(
            f"{name} accuracy {format_mean([result[name]['accuracy'] for result in models])}"
            for name in models[0]
        ),
        f"worst gap to the twin {max(gaps):.3f}",
        f"still flagged {sum(row['rescan']['backdoored'] for row in repaired_rows)}",
        f"features found {format_mean([row['recall'] for row in repaired_rows])}",
    )


if __name__ == "__main__":
    for name in sys.argv[2:] or ("Cora", "Citeseer"):
        print_tables(name, [analyze_run(Path(sys.argv[1]), name, n) for n in range(len(_RUNS))])
