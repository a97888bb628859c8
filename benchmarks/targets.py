"""What each row must reach and aims for, and how a measured row stands against that."""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.timing import Comparison, median


@dataclass(frozen=True)
class Target:
    must: float
    # None takes the comparison's own aim, or else BANDWIDTH_AIM.
    aim: float | None
    # Whether the ratio is gradsum's cost over the peer's, and so an upper bound, or a speed-up.
    within: bool = False


BANDWIDTH_AIM = 0.9

# By the benchmark's name, followed by the last word of a variant or the first of a peer.
TARGETS = {
    "dedup": Target(5, 8),
    "oneside_add": Target(1.5, 2.5),
    "add_n": Target(1.25, None),
    "broadcast": Target(0.95, None),
    "mul_backward": Target(1.3, 2),
    "dot": Target(0.9, 1),
    "local_step PyTorch": Target(5, 8),
    "local_step FBGEMM": Target(1, 2),
    "remote_step PyTorch": Target(4.5, 8),
    "remote_step MXNet": Target(3, 5),
    "two_workers": Target(0.75, 0.9),
    "replicas": Target(1.7, 1.7, within=True),
    "dense": Target(1.5, 1.1, within=True),
    "latency": Target(2, 1.3, within=True),
    "sparse_allreduce": Target(4, 8),
    "torch_tables 256": Target(2, 5),
    "torch_tables 4096": Target(3, 5),
    "torch_collection": Target(1, 2),
    "torch_models 256": Target(1.2, None),
    "torch_models 4096": Target(1.5, None),
    "train FM": Target(10, 30),
    "train DeepFM": Target(2, 4),
    "first_pass Vowpal": Target(1.5, 3),
    "first_pass ranks": Target(1.6, 1.9),
    "memory": Target(1.25, 1.1, within=True),
}


def ratio_with_spread(over: list[float], under: list[float]) -> tuple[float, float, float]:
    """The ratio of the medians, and the quartiles of the rounds' own ratios."""
    low, high = np.percentile(np.divide(over, under), [25, 75])
    return median(over) / median(under), float(low), float(high)


@dataclass(frozen=True)
class Row:
    name: str
    comparison: Comparison
    # Bytes a second, by the name of the limit. Empty if they were not measured.
    limits: dict[str, float]

    @property
    def label(self) -> str:
        return ", ".join(filter(None, (self.name, self.comparison.variant)))

    @property
    def target(self) -> Target:
        words = (self.comparison.variant.rpartition(" ")[2], self.comparison.peer.split()[0], "")
        keys = (f"{self.name} {word}".strip() for word in words)
        target = next(TARGETS[key] for key in keys if key in TARGETS)
        return replace(target, aim=target.aim or self.comparison.aim)

    @property
    def ratio(self) -> tuple[float, float, float]:
        ours, theirs = self.comparison.ours, self.comparison.theirs
        return ratio_with_spread(*((ours, theirs) if self.target.within else (theirs, ours)))

    @property
    def shares(self) -> dict[str, float]:
        """The time that the row's bytes take at each limit, over the time that the row took."""
        seconds = median(self.comparison.ours) / 1e3
        moved = self.comparison.moved_bytes
        return {key: moved[key] / self.limits[key] / seconds for key in moved if self.limits}

    def reaches(self, bound: float) -> bool:
        return self.ratio[0] <= bound if self.target.within else self.ratio[0] >= bound

    @property
    def verdict(self) -> str:
        if not self.reaches(self.target.must):
            return "missed"
        if self.target.aim is None:
            return "aim reached" if self.shares.get("memory", 0) >= BANDWIDTH_AIM else "reached"
        return "aim reached" if self.reaches(self.target.aim) else "reached"
