"""Reads a checkpoint, with no job. Any number of threads and forked processes may share these."""

import os
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from gradsum import _checks, _scans
from gradsum._arrays import Array, ArrayLike, Call
from gradsum._native import core

Handle = TypeVar("Handle")


class TableReader:
    """A table that can only be read, as it was at `step`. So many ids have a row: `stored_rows`."""

    def __init__(self, name: str, handle: core.TableReader, step: int) -> None:
        self.name, self.step = name, step
        self.dim, self.rows, self.stored_rows, self.wire, self.evict_after_steps = handle.facts()
        self._core = handle
        self._title = f"pull from table {name!r}"

    def __repr__(self) -> str:
        return f"TableReader(name={self.name!r}, dim={self.dim}, rows={self.rows})"

    def __deepcopy__(self, memo: object) -> "TableReader":
        return self

    def pull(self, ids: ArrayLike) -> Array:
        """What Table.pull gave at the reader's step: an id without a row has its first value."""
        call = Call(self._title)
        return call.result(self._core.pull(call.ids(ids), False))

    def pull_stored(self, ids: ArrayLike) -> Array:
        """As pull, but an id without a row gets zeros."""
        call = Call(self._title)
        return call.result(self._core.pull(call.ids(ids), True))

    def scan(self, batch_rows: int | None = None) -> _scans.Batches:
        """The ids that have a row, with those rows: NumPy arrays of about 4 MiB, in no order."""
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
    def __init__(self, kind: str, handles: dict[str, Handle]) -> None:
        self._kind, self._handles = kind, handles

    def __getitem__(self, name: str) -> Handle:
        if name not in self._handles:
            known = reprlib.repr(list(self._handles))
            raise KeyError(f"the checkpoint has no {self._kind} {name!r}; it has {known}")
        return self._handles[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._handles)

    def __len__(self) -> int:
        return len(self._handles)

    def __repr__(self) -> str:
        return repr(self._handles)


class Reader:
    """The `tables` and `parameters` of one `step`, by name. The rest is as in Checkpoint.

    A pickled one opens the same checkpoint again, if that is still there.
    """

    def __init__(self, handle: core.Reader) -> None:
        self.step, self.metadata, path, self.lacks = handle.checkpoint()
        self.path = os.fsdecode(path)
        self.tables: Mapping[str, TableReader] = _ByName(
            "table",
            {name: TableReader(name, each, self.step) for name, each in handle.tables().items()},
        )
        self.parameters: Mapping[str, ParameterReader] = _ByName(
            "parameter",
            {name: ParameterReader(name, each) for name, each in handle.parameters().items()},
        )

    def __repr__(self) -> str:
        return f"Reader(path={self.path!r}, step={self.step})"

    def __reduce__(self) -> tuple[Any, ...]:
        return open, (self.path,)


def open(folder: _checks.Path) -> Reader:
    """Reads the checkpoint that Worker.load would take, with no job and no declarations.

    It verifies the files and maps them, so rows take no memory of this process's own. The reader
    stays at that step, and whole, when later saves remove the checkpoint.
    """
    return Reader(core.open(_checks.path(folder, "open")))
