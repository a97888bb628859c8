"""A worker's handles. Each keeps its worker alive, and its calls raise once that has left."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from gradsum import _checks, _scans
from gradsum._arrays import ABSENT, Array, ArrayLike, Call, as_dtype_of, is_literal, room_for_rows
from gradsum._native import RefusedError, core
from gradsum._options import INITIALIZERS, OPTIMIZERS, Initializer, Optimizer
from gradsum._slices import IndexedSlices, lend

if TYPE_CHECKING:
    from gradsum._worker import Worker

_FLOAT32 = np.empty(0, np.float32)


def _lend_floats(call: Call, values: ArrayLike) -> tuple[core.Tensor, bool]:
    """Also whether it is a flat list, which is read in row-major order."""
    array = as_dtype_of(values, _FLOAT32, call.operation)
    return call.input(array), is_literal(values) and array.ndim == 1


class Lookup:
    """A batch of ids, deduplicated once for any number of pulls and pushes. See Table.lookup."""

    def __init__(self, worker: "Worker", handle: core.Lookup, call: Call) -> None:
        self._worker = worker
        self._core = handle
        self._gives_torch, self._gpu_ids = call.gives_torch, call.gpu_ids


class Future:
    """A pull that is under way. It holds the values of the step in which it was asked for."""

    def __init__(self, worker: "Worker", handle: core.Future, call: Call, dim: int = 0) -> None:
        self._worker = worker
        self._core = handle
        self._call = call
        self._dim = dim
        self._values: core.Tensor | None = None

    def get(self) -> Array:
        """Waits for the values. It may be called again."""
        if self._values is not None:
            return self._call.result(self._values)
        rows, room = None, ABSENT
        if self._call.gpu_ids is not None:
            shape, device = self._call.gpu_ids
            rows, room = room_for_rows((*shape, self._dim), device)
        self._values = self._worker._call(self._core.get, room)
        return self._call.result(self._values, rows)


@dataclass(frozen=True, eq=False, repr=False)
class _Variable:
    worker: "Worker" = field(repr=False)
    _core: Any = field(repr=False)
    name: str
    _declared_optimizer: Optimizer = field(repr=False)
    reduce: str
    wire: str

    def __repr__(self) -> str:
        names = [each.name for each in fields(self) if each.repr] + ["optimizer", "init", "seed"]
        shown = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__name__}({shown})"

    def __deepcopy__(self, memo: object) -> "_Variable":
        """A handle has nothing to copy, so a model's copy shares the table."""
        return self

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer in force, which a load or any worker's set_lr changes."""
        name, values = self._settings()[0]
        return OPTIMIZERS[name](**values)

    @property
    def init(self) -> Initializer:
        """The initialiser in force: as declared, or the checkpoint's after a load."""
        name, values = self._settings()[1]
        return INITIALIZERS[name](**values)

    @property
    def seed(self) -> int:
        """The seed in force: as declared, or the checkpoint's after a load."""
        return self._settings()[2]

    def _settings(self) -> "core.Settings":
        settings: core.Settings = self.worker._session.read(self._core.settings)
        return settings

    def set_lr(self, lr: float) -> None:
        """Holds from the current step on. One worker's call is enough; the lowest rank's wins."""
        self.worker._call(self._core.set_lr, _checks.number(lr, "set_lr", "lr"))
        self.worker._rates_set.add(self.name)


