"""The disk tier on real files, held against the same job in memory."""

import os
import platform
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal as equal
from train_data import CLICKS, clicks, write

import gradsum as gs

ROOT = Path(__file__).resolve().parents[2]
LIMIT = 4 << 20
ROWS, DIM = 40_000, 64
ALL = np.arange(ROWS)


@pytest.fixture
def spill(tmp_path):
    return tmp_path / "spill"


@pytest.fixture
def serve_spilling(serve, tmp_path):
    def launch(name="spill", *flags):
        return serve("--spill", tmp_path / name, "--memory-bytes-max", "8MiB", *flags)

    return launch


def declare(worker):
    return worker.table("t", DIM, optimizer=gs.Adagrad(0.1), init=gs.Normal())


def train(worker, table, steps):
    for _ in range(steps):
        random = np.random.default_rng(worker.steps())
        ids = np.concatenate([random.integers(ROWS, size=3000), random.integers(500, size=1000)])
        table.push(ids, np.sin(table.pull(ids)))
        worker.step()


def in_memory(steps):
    with gs.local() as worker:
        table = declare(worker)
        train(worker, table, steps)
        return table.pull(ALL)


def disk_of(worker):
    return worker.counters().shards[0].tables["t"].disk


def files_of(process):
    """They have no names, so each is given as its descriptor, by the name that it had."""
    links = {Path(each.resolve().name): each for each in Path(f"/proc/{process}/fd").iterdir()}
    return {name.stem: link for name, link in links.items() if ".spill" in name.suffix}


def damage(server):
    for path in files_of(server.pid).values():
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))


def test_a_job_trains_saves_loads_scans_and_erases_as_in_memory(spill, folder):
    with gs.local(spill=spill, memory_bytes_max=LIMIT, threads=2) as worker:
        table = declare(worker)
        train(worker, table, 30)
        saving = worker.save_async(folder)
        train(worker, table, 10)
        saving.get()
        equal(gs.open(folder).tables["t"].pull(ALL), in_memory(30))
        worker.save(folder, incremental=True)
        train(worker, table, 3)
        worker.load(folder)
        train(worker, table, 5)
        expected = in_memory(45)
        for ids, rows in table.scan():
            equal(rows, expected[ids])

        (file,) = files_of("self").values()
        disk, before = disk_of(worker), file.stat()
        assert disk.file_bytes == before.st_size and before.st_mode & 0o777 == 0o600
        assert disk.rows > 30_000 and disk.misses > 10_000 and disk.hits > 1000
        assert min(disk.read_bytes, disk.written_bytes) > 512 * disk.misses and disk.wait_ns > 0
        assert worker.counters().shards[0].tables["t"].memory_bytes < LIMIT
        table.erase(ALL[5000:])
        assert file.stat().st_size < before.st_size / 4
        equal(table.pull(ALL[:5000]), expected[:5000])
    del worker, table, saving
    assert not files_of("self")


def test_fetching_ahead_gives_the_same_bits(spill):
    batches = np.random.default_rng(0).integers(ROWS, size=(40, 2000))

    def job(**options):
        with gs.local(threads=2, **options) as worker:
            table = declare(worker)
            ahead = table.prefetch(batches[0])
            for ids in batches[1:]:
                lookup, ahead = ahead, table.prefetch(ids)
                table.push(lookup, np.sin(table.pull(lookup)))
                worker.step()
            return table.pull(ALL)

    equal(job(spill=spill, memory_bytes_max=LIMIT), job())


def count_ranks():
    ids = np.arange(40_000)
    with gs.init(spill=sys.argv[1], memory_bytes_max=4 << 20, transport=sys.argv[2]) as worker:
        table = worker.table("t", 64, optimizer=gs.Sgd(1), init=gs.Zeros())
        for part in np.array_split(np.tile(ids, 2), 20):
            table.push(part, -np.ones((len(part), 64)) * part[:, None])
            worker.step()
        assert (table.pull(ids) == 4 * ids[:, None]).all()
        assert all(shard.tables["t"].disk.rows > 5000 for shard in worker.counters().shards)


@pytest.mark.parametrize("transport", ["mpi", "tcp"])
def test_ranks_share_a_folder(execute, spill, transport):
    execute(count_ranks, spill, transport, ranks=2)


def fill_in_a_container():
    import ctypes
    import errno
    import struct
    from pathlib import Path

    def refuse(call, error):
        return [(0x15, 0, 1, call), (0x06, 0, 0, 0x50000 | error)]

    # A seccomp filter against io_uring_setup, fallocate, and fcntl with O_DIRECT.
    rules = [(0x20, 0, 0, 0), *refuse(425, errno.EPERM), *refuse(285, errno.EOPNOTSUPP)]
    rules += [(0x15, 0, 3, 72), (0x20, 0, 0, 32), *refuse(os.O_DIRECT, errno.EINVAL)]
    rules += [(0x06, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in rules))
    libc = ctypes.CDLL(None)
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code)), 0, 0) == 0

    worker = gs.local(spill=sys.argv[1], memory_bytes_max=4 << 20)
    table, ids = worker.table("t", 64), np.random.default_rng(0).permutation(50_000)
    table.assign(np.sort(ids), np.sort(ids)[:, None] * np.ones(64))
    assert (table.pull(ids[:2000]) == ids[:2000, None]).all()
    assert worker.counters().shards[0].tables["t"].disk.misses > 1000
    opened = {str(each.resolve()): each.name for each in Path("/proc/self/fd").iterdir()}
    assert not any("[io_uring]" in path for path in opened)
    (number,) = (name for path, name in opened.items() if ".spill" in path)
    assert not int(Path("/proc/self/fdinfo", number).read_text().split()[3], 8) & os.O_DIRECT


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the filter has its system calls")
def test_it_works_without_io_uring_or_direct_io(execute, spill):
    execute(fill_in_a_container, spill)


