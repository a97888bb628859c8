"""What the workers push, and the serial model of what the servers must then hold.

A `Progress` counts the steps of each job and rank that have gone into a model. The workers keep it
in a table, so every checkpoint says which steps it has, and all its other values follow from that.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import gradsum as gs

JOBS_MAX, WORKERS_MAX = 32, 3
ROWS, DIM = 97, 4
# More than one block, so that the parameter spreads over shards.
WEIGHTS = 5000

Progress = NDArray[np.int64]
Values = NDArray[np.float32]


def no_progress() -> Progress:
    return np.zeros((JOBS_MAX, WORKERS_MAX), np.int64)


def steps_of(progress: Progress) -> int:
    """Worker.steps() of a model that has come so far."""
    return int(progress.max(axis=1).sum())


def job_of(progress: Progress) -> int:
    """The last job that has trained such a model."""
    return int(np.flatnonzero(progress.any(axis=1))[-1])


def describe(progress: Progress) -> str:
    jobs = [f"job {job}: {row.tolist()}" for job, row in enumerate(progress) if row.any()]
    return "{" + ", ".join(jobs) + "}"


def gradient(job: int, rank: int, step: int) -> tuple[NDArray[np.int64], Values, float]:
    """Distinct ids, their rows, and a number. Small integers, so sums are exact in any order."""
    ids = (np.arange(12) * 7 + step * 13 + rank * 5 + job) % ROWS
    rows = (ids[:, None] + np.arange(DIM) + step + rank) % 5 + 1
    return ids, rows.astype(np.float32), float((job + rank + step) % 3 + 1)


@dataclass
class Contents:
    """`sums` and `weights` are trained with SGD. `adaptive` has a row for each rank, and Adagrad,
    whose state must survive too."""

    sums: Values
    adaptive: Values
    weights: Values


def serial_model(progress: Progress) -> Contents:
    model = Contents(
        *(np.zeros(shape, np.float32) for shape in [(ROWS, DIM), WORKERS_MAX, WEIGHTS])
    )
    squares = np.zeros(WORKERS_MAX)
    for job, rank in np.argwhere(progress).tolist():
        for step in range(progress[job, rank]):
            ids, rows, number = gradient(job, rank, step)
            model.sums[ids] -= rows
            model.weights -= number
            squares[rank] += number**2
            model.adaptive[rank] -= number / np.sqrt(squares[rank])
    return model


class Variables:
    """The same on a worker."""

    def __init__(self, worker: gs.Worker, replicated: bool) -> None:
        unit = gs.Sgd(lr=1)
        self._progress = worker.table("progress", 1, optimizer=unit)
        self._sums = worker.table("sums", DIM, optimizer=unit)
        self._adaptive = worker.table("adaptive", 1, optimizer=gs.Adagrad(lr=1))
        self._weights = worker.parameter("weights", WEIGHTS, unit, replicated=replicated)

    def push(self, job: int, rank: int, step: int) -> None:
        ids, rows, number = gradient(job, rank, step)
        self._progress.push([job * WORKERS_MAX + rank], [-1])
        self._sums.push(ids, rows)
        self._adaptive.push([rank], [number])
        self._weights.push(np.full(WEIGHTS, number, np.float32))

    def progress(self) -> Progress:
        counts: Values = self._progress.pull(np.arange(JOBS_MAX * WORKERS_MAX))
        return counts.astype(np.int64).reshape(JOBS_MAX, WORKERS_MAX)

    def differences(self) -> set[str]:
        """The names of the variables that are not as in the serial model."""
        model = serial_model(self.progress())
        adaptive = self._adaptive.pull(np.arange(WORKERS_MAX)).ravel()
        agrees = {
            "sums": np.array_equal(self._sums.pull(np.arange(ROWS)), model.sums),
            "adaptive": np.allclose(adaptive, model.adaptive, rtol=1e-4),
            "weights": np.array_equal(self._weights.pull(), model.weights),
        }
        return {name for name, same in agrees.items() if not same}
