"""Lets one thread at a time use a worker and its handles, and ends the worker's part in its job."""

import multiprocessing.util
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar

from gradsum import _endings
from gradsum._endings import Ending
from gradsum._native import Error, JobFailedError, RefusedError, core

P = ParamSpec("P")
T = TypeVar("T")

_IN_ANOTHER_THREAD = "its process exited while another thread was using it"
_CAUSES = {
    Ending.RAISED: "an exception ended a function that was using it, and it was not closed",
    Ending.IN_DOUBT: "an exception ended its last step halfway, and it was not closed",
    Ending.CUT_SHORT: _IN_ANOTHER_THREAD,
}


class Session:
    def __init__(self, worker: core.Session, connected: bool) -> None:
        """A `connected` worker shares its job with other processes, and no run() ends it."""
        self._worker = worker
        self._rank = worker.rank()
        self._connected = connected
        self._lock = threading.RLock()
        self._in_call = False
        self._process = os.getpid()
        self._ended = False
        self._exiting = False
        # Whether this worker has failed its job, because it did not finish.
        self.abandoned = False
        self._has_lost_save = False
        self._guards_saves = False
        # For each thread, the functions from which it last connected, pushed or stepped.
        self._callers: dict[int, _endings.Activation | None] = {}
        #: A weak reference to what has to be called before the worker leaves a job that is well.
        self.before_leaving: Callable[[], Callable[[], None] | None] = lambda: None
        self.note_callers()

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls into the compiled module, after any other thread's call."""
        if os.getpid() != self._process:
            raise RefusedError("worker: a forked process cannot use its parent's worker")
        with self._lock:
            if self._in_call:
                raise RefusedError("worker: a signal handler cannot use it during one of its calls")
            try:
                self._in_call = True
                if self._ended:
                    raise JobFailedError("worker: it has left its job")
                return function(*args, **kwargs)
            except Error:
                if self._exiting and threading.current_thread().daemon:
                    # Printing a traceback while Python shuts down can abort the process.
                    raise SystemExit(1) from None
                raise
            finally:
                self._in_call = False

    def read(self, function: Callable[[], T]) -> T:
        """As call, for what needs no job: it also works after the end, and in a forked process."""
        if os.getpid() != self._process:
            return function()
        with self._lock:
            return function()

    def call_or_read(self, function: Callable[[], T]) -> T:
        """For what needs the job only until it has ended."""
        return self.read(function) if self._ended else self.call(function)

    def has_ended(self) -> bool:
        return self._ended

    def note_callers(self) -> None:
        """Remembers the functions that are training now, for end_unused to see how they ended."""
        if self._connected:
            self._callers[threading.get_ident()] = _endings.mark_stack()

    def end(self, error: BaseException | None = None) -> None:
        """Leaves the job, or fails it for `error`. It does nothing a second time, or in a fork."""
        if _endings.is_failure(error):
            self._fail(f"an exception ended it: {_endings.summary(error)}")
        elif error is not None and self._is_in_another_thread():
            self._fail(_IN_ANOTHER_THREAD)
        elif error is not None and _endings.is_from_signal(error) and self._has_pushes():
            self._fail("a signal handler ended its last step halfway", aloud=self._connected)
        else:
            self._prepare_to_leave()
            self._end_by(self._worker.close)

    def close(self) -> None:
        """As end. But a `finally` or `except` block must not hand over the half of a step."""
        error = sys.exc_info()[1]
        if self._connected and _endings.is_failure(error) and self._has_pushes():
            cause = f"an exception ended its last step halfway: {_endings.summary(error)}"
            self._fail(cause, aloud=True)
        else:
            self.end()

    def end_unused(self, await_status: bool = True) -> None:
        """The worker's finalizer. It leaves only if what was using it has finished. When the script
        has ended, `await_status` puts that off until the process's exit status is known."""
        if not self._is_usable():
            return
        self._exiting = _endings.is_exiting()
        ending = _endings.judge(list(self._callers.values()))
        if self._is_in_another_thread():
            ending = Ending.CUT_SHORT
        elif ending is Ending.IN_DOUBT and not self._has_pushes():
            ending = Ending.FINISHED
        if ending is not Ending.FINISHED:
            self._fail(_CAUSES[ending], aloud=self._connected)
            return
        self._prepare_to_leave()
        self._finish_saves()
        if self._connected and await_status and _endings.script_has_ended():
            self._end_by(self._worker.end_with_process)
        elif self._connected:
            self._end_by(self._worker.close)
        else:
            # A lone job's failure has been raised already, by the call that met it.
            with suppress(JobFailedError):
                self._end_by(self._worker.close)

    def _prepare_to_leave(self) -> None:
        if self._is_usable() and (prepare := self.before_leaving()) is not None:
            with suppress(JobFailedError):  # Closing raises it again.
                prepare()

    def _finish_saves(self) -> None:
        """No exception of a finalizer reaches the user, so a failed save gets the exit status."""
        try:
            with suppress(JobFailedError):  # Closing raises it again.
                self.call(self._worker.finish_saves)
        except RefusedError as error:
            print(f"gradsum: {error}", file=sys.stderr)
            self._has_lost_save = True
            core.fail_at_exit()

    def guard_saves(self) -> None:
        """A child of multiprocessing may end without finalizers or C's exit handlers."""

        def at_exit() -> None:
            if self._is_usable() and not self._is_in_another_thread():
                self._finish_saves()
            if self._has_lost_save:
                _endings.exit_as_failed(at_once=True)

        if multiprocessing.parent_process() is not None and not self._guards_saves:
            self._guards_saves = True
            multiprocessing.util.Finalize(None, at_exit, exitpriority=-100)

    def _has_pushes(self) -> bool:
        return self._is_usable() and self.call(self._worker.has_pushes)

    def _is_usable(self) -> bool:
        return not self._ended and os.getpid() == self._process

    def _is_in_another_thread(self) -> bool:
        if not self._lock.acquire(blocking=False):
            return True
        self._lock.release()
        return False

    def _fail(self, cause: str, aloud: bool = False) -> None:
        """`aloud` is for where no exception may reach this process's user."""
        reason = f"worker {self._rank} did not finish: {cause}"
        if self._is_usable():
            # Another thread may be waiting inside a call, and would keep the lock until it ends.
            self._worker.interrupt(reason)
            self.abandoned = True
            self._end_by(lambda: self._worker.abandon(reason))
            if aloud:
                print(f"gradsum: {reason}", file=sys.stderr)

    def _end_by(self, ending: Callable[[], None]) -> None:
        def last_call() -> None:
            self._ended = True
            ending()

        if os.getpid() == self._process:
            with self._lock:
                if not self._ended:
                    self.call(last_call)
