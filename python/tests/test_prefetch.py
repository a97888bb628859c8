"""Table.prefetch and the wrapper for a DataLoader, beside the same loops without them."""

import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from lightning.pytorch.utilities.data import _update_dataloader
from numpy.testing import assert_array_equal
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor

import gradsum as gs
import gradsum.torch as gt

ROWS = 100_000
BATCH = 1100


@pytest.fixture
def remote(address):
    with gs.connect([address]) as worker:
        yield worker


def test_a_prefetched_pull_has_the_steps_in_between(remote):
    table = remote.table("t", 2, optimizer=gs.Sgd(lr=1))
    ids = torch.tensor([[5, 7], [7, 9]])
    lookup = table.prefetch(ids)
    table.push([7], [[1, 2]])
    remote.step()
    rows = table.pull(lookup)
    assert torch.is_tensor(rows)
    assert rows.tolist() == [[[0, 0], [-1, -2]], [[-1, -2], [0, 0]]]
    with pytest.raises(gs.RefusedError, match="prefetch from table 't'"):
        table.prefetch([0.5])


def test_an_embedded_server_takes_a_prefetch_too(worker):
    table = worker.table("t", 1, optimizer=gs.Sgd(lr=1))
    table.prefetch(np.arange(3))
    table.assign([1], [[4]])
    assert_array_equal(table.pull(np.arange(3)), [[0], [4], [0]])


@dataclass
class Clicks:
    features: KeyedJaggedTensor


@dataclass(slots=True)
class History:
    ids: torch.Tensor


