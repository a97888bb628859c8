"""gradsum-train against the same models in PyTorch, on files in Criteo's format."""

import json
import math
import subprocess
import time
from pathlib import Path
from sys import stderr

import torch

from benchmarks.pytorch import configure_pytorch
from benchmarks.setup import Setup
from benchmarks.timing import Comparison, Turn, median, take_turns

INTEGERS = 13
FIELDS = 39
DIM = 8
BATCH = 256
# The first is each side's warm-up. In it gradsum-train also parses the file and makes its rows,
# which PyTorch is given ready.
EPOCHS = 4
ROUNDS_MAX = 5
# gradsum-train's defaults for such files.
LR = 0.2 / math.sqrt(FIELDS)
L2 = 0.001
ACCUMULATOR = 30
INIT_STD = 0.015 / math.sqrt(FIELDS)
# The two sides shuffle, start and bucket integers differently.
QUALITY_TOLERANCE = 0.01

Examples = tuple[torch.Tensor, torch.Tensor]


def read_examples(path: Path, rows: dict[tuple[int, str], int]) -> Examples:
    """The table rows of each example's features, and the labels. It adds new features to `rows`."""

    def row(field: int, cell: str) -> int:
        if field < INTEGERS and cell and float(cell) > 2:
            cell = f"bucket {int(math.log(float(cell)) ** 2)}"
        return rows.setdefault((field, cell), len(rows))

    lines = [line.split("\t") for line in path.read_text("utf-8-sig").splitlines() if line]
    ids = [[row(field, cell) for field, cell in enumerate(line[1:])] for line in lines]
    return torch.tensor(ids), torch.tensor([float(line[0]) for line in lines])


class Model:
    """One table holds a feature's factors and its weight, so a step has one sparse gradient."""

    def __init__(self, rows: int, base_score: float, deep: bool) -> None:
        first = torch.randn(rows, DIM + 1) * INIT_STD
        self.table = torch.nn.Embedding.from_pretrained(first, freeze=False, sparse=True)
        self.bias = torch.nn.Parameter(torch.tensor(base_score))
        sizes = [(FIELDS * DIM, 64), (64, 32), (32, 1)] if deep else []
        self.layers = [torch.nn.Linear(*each) for each in sizes]
        for layer in self.layers:
            torch.nn.init.normal_(layer.weight, std=0.5 / math.sqrt(layer.in_features))
            torch.nn.init.zeros_(layer.bias)
        dense = [each for layer in self.layers for each in layer.parameters()]
        self.adagrad = torch.optim.Adagrad(
            [self.table.weight, self.bias, *dense], LR, initial_accumulator_value=ACCUMULATOR
        )

    def scores(self, rows: torch.Tensor) -> torch.Tensor:
        factors, weights = rows.split([DIM, 1], 2)
        pairs = factors.sum(1).square().sum(1) - factors.square().sum((1, 2))
        scores = self.bias + weights.sum((1, 2)) + 0.5 * pairs
        if not self.layers:
            return scores
        hidden = self.layers[0](factors.flatten(1))
        for layer in self.layers[1:]:
            hidden = layer(hidden.relu())
        return scores + hidden[:, 0]

    def learn(self, ids: torch.Tensor, labels: torch.Tensor) -> None:
        rows = self.table(ids)
        (summed_loss(self.scores(rows), labels) + L2 / 2 * rows.square().sum()).backward()
        self.adagrad.step()
        self.adagrad.zero_grad()


def summed_loss(scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.binary_cross_entropy_with_logits(scores, labels, reduction="sum")


def auc(scores: torch.Tensor, labels: torch.Tensor) -> float:
    ordered = labels[scores.argsort()].double()
    negatives_below = (1 - ordered).cumsum(0)
    return float((ordered * negatives_below).sum() / (ordered.sum() * negatives_below[-1]))


def us_per_example(epoch_seconds: list[float], examples: int) -> dict[str, float]:
    first, *warm = (seconds * 1e6 / examples for seconds in epoch_seconds)
    return {"first_us": first, "us": sum(warm) / len(warm)}


def compare_model(
    setup: Setup, name: str, files: list[Path], examples: list[Examples], rows: int
) -> Comparison:
    (ids, labels), (test_ids, test_labels) = examples

    def ours(seed: int) -> Turn:
        options = {"train": files[0], "test": files[1], "format": "criteo", "model": name.lower()}
        options |= {"dim": DIM, "batch": BATCH, "epochs": EPOCHS, "validation": 0}
        options |= {"lr": LR, "l2": L2, "seed": seed, "threads": setup.threads}
        flags = [f"--{flag}={value}" for flag, value in options.items()]
        command = [str(setup.build / "bin" / "gradsum-train"), "--json", *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RuntimeError(done.stderr)
        report = json.loads(done.stdout)
        seconds = [epoch["seconds"] for epoch in report["epochs"]]
        return Turn(us_per_example(seconds, report["rows"]["train"]) | report["test"])

    def pytorch(seed: int) -> Turn:
        torch.manual_seed(seed)
        model = Model(rows, float(labels.mean().logit()), deep=name == "DeepFM")
        seconds = []
        for _ in range(EPOCHS):
            start = time.perf_counter()
            for batch in torch.randperm(len(labels)).split(BATCH):
                model.learn(ids[batch], labels[batch])
            seconds.append(time.perf_counter() - start)
        scores = model.scores(model.table(test_ids)).detach()
        log_loss = float(summed_loss(scores, test_labels)) / len(scores)
        quality = {"auc": auc(scores, test_labels), "log_loss": log_loss}
        return Turn(us_per_example(seconds, len(labels)) | quality)

    sides = {"gradsum": ours, "PyTorch": pytorch}
    own, peer = take_turns(min(setup.rounds, ROUNDS_MAX), sides, warm_up=1).values()
    for measure in ("auc", "log_loss"):
        mine, theirs = median(own[measure]), median(peer[measure])
        if not abs(mine - theirs) <= QUALITY_TOLERANCE:
            raise AssertionError(f"expected about PyTorch's {measure} of {theirs}, got {mine}")
    first_us, peers_first_us = median(own["first_us"]), median(peer["first_us"])
    note = (
        f"{1e6 / median(own['us']):,.0f} against {1e6 / median(peer['us']):,.0f} examples a second;"
        f" AUC {median(own['auc']):.3f} against {median(peer['auc']):.3f}. The first epoch,"
        f" in which gradsum alone parses the file and makes rows, takes {first_us:.2f} µs an"
        f" example against {peers_first_us:.1f} ({peers_first_us / first_us:.1f}x)"
    )
    return Comparison("PyTorch", own["us"], peer["us"], "µs", name, note=note)


def train(setup: Setup) -> list[Comparison]:
    if setup.criteo is None:
        print("train is left out: it needs --criteo or GRADSUM_DATA_DIR", file=stderr)
        return []
    configure_pytorch(setup)
    files = [setup.criteo / "train.tsv", setup.criteo / "test.tsv"]
    rows: dict[tuple[int, str], int] = {}
    examples = [read_examples(path, rows) for path in files]
    return [compare_model(setup, name, files, examples, len(rows)) for name in ("FM", "DeepFM")]
