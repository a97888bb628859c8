"""gradsum.torch against the PyTorch modules that it replaces."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close

import gradsum as gs
import gradsum.torch as gt

ROWS = 12
EVERY_ID = torch.arange(ROWS)


def make_table(worker, lr=0.1):
    torch.manual_seed(1)
    return worker.table("t", 3, ROWS, gs.Sgd(lr), gs.Normal())


def train_both(worker, ours, theirs, make_arguments):
    optimizers = [
        gt.DistributedOptimizer(torch.optim.SGD(ours.parameters(), 0.1), worker),
        torch.optim.SGD(theirs.parameters(), 0.1),
    ]
    for _ in range(5):
        arguments = make_arguments()
        results = [module(*arguments) for module in (ours, theirs)]
        assert_close(*results)
        for optimizer, result in zip(optimizers, results, strict=True):
            optimizer.zero_grad()
            result.sin().sum().backward()
            optimizer.step()
    assert_close(ours.table.pull(EVERY_ID), theirs.weight)


@pytest.mark.parametrize("shape", [(), (0,), (4, 5)])
def test_embedding_learns_as_pytorchs(worker, shape):
    table = make_table(worker)
    theirs = nn.Embedding(ROWS, 3)
    table.assign(EVERY_ID, theirs.weight)
    train_both(worker, gt.Embedding(table), theirs, lambda: [torch.randint(ROWS, shape).int()])


def test_padding_gives_zeros_and_is_not_updated(worker):
    table = make_table(worker)
    before = table.pull(EVERY_ID)
    rows = gt.Embedding(table, padding_idx=-1)(torch.tensor([[ROWS - 1, 2]]))
    assert_close(rows[0], torch.stack([torch.zeros(3), before[2]]))
    rows.sum().backward()
    worker.step()
    before[2] -= 0.1
    assert_close(table.pull(EVERY_ID), before)


@pytest.mark.parametrize(
    ("options", "offsets", "weighted"),
    [
        ({}, None, False),
        ({"mode": "sum"}, [0, 3, 3], True),
        ({"mode": "max"}, [0, 3, 3], False),
        ({"padding_idx": 2, "include_last_offset": True}, [0, 3, 20], False),
    ],
)
def test_embedding_bag_learns_as_pytorchs(worker, options, offsets, weighted):
    table = make_table(worker)
    theirs = nn.EmbeddingBag.from_pretrained(table.pull(EVERY_ID), freeze=False, **options)

    def arguments():
        if offsets is None:
            return [torch.randint(ROWS, (4, 5))]
        return (
            torch.randint(ROWS, (20,)),
            torch.tensor(offsets),
            torch.rand(20) if weighted else None,
        )

    train_both(worker, gt.EmbeddingBag(table, **options), theirs, arguments)


def test_bags_may_all_be_empty(worker):
    bags = gt.EmbeddingBag(make_table(worker))(torch.empty(0, dtype=int), torch.tensor([0, 0]))
    bags.sum().backward()
    assert_close(bags, torch.zeros(2, 3))


def test_a_module_follows_freezing_and_dtype(worker):
    module = gt.Embedding(make_table(worker))
    assert module.bfloat16()(EVERY_ID).dtype == torch.bfloat16
    assert not module.requires_grad_(False)(EVERY_ID).requires_grad
    assert_close(copy.deepcopy(module)(EVERY_ID), module(EVERY_ID))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: lr_scheduler.StepLR(optimizer, 2, 0.5),
        lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: step / 4),
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.3, 9, cycle_momentum=False),
    ],
)
def test_tables_follow_schedulers_in_proportion(worker, schedule):
    table = make_table(worker, lr=0.3)
    weights = table.pull(EVERY_ID)
    plain = nn.Sequential(nn.Embedding.from_pretrained(weights, freeze=False), nn.Linear(3, 1))
    plain[0].weight.register_hook(lambda gradient: 3 * gradient)
    ours = nn.Sequential(gt.Embedding(table), copy.deepcopy(plain[1]))
    for model in (ours, plain):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        if model is ours:
            optimizer = gt.DistributedOptimizer(optimizer, worker)
        scheduler = schedule(optimizer)
        for step in range(8):
            optimizer.zero_grad()
            optimizer.step(lambda model=model: model(EVERY_ID[:5]).square().mean().backward())
            scheduler.step()
            if step == 3:
                optimizer.load_state_dict(optimizer.state_dict())
    assert_close(table.pull(EVERY_ID), plain[0].weight)
    assert_close(ours[1].weight, plain[1].weight)
    assert worker.steps() == 8


def test_a_resumed_schedule_scales_the_declared_rate_and_not_the_loaded_one(worker, folder):
    with gs.local() as earlier:
        earlier.table("t", 1, optimizer=gs.Sgd(lr=1)).set_lr(0.5)
        earlier.save(folder)
    module = gt.Embedding(worker.table("t", 1, optimizer=gs.Sgd(lr=1)))
    worker.load(folder)
    optimizer = gt.DistributedOptimizer(torch.optim.SGD(module.parameters(), 1), worker)
    optimizer.param_groups[0]["lr"] = 0.25
    module(EVERY_ID).sum().backward()
    optimizer.step()
    assert (module.table.optimizer.lr, module.table.pull(0)) == (0.25, -0.25)


@pytest.mark.parametrize("copied", [True, False])
def test_a_copied_or_reloaded_module_still_leads_the_optimizer_to_its_table(worker, copied):
    module = gt.Embedding(worker.table("t", 1, optimizer=gs.Sgd(lr=1)))
    if copied:
        module = copy.deepcopy(module)
    else:
        module.load_state_dict(module.state_dict(), assign=True)
    optimizer = gt.DistributedOptimizer(torch.optim.SGD(module.parameters(), 0.5), worker)
    optimizer.param_groups[0]["lr"] = 0.25
    module(EVERY_ID).sum().backward()
    optimizer.step()
    assert (optimizer.reduce, module.table.pull(0)) == ("sum", -0.5)


def test_a_module_on_a_given_table_cannot_be_pickled(worker):
    with pytest.raises(gs.Error, match="state_dict"):
        torch.save(gt.Embedding(make_table(worker)), io.BytesIO())


def test_an_assigned_padding_row_is_kept(worker):
    table = worker.table("t", 1, 3, init=gs.Normal())
    table.assign([0, 1], [5, 7])
    assert gt.Embedding(table, padding_idx=0)(torch.arange(2)).flatten().tolist() == [5, 7]
    assert gt.Embedding(table, padding_idx=2).weight.detach().flatten().tolist() == [5, 7, 0]


@pytest.mark.parametrize("form", ["wrapped", "bare", "distributed"])
@pytest.mark.parametrize("has_scheduler", [False, True])
def test_a_warm_up_ends_though_the_job_was_resumed_in_it(folder, form, has_scheduler):
    def run(epochs, states):
        with gs.local() as worker:
            if form == "distributed":
                plain = nn.Embedding.from_pretrained(torch.zeros(1, 1), freeze=False)
                module = gt.distribute(plain, worker)
            else:
                module = gt.Embedding(worker.table("t", 1, 1, gs.Sgd(1)))
            optimizer = torch.optim.SGD(module.parameters(), 1)
            if form == "wrapped":
                optimizer = gt.DistributedOptimizer(optimizer, worker)
            parts = [optimizer]
            if has_scheduler:
                parts.append(lr_scheduler.LambdaLR(optimizer, lambda epoch: 1 if epoch else 0.1))
            if states:
                worker.load(folder)
            for part, state in zip(parts, states, strict=False):
                part.load_state_dict(state)
            for epoch in epochs:
                if not has_scheduler:
                    optimizer.param_groups[0]["lr"] = 1 if epoch else 0.1
                for _ in range(5):
                    optimizer.zero_grad()
                    module(EVERY_ID[:1]).sum().backward()
                    optimizer.step()
                for scheduler in parts[1:]:
                    scheduler.step()
            worker.save(folder)
            return module.weight.item(), [each.state_dict() for each in parts]

    assert run([1, 2, 3], run([0], [])[1])[0] == pytest.approx(-15.5)


def test_a_new_optimizer_does_not_inherit_the_end_of_a_loaded_schedule(worker, folder):
    with gs.local() as earlier:
        earlier.table("t", 1, optimizer=gs.Sgd(lr=0.1)).set_lr(2.5e-5)
        earlier.save(folder)
    worker.load(folder)
    module = gt.Embedding(worker.table("t", 1, optimizer=gs.Sgd(lr=0.1)))
    optimizer = gt.DistributedOptimizer(torch.optim.SGD(module.parameters(), 0.1), worker)
    module(EVERY_ID).sum().backward()
    optimizer.step()
    assert module.table.pull(0) == pytest.approx(-0.1)


def test_state_dicts_without_rows_leave_the_table_to_its_checkpoint(worker):
    """These are the state_dicts of release 79a1658, in which a module had an empty `anchor`."""
    saved_model = {"0.anchor": torch.empty(0), "1.weight": torch.ones(1, 1)}
    saved_state = {
        0: {"step": torch.tensor(0.0), "sum": torch.empty(0)},
        1: {"step": torch.tensor(1.0), "sum": torch.full((1, 1), 3.0)},
    }
    table = worker.table("t", 1, 2, gs.Adagrad(1))
    table.push([0], [3])
    worker.step()
    model = nn.Sequential(gt.Embedding(table), nn.Linear(1, 1, bias=False))
    optimizer = gt.DistributedOptimizer(torch.optim.Adagrad(model.parameters(), 1), worker)
    model.load_state_dict(saved_model)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": saved_state})
    (4 * model(EVERY_ID[:1])).sum().backward()
    optimizer.step()
    assert model[0].weight[0].item() == pytest.approx(-1 - 4 / 5)
    assert model[1].weight.item() == pytest.approx(1 + 4 / 19**0.5)


def test_tables_that_reduce_differently_need_an_explicit_choice(worker):
    model = nn.ModuleList(gt.Embedding(worker.table(how, 1, reduce=how)) for how in ("sum", "mean"))
    with pytest.raises(gs.Error, match="give `reduce`"):
        gt.DistributedOptimizer(torch.optim.SGD(model.parameters()), worker)


def test_two_workers_match_one_process_with_unused_sparse_and_clipped_gradients(execute):
    def script():
        import torch

        import gradsum.torch

        def make(seed):
            torch.manual_seed(seed)
            layers = [
                torch.nn.Embedding(6, 2, sparse=True),
                *(torch.nn.Linear(2, 2) for _ in "abc"),
            ]
            model = torch.nn.ModuleList(layers)
            return model, torch.optim.SGD(model.parameters(), 0.1)

        def loss(model, rank):
            rows = model[0](torch.tensor([1, 1, 4])) if rank == 0 else model[2](torch.ones(1, 2))
            return model[1](rows).square().sum()

        def main(worker):
            (model, inner), (plain, theirs) = make(worker.rank()), make(0)
            ours = gradsum.torch.DistributedOptimizer(inner, worker)
            for _ in range(3):
                ours.zero_grad()
                theirs.zero_grad()
                loss(model, worker.rank()).backward()
                ((loss(plain, 0) + loss(plain, 1)) / 2).backward()
                ours.synchronize()
                for each in (model, plain):
                    torch.nn.utils.clip_grad_norm_(each[1].parameters(), 0.5)
                ours.step()
                theirs.step()
            torch.testing.assert_close(model.state_dict(), plain.state_dict())
            assert model[0].weight.grad.is_sparse and model[3].weight.grad is None
            print("compared")

        gs.run(main)

    assert execute(script, ranks=2).count("compared") == 2


def test_a_tables_cache_serves_rows_while_dense_gradients_are_allreduced(execute):
    def script():
        import torch

        import gradsum.torch

        def main(worker):
            table = worker.table("t", 1, optimizer=gs.Sgd(lr=1), cache_rows=10)
            layers = [gradsum.torch.Embedding(table), torch.nn.Embedding(3, 1, sparse=True)]
            model = torch.nn.ModuleList([*layers, torch.nn.Linear(1, 1)])
            inner = torch.optim.SGD(model.parameters(), 0.1)
            optimizer = gradsum.torch.DistributedOptimizer(inner, worker)
            ids = torch.arange(3)
            for step in range(10):
                optimizer.zero_grad()
                rows = model[0](ids)
                assert rows.flatten().tolist() == [-2 * (step // 5 * 5)] * 3
                (rows + model[2](model[1](ids))).sum().backward()
                optimizer.step()
            assert worker.counters().tables["t"].cache_hits == 8 * 3
            assert table.pull([0, 1, 2]).ravel().tolist() == [-20] * 3
            print("served")

        gs.run(main, consistency="stale:4")

    assert execute(script, ranks=2).count("served") == 2
