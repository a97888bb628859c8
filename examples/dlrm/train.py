"""Trains a small DLRM on Criteo-format files, alone or under mpirun:

mpirun -np 3 python examples/dlrm/train.py --servers 1 --train train.tsv --test test.tsv
"""

import argparse
from functools import partial
from pathlib import Path

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

import gradsum as gs
import gradsum.torch
from criteo import batches
from model import Dlrm

ACCUMULATOR = 1e-4
BINS = 1 << 16


def make_table(worker: gs.Worker, options: argparse.Namespace) -> gs.Table:
    return worker.table(
        "categories",
        dim=options.dim,
        optimizer=gs.Adagrad(lr=options.lr, initial_accumulator_value=ACCUMULATOR),
        init=gs.Normal(std=0.01),
        seed=options.seed,
    )


def auc(worker: gs.Worker, model: Dlrm, options: argparse.Namespace) -> float:
    """From all workers' counts of each label in narrow bins of the predicted probability."""
    counts = torch.zeros(2 * BINS, dtype=torch.int64)
    with torch.no_grad():
        for batch in batches(options.test, options.batch, worker.rank(), worker.size()):
            bins = (model(batch.numbers, batch.ids).sigmoid() * (BINS - 1)).long()
            counts.index_add_(0, batch.labels.long() * BINS + bins, torch.ones_like(bins))
    negative, positive = worker.allreduce(counts).double().reshape(2, BINS)
    if not (negative.any() and positive.any()):
        raise ValueError(f"{options.test} needs rows of both labels for an AUC")
    below = negative.cumsum(0) - negative / 2
    return float((positive * below).sum() / (positive.sum() * negative.sum()))


def train(options: argparse.Namespace, worker: gs.Worker) -> None:
    torch.set_num_threads(worker.pool().size())
    torch.manual_seed(options.seed)
    model = Dlrm(gradsum.torch.Embedding(make_table(worker, options)), options.dim)
    optimizer = gradsum.torch.DistributedOptimizer(
        torch.optim.Adagrad(model.parameters(), options.lr, initial_accumulator_value=ACCUMULATOR),
        worker,
    )

    def report(line: str) -> None:
        if worker.rank() == 0:
            print(line, flush=True)

    for epoch in range(1, options.epochs + 1):
        for batch in batches(options.train, options.batch, worker.rank(), worker.size()):
            logits = model(batch.numbers, batch.ids)
            # The workers' gradients are summed, so each has its part of the whole batch's mean.
            loss = binary_cross_entropy_with_logits(logits, batch.labels, reduction="sum")
            loss = loss / batch.total
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if worker.steps() % options.log_every == 0:
                report(f"step {worker.steps()}: loss {worker.allreduce(loss):.6f}")
        if worker.steps() == 0:
            raise ValueError(f"{options.train} has no rows")
        if options.test:
            report(f"epoch {epoch}: test AUC {auc(worker, model, options):.4f}")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, got {text}")
    return int(text)


def parse_options(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path, required=True)
    parser.add_argument("--test", type=Path)
    parser.add_argument("--servers", type=int, default=0, help="ranks that only serve")
    parser.add_argument("--dim", type=positive, default=16)
    parser.add_argument("--batch", type=positive, default=128, help="of the whole job")
    parser.add_argument("--epochs", type=positive, default=1)
    parser.add_argument("--lr", type=float, default=0.05)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log-every", type=positive, default=50, metavar="STEPS")
    options = parser.parse_args(arguments)
    for path in filter(None, (options.train, options.test)):
        if not path.exists() or path.is_dir():
            parser.error(f"{path} is not a file")
    return options


if __name__ == "__main__":
    chosen = parse_options()
    gs.run(partial(train, chosen), servers=chosen.servers)
