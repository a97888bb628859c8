"""Counters from a worker, and from a gradsum-server that each test starts on loopback."""

import os
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import gradsum as gs

AWKWARD = 'a"b\\n\n} 1\n# HELP é,{x="\r\0.'


class Server:
    def __init__(self, process):
        self.address = process.stdout.readline().split()[-1]
        self.url = process.stdout.readline().split()[-1]

    def scrape(self):
        """Each sample by its name, shard and other label, if it has one."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.url, timeout=30) as response:
            families = list(text_string_to_metric_families(response.read().decode()))
        found = {}
        for name, labels, value, *_ in (each for family in families for each in family.samples):
            if name.startswith("gradsum_"):
                labels.pop("replica")
                key = (name.removeprefix("gradsum_"), int(labels.pop("shard")), *labels.values())
                assert key not in found
                found[key] = value
        return found


@pytest.fixture
def server(start, program):
    if os.environ.get("GRADSUM_WITH_PROMETHEUS") == "0":
        pytest.skip("built without prometheus-cpp")
    return Server(start(program("gradsum-server"), "--shards", 2, "--metrics", "127.0.0.1:0"))


def test_counters_are_those_of_numpy(worker):
    table = worker.table("t", 4)
    batches = np.random.default_rng(0).integers(0, 50, (3, 30))
    for ids in batches:
        table.pull(ids)
        table.push(ids[:10], np.ones((10, 4)))
        worker.step()
    pulled = sum(len(np.unique(ids)) for ids in batches)
    pushed = sum(len(np.unique(ids[:10])) for ids in batches)

    counters = worker.counters()
    own, (shard,) = counters.tables["t"], counters.shards
    part = shard.tables["t"]
    assert (own.pulled_ids, own.pulled_distinct, own.cache_hits) == (90, pulled, 0)
    assert (own.pushed_ids, own.pushed_distinct) == (30, pushed)
    assert part.rows == len(np.unique(batches[:, :10]))
    assert (part.pulled_rows, part.pulled_bytes) == (pulled, pulled * 24)
    assert (part.pushed_rows, part.pushed_bytes) == (pushed, pushed * 24)
    assert shard.steps == 3
    assert 0 < shard.step_ns_max < shard.step_ns == shard.apply_ns


def test_prometheus_gets_the_workers_counters_and_names_the_slow_one(server):
    def work(rank):
        with gs.connect([server.address], rank, 2) as worker:
            table = worker.table(AWKWARD, 2)
            for step in range(5):
                time.sleep(0.04 * rank)
                ids = np.arange(20) + 10 * step
                table.push(ids, table.pull(ids))
                worker.step()
            return worker.counters()

    assert server.scrape() == {}
    with ThreadPoolExecutor(2) as threads:
        counters, _ = threads.map(work, range(2))
    samples = server.scrape()
    assert samples["rows", 0, AWKWARD] + samples["rows", 1, AWKWARD] == 60
    for number, shard in enumerate(counters.shards):
        for name, count in vars(shard.tables[AWKWARD]).items():
            if name in ("device_bytes", "disk"):  # This server has no GPU and no spill folder.
                continue
            gauge = name in ("rows", "waiting_ids", "memory_bytes")
            assert samples[name if gauge else f"{name}_total", number, AWKWARD] == count
        waited = [samples["waited_for_seconds_total", number, rank] for rank in "01"]
        assert waited == pytest.approx([each.waited_for_ns / 1e9 for each in shard.workers])
        assert waited[1] > max(waited[0], 0.1)
        assert samples["steps_last_total", number, "1"] == shard.workers[1].steps_last > 2
        # The workers' leaving applies no step.
        assert samples["step_seconds_bucket", number, "+Inf"] == 5
        assert samples["step_seconds_count", number] == 5
        assert samples["step_seconds_sum", number] == pytest.approx(shard.step_ns / 1e9)


def test_scrapes_go_on_while_jobs_come_and_go(server):
    def jobs():
        for job in range(10):
            with gs.connect([server.address]) as worker:
                for number in range(20):
                    worker.table(f"{job}.{number}", 1).push(range(9), np.ones(9)[:, None])
                    worker.step()

    running = threading.Thread(target=jobs)
    running.start()
    while running.is_alive():
        server.scrape()
    rows = {key: value for key, value in server.scrape().items() if key[0] == "rows"}
    assert {key[2] for key in rows} == {f"9.{number}" for number in range(20)}
    assert sum(rows.values()) == 180


def test_prometheus_gets_the_counters_of_the_disk_tier(server, start, program, tmp_path):
    flags = ("--spill", tmp_path, "--memory-bytes-max", "4MiB", "--metrics", "127.0.0.1:0")
    server = Server(start(program("gradsum-server"), *flags))
    with gs.connect(server.address) as worker:
        table = worker.table("t", 64)
        table.assign(np.arange(30_000), np.ones((30_000, 64)))
        for _ in range(2):
            table.pull(np.arange(1000))
        disk = worker.counters().shards[0].tables["t"].disk
        samples = {key[0]: value for key, value in server.scrape().items()}
    assert disk.hits + disk.misses == 2000 and min(vars(disk).values()) > 0
    for name in ("hits", "misses", "read_bytes", "written_bytes"):
        assert samples[f"disk_{name}_total"] == getattr(disk, name)
    assert (samples["disk_rows"], samples["disk_file_bytes"]) == (disk.rows, disk.file_bytes)
    assert samples["disk_wait_seconds_total"] == pytest.approx(disk.wait_ns / 1e9)


def test_a_metrics_port_that_is_taken_is_named(server, execute, program):
    errors = execute(program("gradsum-server"), "--metrics", server.address, fails=True)
    assert f"--metrics: cannot listen on {server.address}" in errors
