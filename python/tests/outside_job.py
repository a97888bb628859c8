"""Usage: outside_job.py FOLDER STAGE...

Runs every script of outside_models.py in each stage, since the imports take longer than they do.

    plain     without gradsum
    unbroken  on tables, each script in a job of its own
    killed    on tables, until SIGKILL ends the last rank in every script's second epoch
    resumed   as unbroken, from the checkpoints that `killed` has left

A rank leaves its results in FOLDER/STAGE-SCRIPT-RANK.pt.
"""

import os
import signal
import socket
import sys
from pathlib import Path

import torch
from outside_models import BATCHES, RANK, SCRIPTS, SIZE, Run


def two_added_lines(model):
    import gradsum as gs
    import gradsum.torch

    worker = gs.init()
    model = gradsum.torch.distribute(model, worker)
    return model


def leave_job():
    """Gives the number of rows that have been pushed in it."""
    import gradsum as gs

    with gs.init() as worker:
        return sum(each.pushed_distinct for each in worker.counters().tables.values())


def begin(name, folder, *arguments):
    (folder / name).mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    run = Run(folder / name, *arguments)
    return run, *SCRIPTS[name](run)


def finish_all(folder, stage):
    checkpoints = folder / ("killed" if stage == "resumed" else stage)
    for name in SCRIPTS:
        move = (lambda model: model) if stage == "plain" else two_added_lines
        run, model, optimizer = begin(name, checkpoints, move)
        result = {
            "losses": torch.tensor(run.losses, dtype=torch.float64),
            "model": dict(model.state_dict()),
            "optimizer": optimizer.state_dict()["state"],
        }
        result["pushed_rows"] = 0 if stage == "plain" else leave_job()
        torch.save(result, folder / f"{stage}-{name}-{RANK}.pt")


def be_killed(folder, names):
    """Each script begins the next from within a step, so that one signal cuts all of them short."""

    def on_loss(count):
        if count != BATCHES + BATCHES // 2:
            return
        if names[1:]:
            be_killed(folder, names[1:])
        elif RANK == SIZE - 1:
            (folder / "signalled").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    begin(names[0], folder / "killed", two_added_lines, on_loss)


def main(folder, *stages):
    # Under mpirun, Lightning's ranks meet at the host's name.
    socket.gethostname = lambda: "127.0.0.1"
    if SIZE == 1:
        # Lightning would start MPI to see whether there are other ranks.
        sys.modules["mpi4py"] = None
    for stage in stages:
        if stage == "killed":
            be_killed(Path(folder), list(SCRIPTS))
        else:
            finish_all(Path(folder), stage)


if __name__ == "__main__":
    main(*sys.argv[1:])
