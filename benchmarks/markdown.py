"""How figures are written."""

from collections.abc import Iterable, Sequence

import numpy as np

from benchmarks.timing import median


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def number(value: float) -> str:
    """About three digits, with no exponent."""
    decimals = 0 if value == 0 else int(np.clip(2 - np.floor(np.log10(abs(value))), 0, 4))
    return f"{value:,.{decimals}f}"


def spread(middle: float, low: float, high: float, unit: str = "") -> str:
    return number(middle) + unit + (f" ({number(low)}-{number(high)})" if low < high else "")


def quartiles(values: Sequence[float]) -> str:
    return spread(median(values), *np.percentile(values, [25, 75]))
