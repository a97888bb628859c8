"""An error's kind says whether the job can go on."""

import pickle

import numpy as np
import pytest

import gradsum as gs


@pytest.mark.parametrize(
    "call",
    [
        lambda worker, table: table.push([0], [np.nan]),
        lambda worker, table: table.pull([0.5]),
        lambda worker, table: table.set_lr("fast"),
        lambda worker, table: worker.table("t", 2),
        lambda worker, table: worker.load("no such folder"),
        lambda worker, table: worker.save("/", keep=0),
        lambda worker, table: pickle.dumps(worker),
        lambda worker, table: gs.add(np.ones(2), np.ones(3)),
        lambda worker, table: gs.run(print, late_timeout=0),
        lambda worker, table: gs.connect([], late_timeout="soon"),
    ],
)
def test_after_a_refusal_the_job_goes_on(worker, call):
    table = worker.table("t", 1, optimizer=gs.Sgd(lr=1))
    with pytest.raises(gs.RefusedError):
        call(worker, table)
    table.push([0], [1])
    worker.step()
    assert table.pull(0) == -1


def test_every_call_says_that_the_job_has_failed_once_its_server_is_dead(serve, folder):
    server = serve("--checkpoint", folder)
    with gs.connect([server.address]) as worker:
        table = worker.table("t", 1)
        server.kill()
        server.wait()
        for call in [
            worker.step,
            worker.counters,
            lambda: table.pull(0),
            lambda: table.assign([0], [1]),
            lambda: worker.table("u", 1),
            lambda: worker.save("."),
            lambda: worker.load("."),
            lambda: worker.find_checkpoint("."),
            worker.close,
        ]:
            with pytest.raises(gs.JobFailedError, match=server.address):
                call()
    with pytest.raises(gs.JobFailedError, match=server.address):
        gs.connect([server.address], timeout=0.1)
    with pytest.raises(gs.JobFailedError, match="the job failed"):
        gs.run(print, connect=[server.address], timeout=0.1)


def test_a_worker_that_has_left_cannot_go_on(worker):
    table = worker.table("t", 1)
    worker.close()
    with pytest.raises(gs.JobFailedError, match="has left"):
        table.pull(0)


@pytest.mark.parametrize("name", ["RefusedError", "JobFailedError"])
def test_an_error_keeps_its_kind_in_another_process(name):
    kind = getattr(gs, name)
    copy = pickle.loads(pickle.dumps(kind("why")))
    assert (type(copy), copy.args, kind.__bases__) == (kind, ("why",), (gs.Error,))
