"""From what users call a device to the number of a GPU, which is -1 for the host."""

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

from gradsum import _checks
from gradsum._native import RefusedError, core


def name_of(gpu: int) -> str | None:
    return None if gpu < 0 else f"cuda:{gpu}"


@functools.cache
def why_unusable(gpu: int) -> str | None:
    """Why gradsum's own kernels cannot run on it. PyTorch's may, where gradsum has no CUDA."""
    try:
        core.require_gpu(gpu)
    except RefusedError as error:
        return str(error)
    return None


def table_gpu(device: object, own_gpu: Callable[[], int]) -> int:
    """It needs no PyTorch. "cuda" is the worker's own, unless PyTorch has been told another."""
    if device is None or str(device) == "cpu":
        return -1
    if not (named := re.fullmatch(r"cuda(?::(\d{1,6}))?", str(device))):
        raise _checks.refusal("table", 'a device of "cpu", "cuda" or such as "cuda:1"', device)
    if named[1] is not None:
        return int(named[1])
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    chosen: int = cuda.current_device() if cuda is not None and cuda.is_initialized() else 0
    return chosen or own_gpu()


def parameter_device(device: Any) -> tuple[int, str | None]:
    """The GPU's index or -1, and the device's name."""
    if device is None:
        return -1, None
    import torch

    try:
        place = torch.empty(0, device=device).device
    except (AssertionError, RuntimeError, TypeError) as error:
        raise _checks.refusal("parameter", "a usable PyTorch device", device) from error
    if place.type not in ("cpu", "cuda"):
        raise _checks.refusal("parameter", "the CPU or a CUDA device", device)
    return (place.index if place.type == "cuda" else -1), str(place)
