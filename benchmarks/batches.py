"""Batches of ids with float32 gradients. The standard one has 4096 x 26 ids, Zipf(1.05) over
4,000,000 rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

ROWS = 4_000_000
IDS = 4096 * 26
ZIPF_EXPONENT = 1.05
LR = 0.1
DISTRIBUTIONS = ("zipf", "uniform", "equal", "strided", "fresh")


@dataclass(frozen=True)
class Batch:
    ids: NDArray[np.int64]
    gradients: NDArray[np.float32]


@cache
def _popularity(rows: int) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The cumulative probability of each rank, and the row that has that rank."""
    weights = np.cumsum(np.arange(1, rows + 1, dtype=np.float64) ** -ZIPF_EXPONENT)
    return weights / weights[-1], np.random.default_rng(0).permutation(rows)


@cache
def _random_floats(count: int) -> NDArray[np.float32]:
    # Multiples of 2^-10 have the same sum in any order, so results can be compared closely.
    floats = np.random.default_rng(0).integers(-512, 513, count, np.int16).astype(np.float32)
    floats *= 2.0**-10
    return floats


def gradients(seed: int, count: int) -> NDArray[np.float32]:
    """Freshly written, as a backward pass leaves them."""
    starts = 1 << 16
    start = seed * 7919 % starts
    return _random_floats(count + starts)[start : start + count].copy()


@dataclass(frozen=True)
class Batches:
    """A kind of batch, and the tables that it is for. They share the ids and the rows equally."""

    width: int = 32
    ids: int = IDS
    rows: int = ROWS
    tables: int = 1
    hashed: bool = False
    # "strided" is Zipf times 2^32, and "fresh" never repeats an id. Both need hash tables.
    distribution: str = "zipf"

    @property
    def table_rows(self) -> int:
        return self.rows // self.tables

    def draw_ids(self, seed: int) -> NDArray[np.int64]:
        rng = np.random.default_rng(seed)
        if self.distribution == "uniform":
            return rng.integers(self.table_rows, size=self.ids)
        if self.distribution == "equal":
            return np.full(self.ids, rng.integers(self.table_rows))
        if self.distribution == "fresh":
            # An odd factor scatters them and keeps them distinct.
            return np.arange(seed * self.ids, (seed + 1) * self.ids) * 0x2545F4914F6CDD1D
        cumulative, rows = _popularity(self.table_rows)
        # The search is several times quicker in order.
        ranks = np.searchsorted(cumulative, np.sort(rng.random(self.ids)))
        return self._spread(rng.permutation(rows[ranks]))

    def batch(self, seed: int) -> Batch:
        ids = self.draw_ids(seed)
        return Batch(ids, gradients(seed, self.ids * self.width).reshape(-1, self.width))

    def covering(self, rank: int = 0, workers: int = 1) -> Iterator[Batch]:
        """A worker's share of zero gradients for every row, to give the tables all their pages."""
        if self.distribution == "fresh":
            return
        steps = -(-self.rows // (IDS * workers))
        parts = np.array_split(np.arange(self.table_rows), steps * workers)
        zeros = np.zeros((len(parts[0]) * self.tables, self.width), np.float32)
        for part in parts[rank::workers]:
            ids = np.tile(self._spread(part), self.tables)
            yield Batch(ids, zeros[: len(ids)])

    def distinct(self) -> int:
        return sum(len(np.unique(part)) for part in np.array_split(self.draw_ids(0), self.tables))

    def volume(self) -> tuple[float, float]:
        """The bytes of a batch's ids and rows, and of its distinct ones."""
        row_bytes = 8 + 4 * self.width
        return self.ids * row_bytes, self.distinct() * row_bytes

    def _spread(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return rows << 32 if self.distribution == "strided" else rows


def standard_batch(seed: int, width: int) -> Batch:
    return Batches(width=width).batch(seed)


def warm_table(width: int) -> NDArray[np.float32]:
    """Zeros whose pages are all there. NumPy asks for huge pages, whichever side uses them."""
    return np.full((ROWS, width), 0, np.float32)
