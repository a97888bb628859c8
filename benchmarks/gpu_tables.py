"""Times whole steps on tables in GPU memory, and prints two Markdown tables.

The first is an embedding's forward pass, backward pass and optimizer, wherever its rows live. The
second is a DLRM's step. Every side's rows or loss are compared with PyTorch's afterwards.
"""

import argparse
import copy
import itertools
from collections.abc import Callable, Sequence

import torch
from torch import nn

import gradsum as gs
import gradsum.torch as gt
from benchmarks.batches import Batches
from benchmarks.gpu_timing import Work, heading, median_seconds

LR = 0.01
BATCHES = 8
# For SGD and Adam, in ms on an H100: what a step must reach, and what NVIDIA has published with
# recsys-examples for FBGEMM and DynamicEmb.
PLACES = {
    "All in GPU memory": ((1.9, 2.2), "0.96 / 1.35", "1.92 / 2.19"),
    "On the host, with a warm GPU cache": ((4, 6), "4.15 / 14.4", "10.9 / 12.3"),
    "On the host only": ((30, 40), "13.6 / 24.1", "35.5 / 43.5"),
}
FEATURES = 26


def in_turn(step: Callable[[torch.Tensor], object], batches: Sequence[torch.Tensor]) -> Work:
    coming = itertools.cycle(batches)
    return lambda: step(next(coming))