class Columns(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(ROWS, 4), nn.Embedding(ROWS, 4)

    def forward(self, batch):
        (ids,) = batch
        return self.users(ids[:, 0]) * self.items(ids[:, 1])

    @staticmethod
    def loader():
        return DataLoader(TensorDataset(torch.randint(ROWS, (6 * BATCH - 7, 2))), BATCH)


class Bags(nn.Module):
    def __init__(self):
        super().__init__()
        self.bags = nn.EmbeddingBag(ROWS, 4, padding_idx=0)

    def forward(self, batch):
        return self.bags(batch["history"]["ids"], batch["history"]["offsets"])

    @staticmethod
    def loader():
        def batch(size):
            ids = torch.randint(ROWS, (size,), dtype=torch.int32)
            ids[::50] = 0
            return {"history": {"ids": ids, "offsets": torch.arange(0, size, 9).int()}, "tag": "x"}

        return [batch(BATCH + 10 * number) for number in range(6)]


class Collection(nn.Module):
    def __init__(self):
        super().__init__()
        configs = [
            EmbeddingBagConfig(ROWS, 4, "one", feature_names=["b"]),
            EmbeddingBagConfig(ROWS, 4, "two", feature_names=["c", "a"]),
        ]
        self.tables = EmbeddingBagCollection(configs)

    def forward(self, batch):
        return self.tables(batch.features).values()

    @staticmethod
    def loader():
        def batch():
            lengths = torch.randint(4, (3 * BATCH,))
            ids = torch.randint(ROWS, (int(lengths.sum()),))
            return Clicks(KeyedJaggedTensor(["a", "b", "c"], ids, lengths=lengths))

        return [batch() for _ in range(6)]


class Computed(Columns):
    def forward(self, batch):
        return self.users(batch[0][:, 0] // 2) * self.items(batch[0][:, 1] // 3)

    def ids(self, batch):
        return {self.users: batch[0][:, 0] // 2, self.items: batch[0][:, 1] // 3}


class Sequences(nn.Module):
    """Views of a batch whose length changes."""

    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(ROWS, 4)

    def forward(self, batch):
        history, target = self.items(batch.ids[:, :-1]), self.items(batch.ids[:, -1])
        return history.sum(1) * target + self.items(batch.ids.flatten()).mean()

    @staticmethod
    def loader():
        return [History(torch.randint(ROWS, (BATCH, 3 + length))) for length in range(6)]


class Fields(nn.Module):
    """Many lookups of one table, in each way that leads to one."""

    def __init__(self):
        super().__init__()
        self.all, self.bags = nn.Embedding(ROWS, 4), nn.EmbeddingBag(ROWS, 4, mode="max")

    def forward(self, ids):
        return sum(map(self.all, ids.unbind(1))) + self.bags(ids[:, :3])

    @staticmethod
    def loader():
        return [torch.randint(ROWS, (BATCH, 39)) for _ in range(6)]


class Pairs(Fields):
    def forward(self, ids):
        first, second = torch.tensor(ids[0]), torch.tensor(ids[1])
        return self.all(first) * self.all(second) + self.bags(torch.tensor(ids.T))

    def ids(self, batch):
        return {self.all: [batch[0], batch[1]], self.bags: batch.T}

    @staticmethod
    def loader():
        return [torch.randint(ROWS, (2, BATCH)).numpy() for _ in range(6)]


def train(model, loader):
    optimizer = torch.optim.Adagrad(model.parameters(), 0.1)
    for batch in loader:
        optimizer.zero_grad()
        model(batch).square().sum().backward()
        optimizer.step()


@pytest.mark.parametrize("kind", [Columns, Bags, Collection, Computed, Sequences, Fields, Pairs])
def test_a_wrapped_loader_trains_the_same_bits_and_its_prefetches_are_used(address, kind):
    torch.manual_seed(0)
    first, loader = kind(), kind.loader()
    results, shares = [], []
    for wraps in (False, True):
        with gs.connect([address]) as worker:
            model = gt.distribute(copy.deepcopy(first), worker)
            given = gt.prefetch(loader, getattr(model, "ids", None)) if wraps else loader
            assert len(given) == 6
            train(model, given)
            tables = worker.counters().tables.values()
            results.append([each.detach().clone() for each in model.state_dict().values()])
            shares.append([each.prefetch_hits / each.pulled_distinct for each in tables])
    assert all(map(torch.equal, *results))
    assert max(shares[0]) == 0
    # The first two batches come before it has seen a forward pass.
    assert min(shares[1]) > 0.6


def test_a_compiled_model_is_prefetched_for_without_more_graphs(remote):
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    model, loader = gt.distribute(Columns(), remote), list(Columns.loader())[:5]
    compiled = torch.compile(model, backend=backend)
    train(compiled, loader)
    before = len(graphs)
    train(compiled, gt.prefetch(loader))
    assert len(graphs) == before
    assert all(each.prefetch_hits > 0 for each in remote.counters().tables.values())


def test_a_failure_of_the_loader_or_a_bad_id_comes_with_its_own_batch(remote):
    model = gt.distribute(nn.Embedding(ROWS, 2), remote)

    def batches(last):
        yield from (torch.randint(ROWS, (BATCH,)) for _ in range(3))
        yield last()

    for last, error in [
        (lambda: 1 / 0, ZeroDivisionError),
        (lambda: torch.full((BATCH,), ROWS), gs.RefusedError),
    ]:
        done = []
        with pytest.raises(error):
            done.extend(model(ids) for ids in gt.prefetch(batches(last)))
        assert len(done) == 3


@pytest.mark.parametrize("kind", ["tensor", "array", "dict", "list", "object"])
@pytest.mark.parametrize("first_reuse", [1, 3])
def test_a_loader_that_refills_a_batch_is_refused_before_that_batch_is_used(kind, first_reuse):
    def batches():
        for number in range(5):
            if number < first_reuse:
                array, fields, items, holder = np.zeros(4, np.int64), {}, [0], History(None)
            array[:] = items[0] = number
            fields["ids"] = holder.ids = torch.tensor([number])
            made = {"tensor": [torch.from_numpy(array)], "array": (array,), "dict": fields}
            yield (made | {"list": items, "object": holder})[kind]

    given = []
    with pytest.raises(gs.RefusedError, match="yield copies"):
        given.extend(gt.prefetch(batches()))
    assert len(given) == first_reuse - 1


def test_a_data_loader_stays_one_so_that_lightning_can_give_a_rank_its_share(remote):
    model, plain = gt.distribute(Columns(), remote), Columns.loader()
    loader = gt.prefetch(plain)
    assert isinstance(loader, DataLoader)
    assert len(list(pickle.loads(pickle.dumps(loader)))) == 6
    share = _update_dataloader(loader, DistributedSampler(plain.dataset, 2, 1, shuffle=False))
    assert torch.equal(torch.cat([ids for (ids,) in share])[:9], plain.dataset.tensors[0][1:19:2])
    train(model, share)
    assert all(each.prefetch_hits > 0 for each in remote.counters().tables.values())
    loader.collate_fn = len
    assert next(iter(plain)) == next(iter(loader)) == BATCH


@pytest.mark.parametrize("base", [object, DataLoader])
def test_it_has_the_loaders_attributes_and_its_state_leaves_out_the_waiting_batch(base):
    class Counting(base):
        def __init__(self):
            self.last, self.given = 7, 0

        def __iter__(self):
            while self.given < self.last:
                self.given += 1
                yield self.given

        def state_dict(self):
            return {"given": self.given}

        def load_state_dict(self, state):
            self.given = state["given"]

    loader = gt.prefetch(Counting())
    assert loader.last == 7
    loader.last = 4
    states = [(n, hasattr(loader, "load_state_dict") and loader.state_dict()) for n in loader]
    assert states == [(n, {"given": n}) for n in range(1, 5)]
    loader.load_state_dict({"given": 2})
    assert list(iter(loader)) == [3, 4]
    assert gt.prefetch(iter([]))
    assert list(gt.prefetch([])) == []
    assert not hasattr(gt.prefetch([]), "state_dict")


def test_wrong_arguments_are_named(worker):
    table = gt.distribute(nn.Embedding(2, 2), worker)
    with pytest.raises(gs.RefusedError, match="int32 or int64 ids"):
        list(gt.prefetch([1, 2], lambda batch: {table: torch.zeros(2)}))
    with pytest.raises(gs.RefusedError, match="a DataLoader"):
        gt.prefetch(3)
    with pytest.raises(gs.RefusedError, match="a function of a batch"):
        gt.prefetch([], nn.Embedding(2, 2))
    with pytest.raises(gs.RefusedError, match="whose rows are in tables"):
        list(gt.prefetch([1, 2], lambda batch: {nn.Embedding(2, 2): batch}))
