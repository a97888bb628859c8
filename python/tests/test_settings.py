"""A handle's optimizer, initialiser and seed are those in force."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import gradsum as gs


def declare(worker, kind, *arguments, **options):
    if kind == "table":
        return worker.table("v", 1, None, *arguments, **options)
    return worker.parameter("v", 1, *arguments, replicated=kind == "replicated", **options)


def settings(handle):
    return handle.optimizer, handle.init, handle.seed


@pytest.mark.parametrize(
    ("optimizer", "init"),
    [
        (gs.Sgd(0.1, 0.2, weight_decay=0.3, nesterov=True), gs.Zeros()),
        (gs.Adagrad(0.1, 0.2, 0.3, 0.4, 0.5), gs.Constant(0.1)),
        (gs.RowwiseAdagrad(0.1, 0.2, 0.3, 0.4, 0.5), gs.Uniform(0.1, 0.2)),
        (gs.Adam(0.1, (0.2, 0.3), 0.4, 0.5), gs.Normal(0.1, 0.2)),
        (gs.Ftrl(0.1, 0.2, 0.3, 0.4, 0.5), gs.Zeros()),
    ],
)
def test_every_declared_setting_is_read_back_even_after_closing(worker, optimizer, init):
    table = declare(worker, "table", optimizer, init, seed=2**64 - 1)
    worker.close()
    assert settings(table) == (optimizer, init, 2**64 - 1)
    assert f"optimizer={optimizer!r}" in repr(table)


@pytest.mark.parametrize("kind", ["table", "parameter", "replicated"])
@pytest.mark.parametrize("declared_first", [True, False])
def test_a_load_brings_the_checkpoints_settings(worker, folder, kind, declared_first):
    with gs.local() as saver:
        declare(saver, kind, gs.Sgd(lr=0.001), gs.Constant(2), seed=7).set_lr(1)
        saver.step()
        saver.save(folder)
    if declared_first:
        handle = declare(worker, kind, gs.Sgd(lr=0.001))
    worker.load(folder)
    if not declared_first:
        handle = declare(worker, kind, gs.Sgd(lr=0.001), gs.Constant(2), seed=7)
    assert settings(handle) == (gs.Sgd(lr=1), gs.Constant(2), 7)


@pytest.mark.parametrize("kind", ["table", "parameter", "replicated"])
def test_one_workers_rate_shows_on_all_after_the_step(address, kind):
    def work(rank):
        with gs.connect([address], rank, 3) as worker:
            handle = declare(worker, kind, gs.Sgd(lr=1))
            if rank > 0:
                handle.set_lr(rank / 4)
            before = handle.optimizer.lr
            worker.step()
        return before, handle.optimizer.lr

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(work, range(3))) == [(1, 0.25), (0.25, 0.25), (0.5, 0.25)]
