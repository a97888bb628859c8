"""A job's worker processes, and what they have acknowledged."""

import multiprocessing
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from signal import SIGKILL, Signals

from trainer import Plan, work
from violation import require

from model import Progress, no_progress

FORK = multiprocessing.get_context("fork")


class Job:
    def __init__(self, plan: Plan) -> None:
        """Returns when all workers have joined, and loaded if they resume."""
        self.plan = plan
        self._processes = []
        # What it started from, and its last save that a worker has acknowledged.
        self.base = no_progress()
        self.saved: Progress | None = None
        # Whether it has saved or loaded metadata, which a server cannot save for it.
        self.holds_metadata = False
        self.failures: list[str] = []
        self.refusals: list[str] = []
        # For each rank: the steps that have returned, those known to be applied, and the reports
        # that are yet to come.
        self._stepped = [0] * plan.workers
        self._applied = [0] * plan.workers
        self._awaited = [1] * plan.workers
        self._ranks: dict[Connection, int] = {}
        for rank in range(plan.workers):
            ours, theirs = FORK.Pipe()
            self._processes.append(FORK.Process(target=work, args=(plan, rank, theirs)))
            self._processes[-1].start()
            theirs.close()
            self._ranks[ours] = rank
        self.wait()
        require(len(self._ranks) == plan.workers, f"the job did not begin: {self.failures}")

    def order(self, orders: Sequence[str]) -> None:
        for pipe, rank in self._ranks.items():
            self._awaited[rank] += len(orders)
            with suppress(OSError):  # It has died, which wait() finds out.
                for each in orders:
                    pipe.send(each)

    def wait(self, but_for: int = 0) -> None:
        """Until the live workers have at most `but_for` orders left between them."""
        while sum(self._awaited) > but_for:
            ready = wait(list(self._ranks))
            for pipe, rank in list(self._ranks.items()):
                if pipe in ready:
                    self._receive(pipe, rank)

    def send(self, rank: int, number: Signals) -> None:
        process = self._processes[rank]
        (process.kill if number == SIGKILL else process.terminate)()

    def finish(self) -> None:
        """Lets the workers that are still there leave."""
        self.order(["finish"])
        self.wait()
        for process in self._processes:
            process.join()
            require(process.exitcode != 1, "a worker met an error that is no JobFailedError")

    def at_least(self) -> Progress:
        """What the servers have acknowledged."""
        return self._progress(self._applied)

    def at_most(self) -> Progress:
        """What the workers can have sent."""
        return self._progress([each + 1 for each in self._stepped])

    def _progress(self, counts: list[int]) -> Progress:
        progress = self.base.copy()
        progress[self.plan.number, : len(counts)] = counts
        return progress

    def _receive(self, pipe: Connection, rank: int) -> None:
        try:
            word, detail = pipe.recv()
        except (EOFError, OSError):
            word, detail = "failed", f"worker {rank} died"
        self._awaited[rank] -= 1
        if word == "began":
            self.base, self.holds_metadata = detail
        elif word == "stepped":
            self._stepped[rank] += 1
            slack = int(self.plan.consistency.partition(":")[2] or 0)
            self._note_applied(rank, self._stepped[rank] - slack)
        elif word == "saved":
            counts = [self._stepped[rank]] * self.plan.workers
            self._applied = list(map(max, self._applied, counts))
            if self.saved is None or (self._progress(counts) >= self.saved).all():
                self.saved = self._progress(counts)
            self.holds_metadata |= self.plan.has_metadata
        elif word == "refused":
            self.refusals.append(detail)
        else:
            if word == "finished":
                self._note_applied(rank, self._stepped[rank])
            else:
                self.failures.append(detail)
            self._awaited[rank] = 0
            del self._ranks[pipe]
            pipe.close()

    def _note_applied(self, rank: int, steps: int) -> None:
        """Except under async, a step is applied for all workers at once."""
        for each in [rank] if self.plan.consistency == "async" else range(self.plan.workers):
            self._applied[each] = max(self._applied[each], steps)
