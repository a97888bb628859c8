"""Sums dense gradients between GPUs while the backward pass is still computing others.

It expects the parameters of the last reduction to get gradients again, and cuts them into buckets
from the last to the first. When a bucket is complete, the workers offer to sum it. Whether they do
depends on their timing, so a bucket that was not started is summed later, as the same bucket, and
the bits do not.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from gradsum._arrays import stream_of
from gradsum.torch._exchange import TENSORS_MAX, Exchange

if TYPE_CHECKING:
    from gradsum.torch._dense import Slot

# The first is small, so that the links have work early.
FIRST_BUCKET_BYTES = 1 << 20
BUCKET_BYTES = 16 << 20


def is_overlapped(parameter: torch.Tensor) -> bool:
    return bool(parameter.is_cuda and not torch.are_deterministic_algorithms_enabled())


@dataclass
class _Started:
    slots: list["Slot"]
    #: Their gradients as they were sent, end to end.
    sent: torch.Tensor
    finish: Callable[[], list[torch.Tensor]]


class Overlap:
    """All workers have started the same buckets, since an offer is taken by all or none."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._buckets: list[list[Slot]] = []
        self._started: list[_Started] = []
        #: By the id of each slot that has a new gradient: the stream on which that is made.
        self._grown: dict[int, int] = {}
        self._is_declined = False

    def note_gradient(self, slot: "Slot") -> None:
        """Inside a backward pass, which has added to it."""
        parameter = slot.parameter()
        self._grown[id(slot)] = stream_of(parameter.device.index) if parameter.is_cuda else 0
        while not self._is_declined and len(self._started) < len(self._buckets):
            bucket = self._buckets[len(self._started)]
            if not all(id(each) in self._grown for each in reversed(bucket)):
                return
            gradients = _dense_gradients(bucket)
            finish = None
            # They are copied on this stream, so all must have been made on it.
            if gradients and all(self._grown[id(each)] == self._grown[id(slot)] for each in bucket):
                finish = self._exchange.offer_sums(f"bucket {len(self._started)}", gradients)
            self._is_declined = finish is None
            if finish is not None:
                self._started.append(_Started(bucket, _joined(gradients), finish))

    def outdated(self) -> set[int]:
        """The ids of the slots whose bucket's gradients have changed since it was started.

        It compares the values, since a hook that writes through `.data` leaves no other trace.
        """
        changed = (
            each.slots
            for each in self._started
            if not (now := _dense_gradients(each.slots)) or not torch.equal(_joined(now), each.sent)
        )
        return {id(slot) for slots in changed for slot in slots}

    def allreduce(
        self, slots: list["Slot"], gradients: list[torch.Tensor], outdated: Sequence["Slot"]
    ) -> list[torch.Tensor]:
        """Collective. The sums of the slots' gradients. The `outdated` ones are redone."""
        stale = set(map(id, outdated))
        started = {tuple(map(id, each.slots)): each for each in self._started}
        usable = {keys: each for keys, each in started.items() if stale.isdisjoint(keys)}
        self._started, self._grown, self._is_declined = [], {}, False
        own = dict(zip(map(id, slots), gradients, strict=True))
        self._buckets = _buckets_of([each for each in slots if is_overlapped(each.parameter())])
        totals: dict[int, torch.Tensor] = {}
        for bucket in self._buckets:
            keys = tuple(map(id, bucket))
            given = [own.pop(key) for key in keys]
            sums = usable[keys].finish() if keys in usable else self._exchange.allreduce(given)
            totals.update(zip(keys, sums, strict=True))
        totals.update(zip(own, self._exchange.allreduce(list(own.values())), strict=True))
        return [totals[id(each)] for each in slots]


def _dense_gradients(slots: list["Slot"]) -> list[torch.Tensor]:
    """Empty unless each has one."""
    gradients = [getattr(each.parameter(), "grad", None) for each in slots]
    return gradients if all(each is not None and not each.is_sparse for each in gradients) else []


def _joined(gradients: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([each.detach().flatten() for each in gradients])


def _buckets_of(slots: list["Slot"]) -> list[list["Slot"]]:
    buckets: list[list[Slot]] = []
    room = 0
    for slot in reversed(slots):
        if room <= 0 or len(buckets[-1]) == TENSORS_MAX:
            room = BUCKET_BYTES if buckets else FIRST_BUCKET_BYTES
            buckets.append([])
        buckets[-1].append(slot)
        room -= slot.parameter().nbytes
    return buckets
