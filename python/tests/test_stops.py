"""Servers with a checkpoint folder keep what was trained, however they and their jobs end."""

import os
import resource
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gradsum as gs

IDS = np.arange(100)


def declare(worker):
    return worker.table("t", 1, optimizer=gs.Sgd(lr=1))


def train(worker, steps):
    """Each step takes 1 from every row."""
    table = declare(worker)
    for _ in range(steps):
        table.push(IDS, np.ones((len(IDS), 1)))
        worker.step()


def saved_steps(path):
    """Those of the checkpoint at `path`, whose rows must all have had as many."""
    with gs.local() as worker:
        steps = worker.load(path).step
        assert (declare(worker).pull(IDS) == -steps).all()
        return steps


@pytest.mark.parametrize(("count", "replicas"), [(1, 1), (2, 1), (2, 2)])
def test_a_worker_and_its_servers_stopped_together_leave_a_whole_checkpoint(
    serve, start, tmp_path, repeats, count, replicas
):
    def script():
        worker = gs.connect(sys.argv[2:], replicas=int(sys.argv[1]))
        table = worker.table("t", 32, optimizer=gs.Sgd(lr=1))
        ids, gradients = np.arange(40_000), np.ones((40_000, 32), np.float32)
        while True:
            table.push(ids, gradients)
            worker.step()
            print(worker.steps(), flush=True)

    for attempt in repeats(6, 100):
        (folder := tmp_path / str(attempt)).mkdir()
        servers = [serve("--checkpoint", folder, "--shards", 4) for _ in range(count)]
        trainer = start(script, replicas, *(server.address for server in servers))
        assert [trainer.stdout.readline() for _ in range(2)] == ["1\n", "2\n"]
        # Spread over a step, since the shards differ only while one is on its way.
        time.sleep(attempt * 0.0017 % 0.01)
        for process in (trainer, *servers):
            process.terminate()
        acknowledged = int(["2", *trainer.stdout.read().split()][-1])
        assert [server.wait(timeout=60) for server in servers] == [0] * count, servers[0].log()
        with gs.local() as worker:
            steps = worker.load(folder).step
            rows = worker.table("t", 32, optimizer=gs.Sgd(lr=1)).pull(np.arange(40_000))
        assert steps in (acknowledged, acknowledged + 1, acknowledged + 2)
        assert (rows == -steps).all()


def test_a_worker_that_leaves_several_shards_first_does_not_fail_the_job(serve, folder):
    server = serve("--checkpoint", folder, "--shards", 2)

    def work(rank):
        with gs.connect([server.address], rank, 2) as worker:
            declare(worker)
            if rank == 0:
                time.sleep(0.2)
                train(worker, 3)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(work, range(2)))
    assert server.stop() == 0
    assert saved_steps(folder) == 3


def test_a_server_that_cannot_complete_a_checkpoint_says_so(serve, folder, worker):
    survivor, victim = (serve("--checkpoint", folder) for _ in range(2))
    with gs.connect([survivor.address, victim.address], timeout=2) as trainer:
        train(trainer, 3)
        victim.kill()
        with pytest.raises(gs.JobFailedError):
            trainer.step()
        with pytest.raises(gs.JobFailedError):
            trainer.close()
    assert survivor.stop() == 1
    assert ".partial" in survivor.log()
    assert worker.find_checkpoint(folder) is None


@pytest.mark.parametrize("ending", ["finishes", "crashes"])
def test_a_newcomer_finds_the_tables_of_the_job_before(serve, folder, execute, ending):
    def script():
        worker = gs.connect(sys.argv[2:])
        table = worker.table("t", 1, optimizer=gs.Sgd(lr=1))
        for _ in range(3):
            table.push(range(100), np.ones((100, 1)))
            worker.step()
        if sys.argv[1] == "crashes":
            os._exit(1)

    servers = [serve("--checkpoint", folder, "--shards", 2) for _ in range(2)]
    addresses = [server.address for server in servers]
    execute(script, ending, *addresses, fails=ending == "crashes")
    with gs.connect(addresses) as newcomer:
        assert newcomer.find_checkpoint(".") == gs.Checkpoint(3, "")
    assert [server.stop() for server in servers] == [0, 0]
    assert saved_steps(folder) == 3


