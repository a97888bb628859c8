"""What every benchmark is given."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch

from benchmarks.batches import Batch, standard_batch
from benchmarks.bridge import Bridge, Handle
from benchmarks.timing import Comparison, Input, Results, compare


class Setup:
    def __init__(self, bridge_path: Path, threads: int, rounds: int, width: int) -> None:
        self.bridge_path = bridge_path
        self.bridge = Bridge(bridge_path)
        self.threads = threads
        self.rounds = rounds
        self.width = width
        torch.set_num_threads(threads)
        torch.sparse.check_sparse_tensor_invariants.disable()

    def batch(self, seed: int) -> Batch:
        return standard_batch(seed, self.width)

    def compare_kernel(
        self,
        make_input: Callable[[int], Input],
        ours: Callable[[Handle, Input], Results],
        peers: Mapping[str, Callable[[Input], Results]],
    ) -> list[Comparison]:
        """Compares, giving `ours` a thread pool."""

        def body(pool: Handle) -> list[Comparison]:
            return compare(self.rounds, make_input, partial(ours, pool), peers)

        return self.bridge.within("with_pool", self.threads, body=body)
