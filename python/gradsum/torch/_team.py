"""Keeps the models of several workers one model, even where their loops differ.

Whenever a worker needs the others, it states what for in a roll call. The most urgent purpose is
served first, by all workers, and then those that wanted something else ask again. So a worker that
has run out of batches, and waits in a save, takes part in the others' steps with no gradient; and
one that alone reads a gradient's norm is answered by those that wait to step.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gradsum import RefusedError
from gradsum.torch import _optimizer_state as states
from gradsum.torch import _sharing
from gradsum.torch._dense import Replica, Slot, digest
from gradsum.torch._exchange import Exchange
from gradsum.torch._family import ids_under_ddp, newest_optimizers, roots_of, scalers
from gradsum.torch._roll import Answer, Purpose, Roll, require_agreement
from gradsum.torch._rows import TableRows
from gradsum.torch._virtual import VirtualTensor

# The dense parameters are compared at steps 1, 2, 4 and so on, and then this often.
_CHECK_STEPS = 256


class Team:
    """With one worker it does nothing. `notice` prints a line for the user once."""

    def __init__(self, exchange: Exchange, notice: Callable[[str], None]) -> None:
        self.exchange = exchange
        self._notice = notice
        team = weakref.ref(self)

        def on_backward(slot: Slot) -> None:
            if (own := team()) is not None:
                own._note_backward(slot)

        self.replica = Replica(exchange, on_backward)
        #: Whether the workers have begun to call the roll, which then precedes every collective.
        self.is_formed = False
        self._steps = 0
        self._team_steps = 0
        self._is_behind = False
        self._backward_pass = -1
        self._grown: list[Slot] = []
        self._contributors = self._present_at_step = exchange.size
        #: Whether any worker has ever read a gradient after its step.
        self._has_readers = False

    def form(
        self,
        modules: Iterable[torch.nn.Module],
        parameters: list[torch.Tensor],
        reduce: str,
        *,
        takes_newcomers: bool = False,
    ) -> None:
        """Collective. Gives all workers the lowest rank's values, and manages `parameters`.

        With `takes_newcomers` it later also manages those that come to train with them.
        """
        if self.exchange.size == 1:
            return
        self.is_formed = True
        root = min(self.wait_for_all().active)
        self.exchange.overwrite(self.replica.adopt(modules, parameters), root)
        self.replica.manage(parameters, reduce)
        for slot in filter(None, map(self.replica.slot_of, parameters if takes_newcomers else ())):
            slot.model.groups_seen = -1

    def discover(self, parameters: list[torch.Tensor], reduce: str) -> None:
        """For parameters that were in no set-up: reduces their gradients, unless the user does."""
        self.is_formed = True
        if any(self.replica.slot_of(each) is None for each in parameters):
            self.replica.adopt(roots_of(parameters), parameters)
        self.focus(parameters)
        theirs = ids_under_ddp()
        slots = [self.replica.slot_of(each) for each in parameters if id(each) not in theirs]
        open_ = [s.parameter() for s in slots if s and not s.is_table and s.reduce is None]
        if not (open_ := [each for each in open_ if each.requires_grad]):
            return
        sums = [None if p.grad is None else float(p.grad.detach().abs().sum()) for p in open_]
        if len(self._take_turn(Purpose.COMPARE, digest=digest(sums)).digests()) > 1:
            self.replica.manage(open_, reduce)

    def focus(self, parameters: list[torch.Tensor]) -> None:
        self.replica.focus(map(self.replica.slot_of, parameters))

    def note_table(self, weight: torch.Tensor) -> None:
        """Inside a backward pass that adds to its gradient."""
        if (slot := self.replica.slot_of(weight)) is not None:
            self._note_backward(slot)

    def _note_backward(self, slot: Slot) -> None:
        """Inside a backward pass: the gradients are reduced when it ends."""
        self._grown.append(slot)
        if (number := torch._C._current_graph_task_id()) != self._backward_pass:
            self._backward_pass = number
            torch.autograd.Variable._execution_engine.queue_callback(self._end_backward)

    def _end_backward(self) -> None:
        self.replica.focus(self._grown)
        self._grown = []
        self.replica.adopt_newcomers()
        self.replica.has_backward = True
        # Even with nothing to reduce, it gets a gradient for all that only other workers have used.
        self._serve_gradients(self._take_turn(Purpose.REDUCE), Purpose.REDUCE)

    def reduce_assigned(self, weight: torch.Tensor) -> None:
        """Reduces the gradients of its model that were set by hand, and so ran no hook."""
        if (slot := self.replica.slot_of(weight)) is not None and not self.replica.has_backward:
            self.replica.focus([slot, *self.replica.current_slots()])
            self.replica.adopt_newcomers()
            self.synchronize()

    def serve_readers(self) -> None:
        """Answers any worker that is reading the gradient of the last step."""
        if self.is_formed:
            self._take_turn(Purpose.PASS)

    def before_leaving(self) -> None:
        if self._has_readers and not self._is_behind:
            self.serve_readers()

    def number_of_lowest_rank(self, number: int) -> int:
        """Collective. No `number` is negative."""
        if self.exchange.size == 1:
            return number
        return next(each for (each,) in self.exchange.gather([number + 1]) if each) - 1

    def synchronize(self) -> None:
        """Reduces the dense gradients that are not reduced yet."""
        if self.replica.needs_reducing():
            self._serve_gradients(self._take_turn(Purpose.REDUCE), Purpose.REDUCE)

    def share_gradients(self, weight: torch.Tensor, is_applied: bool) -> None:
        """Gives the tables' gradients their totals."""
        if is_applied and self.replica.slot_of(weight) is not None:
            if self._take_turn(Purpose.RECALL).present < self._present_at_step:
                self._notice("a gradient that was read after its step lacks a worker that has left")
            self._recall()
            return
        if self.replica.slot_of(weight) is None:
            others = [each for root in roots_of([weight]) for each in root.parameters()]
            self.discover(others or [weight], weight.source.table.reduce)
        self.focus([weight])
        self.synchronize()
        self._serve_gradients(self._take_turn(Purpose.SHARE), Purpose.SHARE)

    def part_of_total(self, rows: TableRows) -> float:
        """What each worker pushes of a gradient that all of them hold."""
        return 1 if rows.is_averaged(ids_under_ddp()) else 1 / self._contributors

    def begin_step(self, settings: Any, **fields: int) -> tuple[Roll, Any]:
        """Also gives the leader's `settings`, if they differ from some worker's."""
        self.replica.add_hooks(self.replica.current_slots())
        self.synchronize()
        number = self._team_steps + 1
        is_due = number % _CHECK_STEPS == 0 or (
            number < _CHECK_STEPS and number & (number - 1) == 0
        )
        models = self.replica.current
        checks = is_due or any(each.count_versions() != each.versions for each in models)
        roll = self._take_turn(
            Purpose.STEP,
            digest=0 if settings is None else digest(settings),
            fingerprint=self.replica.fingerprint() if checks else 0,
            has_statistics=any(each.buffers(only_statistics=True) for each in models),
            **fields,
        )
        self._steps += 1
        return roll, self._serve_step(roll, settings)

    def barrier(self) -> None:
        self.exchange.finish_steps()
        self.exchange.gather([0])

    @contextmanager
    def writing(self, title: str) -> Iterator[bool]:
        """Collective. Tells the lowest rank to write, while no worker reads."""
        if self.exchange.size == 1:
            yield True
            return
        roll = self._take_turn(Purpose.WRITE, digest=digest(title))
        is_writer, has_failed = self.exchange.rank == min(roll.active), True
        try:
            yield is_writer
            has_failed = False
        finally:
            failures = self.exchange.gather([has_failed])
        if any(each for (each,) in failures):
            raise RefusedError(f"worker {min(roll.active)} could not write to {title}")

    def wait_for_all(self) -> Roll:
        """Takes part in the others' steps until they have all come, and then catches up."""
        roll = self._take_turn(Purpose.COLLECTIVE)
        current = [rank for rank, each in roll.active.items() if not each.is_behind]
        if current and roll.any("is_behind"):
            self._catch_up(current[0])
            self.replica.reopen(roll.present)
        return roll

    def _take_turn(self, purpose: Purpose, **fields: int) -> Roll:
        """Serves the others until the turn of `purpose` has come."""
        if self._is_behind and purpose < Purpose.WRITE:
            raise RefusedError(
                f"worker {self.exchange.rank} waited in a save or another collective while the "
                "others trained on and left, so its model is out of date. All workers must make "
                "those calls"
            )
        while True:
            if purpose in (Purpose.WRITE, Purpose.COLLECTIVE):
                self.exchange.finish_steps()
            has_gradients = purpose in (Purpose.REDUCE, Purpose.SHARE)
            if has_gradients:
                fields["digest"] = digest(self.replica.survey().numpy().tobytes())
            own = Answer(purpose, len(self.replica.slots), self._steps, self._is_behind, **fields)
            own = own._replace(
                keeps_reduced=self.replica.keeps_reduced(),
                is_in_step=purpose > Purpose.STEP and self.replica.is_in_step(),
            )
            rows = enumerate(self.exchange.gather(own))
            answers = {rank: Answer(*row) for rank, row in rows if row[0]}
            served = Purpose(min(each.purpose for each in answers.values()))
            require_agreement(answers)
            roll = Roll.of(answers, served)
            waits_with_gradient = len(roll.contributors) > len(roll.active)
            if waits_with_gradient and Purpose.REDUCE <= served <= Purpose.STEP:
                self._hand_over(roll)
            if served == purpose:
                return roll
            if served == Purpose.RECALL:
                self._recall()
            elif served in (Purpose.REDUCE, Purpose.SHARE):
                self._serve_gradients(roll, served)
            elif served == Purpose.STEP:
                self._sit_out(roll)

    def _recall(self) -> None:
        self._has_readers = True
        _sharing.recall(self.exchange, self.replica)

    def _hand_over(self, roll: Roll) -> None:
        rank = self.exchange.rank
        gives = rank in roll.contributors and rank not in roll.active
        weights = self.replica.tables_in(self.exchange.allreduce(self.replica.survey() * gives))
        _sharing.hand_over(self.exchange, weights, gives, takes=rank == min(roll.active))

    def _serve_gradients(self, roll: Roll, served: Purpose) -> None:
        is_idle = self.exchange.rank not in roll.contributors
        self._is_behind |= is_idle
        survey = self.replica.survey() * (not is_idle)
        are_alike = {(each.purpose, each.digest) for each in roll.active.values()}
        if len(are_alike) > 1 or len(roll.active) < roll.present:
            survey = self.exchange.allreduce(survey)
        count = self._contributors = len(roll.contributors)
        if served == Purpose.REDUCE:
            self.replica.reduce(survey, count, is_idle)
        else:
            _sharing.share(self.exchange, self.replica.tables_in(survey), count, is_idle)

    def _serve_step(self, roll: Roll, settings: Any) -> Any:
        self._team_steps += 1
        self._present_at_step = len(roll.contributors)
        fingerprints = {each.fingerprint for each in roll.active.values()}
        models = self.replica.current if self.exchange.rank in roll.active else []
        only_statistics = fingerprints == {0}
        tensors = [each for model in models for each in model.buffers(only_statistics)]
        if len(fingerprints) > 1:
            tensors += [each for model in models for each in model.parameters()]
            self._notice(
                "the workers' dense parameters had come to differ, as when each seeds or loads "
                f"its own; all now have those of worker {roll.leader}"
            )
        if not only_statistics or roll.any("has_statistics"):
            self.exchange.overwrite(tensors, roll.leader)
        if len(roll.digests()) < 2:
            return None
        self._notice(
            "the workers' optimizers have different settings, as when they have taken different "
            f"numbers of steps; all use those of worker {roll.leader}"
        )
        return self.exchange.send_object(settings, roll.leader)

    def _sit_out(self, roll: Roll) -> None:
        self._is_behind = True
        self._serve_step(roll, None)
        if roll.any("refuses"):
            return
        if roll.any("replaces_state"):
            # The leader replaces it between these two.
            self.barrier()
            self.barrier()
        for slot in self.replica.slots:
            slot.last_push = None
        if roll.any("ends_step"):
            if self.exchange.rank in roll.contributors:
                self.replica.drop_gradients()
            self.exchange.worker._end_step()

    def _catch_up(self, root: int) -> None:
        """Those that have sat out get the parameters, and their optimizers' state, from `root`."""
        for model in self.replica.models:
            self.exchange.overwrite(model.parameters() + model.buffers(), root)
            # That has raised the versions on some workers only, which would pass for a difference.
            model.versions = -1
        newest = newest_optimizers()
        pairs = [
            (each := slot.parameter(), slot.optimizer() or newest.get(id(each)))
            for slot in self.replica.slots
        ]
        entries = [optimizer and states.entry_to_send(each, optimizer) for each, optimizer in pairs]
        scales = [each.state_dict() for each in scalers()]
        entries, scales = self.exchange.send_object((entries, scales), root)
        if not self._is_behind:
            return
        for (parameter, optimizer), entry in zip(pairs, entries, strict=True):
            if entry and optimizer and parameter is not None:
                _take_state(parameter, optimizer, entry)
        # From the newest, since workers free the old ones at different times.
        for scaler, scale in zip(reversed(scalers()), reversed(scales), strict=False):
            scaler.load_state_dict(scale)
        self._is_behind = False


def _take_state(parameter: Any, optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    old = optimizer.state.get(parameter, {})
    for key, value in state.items():
        if torch.is_tensor(value) and (torch.is_tensor(old.get(key)) or value.ndim > 0):
            state[key] = value.to(old.get(key, parameter).device)
    if isinstance(parameter, VirtualTensor):
        states.follow_entry(parameter.source, optimizer, state)
    else:
        optimizer.state[parameter] = state
