"""From a run's results to Markdown, a chart, and the figures in the documentation."""

import json
import re
from pathlib import Path
from typing import Any

from benchmarks.catalog import FULL_RUN, ROWS, STUDIES, function_of
from benchmarks.chart import chart
from benchmarks.markdown import quartiles, spread, table
from benchmarks.targets import BANDWIDTH_AIM, Row
from benchmarks.timing import Comparison

# "machine" has a description, and each benchmark that ran has its results under its name.
Run = dict[str, Any]

ROOT = Path(__file__).parent.parent
LIMIT_NAMES = {"memory": "memory", "mpi": "MPI", "tcp": "TCP"}
HEADLINES = {
    "torch_models": "A whole step of {}, in batches of {}",
    "remote_step": "Pull, push and Adagrad, on a server",
    "local_step": "Pull, push and Adagrad, on an embedded server",
    "dedup": "Deduplicate the batch",
    "sparse_allreduce": "Sparse allreduce on 2 ranks",
}


def rows_of(run: Run) -> list[Row]:
    limits = run.get("limits", {})
    return [Row(name, Comparison(**each), limits) for name in ROWS for each in run.get(name, [])]


def row_cells(row: Row) -> list[str]:
    each, target = row.comparison, row.target
    within = "within " if target.within else ""
    aim = f"{within}{target.aim:g}x" if target.aim else f"{BANDWIDTH_AIM:.0%} of memory"
    return [
        row.label,
        each.peer,
        *(f"{quartiles(values)} {each.unit}" for values in (each.ours, each.theirs)),
        within + spread(*row.ratio, "x"),
        f"{within}{target.must:g}x",
        aim,
        "**missed**" if row.verdict == "missed" else row.verdict,
        ", ".join(f"{share:.0%} of {LIMIT_NAMES[key]}" for key, share in row.shares.items()),
    ]


def show_rows(rows: list[Row]) -> str:
    header = ("Benchmark", "Peer", "gradsum", "Peer's", "Ratio", "Must reach", "Aim", "Result")
    notes = {row.label: row.comparison.note for row in rows if row.comparison.note}
    listed = "".join(f"\n- {label}: {note}." for label, note in notes.items())
    return table((*header, "Near the limits"), map(row_cells, rows)) + (listed and "\n" + listed)


def show_headlines(rows: list[Row]) -> str:
    def cells(work: str, row: Row) -> list[str]:
        variant = row.comparison.variant
        work = (
            work.format(*variant.split(", "))
            if "{}" in work
            else work + (variant and f": {variant}")
        )
        return [work, row.comparison.peer, f"{row.ratio[0]:.1f}x"]

    chosen = [(work, row) for name, work in HEADLINES.items() for row in rows if row.name == name]
    return table(("Work", "Peer", "Speed-up"), (cells(*each) for each in chosen))


def sections(run: Run) -> dict[str, str]:
    found = {"machine": run["machine"]}
    if rows := rows_of(run):
        found["table"] = show_rows(rows)
    return found | {name: function_of(name, "show_")(run[name]) for name in STUDIES if name in run}


def write(run: Run, folder: Path) -> str:
    text = "\n".join(f"## {name}\n\n{body}\n" for name, body in sections(run).items())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(run))
    (folder / "results.md").write_text(text, "utf-8")
    (folder / "results.svg").write_text(chart(rows_of(run)), "utf-8")
    return text


def publish(run: Run) -> None:
    """Replaces what stands between <!-- NAME --> and <!-- /NAME --> in the documentation."""
    if missing := [name for name in FULL_RUN if not run.get(name)]:
        raise SystemExit(f"--publish: expected a full run, got one without {', '.join(missing)}")
    rows = rows_of(run)
    figures = sections(run) | {"headlines": show_headlines(rows)}
    for page in (ROOT / "docs" / "performance.md", ROOT / "README.md"):
        text = re.sub(
            r"<!-- (\w+) -->.*?<!-- /\1 -->",
            lambda old: f"<!-- {old[1]} -->\n\n{figures[old[1]]}\n\n<!-- /{old[1]} -->",
            page.read_text("utf-8"),
            flags=re.DOTALL,
        )
        page.write_text(text, "utf-8")
    (ROOT / "docs" / "performance.svg").write_text(chart(rows), "utf-8")
