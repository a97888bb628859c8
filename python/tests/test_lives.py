"""A few of the random lives of scripts/lives."""

import sys
from pathlib import Path

LIVES = Path(__file__).resolve().parents[2] / "tests/lives"


def test_jobs_lose_nothing_in_a_few_random_lives(execute):
    output = execute(sys.executable, LIVES, "--count", 8, "--seconds", 100)
    assert "8 lives passed" in output
