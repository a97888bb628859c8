"""Click logs with a planted structure, as CSV files of ten categorical columns and a label."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int64]
Scores = NDArray[np.float64]
Shape = Callable[[np.random.Generator, int], tuple[Codes, Scores]]


def skewed(random: np.random.Generator, rows: int, values: int, power: float) -> Codes:
    chances = 1 / np.arange(1, values + 1) ** power
    return random.choice(values, rows, p=chances / chances.sum())


def columns(random: np.random.Generator, rows: int, sizes: list[int], power: float) -> Codes:
    return np.stack([skewed(random, rows, size, power) for size in sizes], 1)


def single_effects(random: np.random.Generator, codes: Codes, size: float) -> Scores:
    effects = [random.normal(0, size, each.max() + 1)[each] for each in codes.T]
    return np.asarray(np.sum(effects, 0))


def pair_effects(random: np.random.Generator, codes: Codes, rank: int, size: float) -> Scores:
    total, squares = np.zeros((len(codes), rank)), np.zeros(len(codes))
    for each in codes.T:
        factors = random.normal(0, 1, (each.max() + 1, rank))[each]
        total += factors
        squares += np.square(factors).sum(1)
    pairs: Scores = np.square(total).sum(1) - squares
    return np.asarray(size * (pairs - pairs.mean()) / pairs.std())


def additive(random: np.random.Generator, rows: int) -> tuple[Codes, Scores]:
    codes = columns(random, rows, [4, 8, 16, 30, 60, 100, 200, 500, 1000, 3000], 0.8)
    return codes, single_effects(random, codes, 0.5) - 1


def pairs(random: np.random.Generator, rows: int) -> tuple[Codes, Scores]:
    codes = columns(random, rows, [3, 5, 8, 10, 20, 30, 40, 50, 80, 100], 0.5)
    return codes, single_effects(random, codes, 0.2) + pair_effects(random, codes, 8, 3)


def wide_pairs(random: np.random.Generator, rows: int) -> tuple[Codes, Scores]:
    codes = columns(random, rows, [4, 10, 30, 100, 200, 300, 500, 1000, 2000, 5000], 0.8)
    return codes, single_effects(random, codes, 0.3) + pair_effects(random, codes, 24, 3)


def usage(random: np.random.Generator, rows: int) -> tuple[Codes, Scores]:
    """A third of the rows has an item that its user keeps using, and the rest has any item."""
    codes = columns(random, rows, [1000, 4000, 7, 7, 2, 3, 2, 9, 80, 230], 0.7)
    users, used = codes[:, 0], random.random(rows) < 1 / 3
    habits = skewed(random, 1000 * 40, 4000, 0.6).reshape(1000, 40)
    codes[used, 1] = habits[users, skewed(random, rows, 40, 1)][used]
    codes[:, 8], codes[:, 9] = users % 80, users % 230
    return codes, np.where(used, 4.0, -4.0)


def sparse(random: np.random.Generator, rows: int) -> tuple[Codes, Scores]:
    sizes = [10, 100, 1000, 10_000, 30_000, 100_000, 100_000, 300_000, 1_000_000, 1_000_000]
    codes = columns(random, rows, sizes, 0.95)
    return codes, single_effects(random, codes, 0.6) + pair_effects(random, codes, 4, 0.7) - 2


SHAPES: dict[str, Shape] = {
    shape.__name__: shape for shape in (additive, pairs, wide_pairs, usage, sparse)
}
TEST_ROWS = 50_000


def write(shape: str, rows: int, seed: int, folder: Path) -> tuple[Path, Path]:
    """Writes a training file of so many rows, and a test file."""
    random = np.random.default_rng(seed)
    codes, scores = SHAPES[shape](random, rows + TEST_ROWS)
    labels = random.random(len(scores)) < 1 / (1 + np.exp(-scores))
    table = np.column_stack([codes, labels])
    header = ",".join([*(f"c{i}" for i in range(codes.shape[1])), "label"])
    paths = folder / f"{shape}-{rows}.csv", folder / f"{shape}-{rows}-test.csv"
    for path, part in zip(paths, (table[:rows], table[rows:]), strict=True):
        np.savetxt(path, part, "v%d," * codes.shape[1] + "%d", header=header, comments="")
    return paths
