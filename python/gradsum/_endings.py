"""Tells whether the functions that used a worker returned or raised, for one that nobody closed.

Python tells a finalizer neither. But the frame of a function that returns is freed at once, while
its caller still stands at the call. The frame of one that raises is kept by the traceback, and is
freed when a handler has ended, or later. Holding a frame would keep its worker alive, so each frame
gets a marker instead, which is freed with it.
"""

import gc
import inspect
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from types import CodeType, FrameType
from typing import Any

from gradsum._native import core

# Their functions only pass calls on, and a pool's go on running when a task has ended.
_UNMARKED_PACKAGES = {"concurrent", "gradsum", "multiprocessing", "threading", "weakref"}
# Such a frame leaves the stack without having ended.
_CAN_SUSPEND = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_this_thread = threading.local()


class Ending(Enum):
    """How the functions that used a worker stand when it is dropped."""

    FINISHED = auto()
    RAISED = auto()
    # One raised, but the worker outlived the exception, so its owner may have meant to stop there.
    IN_DOUBT = auto()
    # One is still running, on a daemon thread, as the process exits.
    CUT_SHORT = auto()


@dataclass
class Activation:
    """One run of a function."""

    frame_id: int
    # The code and the instruction of its caller.
    site: tuple[CodeType, int]
    outer: "Activation | None"
    # None until its frame is freed.
    ended_well: bool | None = None

    def ends_well(self, current: FrameType | None) -> bool:
        """Whether it returned or called sys.exit(0), if its frame is freed while `current` runs."""
        if current is None:  # The script has ended, and its exit status will tell.
            return True
        if (current.f_code, current.f_lasti) == self.site or _child_status(current) == 0:
            return True
        return _package(current) == "threading" and hasattr(_this_thread, "exited_with_0")


class _Marker:
    """Poses as a frame's trace function, the only object that can be attached to a frame."""

    def __init__(self, activation: Activation, tracer: Any) -> None:
        self.activation = activation
        self._tracer = tracer

    def __call__(self, *event: object) -> None:
        """Passes events on to the trace function that the frame had, such as a debugger's."""
        if self._tracer is not None:
            self._tracer = self._tracer(*event) or self._tracer

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():  # This module's globals may be gone.
            return
        current, own = sys._getframe().f_back, self.activation
        # A debugger replaces the marker of a frame that goes on running.
        own.ended_well = own.ends_well(current) or own.frame_id in map(id, _outwards(current))


def mark_stack() -> Activation | None:
    """Marks the calling thread's frames, and gives the innermost one's Activation."""
    unmarked, outer = [], None
    frame = sys._getframe(1)
    while caller := frame.f_back:
        if isinstance(frame.f_trace, _Marker):
            outer = frame.f_trace.activation
            break
        if _package(frame) not in _UNMARKED_PACKAGES and not frame.f_code.co_flags & _CAN_SUSPEND:
            unmarked.append((frame, (caller.f_code, caller.f_lasti)))
        frame = caller
    if _package(frame) == "threading":
        _notice_thread_exits()
    for frame, site in reversed(unmarked):
        outer = Activation(id(frame), site, outer)
        frame.f_trace = _Marker(outer, frame.f_trace)
    return outer


def judge(stacks: Iterable[Activation | None]) -> Ending:
    """For a worker's finalizer. `stacks` are what mark_stack gave where the worker was used."""
    current, exiting = _dropper(), is_exiting()
    if current is not None and _child_status(current):
        return Ending.RAISED
    activations = []
    for each in stacks:
        while each is not None:
            activations.append(each)
            each = each.outer
    running = {id(frame) for top in sys._current_frames().values() for frame in _outwards(top)}
    unfreed = [each for each in activations if each.ended_well is None]
    left = [each for each in unfreed if each.frame_id not in running]
    if not all(each.ends_well(current) for each in left):
        return Ending.RAISED
    if exiting and left and not _unwound_frames().isdisjoint(each.frame_id for each in left):
        return Ending.RAISED
    elsewhere = running.difference(map(id, _outwards(current)))
    if exiting and any(each.frame_id in elsewhere for each in unfreed):
        return Ending.CUT_SHORT
    raised = any(each.ended_well is False for each in activations)
    return Ending.IN_DOUBT if raised else Ending.FINISHED


def script_has_ended() -> bool:
    """For a finalizer: whether it is all that is left on the main thread's stack."""
    on_main = threading.current_thread() is threading.main_thread()
    return on_main and _dropper() is None and not hasattr(sys, "ps1")


def is_exiting() -> bool:
    """For a finalizer: whether the script has ended, or the function of a multiprocessing child."""
    current = _dropper()
    return script_has_ended() if current is None else _child_status(current) is not None


def child_status() -> int | None:
    """The exit status of this multiprocessing child, if its function has ended and the code that
    started it is still on the stack."""
    statuses = map(_child_status, _outwards(sys._getframe()))
    return next((status for status in statuses if status is not None), None)


def exit_as_failed(at_once: bool) -> None:
    """Python ignores what an exit function raises. `at_once` is for a child of multiprocessing,
    which may end without the C library's exit handlers."""
    if not at_once:
        return core.fail_at_exit()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)


def is_failure(error: BaseException | None) -> bool:
    """sys.exit() and sys.exit(0) are ways to finish."""
    return error is not None and not (isinstance(error, SystemExit) and error.code in (None, 0))


def is_from_signal(error: BaseException) -> bool:
    """Whether a signal handler raised it, at whatever point the program had reached."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {getattr(each, "__code__", None) for each in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def summary(error: BaseException | None) -> str:
    """The last line of its traceback, as text that UTF-8 can encode."""
    return "".join(traceback.format_exception_only(error)).strip().encode(errors="replace").decode()


@contextmanager
def late_traceback(error: BaseException | None) -> Iterator[None]:
    """Prints a failure's traceback if the block takes long. If some rank does not stop, MPI_Abort
    ends this process before the exception can reach Python's own report."""

    def report() -> None:
        print("".join(traceback.format_exception(error)), end="", file=sys.stderr, flush=True)

    timer = threading.Timer(0.5, report)
    if is_failure(error):
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _dropper() -> FrameType | None:
    """The frame that set off the running finalizer."""
    frames = _outwards(sys._getframe(1))
    return next((each for each in frames if _package(each) not in ("gradsum", "weakref")), None)


def _child_status(frame: FrameType) -> int | None:
    """The exit status of a multiprocessing child, if `frame` is one of those that end it."""
    if _package(frame) != "multiprocessing":
        return None
    status: int | None = frame.f_locals.get("exitcode", frame.f_locals.get("code"))
    return status


def _unwound_frames() -> set[int]:
    """The ids of the frames that were ended by an exception which is still kept, as by a Future."""
    errors = [each for each in gc.get_objects() if issubclass(type(each), BaseException)]
    # A traceback begins with the frame that caught it.
    tails = [
        each.__traceback__.tb_next for each in filter(is_failure, errors) if each.__traceback__
    ]
    return {id(frame) for tail in tails for frame, _ in traceback.walk_tb(tail)}


def _notice_thread_exits() -> None:
    """Only threading.excepthook learns that sys.exit(0), and no error, has ended a thread."""
    earlier = threading.excepthook

    def hook(arguments: threading.ExceptHookArgs) -> None:
        if not is_failure(arguments.exc_value):
            _this_thread.exited_with_0 = True
        earlier(arguments)

    if getattr(earlier, "__module__", None) != __name__:
        threading.excepthook = hook
