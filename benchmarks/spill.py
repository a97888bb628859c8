"""Times the standard step with a disk tier, beside RocksDB, the table in memory and the disk."""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import gradsum as gs
from benchmarks.batches import LR, Batch, Batches
from benchmarks.bridge import Bridge, Handle
from benchmarks.timing import Results, Series, median, require_equal, take_turns, timed

Step = Callable[[Batch], Results]


def table_bytes(batches: Batches) -> int:
    return batches.rows * batches.width * 2 * 4


class Training:
    """A table with all its rows, on an embedded server."""

    def __init__(self, worker: gs.Worker, batches: Batches) -> None:
        self.worker = worker
        self.table = worker.table("t", batches.width, batches.rows, gs.Adagrad(LR), gs.Zeros())
        for batch in batches.covering():
            self.step(batch)

    def step(self, batch: Batch) -> Results:
        lookup = self.table.lookup(batch.ids)
        rows = self.table.pull(lookup)
        self.table.push(lookup, batch.gradients)
        self.worker.step()
        return [rows]

    def disk(self) -> np.ndarray:
        """Hits, misses, bytes read and bytes written."""
        disk = self.worker.counters().shards[0].tables["t"].disk
        return np.array([disk.hits, disk.misses, disk.read_bytes, disk.written_bytes])


@contextmanager
def training(batches: Batches, folder: str, times: float | None) -> Iterator[Training]:
    """With a table of so many `times` its memory, or with no disk tier."""
    limit = None if times is None else int(table_bytes(batches) / times)
    with gs.local(threads=1, spill=folder if limit else None, memory_bytes_max=limit) as worker:
        yield Training(worker, batches)


def in_turn(
    rounds: int, warm_up: int, batch_of: Callable[[int], Batch], **steps: Step
) -> dict[str, Series]:
    return take_turns(
        rounds, {name: timed(batch_of, step) for name, step in steps.items()}, warm_up
    )


def mean(series: Series) -> float:
    """Not the median, which would leave out the steps that evict, clean or compact."""
    return float(np.mean(series["ms"]))


def measure_disk(options: argparse.Namespace, folder: str) -> None:
    def fio(mode: str, block: str, depth: int) -> dict[str, float]:
        flags = f"--rw={mode} --bs={block} --iodepth={depth} --size=4G --runtime=5 --time_based"
        fixed = "--name=disk --ioengine=io_uring --direct=1 --output-format=json"
        report = subprocess.check_output(["fio", *f"{fixed} {flags}".split()], cwd=folder)
        figures: dict[str, float] = json.loads(report)["jobs"][0][mode.removeprefix("rand")]
        return figures

    written, read = fio("write", "1M", 1)["bw_bytes"], fio("randread", "4k", 256)["iops"]
    print(f"fio writes {written / 1e9:.1f} GB/s, and makes {read:,.0f} scattered reads a second.")


def measure_sizes(options: argparse.Namespace, folder: str) -> None:
    print(
        "| Width | Table over memory | Step, ms | In memory, ms | Hit rate | Rows read a step "
        "| MB read | MB written |\n|---|---|---|---|---|---|---|---|"
    )
    for width, times in ((32, 2), (32, 10), (128, 2), (128, 10), (128, 30)):
        batches = Batches(width=width)
        with training(batches, folder, times) as ours, training(batches, folder, None) as near:
            for seed in range(options.warm_up):
                batch = batches.batch(10_000 + seed)
                require_equal(ours.step(batch), near.step(batch), "the table in memory")
            before = ours.disk()
            series = in_turn(options.rounds, 0, batches.batch, ours=ours.step, near=near.step)
            hits, misses, read, written = (ours.disk() - before) / options.rounds
        print(
            f"| {width} | {times}x | {mean(series['ours']):.0f} | {mean(series['near']):.1f} "
            f"| {hits / (hits + misses):.0%} | {misses:,.0f} | {read / 1e6:.0f} "
            f"| {written / 1e6:.1f} |",
            flush=True,
        )


def measure_hot(options: argparse.Namespace, folder: str) -> None:
    batches = Batches()
    print("| Rows in use | Step, ms | No disk tier, ms | Ratio |\n|---|---|---|---|")
    for name, times, batch_of in (
        ("Two batches in turn, of a table 10 times memory", 10, lambda n: batches.batch(n % 2)),
        ("All, of a table that fits", 0.5, batches.batch),
    ):
        with training(batches, folder, times) as ours, training(batches, folder, None) as near:
            series = in_turn(options.rounds, 20, batch_of, ours=ours.step, near=near.step)
        spilled, plain = median(series["ours"]["ms"]), median(series["near"]["ms"])
        print(f"| {name} | {spilled:.2f} | {plain:.2f} | {spilled / plain:.2f}x |", flush=True)


def measure_rocksdb(options: argparse.Namespace, folder: str) -> None:
    build = ["cmake", "--build", options.build, "--target", "gradsum_rocksdb"]
    subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
    bridge = Bridge(options.build / "benchmarks/libgradsum_rocksdb.so")
    batches = Batches()

    def compare(table: Handle) -> dict[str, Series]:
        pulled = np.empty((batches.ids, batches.width), np.float32)

        def step(batch: Batch) -> Results:
            bridge.call("step_rocksdb", table, batch.ids, batch.gradients, LR, pulled)
            return [pulled]

        for batch in batches.covering():
            step(batch)
        bridge.call("compact_rocksdb", table)
        with training(batches, folder, 10) as ours:
            return in_turn(
                options.rounds, options.warm_up, batches.batch, ours=ours.step, rocksdb=step
            )

    settings = (table_bytes(batches) // 10 >> 10, options.memtable_share, options.rocksdb_threads)
    series = bridge.within("with_rocksdb", f"{folder}/rocksdb".encode(), *settings, body=compare)
    ours, theirs = mean(series["ours"]), mean(series["rocksdb"])
    print(f"A step takes {ours:.0f} ms, and {theirs:.0f} ms with RocksDB: {theirs / ours:.1f}x.")


def main() -> None:
    measures = {
        "disk": measure_disk,
        "sizes": measure_sizes,
        "hot": measure_hot,
        "rocksdb": measure_rocksdb,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=measures)
    parser.add_argument("--folder", help="on the disk to measure; by default the temporary one")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--warm-up", type=int, default=150)
    parser.add_argument("--memtable-share", type=float, default=0.3)
    parser.add_argument("--rocksdb-threads", type=int, default=128)
    options = parser.parse_args()
    for name in [options.only] if options.only else measures:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            measures[name](options, folder)


if __name__ == "__main__":
    main()
