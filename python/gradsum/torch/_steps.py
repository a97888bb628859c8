"""What happens to tables when a PyTorch optimizer steps.

Their gradients are pushed under the optimizer's rule, and the worker's step ends. Then those
gradients are hidden, so that the optimizer updates only the dense parameters, and put back.
"""

import weakref
from dataclasses import dataclass
from typing import Any

import torch

from gradsum import RefusedError
from gradsum._native import core
from gradsum._options import Optimizer
from gradsum.torch import _optimizer_state as states
from gradsum.torch import _rules
from gradsum.torch._gradient import Held, held_by
from gradsum.torch._roll import Roll
from gradsum.torch._rows import TableRows
from gradsum.torch._rules import Group
from gradsum.torch._source import as_plain_tensor, get_grad, set_grad
from gradsum.torch._trainer import Trainer
from gradsum.torch._weight import TableWeight, require_bound

drivers: "weakref.WeakKeyDictionary[torch.optim.Optimizer, Driver]" = weakref.WeakKeyDictionary()


@dataclass
class _Rate:
    """Keeps the rate of a table with its own optimizer in proportion to that of its group."""

    first: float
    latest: float | None = None
    loads: int = 0

    def follow(self, rows: TableRows, rate: float) -> None:
        table = rows.table
        if self.latest is None or self.loads != rows.trainer.loads:
            # The rate in force may be a checkpoint's. Only one that the user has set stands.
            self.latest = self.first if table.name in table.worker._rates_set else -1
            self.loads = rows.trainer.loads
        if rate != self.latest:
            self.latest = rate
            scaled = table._declared_optimizer.lr / self.first * rate if self.first else rate
            if rate == self.first:
                scaled = table._declared_optimizer.lr
            if scaled != table.optimizer.lr:
                rows.call(table._core.set_lr, scaled)


