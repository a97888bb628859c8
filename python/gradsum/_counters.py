"""What Worker.counters gives. Counts are since the job began; a load does not restore them."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class TableCounters:
    """What one worker has done with a table. The deduplication ratio is ids over distinct.

    `cache_hits` are those of `pulled_distinct` that the worker's cache served, and `prefetch_hits`
    those whose rows had been fetched ahead.
    """

    pulled_ids: int
    pulled_distinct: int
    pushed_ids: int
    pushed_distinct: int
    cache_hits: int
    prefetch_hits: int


@dataclass(frozen=True)
class DiskCounters:
    """What the disk tier has done for one shard's part of a table. All are 0 without `spill`.

    `rows` are on the disk now. `hits` are the pulled ids that needed no read, and `misses` the
    others. Pulls and steps have waited `wait_ns` for the disk.
    """

    rows: int = 0
    file_bytes: int = 0
    hits: int = 0
    misses: int = 0
    read_bytes: int = 0
    written_bytes: int = 0
    wait_ns: int = 0


@dataclass(frozen=True)
class PartCounters:
    """One shard's part of a table or parameter, and all workers' traffic with it.

    `waiting_ids` are short of the table's `min_count`. Bytes are ids, and values as on the wire.
    A table on a GPU has `device_bytes` there, and `memory_bytes` of rows on the host.
    """

    rows: int
    waiting_ids: int
    evicted_rows: int
    memory_bytes: int
    pulled_rows: int
    pushed_rows: int
    pulled_bytes: int
    pushed_bytes: int
    device_bytes: int = 0
    disk: DiskCounters = DiskCounters()


@dataclass(frozen=True)
class WaitCounters:
    """How many steps a worker was the last to end, and for how long another was ahead of it."""

    steps_last: int
    waited_for_ns: int


@dataclass(frozen=True)
class ShardCounters:
    """One shard's steps, its `tables` by name and its `workers` by rank.

    A step lasts from the first worker's arriving until all are applied.
    """

    steps: int
    step_ns: int
    step_ns_max: int
    apply_ns: int
    tables: dict[str, PartCounters]
    workers: list[WaitCounters]


@dataclass(frozen=True)
class Counters:
    """This worker's `tables` by name, parameters included, and all `shards`."""

    tables: dict[str, TableCounters]
    shards: list[ShardCounters]


def _adopt_part(counts: Any) -> PartCounters:
    return replace(PartCounters(*counts[:-1]), disk=DiskCounters(*counts[-1]))


def adopt_counters(tables: dict[str, Any], shards: list[Any]) -> Counters:
    """From the compiled module's tuples, which are in the order of the fields above."""
    return Counters(
        {name: TableCounters(*counts) for name, counts in tables.items()},
        [
            ShardCounters(
                steps,
                step_ns,
                step_ns_max,
                apply_ns,
                {name: _adopt_part(counts) for name, counts in zip(tables, parts, strict=True)},
                [WaitCounters(*counts) for counts in workers],
            )
            for steps, step_ns, step_ns_max, apply_ns, parts, workers in shards
        ],
    )
