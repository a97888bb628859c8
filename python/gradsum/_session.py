"""Lets one thread at a time use a worker and its handles."""

import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from gradsum._native import Error, core

P = ParamSpec("P")
T = TypeVar("T")


class Session:
    def __init__(self, worker: core.Session) -> None:
        self._worker = worker
        self._lock = threading.RLock()
        self._in_call = False
        self._process = os.getpid()
        self._ended = False

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls into the compiled module, after any other thread's call."""
        if os.getpid() != self._process:
            raise Error("worker: a forked process cannot use its parent's worker")
        with self._lock:
            if self._ended:
                raise Error("worker: it has left its job")
            if self._in_call:
                raise Error("worker: a signal handler cannot use it during one of its calls")
            try:
                self._in_call = True
                return function(*args, **kwargs)
            finally:
                self._in_call = False

    def end(self, failed: bool = False) -> None:
        """Leaves the job, or fails it. It does nothing a second time, or in a forked process."""
        self._end_by(self._worker.abandon if failed else self._worker.close)

    def end_unused(self, shared: bool) -> None:
        """For a worker that nobody has closed. A script that fails, fails a `shared` job too."""
        interactive = hasattr(sys, "ps1")
        if hasattr(sys, "last_value") and not interactive:
            self.end(failed=True)
        elif shared and _script_has_ended() and not interactive:
            self._end_by(self._worker.end_with_process)
        else:
            self.end()

    def _end_by(self, ending: Callable[[], None]) -> None:
        def last_call() -> None:
            self._ended = True
            ending()

        if os.getpid() == self._process:
            with self._lock:
                if not self._ended:
                    self.call(last_call)


def _script_has_ended() -> bool:
    """Whether a finalizer is all that is left on the main thread's stack."""
    *_, (outermost, _) = traceback.walk_stack(sys._getframe())
    on_main = threading.current_thread() is threading.main_thread()
    return on_main and outermost.f_globals.get("__name__") == "weakref"
