"""gs.attach, on running and finished jobs and on gradsum-server --serve."""

import multiprocessing
import pickle
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import gradsum as gs
import gradsum.torch as gt

FIXTURES = Path(__file__).resolve().parents[2] / "tests/checkpoint/fixtures"
IDS = np.arange(64)
equal = np.testing.assert_array_equal


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def count_steps():
    rank, size, replicas = map(int, sys.argv[3:6])
    with gs.connect(sys.argv[1], rank, size, None, replicas, 8, consistency=sys.argv[2]) as worker:
        tables = [worker.table(name, 2, optimizer=gs.Sgd(1)) for name in "ab"]
        wide = worker.parameter("wide", 20_000, gs.Sgd(1))
        while True:
            for table in tables:
                table.push(np.arange(64), -np.ones((64, 2), np.float32))
            wide.push(-np.ones(20_000, np.float32))
            worker.step()


def counter(worker):
    table = worker.table("a", 2, optimizer=gs.Sgd(1), init=gs.Constant(0))

    def step(ids=IDS):
        table.push(ids, -np.ones((len(ids), 2), np.float32))
        worker.step()

    return table, step


def look(reader, turn):
    """All that one call gives."""
    if turn % 3 == 0:
        return np.concatenate(reader.pull([(reader.tables[name], IDS) for name in "ab"]))
    if turn % 3 == 1:
        return reader.parameters["wide"].pull()
    rows = np.concatenate([rows for _, rows in reader.tables["a"].scan(16)])
    assert len(rows) == 64
    return rows


@pytest.mark.parametrize("consistency", ["sync", "stale:3", "async"])
def test_each_call_sees_one_whole_step_of_a_running_job(serve, start, consistency):
    servers = [serve("--shards", 2, "--threads", 2).address for _ in range(2)]
    for rank in range(2):
        start(count_steps, ",".join(servers), consistency, rank, 2, 1)
    reader = gs.attach(servers[::-1], job="test")
    eventually(lambda: reader.refresh() > 0)

    def watch(_):
        steps = set()
        for turn in range(60):
            (value,) = np.unique(look(reader, turn))
            assert value == 2 * reader.step or consistency == "async"
            steps.add(reader.step)
        return steps

    with ThreadPoolExecutor(3) as threads:
        assert len(set.union(*threads.map(watch, range(3)))) > 3


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_reader_follows_a_failover(serve, start, number):
    servers = [serve() for _ in range(2)]
    addresses = ",".join(each.address for each in servers)
    start(count_steps, addresses, "sync", 0, 1, 2)
    reader = gs.attach(addresses)
    eventually(lambda: reader.refresh() > 0)
    servers[0].send_signal(number)
    before = reader.refresh()
    eventually(lambda: (look(reader, 0) == reader.step).all() and reader.step > before + 20)
    equal(look(gs.attach(addresses), 1) >= reader.step, True)


def test_a_finished_job_is_read_until_the_next_and_a_name_is_followed(serve, folder, monkeypatch):
    monkeypatch.delenv("GRADSUM_JOB")
    address = serve("--shards", 2, "--checkpoint", folder).address
    with pytest.raises(gs.JobFailedError, match="no job yet"):
        gs.attach(address, timeout=0.2)
    with gs.connect(address, job="daily") as worker:
        table, step = counter(worker)
        step()
        named, unnamed = gs.attach(address, "daily"), gs.attach(address)
        scan = named.tables["a"].scan(8)
        next(scan)
        table.erase([5])
        step(IDS[6:])
        worker.table("late", 1, 4, wire="bfloat16", init=gs.Constant(1 / 3))
        worker.parameter("copied", 1, replicated=True)
    assert {value for _, rows in scan for value in rows.flat} == {1} and named.step == 1
    equal(unnamed.tables["a"].pull([4, 5, 6]), [[1, 1], [0, 0], [2, 2]])
    assert (unnamed.step, unnamed.tables["a"].stored_rows, list(unnamed.parameters)) == (2, 63, [])
    equal(named.tables["late"].pull([0]), [[0.333984375]])
    with pytest.raises(gs.RefusedError, match="4"):
        named.tables["late"].pull([4])
    with pytest.raises(gs.JobFailedError, match="another name"):
        gs.attach(address, "weekly", timeout=0.2)
    old = named.tables["a"]
    with gs.connect(address, job="daily") as worker:
        worker.table("a", 3, init=gs.Constant(9))
        with pytest.raises(gs.JobFailedError, match="gone on to another job"):
            unnamed.refresh()
        with pytest.raises(gs.RefusedError, match="another size"):
            old.pull([1])
        equal(named.tables["a"].pull([1]), [[9, 9, 9]])


