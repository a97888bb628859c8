"""A small model in two forms, and the comparisons that the tests of gradsum.torch share."""

import copy
import io

import torch
from torch import nn, optim
from torch.testing import assert_close

import gradsum as gs
import gradsum.torch as gt

ROWS = 12


class Model(nn.Module):
    """Its first parameter is dense, and it uses one of its tables twice."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(3))
        self.items = nn.Embedding(ROWS, 3, padding_idx=0)
        self.tags = nn.EmbeddingBag(ROWS, 3, mode="mean")
        self.head = nn.Linear(3, 1)

    def forward(self, ids):
        rows = self.items(ids[:, 0]) * self.scale + self.items(ids[:, 1]) + self.tags(ids[:, 1:])
        return self.head(rows.tanh()).square().mean()


def make_model(seed=0):
    torch.manual_seed(seed)
    return Model()


def batch(number, size=6):
    return torch.randint(ROWS, (size, 4), generator=torch.Generator().manual_seed(number))


def every_row():
    """A batch that leaves no row out, so that lazy updates are the dense ones."""
    return torch.arange(ROWS)[:, None].repeat(1, 4)


def on_tables(model, worker, optimizer, prefix="", reduce="mean"):
    """Replaces its embeddings by modules on tables that are declared with `optimizer`."""
    items, tags = (worker.table(prefix + name, 3, ROWS, optimizer, reduce=reduce) for name in "it")
    if worker.rank() == 0:
        items.assign(torch.arange(ROWS), model.items.weight)
        tags.assign(torch.arange(ROWS), model.tags.weight)
    worker.allreduce([0])
    model.items, model.tags = gt.Embedding(items, padding_idx=0), gt.EmbeddingBag(tags)
    return model


def pair(worker, form="distributed", optimizer=None):
    """Our model and the plain one, with the same values."""
    plain = make_model()
    ours = copy.deepcopy(plain)
    if form == "distributed":
        return gt.distribute(ours, worker), plain
    return on_tables(ours, worker, optimizer or gs.Sgd(0.1)), plain


def sgd(model, **settings):
    return optim.SGD(model.parameters(), 0.1, **settings)


def through_a_file(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def train(model, optimizer, batches):
    for ids in batches:
        optimizer.zero_grad()
        model(ids).backward()
        optimizer.step()


def assert_same(ours, plain):
    assert_close(dict(ours.state_dict()), dict(plain.state_dict()), atol=2e-5, rtol=1e-4)
