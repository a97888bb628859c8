"""Batches on either side of the most ids that a shard keeps between a pull and its push."""

import numpy as np
import pytest

import gradsum as gs


@pytest.mark.parametrize("count", [2**17, 2**17 + 1, 300_000])
@pytest.mark.parametrize("looks_ahead", [False, True])
def test_they_train_as_in_numpy(address, count, looks_ahead):
    random = np.random.default_rng(0)
    batches = [random.permutation(400_000)[:count] for _ in range(4)]
    expected = np.zeros((400_000, 1), np.float32)
    with gs.connect([address]) as worker:
        table = worker.table("t", 1, optimizer=gs.Sgd(1))
        for ids, following in zip(batches, batches[1:] + batches[:1], strict=True):
            np.testing.assert_array_equal(table.pull(ids), expected[ids])
            if looks_ahead:
                table.prefetch(following)
            gradients = random.integers(1, 9, (count, 1)).astype(np.float32)
            table.push(ids, gradients)
            worker.step()
            expected[ids] -= gradients
        np.testing.assert_array_equal(table.pull(np.arange(400_000)), expected)
