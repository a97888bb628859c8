"""Adagrad in NumPy on a sample of a table's rows, to check the steps that have no peer."""

import numpy as np
from numpy.typing import NDArray

from benchmarks.batches import LR
from benchmarks.timing import require_same

SAMPLE_BITS = 6
EPS = 1e-10


class Shadow:
    def __init__(self, width: int) -> None:
        self.width = width
        # By id: its row, and the sum of its squared gradients.
        self.rows: dict[int, NDArray[np.float64]] = {}

    def follow(
        self, ids: NDArray[np.int64], gradients: NDArray[np.float32], pulled: NDArray[np.float32]
    ) -> None:
        """Holds the rows that a step pulled against its own, and then makes that step."""
        (places,) = np.nonzero((ids * 0x2545F4914F6CDD1D) >> (64 - SAMPLE_BITS) == 0)
        if len(places) == 0:
            return
        distinct, inverse = np.unique(ids[places], return_inverse=True)
        unseen = np.zeros((2, self.width))
        state = np.stack([self.rows.get(each, unseen) for each in distinct.tolist()])
        require_same([pulled[places]], [state[inverse, 0].astype(np.float32)], "NumPy")

        sums = np.zeros((len(distinct), self.width))
        np.add.at(sums, inverse, gradients[places])
        state[:, 1] += sums * sums
        state[:, 0] -= LR * sums / (np.sqrt(state[:, 1]) + EPS)
        self.rows.update(zip(distinct.tolist(), state, strict=True))
