"""A worker process, which carries out orders from a pipe and reports each as it is done."""

from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import gradsum as gs
from model import Variables

# Long enough for a loaded machine. It is also how long servers wait for a dead one's part.
TIMEOUT_S = 8


@dataclass(frozen=True)
class Plan:
    """A job's options. Without `addresses` it is one worker with an embedded server."""

    number: int
    folder: Path
    addresses: tuple[str, ...]
    workers: int
    replicas: int
    consistency: str
    resumes: bool
    incremental: bool
    keep: int
    has_metadata: bool
    replicated: bool


def metadata_of(job: int, step: int) -> str:
    return f"job {job} at step {step}"


def connect(plan: Plan, rank: int) -> gs.Worker:
    if not plan.addresses:
        return gs.local(threads=1)
    return gs.connect(
        plan.addresses,
        rank,
        plan.workers,
        replicas=plan.replicas,
        timeout=TIMEOUT_S,
        job=f"job {plan.number}",
        consistency=plan.consistency,
        threads=1,
    )


def work(plan: Plan, rank: int, pipe: Connection) -> None:
    """An order is "step", "save" or "finish". A report is a word and a detail."""
    folder = "." if plan.addresses else plan.folder
    try:
        with connect(plan, rank) as worker:
            variables = Variables(worker, plan.replicated)
            loaded = (
                worker.load(folder) if plan.resumes and worker.find_checkpoint(folder) else None
            )
            first = worker.steps()
            pipe.send(("began", (variables.progress(), bool(loaded and loaded.metadata))))
            while (order := pipe.recv()) != "finish":
                if order == "step":
                    variables.push(plan.number, rank, worker.steps() - first)
                    worker.step()
                    pipe.send(("stepped", None))
                else:
                    pipe.send(save(worker, plan, folder))
        pipe.send(("finished", None))
    except gs.JobFailedError as error:
        pipe.send(("failed", str(error)))


def save(worker: gs.Worker, plan: Plan, folder: str | Path) -> tuple[str, str | None]:
    metadata = metadata_of(plan.number, worker.steps()) if plan.has_metadata else ""
    write = worker.save_async if plan.number % 2 else worker.save
    try:
        if saving := write(folder, incremental=plan.incremental, keep=plan.keep, metadata=metadata):
            saving.get()
    except gs.RefusedError as error:
        return "refused", str(error)
    return "saved", None
