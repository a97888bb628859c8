"""Jobs that outlive a server or a worker, each a process that the test has started."""

import os
import sys

import numpy as np

import gradsum as gs


def train(worker, after_step=lambda step: None):
    table = worker.table("t", 4, optimizer=gs.Adagrad(lr=0.1), init=gs.Normal())
    random = np.random.default_rng(0)
    for step in range(20):
        ids = random.integers(0, 200, 50)
        table.push(ids, table.pull(ids) - random.normal(size=(50, 4)))
        worker.step()
        after_step(step)
    return table.pull(range(200))


def test_with_two_replicas_a_killed_server_changes_no_row(start, program, worker):
    servers = [start(program("gradsum-server")) for _ in range(3)]
    addresses = [server.stdout.readline().split()[-1] for server in servers]
    with gs.connect(addresses, replicas=2, timeout=20) as replicated:
        rows = train(replicated, lambda step: step == 9 and servers[1].kill())
        stored = sum(shard.tables["t"].rows for shard in replicated.counters().shards)
    assert servers[1].wait() != 0
    assert np.array_equal(rows, train(worker))
    assert stored == worker.counters().shards[0].tables["t"].rows


def test_a_worker_that_dies_is_dropped(start, address):
    def script():
        worker = gs.connect([sys.argv[1]], rank=1, size=2, drop_workers=True)
        table = worker.table("t", 1, optimizer=gs.Sgd(lr=1))
        table.push([0], [10])
        worker.step()
        os._exit(1)

    start(script, address)
    with gs.connect([address], size=2, drop_workers=True) as worker:
        table = worker.table("t", 1, optimizer=gs.Sgd(lr=1))
        for _ in range(3):
            table.push([0], [1])
            worker.step()
        assert table.pull(0) == -13
