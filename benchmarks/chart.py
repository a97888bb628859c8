"""The table's ratios as an SVG chart."""

import math
from html import escape

from benchmarks.targets import Row

WIDTH = 860
LEFT = 370
RIGHT = 790
TOP = 50
LINE = 22
TICKS = (0.25, 0.5, 1, 2, 4, 8, 16, 32)
BLUE = "#3274b5"
ORANGE = "#e07b27"


def x_of(speed: float) -> float:
    share = math.log(speed / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LEFT + (RIGHT - LEFT) * min(max(share, 0), 1), 1)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y + 4}" text-anchor="{anchor}">{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, colour: str, width: float) -> str:
    return f'<path d="M{x1} {y1}L{x2} {y2}" stroke="{colour}" stroke-width="{width}"/>'


def must_mark(x: float, y: float) -> str:
    return line(x, y - 9, x, y + 9, "black", 2)


def aim_mark(x: float, y: float) -> str:
    return f'<circle cx="{x}" cy="{y}" r="3.5" fill="white" stroke="black"/>'


def bar(row: Row, y: float) -> list[str]:
    power = -1 if row.target.within else 1
    speed, low, high = (ratio**power for ratio in row.ratio)
    return [
        text(LEFT - 10, y, f"{row.label} / {row.comparison.peer}", "end"),
        line(LEFT, y, x_of(speed), y, ORANGE if row.verdict == "missed" else BLUE, 13),
        line(x_of(low), y, x_of(high), y, "#222", 1),
        must_mark(x_of(row.target.must**power), y),
        aim_mark(x_of(row.target.aim**power), y) if row.target.aim else "",
        text(WIDTH - 15, y, f"{speed:.2f}x", "end"),
    ]


def chart(rows: list[Row]) -> str:
    bottom = TOP + LINE * len(rows)
    shapes = [
        text(15, 20, "The peer's cost over gradsum's: longer is better"),
        *(line(LEFT, 20, LEFT + 16, 20, BLUE, 13), text(LEFT + 22, 20, "reached")),
        *(line(LEFT + 90, 20, LEFT + 106, 20, ORANGE, 13), text(LEFT + 112, 20, "missed")),
        *(must_mark(LEFT + 185, 20), text(LEFT + 193, 20, "must reach")),
        *(aim_mark(LEFT + 285, 20), text(LEFT + 295, 20, "aim")),
        *(line(LEFT + 340, 20, LEFT + 356, 20, "#222", 1), text(LEFT + 362, 20, "quartiles")),
    ]
    for tick in TICKS:
        shapes.append(line(x_of(tick), TOP - 12, x_of(tick), bottom - 8, "#ccc", 1 + (tick == 1)))
        shapes.append(text(x_of(tick), bottom + 2, f"{tick:g}x", "middle"))
    for place, row in enumerate(rows):
        shapes += bar(row, TOP + LINE * place)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 20}" '
        'font-family="sans-serif" font-size="12">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )
