"""Reads Criteo-format files of any size: a label, 13 integers and 26 categories, between tabs."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from math import isfinite
from pathlib import Path

import torch

INTEGERS = 13
CATEGORIES = 26


@dataclass(frozen=True)
class Batch:
    """One worker's rows of a batch of `total`."""

    labels: torch.Tensor
    numbers: torch.Tensor
    ids: torch.Tensor
    total: int


def _parse(line: str) -> tuple[list[float], list[int]]:
    cells = line.rstrip("\n").split("\t")
    if len(cells) != 1 + INTEGERS + CATEGORIES:
        raise ValueError(f"expected {1 + INTEGERS + CATEGORIES} cells, got {len(cells)}")
    if cells[0] not in ("0", "1"):
        raise ValueError(f"expected a label of 0 or 1, got {cells[0]!r}")
    numbers = [float(cell or 0) for cell in cells[: 1 + INTEGERS]]
    if not all(map(isfinite, numbers)):
        raise ValueError("expected finite numbers")
    # A hash table takes any 64-bit id, so all columns share one and no vocabulary is needed.
    categories = enumerate(cells[1 + INTEGERS :])
    return numbers, [column << 32 | zlib.crc32(cell.encode()) for column, cell in categories]


def batches(path: Path, size: int, rank: int = 0, workers: int = 1) -> Iterator[Batch]:
    """Worker `rank`'s share of each `size` rows, in the file's order."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        while whole := list(islice(lines, size)):
            rows = []
            for number, line in whole[rank::workers]:
                try:
                    rows.append(_parse(line))
                except ValueError as error:
                    raise ValueError(f"{path}, line {number}: {error}") from None
            values = torch.tensor([row[0] for row in rows]).reshape(-1, 1 + INTEGERS)
            ids = torch.tensor([row[1] for row in rows], dtype=torch.int64).reshape(-1, CATEGORIES)
            yield Batch(values[:, 0], values[:, 1:].clamp(min=0).log1p(), ids, len(whole))
