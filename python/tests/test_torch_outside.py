"""The models and trainers of torch-rechub, TorchRec and Lightning, moved with two lines."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import TIMEOUT_S
from torch.testing import assert_close

JOB = Path(__file__).with_name("outside_job.py")
SCRIPTS = ("deepfm", "deepfm_without_batch_norm", "sasrec", "dlrm", "lightning")


def results(folder, stage, ranks=2):
    """For each script, a list by rank."""
    return {
        name: [torch.load(folder / f"{stage}-{name}-{rank}.pt") for rank in range(ranks)]
        for name in SCRIPTS
    }


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """The results of one process that never imports gradsum."""
    folder = tmp_path_factory.mktemp("plain")
    subprocess.run([sys.executable, JOB, folder, "plain"], check=True, timeout=TIMEOUT_S)
    return {name: only for name, (only,) in results(folder, "plain", ranks=1).items()}


@pytest.mark.parametrize("launcher", ["torchrun", "mpirun"])
def test_two_workers_follow_one_process_and_resume_from_a_kill_with_the_same_bits(
    execute, tmp_path, subtests, plain, launcher
):
    errors = execute(JOB, tmp_path, "unbroken", "killed", ranks=2, launcher=launcher, fails=True)
    assert (tmp_path / "signalled").exists(), errors
    unbroken = results(tmp_path, "unbroken")
    for name, (first, second) in unbroken.items():
        with subtests.test("it follows one process", script=name):
            losses = (first["losses"] + second["losses"]) / 2
            assert_close(losses, plain[name]["losses"], atol=1e-4, rtol=0)
            assert_close(first["model"], plain[name]["model"], atol=1e-4, rtol=0)
            assert_close(first["model"], second["model"], atol=0, rtol=0)
            assert first["pushed_rows"] > 0 and second["pushed_rows"] > 0
            assert torch.equal(first["losses"], second["losses"]) == (name == "deepfm")

    execute(JOB, tmp_path, "resumed", ranks=2, launcher=launcher)
    for name, ranks in results(tmp_path, "resumed").items():
        with subtests.test("it resumes with the same bits", script=name):
            for resumed, whole in zip(ranks, unbroken[name], strict=True):
                after_first_epoch = whole["losses"][len(whole["losses"]) // 3 :]
                assert torch.equal(resumed["losses"], after_first_epoch)
                assert_close(resumed["model"], whole["model"], atol=0, rtol=0)
                assert_close(resumed["optimizer"], whole["optimizer"], atol=0, rtol=0)
