"""Runs seeded lives side by side, each in a process group of its own. See scripts/lives."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

# Lives and workers are forked, which is cheap, and safe only in a process without threads.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

from job import FORK
from life import Life

LIFE_S_MAX = 150


class Run:
    """A life in a child process. Its home has its log and its checkpoint folder."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.deadline = time.monotonic() + LIFE_S_MAX
        self.home = Path(tempfile.mkdtemp(prefix=f"gradsum-life-{seed}-"))
        self.process = FORK.Process(target=self._live)
        self.process.start()

    def _live(self) -> None:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        log = os.open(self.home / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(log, 1)
        os.dup2(log, 2)
        (self.home / "checkpoints").mkdir()
        try:
            Life(self.seed, self.home / "checkpoints").live()
        except Exception as error:
            traceback.print_exc()
            (self.home / "verdict").write_text(str(error))
            # An ordinary exit would wait for the workers.
            os._exit(1)

    def end(self) -> str | None:
        """Kills whatever is left of it, and says why it failed."""
        running = self.process.is_alive()
        assert self.process.pid is not None
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()
        if (self.home / "verdict").exists():
            return (self.home / "verdict").read_text()
        if running:
            return f"it did not end in {LIFE_S_MAX} s"
        return f"it exited with {self.process.exitcode}" if self.process.exitcode else None

    def is_over(self) -> bool:
        return not self.process.is_alive() or time.monotonic() > self.deadline


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/lives")
    parser.add_argument("--seed", type=int, default=0, help="the first life's seed")
    parser.add_argument("--count", type=int, default=100, help="how many lives to run")
    parser.add_argument("--at-once", type=int, default=16, help="how many run side by side")
    parser.add_argument("--seconds", type=float, default=600, help="when to give up")
    arguments = parser.parse_args()
    if min(arguments.count, arguments.at_once, arguments.seconds) <= 0:
        parser.error("expected --count, --at-once and --seconds to be above 0")
    if shutil.which("gradsum-server") is None:
        parser.error("gradsum-server is not on the PATH")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    seeds = list(reversed(range(arguments.seed, arguments.seed + arguments.count)))
    began = time.monotonic()
    runs: list[Run] = []
    passed = failed = 0
    # As Ctrl-C does, so that the lives end too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while (seeds or runs) and time.monotonic() - began < arguments.seconds:
            while seeds and len(runs) < arguments.at_once:
                runs.append(Run(seeds.pop()))
            time.sleep(0.02)
            for run in list(filter(Run.is_over, runs)):
                runs.remove(run)
                if (verdict := run.end()) is None:
                    passed += 1
                    shutil.rmtree(run.home)
                    continue
                failed += 1
                print(f"seed {run.seed} failed: {verdict}")
                print(f"  its log and checkpoints: {run.home}")
                print(f"  to replay: scripts/lives --seed {run.seed} --count 1", flush=True)
    finally:
        for run in runs:
            run.end()
            shutil.rmtree(run.home, ignore_errors=True)
    summary = f"{passed} lives passed and {failed} failed in {time.monotonic() - began:.0f} s"
    left = arguments.count - passed - failed
    print(summary + (f"; --seconds left no time for {left}" if left else ""))
    return 0 if passed == arguments.count else 1


if __name__ == "__main__":
    sys.exit(main())
