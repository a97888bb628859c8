"""Loops on two workers, with plain PyTorch in one process as the oracle. Each prints its name.

One job runs them all, since importing PyTorch takes longer than any of them.
"""

import contextlib
import copy
import io
import sys

import pytest
import random_loops
import torch
from models import assert_same, batch, make_model, on_tables, train
from torch import nn, optim
from torch.testing import assert_close

import gradsum as gs
import gradsum.torch as gt

CASES = []


def case(function):
    CASES.append(function)
    return function


def half(worker, ids):
    return ids[worker.rank() :: 2]


def declared(worker, name, seed=0):
    return on_tables(make_model(seed), worker, gs.Sgd(0.1), prefix=name)


def setups(worker, name):
    """Each way to set a model up, from a seed of the worker's own."""
    model = gt.distribute(make_model(worker.rank()), worker)
    yield model, optim.SGD(model.parameters(), 0.1)
    model = declared(worker, name, worker.rank())
    yield model, gt.DistributedOptimizer(optim.SGD(model.parameters(), 0.1), worker)


@case
def clipping_gives_the_one_process_result(worker, folder, name="clip"):
    def loop(model, optimizer, share):
        for number in range(3):
            optimizer.zero_grad()
            (1000 * model(share(batch(number)))).backward()
            yield nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()

    plain = make_model()
    norms = list(loop(plain, optim.SGD(plain.parameters(), 0.1), lambda ids: ids))
    for model, optimizer in setups(worker, name):
        assert_close(list(loop(model, optimizer, lambda ids: half(worker, ids))), norms)
        assert_same(model, plain)


@case
def one_worker_may_read_a_gradient_or_add_to_it(worker, folder):
    plain = make_model()
    (plain(batch(0)) + plain(batch(1)) / 2).backward()
    norm = plain.tags.weight.grad.norm()
    optim.SGD(plain.parameters(), 0.1).step()
    for model, optimizer in setups(worker, "read"):
        model(half(worker, batch(0))).backward()
        if worker.rank() == 1:
            model(batch(1)).backward()
            assert_close(model.tags.weight.grad.norm(), norm)
        optimizer.step()
        assert_same(model, plain)


@case
def synchronizing_twice_counts_each_gradient_once(worker, folder):
    for reduce, expected in (("mean", -4), ("sum", -8)):
        weight = nn.Parameter(torch.zeros(()))
        optimizer = gt.DistributedOptimizer(optim.SGD([weight], 1), worker, reduce)
        for _ in range(2):
            (weight * (1 + 2 * worker.rank())).backward()
            optimizer.synchronize()
        optimizer.step()
        assert weight == expected


@case
def a_frozen_layer_outside_the_optimizer_is_the_same_on_all(worker, folder):
    model = declared(worker, "frozen", worker.rank())
    model.head.requires_grad_(False)
    gt.DistributedOptimizer(optim.SGD([model.scale, model.items.weight], 0.1), worker)
    assert_same(model, make_model())


@case
def models_that_come_to_differ_are_made_one_again(worker, folder):
    model = gt.distribute(nn.Sequential(nn.Embedding(12, 3), nn.BatchNorm1d(4)), worker)
    nn.init.constant_(model[1].bias, worker.rank())
    nn.init.normal_(model[0].weight, worker.rank())
    model[0].weight.data.mul_(2)
    loss = lambda ids: model(half(worker, ids)).tanh().mean()  # noqa: E731
    train(loss, optim.SGD(model.parameters(), 0.1), map(batch, range(3)))
    for each in model.state_dict().values():
        assert torch.equal(worker.allreduce(each), 2 * each)
    assert model[0].weight.std().item() == pytest.approx(2, abs=0.7)


@case
def a_model_that_only_one_worker_has_freed_disturbs_nothing(worker, folder):
    old = gt.distribute(nn.Sequential(nn.Embedding(12, 3), nn.BatchNorm1d(4)), worker)
    old(batch(0)).sum().backward()
    if worker.rank() == 1:
        del old
    clipping_gives_the_one_process_result(worker, folder, "freed")


@case
def a_bare_optimizer_keeps_declared_tables_and_the_dense_part_in_step(worker, folder):
    model, plain = declared(worker, "bare"), make_model()
    before = worker.steps()
    train(plain, optim.SGD(plain.parameters(), 0.1), map(batch, range(3)))
    train(model, optim.SGD(model.parameters(), 0.1), (half(worker, batch(n)) for n in range(3)))
    assert worker.steps() == before + 3
    assert_same(model, plain)


