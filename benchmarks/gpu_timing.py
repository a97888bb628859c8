"""Times work that is queued on a GPU, by the host's clock."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch

from benchmarks.timing import WARM_UP_ROUNDS

Work = Callable[[], object]
CALLS = 10


def median_seconds(device: str, rounds: int, sides: Sequence[Work]) -> list[float]:
    """The median time of a call of each side. They take turns, with CALLS calls in a turn."""
    times = np.zeros((WARM_UP_ROUNDS + rounds, len(sides)))
    wait = torch.get_device_module(device).synchronize
    for turn in np.ndindex(times.shape):
        wait()
        start = time.perf_counter()
        for _ in range(CALLS):
            sides[turn[1]]()
        wait()
        times[turn] = (time.perf_counter() - start) / CALLS
    return [float(each) for each in np.median(times[WARM_UP_ROUNDS:], axis=0)]


def heading(device: str, rounds: int) -> str:
    name = torch.cuda.get_device_name() if device == "cuda" else device
    return f"{name}, PyTorch {torch.__version__}; medians of {rounds} rounds\n"
