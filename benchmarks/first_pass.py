"""gradsum-train from start to exit, for one epoch on a million rows in Criteo's format."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.setup import Setup
from benchmarks.timing import Comparison, Side, Turn, median, take_turns

ROWS = 1_000_000
INTEGERS = 13
# How many values each categorical column of the Display Advertising Challenge has.
CATEGORIES = (
    *(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194),
    *(27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572),
)
SETTINGS = ("--epochs=1", "--validation=0", "--dim=8", "--lr=0.03", "--l2=0.001", "--json")
ROUNDS_MAX = 11
MPIRUN = Path(__file__).parent.parent / "scripts" / "mpirun-local"


def planted_rows() -> list[tuple[str, ...]]:
    """Counts with gaps, hashes drawn from a power law, and labels that depend on both."""
    random = np.random.default_rng(0)
    scores, columns = np.zeros(ROWS), []
    for i in range(INTEGERS):
        counts = np.exp(random.normal(1 + i % 5, 1.5, ROWS)).astype(np.int64)
        scores += 0.1 * (-1) ** i * np.log1p(counts)
        columns.append(np.where(random.random(ROWS) < 0.2, "", counts.astype(str)).tolist())
    for i, values in enumerate(CATEGORIES):
        ranks = (1 - random.random(ROWS) * (1 - (values + 1.0) ** -0.15)) ** (-1 / 0.15)
        hashes = (ranks.astype(np.uint64) + i * 1000003) * np.uint64(0x9E3779B97F4A7C15) >> 32
        scores += 0.8 * (hashes % 1000) / 1000
        columns.append([f"{each:08x}" for each in hashes.tolist()])
    labels = random.random(ROWS) < 1 / (1 + np.exp(1.2 + scores.mean() - scores))
    return list(zip(labels.astype(int).astype(str).tolist(), *columns, strict=True))


def for_vowpal_wabbit(row: tuple[str, ...]) -> str:
    counts = enumerate(row[1 : INTEGERS + 1])
    numbers = " ".join(f"{i}:{np.log1p(int(count)):.3g}" for i, count in counts if count)
    return f"{2 * int(row[0]) - 1} |i {numbers} |c {' '.join(row[INTEGERS + 1 :])}\n"


def side(*command: object) -> Side:
    def turn(_seed: int) -> Turn:
        start = time.perf_counter()
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
        seconds = time.perf_counter() - start
        loss = re.search(r'(?:average loss = |"train_loss":)([\d.]+)', done.stdout + done.stderr)
        if loss is None:
            raise AssertionError(f"expected a loss, got {done.stdout}{done.stderr}")
        return Turn({"s": seconds, "loss": float(loss[1])})

    return turn


def write_rows(path: Path, rows: Sequence[tuple[str, ...]]) -> Path:
    path.write_text("".join("\t".join(row) + "\n" for row in rows))
    return path


def first_pass(setup: Setup) -> list[Comparison]:
    """The one-process sides take all the machine's cores, as they do by default."""
    program = setup.build / "bin" / "gradsum-train"
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), planted_rows()
        whole = (program, *SETTINGS, "--train", write_rows(folder / "rows.tsv", rows))
        half = (program, *SETTINGS, "--train", write_rows(folder / "half.tsv", rows[::2]))
        (text := folder / "rows.vw").write_text("".join(map(for_vowpal_wabbit, rows)))
        del rows
        wabbit = (sys.executable, "-m", "vowpalwabbit", "--loss_function=logistic", "-b22")
        # Without its launcher's variables, a rank works alone.
        alone = ("env", "-i", f"LD_LIBRARY_PATH={os.environ.get('LD_LIBRARY_PATH', '')}")
        sides = {
            "gradsum": side(*whole),
            "peer": side(*wabbit, "--data", text),
            "one": side(*whole, "--threads=1"),
            "two": side(MPIRUN, "-np", 2, *whole, "--threads=1"),
            "halves": side(MPIRUN, "-np", 2, *alone, *half, "--threads=1", "--batch=512"),
        }
        series = take_turns(min(setup.rounds, ROUNDS_MAX), sides, warm_up=1)
    own, peer, one, two = (median(series[each]["loss"]) for each in list(sides)[:4])
    if not (own <= peer + 0.005 and own == one and abs(two - one) < 1e-4):
        raise AssertionError(f"expected a loss of at most {peer}, got {own}, {one} and {two}")
    seconds = {name: each["s"] for name, each in series.items()}
    limit = median(seconds["one"]) / median(seconds["halves"])
    return [
        Comparison(
            "Vowpal Wabbit",
            seconds["gradsum"],
            seconds["peer"],
            "s",
            note=f"log loss {own:.4f} against {peer:.4f}, each row's taken before it is learnt",
        ),
        Comparison(
            "One rank of one thread",
            seconds["two"],
            seconds["one"],
            "s",
            "2 ranks",
            note=f"two unconnected ranks with half of the rows each reach {limit:.2f}x",
        ),
    ]
