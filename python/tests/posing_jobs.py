"""gradsum.torch with tensors that pose as CUDA's, for one worker or under torchrun.

It runs the scenarios that its arguments name, or else those in `scenarios`.
"""

import copy
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import posing_cuda  # noqa: F401
import pytest
import torch
from models import ROWS, assert_same, batch, make_model
from torch import nn, optim
from torch.testing import assert_close
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, PoolingType

import gradsum as gs
import gradsum.torch as gt

#: Those of the tables. All else is on the GPU.
PLACES = ("cuda", "cpu")
worker = gs.init() if "RANK" in os.environ else gs.local()
rank, size = worker.rank(), worker.size()
numbers = itertools.count()


def on_gpu(model, place="cuda"):
    """Moves and distributes it, under a name that no other model's tables have."""
    model.cuda()
    options = {} if place == "cuda" else {"device": place}
    gt.distribute(nn.ModuleDict({f"model{next(numbers)}": model}), worker, **options)
    for each in model.modules():
        if isinstance(each, nn.Embedding | nn.EmbeddingBag):
            assert each.weight.source.table.device == ("cuda:0" if place == "cuda" else None)
    return model


def assert_trains_alike(ours, plain, loss_of, edit=lambda model: None):
    """`loss_of` takes a model and ids. `edit` comes between the backward pass and the step."""
    optimizers = [optim.SGD(each.parameters(), 0.1) for each in (ours, plain)]
    for step in range(3):
        batches = [batch(step * size + each) for each in range(size)]
        own = loss_of(ours, batches[rank].cuda())
        losses = [loss_of(plain, each) for each in batches]
        assert own.is_cuda
        assert_close(own.cpu(), losses[rank])
        own.backward()
        (sum(losses) / size).backward()
        for model, optimizer in zip((ours, plain), optimizers, strict=True):
            edit(model)
            optimizer.step()
            optimizer.zero_grad()
    assert_same(gt.to_plain(ours).cpu(), plain)


class Bags(nn.Module):
    def __init__(self, mode="sum"):
        super().__init__()
        self.bags, self.head = nn.EmbeddingBag(ROWS, 3, mode=mode), nn.Linear(3, 1)

    def forward(self, ids, offsets=(0, 0, 4, 9)):
        pooled = self.bags(ids.flatten(), torch.tensor(offsets, device=ids.device))
        return self.head(pooled.tanh()).square().mean()


class Rows(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.head = nn.Embedding(ROWS, 3), nn.Linear(3, 1)

    def forward(self, ids):
        return self.head(self.rows(ids)).square().mean()


def call(model, ids):
    return model(ids)


def embeddings_and_bags_train_as_in_pytorch():
    for place in PLACES:
        for plain in (make_model(), Bags("sum"), Bags("mean"), Bags("max")):
            assert_trains_alike(on_gpu(copy.deepcopy(plain), place), plain, call)


def clipped_gradients_train_as_in_pytorch():
    clips = (
        lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.05),
        lambda model: nn.utils.clip_grad_value_(model.parameters(), 0.01),
    )
    for place, clip in itertools.product(PLACES, clips):
        plain = make_model()
        assert_trains_alike(on_gpu(copy.deepcopy(plain), place), plain, call, clip)


def a_collection_trains_as_in_torchrec():
    def loss_of(model, ids):
        lengths = torch.tensor([5, 0, 3, 7, 1, 8], device=ids.device)
        features = KeyedJaggedTensor(["x", "y", "z"], ids.flatten(), lengths=lengths)
        return model(features).values().square().mean()

    configs = [
        EmbeddingBagConfig(ROWS, 4, "a", feature_names=["z", "x"]),
        EmbeddingBagConfig(ROWS, 3, "b", feature_names=["y"], pooling=PoolingType.MEAN),
    ]
    for place in PLACES:
        plain = EmbeddingBagCollection(configs)
        assert_trains_alike(on_gpu(copy.deepcopy(plain), place), plain, loss_of)


def a_gradient_takes_scalars_on_the_gpu_by_keyword():
    def edit(model):
        weight = model.rows.weight
        weight.grad.clamp_(max=torch.tensor(0.01, device=weight.device))
        weight.grad.mul_(other=torch.tensor(3.0, device=weight.device))

    for place in PLACES:
        plain = Rows()
        assert_trains_alike(on_gpu(copy.deepcopy(plain), place), plain, call, edit)


