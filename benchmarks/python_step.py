"""What the Python package adds to a standard step."""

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
