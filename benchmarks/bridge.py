"""Calls into the library that bridge_*.cc build, without copying arrays."""

import ctypes
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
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


def _view(array: Any, address: int, contiguous: bool, on_gpu: bool) -> Array:
    dtype = str(array.dtype).removeprefix("torch.")
    if dtype not in ("int64", "float32") or not contiguous:
        raise TypeError(f"expected a contiguous int64 or float32 array, got {dtype}")
    sizes = (ctypes.c_int64 * array.ndim)(*array.shape)
    return Array(address, sizes, array.ndim, dtype == "int64", on_gpu)


def _argument(value: Any) -> object:
    if isinstance(value, np.ndarray):
        value = _view(value, value.ctypes.data, value.flags.c_contiguous, on_gpu=False)
    elif hasattr(value, "data_ptr"):  # A PyTorch tensor, known without importing PyTorch.
        value = _view(value, value.data_ptr(), value.is_contiguous(), value.is_cuda)
    if isinstance(value, ctypes.Structure | ctypes.c_double):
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

    def lend(self, name: str, *arguments: object, body: Callable[[Handle], None]) -> None:
        """Calls a function that lends an object to the callback in its last parameter. On a rank
        that only serves, it never does."""
        errors: list[BaseException] = []

        def callback(address: int) -> None:
            try:
                body(Handle(address))
            except BaseException as error:  # It cannot travel through the C++ frames.
                errors.append(error)

        self.call(name, *arguments, ctypes.CFUNCTYPE(None, Handle)(callback))
        if errors:
            raise errors[0]

    def within(self, name: str, *arguments: object, body: Callable[[Handle], T]) -> T:
        """The same, for a callback that is called and has a result."""
        results: list[T] = []
        self.lend(name, *arguments, body=lambda handle: results.append(body(handle)))
        return results[0]

    def _adopt(self, array: Array) -> NDArray[Any]:
        shape = array.sizes[: array.rank]
        dtype = np.dtype("int64" if array.integer else "float32")
        memory = (ctypes.c_byte * (int(np.prod(shape)) * dtype.itemsize)).from_address(array.data)
        weakref.finalize(memory, self.call, "release_array", array)
        return np.frombuffer(memoryview(memory), dtype).reshape(shape)