def assert_refused(make, *bad_inputs, is_copied=False):
    for setup in ("one optimizer", "frozen table", "table first", "dense part first"):
        plain, ours = make(), copy.deepcopy(make()) if is_copied else make()
        ours.load_state_dict(plain.state_dict())
        for model in (plain, ours):
            next(model.parameters()).requires_grad_(setup != "frozen table")
        table, *dense = on_gpu(ours).parameters()
        groups = {
            "one optimizer": [[table, *dense]],
            "frozen table": [dense],
            "table first": [[table], dense],
            "dense part first": [dense, [table]],
        }
        optimizers = [optim.SGD(each, 0.1) for each in groups[setup]]
        if size > 1:
            # Their pull waits for the GPU, so the error does not come late.
            with pytest.raises(gs.RefusedError, match="expected"):
                ours(*bad_inputs)
        else:
            ours(*bad_inputs).backward()
            with pytest.raises(gs.RefusedError, match="expected"):
                optimizers[0].step()
        assert all(each.grad is None for each in ours.parameters()), setup
        while optimizers:
            optimizers.pop(0).step()
        assert_close(gt.to_plain(ours).cpu().state_dict(), plain.state_dict(), atol=0, rtol=0)
        assert_trains_alike(ours, plain, call)


def a_bad_id_is_refused_before_any_optimizer_changes_a_parameter():
    assert_refused(Rows, torch.tensor([1, ROWS]).cuda())


def bad_offsets_are_refused_before_any_optimizer_changes_a_parameter():
    assert_refused(Bags, torch.tensor([1, 2]).cuda(), (1, 0))


def a_deep_copy_of_a_model_drops_its_gradients_too():
    assert_refused(Rows, torch.tensor([1, ROWS]).cuda(), is_copied=True)


def a_hook_that_clamps_through_data_takes_effect_in_every_step():
    """From the second step on, the sum could start before the hook has run."""

    def clamp(parameter):
        parameter.grad.data.clamp_(-1, 1)

    model = on_gpu(nn.Linear(2, 1, bias=False))
    model.weight.register_post_accumulate_grad_hook(clamp)
    optimizer = optim.SGD(model.parameters(), 0.1)
    for _ in range(10):
        optimizer.zero_grad()
        model(torch.full((1, 2), 100.0).cuda()).sum().backward()
        assert model.weight.grad.tolist() == [[1, 1]]
        optimizer.step()


def one_thread_pulls_while_another_scales_a_gradient():
    model = on_gpu(nn.Embedding.from_pretrained(torch.zeros(5, 4), freeze=False))
    other = worker.table("other", 4, 10, init=gs.Constant(7), device="cuda")
    is_done, pulled = threading.Event(), set()

    def pull():
        while not is_done.is_set():
            pulled.update(other.pull([0, 1, 2]).flat)

    model(torch.arange(5).cuda()).sum().backward()
    with ThreadPoolExecutor() as pool:
        pulls = pool.submit(pull)
        try:
            for _ in range(301):
                model.weight.grad.mul_(-1)
        finally:
            is_done.set()
        pulls.result()
    optim.SGD(model.parameters(), 1).step()
    assert pulled == {7} and model.weight[:].tolist() == [[1] * 4] * 5


scenarios = [
    embeddings_and_bags_train_as_in_pytorch,
    clipped_gradients_train_as_in_pytorch,
    a_collection_trains_as_in_torchrec,
    a_gradient_takes_scalars_on_the_gpu_by_keyword,
    a_bad_id_is_refused_before_any_optimizer_changes_a_parameter,
    bad_offsets_are_refused_before_any_optimizer_changes_a_parameter,
]
if size == 1:
    scenarios.append(a_deep_copy_of_a_model_drops_its_gradients_too)
    scenarios.append(one_thread_pulls_while_another_scales_a_gradient)
else:
    scenarios.append(a_hook_that_clamps_through_data_takes_effect_in_every_step)
with worker:
    for scenario in scenarios:
        print(scenario.__name__, flush=True)
        torch.manual_seed(0)
        scenario()
print("finished")
