"""Elementwise kernels, products and sums, with their backward passes.

Arrays in one call share a dtype; a Python number or list takes that of the others. `out` receives
the result and is returned, and with `accumulate` the result is added to it.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from gradsum import _checks
from gradsum._arrays import ABSENT, Array, ArrayLike, Call, as_array, as_dtype_of, is_literal
from gradsum._native import RefusedError, core
from gradsum._pool import ThreadPool
from gradsum._slices import IndexedSlices, adopt, lend

Gradients = tuple[Array | None, Array | None]
Shape = Sequence[int | None]


def _leader(values: Sequence[Any], operation: str) -> Array:
    """The array whose dtype the numbers and lists among `values` take."""
    dtypes = []
    for value in values:
        sparse = isinstance(value, IndexedSlices)
        if value is not None:
            array = as_array(value.values if sparse else value, operation)
            if not (value._untyped if sparse else is_literal(value)):
                return array
            dtypes += [array.dtype] if array.dtype.kind in "ifc" else []
    return np.empty(0, np.result_type(np.int32, *dtypes))


def _lend_all(call: Call, values: Sequence[Any], out: Any) -> list[core.Tensor | core.Slices]:
    leader = _leader([*values, out], call.operation)

    def lend_one(value: Any) -> core.Tensor | core.Slices:
        if isinstance(value, IndexedSlices):
            return lend(call, value, leader)
        return ABSENT if value is None else call.input(as_dtype_of(value, leader, call.operation))

    return [lend_one(value) for value in values]


def _lend_dense(call: Call, *values: ArrayLike, out: Array | None = None) -> list[core.Tensor]:
    tensors = [each for each in _lend_all(call, values, out) if isinstance(each, core.Tensor)]
    if len(tensors) < len(values):
        raise RefusedError(f"{call.operation}: expected dense arrays, got IndexedSlices")
    return tensors


def _forward(
    name: str, a: Any, b: Any, out: Array | None, accumulate: bool, pool: ThreadPool | None
) -> Array:
    call = Call(name)
    kernel: core.Forward = getattr(core, name)
    left, right = _lend_dense(call, a, b, out=out)
    return call.result(kernel(left, right, call.options(pool, out, accumulate)), out)


def _sum_result(call: Call, total: core.Tensor | core.Slices, inputs: list[Any], out: Any) -> Any:
    if isinstance(total, core.Tensor):
        return call.result(total, out)
    return adopt(call, total, [each.ids for each in inputs if each is not None])


def _sum(call: Call, inputs: list[Any], out: Any, accumulate: bool, pool: ThreadPool | None) -> Any:
    total = core.add_n(_lend_all(call, inputs, out), call.options(pool, out, accumulate))
    return _sum_result(call, total, inputs, out)


def add(
    a: ArrayLike,
    b: ArrayLike,
    out: Array | None = None,
    *,
    accumulate: bool = False,
    pool: ThreadPool | None = None,
) -> Array:
    """a + b, broadcast as in NumPy. With IndexedSlices on either side it is add_n([a, b])."""
    if isinstance(a, IndexedSlices) or isinstance(b, IndexedSlices):
        return _sum(Call("add"), [a, b], out, accumulate, pool)
    return _forward("add", a, b, out, accumulate, pool)


def subtract(
    a: ArrayLike,
    b: ArrayLike,
    out: Array | None = None,
    *,
    accumulate: bool = False,
    pool: ThreadPool | None = None,
) -> Array:
    """a - b, broadcast as in NumPy."""
    return _forward("subtract", a, b, out, accumulate, pool)


def multiply(
    a: ArrayLike,
    b: ArrayLike,
    out: Array | None = None,
    *,
    accumulate: bool = False,
    pool: ThreadPool | None = None,
) -> Array:
    """a * b, broadcast as in NumPy. IndexedSlices times a number are slices with the same ids."""
    if isinstance(b, IndexedSlices):
        a, b = b, a
    if isinstance(a, IndexedSlices) and out is None and not accumulate:
        call = Call("multiply")
        leader = _leader([a, b], call.operation)
        slices, scalar = lend(call, a, leader), call.input(as_dtype_of(b, leader, call.operation))
        scaled = core.scale(slices, scalar, call.options(pool))
        return IndexedSlices(a.ids, call.result(scaled.values()), a.rows)
    return _forward("multiply", a, b, out, accumulate, pool)


def divide(
    a: ArrayLike,
    b: ArrayLike,
    out: Array | None = None,
    *,
    accumulate: bool = False,
    pool: ThreadPool | None = None,
) -> Array:
    """a / b, broadcast as in NumPy. Integers are truncated towards zero; by zero, Error."""
    return _forward("divide", a, b, out, accumulate, pool)


def dot(
    a: ArrayLike,
    b: ArrayLike,
    out: Array | None = None,
    *,
    accumulate: bool = False,
    pool: ThreadPool | None = None,
) -> Array:
    """numpy.dot of two arrays of one dtype."""
    return _forward("dot", a, b, out, accumulate, pool)


def add_n(
    inputs: Iterable[ArrayLike | IndexedSlices | None],
    out: Array | None = None,
    *,
    accumulate: bool = False,
    pool: ThreadPool | None = None,
) -> Any:
    """The sum of arrays and IndexedSlices of one shape, in one pass over memory.

    None is skipped. The result is an array if an input is dense or `out` is given, None if all
    inputs are, and otherwise deduplicated slices.
    """
    return _sum(Call("add_n"), _checks.items(inputs, "add_n", "inputs"), out, accumulate, pool)


def add_n_lists(
    lists: Iterable[Iterable[ArrayLike | IndexedSlices | None]],
    out: Iterable[Array | None] | None = None,
    *,
    accumulate: bool = False,
    pool: ThreadPool | None = None,
) -> list[Any]:
    """Element i is the add_n of each list's element i. If it raises, nothing has been written."""
    name = "add_n_lists"
    rows = [_checks.items(row, name, "each list") for row in _checks.items(lists, name, "lists")]
    outs = [] if out is None else _checks.items(out, name, "out")
    call = Call(name)
    leaders = [_leader(column, name) for column in zip_longest(*rows, outs)]
    totals = core.add_n_lists(
        [[_lend_all(call, [value], leaders[i])[0] for i, value in enumerate(row)] for row in rows],
        [call.optional_output(each) for each in outs],
        call.options(pool, accumulate=accumulate),
    )
    return [
        _sum_result(call, total, [row[i] for row in rows], outs[i] if outs else None)
        for i, total in enumerate(totals)
    ]


