"""Tables and parameters on a worker with an embedded server."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import gradsum as gs

UNIT = gs.Sgd(lr=1)


@pytest.mark.parametrize(
    ("optimizer", "peer"),
    [
        (gs.Sgd(lr=0.05), torch.optim.SGD),
        (gs.Adagrad(lr=0.1), torch.optim.Adagrad),
        (gs.Adagrad(0.1, 0.01, initial_accumulator_value=0.5, eps=1e-3), torch.optim.Adagrad),
        (gs.Adam(lr=0.01), torch.optim.SparseAdam),
        (gs.Adam(0.01, (0.8, 0.9), 1e-3), torch.optim.SparseAdam),
    ],
)
def test_a_table_follows_pytorch_for_100_steps_with_repeated_ids(worker, optimizer, peer):
    torch.manual_seed(1)
    table = worker.table("t", dim=8, rows=50, optimizer=optimizer, init=gs.Normal())
    everything = torch.arange(50)
    model = torch.nn.Embedding.from_pretrained(table.pull(everything), freeze=False, sparse=True)
    settings = {
        name: value for name, value in asdict(optimizer).items() if "weight_decay" not in name
    }
    theirs = peer(model.parameters(), **settings)
    for _ in range(100):
        ids, gradients = torch.randint(50, (40,)), torch.randn(40, 8)
        table.push(ids, gradients)
        worker.step()
        theirs.zero_grad()
        model(ids).backward(gradients)
        theirs.step()
        assert (table.pull(everything) - model.weight).abs().max() <= 1e-5


@pytest.mark.parametrize("replicated", [False, True])
@pytest.mark.parametrize(
    ("optimizer", "peer"),
    [
        (gs.Sgd(0.1, 0.9, weight_decay=0.1, nesterov=True), torch.optim.SGD),
        (gs.Adagrad(weight_decay=0.1), torch.optim.Adagrad),
        (gs.Adam(eps=1e-12, weight_decay=0.1), torch.optim.Adam),
    ],
)
def test_a_parameter_follows_pytorch(worker, optimizer, peer, replicated):
    torch.manual_seed(2)
    ours = worker.parameter(
        "p", (2, 3), optimizer, gs.Uniform(1, 2), replicated=replicated, device="cpu"
    )
    weights = ours.pull().clone()
    assert 1 <= weights.min() < weights.max() <= 2
    theirs = peer([weights], **asdict(optimizer))
    for _ in range(10):
        weights.grad = torch.randn(2, 3)
        ours.push(weights.grad)
        worker.step()
        theirs.step()
    torch.testing.assert_close(ours.pull(), weights)


@pytest.mark.parametrize(
    ("ours", "peer"),
    [(gs.Sgd, torch.optim.SGD), (gs.Adagrad, torch.optim.Adagrad), (gs.Adam, torch.optim.Adam)],
)
def test_defaults_are_pytorchs(ours, peer):
    assert asdict(ours()).items() <= peer([torch.zeros(1)]).defaults.items()


def test_the_optimizers_that_pytorch_lacks_follow_their_formulas(worker):
    rowwise = worker.table("r", 2, optimizer=gs.RowwiseAdagrad(lr=2, initial_accumulator_value=4))
    ftrl = worker.table("f", 2, optimizer=gs.Ftrl(lr=0.5, beta=2, l1=1.5, l2=3))
    for table in (rowwise, ftrl):
        table.push([0], [[1, 3]])
    worker.step()
    assert_allclose(rowwise.pull(0), [-2 / 3, -2], rtol=1e-6)
    assert_allclose(ftrl.pull(0), [0, (1.5 - 3) / ((2 + 3) / 0.5 + 3)], rtol=1e-6)


def test_ids_never_pass_through_a_float(worker):
    table = worker.table("t", 1, optimizer=UNIT)
    ids = [16777216, 16777217, 2**32 + 5, 5, 2**53 + 1]
    table.push(ids, [1, 2, 3, 4, 7])
    worker.step()
    assert table.pull([*ids, 2**53])[:, 0].tolist() == [-1, -2, -3, -4, -7, 0]


def test_a_bad_push_changes_nothing(worker):
    table = worker.table("t", 1, rows=10, optimizer=UNIT)
    for ids, gradients, message in [
        ([3, 10], [1, 1], "10"),
        ([3, -1], [1, 1], "-1"),
        ([3], np.ones((1, 2)), r"\(1, 2\)"),
        ([3], [1, 2], "expected 1 gradient values"),
        ([3], [np.nan], "NaN"),
        ([3], [1e39], "infinity"),
        ([3], np.ones((1, 1), int), "int64"),
    ]:
        with pytest.raises(gs.Error, match=message):
            table.push(ids, gradients)
    table.push([3], [2])
    table.push([], [])
    worker.step()
    assert table.pull(3) == -2


def test_repeats_are_summed_before_the_optimizer(worker):
    table = worker.table("t", 1, optimizer=gs.Adagrad(lr=1, eps=0))
    table.push([3, 3], [1, 2])
    worker.step()
    assert table.pull(3) == -1


def test_all_forms_of_a_gradient_add_up_and_a_new_rate_holds_from_its_step(worker):
    table = worker.table("t", 1, rows=2, optimizer=UNIT)
    lookup = table.lookup(torch.tensor([1, 1]))
    table.push(lookup, torch.ones(2, 1, dtype=torch.bfloat16))
    table.push(gs.IndexedSlices([1], np.float16([[4]]), rows=2))
    table.push(np.ones((2, 1)))
    before = table.pull_async(lookup)
    worker.step()
    table.set_lr(0.1)
    table.push([0], [1])
    worker.step()
    assert torch.equal(before.get(), torch.zeros(2, 1))
    assert_allclose(table.pull([0, 1]), [[-1.1], [-7]])
    assert (worker.rank(), worker.size(), worker.steps()) == (0, 1, 2)
    with gs.local() as other, pytest.raises(gs.Error, match="another worker"):
        other.table("t", 1).pull(lookup)


def test_assign_overwrites_rows_but_not_their_state_or_changes_nothing(worker):
    table = worker.table("t", 1, rows=4, optimizer=gs.Adagrad(lr=1, eps=0))
    table.push([0, 1], [3, 3])
    worker.step()
    table.assign([1, 2, 2], [[5], [6], [7]])
    for ids, rows, message in [
        ([0, 4], [[9], [9]], "id 4"),
        ([0, 3], [[9], [np.nan]], "NaN"),
        ([0], [[9, 9]], r"\(1, 2\)"),
    ]:
        with pytest.raises(gs.Error, match=message):
            table.assign(ids, rows)
    table.push([0, 1], [4, 4])
    worker.step()
    assert_allclose(table.pull(range(4))[:, 0], [-1.8, 4.2, 7, 0], rtol=1e-6)


def test_first_values_follow_from_the_seed(worker):
    def first(seed):
        with gs.local() as other:
            return other.table("t", 100, init=gs.Normal(5, 2), seed=seed).pull(range(100))

    assert_array_equal(first(1), first(1))
    assert not np.array_equal(first(1), first(2**64 - 1))
    assert_allclose([first(1).mean(), first(1).std()], [5, 2], atol=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 0}, "dim"),
        ({"dim": 2.5}, "dim to be an integer of 64 bits, got 2.5"),
        ({"rows": 2**70}, "rows to be None or an integer"),
        ({"seed": -1}, "seed to be an unsigned"),
        ({"name": 7}, "name to be a string"),
        ({"reduce": "max"}, "'sum' or 'mean', got 'max'"),
        ({"optimizer": gs.Sgd}, "optimizer to be gradsum's Sgd"),
        ({"optimizer": gs.Sgd(lr="1")}, "Sgd: expected lr to be a number"),
        ({"optimizer": gs.Sgd(lr=-1)}, "lr"),
        ({"optimizer": gs.Adam(betas=(0.9,))}, "betas to be 2 numbers"),
        ({"init": gs.Sgd()}, "init to be gradsum's Zeros"),
    ],
)
def test_a_bad_declaration_names_the_option(worker, options, message):
    with pytest.raises(gs.Error, match=message):
        worker.table(**{"name": "t", "dim": 1, **options})
    assert worker.table("t", np.int64(2), optimizer=gs.Sgd(np.float32(1))).pull(0).shape == (2,)


def test_handles_keep_their_worker_alive_and_no_longer():
    worker = gs.local()
    alive = weakref.ref(worker)
    future = worker.table("t", 1, init=gs.Constant(3)).pull_async([1])
    del worker
    gc.collect()
    assert future.get() == 3
    del future
    assert alive() is None


@pytest.mark.parametrize("lent", [False, True])
def test_handles_of_a_finished_job_raise(lent):
    kept = []

    def main(worker):
        table = worker.table("t", 1)
        kept.extend([worker.step, lambda: table.pull([1]), table.pull_async([1]).get])

    if lent:
        assert gs.run(main) == 0
    else:
        with gs.local() as worker:
            main(worker)
        worker.close()
    for call in kept:
        with pytest.raises(gs.Error, match="left its job"):
            call()


def test_threads_may_share_a_worker(worker):
    table = worker.table("t", 4, optimizer=UNIT)
    ids, ones = np.arange(3000) % 1000, np.ones((3000, 4), np.float32)
    together = threading.Barrier(4)

    def train(seed):
        together.wait()
        for _ in range(50):
            table.pull(np.roll(ids, seed))
            table.push(np.roll(ids, seed), ones)
            worker.step()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(train, range(4)))
    assert (table.pull(ids) == -600).all() and worker.steps() == 200
