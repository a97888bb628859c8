"""Times gradsum against its peers, and writes JSON, Markdown and a chart."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks import report
from benchmarks.batches import DISTRIBUTIONS, Batches
from benchmarks.catalog import FULL_RUN, MODULES, ROWS, function_of
from benchmarks.setup import Setup


def positive(text: str) -> int:
    if not 1 <= int(text) < 1 << 31:
        raise argparse.ArgumentTypeError(f"expected 1 to 2^31 - 1, got {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    add, standard = parser.add_argument, Batches()
    add("names", nargs="*", metavar="NAME", default=FULL_RUN)
    add("--build", type=Path, required=True)
    add("--out", type=Path)
    add("--publish", type=Path, nargs="+")
    add("--criteo", type=Path)
    add("--transport", action="append", default=[], choices=("local", "mpi", "tcp"))
    add("--distribution", default=standard.distribution, choices=DISTRIBUTIONS)
    add("--hash", action="store_true")
    for name, default in (("threads", 1), ("rounds", 31), ("workers", 1)):
        add(f"--{name}", type=positive, default=default)
    for name in ("width", "ids", "rows", "tables"):
        add(f"--{name}", type=positive, default=getattr(standard, name))
    given = parser.parse_args()

    if unknown := [name for name in given.names if name not in MODULES]:
        parser.error(f"expected names among {', '.join(MODULES)}, got {', '.join(unknown)}")
    if given.distribution in ("strided", "fresh") and not given.hash:
        parser.error(f"--distribution {given.distribution} needs --hash")
    if given.tables > min(given.ids, given.rows):
        parser.error("--tables may not be above --ids or --rows")
    if given.workers > 1 and (not given.transport or "local" in given.transport):
        parser.error("--workers needs --transport mpi or tcp")
    if "local" in given.transport and {"remote_step", "dense", "latency"} & set(given.names):
        parser.error("remote_step, dense and latency need --transport mpi or tcp")
    if given.criteo is None and (data := os.environ.get("GRADSUM_DATA_DIR")):
        given.criteo = Path(data, "criteo")
    if "train" in given.names and given.criteo:
        for path in (given.criteo / "train.tsv", given.criteo / "test.tsv"):
            if not path.is_file():
                parser.error(f"train needs the file {path}")
    return given


def build(setup: Setup, names: list[str]) -> None:
    targets = ["gradsum_bridge", "gradsum_heap_counter"]
    if (
        not setup.transports
        or "tcp" in setup.transports
        or {*names} & {"torch_collection", "replicas", "memory", "workers", "costs"}
    ):
        targets.append("gradsum-server")
    if any(MODULES[name] == "layers" for name in names):
        targets.append("gradsum_python")
    if {*names} & {"train", "first_pass"}:
        targets.append("gradsum-train")
    command = ["cmake", "--build", str(setup.build), "--parallel", str(os.cpu_count())]
    subprocess.run([*command, "--target", *targets], check=True, stdout=sys.stderr)


def describe(setup: Setup) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    peers = []
    for package in (
        "torch",
        "fbgemm-gpu-cpu",
        "paddlepaddle",
        "torchrec",
        "torch-rechub",
        "vowpalwabbit",
    ):
        with suppress(PackageNotFoundError):
            peers.append(f"{package} {version(package)}")
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, {system}.\n"
        f"{', '.join(peers)}. Threads a process: {setup.threads}. Width: {setup.width}. "
        f"Rounds: {setup.rounds}."
    )


def main() -> None:
    given = parse_arguments()
    if given.publish:
        runs = (json.loads(path.read_text()) for path in given.publish)
        report.publish({name: results for run in runs for name, results in run.items()})
        return
    sizes = (given.width, given.ids, given.rows, given.tables)
    setup = Setup(
        given.build,
        given.threads,
        given.rounds,
        Batches(*sizes, given.hash, given.distribution),
        given.transport,
        given.workers,
        given.criteo,
        os.environ.get("MXNET_PYTHON"),
    )
    build(setup, given.names)
    folder = given.out or setup.build / "results"
    run: report.Run = {"machine": describe(setup)}
    for name in given.names:
        start = time.monotonic()
        results = function_of(name)(setup)
        run[name] = [asdict(each) for each in results] if name in ROWS else results
        # After each, so that an error loses nothing that was measured.
        text = report.write(run, folder)
        print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    print(f"{text}\nWritten to {folder}")


main()
