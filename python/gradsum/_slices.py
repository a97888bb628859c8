"""Row-sparse arrays."""

from collections.abc import Iterable

import numpy as np

from gradsum import _checks
from gradsum._arrays import (
    Array,
    ArrayLike,
    Call,
    as_array,
    as_ids,
    convert,
    is_literal,
    is_unsigned,
    namespace,
)
from gradsum._native import core
from gradsum._pool import ThreadPool


class IndexedSlices:
    """A row-sparse array: `values[i]` is added to row `ids[i]`.

    Ids come in any order and may repeat. The shape of `values` is that of `ids` followed by the
    shape of a row. `rows` is the height of the dense array, if known; without it any 64-bit pattern
    is an id. Arrays are kept, not copied, and ids are checked against `rows` when they are used.
    """

    __slots__ = ("_ids", "_rows", "_untyped", "_values")

    def __init__(self, ids: ArrayLike, values: ArrayLike, rows: int | None = None) -> None:
        name = "IndexedSlices"
        self._ids = as_ids(ids, name)
        self._values = as_array(values, name)
        self._untyped = is_literal(values)
        self._rows = None if rows is None else _checks.integer(rows, name, "rows")
        if getattr(self._values, "is_cuda", False) and isinstance(self._ids, np.ndarray):
            self._ids = namespace(self._values).tensor(self._ids, device=self._values.device)
        lend(Call(name), self)

    @property
    def ids(self) -> Array:
        """The row of each value."""
        return self._ids

    @property
    def values(self) -> Array:
        """One row for each id."""
        return self._values

    @property
    def rows(self) -> int | None:
        """The height of the dense array, if known."""
        return self._rows

    def to_dense(
        self, out: Array | None = None, *, accumulate: bool = False, pool: ThreadPool | None = None
    ) -> Array:
        """The dense array. Its height is `rows`, or else that of `out`."""
        call = Call("to_dense")
        dense = core.to_dense(lend(call, self, out), call.options(pool, out, accumulate))
        return call.result(dense, out)

    def __repr__(self) -> str:
        return f"IndexedSlices(ids={self._ids!r}, values={self._values!r}, rows={self._rows})"


def lend(call: Call, slices: IndexedSlices, beside: ArrayLike | None = None) -> core.Slices:
    """Values that were given as a list take the dtype of the array `beside`."""
    if not isinstance(slices, IndexedSlices):
        raise _checks.refusal(call.operation, "IndexedSlices", slices)
    values = slices.values
    if slices._untyped and beside is not None:
        values = convert(values, as_array(beside, call.operation), call.operation)
    return core.Slices(call.ids(slices.ids), call.input(values), slices.rows)


def adopt(call: Call, result: core.Slices, id_sources: Iterable[Array]) -> IndexedSlices:
    """Deduplicated slices. Their ids are uint64 if all of the sources' are."""
    ids, values = call.result(result.ids()), call.result(result.values())
    if all(map(is_unsigned, id_sources)):
        module = namespace(ids)
        # As unsigned numbers, the negative ones belong at the end.
        if negative := int((ids < 0).sum()):
            ids, values = module.roll(ids, -negative, 0), module.roll(values, -negative, 0)
        ids = ids.view(module.uint64)
    return IndexedSlices(ids, values, result.rows())
