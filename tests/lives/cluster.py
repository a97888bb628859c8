"""The gradsum-server processes that jobs share, on the loopback interface."""

import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from job import Job
from violation import require


class Cluster:
    def __init__(self, folder: Path, shards: Sequence[int]) -> None:
        """Starts a server for each of `shards`."""
        command = ["gradsum-server", "--checkpoint", str(folder), "--shards"]
        self.servers = [
            subprocess.Popen([*command, str(count)], stdout=subprocess.PIPE, text=True)
            for count in shards
        ]
        self.addresses = tuple(map(_address, self.servers))
        # The signal that each server got first, by its place in `servers`.
        self.signals: dict[int, signal.Signals] = {}
        self.latest_job: Job | None = None

    def untouched(self) -> list[int]:
        return [index for index in range(len(self.servers)) if index not in self.signals]

    def send(self, index: int, number: signal.Signals) -> None:
        require(self.servers[index].poll() is None, f"server {index} has ended by itself")
        self.signals[index] = number
        self.servers[index].send_signal(number)

    def wait(self, index: int) -> int:
        """For a server that has had a signal. Gives its exit status."""
        status = self.servers[index].wait()
        expected = (-signal.SIGKILL,) if self.signals[index] == signal.SIGKILL else (0, 1)
        require(status in expected, f"server {index} exited with {status}")
        return status


def _address(server: subprocess.Popen[str]) -> str:
    assert server.stdout is not None
    with server.stdout:
        return server.stdout.readline().split()[-1]
