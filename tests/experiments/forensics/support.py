"""Helpers that run commands in the test's process."""

import shlex

import pytest
from typer.testing import CliRunner

from graphward import GraphwardError
from graphward.cli.main import app


def invoke_forensics(*arguments):
    result = CliRunner().invoke(app, ["forensics", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def run_cli(line):
    """Run a command in this process, and return its exit status."""
    try:
        return app(shlex.split(line)[1:], standalone_mode=False) or 0
    except GraphwardError as error:
        pytest.fail(f"{line}: {error}")
