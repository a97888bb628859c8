"""What every benchmark is given."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from benchmarks.batches import Batch, Batches
from benchmarks.bridge import Bridge


@dataclass(eq=False)
class Setup:
    build: Path
    threads: int = 1
    rounds: int = 31
    # Benchmarks with peers take only the width from it.
    batches: Batches = field(default_factory=Batches)
    # Empty leaves the choice to each benchmark.
    transports: list[str] = field(default_factory=list)
    workers: int = 1
    criteo: Path | None = None
    mxnet_python: str | None = None

    @cached_property
    def bridge(self) -> Bridge:
        return Bridge(self.build / "benchmarks" / "libgradsum_bridge.so")

    @property
    def width(self) -> int:
        return self.batches.width

    @property
    def standard(self) -> Batches:
        return Batches(width=self.width)

    def batch(self, seed: int) -> Batch:
        return self.standard.batch(seed)
