"""A late worker is told from a silent one, and an error says who failed, why and where."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gradsum as gs


def test_a_worker_that_evaluates_past_the_timeout_is_named_and_waited_for(address, capfd):
    def work(rank):
        with gs.connect([address], rank, 2, timeout=1) as worker:
            table = worker.table("t", 1, optimizer=gs.Sgd(lr=1))
            time.sleep(2.5 if rank == 0 else 0)
            table.push([0], [1])
            worker.step()
            return table.pull(0)

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(work, range(2))) == [-2, -2]
    notice = capfd.readouterr().err
    assert "still waiting" in notice and "worker 0" in notice


@pytest.mark.parametrize(("transport", "call"), [("mpi", "step"), ("tcp", "allreduce")])
def test_so_is_a_rank_under_mpirun(execute, transport, call):
    def script():
        def main(worker):
            worker.step()
            time.sleep(3 if worker.rank() == 0 else 0)
            worker.step() if sys.argv[2] == "step" else worker.allreduce(1)
            sys.stdout.write("done\n")

        gs.run(main, servers=1, transport=sys.argv[1], timeout=2)

    assert execute(script, transport, call, ranks=3) == "done\ndone\n"


def test_a_late_worker_is_waited_for_no_longer_than_late_timeout(address):
    def join(rank):
        return gs.connect([address], rank, 2, timeout=0.5, late_timeout=1.5)

    late, waiting = join(0), join(1)
    began = time.monotonic()
    with pytest.raises(gs.JobFailedError, match="worker 0"), late, waiting:
        waiting.step()
    assert 1.4 < time.monotonic() - began < 5


def test_drop_workers_drops_a_late_worker_at_the_timeout(address):
    def join(rank):
        return gs.connect([address], rank, 2, timeout=0.5, drop_workers=True)

    with join(0) as punctual, pytest.raises(gs.JobFailedError, match="dropped"), join(1) as late:
        began = time.monotonic()
        punctual.step()
        assert time.monotonic() - began < 5
        late.step()


def freeze_a_worker(start, address, rank, size):
    def script():
        worker = gs.connect([sys.argv[1]], int(sys.argv[2]), int(sys.argv[3]), timeout=1)
        print(worker.rank(), flush=True)
        time.sleep(60)

    process = start(script, address, rank, size)
    assert process.stdout.readline() == f"{rank}\n"
    os.kill(process.pid, signal.SIGSTOP)


def test_a_frozen_worker_is_named_at_the_timeout(address, start):
    freeze_a_worker(start, address, 1, 2)
    began = time.monotonic()
    with (
        pytest.raises(gs.JobFailedError, match="worker 1"),
        gs.connect([address], 0, 2, timeout=1) as worker,
    ):
        worker.step()
    assert time.monotonic() - began < 5


def test_a_frozen_lone_worker_does_not_keep_the_server(address, start):
    freeze_a_worker(start, address, 0, 1)
    with gs.connect([address], timeout=5, job="next") as worker:
        assert worker.table("t", 1, init=gs.Constant(2)).pull(0) == 2


def test_an_idle_lone_worker_does_keep_it(address):
    with gs.connect([address], timeout=0.5) as idle:
        table = idle.table("t", 1, init=gs.Constant(2))
        with pytest.raises(gs.JobFailedError):
            gs.connect([address], timeout=1.5, job="next")
        assert table.pull(0) == 2


def test_a_worker_that_never_starts_is_named_with_the_servers_address(address):
    with (
        pytest.raises(gs.JobFailedError) as failure,
        gs.connect([address], 0, 2, timeout=0.5) as worker,
    ):
        worker.step()
    assert "worker 1" in str(failure.value) and address in str(failure.value)


def test_a_worker_that_runs_out_of_memory_in_a_pull_is_blamed_and_not_the_server(address, start):
    def script():
        import resource
        from pathlib import Path

        with gs.connect([sys.argv[1]], 1, 2) as worker:
            weights = worker.parameter("weights", 2**24)
            pages = int(Path("/proc/self/statm").read_text().split()[0])
            # Room for the result of 64 MiB, and not for the reply as well.
            limit = pages * resource.getpagesize() + 96 * 2**20
            resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
            np.sum([weights.pull() for _ in range(4)])

    process = start(script, address)
    with pytest.raises(gs.JobFailedError) as failure, gs.connect([address], 0, 2) as worker:
        worker.parameter("weights", 2**24)
        worker.step()
    own = process.communicate(timeout=60)[1].splitlines()[-1]
    for message in (own, str(failure.value)):
        assert "worker 1" in message and "memory" in message and address in message, message
        assert "lost server" not in message
