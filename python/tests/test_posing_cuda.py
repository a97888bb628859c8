"""The Python code for CUDA tensors, on the emulator. The scenarios are in posing_jobs.py."""

from pathlib import Path

import pytest
import torch

from gradsum._devices import why_unusable

IS_EMULATED = why_unusable(0) is None and not torch.cuda.is_available()
pytestmark = pytest.mark.skipif(not IS_EMULATED, reason="the GPU is not the emulator")
SCRIPT = Path(__file__).with_name("posing_jobs.py")


def assert_finishes(process, workers):
    out, errors = process.communicate(timeout=150)
    assert process.returncode == 0 and out.count("finished") == workers, out + errors


def test_one_worker(start):
    assert_finishes(start(SCRIPT), 1)


def test_two_workers(start):
    assert_finishes(start(SCRIPT, ranks=2, launcher="torchrun"), 2)
