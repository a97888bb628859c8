"""What a save may delete, and that whatever it leaves loads."""

import fcntl
import os
import signal
import threading
import time
from contextlib import suppress

import numpy as np
import pytest

import gradsum as gs


def declare(worker):
    return worker.table("t", 1, optimizer=gs.Sgd(lr=1))


def train_and_save(worker, folder, steps, **options):
    """Saves at each of `steps`. Each step takes 1 from the row whose id is the step's number."""
    table = declare(worker)
    for step in steps:
        while worker.steps() < step:
            table.push([worker.steps()], [1])
            worker.step()
        worker.save(folder, **options)


def steps_in(folder):
    """Of its checkpoints, oldest first. Each must load, with the rows of its step."""
    steps = []
    for path in sorted(folder.glob("checkpoint-*")):
        with gs.local() as worker:
            steps.append(worker.load(path).step)
            assert declare(worker).pull(range(1000)).sum() == -steps[-1]
    return steps


def test_a_job_prunes_no_checkpoint_of_a_run_that_it_did_not_resume(worker, folder):
    with gs.local() as earlier:
        train_and_save(earlier, folder, [500, 1000])
    train_and_save(worker, folder, [1, 2, 3])
    assert steps_in(folder) == [500, 1000, 2, 3]


def test_a_job_prunes_the_run_that_it_resumed_only_up_to_where_it_did(worker, folder):
    with gs.local() as earlier:
        train_and_save(earlier, folder, [10, 20, 30], keep=3)
    worker.load(sorted(folder.glob("checkpoint-*"))[1])
    train_and_save(worker, folder, [21, 22])
    assert steps_in(folder) == [30, 21, 22]


def test_rival_jobs_in_a_folder_each_keep_and_load_their_own(worker, folder):
    with gs.local() as rival:
        for step in (1, 2, 3):
            train_and_save(worker, folder, [step], keep=1)
            train_and_save(rival, folder, [100 * step], keep=1)
        assert (worker.load(folder).step, rival.load(folder).step) == (3, 300)
    assert steps_in(folder) == [3, 300]


def freeze_between_saves(process, folder):
    with (folder / ".lock").open("w") as lock:
        while True:
            process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            with suppress(BlockingIOError):
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            process.send_signal(signal.SIGCONT)
            time.sleep(0.005)


def test_two_runs_of_gradsum_train_keep_each_others_models(
    start, execute, program, folder, tmp_path
):
    ratings = tmp_path / "ratings.txt"
    np.savetxt(ratings, np.random.default_rng(0).integers(1, 6, (100_000, 3)), "%d")
    command = [program("gradsum-train"), "--train", ratings, "--checkpoint", folder, "--resume"]
    command += ["--epochs", 10, "--validation", 0]
    first = start(*command)
    # It has looked into the folder, and says that it starts from the beginning.
    assert "beginning" in first.stderr.readline()
    freeze_between_saves(first, folder)
    execute(*command)
    (finished,) = [each for each in folder.glob("checkpoint-*") if is_finished_model(each)]
    first.send_signal(signal.SIGCONT)
    assert first.wait(timeout=60) == 0
    models = list(filter(is_finished_model, folder.glob("checkpoint-*")))
    assert len(models) == 2 and finished in models


def is_finished_model(path):
    with gs.local() as worker:
        return '"finished":true' in worker.find_checkpoint(path).metadata


@pytest.mark.parametrize("limits", [("64MiB", "1MiB"), ("1MiB", "64MiB")])
def test_a_refused_declaration_leaves_nothing_on_any_server(
    serve, folder, execute, program, limits
):
    servers = [serve("--checkpoint", folder, "--memory-bytes-max", limit) for limit in limits]
    with gs.connect([server.address for server in servers]) as worker:
        declare(worker)
        with pytest.raises(gs.RefusedError, match="memory"):
            worker.parameter("large", 2**20)
        train_and_save(worker, ".", [1, 2])
        assert worker.parameter("large", 2, init=gs.Constant(3)).pull().tolist() == [3, 3]
    execute(program("gradsum-checkpoint"), "verify", folder)
    assert steps_in(folder)[:2] == [1, 2]


