"""What the workers tell each other in a roll call, and when they cannot go on together."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from gradsum import RefusedError


class Purpose(IntEnum):
    """From the most urgent. A worker that has left has 0."""

    #: To read the gradient of the step that has just ended.
    RECALL = 1
    #: Only to serve those that recall.
    PASS = 2
    COMPARE = 3
    REDUCE = 4
    SHARE = 5
    STEP = 6
    WRITE = 7
    COLLECTIVE = 8


class Answer(NamedTuple):
    """One worker's part in a roll call."""

    purpose: int
    slots: int = 0
    steps: int = 0
    is_behind: int = 0
    keeps_reduced: int = 0
    #: For one that waits: whether it has a gradient for the next step.
    is_in_step: int = 0
    #: Of what the purpose needs to be equal: gradients, their kinds, settings or a table's name.
    digest: int = 0
    # The rest are for a step.
    fingerprint: int = 0
    has_statistics: int = 0
    ends_step: int = 0
    replaces_state: int = 0
    refuses: int = 0

    def contributes(self) -> bool:
        return self.purpose <= Purpose.STEP or bool(self.is_in_step)


@dataclass
class Roll:
    """`active` has the workers that are training, by rank. `present` counts those that wait too.

    The `contributors` are the active ones, and those that wait with a gradient for the next step.
    """

    active: dict[int, Answer]
    contributors: list[int]
    present: int

    @staticmethod
    def of(answers: dict[int, Answer], served: Purpose) -> "Roll":
        last_active = max(served, Purpose.STEP)
        active = {rank: each for rank, each in answers.items() if each.purpose <= last_active}
        contributors = [rank for rank, each in answers.items() if each.contributes()]
        return Roll(active, contributors, len(answers))

    @property
    def leader(self) -> int:
        """The one that has taken the most steps, since its schedulers are the furthest on."""
        return max(self.active, key=lambda rank: (self.active[rank].steps, -rank))

    def any(self, name: str) -> bool:
        return any(getattr(each, name) for each in self.active.values())

    def digests(self) -> set[int]:
        return {each.digest for each in self.active.values()} - {0}


def require_agreement(answers: dict[int, Answer]) -> None:
    """Raises the same RefusedError on all workers, unless they can go on together."""

    def first(test: Callable[[Answer], object]) -> int | None:
        return next((rank for rank, each in answers.items() if test(each)), None)

    if first(lambda a: a.purpose <= Purpose.PASS) is not None:
        return
    if (writer := first(lambda a: a.purpose == Purpose.WRITE)) is not None:
        wanted = (Purpose.WRITE, answers[writer].digest)
        if (other := first(lambda a: (a.purpose, a.digest) != wanted)) is not None:
            raise RefusedError(
                f"worker {writer} writes to a table's weight, and worker {other} does not. Load or "
                "initialise a model on all workers. If their numbers of batches differ, first end "
                "the epoch with a collective, such as worker.barrier()"
            )
    lowest = min(answers)
    if (other := first(lambda a: a.slots != answers[lowest].slots)) is not None:
        raise RefusedError(
            f"the workers' models differ: worker {lowest} has {answers[lowest].slots} parameters, "
            f"and worker {other} has {answers[other].slots}"
        )
    keeps = first(lambda a: a.contributes() and a.keeps_reduced)
    drops = first(lambda a: a.purpose <= Purpose.STEP and not a.keeps_reduced)
    if keeps is not None and drops is not None:
        raise RefusedError(
            f"worker {drops} has discarded a gradient that worker {keeps} keeps, and it was of "
            "both their batches. Skip a batch before its backward pass, or on all workers"
        )
