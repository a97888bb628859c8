"""The benchmarks against raw transfers, and the machine's limits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.markdown import number, table
from benchmarks.setup import Setup
from benchmarks.sides import gradsum_side
from benchmarks.timing import Comparison, Series, median, phases, take_turns, timed
from benchmarks.work import DENSE_FLOATS, TRIPS, Work

LIMIT_ROUNDS = 11


def beside_echo(setup: Setup, work: Work, floats: int, trips: int) -> tuple[Series, Series]:
    """Each side checks what comes back to it."""
    echo = Work("echo", work.transport, floats=floats, trips=trips)
    with gradsum_side(setup, work) as ours, gradsum_side(setup, echo) as raw:
        series = take_turns(setup.rounds, {"gradsum": ours, "raw": raw})
    return series["gradsum"], series["raw"]


def dense(setup: Setup) -> list[Comparison]:
    comparisons = []
    for transport in setup.transports or ["mpi"]:
        ours, raw = beside_echo(setup, Work("dense", transport, setup.threads), DENSE_FLOATS, 1)
        peer = "MPI_Send" if transport == "mpi" else "A blocking socket"
        comparisons.append(
            Comparison(f"{peer}, there and back", ours["ms"], raw["ms"], note=phases(ours))
        )
    return comparisons


def latency(setup: Setup) -> list[Comparison]:
    comparisons = []
    for transport in setup.transports or ["tcp"]:
        work = Work("latency", transport, setup.threads, setup.standard)
        sides = beside_echo(setup, work, setup.width, TRIPS)
        ours, raw = ([ms * 1e3 for ms in side["ms"]] for side in sides)
        peer = "MPI_Send" if transport == "mpi" else "A blocking socket"
        comparisons.append(Comparison(f"{peer}, there and back", ours, raw, "µs"))
    return comparisons


def memory_bandwidth(threads: int) -> float:
    """The better of reading and of copying, in bytes read and written a second."""
    source, target = (np.full((threads, (64 << 20) // threads), 1, np.float32) for _ in range(2))
    with ThreadPoolExecutor(threads) as pool:

        def read(_: int) -> tuple[()]:
            list(pool.map(np.max, source))
            return ()

        def copy(_: int) -> tuple[()]:
            list(pool.map(np.copyto, target, source))
            return ()

        series = take_turns(LIMIT_ROUNDS, {"read": timed(int, read), "copy": timed(int, copy)})
    return source.nbytes * 1e3 / min(median(series["read"]["ms"]), median(series["copy"]["ms"]) / 2)


def limits(setup: Setup) -> dict[str, float]:
    """Bytes a second. Raw messages have the size of those of a standard step."""
    rates = {"memory": memory_bandwidth(setup.threads)}
    floats = int(setup.standard.volume()[1]) // 4
    for transport in ("mpi", "tcp"):
        with gradsum_side(setup, Work("echo", transport, floats=floats, trips=5)) as raw:
            ms = median(take_turns(LIMIT_ROUNDS, {"raw": raw})["raw"]["ms"])
        rates[transport] = 2 * 4 * floats * 1e3 / ms
    return rates


def show_limits(rates: dict[str, float]) -> str:
    names = {"memory": "Memory", "mpi": "MPI_Send, in shared memory", "tcp": "TCP, on loopback"}
    return table(("Limit", "GB/s"), ((names[key], number(rates[key] / 1e9)) for key in rates))
