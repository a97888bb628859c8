"""The standard step with more workers and servers, and with a model's time to hide it in."""

import os
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.batches import IDS
from benchmarks.costs import alone
from benchmarks.markdown import number, quartiles, table
from benchmarks.setup import Setup
from benchmarks.sides import gradsum_side
from benchmarks.sweeps import Records, in_turn
from benchmarks.timing import Comparison, Series, median, phases, take_turns
from benchmarks.work import Work

MODEL_MS = 10.0


def two_workers(setup: Setup) -> list[Comparison]:
    work = Work("step", "mpi", setup.threads, setup.standard, workers=2, servers=0)
    apart = Work("step", "local", setup.threads, setup.standard, copies=2)
    with gradsum_side(setup, work) as ranks, gradsum_side(setup, apart) as jobs:
        ours, theirs = take_turns(setup.rounds, {"ranks": ranks, "jobs": jobs}).values()
    return [Comparison("Two unconnected jobs", ours["ms"], theirs["ms"], note=phases(ours))]


def blocked(setup: Setup) -> Records:
    records: Records = []
    for transport in setup.transports or ["mpi", "tcp"]:
        work = Work("step", transport, setup.threads, setup.standard, sleep_ms=MODEL_MS)
        with (
            gradsum_side(setup, work) as plain,
            gradsum_side(setup, replace(work, ahead=True)) as ahead,
        ):
            both = in_turn(setup, plain, ahead)
        records += [
            {"transport": transport, "ahead": looks_ahead, "series": series}
            for looks_ahead, series in zip((False, True), both, strict=True)
        ]
    return records


def show_blocked(records: Records) -> str:
    def cells(transport: str, ahead: bool, series: Series) -> list[str]:
        server = {"mpi": "Under mpirun", "tcp": "gradsum-server"}.get(transport, "Embedded")
        return [server, "yes" if ahead else "no", quartiles(series["ms"]), phases(series)]

    header = ("Server", "With prefetch", "Blocked in a step, ms", "Phases")
    return table(header, (cells(**each) for each in records))


def layouts(cores: int) -> Iterator[tuple[int, int]]:
    """Workers and servers that have a core each. With no servers, each worker holds a shard."""
    counts = [1 << power for power in range(cores.bit_length())]
    for workers in counts:
        for servers in (0, *counts):
            if workers + servers <= cores and servers <= workers:
                yield workers, servers


def scaling(setup: Setup) -> Records:
    records: Records = []
    for workers, servers in layouts(len(os.sched_getaffinity(0)) // setup.threads):
        work = Work("step", "mpi", setup.threads, setup.standard, workers=workers, servers=servers)
        records.append({"workers": workers, "servers": servers, "ms": alone(setup, work)["ms"]})
    return records


def show_scaling(records: Records) -> str:
    def cells(workers: int, servers: int, ms: list[float]) -> list[str]:
        speed = number(workers * IDS / median(ms) / 1e3)
        gain = number(workers * median(records[0]["ms"]) / median(ms))
        return [str(workers), str(servers or "in the workers"), quartiles(ms), speed, f"{gain}x"]

    header = ("Workers", "Servers", "A step, ms", "Million ids a second", "Over one process")
    return table(header, (cells(**each) for each in records))
