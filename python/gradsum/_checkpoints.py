"""What a worker's saves and loads give."""

import os
from dataclasses import dataclass, field

from gradsum._native import core
from gradsum._session import Session


@dataclass(frozen=True)
class Checkpoint:
    """What a checkpoint says of itself. Two are equal if their `step` and `metadata` are.

    `step` is Worker.steps() when it was saved, `metadata` the saver's text, and `path` its own
    folder as the servers see it. `lacks` is empty if it is whole. One that servers saved by
    themselves says there what only the workers held, and loads only by its `path`.
    """

    step: int
    metadata: str
    path: str = field(default="", compare=False)
    lacks: str = field(default="", compare=False)


def adopt_checkpoint(step: int, metadata: str, path: bytes, lacks: str) -> Checkpoint:
    return Checkpoint(step, metadata, os.fsdecode(path), lacks)


class Saving:
    """A save of `step` that the servers are writing. Its calls are not collective."""

    def __init__(self, worker: object, session: Session, handle: core.Saving) -> None:
        self.step = handle.step()
        # The job lasts as long as its handles.
        self._worker, self._session, self._core = worker, session, handle

    def __repr__(self) -> str:
        return f"Saving(step={self.step})"

    def done(self) -> bool:
        """Whether get() would end at once."""
        return self._session.call_or_read(self._core.done)

    def get(self) -> None:
        """Waits until the checkpoint is on the disk, and raises what Worker.save would have."""
        self._session.call_or_read(self._core.get)
