"""gs.init, and jobs under torchrun. A function given to `execute` or `start` is a script's body.

Importing PyTorch takes seconds, so most ranks here are forked from one process that has done so,
with the variables that a launcher would set.
"""

import ctypes
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import gradsum as gs

TIMEOUT_S = 60
STEPS = 3
# Scripts import `train` from this file.
IMPORT_PATH = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])


def batch(rank, step):
    random = np.random.default_rng([rank, step])
    return random.integers(0, 20, 8), random.integers(-8, 8, (8, 2)).astype(np.float32)


def serial(workers):
    """The rows after `train`, in which worker r makes STEPS + r steps."""
    rows = np.zeros((20, 2), np.float32)
    for rank in range(workers):
        for step in range(STEPS + rank):
            np.subtract.at(rows, *batch(rank, step))
    return rows


def train(worker):
    """The last worker goes on when the others have finished, and needs their shards for that."""
    rank, size = worker.rank(), worker.size()
    table = worker.table("rows", 2, optimizer=gs.Sgd(lr=1))
    dense = np.arange(1_000_000, dtype=np.float32)
    assert (worker.allreduce(dense * (rank + 1)) == dense * sum(range(size + 1))).all()
    for step in range(STEPS + rank):
        time.sleep(0.2 if step >= STEPS else 0)
        table.push(*batch(rank, step))
        worker.step()
    if rank == size - 1:
        assert (table.pull(np.arange(20)) == serial(size)).all()
        sys.stdout.write(f"trained by {size}\n")
        sys.stdout.flush()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def be_rank(function, variables, log):
    os.environ.update(variables)
    sys.stdout = sys.stderr = log.open("w", buffering=1)
    os.dup2(sys.stderr.fileno(), 2)
    function(int(variables.get("RANK", -1)))


@pytest.fixture(scope="module")
def forks():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch.distributed", "pytest"])
    return context


