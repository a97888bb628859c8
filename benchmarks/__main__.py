"""Times gradsum against its peers and prints a Markdown table. benchmarks/run starts it."""

import argparse
from pathlib import Path

import numpy as np
import torch

from benchmarks.allreduce import sparse_allreduce
from benchmarks.dense import add_n, broadcast, dot, mul_backward
from benchmarks.setup import Setup
from benchmarks.sparse import dedup, local_step, oneside_add

CASES = {
    case.__name__: case
    for case in (
        dedup,
        oneside_add,
        add_n,
        broadcast,
        mul_backward,
        dot,
        local_step,
        sparse_allreduce,
    )
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, got {text}")
    return int(text)


def spread(times_ms: list[float]) -> str:
    low, median, high = np.percentile(times_ms, [25, 50, 75])
    return f"{median:.2f} ({low:.2f}-{high:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--bridge", type=Path, required=True, help="the built bridge library")
    parser.add_argument("--threads", type=positive, default=1)
    parser.add_argument("--rounds", type=positive, default=31)
    parser.add_argument("--width", type=positive, default=32)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in CASES]:
        parser.error(f"expected names among {', '.join(CASES)}, got {', '.join(unknown)}")

    setup = Setup(arguments.bridge, arguments.threads, arguments.rounds, arguments.width)
    print(
        f"PyTorch {torch.__version__}, {setup.threads} thread(s), width {setup.width}; "
        f"medians and quartiles of {setup.rounds} rounds\n"
    )
    print("| Benchmark | Peer | gradsum, ms | Peer, ms | Ratio |\n|---|---|---|---|---|")
    for name in arguments.names or CASES:
        for each in CASES[name](setup):
            times = f"{spread(each.ours_ms)} | {spread(each.peer_ms)}"
            print(f"| {name} | {each.peer} | {times} | {each.ratio:.2f}x |", flush=True)


main()