@case
def a_loop_may_reduce_and_step_by_hand(worker, folder):
    model, plain = declared(worker, "hand"), make_model()
    before, optimizer = worker.steps(), optim.SGD(model.parameters(), 0.1)
    train(plain, optim.SGD(plain.parameters(), 0.1), map(batch, range(3)))
    for number in range(3):
        optimizer.zero_grad()
        model(half(worker, batch(number))).backward()
        for each in model.parameters():
            worker.broadcast(each)
            if number == 0:
                each.grad = worker.allreduce(each.grad / 2)
            elif number == 1:
                each.grad.copy_(worker.allreduce([each.grad], "mean")[0])
            else:
                torch.distributed.all_reduce(each.grad)
                each.grad /= 2
        optimizer.step()
        worker.step()
    assert worker.steps() == before + 3
    assert_same(model, plain)


@case
def workers_with_uneven_data_finish_each_epoch_together(worker, folder):
    def make(model):
        optimizer = optim.Adagrad(model.parameters(), 0.1, initial_accumulator_value=0.1)
        return model, optimizer, optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    def run(model, optimizer, scheduler, batches):
        for ids in batches:
            optimizer.zero_grad()
            model(ids).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            scheduler.step()

    ours, plain = make(gt.distribute(make_model(), worker)), make(make_model())
    for epoch, count in enumerate([1, 5, 5]):
        batches = [batch(10 * epoch + number) for number in range(count)]
        run(*plain, [torch.cat(batches[i : i + 2]) for i in range(0, count, 2)])
        run(*ours, batches[worker.rank() :: 2])
        worker.save(folder) if epoch == 1 else worker.allreduce([1.0])
        assert_same(ours[0], plain[0])
        assert_close(ours[1].state_dict()["state"], plain[1].state_dict()["state"])


@case
def what_only_one_worker_does_to_a_table_is_refused_on_both(worker, folder):
    model = gt.distribute(make_model(), worker)
    optimizer = optim.SGD(model.parameters(), 0.1)
    with pytest.raises(gs.RefusedError, match="worker 0 writes to a table's weight"):
        if worker.rank() == 0:
            model.load_state_dict(copy.deepcopy(model.state_dict()))
        train(model, optimizer, [batch(0)])
    with pytest.raises(gs.RefusedError, match=r"NaN|not finite"):
        train(
            lambda ids: model.tags(ids).sum() * [1, float("nan")][worker.rank()],
            optimizer,
            [batch(0)],
        )
    assert_same(model, make_model())
    with pytest.raises(gs.RefusedError, match="models of workers 0 and 1 differ"):
        gt.distribute(nn.Embedding(5 + worker.rank(), 3), worker)


@case
def distributed_data_parallel_doubles_no_gradient(worker, folder):
    plain = make_model()
    train(plain, optim.SGD(plain.parameters(), 0.1), map(batch, range(3)))
    summed = on_tables(make_model(), worker, gs.Sgd(0.1), prefix="ddp", reduce="sum")
    for model in (gt.distribute(make_model(), worker), summed):
        wrapped = nn.parallel.DistributedDataParallel(model)
        optimizer = optim.SGD(wrapped.parameters(), 0.1)
        if model is summed:
            optimizer = gt.DistributedOptimizer(optimizer, worker)
        train(wrapped, optimizer, (half(worker, batch(number)) for number in range(3)))
        assert_same(model, plain)


def clipped(model, optimizer, losses, parameters=None):
    norms = []
    for loss in losses:
        optimizer.zero_grad()
        loss(model).backward()
        norms.append(nn.utils.clip_grad_norm_(parameters or model.parameters(), 0.01))
        optimizer.step()
    return norms


class Parts(nn.Module):
    """Worker 1's batches use one table, and nothing else."""

    def __init__(self, has_dense):
        super().__init__()
        torch.manual_seed(0)
        self.head = nn.Linear(3, 1) if has_dense else nn.Identity()
        self.a, self.b = nn.Embedding(12, 3), nn.Embedding(12, 3)

    def forward(self, ids, rank):
        return (self.b(ids) if rank else self.head(self.a(ids) * self.b(ids))).square().mean()


