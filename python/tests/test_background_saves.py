"""save_async and the servers' periodic saves, in real processes."""

import multiprocessing
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import gradsum as gs
import gradsum.torch as gt

FIXTURES = Path(__file__).resolve().parents[2] / "tests/checkpoint/fixtures"
equal = np.testing.assert_array_equal


def save_while_training():
    worker = gs.init()
    table = worker.table("t", 32, optimizer=gs.Sgd(1), reduce="mean")
    copied = worker.parameter("copied", 3, gs.Sgd(1), reduce="mean", replicated=True)
    for step in range(1, 13):
        table.push(np.arange(30_000), -np.ones((30_000, 32), np.float32))
        copied.push([-1, -1, -1])
        worker.step()
        if step % 4 == 2:
            saving = worker.save_async(sys.argv[1], incremental=True, keep=9, metadata=str(step))
        if step == 7 and worker.rank() == worker.size() - 1:
            saving.get()
            assert saving.done() and gs.open(sys.argv[1]).step == saving.step == 6
    if sys.argv[2] == "raises":
        worker.save_async(sys.argv[1], keep=9, metadata="12")
        raise ValueError


@pytest.mark.parametrize(
    ("ranks", "launcher", "ending"),
    [(0, "", "ends"), (0, "", "raises"), (3, "mpirun", "ends"), (2, "torchrun", "ends")],
)
def test_saves_hold_their_steps_and_outlast_the_script(execute, folder, ranks, launcher, ending):
    raises = ending == "raises"
    execute(save_while_training, folder, ending, ranks=ranks, launcher=launcher, fails=raises)
    readers = [gs.open(path) for path in sorted(folder.glob("checkpoint-*"))]
    assert [reader.step for reader in readers] == [2, 6, 10, 12][: 4 if raises else 3]
    for reader in readers:
        equal(reader.tables["t"].pull(np.arange(30_000)), reader.step)
        equal(reader.parameters["copied"].pull(), int(reader.metadata))


def save_under_a_file():
    worker = eval(sys.argv[1])
    worker.table("t", 1)
    worker.save_async("/dev/null/folder")


@pytest.mark.parametrize("how", ["gs.local()", "gs.init()", "gs.connect('{}')"])
def test_a_failure_that_nobody_waits_for_gives_the_status(execute, address, how):
    assert "save_async of step 0" in execute(save_under_a_file, how.format(address), fails=True)


@pytest.mark.parametrize("kept", [None, []])
def test_a_child_of_multiprocessing_finishes_its_save_or_fails(folder, kept):
    def save(where):
        worker = gs.local(threads=1)
        worker.table("t", 64).assign(np.arange(50_000), np.ones((50_000, 64), np.float32))
        worker.save_async(where)
        if kept is not None:
            kept.append(worker)

    for where, status in ((folder, 0), ("/dev/null/folder", 1)):
        child = multiprocessing.get_context("fork").Process(target=save, args=[where])
        child.start()
        child.join(60)
        assert child.exitcode == status
    assert gs.open(folder).tables["t"].stored_rows == 50_000


def test_get_works_after_the_job_and_mistakes_are_refused_at_once(folder):
    with gs.local() as worker:
        with pytest.raises(gs.RefusedError, match="keep"):
            worker.save_async(folder, keep=0)
        saving = worker.save_async(folder)
    saving.get()
    assert saving.done() and gs.open(folder).step == 0


def test_increments_go_on_from_a_checkpoint_of_version_1(worker, folder):
    shutil.copytree(FIXTURES / "version1", folder, dirs_exist_ok=True)
    before = gs.open(folder)
    worker.load(folder)
    for _ in range(20):
        worker.step()
        worker.save_async(folder, incremental=True)
    worker.close()
    after = gs.open(folder)
    assert after.step == before.step + 20 and before.tables
    for name, table in before.tables.items():
        for ids, rows in table.scan():
            equal(after.tables[name].pull_stored(ids), rows)


def count_steps():
    with gs.connect(sys.argv[1], int(sys.argv[2]), 2, consistency=sys.argv[3]) as worker:
        table = worker.table("t", 2, optimizer=gs.Sgd(1))
        copied = worker.parameter("copied", 1, gs.Sgd(1), replicated=True)
        worker.save(".", keep=1)
        while True:
            table.push(np.arange(50), -np.ones((50, 2), np.float32))
            copied.push([-1])
            worker.step()


@pytest.mark.parametrize("consistency", ["sync", "stale:2"])
def test_killed_servers_leave_a_whole_periodic_checkpoint(serve, start, folder, consistency):
    servers = [serve("--checkpoint", folder, "--checkpoint-seconds", 0.02) for _ in range(2)]
    for rank in range(2):
        start(count_steps, ",".join(each.address for each in servers), rank, consistency)
    deadline = time.monotonic() + 60
    while not any(path.name >= "checkpoint-000025" for path in folder.glob("checkpoint-0*")):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    for server in servers:
        server.stop(signal.SIGKILL)
    reader = gs.open(folder)
    assert reader.step > 20 and gs.open(folder / "checkpoint-000001").step == 0
    equal(reader.tables["t"].pull(np.arange(50)), 2 * reader.step)
    equal(reader.parameters["copied"].pull(), 2 * reader.step)
    assert len(list(folder.glob("checkpoint-*"))) <= 21


def test_a_job_loads_its_own_save_and_not_a_periodic_one(serve, folder):
    with gs.connect(serve("--checkpoint", folder, "--checkpoint-seconds", 0.01).address) as worker:
        worker.table("t", 1)
        worker.save(".")
        for _ in range(3):
            time.sleep(0.02)
            worker.step()
        assert worker.load(".").step == 0 < gs.open(folder).step


def test_periodic_checkpoints_without_the_state_dict_are_served_and_not_resumed(serve, folder):
    server = serve("--checkpoint", folder, "--checkpoint-seconds", 0.01)
    with gs.connect(server.address) as worker:
        model = gt.distribute(torch.nn.Embedding(9, 2), worker, rows=None)
        model.state_dict()
        worker.save(".")
        for _ in range(4):
            time.sleep(0.02)
            worker.step()
            worker.find_checkpoint(".")
        reader = gs.attach(serve("--serve", folder).address)
        assert (gs.open(folder).step, reader.step) == (0, 4)
        assert "state_dict" in reader.lacks
        assert '"../checkpoint-000004/' in Path(reader.path, "manifest.json").read_text()


def test_a_periodic_checkpoint_does_not_stand_in_for_the_final_one(serve, folder):
    server = serve("--checkpoint", folder, "--checkpoint-seconds", 0.01)
    with gs.connect(server.address) as worker:
        table = worker.table("t", 1)
        worker.save(".", metadata="position")
        time.sleep(0.02)
        table.push([1], [1])
        worker.step()
        worker.find_checkpoint(".")
        assert server.stop() == 1 and "lacks the metadata" in server.log()
        with pytest.raises(gs.JobFailedError):
            worker.close()
