"""The three ways to get a worker."""

import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from gradsum import _checks
from gradsum._native import Error, core, share_mpi_symbols
from gradsum._worker import Worker, is_failure


def _milliseconds(timeout: float, operation: str) -> int:
    if not 0.001 <= (seconds := _checks.number(timeout, operation, "timeout")) <= 1e9:
        raise _checks.refusal(operation, "a timeout from 0.001 to 1e9 seconds", timeout)
    return round(seconds * 1000)


def _file(path: _checks.Path | None, operation: str) -> bytes:
    return b"" if path is None else _checks.path(path, operation)


def _addresses(servers: str | Sequence[str]) -> Sequence[str]:
    return servers.split(",") if isinstance(servers, str) else servers


def _owned(handle: core.Session, shared: bool) -> Worker:
    worker = Worker(handle)
    weakref.finalize(worker, worker._session.end_unused, shared)
    return worker


def local(*, threads: int = 0) -> Worker:
    """A job of one worker with an embedded server, for scripts and notebooks.

    It ends with close(), a `with` block, the last use of the worker and its handles, or at exit.
    """
    return _owned(core.local(threads=threads), shared=False)


def connect(
    servers: str | Sequence[str],
    rank: int = 0,
    size: int = 1,
    token: str | None = None,
    replicas: int = 1,
    timeout: float = 60.0,
    *,
    job: str = "",
    consistency: str = "sync",
    threads: int = 0,
    tls_ca_file: _checks.Path | None = None,
    drop_workers: bool = False,
    timeline: _checks.Path | None = None,
) -> Worker:
    """Joins a job as worker `rank` of `size`, on gradsum-server programs and with no MPI.

    `servers` is "host:port" of each, in the same order on every worker. Without a `token` that of
    GRADSUM_TOKEN is used. With `tls_ca_file` the connections use TLS. `timeout` is in seconds, for
    the servers to start and for any later wait. The worker leaves as local's does; an exception
    that ends its `with` block, or a script that exits with a status other than 0, fails the job
    instead.

    With `replicas=2` each shard lives on two servers, and the job outlives the loss of either. With
    `drop_workers` it goes on without a worker that dies or is too late. `timeline` is a file for
    Perfetto, which the workers share.

    `job` is a name that all workers of the job give. Jobs of several workers that may start at the
    same time on one server need different names.
    """
    handle = core.connect(
        servers=_addresses(servers),
        rank=rank,
        size=size,
        job=job,
        timeout_ms=_milliseconds(timeout, "connect"),
        consistency=consistency,
        threads=threads,
        token="" if token is None else token,
        tls_ca_file=_file(tls_ca_file, "connect"),
        replicas=replicas,
        drop_workers=drop_workers,
        timeline=_file(timeline, "connect"),
    )
    return _owned(handle, shared=True)


class _Main:
    """Calls the user's function, and keeps its exception, which cannot cross the C++ frames."""

    def __init__(self, function: Callable[[Worker], object]) -> None:
        self.function = function
        self.error: BaseException | None = None
        # If some rank does not stop, MPI_Abort ends this one before run can raise.
        self.late_report = threading.Timer(0.5, self._print_error)

    def __call__(self, handle: core.Session) -> str | None:
        worker = Worker(handle)
        try:
            self.function(worker)
        except BaseException as error:
            self.error = error
        try:
            worker._session.end(failed=is_failure(self.error))
        except BaseException as error:
            self.error = error
        if not is_failure(self.error):
            return None
        self.late_report.start()
        summary = "".join(traceback.format_exception_only(self.error)).strip()
        return summary.encode(errors="replace").decode()

    def _print_error(self) -> None:
        print("".join(traceback.format_exception(self.error)), end="", file=sys.stderr, flush=True)


def run(
    main: Callable[[Worker], object],
    servers: int = 0,
    consistency: str = "sync",
    *,
    transport: str = "mpi",
    tcp_interface: str = "",
    connect: str | Sequence[str] = (),
    token: str | None = None,
    tls_ca_file: _checks.Path | None = None,
    threads: int = 0,
    timeout: float = 60.0,
    communicator: Any = None,
    queue_bytes_max: int = 64 << 20,
    chunk_bytes_max: int = 1 << 20,
    replicas: int = 1,
    drop_workers: bool = False,
    timeline: _checks.Path | None = None,
) -> int:
    """Runs a job: every rank calls it, and it calls `main(worker)` on the workers.

    The last `servers` ranks only serve; with 0 each worker also holds a shard. Without mpirun the
    process is the only worker. `consistency` is "sync", "stale:N" or "async", `timeout` is in
    seconds, and `communicator` is one of mpi4py's. The rest are as in C++'s RunOptions.

    It returns 0 when all ranks have finished. If the job fails it raises on every rank: what `main`
    raised there, or else Error.
    """
    if not callable(main):
        raise _checks.refusal("run", "a function of the worker", main)
    share_mpi_symbols()
    guarded = _Main(main)
    try:
        status = core.run(
            guarded,
            servers=servers,
            consistency=consistency,
            transport=transport,
            tcp_interface=tcp_interface,
            connect=_addresses(connect),
            threads=threads,
            timeout_ms=_milliseconds(timeout, "run"),
            communicator=communicator.py2f() if hasattr(communicator, "py2f") else communicator,
            queue_bytes_max=queue_bytes_max,
            chunk_bytes_max=chunk_bytes_max,
            token="" if token is None else token,
            tls_ca_file=_file(tls_ca_file, "run"),
            replicas=replicas,
            drop_workers=drop_workers,
            timeline=_file(timeline, "run"),
        )
    finally:
        guarded.late_report.cancel()
    if status != 0 and not is_failure(guarded.error):
        raise Error("run: the job failed; the line that starts with 'gradsum:' on stderr says why")
    if guarded.error is not None:
        raise guarded.error
    return 0