@pytest.fixture
def spawn(forks, tmp_path):
    """Starts `function(rank)` in `size` processes as mp.spawn does, with PyTorch's four variables.
    Gives a function that waits, and gives the exit statuses and outputs of the chosen ranks."""
    started = []

    def launch(function, size=2, ranks=None, **variables):
        place = {"WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
        own = []
        for rank in ranks or range(size):
            text = {name: str(value) for name, value in {**place, **variables}.items()}
            log = tmp_path / f"{len(started)}.log"
            process = forks.Process(
                target=be_rank, args=(function, {**text, "RANK": str(rank)}, log)
            )
            process.start()
            started.append(process)
            own.append((process, log))

        def wait(chosen=slice(None)):
            for process, _ in own[chosen]:
                process.join(TIMEOUT_S)
            logs = [log.read_text() for _, log in own[chosen]]
            return [process.exitcode for process, _ in own[chosen]], logs

        return wait

    yield launch
    for process in started:
        process.kill()
        process.join()


def test_torchrun_forms_jobs_before_and_after_a_process_group(execute):
    def script():
        import torch
        import torch.distributed as dist
        from test_init import train

        with gs.init() as worker:
            train(worker)
        gs.run(train, servers=1)
        dist.init_process_group("gloo")
        worker = gs.init()
        assert (worker.rank(), worker.size()) == (dist.get_rank(), 2)
        # Rank 1 sits in gloo until rank 0 has pulled from its shard.
        ones = worker.table("ones", 1, init=gs.Constant(1))
        total = torch.tensor(0.0 if worker.rank() else ones.pull(np.arange(100)).sum())
        dist.all_reduce(total)
        assert total == 100
        dist.destroy_process_group()
        train(worker)

    out = execute(script, ranks=2, launcher="torchrun", PYTHONPATH=IMPORT_PATH)
    assert out.splitlines() == ["trained by 2", "trained by 1", "trained by 2"]


@pytest.mark.parametrize("backend", ["static", "c10d"])
def test_two_nodes_form_a_new_job_after_a_restart(start, tmp_path, backend):
    def script():
        from pathlib import Path

        from test_init import train

        worker = gs.init(timeout=30)
        worker.allreduce(0)
        if worker.rank() == 1 and not (mark := Path(sys.argv[1])).exists():
            mark.touch()
            sys.exit(3)
        train(worker)

    flags = ["--nnodes", 2, "--max-restarts", 1, "--local-addr", "127.0.0.1", "--rdzv-id", "a"]
    flags += ["--rdzv-backend", backend, "--rdzv-endpoint", f"127.0.0.1:{free_port()}"]
    options = {"ranks": 1, "launcher": "torchrun", "PYTHONPATH": IMPORT_PATH}
    nodes = [
        start(script, tmp_path / "failed", flags=[*flags, "--node-rank", node], **options)
        for node in range(2)
    ]
    out, errors = map("".join, zip(*(node.communicate(timeout=120) for node in nodes), strict=True))
    assert [node.returncode for node in nodes] == [0, 0], errors
    assert out == "trained by 2\n"
    assert "worker 1 did not finish" in errors and "with status 3" in errors


@pytest.mark.parametrize(
    ("ranks", "servers", "mpi4py"), [(0, 1, ""), (2, 0, "first"), (3, 1, "last")]
)
def test_init_works_under_mpirun_and_alone(execute, ranks, servers, mpi4py):
    def script():
        from test_init import train

        if sys.argv[2] == "first":
            __import__("mpi4py.MPI")
        worker = gs.init(int(sys.argv[1]))
        if sys.argv[2] == "last":
            __import__("mpi4py.MPI")
        train(worker)
        assert "torch" not in sys.modules

    out = execute(script, servers, mpi4py, ranks=ranks, PYTHONPATH=IMPORT_PATH)
    assert out == f"trained by {2 if ranks else 1}\n"


@pytest.mark.parametrize("how", ["at exit", "in a block", "with mpi4py"])
def test_an_exception_under_mpirun_shows_its_traceback_and_ends_a_busy_rank(execute, how):
    def script():
        from contextlib import nullcontext

        if sys.argv[1] == "with mpi4py":
            __import__("mpi4py.MPI")
        worker = gs.init()
        with worker if sys.argv[1] == "in a block" else nullcontext():
            time.sleep(600 * worker.rank())
            raise KeyError("no such feature")

    errors = execute(script, how, ranks=2, fails=True)
    assert "Traceback" in errors and "worker 0 did not finish" in errors


def test_a_second_init_gives_the_live_worker_and_refuses_other_options():
    with gs.init(consistency="async") as worker:
        assert gs.init() is worker and gs.init(0, "async") is worker
        with pytest.raises(gs.RefusedError, match="already in a job with consistency='async'"):
            gs.init(consistency="sync")
        worker.step()
    with gs.init() as second:
        assert second is not worker and second.steps() == 0
    with pytest.raises(TypeError, match=r"init.*'shards'"):
        gs.init(shards=1)
    with pytest.raises(gs.RefusedError, match="init: expected servers"):
        gs.init(servers=-1)


def before_and_after_a_group(rank):
    import torch
    import torch.distributed as dist

    worker = gs.init()
    dist.init_process_group("gloo")
    dist.all_reduce(total := torch.ones(1))
    assert total == worker.size() == 3
    train(worker)
    worker.close()
    # As in PyTorch's tutorials, where only the group knows the ranks.
    del os.environ["RANK"], os.environ["WORLD_SIZE"]
    train(gs.init())


def test_four_variables_are_enough_and_the_port_is_left_to_pytorch(spawn):
    statuses, logs = spawn(before_and_after_a_group, size=3)()
    assert statuses == [0, 0, 0], logs
    assert logs[2].count("trained by 3") == 2


def with_servers(rank):
    worker = gs.init(servers=2)
    assert rank < 2, "a server has returned from init"
    train(worker)


def as_under_lightning(rank):
    os.environ.update(NODE_RANK="0", LOCAL_RANK=os.environ.pop("RANK"))
    train(gs.init())


def as_under_srun(rank):
    del os.environ["RANK"], os.environ["WORLD_SIZE"]
    os.environ.update(SLURM_PROCID=str(rank), SLURM_STEP_ID="0", SLURM_STEP_NUM_TASKS="2")
    os.environ["SLURM_STEP_TASKS_PER_NODE"] = "2"
    worker = gs.init()
    assert worker._threads == max(1, len(os.sched_getaffinity(0)) // 2)
    train(worker)


def test_jobs_of_other_launchers_run_side_by_side(spawn):
    for wait in [spawn(with_servers, size=4), spawn(as_under_lightning), spawn(as_under_srun)]:
        statuses, logs = wait()
        assert set(statuses) == {0}, logs
        assert "trained by 2" in logs[1]


def failing(rank):
    """Rank 0 has finished, and rank 1 is waiting for rank 2, when that one fails."""
    how, servers = json.loads(os.environ["FAILURE"])
    worker = gs.init(servers, timeout=2 if how == "freezes" else 60)
    worker.allreduce(0)
    if rank == 1:
        worker.step()
    if rank == 2:
        time.sleep(0.2)
        if how == "raises":
            raise KeyError("no such feature")
        if how == "exits":
            sys.exit(3)
        os.kill(os.getpid(), signal.SIGKILL if how == "is killed" else signal.SIGSTOP)


@pytest.mark.parametrize(
    ("how", "servers", "message"),
    [
        ("raises", 0, "worker 2 did not finish: an exception ended it"),
        ("exits", 1, "worker 2 did not finish: an exception ended it: SystemExit: 3"),
        ("is killed", 0, "lost worker 2"),
        ("is killed", 1, "lost worker 2"),
        ("freezes", 1, "worker 2"),
    ],
)
def test_a_worker_that_does_not_finish_fails_every_rank_and_is_named(spawn, how, servers, message):
    wait = spawn(failing, size=3 + servers, FAILURE=json.dumps([how, servers]))
    for others in (slice(2), slice(3, None)):
        statuses, logs = wait(others)
        assert all(status == 1 for status in statuses), logs
        assert all(message in log for log in logs), logs


def test_a_failure_that_is_met_only_at_exit_gives_a_status_of_1(start):
    def script():
        worker = gs.init()
        worker.allreduce(0)
        if worker.rank() == 1:
            time.sleep(1)
            os.kill(os.getpid(), 9)

    place = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    first, _ = (start(script, RANK=rank, **place) for rank in "01")
    errors = first.communicate(timeout=TIMEOUT_S)[1]
    assert first.returncode == 1 and "lost worker 1" in errors


def closing(rank):
    worker = gs.init(timeout=2)
    worker.allreduce(0)
    if rank == 1:
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGSTOP)
    with pytest.raises(gs.JobFailedError, match="lost worker 1: it has been silent"):
        worker.close()


def test_close_raises_if_the_last_worker_freezes(spawn):
    statuses, logs = spawn(closing)(slice(1))
    assert statuses == [0], logs


def with_options(rank):
    train(gs.init(**json.loads(os.environ["OPTIONS"])[rank]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([{}, {"consistency": "async"}], "init: the ranks disagree"),
        ([{"servers": 2}] * 2, "needs at least 3 ranks"),
        ([{"replicas": 2, "transport": "tcp"}] * 2, "start gradsum-server programs"),
        ([{"drop_workers": True}] * 2, "standalone servers"),
        ([{"token": "one"}, {"token": "other"}], "refused the token"),
    ],
)
def test_options_that_cannot_work_are_errors_on_every_rank(spawn, options, message):
    statuses, logs = spawn(with_options, OPTIONS=json.dumps(options))()
    assert statuses == [1, 1] and all(message in log for log in logs), logs


def on_its_own_host(rank):
    new_user_and_host_name = 0x10000000 | 0x04000000
    assert ctypes.CDLL(None).unshare(new_user_and_host_name) == 0
    socket.sethostname(f"host{rank}")
    worker = gs.init(tcp_interface="lo")
    assert worker._threads == len(os.sched_getaffinity(0))
    train(worker)


def test_ranks_on_two_hosts_need_a_token(spawn):
    if subprocess.run(["unshare", "--user", "--uts", "true"]).returncode != 0:
        pytest.skip("this needs user namespaces")
    statuses, logs = spawn(on_its_own_host)()
    assert statuses == [1, 1] and all("Set GRADSUM_TOKEN" in log for log in logs), logs
    statuses, logs = spawn(on_its_own_host, GRADSUM_TOKEN="secret")()
    assert statuses == [0, 0] and "trained by 2" in logs[1], logs


def as_two_users(rank):
    os.seteuid(65534 * rank)
    train(gs.init())


def test_a_process_of_another_user_is_not_admitted(spawn):
    if subprocess.run(["setpriv", "--euid", "65534", "true"]).returncode != 0:
        pytest.skip("only root can act as another user")
    statuses, logs = spawn(as_two_users)()
    assert statuses == [1, 1] and "belongs to another user" in logs[0], logs


def test_a_rank_that_never_comes_is_named_and_one_of_another_job_is_not_taken_for_it(spawn):
    shared = {"MASTER_PORT": free_port(), "OPTIONS": json.dumps([{"timeout": 2}] * 2)}
    first = spawn(with_options, ranks=[0], **shared)
    stranger = spawn(with_options, ranks=[1], GRADSUM_JOB="another", **shared)
    statuses, logs = first()
    assert statuses == [1] and "init: waited 2 s for rank 1 of 2" in logs[0]
    assert stranger()[0] == [1]


def test_a_port_that_is_taken_is_an_error_that_names_the_remedy(spawn):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        statuses, logs = spawn(with_options, ranks=[0], MASTER_PORT=port, OPTIONS="[{}]")()
    assert statuses == [1] and "a MASTER_PORT that no other job uses" in logs[0]
