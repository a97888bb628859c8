"""Lets a side in another process take turns. That process reads a seed from each line of its input,
does its own timing, and answers with a line of figures. Results go through files."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from benchmarks.timing import Side, Turn

START_SECONDS = 120
EXIT_SECONDS = 20
READY = "ready"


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


@dataclass(frozen=True)
class Channel:
    """The lines to and from a process."""

    write: IO[str]
    read: Callable[[], str]


def channel_of(process: "subprocess.Popen[str]") -> Channel:
    return Channel(cast(IO[str], process.stdin), partial(read_line, process))


@contextmanager
def ranks_started(command: Callable[[Path], Sequence[object]], count: int) -> Iterator[Side]:
    """mpirun gives its input to one rank only, so `count` of them call the command's socket."""
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "turns")
        listener = stack.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))
        listener.settimeout(START_SECONDS)
        stack.enter_context(started(command(path)))
        channels = []
        for _ in range(count):
            with listener.accept()[0] as connection:
                lines = stack.enter_context(connection.makefile("rw"))
            channels.append(Channel(lines, lines.readline))
        yield side_on(channels)


def answer_on(path: str) -> None:
    """A rank's side of ranks_started."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        sys.stdin, sys.stdout = connection.makefile("r"), connection.makefile("w")


def side_of(*processes: "subprocess.Popen[str]") -> Side:
    return side_on([channel_of(process) for process in processes])


def side_on(channels: Sequence[Channel]) -> Side:
    """They all take the turn at once, and the slowest one's figures count."""

    def ask_all(question: object) -> list[Any]:
        for channel in channels:
            print(json.dumps(question), file=channel.write, flush=True)
        return [json.loads(channel.read()) for channel in channels]

    def side(seed: int, **options: object) -> Turn:
        with tempfile.TemporaryDirectory() as folder:
            answers = ask_all([seed, options, folder])
            if answers[0] == READY:
                answers = ask_all(READY)
            slowest = max(answers, key=lambda figures: figures["ms"])
            return Turn(slowest, [np.load(path) for path in sorted(Path(folder).iterdir())])

    return side


def start_together() -> None:
    """Within a turn: returns when all its processes have made their inputs."""
    print(json.dumps(READY), flush=True)
    sys.stdin.readline()


def serve(side: Side, results: bool) -> None:
    for line in sys.stdin:
        seed, options, folder = json.loads(line)
        turn = side(seed, **options)
        for index, array in enumerate(turn.results if results else ()):
            np.save(Path(folder, str(index)), array)
        print(json.dumps(turn.figures), flush=True)
        del turn
