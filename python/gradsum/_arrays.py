"""Lends the caller's arrays to the compiled module, and gives its results back in their kind."""

import operator
import sys
from typing import Any, TypeAlias

import numpy as np

from gradsum._checks import refusal
from gradsum._native import RefusedError, core
from gradsum._pool import ThreadPool

#: A NumPy array or a PyTorch tensor, which cannot be named without importing it.
Array: TypeAlias = Any
#: Those, a nested list, a number, or a host array with DLPack or the buffer protocol.
ArrayLike: TypeAlias = Any

_DTYPES = ("float16", "float32", "float64", "int32", "int64", "complex64", "complex128")
_NUMPY_DTYPES = frozenset(map(np.dtype, _DTYPES))
_TORCH_DTYPES = frozenset(f"torch.{name}" for name in (*_DTYPES, "bfloat16"))
_SEQUENCES = (list, tuple, range)
_INT64 = np.dtype(np.int64)
ABSENT = core.Tensor()


def _torch() -> Any:
    return sys.modules.get("torch")


def is_torch(value: object) -> bool:
    return type(value) is not np.ndarray and isinstance(value, getattr(_torch(), "Tensor", ()))


def is_virtual(value: object) -> bool:
    """Whether it is a table's weight or gradient from gradsum.torch, which has no memory."""
    return hasattr(type(value), "allreduced")


def is_literal(value: object) -> bool:
    """Whether it is a Python number or sequence, and so has no dtype of its own."""
    return isinstance(value, _SEQUENCES) or type(value) in (int, float, complex)


def _dtype_name(array: Array) -> str:
    return str(array.dtype).removeprefix("torch.") if is_torch(array) else str(array.dtype.name)


def _bad_dtype(dtype: object, operation: str) -> RefusedError:
    return RefusedError(
        f"{operation}: expected {', '.join(_DTYPES)} or PyTorch's bfloat16, got {dtype}"
    )


def stream_of(gpu: int) -> int:
    return int(_torch().cuda.current_stream(gpu).cuda_stream)


def room_for_rows(shape: tuple[int, ...], device: object) -> tuple[Array, core.Tensor]:
    """A float32 tensor in PyTorch's allocator, and the same for the compiled module to fill."""
    torch = _torch()
    rows = torch.empty(shape, dtype=torch.float32, device=device)
    return rows, core.borrow(torch.utils.dlpack.to_dlpack(rows), True, stream_of(rows.device.index))


def as_array(value: ArrayLike, operation: str) -> Array:
    if type(value) is np.ndarray or is_torch(value):
        return value
    try:
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise RefusedError(f"{refusal(operation, 'an array', value)}: {error}") from None


def convert(numbers: Array, other: Array, operation: str) -> Array:
    """A NumPy array in the dtype of `other` and on its device, if only rounding is lost."""
    name = _dtype_name(other)
    if name not in (*_DTYPES, "bfloat16"):
        raise _bad_dtype(other.dtype, operation)
    dtype = np.dtype("float32" if name == "bfloat16" else name)
    fits = numbers.size == 0 or np.can_cast(numbers.dtype, dtype, "same_kind")
    if fits:
        with np.errstate(over="ignore"):
            converted = numbers.astype(dtype)
        fits = dtype.kind != "i" or np.array_equal(converted, numbers)
    if not fits:
        raise refusal(operation, f"numbers that {name} can hold", numbers.tolist())
    return _torch().from_numpy(converted).to(other) if is_torch(other) else converted


def as_dtype_of(value: ArrayLike, other: Array, operation: str) -> Array:
    """A number or list converted to suit `other`. An array stays as it is."""
    array = as_array(value, operation)
    return convert(array, other, operation) if is_literal(value) else array


def as_ids(value: ArrayLike, operation: str) -> Array:
    """An int32, int64 or uint64 array."""
    if type(value) is np.ndarray and value.dtype == _INT64:
        return value
    ids = as_array(value, operation)
    kind = _dtype_name(ids)
    if kind in ("int64", "int32", "uint64"):
        return ids
    if kind.startswith(("int", "uint")):
        return ids.long() if is_torch(ids) else ids.astype(np.int64)
    if not is_literal(value) or kind == "bool":
        raise RefusedError(f"{operation}: expected integer ids, got {kind}")
    # NumPy makes floats of an empty list, and of one that no single integer dtype can hold.
    patterns = []
    for item in np.asarray(value, dtype=object).flat:
        if not isinstance(item, int | np.integer) or not -(2**63) <= int(item) < 2**64:
            raise refusal(operation, "integer ids of up to 64 bits", item)
        patterns.append(operator.index(item) % 2**64)
    unsigned = np.array(patterns, np.uint64).reshape(ids.shape)
    return unsigned if ids.size > 0 and ids.min() >= 0 else unsigned.view(np.int64)


def is_unsigned(ids: Array) -> bool:
    return bool(ids.dtype == (_torch().uint64 if is_torch(ids) else np.uint64))


