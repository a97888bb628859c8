"""How tables follow PyTorch's optimizers, and when those end the worker's steps."""

import copy
import itertools

import pytest
import torch
from models import ROWS, assert_same, batch, every_row, make_model, pair, sgd, through_a_file, train
from torch import nn, optim
from torch.distributed.checkpoint import state_dict as checkpointing
from torch.testing import assert_close

import gradsum as gs
import gradsum.torch as gt

OPTIMIZERS = {
    "momentum": lambda each: optim.SGD(each, 0.1, 0.9, weight_decay=0.1, nesterov=True),
    "maximize": lambda each: optim.SGD(each, 0.01, maximize=True),
    "adagrad": lambda each: optim.Adagrad(each, 0.1, 0.1, 0.01, initial_accumulator_value=0.5),
    "adam": lambda each: optim.Adam(each, 0.01, (0.8, 0.9), eps=1e-3, weight_decay=0.1),
    "adamw": lambda each: optim.AdamW(each, 0.01, eps=1e-3, weight_decay=0.5),
}


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_a_table_takes_the_rule_of_its_optimizer_and_shares_its_state_dict(worker, make):
    plain = make_model()
    plain.items.padding_idx = None
    ours = gt.distribute(copy.deepcopy(plain), worker)
    optimizers = [make(ours.parameters()), make(plain.parameters())]
    for _ in range(2):
        for model, optimizer in zip((ours, plain), optimizers, strict=True):
            train(model, optimizer, [every_row()] * 3)
        assert_same(ours, plain)
        states = [through_a_file(each.state_dict()) for each in optimizers]
        assert_close(states[0]["state"], states[1]["state"], atol=1e-5, rtol=1e-4)
        # Each goes on in a new optimizer, from the other's state.
        optimizers = [make(plain.parameters()), make(ours.parameters())]
        train(ours, optimizers[1], [every_row()])
        ours.load_state_dict(plain.state_dict())
        for optimizer, state in zip(optimizers, states, strict=True):
            optimizer.load_state_dict(state)
        optimizers.reverse()


def test_sparse_adam_matches_on_any_batch_and_is_not_called_lazy(worker, capsys):
    plain = nn.Embedding(ROWS, 3, sparse=True)
    ours = gt.distribute(copy.deepcopy(plain), worker)
    for module in (ours, plain):
        loss = lambda ids, module=module: module(ids[:2]).square().sum()  # noqa: E731
        train(loss, optim.SparseAdam(module.parameters(), 0.1), map(batch, range(6)))
    assert_same(ours, plain)
    assert capsys.readouterr().err == ""


def test_a_schedule_of_momentum_reaches_the_rows(worker):
    ours, plain = pair(worker)
    for model in (ours, plain):
        optimizer = sgd(model)
        scheduler = optim.lr_scheduler.OneCycleLR(optimizer, 0.3, total_steps=6)
        for _ in range(5):
            train(model, optimizer, [every_row()])
            scheduler.step()
    assert_same(ours, plain)


def test_optimizers_that_take_turns_each_keep_their_state(worker):
    ours, plain = pair(worker)
    for model in (ours, plain):
        optimizers = [optim.Adagrad(model.parameters(), 0.1), optim.Adam(model.parameters(), 0.01)]
        for number in range(6):
            train(model, optimizers[number % 2], [every_row()])
    assert_same(ours, plain)


def test_weight_decay_reaches_the_rows_in_use_with_one_notice(worker, capsys):
    model = gt.distribute(nn.Embedding.from_pretrained(torch.ones(3, 1), freeze=False), worker)
    train(lambda ids: 0 * model(ids).sum(), sgd(model, weight_decay=1), [torch.tensor([1])] * 2)
    assert_close(model.weight.detach()[:, 0], torch.tensor([1, 0.81, 1]))
    assert capsys.readouterr().err.count("lazy") == 1


