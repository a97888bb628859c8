"""init: the worker of the whole process, which leaves its job when the process exits."""

import atexit
import inspect
import multiprocessing.util
import os
import sys
import threading
from types import TracebackType
from typing import Any

from gradsum import _endings
from gradsum._jobs import native_options, run
from gradsum._native import JobFailedError, RefusedError, core, share_mpi_symbols
from gradsum._rendezvous import find_rendezvous
from gradsum._worker import Worker


class ProcessWorker(Worker):
    """The worker that init gives. Its end waits for all ranks, and raises if the job has failed."""

    def __init__(self, handle: core.Session, keywords: dict[str, Any]) -> None:
        super().__init__(handle, connected=True)
        self._keywords = keywords
        self._process = os.getpid()
        # If mpi4py has started MPI, it ends it with Python, before the exit status is known.
        self._awaits_status = "mpi4py.MPI" not in sys.modules
        atexit.register(self._leave_at_exit)
        if multiprocessing.parent_process() is not None:
            # A forked child of multiprocessing calls these, and no atexit function.
            multiprocessing.util.Finalize(None, self._leave_at_exit, exitpriority=0)

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with _endings.late_traceback(error):
            super().__exit__(kind, error, traceback)

    def _leave_at_exit(self) -> None:
        session = self._session
        if session.has_ended() or os.getpid() != self._process:
            return
        # Only a child of multiprocessing gets here with an exception on its way, or with a status.
        error, status = sys.exc_info()[1], _endings.child_status()
        if isinstance(error, SystemExit) and _endings.is_failure(error):
            error = error.__context__ or error  # mp.spawn turns every exception into an exit.
        elif error is None and status is not None:
            error = SystemExit(status)
        elif error is None and not self._awaits_status and not hasattr(sys, "ps1"):
            error = getattr(sys, "last_value", None)
        try:
            if error is None:
                session.end_unused(self._awaits_status)
            else:
                session.end(error)
            if not session.abandoned or _endings.is_failure(error):
                return
        except (JobFailedError, KeyboardInterrupt):
            pass  # The library has printed why the job has failed.
        except RefusedError as refusal:
            print(f"gradsum: {refusal}", file=sys.stderr)
        _endings.exit_as_failed(at_once=status is not None)


_lock = threading.Lock()
_latest: ProcessWorker | None = None


def init(*args: Any, **keywords: Any) -> Worker:
    """Joins the job of all processes that mpirun, torchrun or srun has started, and gives this
    one's worker. Without a launcher it is the only worker. It takes run's arguments after `main`.

    The worker leaves with close(), at the end of a `with` block or at exit, and then serves its
    shard until all ranks have finished. If the job has failed, the first two raise JobFailedError,
    and an exit gets the status 1. An exception that ends the block or the process, or a status
    other than 0, fails the job.

    With `servers`, the last ranks serve inside this call, and then exit with the job's status.

    While the worker is in its job, another call gives it again, and refuses arguments that differ
    from the first call's. After close(), another call begins a new job.
    """
    global _latest
    try:
        bound = inspect.signature(run).bind(None, *args, **keywords)
    except TypeError as error:
        raise TypeError(f"init() {error}") from None
    given = list(bound.arguments)
    bound.apply_defaults()
    with _lock:
        if _latest is None or _latest._session.has_ended():
            _latest = _join(bound.arguments)
        for name in given:
            if (first := _latest._keywords[name]) != bound.arguments[name]:
                shown = "another token" if name == "token" else f"{name}={first!r}"
                raise RefusedError(
                    f"init: this process is already in a job with {shown}. Leave {name} out to "
                    "get that job's worker, or close the worker first"
                )
        return _latest


def _join(keywords: dict[str, Any]) -> ProcessWorker:
    options = native_options("init", keywords)
    del options["main"]
    share_mpi_symbols()
    rendezvous = find_rendezvous("init", options["timeout_ms"] / 1000)
    worker = None
    try:
        joined = core.init(rendezvous, **options)
        if isinstance(joined, int):
            sys.exit(joined)
        worker = ProcessWorker(joined, keywords)
        return worker
    finally:
        if rendezvous:
            rendezvous.close(worker)