class _Backward:
    """A kernel's backward pass. All five take the same arguments."""

    def __init__(self, forward: str) -> None:
        self.__name__ = f"{forward}_backward"
        self.__doc__ = self.__call__.__doc__
        self._kernel: core.Backward = getattr(core, self.__name__)

    def __call__(
        self,
        gradient: ArrayLike,
        a: ArrayLike,
        b: ArrayLike,
        *,
        wanted: tuple[bool, bool] = (True, True),
        out: Gradients = (None, None),
        accumulate: bool | tuple[bool, bool] = False,
        pool: ThreadPool | None = None,
    ) -> Gradients:
        """The gradients of `a` and `b`, each in its operand's shape, given that of the result.

        `wanted`, `out` and `accumulate` have an item for each. One that is not wanted is None.
        Complex derivatives are conjugated, as in PyTorch.
        """
        call = Call(self.__name__)
        adds = accumulate if isinstance(accumulate, tuple | list) else (accumulate, accumulate)
        for name, pair in (("wanted", wanted), ("out", out), ("accumulate", adds)):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise _checks.refusal(call.operation, f"{name} to be a pair", pair)
        for_a, for_b = (
            core.GradientOptions(bool(wanted[i]), call.optional_output(out[i]), bool(adds[i]))
            for i in range(2)
        )
        given, left, right = _lend_dense(call, gradient, a, b)
        of_a, of_b = self._kernel(given, left, right, for_a, for_b, call.options(pool))
        return call.result(of_a, out[0]), call.result(of_b, out[1])


add_backward = _Backward("add")
subtract_backward = _Backward("subtract")
multiply_backward = _Backward("multiply")
divide_backward = _Backward("divide")
dot_backward = _Backward("dot")


def _shape(
    name: str, rule: Callable[[list[int], list[int]], list[int]], a: Shape, b: Shape
) -> tuple[int | None, ...]:
    def sizes(shape: Shape) -> list[int]:
        given = _checks.items(shape, name, "a shape")
        return [-1 if size is None else _checks.integer(size, name, "a size") for size in given]

    return tuple(None if size < 0 else size for size in rule(sizes(a), sizes(b)))


def broadcast_shape(a: Shape, b: Shape) -> tuple[int | None, ...]:
    """The shape of add's result for operands of these shapes. None is a size not known yet."""
    return _shape("broadcast_shape", core.broadcast_shape, a, b)


def dot_shape(a: Shape, b: Shape) -> tuple[int | None, ...]:
    """The shape of dot's result for operands of these shapes. None is a size not known yet."""
    return _shape("dot_shape", core.dot_shape, a, b)