class Driver:
    """One optimizer's dealings with tables. It is handed the optimizer, so as not to keep it."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        #: That of its DistributedOptimizer, whose every step ends one of the worker's.
        self.wrapper_trainer: Trainer | None = None
        self._rates: dict[int, _Rate] = {}
        self._hidden: list[tuple[TableWeight, torch.Tensor]] = []
        self._own_settings: list[Group] = []
        self._trainer: Trainer | None = None
        #: The numbers of its hooks on the optimizer's step, before and after.
        self.hooks: tuple[int, int] | None = None
        optimizer.register_state_dict_post_hook(states.fill_state_dict, prepend=True)

    @staticmethod
    def of(optimizer: torch.optim.Optimizer) -> "Driver":
        if optimizer not in drivers:
            drivers[optimizer] = Driver(optimizer)
        return drivers[optimizer]

    def hold(self, optimizer: torch.optim.Optimizer, group: Group, *, again: bool = False) -> None:
        """Notes the group's tables, and the rate that stands for their own."""
        for weight in group["params"]:
            if type(weight) is TableWeight and (again or optimizer not in weight.source.optimizers):
                weight.source.optimizers.add(optimizer)
                first = group.get("initial_lr", group.get("lr"))
                self._rates[id(weight)] = _Rate(float(first or 0))

    def begin(self, optimizer: torch.optim.Optimizer, trainer: Trainer) -> None:
        """Everything but the dense update, once the gradients are there."""
        self._restore(optimizer)  # The last step may have raised halfway.
        tables = []
        gradients: list[tuple[Held, Group]] = []
        shown = []
        with as_plain_tensor():
            for group in optimizer.param_groups:
                for weight in group["params"]:
                    if type(weight) is not TableWeight:
                        continue
                    rows, gradient = weight.source, get_grad(weight)
                    if rows.weight() is not weight:
                        if gradient is None:
                            continue
                        require_bound(weight)
                    if id(weight) not in self._rates:
                        self.hold(optimizer, group)
                    tables.append(rows)
                    if held := gradient is not None and held_by(weight):
                        gradients.append((held, group))
                        # A tensor of the user's stays the gradient, and may be filled again.
                        shown.append((weight, weight.grad if rows.has_own_optimizer else gradient))
        for rows in tables:
            if rows.trainer is not trainer:
                raise RefusedError("an optimizer cannot step the tables of two workers")
        if _only_makes_state(optimizer, gradients):
            for held, group in gradients:
                self._make_state(optimizer, held.rows, group)
        elif not float(getattr(optimizer, "found_inf", 0)):
            self._step(optimizer, trainer, tables, gradients)
        self._hidden = shown
        with as_plain_tensor():
            for weight, _ in shown:
                set_grad(weight, None)

    def end(self, optimizer: torch.optim.Optimizer) -> None:
        with as_plain_tensor():
            for weight, gradient in self._hidden:
                set_grad(weight, gradient)
        self._restore(optimizer)

    def _restore(self, optimizer: torch.optim.Optimizer) -> None:
        for group, own in zip(optimizer.param_groups, self._own_settings, strict=False):
            group.update(own)
        if self._trainer is not None:
            self._trainer.team.replica.end_step()
        self._hidden, self._own_settings, self._trainer = [], [], None

    def _make_state(self, optimizer: torch.optim.Optimizer, rows: TableRows, group: Group) -> None:
        if not optimizer.state.get(rows.weight()):
            entry = states.first_entry(rows, optimizer, _rule_for(rows, optimizer, group, 1))
            optimizer.state[rows.weight()] = entry

    def _step(
        self,
        optimizer: torch.optim.Optimizer,
        trainer: Trainer,
        tables: list[TableRows],
        gradients: list[tuple[Held, Group]],
    ) -> None:
        trainer.before_stepping(tables)
        team = trainer.team
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        is_shared = trainer.size > 1
        if not is_shared:
            trainer.check_passes(optimizer)
        else:
            team.discover(parameters, tables[0].table.reduce if tables else "mean")
            for slot in filter(None, map(team.replica.slot_of, parameters)):
                slot.optimizer = weakref.ref(optimizer)

        orphans: list[Held] = []
        ends = bool(gradients) or (trainer.owes_step and bool(tables))
        if self.wrapper_trainer is not None:
            orphans = trainer.unapplied(trainer.orphans())
            ends = bool(tables) or not any(rows.optimizers for rows in trainer.tables())
        waits = ends and bool(trainer.awaited(tables))
        # With several workers, another may have a gradient for a table where this one has none.
        stepping = [(held.rows, group) for held, group in gradients]
        if trainer.size > 1:
            stepping = trainable(optimizer)
        replaced = self._find_replaced(optimizer, stepping)

        roll = None
        if is_shared:
            roll = self._call_roll(
                optimizer, trainer, gradients, ends and not waits, bool(replaced)
            )
            ends, waits = roll.any("ends_step") or waits, waits and not roll.any("ends_step")
        sends = roll is None or roll.leader == team.exchange.rank
        if roll is not None and roll.any("replaces_state"):
            team.barrier()
        try:
            for rows, entry, rule in replaced:
                states.install_entry(rows, optimizer, entry, rule, sends)
        finally:
            if roll is not None and roll.any("replaces_state"):
                team.barrier()

        scale = float(getattr(optimizer, "grad_scale", None) or 1)
        pushes = [(held, _sign(held.rows, group) / scale) for held, group in gradients]
        for rows in tables if is_shared else ():
            team.replica.note_push(rows.weight(), None)
        trainer.push(pushes + [(each, 1.0) for each in orphans], roll)
        self._send_rules(optimizer, trainer, stepping)
        for each in orphans:
            each.rows.weight().grad = None
        trainer.owes_step |= waits
        trainer.finish(tables, ends=ends and not waits, may_be_repeated=not self.wrapper_trainer)

    def _find_replaced(
        self, optimizer: torch.optim.Optimizer, stepping: list[tuple[TableRows, Group]]
    ) -> list[tuple[TableRows, states.Entry, Optimizer]]:
        """The tables whose state on the servers is not this optimizer's."""
        replaced = []
        for rows, group in stepping:
            if rows.arrays or rows.wanted_stamp is not None:
                rows.prepare()
            entry = optimizer.state.get(rows.weight(), {})
            if states.is_on_servers(rows, optimizer, entry):
                # SGD gains or loses its state with its momentum, and a load brings any rule.
                if rows.has_own_optimizer or _fits_rule(rows.rule, group):
                    continue
                rule = _rule_for(rows, optimizer, group, 1)
                if _rules.state_keys(rule) == _rules.state_keys(rows.table.optimizer):
                    rows.count_steps(rows.read_stored(torch.arange(0))[1])
                    continue
                entry = {} if rows.rule is None else states.across_momentum(rows, entry)
            entry = states.fetched(entry)
            rule = _rule_for(rows, optimizer, group, 1 + int(entry.get("step", 0)))
            states.check_entry(rows, optimizer, entry, rule)
            states.evict_owner(rows, optimizer)
            _give_notices(rows, optimizer, group, rule)
            replaced.append((rows, entry, rule))
        return replaced

    def _call_roll(
        self,
        optimizer: torch.optim.Optimizer,
        trainer: Trainer,
        gradients: list[tuple[Held, Group]],
        ends: bool,
        replaces: bool,
    ) -> Roll:
        """Takes the leader's settings for this step. All workers refuse a gradient if one does."""
        refusal = None
        try:
            trainer.check_passes(optimizer)
            trainer.worker._call(core.check_all, [held.own() for held, _ in gradients])
        except RefusedError as error:
            refusal = error
        own = [_settings_of(group) for group in optimizer.param_groups]
        roll, leaders = trainer.team.begin_step(
            own, ends_step=ends, replaces_state=replaces, refuses=refusal is not None
        )
        if roll.any("refuses"):
            ranks = [rank for rank, each in roll.active.items() if each.refuses]
            raise refusal or RefusedError(
                f"step: a gradient of worker {ranks[0]} is not finite, or comes of bad ids"
            )
        self._trainer = trainer
        for group, settings in zip(optimizer.param_groups, leaders or [], strict=False):
            self._own_settings.append({key: group[key] for key in settings if key in group})
            group.update(settings)
        return roll

    def _send_rules(
        self,
        optimizer: torch.optim.Optimizer,
        trainer: Trainer,
        stepping: list[tuple[TableRows, Group]],
    ) -> None:
        rules: dict[tuple[int, int], tuple[Optimizer, list[core.Table]]] = {}
        for rows, group in stepping:
            weight = rows.weight()
            if rows.has_own_optimizer:
                rate = self._rates[id(weight)]
                is_left_alone = trainer.is_stepped_by_hand and self.wrapper_trainer is None
                rate.follow(rows, rate.first if is_left_alone else float(group.get("lr") or 0))
                continue
            rows.count_steps(rows.state_steps + 1)
            key = (id(group), rows.state_steps)
            if key not in rules:
                rule = _rules.rule_of(optimizer, group, rows.state_steps, rows.title)
                rules[key] = (
                    rows.rule if rows.rule is not None and rows.rule == rule else rule,
                    [],
                )
            rule, changed = rules[key]
            if rows.rule is not rule:
                rows.rule = rule
                changed.append(rows.table._core)
        for rule, changed in rules.values():
            if changed:
                trainer.worker._call(core.set_optimizer, changed, optimizer=rule)