def test_a_server_outlives_its_folder_and_leaves_no_file_when_killed(serve_spilling, spill):
    server = serve_spilling()
    for _ in range(2):
        spill.rmdir()
        with gs.connect(server.address) as worker:
            train(worker, declare(worker), 10)
        assert len(files_of(server.pid)) == 1
    equal(gs.attach(server.address).tables["t"].pull(ALL), in_memory(10))
    server.stop(signal.SIGKILL)
    assert not list(spill.iterdir())


def test_a_readers_scan_keeps_its_step_while_all_rows_change(serve_spilling):
    server = serve_spilling()
    with gs.connect(server.address) as worker:
        table = declare(worker)
        train(worker, table, 20)
        expected, stored = in_memory(20), worker.counters().shards[0].tables["t"].rows
        for ids, rows in gs.attach(server.address).tables["t"].scan(2000):
            equal(rows, expected[ids])
            stored -= len(ids)
            train(worker, table, 2)
    assert stored == 0


def test_a_full_disk_refuses_a_push_or_a_load_and_loses_nothing(serve_spilling, folder):
    with gs.local() as worker:
        declare(worker).assign(np.arange(2 * ROWS), np.ones((2 * ROWS, DIM)))
        worker.save(folder / "large")
    server = serve_spilling("spill", "--checkpoint", folder)
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (30 << 20, resource.RLIM_INFINITY))
    with gs.connect(server.address, shared_memory=False) as worker:
        table = declare(worker)
        train(worker, table, 30)
        with pytest.raises(gs.RefusedError, match=r'push: the spill disk .*"t".*spill.*large'):
            table.push(ALL + ROWS, np.ones((ROWS, DIM)))
        with pytest.raises(gs.RefusedError, match="the spill disk cannot take"):
            worker.load("large")
        train(worker, table, 30)
        equal(table.pull(ALL), in_memory(60))


def test_a_damaged_file_fails_the_job_and_is_named_and_the_next_resumes(serve_spilling, folder):
    server = serve_spilling("spill", "--checkpoint", folder)
    worker = gs.connect(server.address)
    table = declare(worker)
    train(worker, table, 20)
    worker.save(".")
    train(worker, table, 10)
    (name,) = files_of(server.pid)
    damage(server)
    with pytest.raises(gs.JobFailedError, match=rf"{name}.* is damaged"), worker:
        table.pull(ALL)
    with pytest.raises(gs.Error, match=rf"{name}.* is damaged"):
        gs.attach(server.address).tables["t"].pull(ALL)
    with gs.connect(server.address) as worker:
        table = declare(worker)
        worker.load(".")
        equal(table.pull(ALL), in_memory(20))


def test_a_replica_takes_over_from_a_damaged_file(serve_spilling):
    servers = [serve_spilling(name) for name in "ab"]
    with gs.connect([each.address for each in servers], replicas=2, timeout=10) as worker:
        table = declare(worker)
        train(worker, table, 30)
        damage(servers[0])
        train(worker, table, 30)
        equal(table.pull(ALL), in_memory(60))
    assert "is damaged" in servers[0].log() and "takes over" in servers[1].log()


def test_a_limit_without_a_disk_refuses_the_push_that_passes_it():
    with gs.local(memory_bytes_max=LIMIT) as worker:
        table = declare(worker)
        with pytest.raises(gs.RefusedError, match=f"memory limit is {LIMIT}"):
            table.push(ALL, np.ones((ROWS, DIM)))
        train(worker, table, 1)
        equal(table.pull(ALL), in_memory(1))


def test_mistakes_in_the_options_are_named(execute, program, tmp_path, spill):
    (tmp_path / "file").touch()
    for options, cause in (
        ({"spill": spill}, "spill needs memory_bytes_max"),
        ({"spill": spill, "memory_bytes_max": 1 << 20}, "at least 4194304 bytes"),
        ({"spill": tmp_path / "file", "memory_bytes_max": LIMIT}, "cannot use the folder"),
        ({"spill": "", "memory_bytes_max": LIMIT}, "spill to be None or a folder"),
        ({"memory_bytes_max": "1GiB"}, "memory_bytes_max to be None or an integer"),
    ):
        with pytest.raises(gs.RefusedError, match=cause):
            gs.local(**options)
    with pytest.raises(gs.RefusedError, match="give spill and memory_bytes_max to gradsum-server"):
        gs.run(print, connect="127.0.0.1:1", spill=spill, memory_bytes_max=LIMIT)
    for name in ("gradsum-server", "gradsum-train"):
        assert "--memory-bytes-max" in execute(program(name), "--spill", spill, fails=True)


def test_gradsum_train_predicts_the_same(execute, program, tmp_path, spill):
    data = write(tmp_path / "a.csv", CLICKS, clicks(20_000, 0, users=range(20_000)))
    flags = ["--train", data, "--test", data, "--label", "clicked", "--model", "fm", "--dim", 128]
    flags += ["--epochs", 2, "--validation", 0, "--lr", 0.05, "--l2", 0, "--predictions"]
    limit = ["--memory-bytes-max", "4MiB"]
    train = program("gradsum-train")
    execute(train, *flags, tmp_path / "near")
    assert "memory limit" in execute(train, *flags, tmp_path / "none", *limit, fails=True)
    execute(train, *flags, tmp_path / "far", *limit, "--spill", spill)
    assert (tmp_path / "far").read_text() == (tmp_path / "near").read_text()


def test_the_page_on_spilling_runs(tmp_path):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/spill.md").read_text(), re.DOTALL)[0]
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, timeout=120)
    assert int(printed.split()[0]) > 400_000
