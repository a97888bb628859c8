"""What stock PyTorch loops do, on tables and on the plain model, which is the oracle."""

import copy
import io
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models import ROWS, assert_same, batch, every_row, make_model, pair, train
from torch import nn, optim
from torch.distributed.checkpoint import state_dict as checkpointing
from torch.testing import assert_close

import gradsum as gs
import gradsum.torch as gt

HABITS = []


def habit(function):
    HABITS.append(function)
    return function


def sgd(model, **settings):
    return optim.SGD(model.parameters(), 0.1, **settings)


def through_a_file(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@habit
def leaves_its_optimizer_bare(model):
    train(model, sgd(model), map(batch, range(4)))


@habit
def goes_back_to_the_best_state(model):
    optimizer = sgd(model)
    train(model, optimizer, [batch(0)])
    best = copy.deepcopy(model.state_dict())
    train(model, optimizer, [batch(1)])
    model.load_state_dict(through_a_file(best))
    train(model, optimizer, [batch(2)])


@habit
def skips_batches(model):
    optimizer = sgd(model)
    clears = [optimizer.zero_grad, model.zero_grad, lambda: optimizer.zero_grad(set_to_none=False)]
    for number, clear in enumerate(clears):
        model(batch(10 + number)).backward()
        clear()
        model(batch(number)).backward()
        optimizer.step()


@habit
def guards_against_a_nan_loss(model):
    optimizer = sgd(model)
    for number, factor in enumerate([1, float("nan"), 1]):
        optimizer.zero_grad()
        loss = model(batch(number)) * factor
        loss.backward()
        if loss.isfinite():
            optimizer.step()


@habit
def accumulates(model):
    optimizer = sgd(model)
    for number in range(40):
        (model(batch(number)) / 20).backward()
        if number % 20 == 19:
            optimizer.step()


@habit
def clips(model):
    optimizer, norms = sgd(model), []
    for number, options in enumerate(
        [{}, {"foreach": True}, {"norm_type": "inf"}, {"norm_type": 1}]
    ):
        optimizer.zero_grad()
        (1000 * model(batch(number))).backward()
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 1, **options))
        nn.utils.clip_grad_value_(model.parameters(), 0.05, options.get("foreach"))
        optimizer.step()
    return norms


@habit
def asks_for_gradients(model):
    optimizer, loss = sgd(model), model(batch(0))
    asked = torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)
    assert all(each.grad is None for each in model.parameters())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    model(batch(1)).backward(inputs=[model.scale, model.tags.weight])
    optimizer.step()
    gradients = torch.autograd.grad(model(batch(2)), model.parameters())
    for parameter, gradient in zip(model.parameters(), gradients, strict=True):
        parameter.grad = 2 * gradient
    optimizer.step()
    return [each.to_dense() + 0 for each in asked]


@habit
def edits_gradients(model):
    optimizer = sgd(model)
    model.tags.weight.register_hook(lambda gradient: 3 * gradient)
    model(batch(0)).backward()
    model.items.weight.grad[batch(0)[0, 0]] = 0
    model.items.weight.grad.data[batch(0)[1, 0]].mul_(5)
    model.tags.weight.grad.add_(model.tags.weight.data, alpha=0.1)
    optimizer.step()
    model.items.weight.grad = torch.ones(ROWS, 3)
    optimizer.step()
    return [each.grad.data.norm(2) for each in model.parameters()]


@habit
def freezes_or_leaves_out(model):
    model.items.requires_grad_(False)
    train(model, sgd(model), [batch(0)])
    model.items.requires_grad_(True)
    train(model, optim.SGD([model.scale, model.items.weight], 0.1), map(batch, range(3)))


@habit
def scales_its_loss(model):
    scales = []
    for optimizer in (sgd(model), sgd(model, fused=True)):
        scaler = torch.amp.GradScaler("cpu")
        for number in range(4):
            optimizer.zero_grad()
            # Only a table's gradient overflows.
            overflow = model.tags(batch(0)).sum() * 1e38 if number == 1 else 0
            scaler.scale(model(batch(number)) + overflow).backward()
            scaler.step(optimizer)
            scaler.update()
        scales.append(scaler.get_scale())
    return scales