def _rule_for(
    rows: TableRows, optimizer: torch.optim.Optimizer, group: Group, step: int
) -> Optimizer:
    if rows.has_own_optimizer:
        return rows.table.optimizer
    return _rules.rule_of(optimizer, group, step, rows.title)


def _fits_rule(rule: Optimizer | None, group: Group) -> bool:
    return rule is not None and bool(getattr(rule, "momentum", 0)) == bool(group.get("momentum"))


def _sign(rows: TableRows, group: Group) -> float:
    return -1.0 if group.get("maximize") and not rows.has_own_optimizer else 1.0


def trainable(optimizer: torch.optim.Optimizer) -> list[tuple[TableRows, Group]]:
    return [
        (each.source, group)
        for group in optimizer.param_groups
        for each in group["params"]
        if type(each) is TableWeight and each.source.weight() is each
        if each.requires_grad or each.grad is not None
    ]


def _settings_of(group: Group) -> Group:
    def plain(value: Any) -> Any:
        return tuple(map(plain, value)) if isinstance(value, tuple) else float(value)

    names = ("lr", "momentum", "betas", "weight_decay")
    return {name: plain(group[name]) for name in names if group.get(name) is not None}


def _only_makes_state(
    optimizer: torch.optim.Optimizer, gradients: list[tuple[Held, Group]]
) -> bool:
    """torch.distributed.checkpoint steps with zero gradients at no rate, to make the state."""
    if any(group.get("lr", 1) for group in optimizer.param_groups):
        return False
    dense = [each for group in optimizer.param_groups for each in group["params"]]
    dense = [each.grad for each in dense if type(each) is not TableWeight and each.grad is not None]
    values = [held.own_rows()[1] for held, _ in gradients] + [each.to_dense() for each in dense]
    return bool(values) and not any(each.any() for each in values)


def _give_notices(
    rows: TableRows, optimizer: torch.optim.Optimizer, group: Group, rule: Optimizer
) -> None:
    if not rows.has_own_optimizer:
        if lazy := _rules.lazy_settings(optimizer, rule):
            rows.trainer.notice(
                "a table's updates are lazy: only the rows that have a gradient in a step get "
                f"{' and '.join(lazy)}, where PyTorch would move every row"
            )
    elif unreached := _rules.unreached_settings(optimizer, group, rule):
        rows.trainer.notice(
            f"{rows.title} was declared with {type(rule).__name__} and keeps its settings, so the "
            f"{', '.join(unreached)} of {type(optimizer).__name__} will not reach its rows"
        )
