"""One life: a checkpoint folder, and a seeded series of events that befall its jobs and servers."""

import random
import time
from pathlib import Path
from signal import SIGKILL, SIGTERM, Signals

from audit import Audit
from cluster import Cluster
from job import Job
from trainer import TIMEOUT_S, Plan
from violation import require

import gradsum as gs
from model import WORKERS_MAX, describe, no_progress


class Life:
    """The events depend on the seed alone. Where a signal lands also depends on timing."""

    def __init__(self, seed: int, folder: Path) -> None:
        self._random = random.Random(seed)
        self._folder = folder
        self._has_metadata = self._chance(0.3)
        self._replicated = self._chance(0.2)
        # Only workers hold those, so servers may be unable to make a whole checkpoint.
        self._may_lack = self._has_metadata or self._replicated
        self._jobs: list[Job] = []
        self._audit = Audit(folder, self._jobs)
        self._cluster: Cluster | None = None
        self._running: Job | None = None

    def live(self) -> None:
        """Raises ViolationError or gs.Error if gradsum fails a check."""
        events = [self._train, self._send_signals, self._visit, self._rival, self._finish]
        for _ in range(self._random.randint(3, 7)):
            if self._cluster is None:
                self._start_servers()
            if self._running is None and (not self._jobs or self._chance(0.7)):
                self._start_job()
            self._random.choices(events, weights=[2, 4, 2, 2, 2])[0]()
            self._audit.check()
        if self._cluster is not None:
            self._stop_servers({})
            self._audit.check()

    @property
    def _servers(self) -> Cluster:
        assert self._cluster is not None
        return self._cluster

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _start_servers(self) -> None:
        shards = [self._random.randint(1, 3) for _ in range(self._random.randint(1, 3))]
        say(f"servers start, with {shards} shards")
        self._cluster = Cluster(self._folder, shards)

    def _new_job(self, addresses: tuple[str, ...]) -> Job:
        draw = self._random
        consistency = draw.choice(["sync", "sync", f"stale:{draw.randint(1, 3)}", "async"])
        plan = Plan(
            number=len(self._jobs),
            folder=self._folder,
            addresses=addresses,
            workers=draw.randint(1, WORKERS_MAX) if addresses else 1,
            replicas=draw.randint(1, 2) if len(addresses) > 1 else 1,
            consistency=consistency if addresses else "sync",
            resumes=self._chance(0.7 if addresses else 0.3),
            incremental=self._chance(0.5),
            keep=draw.randint(1, 3),
            has_metadata=self._has_metadata,
            replicated=self._replicated,
        )
        say(f"a job starts: {plan}")
        self._jobs.append(Job(plan))
        return self._jobs[-1]

    def _start_job(self) -> None:
        job = self._running = self._new_job(self._servers.addresses)
        self._note_newcomer()
        self._servers.latest_job = job
        self._audit.check()
        latest = self._audit.latest_whole()
        expected = latest.progress if latest and job.plan.resumes else no_progress()
        require(
            (job.base == expected).all(),
            f"the job began from {describe(job.base)}, and not from {describe(expected)}",
        )
        self._train()

    def _note_newcomer(self) -> None:
        if earlier := self._servers.latest_job:
            because = f"another client got in after job {earlier.plan.number}"
            self._audit.promise(earlier.at_least(), whole=not self._may_lack, because=because)

    def _orders(self) -> list[str]:
        more = self._random.choices(["step", "save"], [3, 1], k=self._random.randint(0, 8))
        return ["step", *more]

    def _train(self) -> None:
        if job := self._running:
            orders = self._orders()
            say(f"it does {orders}")
            job.order(orders)
            job.wait()
            require_health(job)

    def _finish(self) -> None:
        if job := self._running:
            say("it finishes")
            job.finish()
            require_health(job)
            self._running = None
        if self._servers.signals or self._chance(0.3):
            self._stop_servers({})

    def _visit(self) -> None:
        """Another client connects. It must wait for a running job, and must not disturb it."""
        say("another client connects")
        timeout = 0.1 if self._running else 2 * TIMEOUT_S
        try:
            with gs.connect(self._servers.addresses, timeout=timeout, threads=1) as visitor:
                visitor.find_checkpoint(".")
        except gs.Error as error:
            require(self._running, f"idle servers did not let a client in: {error}")
            self._train()
        else:
            require(not self._running, "a client got in while a job was running")
            self._note_newcomer()

    def _rival(self) -> None:
        """A job with its own server saves to the folder, while the running one does."""
        jobs = [self._new_job(()), *filter(None, [self._running])]
        for job in jobs:
            orders = [*self._orders(), "save", "step", "save"]
            say(f"job {job.plan.number} does {orders}")
            job.order(orders)
        for job in jobs:
            job.wait()
        jobs[0].finish()
        for job in jobs:
            job.refusals = [each for each in job.refusals if "another job" not in each]
            require_health(job)

    def _send_signals(self) -> None:
        """To any subset of the processes, most often in the middle of steps and saves."""
        job, cluster = self._running, self._servers
        share = self._random.choice([0.3, 0.6, 1])
        kills = self._random.choice([0, 0, 0.5, 1])

        def draw(candidates: list[int]) -> dict[int, Signals]:
            chosen = [each for each in candidates if self._chance(share)]
            return {each: SIGKILL if self._chance(kills) else SIGTERM for each in chosen}

        servers = draw(cluster.untouched())
        workers = draw(list(range(job.plan.workers))) if job and self._chance(0.6) else {}
        if job and self._chance(0.8):
            orders = self._orders() + self._orders()
            say(f"it begins {orders}")
            job.order(orders)
            job.wait(but_for=self._random.randint(1, len(orders)) * job.plan.workers)
            time.sleep(self._random.uniform(0, 0.002))
        say(f"signals go to servers {servers} and workers {workers}")
        for rank, number in workers.items():
            assert job is not None
            job.send(rank, number)
        lost = len(cluster.signals) + len(servers)
        if job and not workers and lost < job.plan.replicas:
            self._survive(job, servers)
        elif lost > 0:
            self._stop_servers(servers)
        elif job:
            job.finish()
            self._running = None

    def _survive(self, job: Job, signals: dict[int, Signals]) -> None:
        for index, number in signals.items():
            self._servers.send(index, number)
            status = self._servers.wait(index)
            require(
                number == SIGKILL or status == 0, f"server {index} did not hand over its shards"
            )
        job.wait()
        require_health(job)
        self._train()

    def _stop_servers(self, first: dict[int, Signals]) -> None:
        """Some get the `first` signals, and the rest SIGTERM: at once, or when those have ended."""
        cluster, job = self._servers, self._servers.latest_job
        last = cluster.untouched()
        # A server that stops leaves a running job's shards to their other replicas, and if one of
        # those is killed then, that is a second fault.
        hands_over = self._running is not None and SIGTERM in first.values()
        for index, number in first.items():
            cluster.send(index, number)
        if self._chance(0.5):
            for index in first:
                cluster.wait(index)
            last = cluster.untouched() or last
        say(f"SIGTERM goes to servers {cluster.untouched()}")
        for index in cluster.untouched():
            cluster.send(index, SIGTERM)
        if self._running:
            self._running.finish()
        statuses = [cluster.wait(index) for index in range(len(cluster.servers))]
        say(f"the servers have exited with {statuses}")
        if job is not None:
            # With replicas, a server may have handed its shards to one that ended after it.
            kept = (
                not any(statuses[each] for each in last) if job.plan.replicas > 1 else 0 in statuses
            )
            if kept and (job.at_least() != job.base).any():
                because = f"the servers of job {job.plan.number} exited with {statuses}"
                self._audit.promise(job.at_least(), whole=True, because=because)
        killed = statuses.count(-SIGKILL)
        survives = job is not None and killed < (1 if hands_over else job.plan.replicas)
        if job is None or (survives and not self._may_lack):
            require(1 not in statuses, f"all could be saved, but the statuses are {statuses}")
        self._cluster = self._running = None


def require_health(job: Job) -> None:
    troubles = job.failures + job.refusals
    require(not troubles, f"job {job.plan.number} had no cause to fail, but: {troubles}")


def say(event: str) -> None:
    """Into the life's log, among what the servers and workers print."""
    print(f"== {event}", flush=True)
