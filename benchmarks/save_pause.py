"""Times the standard step during save_async, and how soon an increment reaches a reader."""

import argparse
import itertools
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

import gradsum as gs
from benchmarks.batches import LR, Batches
from benchmarks.process import read_line
from benchmarks.timing import require_equal

# So many that no batch comes twice during a save, which would spare it the copies of old rows.
BATCHES = 1500
INCREMENTS = 100


@contextmanager
def server(program: Path, *flags: object) -> Iterator[str]:
    command = [str(word) for word in (program, "--threads", 1, *flags)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            yield read_line(process).split()[-1]
        finally:
            process.kill()


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Training:
    def __init__(self, worker: gs.Worker, batches: Batches, ids: list[np.ndarray]) -> None:
        self.worker = worker
        self.table = worker.table("t", batches.width, batches.rows, gs.Adagrad(LR))
        for batch in batches.covering():
            self.table.push(batch.ids, batch.gradients)
            worker.step()
        self._ids, self._gradients = itertools.cycle(ids), batches.batch(0).gradients

    def step(self) -> None:
        lookup = self.table.lookup(next(self._ids))
        self.table.pull(lookup)
        self.table.push(lookup, self._gradients)
        self.worker.step()


def measure_pause(training: Training, folder: str, probe: np.ndarray) -> list[float]:
    """In seconds: a blocking save, one in the background, the longest step during that with the
    call itself added to the first, and the mean step before and during it."""
    worker = training.worker
    blocking = seconds_of(lambda: worker.save(folder, keep=1))
    before = [seconds_of(training.step) for _ in range(200)]
    expected = training.table.pull(probe)
    start = time.perf_counter()
    saving = worker.save_async(folder, keep=1)
    training.step()
    during = [time.perf_counter() - start]
    while not saving.done():
        during.append(seconds_of(training.step))
    saving.get()
    background = time.perf_counter() - start
    require_equal([gs.open(folder).tables["t"].pull(probe)], [expected], "the saved step")
    return [blocking, background, max(during), float(np.mean(before)), float(np.mean(during))]


def measure_feed(training: Training, folder: str, program: Path) -> list[float]:
    """Seconds from each save_async of ten steps' changes until a reader has its step."""
    worker = training.worker
    worker.save(folder, keep=1)
    delays = []
    with server(program, "--serve", folder) as address:
        reader = gs.attach(address)
        for _ in range(INCREMENTS):
            for _ in range(10):
                training.step()
            start = time.perf_counter()
            worker.save_async(folder, incremental=True)
            while reader.refresh() < worker.steps():
                time.sleep(0.005)
            delays.append(time.perf_counter() - start)
    return delays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--server", type=Path, default=Path("build/bin/gradsum-server"))
    options = parser.parse_args()
    batches = Batches(rows=options.rows)
    ids = [batches.draw_ids(seed).astype(np.int32) for seed in range(BATCHES)]
    print(
        "| Server | Blocking save, s | In the background, s | Longest step, ms "
        "| Of a blocking save | Step before, ms | During, ms | Ratio |\n"
        "|---|---|---|---|---|---|---|---|"
    )
    for is_embedded in (False, True):
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            if is_embedded:
                worker = stack.enter_context(gs.local(threads=1))
            else:
                address = stack.enter_context(server(options.server, "--checkpoint", folder))
                worker = stack.enter_context(gs.connect(address, threads=1))
            training = Training(worker, batches, ids)
            rounds = [measure_pause(training, folder, ids[0]) for _ in range(options.rounds)]
            blocking, background, _, before, during = np.median(rounds, axis=0)
            longest = max(each[2] for each in rounds)
            print(
                f"| {'Embedded' if is_embedded else '`gradsum-server`'} | {blocking:.1f} "
                f"| {background:.1f} | {1e3 * longest:.0f} | 1/{blocking / longest:.0f} "
                f"| {1e3 * before:.1f} | {1e3 * during:.1f} | {during / before:.2f}x |",
                flush=True,
            )
            if is_embedded:
                delays = np.array(measure_feed(training, folder, options.server))
                print(
                    f"\nOf {INCREMENTS} increments, the median reached a reader in "
                    f"{np.median(delays):.2f} s, and the slowest in {delays.max():.2f} s. "
                    f"{(delays > 1).sum()} took over a second."
                )


if __name__ == "__main__":
    main()
