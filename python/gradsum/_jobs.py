"""local, connect and run, three ways to get a worker. The fourth is in _init.py."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from gradsum import _checks
from gradsum._endings import is_failure, late_traceback, summary
from gradsum._native import JobFailedError, core, share_mpi_symbols
from gradsum._rendezvous import Rendezvous, find_rendezvous
from gradsum._worker import Worker


def _owned(handle: core.Session, connected: bool) -> Worker:
    worker = Worker(handle, connected)
    weakref.finalize(worker, worker._session.end_unused)
    return worker


def _spill_folder(given: _checks.Path | None, operation: str) -> bytes:
    folder = _checks.optional_path(given, operation)
    if given is not None and not folder:
        raise _checks.refusal(operation, "spill to be None or a folder", given)
    return folder


def local(
    *, threads: int = 0, spill: _checks.Path | None = None, memory_bytes_max: int | None = None
) -> Worker:
    """A job of one worker with an embedded server, for scripts and notebooks.

    It ends with close(), a `with` block, the last use of the worker and its handles, or at exit.

    Its tables take at most `memory_bytes_max`. With `spill`, a folder on a local disk, the rows
    beyond that go there; without it, a push beyond that is refused.
    """
    handle = core.local(
        threads=threads,
        spill=_spill_folder(spill, "local"),
        memory_bytes_max=memory_bytes_max,
    )
    return _owned(handle, connected=False)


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
    late_timeout: float = 1800.0,
    shared_memory: bool = True,
) -> Worker:
    """Joins a job as worker `rank` of `size`, on gradsum-server programs and with no MPI.

    `servers` is "host:port" of each, in the same order on every worker. Without a `token` that of
    GRADSUM_TOKEN is used. With `tls_ca_file` the connections use TLS. `timeout` is the seconds that
    the servers may take to start, and that any process may be silent. A worker that is alive but
    late is waited for up to `late_timeout` seconds.

    The worker leaves as local's does. It fails the job instead if an exception ends its `with`
    block or the function that holds it, or if the process exits with a status other than 0.

    With `replicas=2` each shard lives on two servers, and the job outlives the loss of either. With
    `drop_workers` it goes on without a worker that dies or is too late. `timeline` is a file for
    Perfetto, which the workers share. Rows go through `shared_memory` to a server on this host.

    `job` is a name that all workers of the job give, and no other job. Without it the name comes
    from GRADSUM_JOB or the launcher. A job of several workers must have one.
    """
    handle = core.connect(
        servers=_checks.addresses(servers),
        rank=rank,
        size=size,
        job=job,
        timeout_ms=_checks.milliseconds(timeout, "connect", "timeout"),
        late_timeout_ms=_checks.milliseconds(late_timeout, "connect", "late_timeout"),
        consistency=consistency,
        threads=threads,
        token="" if token is None else token,
        tls_ca_file=_checks.optional_path(tls_ca_file, "connect"),
        replicas=replicas,
        drop_workers=drop_workers,
        timeline=_checks.optional_path(timeline, "connect"),
        shared_memory=shared_memory,
    )
    return _owned(handle, connected=True)


class _Main:
    """Calls the user's function, and keeps its exception, which cannot cross the C++ frames."""

    def __init__(self, function: Callable[[Worker], object], rendezvous: Rendezvous | None) -> None:
        self.function = function
        self.rendezvous = rendezvous
        self.error: BaseException | None = None
        # Closed when all ranks have finished.
        self.cleanup = ExitStack()

    def __call__(self, handle: core.Session) -> str | None:
        worker = Worker(handle)
        try:
            if self.rendezvous:
                self.rendezvous.close(worker)
            self.function(worker)
        except BaseException as error:
            self.error = error
        try:
            worker._session.end(self.error)
        except BaseException as error:
            self.error = error
        self.cleanup.enter_context(late_traceback(self.error))
        return summary(self.error) if is_failure(self.error) else None


def native_options(operation: str, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """From all the keywords of run to those of the compiled module."""
    options = dict(keywords)
    for name in ("timeout", "late_timeout"):
        options[f"{name}_ms"] = _checks.milliseconds(options.pop(name), operation, name)
    for name in ("tls_ca_file", "timeline"):
        options[name] = _checks.optional_path(options[name], operation)
    options["spill"] = _spill_folder(options["spill"], operation)
    options["connect"] = _checks.addresses(options["connect"])
    if options["token"] is None:
        options["token"] = ""
    if hasattr(options["communicator"], "py2f"):
        options["communicator"] = options["communicator"].py2f()
    return options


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
    late_timeout: float = 1800.0,
    shared_memory: bool = True,
    spill: _checks.Path | None = None,
    memory_bytes_max: int | None = None,
) -> int:
    """Runs a job: every rank calls it, and it calls `main(worker)` on the workers.

    The last `servers` ranks only serve; with 0 each worker also holds a shard. The ranks are the
    processes of mpirun, torchrun or srun, and without a launcher this one is the only worker. Where
    MPI does not join them they use TCP, whatever `transport` says. `consistency` is "sync",
    "stale:N" or "async", `timeout` and `late_timeout` are in seconds, and `communicator` is one of
    mpi4py's. The rest are as in C++'s RunOptions.

    It returns 0 when all ranks have finished. If the job fails it raises on every rank: what `main`
    raised there, or else JobFailedError.
    """
    keywords = {name: value for name, value in locals().items() if name != "main"}
    if not callable(main):
        raise _checks.refusal("run", "a function of the worker", main)
    options = native_options("run", keywords)
    share_mpi_symbols()
    rendezvous = find_rendezvous("run", options["timeout_ms"] / 1000)
    guarded = _Main(main, rendezvous)
    with guarded.cleanup:
        if rendezvous:
            guarded.cleanup.callback(rendezvous.close)
        status = core.run(guarded, rendezvous, **options)
    if status != 0 and not is_failure(guarded.error):
        raise JobFailedError(
            "run: the job failed; the line that starts with 'gradsum:' on stderr says why"
        )
    if guarded.error is not None:
        raise guarded.error
    return 0
