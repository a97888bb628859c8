"""Lets the processes of a launch without MPI find each other, through torch.distributed's store.

A store may outlive a job, as torchrun's does a restart, and then it still holds that job's keys.
torchrun's count of restarts can differ between hosts, so it cannot tell the old keys from the new.
Instead rank 0 makes up a name for each job's keys. Every other rank takes a numbered ticket, and
accepts a name only together with a count of tickets that includes its own. Such a name comes from
a rank 0 that was alive after the ticket was taken.
"""

import os
import secrets
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from importlib.util import find_spec
from typing import Any

from gradsum._native import Error, JobFailedError, core
from gradsum._worker import Worker


class Rendezvous:
    """This process's way to the others of one job. It does nothing until the first allgather."""

    def __init__(
        self, operation: str, rank: int, size: int, timeout_s: float, store: Any = None
    ) -> None:
        """Without a `store`, it uses the one at MASTER_ADDR and MASTER_PORT."""
        self.rank, self.size = rank, size
        self._operation, self._timeout_s, self._store = operation, timeout_s, store
        self._rank_0_hosts = False
        launch = (os.environ.get(name, "") for name in ("GRADSUM_JOB", "TORCHELASTIC_RUN_ID"))
        self._prefix = f"gradsum/{size}/{list(launch)!a}"
        self._name = ""
        self._rounds = 0

    def allgather(self, own: bytes, meanwhile: Callable[[], None]) -> list[bytes]:
        """Collective: gives every rank's bytes, and calls `meanwhile` while it waits."""
        try:
            if self._store is None:
                self._store = self._open_store()
            if not self._name:
                self._meet()
            self._rounds += 1
            sent, read = f"sent/{self._rounds}", f"read/{self._rounds}"
            self._post(sent, own)
            self._wait_for_all(sent, meanwhile)
            gathered = list(self._store.multi_get([self._key(sent, r) for r in range(self.size)]))
            self._post(read)
            if self.rank == 0:  # The store may end with this process.
                self._wait_for_all(read, meanwhile)
            return gathered
        except Error:
            raise
        except RuntimeError as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise JobFailedError(
                f"{self._operation}: rank {self.rank} cannot use PyTorch's store: {cause}. Check "
                "that rank 0 is running, and that every rank has the same MASTER_ADDR and a "
                "MASTER_PORT that no other job uses"
            ) from None

    def close(self, worker: Worker | None = None) -> None:
        """Frees MASTER_PORT, if rank 0 has taken it. With a `worker` it is collective, and returns
        when that is done, so that no init_process_group calls a store that is about to end."""
        self._store = None
        if worker is not None and self._rank_0_hosts:
            worker.allreduce(0)

    def _open_store(self) -> Any:
        from torch.distributed import TCPStore

        port = os.environ["MASTER_PORT"]
        if not (port.isdecimal() and 0 < int(port) < 2**16):
            raise JobFailedError(
                f"{self._operation}: expected a MASTER_PORT from 1 to 65535, got {port!r}"
            )
        self._rank_0_hosts = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
        return TCPStore(
            os.environ["MASTER_ADDR"],
            int(port),
            is_master=self._rank_0_hosts and self.rank == 0,
            timeout=timedelta(seconds=self._timeout_s),
            wait_for_workers=False,
            # It shares the server of an earlier init_process_group.
            multi_tenant=True,
        )

    def _meet(self) -> None:
        """Agrees on the name, and waits until every rank has taken its seat under it."""
        tickets, welcome = f"{self._prefix}/tickets", f"{self._prefix}/welcome"

        def announce() -> None:
            if self.rank == 0:
                self._store.set(welcome, f"{self._store.add(tickets, 0)} {self._name}")

        def is_welcome() -> bool:
            # Unlike get, this does not wait for the key: it gives it the value if there is none.
            count, self._name = self._store.compare_set(welcome, "", "0 none").decode().split()
            return bool(int(count) >= ticket)

        if self.rank == 0:
            self._name = secrets.token_hex(8)
        else:
            ticket = self._store.add(tickets, 1)
            if not self._poll(is_welcome, lambda: None):
                raise self._lateness([0])
        if self._store.add(self._key("claims", self.rank), 1) > 1:
            raise JobFailedError(
                f"{self._operation}: two processes have rank {self.rank}. If they are of two "
                "jobs, give each job a MASTER_PORT of its own"
            )
        self._post("seated")
        self._wait_for_all("seated", announce)

    def _key(self, topic: str, part: int | str) -> str:
        return f"{self._prefix}/{self._name}/{topic}/{part}"

    def _post(self, topic: str, value: bytes = b"") -> None:
        self._store.set(self._key(topic, self.rank), value)
        self._store.add(self._key(topic, "count"), 1)

    def _wait_for_all(self, topic: str, meanwhile: Callable[[], None]) -> None:
        """Waits until every rank has posted on the topic."""
        count = self._key(topic, "count")
        if not self._poll(lambda: self._store.add(count, 0) >= self.size, meanwhile):
            keys = (self._key(topic, rank) for rank in range(self.size))
            if absent := [rank for rank, key in enumerate(keys) if not self._store.check([key])]:
                raise self._lateness(absent)

    def _poll(self, done: Callable[[], bool], meanwhile: Callable[[], None]) -> bool:
        """False if the time is up. The store's own waits would hear neither a signal nor a peer."""
        deadline = time.monotonic() + self._timeout_s
        while not done():
            if time.monotonic() > deadline:
                return False
            meanwhile()
            # All ranks ask one store, so each asks less often in a large job.
            time.sleep(max(0.005, self.size / 10_000))
        return True

    def _lateness(self, ranks: list[int]) -> JobFailedError:
        return JobFailedError(
            f"{self._operation}: waited {self._timeout_s:g} s for rank "
            f"{', '.join(map(str, ranks[:16]))} of {self.size} to call it. Every process of the "
            "launch must do so; give a longer timeout if some take more time to get there"
        )


def find_rendezvous(operation: str, timeout_s: float) -> Rendezvous | None:
    """None if this process is alone, or PyTorch offers no way to the others."""
    rank, size = core.launcher_place()
    if rank is None and os.environ.get("NODE_RANK") == "0":  # Lightning sets no RANK.
        local_rank = os.environ.get("LOCAL_RANK", "")
        rank = int(local_rank) if local_rank.isdecimal() else None
    has_address = os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT")
    distributed: Any = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        members = distributed.get_world_size()
        if members > 1 and size in (None, 1, members):
            store = distributed.distributed_c10d._get_default_store()
            return Rendezvous(operation, distributed.get_rank(), members, timeout_s, store)
    if rank is None or size is None or size == 1 or rank >= size or not has_address:
        return None
    return Rendezvous(operation, rank, size, timeout_s) if find_spec("torch") else None
