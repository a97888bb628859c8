"""Workers on a gradsum-server that each test starts on the loopback interface."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import gradsum as gs

TOKEN = "the tests' own token"


@pytest.fixture
def address(start, program):
    server = start(program("gradsum-server"), "--listen", "127.0.0.1:0", GRADSUM_TOKEN=TOKEN)
    return server.stdout.readline().split()[-1]


def test_workers_on_threads_wait_for_each_other_without_the_gil(address):
    def work(rank):
        with gs.connect([address], rank=rank, size=2, token=TOKEN, replicas=1) as worker:
            table = worker.table("t", 1, optimizer=gs.Sgd(lr=1))
            for _ in range([3, 5][rank]):
                table.push([0], [1])
                worker.step()
                total = worker.allreduce(1)
            return worker.rank(), worker.size(), table.pull(0), total

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(work, range(2)))[1] == (1, 2, -8, 1)


def test_jobs_with_different_names_do_not_mix(address):
    def join(job, rank, timeout=30):
        return gs.connect([address], rank, 2, TOKEN, timeout=timeout, job=job)

    with join("first", 0) as one, ThreadPoolExecutor(2) as threads:
        with pytest.raises(gs.Error):
            join("second", 1, timeout=0.3)
        with join("first", 1) as other:
            assert list(threads.map(gs.Worker.allreduce, (one, other), (1, 2))) == [3, 3]


def test_a_wrong_token_and_a_late_worker_are_named(address):
    with pytest.raises(gs.Error, match="token"):
        gs.connect([address], token="another token, not the server's")
    late = pytest.raises(gs.Error, match="worker 1")
    with late, gs.connect([address], size=2, token=TOKEN, timeout=0.5) as worker:
        worker.step()


@pytest.mark.parametrize("handler_steps", [False, True])
def test_a_signal_interrupts_a_wait(address, handler_steps):
    handler, expected = signal.default_int_handler, pytest.raises(KeyboardInterrupt)
    if handler_steps:
        handler, expected = lambda *_: worker.step(), pytest.raises(gs.Error, match="handler")
    earlier = signal.signal(signal.SIGINT, handler)
    try:
        with expected, gs.connect([address], size=2, token=TOKEN, timeout=30) as worker:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            worker.step()
    finally:
        signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize("holder", ["global", "local"])
@pytest.mark.parametrize("ending", ["returns", "0", "raises", "1"])
def test_a_script_leaves_at_exit_unless_it_fails(address, start, holder, ending):
    def script():
        def main(holder, ending):
            worker = gs.connect([sys.argv[1]], rank=1, size=2)
            worker.table("t", 1, optimizer=gs.Sgd(lr=1)).push([0], [1])
            if holder == "global":
                globals()["kept"] = worker
            if ending.isdigit():
                sys.exit(int(ending))
            assert ending == "returns"

        main(*sys.argv[2:])

    process = start(script, address, holder, ending, GRADSUM_TOKEN=TOKEN)
    succeeds = ending in ("returns", "0")

    def first_step():
        with gs.connect([address], size=2, token=TOKEN) as worker:
            table = worker.table("t", 1, optimizer=gs.Sgd(lr=1))
            worker.step()
            return table.pull(0)

    if succeeds:
        assert first_step() == -1
    else:
        with pytest.raises(gs.Error, match="exception"):
            first_step()
    assert process.wait(timeout=60) == (0 if succeeds else 1)


def test_a_barrier_is_not_taken_for_an_allreduce(address):
    def work(rank):
        with gs.connect([address], rank=rank, size=2, token=TOKEN) as worker:
            with pytest.raises(gs.RefusedError, match="worker 1 called barrier"):
                worker.barrier() if rank else worker.allreduce([5])
            worker.barrier()

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(work, range(2)))


def test_a_worker_that_was_frozen_learns_why_the_job_failed(address, start):
    program = f"""
import os, signal, gradsum as gs
worker = gs.connect([{address!r}], token={TOKEN!r}, timeout=1)
worker.step()
print("frozen", flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
try:
    worker.step()
except gs.JobFailedError as error:
    print(error, flush=True)
"""
    frozen = start(sys.executable, "-c", program)
    assert frozen.stdout.readline() == "frozen\n"
    # The next job begins when the server has given up on this one.
    gs.connect([address], token=TOKEN).close()
    frozen.send_signal(signal.SIGCONT)
    assert "lost worker 0" in frozen.stdout.readline()
