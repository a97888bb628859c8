"""PyTorch's CUDA tensors, on the default stream and on another."""

import copy

import pytest
import torch
from models import assert_same, batch, make_model
from torch import nn
from torch.testing import assert_close

import gradsum as gs
import gradsum.torch as gt

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.complex64]


@pytest.fixture(autouse=True, params=["default stream", "own stream"])
def stream(request, worker):
    try:
        device = worker.cuda()
    except gs.Error as error:
        pytest.skip(str(error))
    torch.manual_seed(1)
    with torch.cuda.stream(torch.cuda.Stream(device) if request.param == "own stream" else None):
        yield


def late(tensor):
    """A copy that the current stream writes only after a delay, so any other would miss it."""
    result = torch.zeros_like(tensor)
    torch.cuda.synchronize()
    torch.cuda._sleep(20_000_000)
    return result.copy_(tensor)


def whole_numbers(*shape, dtype=torch.float32):
    """Their small sums and products are exact in every dtype."""
    return torch.randint(-3, 4, shape, device="cuda").to(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_kernels_agree_with_pytorch(dtype):
    a, b = whole_numbers(9, 7, dtype=dtype).T, whole_numbers(9, dtype=dtype)
    assert_close(gs.add(late(a), b), a + b)
    assert_close(gs.multiply(late(a), 2), a * 2)
    assert_close(gs.dot(late(a), a.T), a @ a.T)
    assert_close(gs.multiply_backward(late(a), a, b), (a * b, (a * a).sum(0)))
    ids = torch.tensor([6, 0, 6, 2, 2, 6, 1], device="cuda")
    slices = gs.IndexedSlices(late(ids), late(a), rows=7)
    assert_close(gs.deduplicate(slices).ids, ids.unique())
    out = torch.empty_like(a)
    assert gs.add_n([a, slices], out=out) is out
    assert_close(out, a.index_add(0, ids, a))


@pytest.mark.parametrize("dtype", DTYPES[:3])
def test_pulls_land_on_the_gpu_and_pushes_come_from_it(worker, dtype):
    table = worker.table("t", 4, rows=10, optimizer=gs.Sgd(lr=1))
    ids, gradients = torch.randint(10, (6, 5), device="cuda"), whole_numbers(6, 5, 4, dtype=dtype)
    table.push(late(ids), late(gradients))
    worker.step()
    expected = torch.zeros(10, 4, device="cuda")
    expected.index_add_(0, ids.flatten(), -gradients.float().reshape(-1, 4))
    assert_close(table.pull(late(ids)), expected[ids])
    with torch.cuda.stream(torch.cuda.Stream()):
        future = table.pull_async(late(ids))
    assert_close(future.get(), expected[ids])
    with pytest.raises(gs.Error, match="10"):
        table.pull(ids + 10)


@pytest.mark.parametrize("replicated", [False, True])
def test_a_parameter_may_live_on_the_gpu(worker, replicated):
    parameter = worker.parameter("p", 5, gs.Sgd(lr=1), replicated=replicated, device="cuda")
    gradient = whole_numbers(5)
    parameter.push(late(gradient))
    worker.step()
    assert_close(parameter.pull(), -gradient)
    assert_close(worker.allreduce(late(gradient)), gradient)


@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
def test_modules_learn_as_pytorchs(worker, name):
    table = worker.table("t", 4, rows=10, optimizer=gs.Sgd(lr=0.1), init=gs.Normal())
    first = table.pull(torch.arange(10))
    first[3] = 0
    theirs = getattr(nn, name).from_pretrained(first, freeze=False, padding_idx=3)
    plain = nn.Sequential(theirs, nn.Linear(4, 1)).cuda()
    ours = nn.Sequential(getattr(gt, name)(table, padding_idx=3), copy.deepcopy(plain[1])).cuda()
    batches = torch.randint(10, (5, 8, 3), device="cuda")
    for model in (ours, plain):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        if model is ours:
            optimizer = gt.DistributedOptimizer(optimizer, worker)
        for ids in batches:
            optimizer.zero_grad()
            model(late(ids)).square().mean().backward()
            optimizer.step()
    assert_close(ours(batches[0]), plain(batches[0]))


@pytest.mark.parametrize("moves_first", [False, True])
def test_a_distributed_model_trains_on_the_gpu_as_the_plain_one(worker, moves_first):
    plain = make_model().cuda()
    ours = gt.distribute(make_model().cuda() if moves_first else make_model(), worker).cuda()
    for model in (ours, plain):
        optimizer = torch.optim.Adagrad(model.parameters(), 0.1, initial_accumulator_value=0.1)
        scaler = torch.amp.GradScaler()
        for number in range(4):
            optimizer.zero_grad()
            loss = model(late(batch(number).cuda())) + model.items.weight.square().mean()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            scaler.step(optimizer)
            scaler.update()
    assert_close(gt.to_plain(ours).state_dict(), plain.state_dict())
    assert (ours.items.weight.source.table.device is not None) == moves_first
    assert_same(ours.cpu(), plain.cpu())


@pytest.mark.parametrize("device", [None, "cuda"])
def test_results_are_in_pytorchs_allocator(worker, device):
    table = worker.table("t", 256, device=device)
    ids = torch.arange(1024, device="cuda")
    rows = whole_numbers(1024, 256)
    calls = [
        lambda: table.pull(ids),
        lambda: worker.pull([(table, ids)]),
        lambda: gt.Embedding(table)(ids),
        lambda: gs.add(rows, rows),
        lambda: worker.allreduce(rows),
    ]
    for call in calls:
        before = torch.cuda.memory_allocated()
        result = call()
        assert torch.cuda.memory_allocated() >= before + rows.nbytes
        del result


def test_a_table_on_the_gpu_names_bad_ids_and_offsets_when_the_optimizer_steps(worker):
    model = gt.distribute(nn.EmbeddingBag(10, 4).cuda(), worker)
    first = gt.to_plain(model).weight
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for ids, offsets, cause in [([1, 10], [0, 1], "got id 10"), ([1, 2], [0, 3], "offsets")]:
        model(*(late(torch.tensor(each).cuda()) for each in (ids, offsets))).sum().backward()
        with pytest.raises(gs.RefusedError, match=cause):
            optimizer.step()
        optimizer.zero_grad()
    assert_close(gt.to_plain(model).weight, first)
