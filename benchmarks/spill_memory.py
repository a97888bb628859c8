"""Trains, saves and loads a table of 10 GB on a server with 1 GiB, and checks its rows."""

import argparse
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gradsum as gs
from benchmarks.batches import LR, Batches
from benchmarks.process import read_line
from benchmarks.timing import require_equal


class Stages:
    """A server that spills, whose peak memory is printed after each stage of a job."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.address = read_line(process).split()[-1]
        self._process = Path(f"/proc/{process.pid}")

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        seconds = time.perf_counter() - start
        peak_kib = int(re.findall(r"VmHWM:\s*(\d+)", (self._process / "status").read_text())[0])
        files = (self._process / "fd").iterdir()
        spilled = sum(each.stat().st_size for each in files if ".spill" in each.resolve().name)
        print(f"| {name} | {seconds:.0f} | {peak_kib >> 10} | {spilled / 1e9:.1f} |", flush=True)


def require_same_rows(ours: gs.Table, theirs: gs.Table) -> None:
    rows = 0
    for ids, values in ours.scan():
        require_equal([values], [theirs.pull(ids)], "the table in memory")
        rows += len(ids)
    if rows != sum(len(ids) for ids, _ in theirs.scan()):
        raise AssertionError(f"expected the rows of the table in memory, got {rows}")


def measure(server: Stages, batches: Batches, steps: int) -> None:
    with gs.connect(server.address, threads=1) as worker, gs.local(threads=1) as twin:
        rows = None if batches.hashed else batches.rows
        ours, theirs = (e.table("t", batches.width, rows, gs.Adagrad(LR)) for e in (worker, twin))

        def train(seed: int) -> None:
            batch = batches.batch(seed)
            require_equal([ours.pull(batch.ids)], [theirs.pull(batch.ids)], "the table in memory")
            for table, owner in ((ours, worker), (theirs, twin)):
                table.push(batch.ids, batch.gradients)
                owner.step()

        with server.stage("Making every row"):
            for batch in batches.covering():
                for table, owner in ((ours, worker), (theirs, twin)):
                    table.push(batch.ids, batch.gradients)
                    owner.step()
        with server.stage(f"{steps} steps"):
            for seed in range(steps):
                train(seed)
        with server.stage("A full save in the background, during more steps"):
            saving = worker.save_async("run")
            while not saving.done():
                train(worker.steps())
            saving.get()
        with server.stage("An incremental save"):
            worker.save("run", incremental=True)
        with server.stage("A load"):
            worker.load("run")
        with server.stage("20 steps"):
            for _ in range(20):
                train(worker.steps())
        with server.stage("A scan that compares every row"):
            require_same_rows(ours, theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="with 40 GB free; by default the temporary one")
    parser.add_argument("--server", type=Path, default=Path("build/bin/gradsum-server"))
    parser.add_argument("--memory", default="1GiB")
    parser.add_argument("--rows", type=int, default=40_000_000)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--hashed", action="store_true", help="a table without a height")
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    print("| Stage | Seconds | Peak memory so far, MiB | Spill file, GB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        flags = ["--spill", folder, "--memory-bytes-max", options.memory, "--checkpoint", folder]
        command = [options.server, "--threads", "1", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                batches = Batches(options.width, rows=options.rows, hashed=options.hashed)
                measure(Stages(process), batches, options.steps)
            finally:
                process.kill()


if __name__ == "__main__":
    main()
