"""No finite input makes a stored value non-finite, and a cache does not multiply updates."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file

import gradsum as gs

SQUARING = [gs.Adam, gs.Adagrad, gs.RowwiseAdagrad, gs.Ftrl]


def assert_saved_values_are_finite(folder):
    files = list(folder.glob("checkpoint-*/*.safetensors"))
    assert files
    for file in files:
        for name, values in load_file(file).items():
            assert np.isfinite(values).all(), name


@pytest.mark.parametrize("optimizer", SQUARING)
def test_a_gradient_whose_square_overflows_is_refused_and_the_row_goes_on(
    worker, folder, optimizer
):
    table = worker.table("t", 1, optimizer=optimizer())
    with pytest.raises(gs.RefusedError, match="square"):
        table.push([0], [2e19])
    table.push([0, 1], [1, 1])
    worker.step()
    assert table.pull(0) == table.pull(1) < 0
    worker.save(folder)
    assert_saved_values_are_finite(folder)


@pytest.mark.parametrize(
    ("options", "gradient"),
    [
        ({"optimizer": gs.Sgd(lr=1e30)}, 1e30),
        ({"optimizer": gs.Sgd(lr=1)}, 3e38),
        ({"optimizer": gs.Sgd(lr=1e-9, momentum=0.99)}, 3e38),
        ({"optimizer": gs.Sgd(lr=1), "storage": "bfloat16"}, 1.7e38),
        ({"optimizer": gs.Adagrad()}, 1.5e19),
        ({"optimizer": gs.RowwiseAdagrad()}, 1.5e19),
        ({"optimizer": gs.Ftrl()}, 1.5e19),
    ],
)
def test_an_update_that_would_overflow_fails_the_job_and_is_not_stored(
    serve, folder, options, gradient
):
    server = serve("--checkpoint", folder)
    with pytest.raises(gs.JobFailedError, match='"t"'), gs.connect([server.address]) as worker:
        table = worker.table("t", 1, **options)
        table.push([0], [1])
        worker.step()
        for _ in range(3):
            table.push([0], [gradient])
            worker.step()
    server.stop()
    assert_saved_values_are_finite(folder)


@pytest.mark.parametrize("replicated", [False, True])
def test_so_does_one_that_overflows_only_in_the_workers_sum(address, replicated):
    def work(rank):
        with pytest.raises(gs.JobFailedError, match='"p"'), gs.connect([address], rank, 2) as own:
            own.parameter("p", 1, gs.Adagrad(), replicated=replicated).push([1.5e19])
            own.step()

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(work, range(2)))


@pytest.mark.parametrize("call", ["set_lr", "allreduce", "assign"])
def test_with_a_cache_the_optimizer_runs_at_most_once_a_step(address, call):
    """With a steady gradient, each run of Adam moves a row by about its rate."""
    workers, steps, lr = 8, 100, 0.01

    def work(rank):
        with gs.connect([address], rank, workers, consistency="stale:4", threads=1) as worker:
            table = worker.table("t", 1, optimizer=gs.Adam(lr), reduce="mean", cache_rows=10)
            for _ in range(steps):
                table.pull([0])
                table.push([0], [1])
                if call == "set_lr":
                    table.set_lr(lr)
                elif call == "allreduce":
                    worker.allreduce(1)
                else:
                    table.assign([1], [0])
                worker.step()
            worker.allreduce(1)
            return -table.pull(0).item()

    with ThreadPoolExecutor(workers) as threads:
        assert 0.1 < max(threads.map(work, range(workers))) <= 1.05 * (steps + 1) * lr
