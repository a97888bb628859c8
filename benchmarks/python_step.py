"""What the Python package adds to a standard step. After scripts/test:

PYTHONPATH=build/python build/python-venv/bin/python -m benchmarks.python_step
"""

import argparse
from pathlib import Path

import gradsum as gs
from benchmarks.batches import LR, ROWS, Batch
from benchmarks.setup import Setup
from benchmarks.sides import gradsum_side
from benchmarks.timing import Comparison, Results, median, take_turns, timed
from benchmarks.work import Work


def python_step(setup: Setup) -> Comparison:
    work = Work("step", "local", setup.threads, setup.standard, results=True)
    with gs.local(threads=setup.threads) as worker, gradsum_side(setup, work) as from_cpp:
        table = worker.table("table", setup.width, ROWS, gs.Adagrad(lr=LR))

        def from_python(batch: Batch) -> Results:
            rows = table.pull(batch.ids)
            table.push(batch.ids, batch.gradients)
            worker.step()
            return [rows]

        for batch in setup.standard.covering():
            from_python(batch)
        sides = {"Python": timed(setup.batch, from_python), "C++": from_cpp}
        ours, theirs = take_turns(setup.rounds, sides).values()
    return Comparison("gradsum from C++", ours["ms"], theirs["ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default="build", help="has the built bridge")
    result = python_step(Setup(parser.parse_args().build, rounds=101))
    python_ms, cpp_ms = median(result.ours), median(result.theirs)
    print(
        f"From Python {python_ms:.2f} ms, from C++ {cpp_ms:.2f} ms: {python_ms / cpp_ms - 1:+.1%}"
    )


main()
