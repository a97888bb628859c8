"""Threads for kernels."""

from gradsum import _checks
from gradsum._native import core


class ThreadPool:
    """Threads that kernels share: pass it as `pool`. Idle threads sleep.

    `threads` counts the caller, and 0 means one for each processor that this thread may use.
    """

    def __init__(self, threads: int = 0) -> None:
        self._core = core.ThreadPool(_checks.integer(threads, "ThreadPool", "threads", high=1024))

    def size(self) -> int:
        """The number of threads, with the caller's."""
        return self._core.size()
