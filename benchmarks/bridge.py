"""Calls into the library that bridge_*.cc build, without copying arrays."""

import ctypes
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

T = TypeVar("T")
Handle = ctypes.c_void_p


class Array(ctypes.Structure):
    """The Array of bridge.h."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("sizes", ctypes.POINTER(ctypes.c_int64)),
        ("rank", ctypes.c_int32),
        ("integer", ctypes.c_bool),
        ("on_gpu", ctypes.c_bool),
        ("owner", ctypes.c_void_p),
    )


def _argument(value: object) -> object:
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(value)
    if isinstance(value, torch.Tensor):
        if value.dtype not in (torch.int64, torch.float32) or not value.is_contiguous():
            raise TypeError(f"expected a contiguous int64 or float32 array, got {value.dtype}")
        sizes = (ctypes.c_int64 * value.ndim)(*value.shape)
        value = Array(
            value.data_ptr(), sizes, value.ndim, value.dtype == torch.int64, value.is_cuda
        )
    if isinstance(value, Array):
        return ctypes.byref(value)
    return ctypes.c_double(value) if isinstance(value, float) else value


class Bridge:
    def __init__(self, path: Path) -> None:
        # Open MPI's plugins look for its symbols in the global scope.
        self._library = ctypes.CDLL(str(path.resolve()), mode=ctypes.RTLD_GLOBAL)

    def call(self, name: str, *arguments: object, results: int = 0) -> list[NDArray[Any]]:
        """Calls a function whose last `results` parameters receive arrays."""
        function = getattr(self._library, name)
        function.restype = ctypes.c_char_p
        arrays = [Array() for _ in range(results)]
        if error := function(*map(_argument, (*arguments, *arrays))):
            raise RuntimeError(error.decode())
        return [self._adopt(array) for array in arrays]

    def within(self, name: str, *arguments: object, body: Callable[[Handle], T]) -> T:
        """Calls a function that lends an object to the callback in its last parameter."""
        results: list[T] = []
        errors: list[BaseException] = []

        def callback(address: int) -> None:
            try:
                results.append(body(Handle(address)))
            except BaseException as error:  # It cannot travel through the C++ frames.
                errors.append(error)

        self.call(name, *arguments, ctypes.CFUNCTYPE(None, Handle)(callback))
        if errors:
            raise errors[0]
        return results[0]

    def _adopt(self, array: Array) -> NDArray[Any]:
        shape = array.sizes[: array.rank]
        dtype = np.dtype("int64" if array.integer else "float32")
        memory = (ctypes.c_byte * (int(np.prod(shape)) * dtype.itemsize)).from_address(array.data)
        weakref.finalize(memory, self.call, "release_array", array)
        return np.frombuffer(memoryview(memory), dtype).reshape(shape)
