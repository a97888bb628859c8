"""Checks of plain arguments, so that a wrong type is an Error that names the operation."""

import operator
import os
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

from gradsum._native import RefusedError

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def refusal(operation: str, expected: str, value: object) -> RefusedError:
    return RefusedError(f"{operation}: expected {expected}, got {reprlib.repr(value)}")


def integer(value: Any, operation: str, name: str, low: int = 0, high: int = 2**63 - 1) -> int:
    try:
        if low <= (result := operator.index(value)) <= high:
            return result
    except TypeError:
        pass
    raise refusal(operation, f"{name} to be an integer from {low} to {high}", value)


def number(value: Any, operation: str, name: str) -> float:
    try:
        if not isinstance(value, str | bytes):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise refusal(operation, f"{name} to be a number", value)


def items(value: object, operation: str, name: str) -> list[Any]:
    if not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        raise refusal(operation, f"{name} to be a sequence", value)
    return list(value)


def is_mean(value: object, operation: str, name: str) -> bool:
    if not isinstance(value, str) or value not in ("sum", "mean"):
        raise refusal(operation, f"{name} to be 'sum' or 'mean'", value)
    return value == "mean"


def path(value: Path, operation: str) -> bytes:
    try:
        if b"\0" not in (encoded := os.fsencode(value)):
            return encoded
    except (TypeError, UnicodeError):
        pass
    raise refusal(operation, "a path", value)


def milliseconds(timeout: float, operation: str, name: str) -> int:
    if not 0.001 <= (seconds := number(timeout, operation, name)) <= 1e9:
        raise refusal(operation, f"a {name} from 0.001 to 1e9 seconds", timeout)
    return round(seconds * 1000)


def optional_path(given: Path | None, operation: str) -> bytes:
    return b"" if given is None else path(given, operation)


def addresses(servers: str | Sequence[str]) -> Sequence[str]:
    return servers.split(",") if isinstance(servers, str) else servers
