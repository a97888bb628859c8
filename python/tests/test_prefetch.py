"""Table.prefetch and the wrapper for a DataLoader, beside the same loops without them."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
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


def train(model, loader):
    optimizer = torch.optim.Adagrad(model.parameters(), 0.1)
    for batch in loader:
        optimizer.zero_grad()
        model(batch).square().sum().backward()
        optimizer.step()
    return [each.detach().clone() for each in model.state_dict().values()]


@pytest.mark.parametrize("kind", [Columns, Bags, Collection, Computed])
def test_a_wrapped_loader_trains_the_same_bits_and_its_prefetches_are_used(address, tmp_path, kind):
    torch.manual_seed(0)
    first, loader = kind(), kind.loader()
    results, pulled, traces = [], [], []
    for wraps in (False, True):
        with gs.connect([address], timeline=tmp_path / f"{wraps}.json") as worker:
            model = gt.distribute(copy.deepcopy(first), worker)
            given = gt.prefetch(loader, getattr(model, "ids", None)) if wraps else loader
            assert len(given) == 6
            results.append(train(model, given))
            pulled.append(
                sum(each.pulled_rows for each in worker.counters().shards[0].tables.values())
            )
        traces.append((tmp_path / f"{wraps}.json").read_text())
    assert all(map(torch.equal, *results))
    assert '"prefetch' not in traces[0]
    assert traces[1].count('"prefetch') >= 3 * len(results[1])
    # A prefetch that its pull did not recognise would be a whole batch more.
    assert pulled[1] - pulled[0] < BATCH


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


def test_a_loader_that_refills_one_buffer_is_refused():
    def batches():
        buffer = np.zeros(4, np.int64)
        for number in range(3):
            buffer[:] = number
            yield {"ids": torch.from_numpy(buffer)}

    with pytest.raises(gs.RefusedError, match="yield copies"):
        next(iter(gt.prefetch(batches())))


def test_it_has_the_loaders_attributes_and_its_state_leaves_out_the_waiting_batch():
    class Counting:
        batch_size, given = 7, 0

        def __iter__(self):
            while self.given < 4:
                self.given += 1
                yield self.given

        def state_dict(self):
            return {"given": self.given}

    loader = gt.prefetch(Counting())
    assert loader.batch_size == 7
    assert [(each, loader.state_dict()["given"]) for each in loader] == [
        (n, n) for n in range(1, 5)
    ]
    assert list(gt.prefetch([])) == []
    assert not hasattr(gt.prefetch([]), "state_dict")


def test_wrong_arguments_are_named():
    with pytest.raises(gs.RefusedError, match="a DataLoader"):
        gt.prefetch(3)
    with pytest.raises(gs.RefusedError, match="a function of a batch"):
        gt.prefetch([], nn.Embedding(2, 2))
    with pytest.raises(gs.RefusedError, match="whose rows are in tables"):
        list(gt.prefetch([1, 2], lambda batch: {nn.Embedding(2, 2): batch}))
