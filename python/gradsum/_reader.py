"""Reads a checkpoint or a job from outside. Threads and forked processes may share these."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from gradsum import _checks, _scans
from gradsum._arrays import Array, ArrayLike, Call
from gradsum._native import RefusedError, core

Handle = TypeVar("Handle")


@dataclass(frozen=True)
class _Origin:
    """What a reader and its tables are made from, and made again after pickling."""

    handle: core.Reader
    attach_again: "partial[Reader] | None" = None

    def __reduce__(self) -> tuple[Any, ...]:
        again = self.attach_again or partial(open, os.fsdecode(self.handle.checkpoint()[2]))
        return _origin_of, (again,)


def _origin_of(again: Callable[[], "Reader"]) -> _Origin:
    return again()._origin


class TableReader:
    """A table that can only be read. It `is_live` if its reader is attached, and so moves on."""

    def __init__(self, name: str, reader: "_Origin") -> None:
        handle = reader.handle.table(name)
        self.name, self.is_live, self._origin = name, reader.attach_again is not None, reader
        self.dim, self.rows, self.wire, self.evict_after_steps = handle.facts()
        self._core = handle
        self._title = f"pull from table {name!r}"

    @property
    def step(self) -> int:
        """Its reader's."""
        return self._core.step()

    @property
    def stored_rows(self) -> int:
        """How many ids have a row."""
        return self._core.stored_rows()

    def __repr__(self) -> str:
        return f"TableReader(name={self.name!r}, dim={self.dim}, rows={self.rows})"

    def __reduce__(self) -> tuple[Any, ...]:
        return TableReader, (self.name, self._origin)

    def __deepcopy__(self, memo: object) -> "TableReader":
        return self

    def pull(self, ids: ArrayLike) -> Array:
        """What Table.pull gives at the reader's step: an id without a row has its first value."""
        call = Call(self._title)
        return call.result(self._core.pull(call.ids(ids), False))

    def pull_stored(self, ids: ArrayLike) -> Array:
        """As pull, but an id without a row gets zeros."""
        call = Call(self._title)
        return call.result(self._core.pull(call.ids(ids), True))

    def scan(self, batch_rows: int | None = None) -> _scans.Batches:
        """The ids that have a row, with those rows, all at one step: NumPy arrays of about 4 MiB,
        in no order."""
        return _scans.batches(self._core.scan(_scans.batch_rows_of(batch_rows)).next)


class ParameterReader:
    """A dense parameter that can only be read."""

    def __init__(self, name: str, handle: core.ParameterReader) -> None:
        self.name = name
        self.shape = tuple(handle.shape())
        self._core = handle

    def __repr__(self) -> str:
        return f"ParameterReader(name={self.name!r}, shape={self.shape})"

    def pull(self) -> Array:
        """A copy of the values, as a NumPy array."""
        return self._core.pull().numpy()


class _ByName(Mapping[str, Handle]):
    def __init__(self, names: Callable[[], Iterable[str]], find: Callable[[str], Handle]) -> None:
        self._names, self._find = names, find

    def __getitem__(self, name: str) -> Handle:
        if not isinstance(name, str):
            raise KeyError(name)
        try:
            return self._find(name)
        except RefusedError as error:
            raise KeyError(str(error)) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(list(self._names()))

    def __repr__(self) -> str:
        return repr(dict(self))


class Reader:
    """The `tables` and `parameters` of a checkpoint or a job, by name.

    Each call sees one whole step. `step` says which this thread's last call saw, and `metadata`,
    `path` and `lacks` are that checkpoint's. A pickled one opens the same checkpoint again, or
    attaches again, with the token of GRADSUM_TOKEN.
    """

    def __init__(self, origin: _Origin) -> None:
        self._origin = origin
        self._core = handle = origin.handle
        self.tables: Mapping[str, TableReader] = _ByName(
            handle.tables, lambda name: TableReader(name, origin)
        )
        self.parameters: Mapping[str, ParameterReader] = _ByName(
            handle.parameters, lambda name: ParameterReader(name, handle.parameter(name))
        )

    @property
    def step(self) -> int:
        return self._core.step()

    @property
    def metadata(self) -> str:
        return self._core.checkpoint()[1]

    @property
    def path(self) -> str:
        return os.fsdecode(self._core.checkpoint()[2])

    @property
    def lacks(self) -> str:
        return self._core.checkpoint()[3]

    def refresh(self) -> int:
        """A call that reads no rows. It returns its step."""
        return self._core.refresh()

    def pull(self, pulls: Iterable[tuple[TableReader, ArrayLike]]) -> list[Array]:
        """What each table's pull would give for its ids, all at one step."""
        calls, lent = [], []
        for pair in _checks.items(pulls, "pull", "its argument"):
            match pair:
                case (TableReader() as table, ids):
                    calls.append(Call(table._title))
                    lent.append((table._core, calls[-1].ids(ids)))
                case _:
                    raise _checks.refusal("pull", "pairs of a reader's table and ids", pair)
        return [call.result(each) for call, each in zip(calls, self._core.pull(lent), strict=True)]

    def __repr__(self) -> str:
        again = self._origin.attach_again
        where = f"servers={again.args[0]!r}" if again else f"path={self.path!r}"
        return f"Reader({where}, step={self.step})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self._origin,)


def open(folder: _checks.Path) -> Reader:
    """Reads the checkpoint that Worker.load would take, with no job and no declarations.

    It verifies the files and maps them, so rows take no memory of this process's own. The reader
    stays at that step, and whole, when later saves remove the checkpoint.
    """
    return Reader(_Origin(core.open(_checks.path(folder, "open"))))


def attach(
    servers: str | Sequence[str],
    job: str = "",
    *,
    token: str | None = None,
    timeout: float = 30.0,
    tls_ca_file: _checks.Path | None = None,
) -> Reader:
    """Reads a running or finished job on gradsum-server programs, or a folder that they serve.

    `servers` is "host:port" of each, and `job` the name that its workers gave; without one, that of
    GRADSUM_JOB or the one job that is there. `token` is the servers', or the one that can only
    read. A call waits up to `timeout` seconds for the servers, the job and a whole step. It then
    raises JobFailedError, and the next call tries again. A reader never holds the job up.
    """
    handle = core.attach(
        _checks.optional_path(tls_ca_file, "attach"),
        servers=_checks.addresses(servers),
        job=job,
        token="" if token is None else token,
        timeout_ms=_checks.milliseconds(timeout, "attach", "timeout"),
    )
    again = partial(attach, servers, job, timeout=timeout, tls_ca_file=tls_ca_file)
    return Reader(_Origin(handle, again))
