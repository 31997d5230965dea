import json
import subprocess
import sys
from pathlib import Path

import pytest

from graphward import Settings, load_run
from tests.support import run_command, run_command_without_fork

pytestmark = pytest.mark.integration

PRINT_EVERY_HELP = """
import sys
import typer
from graphward.cli.main import app

def print_help(command, arguments):
    app([*arguments, "--help"], standalone_mode=False)
    for name in getattr(command, "commands", ()):
        print_help(command.commands[name], [*arguments, name])

app(["simulate", "--help"], standalone_mode=False)
print("END OF SIMULATE")
print_help(typer.main.get_command(app), [])
print(*sys.modules, file=sys.stderr)
"""


def test_help_lists_every_setting_without_heavy_imports():
    command = [sys.executable, "-c", PRINT_EVERY_HELP]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    heavy_modules = {"numpy", "torch", "flwr", "ray", "grpc", "matplotlib"}
    assert heavy_modules.isdisjoint(result.stderr.split())
    simulate_help, other_help = result.stdout.split("END OF SIMULATE")
    for name in Settings.model_fields:
        assert f"--{name.replace('_', '-')} " in simulate_help
    assert "forensics scan [OPTIONS]" in other_help


def test_flags_override_config_file():
    Path("run.toml").write_text('data = "synthetic"\nwidth = 32\ndepth = 2\nrounds = 9\nseed = 4')
    flags = {"rounds": 2, "defense": "FLAME", "out": "[b]"}
    result = run_command_without_fork("simulate", "run.toml", "--no-twin", **flags)
    settings = load_run("[b]").settings
    assert (settings.rounds, settings.seed, settings.twin) == (2, 4, False)
    assert "round 2 of 2" in result.stderr
    assert "Attack success, global trigger" in result.stdout
    assert result.stdout.endswith("Report: [b]/report.html\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("simulate", "--data is required"),
        ("simulate --data synthetic --defence flame", "Did you mean '--defense'"),
        ("simulate --data synthetic --rounds many", "--rounds cannot be 'many'"),
        ("simulate --data synthetic --target-class \x1b[2J", "no class '\\x1b[2J'"),
        ("simulate --config absent.toml", "absent.toml"),
        ("simulat", "simulate"),
        ("demo --seeds 1", "--seeds"),
    ],
)
def test_usage_error_prints_one_line_with_status_2(arguments, message):
    result = run_command(*arguments.split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_demo_compares_defenses():
    output = run_command("demo", seeds=2, out="demo").stdout
    rows = json.loads(Path("demo/summary.json").read_text())["rows"]
    names = ["No attack", "DBA, no defence", "DBA, FLAME", "DBA, FoolsGold"]
    assert [row["name"] for row in rows] == names
    assert all(name in output for name in ["Synthetic", *names, "demo/report.html"])
    assert rows[0]["attack_success"] == rows[1]["twin_attack_success"]
    assert rows[1]["backdoor_lift"]["mean"] > 0.6
    assert 'href="flame-seed1/report.html"' in Path("demo/report.html").read_text()
