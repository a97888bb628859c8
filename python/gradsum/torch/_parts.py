"""The parts of a batch: how they are reached, and whether they have been written to."""

import dataclasses
from collections.abc import Hashable, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch

# The keys, indices and attributes that lead from a batch to one of its parts.
Path = tuple[Hashable, ...]

_DEPTH_MAX = 4
# A longer list holds examples or text, and not a batch's fields.
_FIELDS_MAX = 1024
_SAMPLES = 256
_SCALARS = (str, bytes, int, float)


def _fields_of(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, list | tuple):
        return dict(enumerate(value)) if len(value) <= _FIELDS_MAX else {}
    if isinstance(value, Mapping):
        return value if len(value) <= _FIELDS_MAX else {}
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    return getattr(value, "__dict__", {})


def parts_of(batch: Any, path: Path = ()) -> dict[Path, Any]:
    """The batch, and all tensors, containers and objects within it."""
    parts = {path: batch}
    if torch.is_tensor(batch) or len(path) == _DEPTH_MAX:
        return parts
    for key, value in _fields_of(batch).items():
        if not isinstance(value, _SCALARS):
            parts |= parts_of(value, (*path, key))
    return parts


def is_plain(value: Any) -> bool:
    return type(value) is torch.Tensor and value.layout is torch.strided and not value.is_nested


def mark_of(part: Any) -> object:
    """A quick sample of what a part holds, which changes when it is filled with another batch."""
    if is_plain(part):
        if not part.is_cpu or part.dtype is torch.bfloat16:
            return None if part.is_inference() else part._version
        part = part.numpy(force=True)
    if isinstance(part, np.ndarray):
        return part.flat[:: part.size // _SAMPLES + 1].tobytes()
    values = part if isinstance(part, list | tuple) else _fields_of(part).values()
    return [each if isinstance(each, _SCALARS) else id(each) for each in islice(values, _SAMPLES)]
