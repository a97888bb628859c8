"""Times the GPU kernels against a device copy and PyTorch, and prints a Markdown table."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks.batches import ROWS, standard_batch
from benchmarks.bridge import Bridge
from benchmarks.gpu_timing import Work, heading, median_seconds
from benchmarks.timing import require_same


class Bench:
    def __init__(self, bridge: Path, device: str, rows: int, rounds: int) -> None:
        self.call = Bridge(bridge).call
        self.device = device
        self.shape = (rows, 1024)
        self.rounds = rounds

    def random(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, device=self.device)

    def report(self, name: str, ours: Work, peer: Work, tensors_moved: int = 0) -> None:
        """A copy moves two tensors of the benchmark's shape: it reads one and writes one."""
        source, target = self.random(*self.shape), self.random(*self.shape)
        own, other, copy = median_seconds(
            self.device, self.rounds, [ours, peer, lambda: target.copy_(source)]
        )
        share = f"{tensors_moved / own / (2 / copy):.0%}" if tensors_moved else ""
        print(f"| {name} | {own * 1e3:.3f} | {other * 1e3:.3f} | {other / own:.2f}x | {share} |")

    def dense(
        self,
        name: str,
        function: str,
        peer: Callable[..., torch.Tensor],
        inputs: list[torch.Tensor],
        tensors_moved: int = 0,
    ) -> None:
        expected = peer(*inputs, out=None)
        out = torch.full_like(expected, torch.nan)
        self.report(
            name,
            lambda: self.call(function, None, *inputs, out),
            lambda: peer(*inputs, out=expected),
            tensors_moved,
        )
        require_same([out.cpu().numpy()], [expected.cpu().numpy()], "PyTorch")

    def dedup(self, batches: int) -> None:
        parts = [standard_batch(seed, 32) for seed in range(1, batches + 1)]
        ids = torch.from_numpy(np.concatenate([part.ids for part in parts])).to(self.device)
        values = torch.from_numpy(np.concatenate([part.gradients for part in parts])).to(
            self.device
        )

        def coalesce() -> torch.Tensor:
            return torch.sparse_coo_tensor(ids[None], values, (ROWS, 32)).coalesce()

        arguments = ("run_deduplicate", None, ids, values, ROWS)
        expected = [coalesce().indices()[0].cpu().numpy(), coalesce().values().cpu().numpy()]
        require_same(self.call(*arguments, results=2), expected, "PyTorch")
        self.report(
            f"dedup of {batches} batches", lambda: self.call(*arguments, None, None), coalesce
        )


def sum_first_axis(stacked: torch.Tensor, out: torch.Tensor | None) -> torch.Tensor:
    return torch.sum(stacked, 0, out=out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bridge", type=Path, required=True, help="the built bridge library")
    parser.add_argument("--device", default="cuda", help="cpu tries this script without a GPU")
    parser.add_argument("--rows", type=int, default=65536, help="of 1024 floats, to pass the cache")
    parser.add_argument("--batches", type=int, default=16, help="standard batches to deduplicate")
    parser.add_argument("--rounds", type=int, default=21)
    given = parser.parse_args()
    torch.sparse.check_sparse_tensor_invariants.disable()
    bench = Bench(given.bridge, given.device, given.rows, given.rounds)
    print(heading(given.device, given.rounds))
    print("| Benchmark | gradsum, ms | PyTorch, ms | Ratio | Of a copy's bandwidth |")
    print("|---|---|---|---|---|")
    bench.dense("add_n", "run_add_n", sum_first_axis, [bench.random(8, *bench.shape)], 9)
    bench.dense(
        "broadcast", "run_add", torch.add, [bench.random(*bench.shape), bench.random(1024)], 2
    )
    bench.dense("dot", "run_dot", torch.mm, [bench.random(4096, 832), bench.random(832, 256)])
    bench.dedup(given.batches)


main()