@pytest.mark.parametrize(("metadata", "replicated"), [("epoch 1", False), ("", True)])
def test_a_checkpoint_without_what_workers_held_hides_no_whole_one(
    serve, folder, worker, metadata, replicated
):
    server = serve("--checkpoint", folder)
    with gs.connect([server.address]) as trainer:
        bias = trainer.parameter("bias", 1, gs.Sgd(lr=1), replicated=replicated)
        bias.push([5])
        train(trainer, 10)
        trainer.save(".", metadata=metadata, keep=1)
        train(trainer, 2)
    status = server.stop()

    whole = worker.load(folder)
    assert whole == worker.find_checkpoint(folder) == gs.Checkpoint(10, metadata)
    assert worker.parameter("bias", 1, gs.Sgd(lr=1), replicated=replicated).pull() == -5
    assert (status, whole.lacks) == (1, "")
    first, marked = sorted(folder.glob("checkpoint-*"))
    assert whole.path == str(first)
    assert ("bias" if replicated else "metadata") in worker.find_checkpoint(marked).lacks
    assert saved_steps(marked) == 12


def test_a_server_that_hands_a_job_over_does_not_answer_for_the_job_before(serve, folder):
    servers = [serve("--checkpoint", folder) for _ in range(2)]
    addresses = [server.address for server in servers]
    with gs.connect(addresses) as earlier:
        earlier.save(".", metadata="which the final checkpoint will lack")
        train(earlier, 1)
    with gs.connect(addresses, replicas=2) as worker:
        train(worker, 2)
        assert servers[1].stop() == 0
        train(worker, 1)
    assert servers[0].stop() == 0
    assert saved_steps(folder) == 3


def test_backups_stand_in_for_a_server_that_is_killed_after_the_job(serve, folder):
    survivor, victim = (serve("--checkpoint", folder, "--shards", 2) for _ in range(2))
    with gs.connect([survivor.address, victim.address], replicas=2) as worker:
        train(worker, 3)
        # Or it could save its own shards in the moment between the job's end and the kill.
        resource.prlimit(victim.pid, resource.RLIMIT_FSIZE, (0, 0))
    victim.kill()
    assert survivor.stop() == 0
    assert saved_steps(folder) == 3


@pytest.mark.parametrize("name", ["SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
def test_any_signal_that_stops_a_server_makes_it_save(serve, folder, name):
    server = serve("--checkpoint", folder)
    resource.prlimit(server.pid, resource.RLIMIT_CORE, (0, 0))
    worker = gs.connect([server.address])
    train(worker, 3)
    assert server.stop(signal.Signals[name]) == 0
    assert saved_steps(folder) == 3
    with pytest.raises(gs.JobFailedError, match="stop"):
        worker.close()


def test_a_server_that_cannot_write_keeps_the_tables_until_it_can(serve, folder):
    server = serve("--checkpoint", folder)
    _, hard = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    with gs.connect([server.address]) as worker:
        worker.parameter("large", 100_000).push(np.ones(100_000))
        train(worker, 3)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (100_000, hard))
        with pytest.raises(gs.RefusedError, match="File too large"):
            worker.save(".")
    with pytest.raises(gs.Error, match="File too large"):
        gs.connect([server.address], timeout=5)
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (hard, hard))
    assert server.stop() == 0
    assert saved_steps(folder) == 3


@pytest.mark.parametrize(("steps", "status"), [(0, 0), (3, 1)])
def test_a_server_without_a_folder_admits_that_it_lost_a_running_job(serve, steps, status):
    server = serve()
    worker = gs.connect([server.address])
    train(worker, steps)
    assert server.stop() == status
    with pytest.raises(gs.JobFailedError):
        worker.close()


def test_replicas_start_without_an_election(serve, repeats, capfd):
    addresses = [serve("--shards", 8).address for _ in range(2)]
    for _ in repeats(20, 400):
        with gs.connect(addresses, replicas=2) as worker:
            train(worker, 1)
    assert capfd.readouterr().err == ""


def test_replicas_survive_a_kill_as_soon_as_connect_returns(serve, repeats):
    for attempt in repeats(10, 100):
        servers = [serve("--shards", 8) for _ in range(2)]
        with gs.connect([server.address for server in servers], replicas=2, timeout=5) as worker:
            servers[attempt % 2].kill()
            train(worker, 2)
            assert (declare(worker).pull(IDS) == -2).all()
        servers[1 - attempt % 2].kill()