@dataclass(frozen=True, eq=False, repr=False)
class Table(_Variable):
    """Rows on the servers, from Worker.table. Its attributes are the options in force.

    Ids are a Lookup, or integers of any shape, in any order, with repeats, or none.
    """

    _core: core.Table = field(repr=False)
    dim: int
    rows: int | None
    min_count: int
    evict_after_steps: int | None
    cache_rows: int
    storage: str
    device: str | None
    device_bytes_max: int | None

    def lookup(self, ids: ArrayLike) -> Lookup:
        """Deduplicates `ids` once, for pulls and pushes on any of this worker's tables.

        A push with the ids of the table's latest pull reuses its work anyway, except on a GPU.
        """
        call = Call("lookup")
        handle = self.worker._call(self._core.lookup, call.ids(ids))
        return Lookup(self.worker, handle, call)

    def prefetch(self, ids: ArrayLike | Lookup) -> Lookup:
        """Starts to fetch the rows of a later batch, and returns without waiting for them.

        The next pull of the result, or of the same ids, asks only for the rows that have changed
        since. It gives exactly what a plain pull would.
        """
        call = Call(f"prefetch from table {self.name!r}")
        handle = self.worker._call(self._core.prefetch, self._lend_ids(call, ids))
        return Lookup(self.worker, handle, call)

    def pull(self, ids: ArrayLike | Lookup) -> Array:
        """A row for each id, on the ids' device: the ids' shape followed by `dim`.

        A row that was never pushed has its first value, and pulling it stores nothing.
        """
        return self.pull_async(ids).get()

    def pull_async(self, ids: ArrayLike | Lookup) -> Future:
        """Starts a pull. The ids are the caller's again at once."""
        call = Call(f"pull from table {self.name!r}")
        self.worker._companion.before_read()
        handle = self.worker._call(self._core.pull, self._lend_ids(call, ids))
        return Future(self.worker, handle, call, self.dim)

    def push(
        self, ids: ArrayLike | Lookup | IndexedSlices, gradients: ArrayLike | None = None
    ) -> None:
        """Adds a gradient row for each id to this step's, which takes effect at Worker.step.

        One argument alone is IndexedSlices, or the dense gradient of a table with `rows`. A bad id,
        a wrong shape, a NaN or an infinity raises RefusedError and changes nothing. If the table
        and the tensors are on a GPU, it is Worker.step that raises for a bad id or value.
        """
        self.worker._session.note_callers()
        call = Call(f"push to table {self.name!r}")
        if gradients is not None:
            lent = self._lend_ids(call, ids)
            self.worker._call(self._core.push, lent, *_lend_floats(call, gradients))
        elif isinstance(ids, IndexedSlices):
            self.worker._call(self._core.push_slices, lend(call, ids, _FLOAT32))
        else:
            self.worker._call(self._core.push_dense, _lend_floats(call, ids)[0])

    def assign(self, ids: ArrayLike | Lookup, rows: ArrayLike) -> None:
        """Overwrites rows at once, as with existing weights. Their optimizer state stays.

        It is no part of a step: other workers should pull them after the next step or collective.
        """
        call = Call(f"assign to table {self.name!r}")
        self.worker._call(self._core.assign, self._lend_ids(call, ids), *_lend_floats(call, rows))
        self.worker._companion.after_write()

    def erase(self, ids: ArrayLike) -> None:
        """Drops the ids' rows, optimizer state and counts at once, as if they were never pushed.

        It takes effect as assign does, and makes the next save a full one. For a table with a
        cache it is collective.
        """
        call = Call(f"erase from table {self.name!r}")
        lent = self._lend_ids(call, ids)
        if self.cache_rows > 0:
            self.worker._companion.before_collective()
        else:
            self.worker._companion.before_read()
        self.worker._call(self._core.erase, lent)
        self.worker._companion.after_write()

    def scan(self, batch_rows: int | None = None) -> _scans.Batches:
        """The ids that have a row, with those rows: NumPy arrays of about 4 MiB, in no order.

        Each batch is read when it is asked for. An id that has a row throughout comes exactly once.
        """
        self.worker._companion.before_read()
        scan = self.worker._call(self._core.scan, _scans.batch_rows_of(batch_rows))
        return _scans.batches(lambda: self.worker._call(scan.next))

    def _lend_ids(self, call: Call, ids: ArrayLike | Lookup) -> core.Tensor | core.Lookup:
        if not isinstance(ids, Lookup):
            return call.ids(ids)
        if ids._worker is not self.worker:
            raise RefusedError(f"{call.operation}: the lookup is from another worker")
        call.gives_torch, call.gpu_ids = ids._gives_torch, ids._gpu_ids
        return ids._core


@dataclass(frozen=True, eq=False, repr=False)
class Parameter(_Variable):
    """A dense float32 array, from Worker.parameter. Its attributes are the options in force."""

    _core: core.Parameter = field(repr=False)
    shape: tuple[int, ...]
    replicated: bool
    device: str | None

    def pull(self) -> Array:
        """The values: a PyTorch tensor on `device`, or a NumPy array if that is None."""
        return self.pull_async().get()

    def pull_async(self) -> Future:
        """Starts a pull."""
        handle = self.worker._call(self._core.pull)
        return Future(self.worker, handle, Call("pull", self.device is not None))

    def push(self, gradient: ArrayLike) -> None:
        """Adds to this step's gradient, by the rules of Table.push."""
        self.worker._session.note_callers()
        lent = _lend_floats(Call(f"push to parameter {self.name!r}"), gradient)
        self.worker._call(self._core.push, *lent)