@pytest.mark.parametrize("limits", [("4MiB", "1MiB"), ("1MiB", "4MiB")])
@pytest.mark.parametrize("call", ["assign", "push"])
def test_a_refused_assign_or_push_leaves_nothing_on_any_server(serve, limits, call):
    servers = [serve("--memory-bytes-max", limit) for limit in limits]
    with gs.connect([server.address for server in servers]) as worker:
        table = worker.table("t", 256, optimizer=gs.Sgd(lr=1))
        # Each would take 3 MiB on each server, so room that one kept would be missed by the next.
        for first in (0, 6000):
            with pytest.raises(gs.RefusedError, match="memory"):
                getattr(table, call)(range(first, first + 6000), np.ones((6000, 256)))
        assert not table.pull(range(12000)).any()
        table.push(range(-1000, 0), np.ones((1000, 256)))
        worker.step()
        assert sum(shard.tables["t"].rows for shard in worker.counters().shards) == 1000


def test_increments_on_an_altered_checkpoint_leave_only_what_loads(worker, folder):
    train_and_save(worker, folder, [50])
    (file,) = folder.glob("checkpoint-*/*.safetensors")
    data = bytearray(file.read_bytes())
    data[-1] ^= 1
    file.write_bytes(data)
    train_and_save(worker, folder, range(51, 56), incremental=True)
    assert steps_in(folder)[-2:] == [54, 55]


@pytest.mark.parametrize("kind", ["table", "parameter", "replicated"])
def test_a_load_discards_pending_pushes(worker, folder, kind):
    if kind == "table":
        handle, ids = declare(worker), ([0],)
    else:
        handle, ids = worker.parameter("p", 1, gs.Sgd(lr=1), replicated=kind == "replicated"), ()
    worker.save(folder)
    handle.push(*ids, [1e30])
    worker.load(folder)
    handle.push(*ids, [1])
    worker.step()
    assert handle.pull(*ids) == -1


def test_the_folders_lock_is_on_a_regular_file_as_nfs_needs(worker, folder):
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(gs.RefusedError, match="another job"):
            train_and_save(worker, folder, [1])
    worker.save(folder)
    assert steps_in(folder) == [1]


def test_a_save_waits_a_little_for_another_jobs(worker, folder):
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        threading.Timer(0.2, fcntl.flock, (lock, fcntl.LOCK_UN)).start()
        train_and_save(worker, folder, [1])
    assert steps_in(folder) == [1]


def test_a_rival_that_keeps_the_lock_does_not_hold_up_a_final_checkpoint(serve, folder):
    server = serve("--checkpoint", folder, "--shards", 2)
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with gs.connect([server.address]) as worker:
            declare(worker).push([0], [1])
            worker.step()
        with gs.connect([server.address]) as newcomer:
            assert newcomer.find_checkpoint(".").step == 1


@pytest.mark.parametrize("folders", [("a", "b"), ("a", None), (None, "b")])
def test_servers_that_share_no_folder_are_found_out_before_any_training(serve, folder, folders):
    servers = [serve("--checkpoint", folder / name) if name else serve() for name in folders]
    found_out = pytest.raises(gs.JobFailedError, match="do not share one --checkpoint folder")
    with found_out, gs.connect([server.address for server in servers]) as worker:
        declare(worker)


def test_a_job_that_saves_to_a_subfolder_clears_the_marked_checkpoints_that_it_has_passed(
    serve, folder
):
    address = serve("--checkpoint", folder).address
    for step in (1, 2, 3):
        with gs.connect([address]) as worker:
            if worker.find_checkpoint("model"):
                worker.load("model")
            train_and_save(worker, "model", [10 * step], metadata="position")
            declare(worker).push([worker.steps()], [1])
            worker.step()
    gs.connect([address]).close()
    assert steps_in(folder) == [31]


def test_a_signal_handler_that_exits_between_two_pushes_leaves_no_half_step(serve, folder):
    def stop(*_):
        raise SystemExit(0)

    address = serve("--checkpoint", folder).address
    earlier = signal.signal(signal.SIGUSR1, stop)
    try:
        with pytest.raises(SystemExit), gs.connect([address]) as worker:
            declare(worker).push([0], [1])
            worker.step()
            declare(worker).push([1], [1])
            signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    gs.connect([address]).close()
    assert steps_in(folder) == [1]
