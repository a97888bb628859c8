"""PyTorch modules backed by gradsum's tables, and an optimizer wrapper that ends the step."""

from gradsum.torch._embedding import Embedding, EmbeddingBag
from gradsum.torch._optimizer import DistributedOptimizer

__all__ = ["DistributedOptimizer", "Embedding", "EmbeddingBag"]
