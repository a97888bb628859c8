"""A scan of the compiled module, as an iterator."""

from collections.abc import Callable, Iterator

from gradsum import _checks
from gradsum._arrays import Array
from gradsum._native import core

Batches = Iterator[tuple[Array, Array]]


def batch_rows_of(given: int | None) -> int:
    """As the compiled module takes it."""
    return 0 if given is None else _checks.integer(given, "scan", "batch_rows", 1)


def batches(read_next: Callable[[], tuple[core.Tensor, core.Tensor] | None]) -> Batches:
    while batch := read_next():
        yield batch[0].numpy(), batch[1].numpy()
