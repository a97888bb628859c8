"""Times gradsum and its peers in turn on the same inputs, and compares their results."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Input = TypeVar("Input")
Results = Sequence[NDArray[Any]]

WARM_UP_ROUNDS = 5


@dataclass(frozen=True)
class Turn:
    """What a side did in one round. One of its figures is "ms"."""

    figures: dict[str, float]
    results: Results = ()


# It is given the round's seed. gradsum's step also takes `ids` and `distribution`, as in Batches.
Side = Callable[..., Turn]
# Each figure of a side, round by round.
Series = dict[str, list[float]]


@dataclass(frozen=True)
class Comparison:
    peer: str
    ours: list[float]
    theirs: list[float]
    unit: str = "ms"
    variant: str = ""
    # The least that the work must move, by the name of a limit: "memory", "mpi" or "tcp".
    moved_bytes: dict[str, float] = field(default_factory=dict)
    note: str = ""
    # For a row whose aim follows from what was measured.
    aim: float | None = None


def require_same(ours: Results, theirs: Results, peer: str) -> None:
    """Integers are equal. Floats differ only by rounding."""
    for mine, other in zip(ours, theirs, strict=True):
        if mine.shape != other.shape:
            raise AssertionError(f"expected {peer}'s shape {other.shape}, got {mine.shape}")
        tolerance = 0 if mine.dtype == np.int64 else 1e-5 * np.abs(other).max()
        error = np.abs(mine - other).max()
        if not error <= tolerance:
            raise AssertionError(f"expected {peer}'s result within {tolerance}, got {error} off")


def require_equal(ours: Results, theirs: Results, peer: str) -> None:
    if not all(np.array_equal(mine, other) for mine, other in zip(ours, theirs, strict=True)):
        raise AssertionError(f"expected exactly the values of {peer}, got others")


def timed(make_input: Callable[[int], Input], work: Callable[[Input], Results]) -> Side:
    """The input is made just before the work, so that all sides find it equally far up the
    caches."""

    def side(seed: int) -> Turn:
        given = make_input(seed)
        start = time.perf_counter()
        results = work(given)
        return Turn({"ms": (time.perf_counter() - start) * 1e3}, results)

    return side


def take_turns(
    rounds: int,
    sides: Mapping[str, Side],
    warm_up: int = WARM_UP_ROUNDS,
    require: Callable[[Results, Results, str], None] = require_same,
) -> dict[str, Series]:
    """Each round has its own seed. All sides must have the results of the first."""
    series: dict[str, Series] = {name: {} for name in sides}
    for seed in range(1, warm_up + rounds + 1):
        expected = None
        for name, side in sides.items():
            turn = side(seed)
            if expected is None:
                expected = turn.results
            else:
                require(expected, turn.results, name)
            if seed > warm_up:
                for figure, value in turn.figures.items():
                    series[name].setdefault(figure, []).append(value)
            del turn
    return series


def compare(
    rounds: int,
    make_input: Callable[[int], Input],
    ours: Callable[[Input], Results],
    peers: Mapping[str, Callable[[Input], Results]],
) -> list[Comparison]:
    """For sides that run in this process."""
    works = {"gradsum": ours, **peers}
    series = take_turns(rounds, {name: timed(make_input, work) for name, work in works.items()})
    return [Comparison(peer, series["gradsum"]["ms"], series[peer]["ms"]) for peer in peers]


def moving(comparisons: list[Comparison], **moved_bytes: float) -> list[Comparison]:
    return [replace(each, moved_bytes=moved_bytes) for each in comparisons]


def median(values: Sequence[float]) -> float:
    return float(np.median(values))


def phases(series: Series) -> str:
    times = {each: median(series[f"{each}_ms"]) for each in ("pull", "prefetch", "push", "step")}
    return ", ".join(f"{name} {ms:.2f}" for name, ms in times.items() if ms >= 0.005) + " ms"
