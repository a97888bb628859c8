"""Whether a worker that nobody closes has finished, and exits while another thread is in a call."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import gradsum as gs

UNCLOSED_WORKER = Path(__file__).with_name("unclosed_worker.py")
PROCESSES = ["fork", "spawn"]
POOLS = ["thread_pool", "kept_future", "process_pool", "multiprocessing_pool"]
HOSTS = [*PROCESSES, *POOLS, "thread", "thread_given_the_worker", "try"]


def row_after_two_steps(address):
    """As worker 0 of 2, which pushes nothing."""
    with gs.connect([address], size=2, timeout=20) as worker:
        table = worker.table("t", 1, optimizer=gs.Sgd(lr=1))
        worker.step()
        worker.step()
        return table.pull(0)


@pytest.mark.parametrize(
    ("host", "holder", "ending"),
    [
        *[(host, "local", "raises") for host in HOSTS],
        *[(host, "local", "raises_between_steps") for host in HOSTS],
        *[(host, "local", "exits_with_1") for host in ("fork", "spawn", "thread")],
        *[("try", holder, "raises") for holder in ("global", "cycle")],
        ("spawn", "global", "raises_between_steps"),
    ],
)
def test_a_worker_that_did_not_finish_fails_the_job(address, start, host, holder, ending):
    start(UNCLOSED_WORKER, address, host, holder, ending)
    with pytest.raises(gs.JobFailedError, match="worker 1 did not finish: an exception"):
        row_after_two_steps(address)


@pytest.mark.parametrize(
    ("host", "holder", "ending"),
    [
        *[(host, "local", "returns") for host in HOSTS],
        *[(host, "local", "exits_with_0") for host in (*PROCESSES, "thread", "try")],
        *[("try", "local", ending) for ending in ("recovers", "deletes")],
        *[(host, "global", "returns") for host in ("spawn", "thread")],
        ("try", "cycle", "returns"),
    ],
)
def test_a_worker_that_finished_hands_over_its_last_pushes(address, start, host, holder, ending):
    process = start(UNCLOSED_WORKER, address, host, holder, ending)
    assert row_after_two_steps(address) == -11
    assert process.communicate(timeout=60) == ("", "")


def test_the_half_step_of_a_child_that_raised_is_not_applied(serve, folder, start, worker):
    server = serve("--checkpoint", folder)
    start(UNCLOSED_WORKER, server.address, "fork", "local", "raises")
    with pytest.raises(gs.JobFailedError):
        row_after_two_steps(server.address)
    assert server.stop() == 0
    assert worker.load(folder).step == 1
    assert worker.table("t", 1, optimizer=gs.Sgd(lr=1)).pull(0) == -1


def test_the_others_learn_which_exception_ended_a_with_block(address):
    told = pytest.raises(gs.JobFailedError, match=r"worker 1 .* KeyError: 'no such feature'")
    with told, gs.connect([address], 0, 2) as survivor:
        with pytest.raises(KeyError), gs.connect([address], 1, 2):
            raise KeyError("no such feature")
        survivor.step()


@pytest.mark.parametrize("halfway", [False, True])
def test_closing_in_a_finally_block_hands_over_no_half_step(address, halfway):
    def work():
        worker = gs.connect([address], 1, 2)
        with closing(worker):
            table = worker.table("t", 1, optimizer=gs.Sgd(lr=1))
            table.push([0], [1])
            if not halfway:
                worker.step()
            raise KeyError("no such feature")

    with ThreadPoolExecutor(1) as thread:
        thread.submit(work)
        if halfway:
            with pytest.raises(gs.JobFailedError, match="halfway: KeyError"):
                row_after_two_steps(address)
        else:
            assert row_after_two_steps(address) == -1


@pytest.mark.parametrize("ending", ["ctrl-c", "returns", "with raises", "with exits", "run raises"])
def test_an_exit_does_not_wait_for_a_daemon_thread_in_step(address, start, ending):
    def script():
        import threading

        def main(worker):
            threading.Thread(target=worker.step, daemon=True).start()
            time.sleep(0.2)
            print("waiting", flush=True)
            if sys.argv[2] == "ctrl-c":
                time.sleep(60)
            elif sys.argv[2].endswith("raises"):
                raise KeyError("no such feature")
            elif sys.argv[2].endswith("exits"):
                sys.exit(0)

        if sys.argv[2].startswith("run"):
            gs.run(lambda worker: time.sleep(60) if worker.rank() else main(worker))
        elif sys.argv[2].startswith("with"):
            with gs.connect([sys.argv[1]], 1, 2) as worker:
                main(worker)
        else:
            main(gs.connect([sys.argv[1]], 1, 2))

    if ending.startswith("run"):
        process = start(script, address, ending, ranks=2)
        assert "KeyError: 'no such feature'" in process.communicate(timeout=15)[1]
        return
    told = pytest.raises(gs.JobFailedError, match="worker 1 did not finish")
    with told, gs.connect([address], 0, 2) as other:
        process = start(script, address, ending)
        assert process.stdout.readline() == "waiting\n"
        if ending == "ctrl-c":
            os.kill(process.pid, signal.SIGINT)
        statuses = {"ctrl-c": -signal.SIGINT, "with raises": 1}
        assert process.wait(timeout=5) == statuses.get(ending, 0)
        other.step()
        other.step()


def test_a_daemon_thread_that_exit_cuts_short_between_steps_fails_the_job(address, start):
    def script():
        import threading

        def train():
            worker = gs.connect([sys.argv[1]], 1, 2)
            worker.table("t", 1, optimizer=gs.Sgd(lr=1))
            worker.step()
            stepped.set()
            time.sleep(60)

        stepped = threading.Event()
        threading.Thread(target=train, daemon=True).start()
        stepped.wait()

    start(script, address)
    with pytest.raises(gs.JobFailedError, match="exited while another thread was using it"):
        row_after_two_steps(address)
