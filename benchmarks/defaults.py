"""Holds gradsum-train's defaults against the best of a grid search, on planted data.

python3 -m benchmarks.defaults build/bin/gradsum-train --rows 5000 40000
"""

import argparse
import itertools
import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import planted
from benchmarks.markdown import table

GRID = {"dim": (4, 16, 64), "lr": (0.03, 0.1, 0.3), "l2": (0.001, 0.01, 0.03, 0.1)}


def report(command: list[str], flags: list[str]) -> Any:
    return json.loads(subprocess.run([*command, *flags], capture_output=True, check=True).stdout)


def compare(program: str, shape: str, rows: int, seed: int, epochs: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        train, test = planted.write(shape, rows, seed, Path(folder))
        command = [program, "--json", f"--train={train}", f"--test={test}"]
        start = time.perf_counter()
        own = report(command, [])
        seconds = time.perf_counter() - start
        grid = [
            [f"--{name}={value}" for name, value in zip(GRID, values, strict=True)]
            for values in itertools.product(*GRID.values())
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            others = pool.map(
                partial(report, [*command, "--threads=1", f"--epochs={epochs}"]), grid
            )
            best = max(each["test"]["auc"] for each in others)
    auc, times = own["test"]["auc"], f"{own['trial_seconds']:.1f} of {seconds:.1f}"
    return [shape, f"{rows:,}", f"{auc:.4f}", f"{auc - best:+.4f}", own["chosen"], times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--shapes", nargs="+", choices=planted.SHAPES, default=list(planted.SHAPES))
    parser.add_argument("--rows", nargs="+", type=int, default=[5000, 40_000])
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=100, help="the most for a run of the grid")
    given = parser.parse_args()
    header = ("Shape", "Rows", "AUC", "Over the grid's best", "Chosen", "Seconds in trials")
    cases = itertools.product(given.shapes, given.rows)
    print(
        table(header, (compare(given.program, *case, given.seed, given.epochs) for case in cases))
    )


main()
