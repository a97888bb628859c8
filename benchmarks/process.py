"""Lets a side in another process take turns. That process reads a seed from each line of its input,
does its own timing, and answers with a line of figures. Results go through files."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import numpy as np

from benchmarks.timing import Side, Turn

EXIT_SECONDS = 20


@contextmanager
def started(
    command: Sequence[object],
    environment: Mapping[str, str] | None = None,
    descriptors: Sequence[int] = (),
) -> Iterator["subprocess.Popen[str]"]:
    """A process that ends by itself once its input is closed. After an error it is ended."""
    with subprocess.Popen(
        [str(word) for word in command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        pass_fds=descriptors,
        env={**os.environ, **(environment or {})},
    ) as process:
        try:
            yield process
            process.communicate(timeout=EXIT_SECONDS)
        finally:
            process.terminate()
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, process.args)


def read_line(process: "subprocess.Popen[str]") -> str:
    if line := cast(IO[str], process.stdout).readline():
        return line
    raise subprocess.CalledProcessError(process.wait(), process.args)


def side_of(*processes: "subprocess.Popen[str]") -> Side:
    """They all take the turn at once, and the first one's answer counts."""

    def side(seed: int, **options: object) -> Turn:
        with tempfile.TemporaryDirectory() as folder:
            for process in processes:
                print(json.dumps([seed, options, folder]), file=process.stdin, flush=True)
            answers = [json.loads(read_line(process)) for process in processes]
            return Turn(answers[0], [np.load(path) for path in sorted(Path(folder).iterdir())])

    return side


def serve(side: Side, results: bool) -> None:
    for line in sys.stdin:
        seed, options, folder = json.loads(line)
        turn = side(seed, **options)
        for index, array in enumerate(turn.results if results else ()):
            np.save(Path(folder, str(index)), array)
        print(json.dumps(turn.figures), flush=True)
        del turn