def namespace(array: Array) -> Any:
    return _torch() if is_torch(array) else np


def signed(ids: Array) -> Array:
    """The same 64-bit patterns, in the dtype that the library takes."""
    if isinstance(ids, np.ndarray) and not ids.dtype.isnative:
        ids = ids.astype(ids.dtype.newbyteorder("="))
    return ids.view(namespace(ids).int64) if is_unsigned(ids) else ids


class Call:
    """One operation's arguments. Its results are PyTorch tensors if any of them was."""

    __slots__ = ("gives_torch", "gpu_ids", "operation")

    def __init__(self, operation: str, gives_torch: bool = False) -> None:
        self.operation = operation
        self.gives_torch = gives_torch
        #: The shape and device of its ids, if they are on a GPU.
        self.gpu_ids: tuple[tuple[int, ...], object] | None = None

    def input(self, value: ArrayLike) -> core.Tensor:
        array = as_array(value, self.operation)
        if is_torch(array):
            array = array.snapshot(self.operation) if is_virtual(array) else array
            return self._borrow_torch(array.resolve_conj().resolve_neg(), writable=False)
        if not _is_plain(array):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        return self._borrow_numpy(array, writable=False)

    def ids(self, value: ArrayLike) -> core.Tensor:
        ids = signed(as_ids(value, self.operation))
        if getattr(ids, "is_cuda", False):
            self.gpu_ids = tuple(ids.shape), ids.device
        return self.input(ids)

    def output(self, value: Array) -> core.Tensor:
        """An array to write into, which therefore cannot be converted."""
        if is_virtual(value):
            raise refusal(self.operation, "an ordinary tensor to write into", value)
        if is_torch(value):
            if value.is_conj() or value.is_neg():
                raise RefusedError(
                    f"{self.operation}: cannot write into a lazily conjugated tensor"
                )
            if not value.is_inference():  # So that autograd refuses a saved value that has changed.
                _torch().autograd.graph.increment_version(value)
            return self._borrow_torch(value, writable=True)
        if is_literal(value) or isinstance(value, np.generic):
            raise refusal(self.operation, "an array to write into", value)
        array = as_array(value, self.operation)
        if not _is_plain(array):
            raise RefusedError(
                f"{self.operation}: cannot write into an unaligned or byte-swapped array"
            )
        return self._borrow_numpy(array, array.flags.writeable)

    def optional_output(self, value: Array | None) -> core.Tensor:
        return ABSENT if value is None else self.output(value)

    def options(
        self, pool: ThreadPool | None, out: Array | None = None, accumulate: bool = False
    ) -> core.KernelOptions:
        if not isinstance(pool, ThreadPool | None):
            raise refusal(self.operation, "pool to be a ThreadPool", pool)
        threads = None if pool is None else pool._core
        return core.KernelOptions(self.optional_output(out), bool(accumulate), threads)

    def result(self, tensor: core.Tensor, out: Array | None = None) -> Array:
        if not tensor.defined():
            return None
        if out is not None:
            return out
        if (gpu := tensor.gpu()) >= 0:
            # It may have been made on another stream. The copy is in PyTorch's allocator, without
            # which record_stream would do nothing.
            return _torch().from_dlpack(tensor.on_stream(stream_of(gpu)).dlpack()).clone()
        return _torch().from_dlpack(tensor.dlpack()) if self.gives_torch else tensor.numpy()

    def _borrow_numpy(self, array: Array, writable: bool) -> core.Tensor:
        if array.dtype not in _NUMPY_DTYPES:
            raise _bad_dtype(array.dtype, self.operation)
        self._check_rank(array)
        return core.borrow(array, writable, 0)

    def _borrow_torch(self, tensor: Array, writable: bool) -> core.Tensor:
        torch = _torch()
        if str(tensor.dtype) not in _TORCH_DTYPES:
            raise _bad_dtype(tensor.dtype, self.operation)
        if tensor.layout != torch.strided or not (tensor.is_cpu or tensor.is_cuda):
            raise RefusedError(
                f"{self.operation}: expected a strided tensor on the CPU or a CUDA device, got a "
                f"{tensor.layout} one on {tensor.device}"
            )
        self._check_rank(tensor)
        self.gives_torch = True
        # The work is queued on PyTorch's own stream, so nothing has to wait for it.
        stream = stream_of(tensor.device.index) if tensor.is_cuda else 0
        return core.borrow(torch.utils.dlpack.to_dlpack(tensor.detach()), writable, stream)

    def _check_rank(self, array: Array) -> None:
        if array.ndim > 8:
            raise RefusedError(
                f"{self.operation}: expected at most 8 axes, got {tuple(array.shape)}"
            )


def _is_plain(array: Array) -> bool:
    """Whether DLPack can describe the NumPy array."""
    flags = array.flags
    whole_strides = flags.c_contiguous or not any(step % array.itemsize for step in array.strides)
    return bool(whole_strides and flags.aligned and array.dtype.isnative)
