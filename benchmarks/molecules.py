"""Time reading a molecule table against RDKit's parsing of the same SMILES.

The rows of a real table are repeated up to --rows; neither reader deduplicates them.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import openpyxl
from rdkit import Chem, RDConfig, rdBase

from graphward import load_dataset


def time_call(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def write_rows(path: Path, rows: list[list[str]]) -> None:
    if path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        return
    workbook = openpyxl.Workbook(write_only=True)
    worksheet = workbook.create_sheet()
    for row in rows:
        worksheet.append(row)
    workbook.save(path)


def parse_smiles(rows: list[list[str]]) -> None:
    """Parse and discard each molecule, which is RDKit's fastest path."""
    with rdBase.BlockLogs():
        deque((Chem.MolFromSmiles(row[0]) for row in rows), maxlen=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bace", type=Path, help="MoleculeNet's bace.csv")
    parser.add_argument("--rows", type=int, default=40_000)
    options = parser.parse_args()
    bace = list(csv.reader(options.bace.read_text().splitlines()))
    nci = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
    nci_rows = [["smiles", "id", "label"], *([*line.split(), str(len(line) % 2)] for line in nci)]
    tables = {
        "bace-3-columns.csv": [row[:3] for row in bace],
        "bace-595-columns.csv": bace,
        "bace-3-columns.xlsx": [row[:3] for row in bace],
        "nci-3-columns.csv": nci_rows,
    }
    print("| Table | RDKit | First read | Ratio | From the cache | `inspect`, from the cache |")
    with tempfile.TemporaryDirectory() as directory:
        os.environ["GRAPHWARD_CACHE"] = directory
        for name, (header, *source_rows) in tables.items():
            rows, path = list(islice(cycle(source_rows), options.rows)), Path(directory, name)
            write_rows(path, [header, *rows])
            command = [sys.executable, "-m", "graphward", "inspect", str(path)]
            rdkit_time = time_call(partial(parse_smiles, rows))
            first_time, cached_time = (time_call(partial(load_dataset, path)) for _ in range(2))
            command_time = time_call(
                partial(subprocess.run, command, check=True, capture_output=True)
            )
            print(
                f"| {name} | {rdkit_time:.2f} s | {first_time:.2f} s "
                f"| {first_time / rdkit_time:.2f} | {cached_time:.2f} s | {command_time:.2f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main()
