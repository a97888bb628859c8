"""Kernels on rows. An id outside a known height raises Error before anything is written."""

from gradsum import _checks
from gradsum._arrays import (
    ABSENT,
    Array,
    ArrayLike,
    Call,
    as_array,
    as_dtype_of,
    as_ids,
    is_unsigned,
    signed,
)
from gradsum._native import core
from gradsum._pool import ThreadPool
from gradsum._slices import IndexedSlices, adopt, lend


def deduplicate(slices: IndexedSlices, *, pool: ThreadPool | None = None) -> IndexedSlices:
    """The same sparse array with ascending, distinct ids, each with the sum of its rows."""
    call = Call("deduplicate")
    return adopt(call, core.deduplicate(lend(call, slices), call.options(pool)), [slices.ids])


def deduplicate_with_inverse(
    slices: IndexedSlices, *, pool: ThreadPool | None = None
) -> tuple[IndexedSlices, Array]:
    """deduplicate(slices), and for each original id its index among the distinct ones."""
    call = Call("deduplicate_with_inverse")
    distinct, places = core.deduplicate_with_inverse(lend(call, slices), call.options(pool))
    result, inverse = adopt(call, distinct, [slices.ids]), call.result(places)
    if is_unsigned(result.ids) and (moved := int((signed(result.ids) < 0).sum())):
        inverse -= moved
        inverse %= len(result.ids)
    return result, inverse


def oneside_add(slices: IndexedSlices, dense: Array, *, pool: ThreadPool | None = None) -> None:
    """Adds the sum of each id's rows to that row of `dense`, in place."""
    call = Call("oneside_add")
    core.oneside_add(lend(call, slices, dense), call.output(dense), call.options(pool))


def gather(
    table: ArrayLike,
    ids: ArrayLike,
    out: Array | None = None,
    *,
    accumulate: bool = False,
    pool: ThreadPool | None = None,
) -> Array:
    """The rows of `table` at `ids`: the ids' shape followed by a row's."""
    call = Call("gather")
    rows = core.gather(call.input(table), call.ids(ids), call.options(pool, out, accumulate))
    return call.result(rows, out)


def clip_by_norm(
    slices: IndexedSlices, max_norm: float, *, pool: ThreadPool | None = None
) -> IndexedSlices:
    """`slices` deduplicated and, if their Euclidean norm is above `max_norm`, scaled down to it."""
    call = Call("clip_by_norm")
    norm = _checks.number(max_norm, call.operation, "max_norm")
    clipped = core.clip_by_norm(lend(call, slices), norm, call.options(pool))
    return adopt(call, clipped, [slices.ids])


def _bags(
    call: Call, rows: Array, ids: Array, offsets: ArrayLike, weights: ArrayLike, pooling: str
) -> core.Bags:
    factors = ABSENT if weights is None else call.input(as_dtype_of(weights, rows, call.operation))
    mean = _checks.is_mean(pooling, call.operation, "pooling")
    return core.Bags(call.ids(ids), call.ids(offsets), factors, mean)


def pooled_lookup(
    table: ArrayLike,
    ids: ArrayLike,
    offsets: ArrayLike,
    weights: ArrayLike | None = None,
    pooling: str = "sum",
    *,
    out: Array | None = None,
    accumulate: bool = False,
    pool: ThreadPool | None = None,
) -> Array:
    """A row for each bag: the "sum" or "mean" of its ids' rows of `table`, each times its weight.

    `offsets` says where each bag starts in `ids`, as for PyTorch's EmbeddingBag.
    """
    call = Call("pooled_lookup")
    table = as_array(table, call.operation)
    rows, bags = call.input(table), _bags(call, table, ids, offsets, weights, pooling)
    return call.result(core.pooled_lookup(rows, bags, call.options(pool, out, accumulate)), out)


def pooled_lookup_backward(
    gradient: ArrayLike,
    ids: ArrayLike,
    offsets: ArrayLike,
    weights: ArrayLike | None = None,
    pooling: str = "sum",
    *,
    rows: int | None = None,
    pool: ThreadPool | None = None,
) -> IndexedSlices:
    """The deduplicated gradient of a table of `rows`, given that of pooled_lookup's result."""
    call = Call("pooled_lookup_backward")
    gradient, ids = as_array(gradient, call.operation), as_ids(ids, call.operation)
    given, bags = call.input(gradient), _bags(call, gradient, ids, offsets, weights, pooling)
    height = None if rows is None else _checks.integer(rows, call.operation, "rows")
    return adopt(call, core.pooled_lookup_backward(given, bags, height, call.options(pool)), [ids])