class ByHand:
    """PyTorch with unique, index_add_ and an update of those rows alone."""

    def __init__(self, rows: int, gradient: torch.Tensor, is_adam: bool) -> None:
        self.gradient, self.is_adam, self.steps = gradient, is_adam, 0
        self.planes = gradient.new_zeros(3 if is_adam else 1, rows, gradient.shape[1])

    def step(self, ids: torch.Tensor) -> torch.Tensor:
        pulled = self.planes[0].index_select(0, ids)
        distinct, places = ids.unique(return_inverse=True)
        change = pulled.new_zeros(len(distinct), pulled.shape[1])
        change.index_add_(0, places, self.gradient)
        rate = LR
        if self.is_adam:
            self.steps += 1
            means = self.planes[1].index_select(0, distinct).lerp_(change, 0.1)
            squares = self.planes[2].index_select(0, distinct).lerp_(change.square_(), 0.001)
            self.planes[1].index_copy_(0, distinct, means)
            self.planes[2].index_copy_(0, distinct, squares)
            change = means.div_(squares.sqrt_().add_(1e-8))
            rate *= (1 - 0.999**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        self.planes[0].index_add_(0, distinct, change, alpha=-rate)
        return pulled


def time_embedding(given: argparse.Namespace, place: int, is_adam: bool) -> list[float]:
    """The seconds of gradsum's step, and of PyTorch's with all rows in GPU memory."""
    kind = Batches(width=given.width, ids=given.ids, rows=given.rows)
    batches = [torch.from_numpy(kind.draw_ids(seed)).to(given.device) for seed in range(BATCHES)]
    gradient = torch.from_numpy(kind.batch(0).gradients).to(given.device)
    torch.cuda.empty_cache()
    row_bytes = 4 * given.width * (3 if is_adam else 1)
    cached_rows = min(2 * len(torch.cat(batches).unique()), given.rows // 2)
    with gs.local() as worker:
        table = worker.table(
            "t",
            given.width,
            given.rows,
            gs.Adam(LR) if is_adam else gs.Sgd(LR),
            device="cuda",
            device_bytes_max=row_bytes * (given.rows + 1, cached_rows, 0)[place],
        )
        # These steps make every row, and count towards Adam's t.
        for ids in torch.arange(given.rows, device=given.device).split(given.ids):
            table.push(ids, gradient.new_zeros(len(ids), given.width))
            worker.step()
        peer = ByHand(given.rows, gradient, is_adam)
        peer.steps = worker.steps()

        def step(ids: torch.Tensor) -> None:
            lookup = table.lookup(ids)
            table.pull(lookup)
            table.push(lookup, gradient)
            worker.step()

        sides = [in_turn(step, batches), in_turn(peer.step, batches)]
        seconds = median_seconds(given.device, given.rounds, sides)
        expected = peer.planes[0][batches[0]]
        tolerance = 1e-4 * float(expected.abs().max())
        torch.testing.assert_close(table.pull(batches[0]), expected, atol=tolerance, rtol=0)
    return seconds


def report_embedding(given: argparse.Namespace) -> None:
    print(f"{given.ids:,} ids of {given.rows:,} rows of width {given.width}; ms for SGD / Adam\n")
    print("| Rows live | gradsum | Must reach | PyTorch by hand | FBGEMM | DynamicEmb |")
    print("|---|---|---|---|---|---|")
    for place, (name, (marks, *published)) in enumerate(PLACES.items()):
        ours, theirs = zip(*(time_embedding(given, place, a) for a in (False, True)), strict=True)
        is_met = all(own * 1e3 <= mark for own, mark in zip(ours, marks, strict=True))
        by_hand = " / ".join(
            f"{other * 1e3:.2f} ({other / own:.1f}x)"
            for own, other in zip(ours, theirs, strict=True)
        )
        cells = [
            name,
            " / ".join(f"{each * 1e3:.2f}" for each in ours),
            f"{marks[0]} / {marks[1]}: {'met' if is_met else 'missed'}",
            by_hand if place == 0 else "",
            *published,
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def layers(*widths: int) -> nn.Sequential:
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*[each for pair in pairs for each in (nn.Linear(*pair), nn.ReLU())][:-1])


class Dlrm(nn.Module):
    """The features' tables are stacked in one Embedding, for either side."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(rows, width, sparse=True)
        nn.init.normal_(self.embedding.weight, std=0.01)
        self.bottom = layers(13, 512, 256, width)
        self.top = layers(width + (FEATURES + 1) ** 2, 1024, 1024, 512, 256, 1)

    def loss(self, rows: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
        dense = self.bottom(numbers)
        vectors = torch.cat([dense[:, None], rows], dim=1)
        logits = self.top(torch.cat([dense, (vectors @ vectors.mT).flatten(1)], dim=1))
        return nn.functional.binary_cross_entropy_with_logits(logits[:, 0], numbers[:, 0].round())


def report_dlrm(given: argparse.Namespace) -> None:
    torch.manual_seed(0)
    kind = Batches(ids=given.samples * FEATURES, rows=given.rows // 4)
    drawn = (kind.draw_ids(seed) for seed in range(1, BATCHES + 1))
    batches = [torch.from_numpy(each).view(-1, FEATURES).to(given.device) for each in drawn]
    with torch.device(given.device):
        plain = Dlrm(kind.rows, given.width)
        numbers = torch.rand(given.samples, 13)
        fixed = torch.zeros(given.samples, FEATURES, given.width, requires_grad=True)

    def trainer(model: Dlrm, rows_of: Callable[[torch.Tensor], torch.Tensor]) -> Work:
        optimizer = torch.optim.Adagrad(model.parameters(), 1e-4, initial_accumulator_value=0.1)

        def step(ids: torch.Tensor) -> None:
            optimizer.zero_grad()
            fixed.grad = None
            model.loss(rows_of(ids), numbers).backward()
            optimizer.step()

        return in_turn(step, batches)

    with gs.local() as worker:
        models = [
            gt.distribute(copy.deepcopy(plain), worker, device=place) for place in ("cuda", "cpu")
        ]
        dense = copy.deepcopy(plain)
        del dense.embedding
        sides = [trainer(each, each.embedding) for each in (*models, plain)]
        seconds = median_seconds(
            given.device, given.rounds, [*sides, trainer(dense, lambda _: fixed)]
        )
        with torch.no_grad():
            losses = [each.loss(each.embedding(batches[0]), numbers) for each in (*models, plain)]
        torch.testing.assert_close(losses[:2], losses[2:] * 2, atol=0, rtol=1e-3)
    print(f"\nA DLRM step with Adagrad: {given.samples:,} samples, {kind.rows:,} rows\n")
    print("| Side | ms | Times the dense part |\n|---|---|---|")
    names = ["gradsum, table on the GPU", "gradsum, table on the host", "PyTorch", "Dense part"]
    for name, each in zip(names, seconds, strict=True):
        print(f"| {name} | {each * 1e3:.2f} | {each / seconds[-1]:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="PyTorch's; cpu is for the emulator")
    parser.add_argument("--rows", type=int, default=16_000_000)
    parser.add_argument("--ids", type=int, default=1_048_570)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--samples", type=int, default=8192, help="in a batch of the DLRM")
    parser.add_argument("--rounds", type=int, default=11)
    given = parser.parse_args()
    torch.sparse.check_sparse_tensor_invariants.disable()
    print(heading(given.device, given.rounds))
    report_embedding(given)
    report_dlrm(given)


main()
