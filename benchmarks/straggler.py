"""Times gradsum-train under each consistency while one of three workers is paused at random.

Usage: python3 benchmarks/straggler.py [--rounds N] [--pause-ms X] -- GRADSUM_TRAIN OPTION...
"""

import argparse
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

WORKERS = 3
CONSISTENCIES = ("sync", "stale:4", "async")


def run_rank(command: list[str], seed: int, pause_ms: float, paused_share: float) -> int:
    """Runs one rank of the job. The last worker alternates between running and being stopped."""
    draw = random.Random(seed)
    with subprocess.Popen(command, close_fds=False) as rank:
        while int(os.environ["OMPI_COMM_WORLD_RANK"]) == WORKERS - 1 and rank.poll() is None:
            time.sleep(draw.expovariate(1000 * paused_share / (pause_ms * (1 - paused_share))))
            rank.send_signal(signal.SIGSTOP)
            time.sleep(draw.expovariate(1000 / pause_ms))
            rank.send_signal(signal.SIGCONT)
    return rank.returncode


def run_job(
    given: argparse.Namespace, consistency: str, seed: int, delayed: bool
) -> tuple[float, float]:
    """Returns the examples a second and the test file's AUC."""
    launcher = Path(__file__).parent.parent / "scripts" / "mpirun-local"
    pauses = ("--pause-ms", given.pause_ms, "--paused-share", given.paused_share)
    wrapper = (sys.executable, __file__, "--rank-seed", seed, *pauses, "--") if delayed else ()
    options = ("--servers", 1, "--threads", 1, "--consistency", consistency, "--json")
    words = (launcher, "-np", WORKERS + 1, *wrapper, *given.command, *options)
    done = subprocess.run([str(word) for word in words], capture_output=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr.decode(errors="replace"))
    report = json.loads(done.stdout)
    return report["examples_per_second"], report["test"]["auc"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs="+", help="gradsum-train, with a classification's files")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--pause-ms", type=float, default=2, help="the mean length of a pause")
    parser.add_argument("--paused-share", type=float, default=0.3, help="of the worker's time")
    parser.add_argument("--rank-seed", type=int, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.rank_seed is not None:
        sys.exit(run_rank(given.command, given.rank_seed, given.pause_ms, given.paused_share))

    print("| Delayed | Consistency | Examples a second | Over `sync` | Test AUC |")
    print("|---|---|---|---|---|")
    for delayed in (False, True):
        # The consistencies take turns, so that a change in the machine's load meets them all.
        rounds = [
            [run_job(given, consistency, seed, delayed) for consistency in CONSISTENCIES]
            for seed in range(given.rounds)
        ]
        sync = statistics.median(each[0][0] for each in rounds)
        for place, consistency in enumerate(CONSISTENCIES):
            speed = statistics.median(each[place][0] for each in rounds)
            aucs = [each[place][1] for each in rounds]
            print(
                f"| {'yes' if delayed else 'no'} | `{consistency}` | {speed:,.0f} "
                f"| {speed / sync:.2f} | {min(aucs):.4f} to {max(aucs):.4f} |"
            )


if __name__ == "__main__":
    main()
