"""Times gradsum and its peers in turn on the same inputs, and compares their results."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Input = TypeVar("Input")
Results = Sequence[NDArray[Any]]

WARM_UP_ROUNDS = 5


@dataclass(frozen=True)
class Comparison:
    peer: str
    ours_ms: list[float]
    peer_ms: list[float]

    @property
    def ratio(self) -> float:
        return float(np.median(self.peer_ms) / np.median(self.ours_ms))


def require_same(ours: Results, theirs: Results, peer: str) -> None:
    """Integers are equal. Floats differ only by rounding."""
    for mine, other in zip(ours, theirs, strict=True):
        if mine.shape != other.shape:
            raise AssertionError(f"expected {peer}'s shape {other.shape}, got {mine.shape}")
        tolerance = 0 if mine.dtype == np.int64 else 1e-5 * np.abs(other).max()
        error = np.abs(mine - other).max()
        if not error <= tolerance:
            raise AssertionError(f"expected {peer}'s result within {tolerance}, got {error} off")


def compare(
    rounds: int,
    make_input: Callable[[int], Input],
    ours: Callable[[Input], Results],
    peers: Mapping[str, Callable[[Input], Results]],
) -> list[Comparison]:
    """Each round has its own seed. Its input is made again for each side, just before that side's
    turn, so that all find it equally far up the caches."""

    def timed(side: Callable[[Input], Results], seed: int, times_ms: list[float]) -> Results:
        given = make_input(seed)
        start = time.perf_counter()
        results = side(given)
        if seed > WARM_UP_ROUNDS:
            times_ms.append((time.perf_counter() - start) * 1e3)
        return results

    ours_ms: list[float] = []
    comparisons = [Comparison(name, ours_ms, []) for name in peers]
    for seed in range(1, WARM_UP_ROUNDS + rounds + 1):
        results = timed(ours, seed, ours_ms)
        for each in comparisons:
            require_same(results, timed(peers[each.peer], seed, each.peer_ms), each.peer)
        del results
    return comparisons
