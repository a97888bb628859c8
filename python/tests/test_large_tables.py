"""The options for large tables reach the library. Its own tests go into their rules."""

import numpy as np
import pytest
import torch

import gradsum as gs
import gradsum.torch

SUBTRACT = gs.Sgd(lr=1)


def part(worker, name="t"):
    return worker.counters().shards[0].tables[name]


def rounded(values, dtype):
    return torch.from_numpy(values).to(getattr(torch, dtype)).float().numpy()


def test_an_id_gets_a_row_at_its_min_count(worker):
    table = worker.table("t", 1, optimizer=SUBTRACT, min_count=3)
    embedding = gradsum.torch.Embedding(table)
    embedding(torch.tensor([5, 5, 5, 6, 6])).sum().backward()
    worker.step()
    assert table.pull([5, 6]).tolist() == [[-3], [0]]
    assert (table.min_count, part(worker).rows, part(worker).waiting_ids) == (3, 1, 1)


def test_a_bag_counts_every_occurrence_but_not_padding(worker):
    table = worker.table("t", 1, optimizer=SUBTRACT, min_count=3)
    bags = gradsum.torch.EmbeddingBag(table, "mean", padding_idx=0)
    bags(torch.tensor([[5, 0, 5], [0, 5, 6], [0, 0, 6]])).sum().backward()
    worker.step()
    assert table.pull([0, 5, 6]).tolist() == [[0], [-1.5], [0]]
    assert (part(worker).rows, part(worker).waiting_ids) == (1, 1)


def test_a_row_that_is_not_pushed_is_evicted(worker):
    table = worker.table("t", 1, optimizer=SUBTRACT, evict_after_steps=2)
    table.push([5], [1])
    for _ in range(10):
        table.push([6], [1])
        worker.step()
    assert table.pull([5, 6]).tolist() == [[0], [-10]]
    assert (part(worker).rows, part(worker).evicted_rows) == (1, 1)


def test_a_cache_spares_messages_and_loses_nothing(address):
    with gs.connect([address], consistency="stale:4") as worker:
        table = worker.table("t", 1, optimizer=SUBTRACT, cache_rows=8)
        for _ in range(40):
            table.pull([5])
            table.push([5], [1])
            worker.step()
        counters = worker.counters()
        hits = counters.tables["t"].cache_hits
        assert hits > 20
        assert counters.shards[0].tables["t"].pulled_rows == 40 - hits
        worker.allreduce(0)
        assert table.pull([5]) == -40
        assert worker.counters().shards[0].steps == 40


@pytest.mark.parametrize("wire", ["bfloat16", "float16"])
def test_a_16_bit_wire_rounds_as_pytorch_does(address, wire):
    gradient = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
    with gs.connect([address]) as worker:
        table = worker.table("t", 4, optimizer=SUBTRACT, wire=wire)
        parameter = worker.parameter("p", (6, 4), optimizer=SUBTRACT, wire=wire)
        table.push(range(6), gradient)
        parameter.push(gradient)
        worker.step()
        assert np.array_equal(table.pull(range(6)), -rounded(gradient, wire))
        assert np.array_equal(parameter.pull(), -rounded(gradient, wire))
        assert (part(worker).pushed_bytes, part(worker, "p").pulled_bytes) == (6 * 16, 48)


def test_rows_stored_in_bfloat16_are_near_and_have_its_values(worker):
    gradient = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
    table = worker.table("t", 4, optimizer=SUBTRACT, storage="bfloat16")
    table.push(range(6), gradient)
    worker.step()
    rows = table.pull(range(6))
    assert np.array_equal(rows, rounded(rows, "bfloat16"))
    np.testing.assert_allclose(rows, -gradient, rtol=2**-7)


@pytest.mark.parametrize(
    "option",
    [
        {"min_count": 0},
        {"min_count": 1.5},
        {"evict_after_steps": 0},
        {"cache_rows": -1},
        {"wire": "bf16"},
        {"wire": None},
        {"storage": "float16"},
    ],
)
def test_a_bad_option_is_named(worker, option):
    with pytest.raises(gs.Error, match=next(iter(option))):
        worker.table("t", 1, **option)