def test_a_declared_table_names_the_setting_that_cannot_reach_it(worker, capsys):
    model = gt.Embedding(worker.table("t", 1, 3, gs.Sgd(0.1), gs.Constant(1)))
    train(lambda ids: 0 * model(ids).sum(), sgd(model, weight_decay=1), [torch.tensor([1])] * 2)
    assert model.table.pull(1) == 1
    assert capsys.readouterr().err.count("weight_decay of SGD will not reach") == 1


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (0, 2, 1)])
def test_a_batch_is_one_step_however_many_optimizers_it_has(worker, wrapped, order):
    ours, plain = pair(worker)
    for model in (ours, plain):
        optimizers = [
            optim.Adagrad(model.items.parameters(), 0.1),
            optim.SGD(model.tags.parameters(), 0.1),
            optim.Adam([model.scale, *model.head.parameters()], 0.01),
        ]
        if wrapped and model is ours:
            optimizers = [gt.DistributedOptimizer(each, worker) for each in optimizers]
        for number in range(3):
            model.zero_grad()
            model(batch(number)).backward()
            for each in order:
                optimizers[each].step()
    assert worker.steps() == 3
    assert_same(ours, plain)


def test_an_optimizer_that_does_not_come_holds_up_no_update(worker):
    ours, plain = pair(worker)
    for model in (ours, plain):
        resting = optim.SGD(model.tags.parameters(), 0.1)
        train(model, optim.SGD(model.items.parameters(), 0.1), map(batch, range(3)))
        assert not resting.state
    assert worker.steps() == 3
    assert_same(ours, plain)


@pytest.mark.parametrize("calls", ["optimizer worker", "worker optimizer"])
def test_a_loop_that_ends_the_workers_steps_itself_has_one_for_each_batch(worker, calls):
    ours, plain = pair(worker, "declared")
    train(plain, sgd(plain), map(batch, range(3)))
    steps = {"optimizer": (optimizer := sgd(ours)).step, "worker": worker.step}
    for number in range(3):
        optimizer.zero_grad()
        ours(batch(number)).backward()
        for each in calls.split():
            steps[each]()
    assert worker.steps() == 3
    assert_same(ours, plain)


@pytest.mark.parametrize("form", ["distributed", "declared"])
def test_an_update_that_is_written_out_by_hand_moves_each_row_once(worker, form):
    ours, plain = pair(worker, form)
    for model, number in itertools.product((ours, plain), range(3)):
        model(batch(number)).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad
        model.zero_grad()
        worker.step()
    assert_same(ours, plain)


@pytest.mark.parametrize("set_to_none", [False, True])
def test_clearing_gradients_between_the_dense_step_and_the_workers_loses_none(worker, set_to_none):
    ours, plain = pair(worker, "declared")
    train(plain, sgd(plain), map(batch, range(3)))
    optimizer = optim.SGD([ours.scale, *ours.head.parameters()], 0.1)
    for number in range(3):
        ours(batch(number)).backward()
        optimizer.step()
        ours.zero_grad(set_to_none)
        worker.step()
    assert_same(ours, plain)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (optim.RMSprop, "RMSprop. Give its weight to SGD"),
        (lambda each: optim.Adam(each, amsgrad=True), "amsgrad"),
        (lambda each: optim.SGD(each, momentum=0.9, dampening=0.1), "dampening"),
    ],
)
def test_an_optimizer_that_tables_lack_is_refused_before_anything_moves(worker, make, cause):
    ours, plain = pair(worker)
    with pytest.raises(gs.RefusedError, match=cause):
        train(ours, make(ours.parameters()), [batch(0)])
    assert_same(ours, plain)


def test_a_step_with_a_nan_is_refused_whole(worker):
    ours, plain = pair(worker)
    optimizer = sgd(ours)
    ours(batch(0)).backward()
    ours.tags.weight.grad.mul_(float("nan"))
    with pytest.raises(gs.RefusedError, match="NaN"):
        optimizer.step()
    for model, each in ((ours, optimizer), (plain, sgd(plain))):
        train(model, each, [batch(1)])
    assert_same(ours, plain)


@pytest.mark.parametrize("form", ["distributed", "declared"])
def test_distributed_checkpoints_look_at_a_new_optimizer_ends_no_step(worker, form):
    ours, plain = pair(worker, form, gs.Adam(0.01))
    optimizers = [optim.Adam(each.parameters(), 0.01) for each in (ours, plain)]
    if form == "declared":
        optimizers[0] = gt.DistributedOptimizer(optimizers[0], worker)
    states = [
        checkpointing.get_state_dict(model, optimizer)[1]["state"]
        for model, optimizer in zip((ours, plain), optimizers, strict=True)
    ]
    assert worker.steps() == 0
    assert_close(states[0]["items.weight"]["exp_avg"], states[1]["items.weight"]["exp_avg"])
    assert_same(ours, plain)
