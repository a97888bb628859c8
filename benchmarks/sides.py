"""Starts the sides that run in other processes, all on loopback or shared memory."""

import ctypes
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.process import ranks_started, read_line, side_of, started
from benchmarks.setup import Setup
from benchmarks.timing import Side, Turn
from benchmarks.work import Work

MPIRUN = Path(__file__).parent.parent / "scripts" / "mpirun-local"
LOOPBACK = "127.0.0.1"


def job(setup: Setup, work: Work, rank: int = 0, endpoint: object = "-") -> list[object]:
    # OpenBLAS's idle threads would spin for a while.
    settings = ["OPENBLAS_NUM_THREADS=1"]
    if work.count_allocations:
        settings.append(f"LD_PRELOAD={setup.build}/benchmarks/libgradsum_heap_counter.so")
    module = ("-m", "benchmarks.job", setup.build, work.to_json(), rank, endpoint)
    return ["env", *settings, sys.executable, *module]


@contextmanager
def gradsum_side(setup: Setup, work: Work) -> Iterator[Side]:
    """Also for a raw echo. Over TCP, gradsum's turns have figures of the servers too."""
    if work.transport == "tcp":
        with (tcp_echo if work.kind == "echo" else tcp_job)(setup, work) as side:
            yield side
    elif work.workers > 1:
        launcher = [MPIRUN, "-np", work.workers + work.servers]
        with ranks_started(lambda path: launcher + job(setup, work, 0, path), work.workers) as side:
            yield side
    else:
        launcher = [MPIRUN, "-np", 1 + work.servers] if work.transport == "mpi" else []
        with ExitStack() as stack:
            commands = [launcher + job(setup, work)] * work.copies
            yield side_of(*(stack.enter_context(started(each)) for each in commands))


def processor_seconds(pid: int) -> float:
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    return time.clock_gettime(clock.value)


def peak_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text().split()
    return int(status[status.index("VmHWM:") + 1]) * 1024


@contextmanager
def tcp_job(setup: Setup, work: Work) -> Iterator[Side]:
    command = [setup.build / "bin" / "gradsum-server", "--listen", f"{LOOPBACK}:0"]
    command += ["--threads", work.threads, *([] if work.shared_memory else ["--no-shared-memory"])]
    with ExitStack() as running:
        servers = [running.enter_context(started(command)) for _ in range(work.servers)]
        addresses = " ".join(read_line(server).split()[-1] for server in servers)
        pids = [server.pid for server in servers]
        with ExitStack() as stack:
            commands = [job(setup, work, rank, addresses) for rank in range(work.workers)]
            workers = side_of(*(stack.enter_context(started(each)) for each in commands))

            def side(seed: int, **options: object) -> Turn:
                before = sum(map(processor_seconds, pids))
                turn = workers(seed, **options)
                turn.figures["server_ms"] = (sum(map(processor_seconds, pids)) - before) * 1e3
                turn.figures["server_peak_bytes"] = sum(map(peak_bytes, pids))
                return turn

            yield side
        for server in servers:
            server.terminate()


@contextmanager
def tcp_echo(setup: Setup, work: Work) -> Iterator[Side]:
    with socket.create_server((LOOPBACK, 0)) as listener:
        ends = [socket.create_connection(listener.getsockname()), listener.accept()[0]]
    with ExitStack() as stack:
        processes = []
        for rank, end in reversed(list(enumerate(ends))):
            with end:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # As gradsum does on loopback.
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
                command = job(setup, work, rank, end.fileno())
                processes.append(stack.enter_context(started(command, None, [end.fileno()])))
        yield side_of(processes[-1])


@contextmanager
def mxnet_side(setup: Setup) -> Iterator[Side]:
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    environment = {
        # ps-lite binds each node to its own host's address, and the scheduler to the root's.
        "DMLC_PS_ROOT_URI": LOOPBACK,
        "DMLC_NODE_HOST": LOOPBACK,
        "DMLC_PS_ROOT_PORT": str(port),
        "DMLC_NUM_SERVER": "1",
        "DMLC_NUM_WORKER": "1",
        "OMP_NUM_THREADS": str(setup.threads),
        # Huge pages, and buffers that are used again instead of being returned to the system.
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.trim_threshold=2000000000"
        ":glibc.malloc.mmap_threshold=33554432",
    }
    command = [setup.mxnet_python, "-m", "benchmarks.mxnet_step", setup.width]
    with ExitStack() as stack:
        processes = [
            stack.enter_context(started(command, environment | {"DMLC_ROLE": role}))
            for role in ("scheduler", "server", "worker")
        ]
        yield side_of(processes[-1])
