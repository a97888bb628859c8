"""A table's gradient, as its parameter's `grad`: the rows that backward passes have reached."""

from collections.abc import Callable, Hashable
from typing import Any

import torch

from gradsum import RefusedError
from gradsum._native import core
from gradsum.torch._family import ids_under_ddp
from gradsum.torch._rows import TableRows, borrow, rows_of
from gradsum.torch._source import Function, Keywords, RowSource, as_plain_tensor, get_grad, ordinary
from gradsum.torch._virtual import VirtualTensor, make_virtual

Change = Callable[[torch.Tensor], torch.Tensor]

# With a number these commute with the sum over workers, so each worker does them to its own part.
_LINEAR = frozenset(["mul", "multiply", "rmul", "div", "divide", "truediv", "true_divide", "neg"])
# With numbers these may turn 0 into 0, and then the rows that are absent stay so.
_ELEMENTWISE = frozenset(
    ["abs", "clamp", "clamp_max", "clamp_min", "clip", "nan_to_num", "pow", "sign", "square"]
)
# One zero can stand for all absent rows in these.
_REDUCTIONS = frozenset(
    ["any", "count_nonzero", "linalg_vector_norm", "linalg_norm", "max", "min", "norm", "sum"]
)
_PARTS_MAX = 16


class Held(RowSource):
    """`parts` add up to this worker's gradient, and are what it pushes.

    Readers see all workers' gradients together, as they would in one process. That `total` is
    worked out when one first asks for it.
    """

    total: tuple[torch.Tensor, torch.Tensor] | None = None
    #: Whether an optimizer has stepped with it since it last grew.
    is_applied = False
    _changes = 0

    def __init__(self, rows: TableRows, parts: list[core.HeldGradient]) -> None:
        self.rows, self.parts = rows, parts
        self.height, self.dim, self.whole_bytes_max = rows.height, rows.dim, rows.whole_bytes_max
        self.title = rows.gradient_title

    def add(self, parts: list[core.HeldGradient]) -> None:
        if self.arrays:
            self.collect_arrays()
        self.parts = self.parts + parts
        self.total, self.is_applied = None, False
        self._changes += 1
        if len(self.parts) > _PARTS_MAX:
            self.own()

    def own(self) -> core.HeldGradient:
        """The sum of the parts."""
        if self.arrays:
            self.collect_arrays()
        if not self.parts:
            self.parts = [part_of(self.rows, torch.empty(0, dtype=int), torch.empty(0, self.dim))]
        if len(self.parts) > 1:
            self.parts = [self.rows.call(core.merge, self.parts)]
        return self.parts[0]

    def own_rows(self) -> tuple[torch.Tensor, torch.Tensor]:
        return rows_of(self.rows.table.worker, self.own())

    def _gather(self) -> None:
        if self.arrays:
            self.collect_arrays()
        if self.total is None and self.rows.trainer.size > 1 and self.rows.held() is self:
            self.rows.trainer.team.share_gradients(self.rows.weight(), self.is_applied)

    def seen(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Distinct ids and their rows, on the host, which are not to be written to."""
        self._gather()
        return self.total or self.own_rows()

    def seen_values(self) -> torch.Tensor:
        """Those rows without their ids, so that they need not leave a GPU."""
        self._gather()
        return self.total[1] if self.total else self.rows.values_of(self.own())

    def edition(self) -> Hashable:
        if self.arrays:
            self.collect_arrays()
        return self._changes

    def become(
        self, parts: list[core.HeldGradient], total: tuple[torch.Tensor, torch.Tensor] | None
    ) -> None:
        self.parts, self.total, self.arrays = parts, total, ()
        self._changes += 1

    def scale(self, change: Change) -> None:
        """`change` is linear."""
        own = self.own()
        self.become(
            [self.rows.with_values(own, change(self.rows.values_of(own)))],
            self.total and (self.total[0], change(self.total[1])),
        )

    def replace(self, ids: torch.Tensor, values: torch.Tensor) -> None:
        """Makes these what readers see. All workers do the same."""
        if self.total is not None:
            self.total = (ids, values)
            values = values * self.rows.trainer.team.part_of_total(self.rows)
        if torch.equal(ids, self.own_rows()[0]):
            # The same ids keep their counts, which a table with a min_count needs.
            part = self.rows.with_values(self.own(), values)
        else:
            part = part_of(self.rows, ids, values)
        self.become([part], self.total)

    def copy(self) -> "Held":
        self._gather()
        self.own()
        other = Held(self.rows, self.parts)
        other.total = self.total
        return other

    def read(self, ids: torch.Tensor) -> torch.Tensor:
        present, values = self.seen()
        if len(present) == 0:
            return values.new_zeros(len(ids), self.dim)
        present, order = present.sort()
        places = torch.searchsorted(present, ids).clamp(max=len(present) - 1)
        return torch.where((present[places] == ids)[:, None], values[order[places]], 0)

    def write(self, ids: torch.Tensor, rows: torch.Tensor) -> None:
        present, values = self.seen()
        rows = rows.to("cpu", torch.float32)
        stays = ~torch.isin(present, ids)
        comes = torch.isin(ids, present) | (rows != 0).any(dim=1)
        self.replace(
            torch.cat([present[stays], ids[comes]]), torch.cat([values[stays], rows[comes]])
        )


class TableGradient(VirtualTensor):
    """It behaves as the dense gradient would. Scaling, clipping and norms touch only its rows."""

    source: Held

    def operate(self, name: str, func: Function, args: tuple[Any, ...], kwargs: Keywords) -> Any:
        if name == "_amp_foreach_non_finite_check_and_unscale_":
            return _unscale(func, *args)
        if name.startswith("_foreach_"):
            return _for_each(name, func, args, kwargs)
        if args and args[0] is self:
            result = self._on_own_rows(name, func, args[1:], kwargs)
            if result is not NotImplemented:
                return result
        return super().operate(name, func, args, kwargs)

    def dispatch(self, name: str, func: Function, args: tuple[Any, ...], kwargs: Keywords) -> Any:
        """Autograd adds up this worker's own gradients, so no other worker has a part in it."""
        if name == "clone":
            return self._like(Held(self.source.rows, self.source.parts))
        if name not in ("add", "add_") or kwargs or not all(map(torch.is_tensor, args)):
            return self.operate(name, func, args, kwargs)
        rows = self.source.rows
        if name == "add":
            return self._like(Held(rows, parts_in(rows, args[0]) + parts_in(rows, args[1])))
        if args[0] is not self:
            ids, values = self.source.own_rows()
            return args[0].index_add_(0, ids.to(args[0].device), values.to(args[0]))
        self.source.add(parts_in(rows, args[1]))
        return self

    def allreduced(self, is_mean: bool) -> torch.Tensor:
        """The servers add the workers' parts up, so only the scale has to be put right."""
        rows = self.source.rows
        result = self._like(Held(rows, [self.source.own()]))
        is_averaged = rows.is_averaged(ids_under_ddp())
        if is_mean != is_averaged:
            result.mul_(rows.trainer.size if is_averaged else 1 / rows.trainer.size)
        return result

    def _like(self, held: Held) -> "TableGradient":
        with as_plain_tensor():
            made: TableGradient = make_virtual(
                TableGradient, held, self.shape, self.dtype, self.device
            )
        return made

    def _replace_rows(self, value: torch.Tensor) -> None:
        if getattr(value, "source", None) is not self.source:
            # Earlier aliases keep the old values.
            old, self.source = self.source, Held(self.source.rows, self.source.parts)
            self.source.total, self.source.is_applied = old.total, old.is_applied
            self.copy_(value)

    def _on_own_rows(
        self, name: str, func: Function, rest: tuple[Any, ...], kwargs: Keywords
    ) -> Any:
        """NotImplemented if the operation needs the dense gradient."""
        held = self.source
        in_place = name.startswith("__i") or (name.endswith("_") and not name.startswith("__"))
        stem = name.removeprefix("__i").strip("_")
        if name == "zero_":
            held.become([], None)
            return self
        if name == "clone":
            return self._like(held.copy())
        if name == "all_reduce" and not kwargs.get("async_op"):
            is_mean = kwargs["op"] == torch.distributed.ReduceOp.AVG
            if is_mean or kwargs["op"] == torch.distributed.ReduceOp.SUM:
                self.copy_(self.allreduced(is_mean))
                return None
        if name == "copy_" and type(rest[0]) is TableGradient and rest[0].source.rows is held.rows:
            held.become([rest[0].source.own()], rest[0].source.total)
            return self
        if name == "to_sparse" and not kwargs and rest in ((), (1,)) and held.height is not None:
            ids, values = held.seen()
            return torch.sparse_coo_tensor(ids[None], values, self.shape).coalesce().to(self.device)
        if any(torch.is_tensor(each) and each.numel() != 1 for each in (*rest, *kwargs.values())):
            return NotImplemented
        rest = tuple(map(_on_host, rest))
        kwargs = {key: _on_host(each) for key, each in kwargs.items()}

        def change(values: torch.Tensor) -> torch.Tensor:
            return func(values.clone() if in_place else values, *rest, **kwargs)

        if stem in _REDUCTIONS and _is_over_all(stem, rest, kwargs):
            values = held.seen_values()
            if len(values) != held.height:
                values = torch.cat([values, values.new_zeros(1, held.dim)])
            result = change(values)
            return result.to(self.device, self.dtype if result.is_floating_point() else None)
        is_linear = stem in _LINEAR and "rounding_mode" not in kwargs
        if not is_linear and (stem not in _ELEMENTWISE or change(torch.zeros(1)) != 0):
            return NotImplemented
        target = self if in_place else self._like(held.copy())
        if is_linear:
            target.source.scale(change)
        else:
            ids, values = target.source.seen()
            target.source.replace(ids, change(values))
        return target


def part_of(rows: TableRows, ids: torch.Tensor, values: torch.Tensor) -> core.HeldGradient:
    lent = borrow(ids.cpu()), borrow(ordinary(values).detach().to("cpu", torch.float32))
    return rows.call(core.HeldGradient, rows.table._core, *lent)


def parts_in(rows: TableRows, gradient: torch.Tensor) -> list[core.HeldGradient]:
    """Those of any tensor that was given as the table's gradient."""
    if isinstance(gradient, TableGradient):
        if gradient.source.rows.table._core is rows.table._core:
            return [gradient.source.own()]
        return [part_of(rows, *gradient.source.own_rows())]
    if not gradient.is_sparse:
        return [part_of(rows, torch.arange(len(gradient)), gradient)]
    if gradient.sparse_dim() != 1:
        raise RefusedError(f"{rows.title}: expected a gradient that is sparse in its rows only")
    return [part_of(rows, gradient._indices()[0], gradient._values())]


def make_gradient(weight: Any, parts: list[core.HeldGradient]) -> TableGradient:
    """For use inside as_plain_tensor."""
    rows = weight.source
    made: TableGradient = make_virtual(
        TableGradient, Held(rows, parts), rows.shape, weight.dtype, weight.device
    )
    return made


def held_by(weight: Any) -> Held | None:
    """The gradient of a table's parameter, even if it was set to another kind of tensor.

    For use inside as_plain_tensor.
    """
    gradient = get_grad(weight)
    if gradient is None:
        return None
    if type(gradient) is not TableGradient or gradient.source.rows is not weight.source:
        weight.grad = gradient = make_gradient(weight, parts_in(weight.source, gradient))
    return gradient.source


def _on_host(argument: Any) -> Any:
    """A tensor of one number then goes with values on any device."""
    return argument.cpu().reshape(()) if torch.is_tensor(argument) else argument


def _is_over_all(name: str, rest: tuple[Any, ...], kwargs: Keywords) -> bool:
    """Whether a reduction has no `dim`. A norm's first argument is its order."""
    if name == "linalg_norm" and (rest or kwargs.get("ord") is not None):
        return False
    dims = rest[1:] if name.endswith("norm") else rest
    is_plain = kwargs.get("p") != "nuc" and "other" not in kwargs
    return not dims and kwargs.get("dim") is None and is_plain


def _unscale(
    func: Function, gradients: list[torch.Tensor], found_inf: torch.Tensor, factor: torch.Tensor
) -> None:
    """For GradScaler. It looks at all workers' gradients, so that they skip a step together."""
    for each in gradients:
        if isinstance(each, TableGradient):
            found_inf.masked_fill_(
                ~each.source.seen_values().isfinite().all().to(found_inf.device), 1
            )
            each.mul_(factor)
    if ordinary := [each for each in gradients if not isinstance(each, TableGradient)]:
        func(ordinary, found_inf, factor)


def _for_each(name: str, func: Function, args: tuple[Any, ...], kwargs: Keywords) -> Any:
    """One of PyTorch's operations on lists, as that operation on each tensor."""
    method = name.removeprefix("_foreach_")
    results = []
    for i, tensor in enumerate(args[0]):
        rest = [each[i] if isinstance(each, list | tuple) else each for each in args[1:]]
        results.append(getattr(tensor, method)(*rest, **kwargs))
    return results