@habit
def steps_with_a_closure(model):
    optimizer = sgd(model)

    def closure():
        optimizer.zero_grad()
        (loss := model(batch(0))).backward()
        return loss.detach()

    return [optimizer.step(closure), optimizer.step(closure=closure)]


@habit
def follows_a_schedule(model):
    optimizer = sgd(model)
    scheduler = optim.lr_scheduler.LambdaLR(optimizer, lambda step: (1 + step) / 4)
    for number in range(5):
        train(model, optimizer, [batch(number)])
        scheduler.step()


@habit
def penalises_and_scores_against_all_rows(model):
    optimizer = sgd(model)
    for number in range(3):
        optimizer.zero_grad()
        scores = model.tags(batch(number)) @ model.items.weight.T
        penalty = sum(each.square().sum() for each in model.parameters())
        picked = model.items.weight[batch(number)[:, 0]].sum() + model.tags.weight[3:5].sum()
        (model(batch(number)) + scores.logsumexp(1).mean() + penalty / 100 + picked).backward()
        optimizer.step()


@habit
def recomputes_its_activations(model):
    optimizer = sgd(model)
    loss = torch.utils.checkpoint.checkpoint(model, batch(0), use_reentrant=False)
    asked = torch.autograd.grad(loss, model.items.weight, retain_graph=True)[0]
    loss.backward()
    optimizer.step()
    return asked + 0


@pytest.mark.parametrize("form", ["distributed", "declared"])
@pytest.mark.parametrize("loop", HABITS, ids=lambda each: each.__name__)
def test_a_loop_that(worker, loop, form):
    ours, plain = pair(worker, form)
    assert_close(loop(ours), loop(plain))
    assert_same(ours, plain)
    assert not torch.equal(plain.items.weight, make_model().items.weight)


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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["distributed", "declared"])
def test_a_compiled_model_trains_and_a_traced_one_is_refused(worker, form):
    ours, plain = pair(worker, form)
    torch.compiler.reset()
    train(torch.compile(ours, backend="aot_eager"), sgd(ours), map(batch, range(3)))
    train(plain, sgd(plain), map(batch, range(3)))
    assert_same(ours, plain)
    with pytest.raises(gs.RefusedError, match="to_plain"):
        torch.jit.trace(ours, batch(0))


def hook_the_optimizer(model):
    def before(optimizer, args, kwargs):
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        optimizer.param_groups[0]["lr"] *= 2

    optimizer = optim.SGD(model.parameters(), 1)
    for number in range(3):
        model(batch(number)).backward()
        optimizer.step()
        if number == 0:
            optimizer.register_step_pre_hook(before)
            optimizer.register_step_post_hook(lambda *_: optimizer.zero_grad())


def freeze_before_backward(model):
    loss = model(batch(0))
    model.tags.requires_grad_(False)
    loss.backward()
    optim.SGD(model.parameters(), 1).step()


def step_one_optimizer_twice(model):
    first, second = (optim.Adagrad(each.parameters(), 0.1) for each in (model.items, model.tags))
    model(batch(0)).backward()
    for each in (first, first, second):
        each.step()


def run_backward_in_threads(model):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: (model.tags(batch(n)).sum() / 100).backward(), range(400)))
    optim.SGD(model.parameters(), 0.1).step()


@pytest.mark.parametrize(
    "loop",
    [hook_the_optimizer, freeze_before_backward, step_one_optimizer_twice, run_backward_in_threads],
)
def test_a_rare_loop_has_pytorchs_result(worker, loop):
    ours, plain = pair(worker)
    loop(ours), loop(plain)
    assert_same(ours, plain)


def test_hooks_and_a_gradient_from_before_distribute_are_kept(worker):
    def triple(parameter):
        parameter.grad.mul_(3)

    ours, plain = make_model(), make_model()
    for model in (ours, plain):
        model(batch(0)).backward()
        doubling = model.tags.weight.register_hook(lambda gradient: 2 * gradient)
        model.items.weight.register_post_accumulate_grad_hook(triple)
        if model is ours:
            gt.distribute(model, worker)
        model(batch(1)).backward()
        doubling.remove()
        seen = []
        torch.autograd.graph.register_multi_grad_hook([model.tags.weight], seen.append)
        model(batch(2)).backward()
        optim.SGD(model.parameters(), 1).step()
        assert len(seen) == 1
    assert_same(ours, plain)
