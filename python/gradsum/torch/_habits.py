"""Learns which parts of a batch a model looks up, to find the same parts of the next batch."""

import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

# The keys, indices and attributes that lead from a batch to one of its parts.
Path = tuple[Hashable, ...]

_DEPTH_MAX = 4
# A longer list holds examples or text, and not a batch's fields.
_FIELDS_MAX = 1024

# Those whose batch is being computed.
watchers: weakref.WeakSet["Habits"] = weakref.WeakSet()


class Fetch:
    """One way to prefetch ids: `function(target, ids, *settings)`. It lets its target be freed."""

    def __init__(
        self, function: Callable[..., None], target: Any, settings: tuple[Hashable, ...] = ()
    ) -> None:
        self.key = (function, id(target), settings)
        self._target = weakref.ref(target)

    def __call__(self, ids: Any) -> None:
        function, _, settings = self.key
        if (target := self._target()) is not None:
            function(target, ids, *settings)


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Place(NamedTuple):
    """A part of a batch, or a view of it that holds while the part has the same layout."""

    path: Path
    whole: _Layout | None = None
    view: _Layout | None = None
    offset: int = 0

    def find(self, parts: Mapping[Path, Any]) -> Any:
        part: Any = parts.get(self.path)
        if self.view is None:
            return part
        if not _is_ids(part) or _layout(part) != self.whole:
            return None
        return part.as_strided(*self.view, part.storage_offset() + self.offset)


def _is_ids(value: Any) -> bool:
    if type(value) is not torch.Tensor or value.layout is not torch.strided or value.is_nested:
        return False
    return bool(value.is_cpu and value.dtype in (torch.int64, torch.int32))


def _layout(tensor: torch.Tensor) -> _Layout:
    return _Layout(tuple(tensor.shape), tensor.stride())


def _reach(tensor: torch.Tensor) -> int:
    """How many elements after its first its last one lies."""
    return sum((size - 1) * step for size, step in zip(*_layout(tensor), strict=True))


def parts_of(batch: Any, path: Path = ()) -> dict[Path, Any]:
    """The batch, and all tensors, containers and objects within it."""
    parts = {path: batch}
    if torch.is_tensor(batch) or len(path) == _DEPTH_MAX:
        return parts
    fields: Mapping[Any, Any]
    if isinstance(batch, list | tuple):
        fields = dict(enumerate(batch)) if len(batch) <= _FIELDS_MAX else {}
    else:
        fields = batch if isinstance(batch, Mapping) else getattr(batch, "__dict__", {})
    for key, value in fields.items() if len(fields) <= _FIELDS_MAX else ():
        if not isinstance(value, str | bytes | int | float):
            parts |= parts_of(value, (*path, key))
    return parts


class Habits:
    """The lookups that were made of the last batch. A wrong guess from them costs only time."""

    def __init__(self) -> None:
        self._lookups: dict[tuple[Hashable, _Place], Fetch] = {}
        # The batch that is being computed: its parts by identity, and its ids by their memory.
        self._parts: dict[int, tuple[Path, Any]] = {}
        self._storages: dict[int, list[tuple[Path, torch.Tensor]]] = {}

    @contextmanager
    def watching(self, batch: Any) -> Iterator[None]:
        self._lookups, self._parts, self._storages = {}, {}, {}
        for path, part in parts_of(batch).items():
            self._parts[id(part)] = (path, part)
            if _is_ids(part):
                self._storages.setdefault(part.untyped_storage().data_ptr(), []).append(
                    (path, part)
                )
        watchers.add(self)
        try:
            yield
        finally:
            watchers.discard(self)
            self._parts, self._storages = {}, {}

    def note(self, fetch: Fetch, ids: Any) -> None:
        if (place := self._place_of(ids)) is not None:
            self._lookups[fetch.key, place] = fetch

    def lookups_for(self, batch: Any) -> list[tuple[Fetch, Any]]:
        parts = parts_of(batch) if self._lookups else {}
        found = ((fetch, place.find(parts)) for (_, place), fetch in self._lookups.items())
        return [(fetch, ids) for fetch, ids in found if ids is not None]

    def _place_of(self, ids: Any) -> _Place | None:
        if id(ids) in self._parts:
            return _Place(self._parts[id(ids)][0])
        if not _is_ids(ids):
            return None
        for path, part in self._storages.get(ids.untyped_storage().data_ptr(), ()):
            offset = ids.storage_offset() - part.storage_offset()
            if ids.dtype is part.dtype and 0 <= offset <= offset + _reach(ids) <= _reach(part):
                return _Place(path, _layout(part), _layout(ids), offset)
        return None


def note_lookup(function: Callable[..., None], target: Any, ids: Any, *settings: Hashable) -> None:
    """For each forward pass on a table, with the function that would prefetch its ids."""
    for habits in list(watchers) if watchers else ():
        habits.note(Fetch(function, target, settings), ids)
