"""Jobs of real processes. A function given to `execute` or `start` is the body of a script."""

import os
import sys
import time

import numpy as np
import pytest

import gradsum as gs


@pytest.mark.parametrize(("ranks", "servers", "transport"), [(2, 0, "mpi"), (4, 2, "tcp")])
def test_two_workers_share_tables_and_collectives(execute, ranks, servers, transport):
    def script():
        def main(worker):
            rank, unit = worker.rank(), gs.Sgd(lr=1)
            sums = worker.table("sums", 1, optimizer=unit)
            means = worker.table("means", 1, optimizer=unit, reduce="mean")
            ids = [[4, 4, 9], [4, 7]][rank]
            sums.push(ids, np.ones((len(ids), 1)))
            means.push(*[([0], [2]), ([0, 1], [4, 6])][rank])
            worker.step()
            assert sums.pull([4, 7, 9]).tolist() == [[-3], [-1], [-1]]
            assert means.pull([0, 1]).tolist() == [[-3], [-3]]

            assert worker.allreduce(np.float32(3e38), "mean") == np.float32(3e38)
            assert worker.allreduce([rank, 2]).tolist() == [1, 4]
            first, second = worker.allreduce([np.float16([rank]), np.int32([[3]])])
            assert (first.tolist(), second.tolist()) == ([1], [[6]])
            total = worker.allreduce(gs.IndexedSlices([3] * rank, np.ones((rank, 1))), "mean")
            assert (total.ids.tolist(), total.values.tolist()) == ([3], [[0.5]])
            worker.broadcast(values := np.full(4, rank)[::2], root=1)
            assert values.tolist() == [1, 1]
            weights = np.random.default_rng(0).random((30_000, 16), np.float32)
            filled = worker.table("filled", 16, rows=len(weights))
            if rank == 0:
                filled.assign(np.arange(len(weights)), weights)
            worker.allreduce(0)
            assert (filled.pull(np.arange(len(weights))) == weights).all()
            try:
                worker.table("odd", 1 + rank)
            except gs.Error as error:
                print("refused:", error)

            for _ in range([3, 5][rank]):
                sums.push([0], [1])
                means.push([5], [1])
                worker.step()
            assert rank == 0 or (sums.pull(0), means.pull(5)) == (-8, -5)

        gs.run(main, int(sys.argv[1]), transport=sys.argv[2], tcp_interface=sys.argv[3])
        assert "torch" not in sys.modules

    interface = "lo" if transport == "tcp" else ""
    assert execute(script, servers, transport, interface, ranks=ranks).count("refused:") == 2


@pytest.mark.parametrize(("ranks", "other"), [(0, ""), (3, "waits"), (3, "sleeps")])
def test_an_exception_shows_its_traceback_and_fails_the_job(execute, ranks, other):
    def script():
        def faulty():
            raise KeyError("no such feature")

        def main(worker):
            if worker.rank() == 0:
                faulty()
            time.sleep(600 if sys.argv[1] == "sleeps" else 0)
            worker.step()

        gs.run(main, servers=1)

    errors = execute(script, other, ranks=ranks, fails=True)
    assert "in faulty" in errors and "KeyError: 'no such feature'" in errors


def test_run_raises_what_main_raised_and_can_be_called_again():
    with pytest.raises(ZeroDivisionError):
        gs.run(lambda worker: 1 / worker.rank())
    with pytest.raises(SystemExit):
        gs.run(lambda _: sys.exit(0))
    assert gs.run(lambda worker: worker.step(), consistency="stale:2") == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gs.run(None), "a function"),
        (lambda: gs.run(print, servers="1"), "servers to be an integer"),
        (lambda: gs.run(print, servers=-1), "servers"),
        (lambda: gs.run(print, consistency="eventual"), "eventual"),
        (lambda: gs.run(print, transport="udp"), "'mpi' or 'tcp'"),
        (lambda: gs.run(print, timeout=float("nan")), "timeout"),
        (lambda: gs.local(threads=-1), "threads"),
        (lambda: gs.connect(["127.0.0.1:1"], replicas=3), "replicas from 1 to 2"),
        (lambda: gs.connect([("127.0.0.1", 1)]), "servers to be a list"),
    ],
)
def test_bad_options_are_errors(call, message):
    with pytest.raises(gs.Error, match=message):
        call()


@pytest.mark.parametrize("first", ["mpi4py", "gradsum"])
def test_mpi4py_may_start_mpi_before_or_after(execute, first):
    def script():
        def main(worker):
            from mpi4py import MPI

            assert MPI.COMM_WORLD.allreduce(1) == worker.allreduce(1) == 2

        if sys.argv[1] == "mpi4py":
            from mpi4py import MPI
        gs.run(main)
        from mpi4py import MPI

        alone = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank)
        gs.run(lambda worker: sys.stdout.write(f"workers: {worker.size()}\n"), communicator=alone)
        MPI.COMM_WORLD.barrier()

    assert execute(script, first, ranks=2).count("workers: 1") == 2


def test_ctrl_c_interrupts_a_wait_under_mpirun_while_other_threads_run(execute):
    def script():
        import signal
        import threading

        def main(worker):
            if worker.rank() == 0:
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                worker.step()
            time.sleep(600)

        gs.run(main, timeout=600)

    assert "KeyboardInterrupt" in execute(script, ranks=2, fails=True)


def test_a_forked_child_leaves_the_worker_alone_and_exit_closes_it(execute):
    def script():
        worker = gs.local(threads=2)
        table = worker.table("t", 1, init=gs.Constant(2))
        if os.fork() == 0:
            try:
                table.pull(1)
            except gs.Error as error:
                print(error)
            sys.exit()
        print(os.wait()[1], table.pull(1))

    assert execute(script).splitlines() == [
        "worker: a forked process cannot use its parent's worker",
        "0 [2.]",
    ]


def test_a_daemon_thread_in_a_kernel_does_not_spoil_the_exit(execute):
    def script():
        import threading

        def work(a):
            while True:
                gs.add(a, a)

        threading.Thread(target=work, args=[np.ones(100_000)], daemon=True).start()
        time.sleep(0.05)
        print("done")

    assert execute(script) == "done\n"


def test_pytorch_may_be_imported_after_onednn_has_run(execute):
    """The other tests import it first."""

    def script():
        a = np.random.default_rng(0).random((300, 300), np.float32)
        gs.run(lambda worker: gs.dot(a, a, pool=worker.pool()))
        import torch

        torch.set_num_threads(2)
        tensor = torch.from_numpy(a)
        theirs = torch.nn.functional.linear(tensor.to_mkldnn(), tensor.to_mkldnn()).to_dense()
        torch.testing.assert_close(gs.dot(tensor, tensor.T, pool=gs.ThreadPool(2)), theirs)
        print(torch.get_num_threads())

    assert execute(script) == "2\n"
