"""One worker's part in a job."""

import inspect
from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import Any, NoReturn, cast

from gradsum import _checks
from gradsum._arrays import Array, ArrayLike, Call, is_literal, is_virtual, stream_of
from gradsum._checkpoints import Checkpoint, Saving, adopt_checkpoint
from gradsum._companion import Companion
from gradsum._counters import Counters, adopt_counters
from gradsum._devices import name_of, parameter_device, table_gpu
from gradsum._native import RefusedError, core
from gradsum._options import Initializer, Optimizer, Sgd, Zeros
from gradsum._pool import ThreadPool
from gradsum._session import Session
from gradsum._slices import IndexedSlices, adopt, lend
from gradsum._tables import Lookup, Parameter, Table

_SGD, _ZEROS = Sgd(), Zeros()


class Worker:
    """One worker's part in a job, from run, local or connect.

    Calls marked "collective" are made by all workers that have not left, in the same order. Threads
    may share a worker: their calls take turns. A wait for a process that is silent for the job's
    `timeout`, or late for its `late_timeout`, raises JobFailedError and names it.
    """

    def __init__(self, handle: core.Session, connected: bool = False) -> None:
        self._core = handle
        self._session = Session(handle, connected)
        self._call = self._session.call
        self._rank, self._size, self._threads = handle.rank(), handle.size(), handle.threads()
        self._pool: ThreadPool | None = None
        self._companion = Companion()
        # The names of the tables whose rates the user has set since the last load.
        self._rates_set: set[str] = set()

    def __repr__(self) -> str:
        return f"<gradsum.Worker {self._rank} of {self._size}>"

    def __reduce__(self) -> NoReturn:
        raise RefusedError(
            "worker: it and its tables cannot be pickled; save the tables with worker.save, and "
            "the rest of a model with its state_dict()"
        )

    def __enter__(self) -> "Worker":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._session.end(error)

    def close(self) -> None:
        """Leaves the job, and the others go on. Pushes that no step followed join their next.

        If there are such pushes while an exception is being handled, it fails the job instead.
        """
        self._session.close()

    def rank(self) -> int:
        """This worker's number, from 0. Servers are not counted."""
        return self._rank

    def size(self) -> int:
        """How many workers the job began with."""
        return self._size

    def pool(self) -> ThreadPool:
        """A pool for kernels, with as many threads as this rank has."""
        self._pool = self._pool or ThreadPool(self._threads)
        return self._pool

    def cuda(self) -> str:
        """This worker's GPU, such as "cuda:1", which becomes the calling thread's current one.

        The workers of a host take its GPUs in turn.
        """
        return f"cuda:{self._call(self._core.gpu)}"

    def _own_gpu(self) -> int:
        return self._call(self._core.own_gpu)

    def table(
        self,
        name: str,
        dim: int,
        rows: int | None = None,
        optimizer: Optimizer = _SGD,
        init: Initializer = _ZEROS,
        reduce: str = "sum",
        seed: int = 0,
        *,
        min_count: int = 1,
        evict_after_steps: int | None = None,
        cache_rows: int = 0,
        wire: str = "float32",
        storage: str = "float32",
        device: object = None,
        device_bytes_max: int | None = None,
    ) -> Table:
        """Collective. Declares a table of rows of width `dim`, or returns it again.

        With `rows` it takes ids 0 to rows - 1; without, any 64-bit id. `reduce`, "sum" or "mean",
        is how the workers' gradients combine.

        An id gets a row once it has been pushed `min_count` times, and loses it when it has not
        been pushed for `evict_after_steps`. Under "stale:N" each worker keeps `cache_rows` hot
        rows. Values travel as `wire`, "float32", "bfloat16" or "float16", and servers keep them as
        `storage`, "float32" or "bfloat16". Pulls are float32 either way.

        With `device="cuda"` each shard keeps its rows and their state in the memory of its worker's
        GPU, up to `device_bytes_max`. Past that, the GPU has those in use and the host the rest.
        """
        options: dict[str, Any] = {
            "name": name,
            "dim": dim,
            "rows": rows,
            "reduce": reduce,
            "min_count": min_count,
            "evict_after_steps": evict_after_steps,
            "cache_rows": cache_rows,
            "wire": wire,
            "storage": storage,
            "device_bytes_max": device_bytes_max,
        }
        gpu = table_gpu(device, self._own_gpu)
        handle = self._call(
            self._core.table, optimizer=optimizer, init=init, seed=seed, gpu=gpu, **options
        )
        return Table(self, handle, _declared_optimizer=optimizer, device=name_of(gpu), **options)

    def _claim_table(
        self, name: str, dim: int, any_optimizer: bool, given: dict[str, Any]
    ) -> tuple[Table, bool] | None:
        """A new table that averages, and whether a load has brought it. None if `name` is taken."""
        bound = inspect.signature(self.table).bind(name, dim, reduce="mean", **given)
        bound.apply_defaults()
        options = bound.arguments
        gpu = table_gpu(options.pop("device"), self._own_gpu)
        claimed = self._call(self._core.claim_table, any_optimizer, gpu=gpu, **options)
        if claimed is None:
            return None
        optimizer, _, _ = (options.pop(key) for key in ("optimizer", "init", "seed"))
        handle, was_loaded = claimed
        table = Table(self, handle, _declared_optimizer=optimizer, device=name_of(gpu), **options)
        return table, was_loaded

    def parameter(
        self,
        name: str,
        shape: int | Sequence[int],
        optimizer: Optimizer = _SGD,
        init: Initializer = _ZEROS,
        reduce: str = "sum",
        seed: int = 0,
        *,
        replicated: bool = False,
        device: object = None,
        wire: str = "float32",
    ) -> Parameter:
        """Collective. Declares a dense float32 parameter, or returns it again.

        It is split over the servers or, if `replicated`, kept on each worker, with the same bits.
        With a PyTorch `device` its pulls are tensors there, and a replica lives there. `wire` is as
        for a table.
        """
        several = isinstance(shape, Iterable)
        sizes = tuple(_checks.items(shape if several else [shape], "parameter", "shape"))
        gpu, place = parameter_device(device)
        handle = self._call(
            self._core.parameter,
            gpu,
            stream_of(gpu) if gpu >= 0 else 0,
            name=name,
            shape=sizes,
            optimizer=optimizer,
            init=init,
            reduce=reduce,
            seed=seed,
            replicated=replicated,
            wire=wire,
        )
        return Parameter(self, handle, name, optimizer, reduce, wire, sizes, replicated, place)

    def pull(self, pulls: Iterable[tuple[Table, ArrayLike | Lookup]]) -> list[Array]:
        """What each table's pull would give for its ids, in one message for each server."""
        calls, lent = [], []
        for pair in _checks.items(pulls, "pull", "its argument"):
            if (
                not isinstance(pair, tuple | list)
                or len(pair) != 2
                or not isinstance(pair[0], Table)
            ):
                raise _checks.refusal("pull", "pairs of a table and ids", pair)
            table, ids = pair
            if table.worker is not self:
                raise RefusedError(f"pull: table {table.name!r} is of another worker")
            calls.append(Call(f"pull from table {table.name!r}"))
            lent.append((table._core, table._lend_ids(calls[-1], ids)))
        self._companion.before_read()
        results = self._call(self._core.pull, lent)
        return [call.result(each) for call, each in zip(calls, results, strict=True)]

    def step(self) -> None:
        """Ends this worker's step, and waits for the other workers as the consistency asks.

        Right after a bare PyTorch optimizer has ended one, it stands for that step.
        """
        if self._companion.before_step():
            self._end_step()

    def _end_step(self) -> None:
        self._session.note_callers()
        self._call(self._core.step)

    def steps(self) -> int:
        """How many steps this worker has ended, counting those of a checkpoint that it loaded."""
        self._companion.before_read()
        return self._call(self._core.steps)

    def counters(self) -> Counters:
        """Rows, memory, traffic and waits so far. It asks every shard, and no other worker."""
        return adopt_counters(*self._call(self._core.counters))

    def save(
        self, folder: _checks.Path, *, incremental: bool = False, keep: int = 2, metadata: str = ""
    ) -> None:
        """Collective. Adds a checkpoint of all tables and parameters to `folder`.

        All servers must see the folder. It keeps `keep` checkpoints of this job and the runs that
        it resumed, and all of other jobs. With `incremental` only changed rows are written.
        `metadata` is text of the caller's; the lowest rank's is saved.
        """
        path = _checks.path(folder, "save")
        self._companion.before_collective()
        self._call(self._core.save, path, incremental=incremental, keep=keep, metadata=metadata)

    def save_async(
        self, folder: _checks.Path, *, incremental: bool = False, keep: int = 2, metadata: str = ""
    ) -> Saving:
        """Collective. Begins the same save, and returns while the servers write it.

        The next save, load or close waits for it. If it has failed and no get() has raised that,
        the next save or close does its own work and then raises, and a load of that folder raises.
        """
        path = _checks.path(folder, "save")
        self._companion.before_collective()
        self._session.guard_saves()
        options = {"incremental": incremental, "keep": keep, "metadata": metadata}
        return Saving(self, self._session, self._call(self._core.save_async, path, **options))

    def load(self, folder: _checks.Path, *, fresh_optimizers: bool = False) -> Checkpoint:
        """Collective. Restores the latest whole checkpoint in `folder`, or the one it names.

        If this job has saved in `folder`, that is its own latest. Pushes that no step has followed
        are discarded. Tables may be declared before or after. If a file is missing or damaged, or a
        table does not fit, it raises RefusedError. A timeout, or trouble once rows are being
        replaced, fails the job.

        With `fresh_optimizers`, tables and parameters keep the optimizers that they are declared
        with, of whatever kind, and take only the values. All must be declared first.
        """
        path = _checks.path(folder, "load")
        self._companion.before_collective()
        found = self._call(self._core.load, path, fresh_optimizers=fresh_optimizers)
        checkpoint = adopt_checkpoint(*found)
        self._rates_set.clear()
        self._companion.after_load()
        return checkpoint

    def find_checkpoint(self, folder: _checks.Path) -> Checkpoint | None:
        """What load would restore, if there is anything."""
        found = self._call(self._core.find_checkpoint, _checks.path(folder, "find_checkpoint"))
        return None if found is None else adopt_checkpoint(*found)

    def barrier(self) -> None:
        """Collective. Waits for the other workers."""
        self.allreduce([])

    def allreduce(
        self, value: ArrayLike | IndexedSlices, reduce: str = "sum", *, rank_order: bool = False
    ) -> Any:
        """Collective. The "sum" or "mean" of the workers' values, with the same bits on each.

        An array gives a new array, IndexedSlices give deduplicated ones, and a list of up to 4,096
        arrays gives a list. They are added in rank order, but for dense tensors on GPUs: NCCL
        chooses their order unless `rank_order` is set.
        """
        if is_virtual(value):
            return cast(Any, value).allreduced(_checks.is_mean(reduce, "allreduce", "reduce"))
        if isinstance(value, list | tuple) and any(map(is_virtual, value)):
            ordinary = [each for each in value if not is_virtual(each)]
            totals = iter(self.allreduce(ordinary, reduce, rank_order=rank_order))
            return [self.allreduce(v, reduce) if is_virtual(v) else next(totals) for v in value]
        self._companion.before_collective()
        return self._allreduce(value, reduce, bool(rank_order), of_step=False)

    def _allreduce(
        self, value: ArrayLike | IndexedSlices, reduce: str, rank_order: bool, *, of_step: bool
    ) -> Any:
        """One that is part of a step waits for no earlier step, and leaves the caches alone."""
        call = Call("allreduce")
        mean = _checks.is_mean(reduce, call.operation, "reduce")
        if isinstance(value, IndexedSlices):
            total = self._call(self._core.allreduce_slices, lend(call, value), mean, of_step)
            return adopt(call, total, [value.ids])
        several = isinstance(value, list | tuple) and not any(map(is_literal, value))
        lent = [call.input(each) for each in (value if several else [value])]
        totals = self._call(self._core.allreduce, lent, mean, rank_order, of_step)
        results = [call.result(each) for each in totals]
        return results if several else results[0]

    def broadcast(self, array: Array, root: int = 0) -> None:
        """Collective. Overwrites `array` with that of worker `root`."""
        call = Call("broadcast")
        source = _checks.integer(root, call.operation, "root", -(2**31), 2**31 - 1)
        if is_virtual(array):  # All workers see the same rows.
            return
        lent = call.output(array)
        self._companion.before_collective()
        self._call(self._core.broadcast, lent, source)
