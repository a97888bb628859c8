"""A parameter server for large embedding tables, and the kernels behind it.

NumPy arrays and PyTorch tensors go in without a copy, and results come back in the same kind.
gradsum.torch moves PyTorch models to tables.
"""

from gradsum import _native
from gradsum._checkpoints import Checkpoint, Saving
from gradsum._counters import Counters
from gradsum._dense import (
    add,
    add_backward,
    add_n,
    add_n_lists,
    broadcast_shape,
    divide,
    divide_backward,
    dot,
    dot_backward,
    dot_shape,
    multiply,
    multiply_backward,
    subtract,
    subtract_backward,
)
from gradsum._init import init
from gradsum._jobs import connect, local, run
from gradsum._native import Error, JobFailedError, RefusedError
from gradsum._options import (
    Adagrad,
    Adam,
    Constant,
    Ftrl,
    Normal,
    RowwiseAdagrad,
    Sgd,
    Uniform,
    Zeros,
)
from gradsum._pool import ThreadPool
from gradsum._reader import ParameterReader, Reader, TableReader, attach
from gradsum._reader import open as open
from gradsum._slices import IndexedSlices
from gradsum._sparse import (
    clip_by_norm,
    deduplicate,
    deduplicate_with_inverse,
    gather,
    oneside_add,
    pooled_lookup,
    pooled_lookup_backward,
)
from gradsum._tables import Future, Lookup, Parameter, Table
from gradsum._worker import Worker

__version__ = _native.core.version

# Without `open`, which a star import must not put in the place of Python's.
__all__ = [
    "Adagrad",
    "Adam",
    "Checkpoint",
    "Constant",
    "Counters",
    "Error",
    "Ftrl",
    "Future",
    "IndexedSlices",
    "JobFailedError",
    "Lookup",
    "Normal",
    "Parameter",
    "ParameterReader",
    "Reader",
    "RefusedError",
    "RowwiseAdagrad",
    "Saving",
    "Sgd",
    "Table",
    "TableReader",
    "ThreadPool",
    "Uniform",
    "Worker",
    "Zeros",
    "add",
    "add_backward",
    "add_n",
    "add_n_lists",
    "attach",
    "broadcast_shape",
    "clip_by_norm",
    "connect",
    "deduplicate",
    "deduplicate_with_inverse",
    "divide",
    "divide_backward",
    "dot",
    "dot_backward",
    "dot_shape",
    "gather",
    "init",
    "local",
    "multiply",
    "multiply_backward",
    "oneside_add",
    "pooled_lookup",
    "pooled_lookup_backward",
    "run",
    "subtract",
    "subtract_backward",
]
