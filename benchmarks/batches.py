"""The standard batch: 4096 x 26 ids, Zipf(1.05) over 4,000,000 rows, with float32 gradients."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

ROWS = 4_000_000
IDS = 4096 * 26
ZIPF_EXPONENT = 1.05


@dataclass(frozen=True)
class Batch:
    ids: NDArray[np.int64]
    gradients: NDArray[np.float32]


@cache
def _popularity() -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The cumulative probability of each rank, and the row that has that rank."""
    weights = np.cumsum(np.arange(1, ROWS + 1, dtype=np.float64) ** -ZIPF_EXPONENT)
    return weights / weights[-1], np.random.default_rng(0).permutation(ROWS)


def standard_batch(seed: int, width: int) -> Batch:
    rng = np.random.default_rng(seed)
    cumulative, rows = _popularity()
    ids = rows[np.searchsorted(cumulative, rng.random(IDS))]
    # Multiples of 2^-10 have the same sum in any order, so results can be compared closely.
    gradients = rng.integers(-512, 513, (IDS, width), dtype=np.int16).astype(np.float32)
    gradients *= 2.0**-10
    return Batch(ids, gradients)


def covering_batches(width: int) -> list[Batch]:
    """Zero gradients for every row, to give a table all its pages."""
    zeros = np.zeros((IDS, width), np.float32)
    parts = np.split(np.arange(ROWS), range(IDS, ROWS, IDS))
    return [Batch(ids, zeros[: len(ids)]) for ids in parts]


def warm_table(width: int) -> NDArray[np.float32]:
    """Zeros whose pages are all there. NumPy asks for huge pages, whichever side uses them."""
    return np.full((ROWS, width), 0, np.float32)