@case
def clipping_counts_what_only_another_worker_has_used(worker, folder):
    for has_dense, is_wrapped in ((True, False), (False, False), (False, True)):
        plain, model = Parts(has_dense), gt.distribute(Parts(has_dense), worker)
        both = [lambda m, n=n: (m(batch(n), 0) + m(batch(n), 1)) / 2 for n in range(3)]
        own = [lambda m, n=n: m(batch(n), worker.rank()) for n in range(3)]
        wrapped = nn.parallel.DistributedDataParallel(model) if is_wrapped else model
        assert_close(
            clipped(wrapped, optim.SGD(model.parameters(), 1), own),
            clipped(plain, optim.SGD(plain.parameters(), 1), both),
        )
        assert_same(model, plain)


@case
def clipping_counts_layers_that_are_new_unfrozen_or_outside_the_call(worker, folder):
    def run(is_ours):
        model, norms = make_model(), []
        model.scale.requires_grad_(False)
        head = model.head.requires_grad_(False)
        if is_ours:
            gt.distribute(model.items, worker), gt.distribute(model.tags, worker)
        share = (lambda ids: half(worker, ids)) if is_ours else lambda ids: ids
        for number, change in enumerate(
            [head.requires_grad_, model.scale.requires_grad_, lambda: None]
        ):
            change()
            model.head = copy.deepcopy(head) if number == 2 else head
            losses = [lambda m, n=number: m(share(batch(n)))]
            norms += clipped(model, optim.SGD(model.parameters(), 1), losses)
        return model, norms

    (model, norms), (plain, expected) = run(True), run(False)
    assert_close(norms, expected)
    assert_same(model, plain)


@case
def clipping_counts_gradients_that_were_assigned(worker, folder):
    plain, model = make_model(), gt.distribute(make_model(), worker)
    for each, ids in ((plain, batch(0)), (model, half(worker, batch(0)))):
        parameters = list(each.parameters())
        for p, gradient in zip(parameters, torch.autograd.grad(each(ids), parameters), strict=True):
            p.grad = gradient
        nn.utils.clip_grad_norm_(parameters, 0.01)
        optim.SGD(parameters, 1).step()
    assert_same(model, plain)


@case
def one_worker_may_log_a_gradient_while_the_other_waits_elsewhere(worker, folder):
    for is_wrapped in (False, True):
        plain, model = make_model(), gt.distribute(make_model(), worker)
        wrapped = nn.parallel.DistributedDataParallel(model) if is_wrapped else model
        optimizers = [optim.SGD(each.parameters(), 0.1) for each in (plain, model)]
        for number in range(4):
            train(plain, optimizers[0], [batch(number)])
            optimizers[1].zero_grad()
            wrapped(half(worker, batch(number))).backward()
            if number % 2 == 0:
                if worker.rank() == 0:
                    assert_close(model.tags.weight.grad.norm(), plain.tags.weight.grad.norm())
                torch.distributed.all_reduce(torch.ones(1))
            optimizers[1].step()
            if number % 2 == 1 and worker.rank() == 0:
                assert_close(model.tags.weight.grad.norm(), plain.tags.weight.grad.norm())
        torch.distributed.barrier()
        assert_same(model, plain)


@case
def a_barrier_of_pytorchs_ends_an_uneven_epoch_and_strands_no_writer(worker, folder):
    plain, model = make_model(), gt.distribute(make_model(), worker)
    for each in (plain, model):
        each.tags.weight.data[0].zero_()
    saved = copy.deepcopy(model.state_dict()) if worker.rank() == 0 else None
    torch.distributed.barrier()
    train(plain, optim.SGD(plain.parameters(), 0.1), [torch.cat([batch(0), batch(1)]), batch(2)])
    train(model, optim.SGD(model.parameters(), 0.1), map(batch, range(worker.rank(), 3, 2)))
    torch.distributed.barrier()
    assert_same(model, plain)
    with pytest.raises(gs.RefusedError, match="worker 0 writes to a table's weight"):
        model.load_state_dict(saved) if worker.rank() == 0 else torch.distributed.barrier()


