"""A sweep's process when it is killed or terminated."""

import csv
import json
import sys
from pathlib import Path

import pytest
from scipy import stats

from graphward import load_run, simulate, sweep_report
from tests.support import QUICK_SETTINGS, build_command, write_sweep_file

pytestmark = pytest.mark.integration


def test_killed_sweep_resumes_with_shared_twins_and_failed_run(start):
    write_sweep_file("""seeds = 2
[[study]]
name = "Methods & $more$"
attack = ["dba", "cba"]
defense = ["none", "flame"]
[[study]]
Poison-Rate = [0.05, 0.2, 0.4]
[[study]]
seeds = 1
trigger_size = 40
""")
    first = start(build_command("sweep", "grid.toml", out="out", workers=2), PYTHONUNBUFFERED="1")
    first.expect("13 runs, of which 13 are left: roughly")
    first.expect("3 of 13")
    first.kill()
    finished = {path: path.stat().st_mtime_ns for path in Path("out/runs").glob("*/report.html")}
    assert sweep_report("out").summary["finished"] >= 3
    second = start(build_command("sweep", "grid.toml", out="out"))
    second.assert_exit_status(1, "12 of 13 runs are finished. 1 failed")
    assert "failed: The trigger (2 x 40 nodes) fits no test graph" in second.output
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())

    with Path("out/runs.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 8 + 6  # two runs belong to both studies
    selection = {"seed": "1", "defense": "none"}
    dba, cba, *_ = (
        load_run(f"out/runs/{r['run']}") for r in rows if selection.items() <= r.items()
    )
    assert dba.rounds["twin_seconds"] == cba.rounds["twin_seconds"]  # it was trained once
    standalone = simulate(**QUICK_SETTINGS, attack="cba", seed=1)
    for name in ("backdoor_lift", "twin_attacker_weight", "twin_accuracy", "local_triggers"):
        assert cba.summary[name] == standalone.summary[name]

    (correlation,) = json.loads(Path("out/summary.json").read_text())["studies"][1]["correlations"]
    pairs = [[float(row[key]) for row in rows[8:]] for key in ("poison_rate", "attack_success")]
    assert correlation["attack_success"] == pytest.approx(stats.pearsonr(*pairs).statistic)
    assert "Methods &amp; $more$" in Path("out/report.html").read_text()
    assert r"{}Lift & no defence & FLAME \\" in Path("out/1-methods-more.tex").read_text()
    assert Path("out/1-methods-more.pdf").read_bytes().startswith(b"%PDF")


def test_terminated_sweep_exits_quietly(start):
    write_sweep_file("seeds = 500")
    process = start(build_command("sweep", "grid.toml", out="out", workers=1), PYTHONUNBUFFERED="1")
    process.expect("1 of 500 after")
    process.popen.terminate()
    process.assert_exit_status(130)
    assert "SIGTERM" not in process.output


@pytest.mark.extended
def test_workers_receive_script_objects_and_send_round_events(start):
    Path("script.py").write_text(f"""
import os, graphward

class Step:
    def aggregate(self, updates):
        open(os.path.join({str(Path.cwd())!r}, f"worker-{{os.getpid()}}"), "w").close()
        return updates.deltas[-1]

events = []
settings = {QUICK_SETTINGS!r} | {{"data": {{"mine": graphward.load_dataset("synthetic")}}}}
result = graphward.sweep(**settings, defense=Step, seeds=2, workers=2, callback=events.append)
assert result.summary["failures"] == {{}}, result.summary["failures"]
assert not os.path.exists(f"worker-{{os.getpid()}}")
expected = result.to_dataframe("rounds").accuracy
events.sort(key=lambda event: (event.seed, event.federation, event.round))
assert [event.scores["accuracy"] for event in events] == list(expected)
print(len(events), "events")
""")
    start([sys.executable, "script.py"]).assert_exit_status(0, "12 events")
    assert list(Path().glob("worker-*"))
