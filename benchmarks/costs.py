"""What a step costs the server and the heap, and an estimate of a large job from that."""

from dataclasses import replace
from typing import Any

from benchmarks.batches import Batches
from benchmarks.markdown import number, quartiles, table
from benchmarks.setup import Setup
from benchmarks.sides import gradsum_side
from benchmarks.sweeps import FILLED_ROWS, Records, fill_hash_table, in_turn
from benchmarks.timing import Comparison, Series, median
from benchmarks.work import TRIPS, Work

# The job that is estimated.
WORKERS = 256
SERVERS = 64
LINK_GBIT = 25
# Its servers' costs are fitted with so many workers, whose batches overlap as its own do.
FITTED_WORKERS = 8


def alone(setup: Setup, work: Work) -> Series:
    with gradsum_side(setup, work) as side:
        return in_turn(setup, side)[0]


def memory(setup: Setup) -> list[Comparison]:
    peak = fill_hash_table(setup)["server_peak_bytes"][-1]
    row_bytes = 8 + 2 * 4 * setup.width
    # A server that kept less would have lost rows.
    if peak < FILLED_ROWS * row_bytes:
        raise AssertionError(f"expected {FILLED_ROWS} rows of {row_bytes} bytes, got {peak} bytes")
    return [Comparison("An id, a row and its state", [peak / FILLED_ROWS], [row_bytes], "bytes")]


def workers(setup: Setup) -> Records:
    counts = (2, 4, 8, 16)
    return [
        {"workers": count, "series": alone(setup, Work("step", "tcp", workers=count))}
        for count in counts
    ]


def show_workers(records: Records) -> str:
    def cells(workers: int, series: Series) -> list[str]:
        ms = series["server_ms"]
        return [str(workers), quartiles(ms), number(median(ms) / workers)]

    header = ("Workers", "Server's processor time for a step, ms", "For each worker, ms")
    return table(header, (cells(**each) for each in records))


def allocations(setup: Setup) -> Records:
    # A low table is quick to fill.
    batches = replace(setup.batches, rows=min(setup.batches.rows, 400_000))
    works = (
        Work("step", transport, setup.threads, batches, count_allocations=True)
        for transport in setup.transports or ["local", "mpi", "tcp"]
    )
    return [{"transport": work.transport, "series": alone(setup, work)} for work in works]


def show_allocations(records: Records) -> str:
    def cells(transport: str, series: Series) -> list[str]:
        process = {"local": "Worker and embedded server"}.get(transport)
        counts = (series["allocations"], series["allocated_bytes"])
        figures = (f"{pick(each):,.0f}" for each in counts for pick in (median, max))
        return [process or f"Worker, over {transport.upper()}", *figures]

    header = ("Process", "Allocations in a step", "At most", "Their bytes", "At most")
    return table(header, (cells(**each) for each in records))


def step_bytes(width: int, rows: float) -> float:
    """An id and a row for the pull, and a row for the push."""
    return rows * (8 + 2 * 4 * width)


def costs(setup: Setup) -> dict[str, Any]:
    """Fits the server's processor time to messages, rows and bytes. A one-row pull is two messages
    and little else, and two widths tell bytes from rows."""
    single = Work("step", "tcp", shared_memory=False)
    several = replace(single, workers=FITTED_WORKERS)
    widths = (8, 64)
    narrow_ns, wide_ns, standard_ns = (
        median(alone(setup, replace(several, batches=Batches(width=width)))["server_ms"])
        * (1e6 / FITTED_WORKERS)
        for width in (*widths, Batches().width)
    )
    pulls_ns = median(alone(setup, replace(single, kind="latency"))["server_ms"]) * 1e6
    rows = Batches().distinct()
    narrow_bytes, wide_bytes = (step_bytes(width, rows) for width in widths)
    message_ns = pulls_ns / (2 * TRIPS)
    byte_ns = (wide_ns - narrow_ns) / (wide_bytes - narrow_bytes)
    return {
        "rows": rows,
        "message_ns": message_ns,
        "byte_ns": byte_ns,
        "row_ns": (narrow_ns - 4 * message_ns - narrow_bytes * byte_ns) / rows,
        "server_ms": standard_ns / 1e6,
        "worker_ms": median(alone(setup, single)["worker_ms"]),
    }


def show_costs(cost: dict[str, Any]) -> str:
    def server_ms(workers: int, servers: int) -> tuple[float, float, float]:
        rows = cost["rows"] * workers / servers
        on_bytes = step_bytes(Batches().width, rows) * cost["byte_ns"]
        return rows * cost["row_ns"] / 1e6, on_bytes / 1e6, 4 * workers * cost["message_ns"] / 1e6

    def link_ms(rows: float) -> float:
        return step_bytes(Batches().width, rows) * 8 / (LINK_GBIT * 1e6)

    on_rows, on_bytes, on_messages = server_ms(WORKERS, SERVERS)
    # A worker's messages are taken to cost what a server's do.
    worker_ms = cost["worker_ms"] + 4 * (SERVERS - 1) * cost["message_ns"] / 1e6
    parts = {
        "a server's processor": on_rows + on_bytes + on_messages,
        "a server's link": link_ms(cost["rows"] * WORKERS / SERVERS),
        "a worker's processor": worker_ms,
        "a worker's link": link_ms(cost["rows"]),
    }
    first = max(parts, key=parts.__getitem__)
    rows = ((name.capitalize(), number(ms)) for name, ms in parts.items())
    return f"""\
Measured, a server's processor spends {number(cost["row_ns"])} ns on a row, \
{number(cost["byte_ns"])} ns on a byte and {number(cost["message_ns"] / 1e3)} µs on a message.
At the standard width, which is not part of the fit, that gives \
{number(sum(server_ms(1, 1)))} ms for each worker; it took {number(cost["server_ms"])} ms.

**An estimate**, for {WORKERS} workers and {SERVERS} servers on links of {LINK_GBIT} Gbit/s:

{table(("Resource", "Busy in a step, ms"), rows)}

The first limit is {first}. A server's time is {number(on_rows)} ms on rows, \
{number(on_bytes)} ms on bytes and {number(on_messages)} ms on messages.
A step would take from {number(parts[first])} ms, if all four overlap, to \
{number(sum(parts.values()))} ms, if none do."""
