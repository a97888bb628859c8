"""Several workers with tables on GPUs, under torchrun. They may share one, or an emulator."""

import copy
import os

import torch
from models import assert_same, batch, make_model, train
from torch import nn, optim
from torch.testing import assert_close

import gradsum as gs
import gradsum.torch as gt
from gradsum.torch import _exchange, _overlap

# NCCL takes ranks with different values for hosts of their own, and so lets them share a GPU.
os.environ["NCCL_HOSTID"] = f"rank {os.environ['RANK']}"
os.environ["NCCL_SOCKET_IFNAME"] = "lo"
worker = gs.init()
rank, size = worker.rank(), worker.size()
device = worker.cuda() if torch.cuda.is_available() else "cpu"
if device == "cpu":
    _overlap.is_overlapped = lambda _: not torch.are_deterministic_algorithms_enabled()


def draws(*seed):
    return torch.Generator().manual_seed(hash(seed) % 2**31)


def tables_agree_with_a_loop_in_rank_order(name, steps, **options):
    """Worker w takes steps[w] steps."""
    table = worker.table(name, 8, 5000, gs.Sgd(1), device="cuda", **options)
    expected = torch.zeros(5000, 8)

    def work(step, whose):
        ids = torch.randperm(5000, generator=draws(step, whose))[:3000]
        return ids, torch.randn(3000, 8, generator=draws(whose, step, 1)) * 100**whose

    for step in range(steps[rank]):
        ids, gradients = (each.to(device) for each in work(step, rank))
        table.prefetch(work(step + 1, rank)[0].to(device))
        assert torch.equal(table.pull(ids).cpu(), expected[ids.cpu()])
        table.push(ids, gradients)
        worker.step()
        total = torch.zeros(5000, 8)
        for whose in (each for each in range(size) if step < steps[each]):
            total.index_add_(0, *work(step, whose))
        expected -= total
    assert torch.equal(table.pull(torch.arange(5000)), expected)


def dense_sums_agree(present):
    def term(whose, number, dtype):
        return torch.randint(-8, 9, (number * 3001,), generator=draws(whose, number)).to(dtype)

    kinds = list(enumerate([torch.float32, torch.bfloat16, torch.int64, torch.complex64] * 25))
    totals = worker.allreduce([term(rank, *each).to(device) for each in kinds])
    for each, total in zip(kinds, totals, strict=True):
        assert torch.equal(total.cpu(), sum(term(whose, *each) for whose in range(present)))
    own = torch.full([70_000], [1e8, 1.0, -1e8][rank], device=device)
    expected = 1e8 if present < 3 else 0
    assert (worker.allreduce(own, rank_order=True) == expected).all()


def a_model_trains_as_one_process_does():
    plain = make_model()
    ours = gt.distribute(copy.deepcopy(plain).to(device), worker, device="cuda")
    mine = [batch(step * size + rank).to(device) for step in range(5)]
    train(ours, optim.Adagrad(ours.parameters(), 0.1, initial_accumulator_value=0.1), mine)
    everyones = [
        torch.cat([batch(step * size + each) for each in range(size)]) for step in range(5)
    ]
    train(plain, optim.Adagrad(plain.parameters(), 0.1, initial_accumulator_value=0.1), everyones)
    assert_same(gt.to_plain(ours).cpu(), plain)


def overlapped_sums_are_right_even_if_a_gradient_changes_or_is_missing():
    _overlap.FIRST_BUCKET_BYTES = _overlap.BUCKET_BYTES = 50
    started = []
    offer = _exchange.Exchange.offer_sums
    _exchange.Exchange.offer_sums = lambda *given: started.append(offer(*given)) or started[-1]
    torch.manual_seed(0)
    plain = nn.Sequential(*(nn.Linear(4, 4) for _ in range(4))).to(device)
    ours = gt.distribute(copy.deepcopy(plain), worker)

    def backward(model, step, whose):
        inputs = torch.randn(5, 4, generator=draws(step, whose)).to(device)
        is_odd = whose == size - 1
        hidden = model[0](inputs)
        hidden = hidden if is_odd and step == 4 else model[1](hidden)
        if is_odd and step == 2:
            # By then the last layer's bucket has left.
            hidden.register_hook(lambda g: (model[3].weight.grad.mul_(3), g)[1])
        if is_odd and step in (5, 6):
            # PyTorch does not count this as a change.
            hidden.register_hook(lambda g: (model[3].weight.grad.data.mul_(3), g)[1])
        model[2:](hidden).square().mean().backward()

    for step in range(7):
        ours.zero_grad()
        backward(ours, step, rank)
        expected = [torch.zeros_like(each) for each in plain.parameters()]
        for whose in range(size):
            plain.zero_grad()
            backward(plain, step, whose)
            for total, each in zip(expected, plain.parameters(), strict=True):
                total += 0 if each.grad is None else each.grad / size
        assert_close([each.grad for each in ours.parameters()], expected)
        worker.step()
    assert any(started)


tables_agree_with_a_loop_in_rank_order("all on the GPU", [3] * size)
tables_agree_with_a_loop_in_rank_order("cached", [3] * size, device_bytes_max=32 * 500)
dense_sums_agree(size)
a_model_trains_as_one_process_does()
overlapped_sums_are_right_even_if_a_gradient_changes_or_is_missing()
tables_agree_with_a_loop_in_rank_order("one leaves", [4] * (size - 1) + [2])
if rank < size - 1:
    dense_sums_agree(size - 1)
print("finished")
