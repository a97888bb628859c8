"""gradsum's step alone: away from the standard batch, and as the work grows."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import Any

from benchmarks.batches import IDS, ROWS, Batches
from benchmarks.markdown import number, quartiles, spread, table
from benchmarks.setup import Setup
from benchmarks.sides import gradsum_side
from benchmarks.targets import ratio_with_spread
from benchmarks.timing import Series, Side, median, phases, take_turns
from benchmarks.work import Work

Records = list[dict[str, Any]]

ROUNDS_MAX = 11
WARM_UP = 3
FILLED_ROWS = 10_000_000

VARIANTS = {
    **{f"width {width}": Batches(width=width) for width in (1, 8, 17, 64, 128)},
    **{f"{ids:,} ids": Batches(ids=ids) for ids in (100, 1000, 10_000, 500_000, 2_000_000)},
    "uniform ids": Batches(distribution="uniform"),
    "all ids equal": Batches(distribution="equal"),
    "hash table": Batches(hashed=True),
    "hash table, uniform ids": Batches(hashed=True, distribution="uniform"),
    "hash table, multiples of 2^32": Batches(hashed=True, distribution="strided"),
    "26 tables": Batches(tables=26),
    "26 hash tables": Batches(tables=26, hashed=True),
}


def in_turn(setup: Setup, *sides: Side) -> list[Series]:
    named = {str(place): side for place, side in enumerate(sides)}
    return list(take_turns(min(setup.rounds, ROUNDS_MAX), named, WARM_UP).values())


def standard_work(setup: Setup) -> Work:
    return Work("step", (setup.transports or ["mpi"])[0], setup.threads)


def tables_of(work: Work) -> Work:
    """Filling tables takes seconds, so works that can use the same ones share a job."""
    distribution = "strided" if work.batches.distribution == "strided" else "zipf"
    return resized(work, ids=IDS, distribution=distribution)


def resized(work: Work, **changes: Any) -> Work:
    return replace(work, batches=replace(work.batches, **changes))


def drawing(job: Side, work: Work) -> Side:
    return partial(job, ids=work.batches.ids, distribution=work.batches.distribution)


def step(setup: Setup) -> Records:
    """The step that the options describe, for profiling."""
    records = []
    for transport in setup.transports or ["local", "mpi", "tcp"]:
        work = Work("step", transport, setup.threads, setup.batches, workers=setup.workers)
        with gradsum_side(setup, work) as side:
            series = take_turns(setup.rounds, {"gradsum": side})["gradsum"]
        records.append({"transport": transport, "ids": setup.batches.ids, "series": series})
    return records


def show_step(records: Records) -> str:
    def cells(transport: str, ids: int, series: Series) -> list[str]:
        server = quartiles(series["server_ms"]) if "server_ms" in series else ""
        per_id = number(median(series["ms"]) * 1e6 / ids)
        return [transport, quartiles(series["ms"]), per_id, phases(series), server]

    header = ("Transport", "ms", "ns an id", "Phases", "Server's processor, ms")
    return table(header, (cells(**each) for each in records))


def sweeps(setup: Setup) -> Records:
    """Each variant takes turns with the standard batch."""
    work = standard_work(setup)
    works = {label: replace(work, batches=batches) for label, batches in VARIANTS.items()}

    def measure(label: str, standard: Side, job: Side) -> dict[str, Any]:
        base, own = in_turn(setup, standard, drawing(job, works[label]))
        batches = VARIANTS[label]
        sizes = {"ids": batches.ids, "distinct": batches.distinct(), "width": batches.width}
        return {"label": label, **sizes, "series": own, "standard_ms": base["ms"]}

    records = []
    with gradsum_side(setup, work) as standard:
        for tables, labels in groupby(works, lambda label: tables_of(works[label])):
            with gradsum_side(setup, tables) as job:
                records += [measure(label, standard, job) for label in labels]
    return records


def show_sweeps(records: Records) -> str:
    def cells(label: str, ids: int, distinct: int, width: int, ms: list[float]) -> list[str]:
        per_id = median(ms) * 1e6 / ids
        return [label, f"{distinct:,}", quartiles(ms), number(per_id), number(per_id / (4 * width))]

    standard = Batches()
    all_ms = [ms for each in records for ms in each["standard_ms"]]
    rows = [[*cells("standard", IDS, standard.distinct(), standard.width, all_ms), ""]]
    for each in records:
        ms = each["series"]["ms"]
        sizes = (each["ids"], each["distinct"], each["width"])
        ratio = spread(*ratio_with_spread(ms, each["standard_ms"]), "x")
        rows.append([*cells(each["label"], *sizes, ms), ratio])
    header = ("Batch", "Distinct ids", "ms", "ns an id", "ns a byte of rows", "Over the standard")
    return table(header, rows)


@cache
def fill_hash_table(setup: Setup) -> Series:
    """Steps of new ids only, from an empty table on gradsum-server."""
    batches = Batches(width=setup.width, ids=100_000, hashed=True, distribution="fresh")
    with gradsum_side(setup, Work("step", "tcp", setup.threads, batches)) as side:
        return take_turns(FILLED_ROWS // batches.ids, {"gradsum": side}, warm_up=0)["gradsum"]


def growth(setup: Setup) -> Records:
    array = standard_work(setup)
    hashed = replace(array, batches=Batches(hashed=True))
    embedded = replace(array, transport="local", threads=1)

    pairs = (
        ("10,650 to 106,496 ids", resized(array, ids=10_650), array, 12),
        ("106,496 to 1,064,960 ids", array, resized(array, ids=10 * IDS), 12),
        ("400,000 to 4,000,000 rows, array", resized(array, rows=ROWS // 10), array, 1.5),
        ("400,000 to 4,000,000 rows, hash", resized(hashed, rows=ROWS // 10), hashed, 1.5),
        ("1 to 2 threads, embedded server", embedded, replace(embedded, threads=2), None),
    )
    records: Records = []
    with ExitStack() as stack:
        job = cache(lambda tables: stack.enter_context(gradsum_side(setup, tables)))
        for label, small, large, bound in pairs:
            sides = (drawing(job(tables_of(work)), work) for work in (small, large))
            before, after = (series["ms"] for series in in_turn(setup, *sides))
            records.append({"label": label, "before": before, "after": after, "bound": bound})
    ms = fill_hash_table(setup)["ms"]
    label = f"Median to slowest step over TCP, while a hash table grows to {FILLED_ROWS:,} rows"
    return [*records, {"label": label, "before": [median(ms)], "after": [max(ms)], "bound": None}]


def show_growth(records: Records) -> str:
    def cells(label: str, before: list[float], after: list[float], bound: float) -> list[str]:
        ratio = ratio_with_spread(after, before)
        verdict = f"{bound}x: {'reached' if ratio[0] <= bound else '**missed**'}" if bound else ""
        return [label, quartiles(before), quartiles(after), spread(*ratio, "x"), verdict]

    header = ("Change", "Before, ms", "After, ms", "Ratio", "At most")
    return table(header, (cells(**each) for each in records))
