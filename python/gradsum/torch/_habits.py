"""Learns which parts of a batch a model looks up, to find the same parts of the next batch."""

import math
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from gradsum.torch._parts import Path, is_plain, parts_of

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
    """A part of a batch, or a view of it."""

    path: Path
    whole: _Layout | None = None
    view: _Layout | None = None
    offset: int = 0

    def find(self, parts: Mapping[Path, Any]) -> Any:
        part: Any = parts.get(self.path)
        if self.whole is None or self.view is None:
            return part
        if not _is_ids(part) or part.ndim != len(self.whole.shape):
            return None
        if _layout(part) == self.whole:
            return part.as_strided(*self.view, part.storage_offset() + self.offset)
        if self.view.shape == (math.prod(self.whole.shape),):
            return part.flatten()
        # The pieces of a flat list, such as a jagged batch's features, move with its contents.
        index = _index_of(self.whole, self.view, self.offset) if part.ndim > 1 else None
        fits = index is not None and all(
            isinstance(each, slice) or -size <= each < size
            for each, size in zip(index, part.shape, strict=True)
        )
        return part[index] if fits else None


def _index_of(whole: _Layout, view: _Layout, offset: int) -> tuple[int | slice, ...] | None:
    """What takes the view from the whole, with ends that count from the back, for other sizes."""
    index: list[int | slice] = []
    axes = list(zip(*view, strict=True))
    for size, stride in zip(*whole, strict=True):
        start, offset = divmod(offset, stride or 1)
        if axes and axes[0][1] == stride:
            index.append(slice(start, start + axes.pop(0)[0] - size or None))
        else:
            index.append(-1 if start == size - 1 else start)
    return None if axes or offset else tuple(index)


def _is_ids(value: Any) -> bool:
    return bool(is_plain(value) and value.is_cpu and value.dtype in (torch.int64, torch.int32))


def _layout(tensor: torch.Tensor) -> _Layout:
    return _Layout(tuple(tensor.shape), tensor.stride())


def _reach(tensor: torch.Tensor) -> int:
    """How many elements after its first its last one lies."""
    return sum((size - 1) * step for size, step in zip(*_layout(tensor), strict=True))


class Habits:
    """The lookups that were made of the last batch. A wrong guess from them costs only time."""

    def __init__(self) -> None:
        self._lookups: dict[tuple[Hashable, _Place], Fetch] = {}
        #: How each weight or collection was last looked up, by its identity.
        self.ways: dict[int, Fetch] = {}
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
        self.ways[fetch.key[1]] = fetch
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
