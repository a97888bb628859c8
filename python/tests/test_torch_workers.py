"""Random loops, and loops on two workers."""

import pytest
import random_loops
import several_workers


@pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")
def test_random_loops_on_one_worker_follow_plain_pytorch(worker, repeats):
    for seed in repeats(30, 1000):
        random_loops.check(worker, seed)


@pytest.mark.parametrize("launcher", ["mpirun", "torchrun"])
def test_loops_on_two_workers_follow_one_process(execute, folder, repeats, launcher):
    loops = len(repeats(9, 200))
    out = execute(several_workers.__file__, folder, loops, ranks=2, launcher=launcher)
    assert [
        each.__name__ for each in several_workers.CASES if each.__name__ not in out.split()
    ] == []
