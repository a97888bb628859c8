"""What stock PyTorch loops do, on tables and on the plain model, which is the oracle."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models import ROWS, assert_same, batch, make_model, pair, sgd, through_a_file, train
from torch import nn, optim
from torch.testing import assert_close

import gradsum as gs
import gradsum.torch as gt

HABITS = []


def habit(function):
    HABITS.append(function)
    return function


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
