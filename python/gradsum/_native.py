"""Loads the compiled module."""

import ctypes
import os
from contextlib import suppress

import gradsum._core as core
from gradsum._core import Error, JobFailedError, RefusedError

__all__ = ["Error", "JobFailedError", "RefusedError", "core", "share_mpi_symbols"]


def share_mpi_symbols() -> None:
    """Open MPI's plugins look for its symbols in the global scope, where Python does not put an
    extension's libraries. The others stay private: PyTorch has a oneDNN of its own."""
    with suppress(OSError):  # Built without Open MPI.
        ctypes.CDLL("libmpi.so.40", os.RTLD_NOLOAD | os.RTLD_GLOBAL)
