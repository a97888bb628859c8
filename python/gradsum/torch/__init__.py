"""Moves a PyTorch model's embeddings to gradsum's tables, which behave as its parameters."""

from gradsum.torch import _hooks
from gradsum.torch._distribute import distribute
from gradsum.torch._embedding import Embedding, EmbeddingBag
from gradsum.torch._optimizer import DistributedOptimizer
from gradsum.torch._prefetch import prefetch
from gradsum.torch._state import table_of, to_plain

__all__ = [
    "DistributedOptimizer",
    "Embedding",
    "EmbeddingBag",
    "distribute",
    "prefetch",
    "table_of",
    "to_plain",
]

_hooks.install()
