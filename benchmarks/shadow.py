"""Adagrad in NumPy on a sample of a table's rows, to check the steps that have no peer."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from benchmarks.batches import LR, Batch
from benchmarks.timing import require_same

SAMPLE_BITS = 6
EPS = 1e-10


class Shadow:
    def __init__(self, width: int) -> None:
        self.width = width
        # By id: its row, and the sum of its squared gradients.
        self.rows: dict[int, NDArray[np.float64]] = {}

    def follow(self, pulled: NDArray[np.float32], own: Batch, others: Iterable[Batch]) -> None:
        """Holds the rows that one worker pulled against its own, and then makes the step of all
        workers. Of each batch only as many ids count as were pulled: those of the first table."""

        def sampled(batch: Batch) -> NDArray[np.intp]:
            hashes = batch.ids[: len(pulled)] * 0x2545F4914F6CDD1D
            return np.flatnonzero(hashes >> (64 - SAMPLE_BITS) == 0)

        def sample(batch: Batch) -> Batch:
            places = sampled(batch)
            return Batch(batch.ids[places], batch.gradients[places])

        samples = [sample(own), *map(sample, others)]
        distinct, inverse = np.unique(
            np.concatenate([each.ids for each in samples]), return_inverse=True
        )
        if len(distinct) == 0:
            return
        unseen = np.zeros((2, self.width))
        state = np.stack([self.rows.get(each, unseen) for each in distinct.tolist()])
        if count := len(samples[0].ids):
            expected = state[inverse[:count], 0].astype(np.float32)
            require_same([pulled[sampled(own)]], [expected], "NumPy")

        sums = np.zeros((len(distinct), self.width))
        np.add.at(sums, inverse, np.concatenate([each.gradients for each in samples]))
        state[:, 1] += sums * sums
        state[:, 0] -= LR * sums / (np.sqrt(state[:, 1]) + EPS)
        self.rows.update(zip(distinct.tolist(), state, strict=True))
