"""Decides when a worker's step ends, and pushes the gradients that its tables' parameters hold."""

import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch

from gradsum import JobFailedError, RefusedError, Worker
from gradsum._companion import Companion
from gradsum._native import core
from gradsum.torch._exchange import Exchange
from gradsum.torch._family import ids_under_ddp, newest_optimizers, roots_of
from gradsum.torch._gradient import Held, held_by
from gradsum.torch._roll import Roll
from gradsum.torch._rows import TableRows
from gradsum.torch._source import Loans, as_plain_tensor
from gradsum.torch._team import Team

#: Those whose workers are alive.
trainers: "weakref.WeakSet[Trainer]" = weakref.WeakSet()


class Notices:
    """Prints each line for the user once, on the first worker."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._given: set[str] = set()

    def __call__(self, line: str) -> None:
        if line not in self._given and self._rank == 0:
            print(f"gradsum: {line}", file=sys.stderr, flush=True)
        self._given.add(line)


def _has_nan_gradient(optimizer: torch.optim.Optimizer) -> bool:
    gradients = (each.grad for group in optimizer.param_groups for each in group["params"])
    return any(type(each) is torch.Tensor and each.isnan().any() for each in gradients)


class Trainer(Companion):
    """A worker's PyTorch side. It keeps neither the worker nor any model alive.

    A batch is one step of the worker, however many optimizers it has: the last of those that hold
    tables ends it. If one of them does not come, the step is ended before the rows are next read,
    and that optimizer is not waited for again.
    """

    def __init__(self, worker: Worker) -> None:
        self.size = worker.size()
        self.notice = Notices(worker.rank())
        self.team = Team(Exchange(worker), self.notice)
        #: Those of the models that `distribute` has been given.
        self.modules: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()
        self._weights: list[weakref.ref[Any]] = []
        #: The ids of the tables that optimizers have stepped since the worker's last step.
        self._stepped: set[int] = set()
        self._not_waited_for: weakref.WeakSet[TableRows] = weakref.WeakSet()
        self.owes_step = False
        #: Whether a bare optimizer has just ended a step that the user may mean to end as well.
        self._may_be_repeated = False
        #: Whether the user has been seen to end the steps of a bare optimizer.
        self.is_stepped_by_hand = False
        self.loads = 0
        #: Counts the calls after which rows may differ without a step or a load.
        self.edits = 0
        #: Gradients for the user's next Worker.step, by the id of their table.
        self._kept: dict[int, tuple[weakref.ref[TableRows], core.HeldGradient]] = {}
        self.loans: Loans = weakref.WeakSet()
        worker._session.before_leaving = weakref.WeakMethod(self._before_leaving)
        trainers.add(self)

    @staticmethod
    def of(worker: Worker) -> "Trainer":
        if not isinstance(worker._companion, Trainer):
            worker._companion = Trainer(worker)
        return worker._companion

    @property
    def worker(self) -> Worker:
        return self.team.exchange.worker

    def is_in_job(self) -> bool:
        try:
            return not self.worker._session.has_ended()
        except JobFailedError:
            return False

    def add(self, weight: Any) -> None:
        self._weights = [each for each in self._weights if each() is not None]
        self._weights.append(weakref.ref(weight))

    def tables(self) -> Iterator[TableRows]:
        return (weight.source for each in self._weights if (weight := each()) is not None)

    def before_read(self) -> None:
        if self.owes_step:
            self.owes_step = False
            self._not_waited_for.update(self.awaited(()))
            if self.team.is_formed:
                self.team.begin_step(None, ends_step=True)
            self.finish((), ends=True, may_be_repeated=True)
        self._collect_arrays()

    def before_stepping(self, tables: list[TableRows]) -> None:
        """An optimizer that steps twice in a row does so in two steps of the worker."""
        if self.owes_step and not self._stepped.isdisjoint(map(id, tables)):
            self.before_read()

    def check_passes(self, optimizer: torch.optim.Optimizer) -> None:
        """Raises if a forward pass on a GPU has had bad ids or offsets.

        A lone worker drops the gradients that may have come of it, so no later step applies them.
        """
        on_gpu = [rows.weight() for rows in self.tables() if rows.table.device]
        if not on_gpu or not self.is_in_job():
            return
        try:
            self.worker._call(self.worker._core.await_gpu)
        except RefusedError as error:
            if self.size > 1:
                raise
            # The modules of a copied model are not known, but NaNs show where its rows have gone.
            spoilt = filter(_has_nan_gradient, set(newest_optimizers().values()))
            for each in (optimizer, *roots_of(on_gpu), *self.modules, *spoilt):
                each.zero_grad()
            for weight in on_gpu:
                weight.grad = None
            raise RefusedError(f"{error}; the model's gradients are discarded") from None

    def after_write(self) -> None:
        self.edits += 1

    def before_collective(self) -> None:
        self.before_read()
        self.edits += self.size > 1  # Another worker may have written.
        if self.team.is_formed:
            self.team.wait_for_all()

    def after_load(self) -> None:
        self.loads += 1
        self._kept = {}
        for rows in self.tables():
            rows.rule, rows.arrays, rows.is_inherited = None, (), True
            rows.weight().grad = None

    def before_step(self) -> bool:
        """It pushes the gradients of the tables that have optimizers of their own."""
        self._collect_arrays()
        gradients = self.unapplied(rows for rows in self.tables() if rows.has_own_optimizer)
        kept, self._kept = self._kept, {}
        for held in gradients:
            if held.parts:
                kept.pop(id(held.rows), None)
        gradients += [Held(rows, [part]) for each, part in kept.values() if (rows := each())]
        is_repeat = self._may_be_repeated and not gradients
        self.is_stepped_by_hand |= is_repeat or self.owes_step
        ends = not is_repeat or self.worker._session._has_pushes()
        roll = None
        if self.team.is_formed:
            roll = self.team.begin_step(None, ends_step=ends)[0]
            ends = roll.any("ends_step")
            self.team.replica.end_step()
        self.push([(each, 1.0) for each in gradients], roll)
        for each in gradients:
            each.rows.weight().grad = None
        self._stepped.clear()
        self.owes_step = self._may_be_repeated = False
        return ends

    def keep_gradients(self, tables: Iterable[TableRows]) -> None:
        """The dense part has been updated, so a zero_grad before Worker.step skips no batch."""
        for held in self.unapplied(tables):
            self._kept[id(held.rows)] = (weakref.ref(held.rows), held.own())

    def orphans(self) -> Iterator[TableRows]:
        """The tables that have optimizers of their own, and are in none of PyTorch's."""
        return (rows for rows in self.tables() if rows.has_own_optimizer and not rows.optimizers)

    def unapplied(self, tables: Iterable[TableRows]) -> list[Held]:
        with as_plain_tensor():
            gradients = [held_by(rows.weight()) for rows in tables]
        return [each for each in gradients if each is not None and not each.is_applied]

    def awaited(self, stepping: Iterable[TableRows]) -> list[TableRows]:
        """The tables that other optimizers have yet to step in this batch."""
        done = self._stepped.union(map(id, stepping))
        if len(done) == len(self._weights):
            return []
        return [
            rows
            for rows in self.tables()
            if id(rows) not in done and rows.optimizers and rows not in self._not_waited_for
            if rows.weight().requires_grad
        ]

    def push(self, gradients: list[tuple[Held, float]], roll: Roll | None) -> None:
        """Pushes each times its factor, or raises RefusedError and pushes none."""
        present = self.size if roll is None else roll.present
        active = self.size if roll is None else len(roll.contributors)
        under_ddp = ids_under_ddp() if self.size > 1 else set()
        parts = []
        for held, factor in gradients:
            part = held.own()
            if self.size > 1:
                # The servers' mean counts the workers that only wait, and their sum is no mean.
                times = present if held.rows.table.reduce == "mean" else 1
                divisor = active if held.rows.is_averaged(under_ddp) else 1
                self.team.replica.note_push(held.rows.weight(), (part, 1 / divisor))
                factor *= times / divisor
            if factor != 1:
                part = held.rows.with_values(part, held.rows.values_of(part) * factor)
            parts.append(part)
        if parts:
            self.worker._session.note_callers()
            self.worker._call(core.push_all, parts)
        for held, _ in gradients:
            held.is_applied = True
            self._kept.pop(id(held.rows), None)

    def finish(self, stepped: Iterable[TableRows], *, ends: bool, may_be_repeated: bool) -> None:
        """After an optimizer's pushes."""
        self._stepped.update(map(id, stepped))
        if ends:
            self._stepped.clear()
            self.owes_step, self._may_be_repeated = False, may_be_repeated
            self.worker._end_step()

    def _collect_arrays(self) -> None:
        for rows in self.tables():
            if rows.arrays:
                rows.collect_arrays()

    def _before_leaving(self) -> None:
        self.team.before_leaving()
        # So a state_dict outlives the worker. One that this fails for raises when it is used.
        for loan in list(self.loans):
            with suppress(RefusedError):
                loan.settle()
