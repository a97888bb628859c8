"""A wrapper for a DataLoader that fetches each batch's rows while the batch before computes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar, cast

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

from gradsum import RefusedError, _checks
from gradsum.torch import _collection
from gradsum.torch._habits import Fetch, Habits
from gradsum.torch._parts import mark_of, parts_of
from gradsum.torch._weight import TableWeight

Batch = TypeVar("Batch")
Loader = TypeVar("Loader", bound=Iterable[Any])
IdsOf = Callable[[Any], Mapping[torch.nn.Module, Any]]


@dataclass
class _Failure:
    """What the loader has raised in place of a batch. It is raised again when that batch is due."""

    error: Exception


def _target_of(module: object) -> object:
    """What a module's lookups are noted under."""
    if isinstance(module, torch.nn.Module):
        if _collection.is_joint(module):
            return module
        if isinstance(weight := module._parameters.get("weight"), TableWeight):
            return weight
    expected = (
        "as keys an Embedding, EmbeddingBag or EmbeddingBagCollection whose rows are in tables"
    )
    raise _checks.refusal("prefetch", expected, module)


def _as_ids(given: Any, target: object) -> Any:
    if not isinstance(target, TableWeight):
        return given
    ids = torch.tensor(given) if isinstance(given, np.ndarray) else given
    if not torch.is_tensor(ids) or ids.dtype not in (torch.int32, torch.int64):
        raise _checks.refusal("prefetch", "int32 or int64 ids, or a list of such tensors", given)
    return ids


def _may_refill(loader: Any) -> bool:
    if type(loader) is not DataLoader:
        return True
    return bool(loader.num_workers == 0 and loader.collate_fn is not default_collate)


class PrefetchingLoader(Generic[Batch]):
    """What `prefetch` makes of an iterable. Its length and attributes are the iterable's."""

    __slots__ = ("_habits", "_ids", "_loader", "_state")

    def __init__(self, loader: Iterable[Batch], ids: IdsOf | None) -> None:
        self._loader = loader
        self._ids = ids
        self._habits = Habits()
        #: The loader's state before it gave the batch that is waiting, while one is.
        self._state: Any = None

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return bool(self._loader)

    def __reduce__(self) -> tuple[Any, ...]:
        return prefetch, (self._loader, self._ids)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self._loader, name)
        return {"state_dict": self._state_dict, "load_state_dict": self._load}.get(name, found)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in PrefetchingLoader.__slots__:
            super().__setattr__(name, value)
        else:
            setattr(self._loader, name, value)

    def _state_dict(self) -> Any:
        return self._loader.state_dict() if self._state is None else deepcopy(self._state)  # type: ignore[attr-defined]

    def _load(self, *arguments: Any, **keywords: Any) -> Any:
        self._state = None
        return self._loader.load_state_dict(*arguments, **keywords)  # type: ignore[attr-defined]

    def __iter__(self) -> Iterator[Batch]:
        self._state = None
        batches = iter(self._loader)
        waiting = self._read(batches)
        while waiting:
            batch = waiting.pop()
            if isinstance(batch, _Failure):
                raise batch.error
            waiting = self._read_after(batch, batches)
            if waiting and not isinstance(waiting[0], _Failure):
                self._prefetch(waiting[0])
            with self._habits.watching(batch):
                yield batch
        self._state = None

    def _read_after(self, batch: Batch, batches: Iterator[Batch]) -> list[Any]:
        if hasattr(self._loader, "state_dict"):
            self._state = deepcopy(self._loader.state_dict())
        parts = list(parts_of(batch).values()) if _may_refill(self._loader) else []
        before = list(map(mark_of, parts))
        following = self._read(batches)
        if before != list(map(mark_of, parts)):
            raise RefusedError(
                "prefetch: the loader has written a batch over the one before, so it cannot be "
                "read ahead. Let it yield copies"
            )
        return following

    @staticmethod
    def _read(batches: Iterator[Batch]) -> list[Any]:
        """A batch, a failure or nothing."""
        try:
            return list(islice(batches, 1))
        except Exception as error:
            return [_Failure(error)]

    def _prefetch(self, batch: Batch) -> None:
        wanted = (
            self._habits.lookups_for(batch) if self._ids is None else self._named(self._ids(batch))
        )
        for fetch, ids in wanted:
            with suppress(RefusedError):  # The forward pass will refuse those ids, in their turn.
                fetch(ids)

    def _named(self, given: object) -> Iterator[tuple[Fetch, Any]]:
        if not isinstance(given, Mapping):
            raise _checks.refusal("prefetch", "`ids` to return a dict of modules", given)
        for module, lookups in given.items():
            target = _target_of(module)
            for each in lookups if isinstance(lookups, list | tuple) else [lookups]:
                ids = _as_ids(each, target)
                if fetch := self._habits.ways.get(id(target)):
                    yield fetch, ids


def _twin(kind: type, loader: object) -> Any:
    """An object of that class with the very attributes of `loader`, not copies of them."""
    twin: Any = object.__new__(kind)
    twin.__dict__ = loader.__dict__
    return twin


def _prefetching_class(plain: type, ids: IdsOf | None) -> type:
    """Lightning gives each rank its share only of a real DataLoader, which it builds anew from its
    class and attributes. So the class itself does the prefetching."""

    def wrapper(self: Any) -> PrefetchingLoader[Any]:
        if not hasattr(self, "_prefetching"):
            self._prefetching = PrefetchingLoader(_twin(plain, self), ids)
        found: PrefetchingLoader[Any] = self._prefetching
        return found

    def forward(name: str) -> Callable[..., Any]:
        return lambda self, *words, **keywords: getattr(wrapper(self), name)(*words, **keywords)

    names = [name for name in ("__iter__", "state_dict", "load_state_dict") if hasattr(plain, name)]
    members = {name: forward(name) for name in [*names, "__reduce__"]}
    return type(plain.__name__, (plain,), members | {"__slots__": ("_prefetching",)})


def prefetch(loader: Loader, ids: IdsOf | None = None) -> Loader:
    """Gives the loader's batches, and fetches the rows of each while the one before computes.

    It learns from the forward passes which tensors of a batch, or views of them, reach which
    tables. Where the model computes its ids, `ids(batch)` returns them in a dict by module. The
    rows are always those that a plain pull would give. A DataLoader stays one of its class.
    """
    if not isinstance(loader, Iterable) and not hasattr(loader, "__getitem__"):
        raise _checks.refusal("prefetch", "a DataLoader or another iterable", loader)
    if ids is not None and (not callable(ids) or isinstance(ids, torch.nn.Module)):
        raise _checks.refusal("prefetch", "a function of a batch for ids", ids)
    if isinstance(loader, DataLoader):
        return cast(Loader, _twin(_prefetching_class(type(loader), ids), loader))
    return cast(Loader, PrefetchingLoader(loader, ids))