def test_the_read_token_only_reads(serve, tmp_path):
    (tmp_path / "all").write_text("secret")
    (tmp_path / "read").write_text("peek")
    address = serve(
        "--token-file", tmp_path / "all", "--read-token-file", tmp_path / "read"
    ).address
    with pytest.raises(gs.JobFailedError, match="refused the token"):
        gs.connect(address, token="peek")
    with gs.connect(address, token="secret") as worker:
        counter(worker)[1]()
        assert [gs.attach(address, token=each).step for each in ("secret", "peek")] == [1, 1]
        assert b"peek" not in pickle.dumps(gs.attach(address, token="peek"))
        for token, cause in (("guess", "refused the token"), (None, "requires a token")):
            with pytest.raises(gs.JobFailedError, match=cause):
                gs.attach(address, token=token)


def test_stalled_readers_hold_nothing_up_and_a_scan_that_cannot_be_kept_says_so(serve):
    address = serve("--memory-bytes-max", "8MiB", "--connections-max", 3).address
    with gs.connect(address) as worker:
        table = worker.table("t", 64, optimizer=gs.Sgd(1))
        ids, rows = np.arange(20_000), np.ones((20_000, 64), np.float32)
        table.assign(ids, rows)
        scans = [gs.attach(address).tables["t"].scan(10) for _ in range(3)]
        with pytest.raises(gs.JobFailedError, match="3 readers"):
            gs.attach(address)
        table.push(ids, rows)
        worker.step()
        equal(table.pull([0]), np.zeros((1, 64)))
        with pytest.raises(gs.RefusedError, match=r"more rows have changed.*scan a checkpoint"):
            list(scans[0])


def test_forked_and_pickled_readers_and_modules_follow_the_job(address):
    with gs.connect(address) as worker:
        _, step = counter(worker)
        step()
        reader = gs.attach(address)
        module = gt.EmbeddingBag(reader.tables["a"], "sum")
        view = module.weight[3]
        child = multiprocessing.get_context("fork").Process(target=reader.refresh)
        child.start()
        child.join(60)
        step()
        assert (child.exitcode, pickle.loads(pickle.dumps(reader)).step) == (0, 2)
        equal(module(torch.tensor([[1, 2]])), [[4, 4]])
        assert view.tolist() == [2, 2]


def test_a_server_follows_a_folder_and_outlasts_it(serve, worker, folder):
    server = serve("--serve", folder / "feed")
    table, step = counter(worker)
    step()
    worker.save(folder / "feed", metadata="first")
    reader = gs.attach(server.address)
    served = reader.tables["a"]
    assert (reader.step, reader.metadata) == (1, "first")
    for turn in range(40):
        step(IDS[turn : turn + 2])
        if turn == 30:
            table.erase([0])
        worker.save_async(folder / "feed", incremental=True, metadata=str(turn))
        eventually(lambda: reader.refresh() == worker.steps())
        equal(served.pull(IDS), table.pull(IDS))
        assert (reader.metadata, served.stored_rows) == (str(turn), 64 if turn < 30 else 63)
    expected = table.pull(IDS)
    worker.close()
    shutil.rmtree(folder / "feed")
    eventually(lambda: "still serving step 41" in server.log())
    equal(served.pull(IDS), expected)
    with pytest.raises(gs.JobFailedError, match="--serve"):
        gs.connect(server.address)
    assert server.stop() == 0
    with pytest.raises(gs.JobFailedError, match=server.address):
        gs.attach(server.address, timeout=0.2)


@pytest.mark.parametrize(
    "name", ["version1", "version1-stopped", "table-options", "edited", "periodic"]
)
def test_stored_checkpoints_are_served_as_they_open(serve, name):
    opened, served = gs.open(FIXTURES / name), gs.attach(serve("--serve", FIXTURES / name).address)
    assert (served.step, served.metadata) == (opened.step, opened.metadata)
    assert list(served.tables) == list(opened.tables) != []
    for title, table in opened.tables.items():
        equal(served.tables[title].pull(IDS[:8]), table.pull(IDS[:8]))
        assert served.tables[title].stored_rows == table.stored_rows
        for ids, rows in table.scan():
            equal(served.tables[title].pull_stored(ids), rows)
    for title, parameter in opened.parameters.items():
        equal(served.parameters[title].pull(), parameter.pull())
