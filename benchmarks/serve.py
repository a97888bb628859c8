"""Times pulls from gs.open beside NumPy's take on the same rows in memory."""

import argparse
import tempfile
import time

import numpy as np

import gradsum as gs
from benchmarks.timing import WARM_UP_ROUNDS, require_equal

BATCH_IDS = 1000
BATCHES_IN_TURN = 200
# Odd, so that the ids of a table without a height are distinct and spread over all 64 bits.
SPREAD = np.int64(0x1E3779B97F4A7C15)


def measure(rows: np.ndarray, is_hashed: bool, folder: str, rounds: int) -> str:
    """A line of the table."""
    factor = SPREAD if is_hashed else np.int64(1)
    random = np.random.default_rng(0)
    with gs.local() as worker:
        table = worker.table("t", rows.shape[1], None if is_hashed else len(rows))
        for places in np.array_split(random.permutation(len(rows)), 100):
            table.assign(places * factor, rows[places])
        worker.save(folder)
    del table, worker
    start = time.perf_counter()
    saved = gs.open(folder).tables["t"]
    opening = time.perf_counter() - start
    for _ in saved.scan():
        pass
    sides = (saved.pull, lambda places: rows.take(places, axis=0))
    times = np.zeros((WARM_UP_ROUNDS + rounds, 2))
    for turn in times:
        places = random.integers(len(rows), size=(BATCHES_IN_TURN, BATCH_IDS))
        for side, batches in enumerate((places * factor, places)):
            start = time.perf_counter()
            for batch in batches:
                sides[side](batch)
            turn[side] = (time.perf_counter() - start) / BATCHES_IN_TURN
        require_equal([saved.pull(places[0] * factor)], [rows[places[0]]], "NumPy")
    ours, theirs = np.median(times[WARM_UP_ROUNDS:], axis=0) * 1e6
    kind = "Any id" if is_hashed else "With `rows`"
    return f"| {kind} | {opening:.1f} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    rows = np.random.default_rng(1).random((options.rows, options.width), np.float32)
    print(
        "| Table | Opening, s | gradsum, µs | NumPy, µs | gradsum's time |\n|---|---|---|---|---|"
    )
    for is_hashed in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            print(measure(rows, is_hashed, folder, options.rounds), flush=True)


if __name__ == "__main__":
    main()
