"""A wrapper for a DataLoader that fetches each batch's rows while the batch before computes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

import torch

from gradsum import RefusedError, _checks
from gradsum.torch import _collection, _lookups
from gradsum.torch._habits import Fetch, Habits, parts_of
from gradsum.torch._weight import TableWeight

Batch = TypeVar("Batch")
IdsOf = Callable[[Any], Mapping[torch.nn.Module, Any]]


@dataclass
class _Failure:
    """What the loader has raised in place of a batch. It is raised again when that batch is due."""

    error: Exception


def _fetch_for(module: object) -> Fetch:
    if isinstance(module, torch.nn.Module):
        if _collection.is_joint(module):
            return Fetch(_collection.prefetch, module)
        weight = module._parameters.get("weight")
        if isinstance(weight, TableWeight):
            if hasattr(module, "include_last_offset"):
                return Fetch(_lookups.prefetch_bags, weight, (module.padding_idx,))
            return Fetch(_lookups.prefetch_rows, weight)
    raise _checks.refusal("prefetch", "modules whose rows are in tables as the keys", module)


def _tensors_in(batch: object) -> list[torch.Tensor]:
    parts = parts_of(batch).values()
    return [each for each in parts if type(each) is torch.Tensor and each.layout is torch.strided]


def _contents(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    dense = (each.detach().cpu() for each in tensors if not each.is_nested)
    return [
        each.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
        for each in dense
    ]


class PrefetchingLoader(Generic[Batch]):
    """What `prefetch` returns. It has the loader's length and attributes."""

    def __init__(self, loader: Iterable[Batch], ids: IdsOf | None) -> None:
        self.loader = loader
        self._ids = ids
        self._habits = Habits()
        #: The loader's state before it gave the batch that is waiting, while one is.
        self._state: Any = None

    def __len__(self) -> int:
        return len(self.loader)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if name == "loader" or name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.loader, name)
        if name == "state_dict":
            return lambda: found() if self._state is None else self._state
        if name == "load_state_dict":
            self._state = None
        return found

    def __iter__(self) -> Iterator[Batch]:
        self._state = None
        batches = iter(self.loader)
        waiting = self._read(batches)
        is_first = True
        while waiting:
            batch = waiting.pop()
            if isinstance(batch, _Failure):
                raise batch.error
            waiting = self._read_after(batch, batches, is_first)
            is_first = False
            if waiting and not isinstance(waiting[0], _Failure):
                self._prefetch(waiting[0])
            if self._ids is None:
                with self._habits.watching(batch):
                    yield batch
            else:
                yield batch
        self._state = None

    def _read_after(self, batch: Batch, batches: Iterator[Batch], checks: bool) -> list[Any]:
        if hasattr(self.loader, "state_dict"):
            self._state = deepcopy(self.loader.state_dict())
        tensors = _tensors_in(batch) if checks else []
        before = _contents(tensors)
        following = self._read(batches)
        if not all(map(torch.equal, before, _contents(tensors))):
            raise RefusedError(
                "prefetch: the loader has written its second batch over its first, so it cannot be "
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
        if self._ids is None:
            wanted = self._habits.lookups_for(batch)
        else:
            given = self._ids(batch)
            if not isinstance(given, Mapping):
                raise _checks.refusal("prefetch", "`ids` to return a dict of modules", given)
            wanted = [(_fetch_for(module), ids) for module, ids in given.items()]
        for fetch, ids in wanted:
            with suppress(RefusedError):  # The forward pass will refuse those ids, in their turn.
                fetch(ids)


def prefetch(loader: Iterable[Batch], ids: IdsOf | None = None) -> PrefetchingLoader[Batch]:
    """Gives the loader's batches, and fetches the rows of each while the one before computes.

    It learns from the forward passes which tensors of a batch, or views of them, reach which
    tables. Where the model computes its ids, `ids(batch)` returns them in a dict by module. The
    rows are always those that a plain pull would give.
    """
    if not isinstance(loader, Iterable) and not hasattr(loader, "__getitem__"):
        raise _checks.refusal("prefetch", "a DataLoader or another iterable", loader)
    if ids is not None and (not callable(ids) or isinstance(ids, torch.nn.Module)):
        raise _checks.refusal("prefetch", "a function of a batch for ids", ids)
    return PrefetchingLoader(loader, ids)
