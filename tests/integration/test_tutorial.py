"""Runs the commands of docs/tutorial.md, and checks the results that the page states."""

import csv
import re
import shlex
from pathlib import Path

import pytest

from graphward import load_result
from tests.support import ROOT

pytestmark = pytest.mark.integration

ADDRESS = r"127\.0\.0\.1:\d+"


def read_commands():
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    return "".join(blocks).replace("\\\n", " ").splitlines()


def test_tutorial_commands(real_graphs, start):
    addresses, output = {}, ""
    for line in read_commands():
        # Each server binds a free port instead of the documented one.
        listen = re.search(f"--listen ({ADDRESS})", line)
        if listen:
            addresses[listen[1]] = "127.0.0.1:0"
        args = shlex.split(re.sub(ADDRESS, lambda match: addresses[match[0]], line), comments=True)
        if args[-1] == "&":
            addresses[listen[1]] = start(args[:-1]).expect(f"Listening on ({ADDRESS})")[1]
        else:
            (process := start(args)).assert_exit_status(1 if line.endswith("# exits with 1") else 0)
            output += process.output

    federation, audit, twin, repair = (
        load_result(name).summary
        for name in ("federation", "audit", "audit-twin", "audit-repaired")
    )
    assert federation["backdoor_lift"] > 0.7 and federation["accuracy"] > 0.8
    assert [check["status"] for check in audit["checks"].values()] == ["at risk"] * 3
    assert audit["checks"]["backdoor"]["evidence"]["target_class"] == "0"
    assert twin["checks"]["backdoor"]["status"] == "inconclusive"
    assert set(audit["checks"]["backdoor"]["mend"]) <= set(read_commands())
    assert repair["measured_with"] == "true_trigger"
    assert repair["attack_success_after"] < federation["twin_attack_success"] + 0.1
    assert repair["accuracy_after"] > repair["accuracy_before"] - 0.04

    with Path("plain.csv").open(encoding="utf-8-sig") as file:
        plaintext_labels = {row["id"]: row["predicted"] for row in csv.DictReader(file)}
    private_labels = dict(re.findall(r"Node (\d+): class (\d+)", output))
    assert private_labels == {node: plaintext_labels[node] for node in ("3", "17", "2000")}
