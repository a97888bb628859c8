"""What the Python package adds to a standard step. After scripts/test:

PYTHONPATH=build/python build/python-venv/bin/python -m benchmarks.python_step
"""

import argparse
from pathlib import Path

import numpy as np

import gradsum as gs
from benchmarks.batches import ROWS, Batch, covering_batches
from benchmarks.bridge import Handle
from benchmarks.setup import Setup
from benchmarks.timing import Comparison, Results, compare

LR = 0.1


def python_step(setup: Setup) -> list[Comparison]:
    worker = gs.local(threads=setup.threads)
    table = worker.table("table", setup.width, ROWS, gs.Adagrad(lr=LR))

    def from_python(batch: Batch) -> Results:
        rows = table.pull(batch.ids)
        table.push(batch.ids, batch.gradients)
        worker.step()
        return [rows]

    def in_job(training: Handle) -> list[Comparison]:
        def from_cpp(batch: Batch) -> Results:
            return setup.bridge.call("run_step", training, batch.ids, batch.gradients, results=1)

        for batch in covering_batches(setup.width):
            from_python(batch)
            from_cpp(batch)
        return compare(setup.rounds, setup.batch, from_python, {"gradsum from C++": from_cpp})

    with worker:
        return setup.bridge.within("with_table", setup.threads, ROWS, setup.width, LR, body=in_job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bridge", type=Path, default="build/benchmarks/libgradsum_bridge.so")
    (result,) = python_step(Setup(parser.parse_args().bridge, threads=1, rounds=101, width=32))
    print(
        f"From Python {np.median(result.ours_ms):.2f} ms, from C++ "
        f"{np.median(result.peer_ms):.2f} ms: {1 / result.ratio - 1:+.1%}"
    )


main()
