"""Collectives on tables' gradients, which otherwise meet only on the servers."""

import itertools
from typing import Any

import torch

from gradsum import IndexedSlices
from gradsum.torch._dense import Replica
from gradsum.torch._exchange import Exchange
from gradsum.torch._family import ids_under_ddp
from gradsum.torch._gradient import Held, held_by, make_gradient, part_of
from gradsum.torch._rows import rows_of
from gradsum.torch._source import as_plain_tensor


def share(exchange: Exchange, weights: list[Any], contributors: int, is_idle: bool) -> None:
    """Gives each table's gradient the total of all workers'."""
    under_ddp = ids_under_ddp()
    for weight in weights:
        held = None if is_idle else _held(weight)
        ids, values = _add_up(exchange, *(held or Held(weight.source, [])).own_rows())
        if held is not None:
            is_averaged = weight.source.is_averaged(under_ddp)
            held.total = (ids, values * (1 / contributors) if is_averaged else values)


def recall(exchange: Exchange, replica: Replica) -> None:
    """As share, for those that have been applied. Other workers may have dropped theirs since."""
    own = [slot.last_push is not None for slot in replica.slots]
    counts = exchange.allreduce(torch.tensor(own, dtype=torch.int32, device="cpu")).tolist()
    for slot in itertools.compress(replica.slots, counts):
        ids = torch.empty(0, dtype=torch.int64, device="cpu")
        values = torch.empty(0, slot.dim, dtype=torch.float32, device="cpu")
        if slot.last_push is not None:
            part, factor = slot.last_push
            ids, values = rows_of(exchange.worker, part)
            values = values * factor
        total = _add_up(exchange, ids, values)
        weight = slot.parameter()
        if weight is not None and (held := _held(weight)) is not None and held.is_applied:
            held.total = total


def hand_over(exchange: Exchange, weights: list[Any], gives: bool, takes: bool) -> None:
    """Moves the parts of the workers that wait to one that goes on, to be clipped and pushed."""
    for weight in weights:
        held = _held(weight)
        given = held if gives and held is not None else Held(weight.source, [])
        ids, values = _add_up(exchange, *given.own_rows())
        given.parts = []
        if takes and held is None:
            with as_plain_tensor():
                weight.grad = make_gradient(weight, [part_of(weight.source, ids, values)])
        elif takes and held is not None:
            held.parts = [*held.parts, part_of(weight.source, ids, values)]


def _held(weight: Any) -> Held | None:
    with as_plain_tensor():
        return held_by(weight)


def _add_up(
    exchange: Exchange, ids: torch.Tensor, values: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    total = exchange.allreduce(IndexedSlices(ids, values))
    return total.ids, total.values
