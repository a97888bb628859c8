"""Loads the compiled module."""

import ctypes
import os
from contextlib import suppress

__all__ = ["Error", "JobFailedError", "RefusedError", "core", "share_mpi_symbols"]

_DEBIAN_PACKAGES = {
    "libcrypto.": "libssl-dev",
    "libdnnl.": "libdnnl-dev",
    "libfmt.": "libfmt-dev",
    "libgomp.": "libgomp1",
    "libhwy.": "libhwy-dev",
    "libmpi": "libopenmpi-dev",
    "libssl.": "libssl-dev",
}

try:
    import gradsum._core as core
    from gradsum._core import Error, JobFailedError, RefusedError
except ImportError as error:
    for _library, _package in _DEBIAN_PACKAGES.items():
        if str(error).startswith(_library):
            raise ImportError(f"{error}. On Debian or Ubuntu, install {_package}") from None
    raise


def share_mpi_symbols() -> None:
    """Open MPI's plugins look for its symbols in the global scope, where Python does not put an
    extension's libraries. The others stay private: PyTorch has a oneDNN of its own."""
    with suppress(OSError):  # Built without Open MPI.
        ctypes.CDLL("libmpi.so.40", os.RTLD_NOLOAD | os.RTLD_GLOBAL)
