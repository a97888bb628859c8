"""What the Python package adds to a standard step."""

import gradsum as gs
from benchmarks.batches import LR, ROWS, Batch
from benchmarks.setup import Setup
from benchmarks.sides import gradsum_side
from benchmarks.timing import Comparison, Results, take_turns, timed
from benchmarks.work import Work


def python_step(setup: Setup) -> list[Comparison]:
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
    return [Comparison("gradsum from C++", ours["ms"], theirs["ms"])]
