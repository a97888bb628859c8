"""Where `distribute` puts a table whose options name no device."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from gradsum._devices import why_unusable
from gradsum.torch._trainer import Trainer

# A table on a GPU has these options at their defaults.
_HOST_OPTIONS = {"cache_rows": 0, "wire": "float32", "storage": "float32"}


def gpu_of(weight: torch.Tensor, model: torch.nn.Module) -> int | None:
    """A weight on the meta device goes with the rest of its model."""
    near = model.parameters() if weight.is_meta else [weight]
    return next((each.device.index for each in near if each.is_cuda), None)


def default_devices(
    trainer: Trainer,
    model: torch.nn.Module,
    tables: Sequence[tuple[torch.Tensor, Mapping[str, Any]]],
) -> list[str | None]:
    """Collective. For each weight and its options: its GPU, if it can be there on all workers."""
    worker = trainer.worker
    if not tables or not worker._call(worker._core.suits_gpu_tables):
        return [None] * len(tables)
    devices: list[str | None] = []
    for weight, options in tables:
        is_plain = all(options.get(name, usual) == usual for name, usual in _HOST_OPTIONS.items())
        gpu = gpu_of(weight, model) if is_plain and "device" not in options else None
        if gpu is not None and (cause := why_unusable(gpu)):
            trainer.notice(f"the model is on a GPU, but its tables are on the host: {cause}")
            gpu = None
        devices.append(None if gpu is None else f"cuda:{gpu}")
    if trainer.size == 1:
        return devices
    # Several workers exchange rows from one GPU each.
    first = next(filter(None, devices), None)
    can = [each is not None and each == first for each in devices]
    agreed = map(all, zip(*trainer.team.exchange.gather(can), strict=True))
    return [first if each else None for each in agreed]
