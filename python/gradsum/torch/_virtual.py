"""Tensors that have a table's shape and no storage. An operation fetches the rows that it needs."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from gradsum import RefusedError
from gradsum.torch._source import (
    VIEW_PROPERTIES,
    Function,
    Keywords,
    Loan,
    RowSource,
    as_plain_tensor,
    attribute_of,
    await_reduction,
    changes_first,
    ordinary,
    shares_memory,
)

# These need no rows.
_ABOUT_METADATA = frozenset(
    """__get__ __set__ __delete__ __len__ __dir__ _has_compatible_shallow_copy_type _is_view
    data_ptr detach_ dim element_size get_device has_names is_complex is_conj is_contiguous
    is_floating_point is_inference is_neg is_shared ndimension nelement numel requires_grad_
    retain_grad size storage_offset stride untyped_storage""".split()  # noqa: SIM905
)
_CONVERSIONS = frozenset(["to", "cpu", "cuda", "float", "double", "half", "bfloat16", "contiguous"])


class VirtualTensor(torch.Tensor):
    """A subclass says how rows are fetched, and which operations it can do without them."""

    source: Any

    def alias(self, like: torch.Tensor | None = None) -> torch.Tensor:
        """A detached tensor of the same rows, with the dtype and device of `like`."""
        with as_plain_tensor():
            like = self if like is None else like
            return make_virtual(type(self), self.source, self.shape, like.dtype, like.device)

    def fetch(self, ids: torch.Tensor) -> torch.Tensor:
        """New rows in this tensor's dtype, on its device."""
        with as_plain_tensor(), torch.inference_mode(False):
            return self.source.read(ids).to(self.device, self.dtype)

    def operate(self, name: str, func: Function, args: tuple[Any, ...], kwargs: Keywords) -> Any:
        """Does `func`, whose first virtual argument this is."""
        if args and args[0] is self:
            if name in ("detach", "data", "alias"):
                self.source.note_alias(alias := self.alias())
                return alias
            if name == "broadcast" and func is torch.distributed.broadcast:
                return None  # All workers see the same rows.
            if name == "__getitem__":
                return self._index(args[1])
            if name == "__setitem__":
                return self._assign(args[1], args[2])
            if name.startswith("new_"):
                return func(self._empty(0), *args[1:], **kwargs)
            if name in _CONVERSIONS or is_converting_module():
                empty = self._empty(0)
                converted = func(empty, *args[1:], **kwargs)
                if converted is empty:
                    return self
                if is_converting_module():
                    self._release_views()
                    return self.alias(converted)
        return _on_all_rows(name, func, args, kwargs)

    @classmethod
    def __torch_function__(
        cls, func: Function, types: Any, args: tuple[Any, ...] = (), kwargs: Keywords | None = None
    ) -> Any:
        name = func.__name__
        if name in _ABOUT_METADATA:
            attribute = attribute_of(func)
            if attribute not in VIEW_PROPERTIES or (name == "__set__" and is_converting_module()):
                with as_plain_tensor():
                    return func(*args, **kwargs or {})
            if name == "__set__":
                return args[0]._replace_rows(args[1])
            name = attribute
        return _operate(name, func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Keywords | None = None
    ) -> Any:
        """For what autograd itself does, since callers' operations never get this far."""
        name = func.overloadpacket.__name__
        if name == "view" and list(args[1]) == list(args[0].shape):
            name = "alias"
        return _first_virtual(args, kwargs).dispatch(name, func, args, kwargs or {})

    def dispatch(self, name: str, func: Function, args: tuple[Any, ...], kwargs: Keywords) -> Any:
        return self.operate(name, func, args, kwargs)

    def __repr__(self, *, tensor_contents: object = None) -> str:
        shape = ("any" if self.source.height is None else self.source.height, self.source.dim)
        return f"<{self.source.title}: {shape[0]} x {shape[1]}, {self.dtype}, on {self.device}>"

    def __format__(self, specification: str) -> str:
        return format(repr(self), specification)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.snapshot("a copy")

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.snapshot("pickling").__reduce_ex__(protocol)

    def snapshot(self, operation: str) -> torch.Tensor:
        """An ordinary tensor with all rows."""
        return self.alias().fetch(self.source.all_ids(operation))

    def allreduced(self, is_mean: bool) -> torch.Tensor:
        """For Worker.allreduce."""
        return self.snapshot("allreduce").detach() * (1 if is_mean else self.source.trainer.size)

    def _empty(self, *shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def _store(self, ids: torch.Tensor, rows: torch.Tensor) -> None:
        if self.requires_grad and torch.is_grad_enabled():
            raise RefusedError(
                f"{self.source.title} requires a gradient, so change it under torch.no_grad()"
            )
        self.source.write(ids, rows.detach())

    def _replace_rows(self, value: torch.Tensor) -> None:
        if isinstance(value, VirtualTensor) and value.source is self.source:
            return
        ids = self.source.all_ids("setting .data")
        if value.shape != self.shape:
            raise RefusedError(
                f"{self.source.title} has the shape {tuple(self.shape)}, and cannot take "
                f"{tuple(value.shape)}; resize a module before it gets a table"
            )
        rows = value.detach().to(torch.float32, copy=True)
        self._release_views()
        self.source.write(ids, rows)

    def _release_views(self) -> None:
        """Where PyTorch gives a tensor new memory, its earlier views keep the old values."""

    def _narrow(self, index: Any) -> tuple[torch.Tensor, tuple[Any, ...]]:
        """The distinct rows that `index` names, and the index that does the same to just those."""
        if isinstance(index, list) and _stands_for_tuple(index):
            index = tuple(index)
        first, *rest = index if isinstance(index, tuple) and index else (index,)
        height = self.source.height
        if isinstance(first, slice) and height is not None and first != slice(None):
            return torch.arange(*_ascending(first.indices(height))), (slice(None), *rest)
        if isinstance(first, bool) or not isinstance(
            first, int | np.integer | list | range | np.ndarray | torch.Tensor
        ):
            return self.source.all_ids("this index"), (first, *rest)
        ids = torch.as_tensor(first, device="cpu")
        if ids.dtype == torch.bool and ids.shape == (height,):
            ids = ids.nonzero()[:, 0]
        if ids.dtype not in (torch.int32, torch.int64) and ids.numel() > 0:
            return self.source.all_ids("this index"), (first, *rest)
        ids = ids.long()
        if height is not None:
            if (outside := ids[(ids < -height) | (ids >= height)]).numel() > 0:
                raise IndexError(f"{self.source.title} has {height} rows, and no row {outside[0]}")
            ids = ids % max(height, 1)
        distinct, places = ids.unique(return_inverse=True)
        return distinct, (0 if ids.ndim == 0 else places, *rest)

    def _index(self, index: Any) -> torch.Tensor:
        ids, index = self._narrow(index)
        rows = self.fetch(ids)
        return _lend(rows[index], self.source, ids, rows)

    def _assign(self, index: Any, value: Any) -> None:
        ids, index = self._narrow(index)
        rows = self.alias().fetch(ids)
        rows[index] = value.snapshot("assigning") if isinstance(value, VirtualTensor) else value
        self._store(ids, rows)


def make_virtual(
    kind: type[VirtualTensor],
    source: RowSource,
    shape: Iterable[int],
    dtype: torch.dtype,
    device: torch.device,
) -> Any:
    tensor = torch.Tensor._make_wrapper_subclass(kind, shape, dtype=dtype, device=device)
    tensor.source = source
    return tensor


def _ascending(indices: tuple[int, int, int]) -> tuple[int, int, int]:
    start, stop, step = indices
    if step <= 0:
        raise ValueError("a slice's step must be greater than zero")
    return start, max(start, stop), step


@torch._disable_dynamo
def _operate(name: str, func: Function, args: tuple[Any, ...], kwargs: Keywords) -> Any:
    return _first_virtual(args, kwargs).operate(name, func, args, kwargs)


def _first_virtual(args: tuple[Any, ...], kwargs: Keywords | None) -> VirtualTensor:
    for each in args:
        if isinstance(each, VirtualTensor):
            return each
    leaves = tree_leaves((args, kwargs))
    return next(each for each in leaves if isinstance(each, VirtualTensor))


def is_converting_module() -> bool:
    """Whether Module.to, or one of its relatives, is the caller.

    It replaces a parameter by its conversion, which must then be the same rows and not a copy.
    """
    frame = sys._getframe(1)
    for _ in range(12):
        if frame.f_code is torch.nn.Module._apply.__code__:
            return True
        frame = frame.f_back or frame
    return False


def _stands_for_tuple(index: list[Any]) -> bool:
    """PyTorch reads a short list of lists, tensors or slices as one index for each dimension."""
    return len(index) < 32 and not all(isinstance(each, int | np.integer) for each in index)


def _lend(result: Any, source: RowSource, ids: torch.Tensor, rows: torch.Tensor) -> Any:
    return Loan(source, ids, rows).lend(result) if shares_memory(result, rows) else result


def _on_all_rows(name: str, func: Function, args: tuple[Any, ...], kwargs: Keywords) -> Any:
    """Does `func` on ordinary tensors, and stores the rows of those that it changes."""
    fetched: list[tuple[VirtualTensor, torch.Tensor, torch.Tensor, int]] = []

    def fetch(tensor: VirtualTensor) -> torch.Tensor:
        ids = tensor.source.all_ids(name)
        rows = tensor.fetch(ids)
        fetched.append((tensor, ids, rows, rows._version))
        return rows

    args, kwargs = tree_map_only(VirtualTensor, fetch, (args, kwargs))
    result = func(*args, **kwargs)
    await_reduction(name, result)
    # Below autograd, where its own operations arrive, versions stand still.
    target = args[0] if args and changes_first(name) else None
    for tensor, ids, rows, version in fetched:
        if rows._version != version or target is rows:
            tensor._store(ids, rows)
            result = tensor if result is rows else result
        else:
            result = _lend(result, tensor.source, ids, rows)
    return result


def _check_new_data(tensor: torch.Tensor, data: torch.Tensor) -> bool:
    """Setting an ordinary tensor's `data` asks this, and nothing else, of one of ours."""
    if isinstance(data, VirtualTensor) and not isinstance(tensor, VirtualTensor):
        if is_converting_module():
            return False
        raise RefusedError(
            f"{data.source.title} has no memory that another tensor's .data could share; give "
            "that a clone()"
        )
    data = ordinary(data)
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_SUBCLASS_KEY)):
        return bool(torch._has_compatible_shallow_copy_type(tensor, data))


# Only calls with a subclass that has its own __torch_dispatch__ come by this key.
_SUBCLASS_KEY = torch._C.DispatchKey.PythonTLSSnapshot
_library = torch.library.Library("aten", "IMPL")
_library.impl("_has_compatible_shallow_copy_type", _check_new_data, _SUBCLASS_KEY.name)
