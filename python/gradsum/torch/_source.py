"""The rows behind a virtual tensor, and the copies of them that stand in for PyTorch's views."""

import weakref
import zlib
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from gradsum import RefusedError
from gradsum._arrays import is_virtual

#: Inside it a tensor of one of our subclasses is used as any tensor is.
as_plain_tensor = torch._C.DisableTorchFunctionSubclass
#: For use inside it, where they are faster than a subclass's own property.
get_grad, set_grad = torch.Tensor.grad.__get__, torch.Tensor.grad.__set__

Function = Callable[..., Any]
Keywords = dict[str, Any]

VIEW_PROPERTIES = frozenset(["data", "T", "mT", "H", "mH", "real", "imag"])
# They write to their first argument, and leave its version as it is.
_REDUCTIONS = frozenset(["all_reduce", "reduce"])
_CONVERSIONS = frozenset(["cpu", "float", "to", "type"])
# PyTorch refuses these for a subclass with its own __torch_dispatch__.
_EXPORTS = frozenset(["__array__", "numpy", "tolist"])
# Of each LentTensor. As an attribute it would be copied with the tensor by checkpointing code.
_loan_of = WeakIdKeyDictionary()


def checksum(tensor: torch.Tensor, start: int = 0) -> int:
    return zlib.crc32(as_bytes(tensor).numpy(), start)


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8)


class RowSource:
    """What a virtual tensor and its aliases stand for."""

    title: str
    height: int | None
    dim: int
    whole_bytes_max: int
    #: NumPy arrays of lent rows, and what those rows' checksum was. Nothing tells of a write there.
    arrays: tuple[tuple["Loan", np.ndarray, int], ...] = ()

    def read(self, ids: torch.Tensor) -> torch.Tensor:
        """New float32 rows on the host."""
        raise NotImplementedError

    def write(self, ids: torch.Tensor, rows: torch.Tensor) -> None:
        """`ids` are distinct, and on the host."""
        raise NotImplementedError

    def edition(self) -> Hashable:
        """It differs whenever the rows may."""
        raise NotImplementedError

    def note_loan(self, loan: "Loan") -> None:
        """A table remembers its loans, to settle them before its rows are replaced."""

    def note_alias(self, alias: torch.Tensor) -> None:
        """A table remembers what `data` and `detach` have given, for the same reason."""

    def note_array(self, loan: "Loan", array: np.ndarray) -> None:
        self.arrays += ((loan, array, checksum(loan.rows)),)

    def piece(self) -> int:
        """Rows are compared and copied so many at a time, which needs little memory of its own."""
        return 1 + (32 << 20) // (4 * self.dim)

    def fits(self) -> bool:
        """Whether all rows may be brought into this process."""
        return self.height is not None and 4 * self.height * self.dim <= self.whole_bytes_max

    def all_ids(self, operation: str) -> torch.Tensor:
        if self.fits():
            return torch.arange(self.height, device="cpu")
        size = "takes any id"
        if self.height is not None:
            size = f"has more than whole_bytes_max, {self.whole_bytes_max} bytes"
        raise RefusedError(
            f"{operation} needs all rows of {self.title}, which {size}. Index the rows that you "
            "need, as in weight[ids]; for a penalty, use those or the optimizer's weight_decay"
        )

    def collect_arrays(self) -> None:
        """Stores what was written to them. A later write would be lost, so it is made to raise."""
        arrays, self.arrays = self.arrays, ()
        for loan, array, before in arrays:
            array.flags.writeable = False
            if checksum(loan.rows) != before:
                loan.store(loan.rows)


class Loan:
    """Rows that were just read. Views of them follow the source, and a write goes back to it.

    Rows that `are_converted` stand for a tensor of another dtype or device, so converting them to
    their own makes a copy.
    """

    def __init__(
        self, source: RowSource, ids: torch.Tensor, rows: torch.Tensor, are_converted: bool = False
    ) -> None:
        self.are_converted = are_converted
        self.source: RowSource | None = source
        self.ids, self.rows = ids, rows.detach()
        self._edition = source.edition()
        source.note_loan(self)

    def lend(self, result: Any) -> Any:
        """`result`, with all in it that shares the rows' memory tied to the source."""
        if _is_several(result):
            return type(result)([self._tie(each) for each in result])
        return self._tie(result)

    def refresh(self) -> None:
        if self.source is not None and (now := self.source.edition()) != self._edition:
            with torch.inference_mode(False):
                self.rows.copy_(self.source.read(self.ids))
            self._edition = now

    def store(self, view: torch.Tensor) -> None:
        """The rows that an ordinary `view` of them reaches."""
        if self.source is None or view.numel() == 0:
            return
        reach = sum((size - 1) * step for size, step in zip(view.shape, view.stride(), strict=True))
        start = view.data_ptr() - self.rows.data_ptr()
        first, last = (
            each // self.rows[0].nbytes for each in (start, start + reach * view.element_size())
        )
        self._edition = None  # If the write is refused, the next use reads the rows again.
        ids, rows = self.ids[first : last + 1], self.rows[first : last + 1]
        self.source.write(ids, rows)
        rows.data.copy_(self.source.read(ids))  # What is stored is the lowest rank's write.
        self._edition = self.source.edition()

    def settle(self) -> None:
        """From now on its views are ordinary memory."""
        self.refresh()
        self.source = None

    def _tie(self, value: Any) -> Any:
        if self.source is None or not shares_memory(value, self.rows):
            return value
        if isinstance(value, np.ndarray):
            self.source.note_array(self, value)
            return value
        if value.requires_grad:
            value = value.as_subclass(LentTensor)
        else:
            value = torch.Tensor._make_subclass(LentTensor, value)
        _loan_of[value] = self
        return value