@case
def a_worker_that_runs_out_of_batches_loses_no_accumulated_gradient(worker, folder):
    def step(model, optimizer):
        nn.utils.clip_grad_norm_(model.parameters(), 0.05)
        optimizer.step()
        optimizer.zero_grad()

    plain, model = make_model(), gt.distribute(make_model(), worker)
    plain_optimizer, optimizer = (optim.SGD(each.parameters(), 1) for each in (plain, model))
    for _ in range(2):
        (sum(plain(batch(number)) for number in range(3)) / 2).backward()
        step(plain, plain_optimizer)
        for number in range(worker.rank(), 3, 2):
            model(batch(number)).backward()
            if number == 2:
                step(model, optimizer)
        worker.barrier()
        assert_same(model, plain)

    # Worker 0 alone carries a gradient into the next epoch.
    (sum(plain(batch(number)) for number in range(3)) / 2).backward()
    step(plain, plain_optimizer)
    if worker.rank() == 0:
        model(batch(2)).backward()
    worker.barrier()
    model(batch(worker.rank())).backward()
    step(model, optimizer)
    assert_same(model, plain)


@case
def a_scaler_that_has_waited_catches_up(worker, folder):
    def run(model, epochs):
        optimizer = optim.SGD(model.parameters(), 0.1)
        scaler = torch.amp.GradScaler("cpu", growth_interval=1)
        for batches in epochs:
            for ids in batches:
                optimizer.zero_grad()
                scaler.scale(model(ids)).backward()
                scaler.step(optimizer)
                scaler.update()
            worker.barrier()
        return model, scaler.get_scale()

    plain, scale = run(make_model(), [[torch.cat([batch(0), batch(1)]), batch(2)]] * 2)
    own = [batch(number) for number in range(worker.rank(), 3, 2)]
    model, own_scale = run(gt.distribute(make_model(), worker), [own] * 2)
    assert own_scale == scale
    assert_same(model, plain)


@case
def gradients_that_are_never_cleared_grow_as_in_one_process(worker, folder):
    plain, model = make_model(), gt.distribute(make_model(), worker)
    for each in (plain, model):
        optimizer = optim.SGD(each.parameters(), 0.1)
        for number in range(4):
            if number != 2:
                each(batch(number) if each is plain else half(worker, batch(number))).backward()
            nn.utils.clip_grad_norm_(each.parameters(), 0.3 / (1 + number))
            optimizer.step()
    assert_same(model, plain)


@case
def averaging_weights_by_hand_changes_nothing(worker, folder):
    model = gt.distribute(make_model(), worker)
    for each in model.parameters():
        torch.distributed.all_reduce(each.data)
        each.data /= 2
    for each in model.state_dict().values():
        each /= 2
        torch.distributed.all_reduce(each, async_op=True).wait()
    assert_same(model, make_model())


@case
def clipping_counts_a_separate_module_in_the_same_optimizer(worker, folder):
    def run(model, ids):
        torch.manual_seed(0)
        head = nn.Linear(3, 1)
        both = [*model.parameters(), *head.parameters()]
        losses = [lambda m: head(m.tags(ids)).square().mean()]
        return clipped(model, optim.SGD(both, 1), losses, both), head.weight

    ours = run(gt.distribute(make_model(), worker), half(worker, batch(0)))
    assert_close(ours, run(make_model(), batch(0)))


@case
def an_optimizer_that_nothing_keeps_in_step_is_named(worker, folder):
    model, head = gt.distribute(make_model(), worker), nn.Linear(3, 1)
    optimizers = optim.SGD(model.parameters(), 0.1), optim.RMSprop(head.parameters())
    head(model.tags(half(worker, batch(0)))).sum().backward()
    with contextlib.redirect_stderr(said := io.StringIO()):
        for each in optimizers:
            each.step()
    assert ("RMSprop" in said.getvalue()) == (worker.rank() == 0)
    assert "SGD" not in said.getvalue()


@case
def random_loops_follow_one_process(worker, folder):
    for seed in range(int(sys.argv[2])):
        random_loops.check(worker, seed)


def log_after_the_last_step(worker):
    """Worker 1 leaves meanwhile."""
    plain, model = make_model(), gt.distribute(make_model(), worker)
    train(plain, optim.SGD(plain.parameters(), 0.1), [batch(0)])
    train(model, optim.SGD(model.parameters(), 0.1), [half(worker, batch(0))])
    if worker.rank() == 0:
        assert_close(model.tags.weight.grad.norm(), plain.tags.weight.grad.norm())


def main(worker):
    torch.distributed.init_process_group(
        "gloo", f"file://{sys.argv[1]}/store", rank=worker.rank(), world_size=2
    )
    for each in CASES:
        each(worker, sys.argv[1])
        if worker.rank() == 0:
            print(each.__name__, flush=True)
    torch.distributed.destroy_process_group()
    log_after_the_last_step(worker)


if __name__ == "__main__":
    gs.run(main)
