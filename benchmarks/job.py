"""A process of gradsum's side, or of a raw transfer. sides.py starts it, without PyTorch."""

import ctypes
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.batches import LR, Batch, gradients
from benchmarks.bridge import Bridge, Handle
from benchmarks.process import answer_on, serve, start_together
from benchmarks.setup import Setup
from benchmarks.shadow import Shadow
from benchmarks.timing import Side, Turn, require_equal, require_same
from benchmarks.work import DENSE_FLOATS, TRIPS, Work

FIGURES = ("pull_ms", "prefetch_ms", "push_ms", "step_ms", "allocations", "allocated_bytes")

NO_IDS = np.empty(0, np.int64)


class StepFigures(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_double) for name in FIGURES)

    def named(self) -> dict[str, float]:
        total = {"ms": self.pull_ms + self.prefetch_ms + self.push_ms + self.step_ms}
        return total | {name: getattr(self, name) for name in FIGURES}


class Job:
    def __init__(self, bridge: Bridge, work: Work, rank: int) -> None:
        self.bridge = bridge
        self.work = work
        self.rank = rank

    def serve(self, side: Side) -> None:
        serve(side, self.work.results)

    def with_tables(self, worker: Handle, body: Callable[[Handle], None]) -> None:
        batches = self.work.batches
        rows = 0 if batches.hashed else batches.table_rows
        self.bridge.lend("with_tables", worker, batches.tables, rows, batches.width, LR, body=body)

    def one_step(self, tables: Handle, batch: Batch, next_ids: NDArray[np.int64] = NO_IDS) -> Turn:
        figures, start = StepFigures(), time.process_time()
        given = (batch.ids, next_ids, batch.gradients, float(self.work.sleep_ms))
        rows = self.bridge.call("time_step", tables, *given, figures, results=1)
        return Turn(figures.named() | {"worker_ms": (time.process_time() - start) * 1e3}, rows)

    def steps(self, tables: Handle) -> None:
        batches, workers = self.work.batches, self.work.workers
        for batch in batches.covering(self.rank, workers):
            self.one_step(tables, batch)
        shadow = Shadow(batches.width)

        def side(seed: int, **changes: Any) -> Turn:
            kind = replace(batches, **changes)
            own = seed * workers + self.rank
            next_ids = kind.draw_ids(own + workers) if self.work.ahead else NO_IDS
            batch = kind.batch(own)
            if workers > 1 or self.work.copies > 1:
                start_together()
            turn = self.one_step(tables, batch, next_ids)
            if self.rank == 0 and not self.work.results:
                others = (kind.batch(seed * workers + rank) for rank in range(1, workers))
                shadow.follow(turn.results[0], batch, others)
            return turn

        self.serve(side)

    def pulls(self, tables: Handle) -> None:
        width = self.work.batches.width
        batch = Batch(np.arange(TRIPS), gradients(0, TRIPS * width).reshape(-1, width))
        self.one_step(tables, batch)

        def side(seed: int) -> Turn:
            ids = np.random.default_rng(seed).permutation(TRIPS)
            rows, ms = np.full_like(batch.gradients, np.nan), ctypes.c_double()
            self.bridge.call("time_pulls", tables, ids, rows, ms)
            require_same([rows], [after_first_step(batch)[ids]], "NumPy")
            return Turn({"ms": ms.value})

        self.serve(side)

    def dense_steps(self, worker: Handle) -> None:
        expected = np.zeros(DENSE_FLOATS, np.float32)

        def side(seed: int) -> Turn:
            gradient, figures = gradients(seed, DENSE_FLOATS), StepFigures()
            (values,) = self.bridge.call("time_dense_step", worker, gradient, figures, results=1)
            np.subtract(expected, gradient, out=expected)
            require_equal([values], [expected], "NumPy")
            return Turn(figures.named())

        self.serve(side)

    def echoes(self, link: Handle) -> None:
        work = self.work
        back = np.full(work.floats, np.nan, np.float32)

        def side(seed: int) -> Turn:
            out, ms = gradients(seed, work.floats), ctypes.c_double()
            self.bridge.call(f"time_{work.transport}_echo", link, out, back, work.trips, ms)
            require_equal([back], [out], "the sender")
            return Turn({"ms": ms.value})

        self.serve(side)

    def run(self, endpoint: str) -> None:
        """Over TCP, `endpoint` is the servers' addresses, or the descriptor of an echo's socket.
        For several workers under mpirun it is the socket on which they get their turns."""
        work, lend = self.work, self.bridge.lend
        bodies: dict[str, Callable[[Handle], None]] = {
            "step": partial(self.with_tables, body=self.steps),
            "latency": partial(self.with_tables, body=self.pulls),
            "dense": self.dense_steps,
            "echo": self.echoes,
        }
        body = bodies[work.kind]
        if work.kind != "echo" and work.transport != "tcp":
            if work.workers > 1:
                self.rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
                if self.rank < work.workers:
                    answer_on(endpoint)
            servers = work.servers if work.transport == "mpi" else 0
            lend("with_worker", work.threads, servers, int(work.shared_memory), body=body)
        elif work.kind != "echo":
            place = (endpoint.encode(), work.replicas, self.rank, work.workers)
            lend("with_connection", work.threads, *place, body=body)
        elif work.transport == "mpi":
            lend("with_mpi_echo", body=body)
        elif self.rank == 0:
            lend("with_tcp_echo", int(endpoint), body=body)
        else:
            self.bridge.call("run_tcp_echo", int(endpoint))


def after_first_step(batch: Batch) -> NDArray[np.float32]:
    """Adagrad's first step from zero, for distinct ids."""
    return np.sign(batch.gradients) * np.float32(-LR)


if __name__ == "__main__":
    build, description, rank, endpoint = sys.argv[1:]
    Job(Setup(Path(build)).bridge, Work.from_json(description), int(rank)).run(endpoint)