Loans = weakref.WeakSet[Loan]


class LentTensor(torch.Tensor):
    """A view of a loan's rows."""

    @property
    def loan(self) -> Loan:
        loan: Loan = _loan_of[self]
        return loan

    @classmethod
    @torch._disable_dynamo
    def __torch_function__(
        cls, func: Function, types: Any, args: tuple[Any, ...] = (), kwargs: Keywords | None = None
    ) -> Any:
        name = func.__name__
        if name == "__get__" and attribute_of(func) not in VIEW_PROPERTIES:
            with as_plain_tensor():
                return func(*args)
        if name in _EXPORTS:
            return args[0].loan.lend(func(ordinary(args[0]), *args[1:], **kwargs or {}))
        arguments = tree_leaves((args, kwargs))
        if any(map(is_virtual, arguments)):
            return NotImplemented  # The virtual tensor fetches its rows first.
        views = [each for each in arguments if type(each) is LentTensor]
        loans = dict.fromkeys(each.loan for each in views)
        for loan in loans:
            loan.refresh()
        with as_plain_tensor():
            versions = list(map(_version_of, views))
            result = func(*args, **kwargs or {})
            if name in _CONVERSIONS and type(result) is LentTensor and result.loan.are_converted:
                return result.clone()
            await_reduction(name, result)
            # Where a write may leave the version as it is, the function's name has to tell.
            goes_by_name = None in versions or name in _REDUCTIONS or name.startswith("_foreach_")
            targets = tree_leaves(args[:1]) if goes_by_name and changes_first(name) else []
            for view, version in zip(views, versions, strict=True):
                if any(view is each for each in targets) or _version_of(view) != version:
                    view.loan.store(view)
            for loan in loans:
                result = loan.lend(result)
        return result

    @classmethod
    def __torch_dispatch__(
        cls, func: Function, types: Any, args: tuple[Any, ...] = (), kwargs: Keywords | None = None
    ) -> Any:
        """Some calls, such as torch.tensor, come only this way."""
        for each in tree_leaves((args, kwargs)):
            if loan := torch.is_tensor(each) and _loan_of.get(each):
                loan.refresh()
        with as_plain_tensor(), torch._C._DisableTorchDispatch():
            return func(*args, **kwargs or {})

    def __repr__(self, *, tensor_contents: object = None) -> str:
        return repr(ordinary(self))

    def __format__(self, specification: str) -> str:
        return format(ordinary(self), specification)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return ordinary(self).clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return ordinary(self).__reduce_ex__(protocol)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "_is_param":
            super().__setattr__(name, value)
            return
        # torch.nn.Parameter has been made of it, which is to train on rows of its own.
        own = torch.nn.Parameter(ordinary(self).detach().clone(), self.requires_grad)
        del _loan_of[self]
        torch.utils.swap_tensors(self, own)


def ordinary(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, up to date, and no longer tied to a source."""
    if type(tensor) is not LentTensor:
        return tensor
    tensor.loan.refresh()
    with as_plain_tensor():
        return tensor.as_subclass(torch.Tensor)


def attribute_of(accessor: Function) -> str:
    """The name of the property that a `__get__` or a `__set__` is of."""
    return getattr(getattr(accessor, "__self__", None), "__name__", "")


def changes_first(name: str) -> bool:
    """Whether PyTorch's function of that name writes to its first argument."""
    if name.startswith("__"):
        return name in ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__")
    return name.endswith("_") or name in _REDUCTIONS


def await_reduction(name: str, result: Any) -> None:
    """Waits for a reduction that was only started, so that its rows can be stored."""
    if name in _REDUCTIONS and hasattr(result, "wait"):
        result.wait()


def _is_several(result: Any) -> bool:
    """Whether it is a sequence of tensors, as from `split`. That of `tolist` is not."""
    return isinstance(result, tuple | list) and len(result) > 0 and torch.is_tensor(result[0])


def shares_memory(value: Any, rows: torch.Tensor) -> bool:
    if _is_several(value):
        return any(shares_memory(each, rows) for each in value)
    if isinstance(value, np.ndarray):
        return bool(rows.is_cpu and 0 <= value.ctypes.data - rows.data_ptr() < rows.nbytes)
    if type(value) is not torch.Tensor or value.layout != torch.strided:
        return False
    return bool(value.untyped_storage().data_ptr() == rows.untyped_storage().data_ptr() != 0)


def _version_of(tensor: torch.Tensor) -> int | None:
    return None if tensor.is_inference() else int(tensor._version)
