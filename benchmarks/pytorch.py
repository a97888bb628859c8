"""What the benchmarks against PyTorch share."""

from collections.abc import Callable, Mapping
from functools import partial

import torch

from benchmarks.bridge import Handle
from benchmarks.setup import Setup
from benchmarks.timing import Comparison, Input, Results, compare


def configure_pytorch(setup: Setup) -> None:
    torch.set_num_threads(setup.threads)
    torch.sparse.check_sparse_tensor_invariants.disable()


def compare_kernel(
    setup: Setup,
    make_input: Callable[[int], Input],
    ours: Callable[[Handle, Input], Results],
    peers: Mapping[str, Callable[[Input], Results]],
) -> list[Comparison]:
    """Compares, giving `ours` a thread pool."""

    def body(pool: Handle) -> list[Comparison]:
        return compare(setup.rounds, make_input, partial(ours, pool), peers)

    configure_pytorch(setup)
    return setup.bridge.within("with_pool", setup.threads, body=body)
