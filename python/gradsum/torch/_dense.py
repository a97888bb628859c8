"""The part of a model that every worker holds a copy of, and the gradients of all parameters."""

import weakref
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from gradsum import IndexedSlices, RefusedError
from gradsum._native import core
from gradsum.torch._exchange import Exchange
from gradsum.torch._family import count_groups, ids_under_ddp, newest_optimizers, roots_of
from gradsum.torch._gradient import make_gradient
from gradsum.torch._overlap import Overlap
from gradsum.torch._source import as_plain_tensor, checksum
from gradsum.torch._virtual import VirtualTensor

# What a worker has for a parameter, in the table that the workers add up.
_DENSE, _SPARSE, _TABLE, _OUTDATED = range(4)


@dataclass
class Slot:
    """One parameter. The workers number theirs alike, whatever has been freed since."""

    parameter: Callable[[], Any]
    is_table: bool
    model: "Model"
    #: "sum" or "mean", or None while its gradient is left to the user.
    reduce: str | None = None
    #: The gradient as the last reduction left it, and whether no step has come since.
    reduced: Callable[[], Any] = lambda: None
    is_fresh: bool = False
    #: Whether a backward pass has added to that gradient.
    has_grown: bool = False
    #: The optimizer that last stepped it.
    optimizer: Callable[[], Any] = lambda: None
    hooks: list[Any] = field(default_factory=list)
    #: For a table: its width, this worker's part of the last step's gradient, and its factor.
    dim: int = 0
    last_push: tuple[core.HeldGradient, float] | None = None

    def is_reduced(self) -> bool:
        return not self.has_grown and self.parameter().grad is self.reduced()


@dataclass(eq=False)
class Model:
    """The parameters and modules that were set up together."""

    slots: list[Slot] = field(default_factory=list)
    modules: list[weakref.ref[torch.nn.Module]] = field(default_factory=list)
    #: The sum of its parameters' versions after the last step.
    versions: int = 0
    #: For one from `distribute`: count_groups() when its new parameters were last looked for.
    groups_seen: int | None = None

    def parameters(self) -> list[torch.Tensor]:
        """The dense ones."""
        found = (slot.parameter() for slot in self.slots)
        return [each for each in found if each is not None and _has_values(each)]

    def buffers(self, only_statistics: bool = False) -> list[torch.Tensor]:
        """The statistics are those of BatchNorm and its kind, which change in every step."""
        found: dict[int, torch.Tensor] = {}
        for root in (each() for each in self.modules):
            for module in () if root is None else root.modules():
                if not only_statistics or getattr(module, "track_running_stats", False):
                    found.update((id(each), each) for each in module.buffers(recurse=False))
        return [each for each in found.values() if _has_values(each)]

    def count_versions(self) -> int:
        return sum(each._version for each in self.parameters())


class Replica:
    """`on_backward` is called inside a backward pass that adds to a gradient which it reduces.

    Workers free a model that is no longer used at different times. So all that they compare is of
    the `current` models: those of the latest backward pass or optimizer.
    """

    def __init__(self, exchange: Exchange, on_backward: Callable[[Slot], None]) -> None:
        self._exchange = exchange
        self._on_backward = on_backward
        self._overlap = Overlap(exchange)
        self.slots: list[Slot] = []
        self._by_id: dict[int, Slot] = {}
        self.models: list[Model] = []
        self.current: list[Model] = []
        #: How many workers the last reduction was over.
        self._contributors = 1
        #: Whether a backward pass has ended since the last step.
        self.has_backward = False

    def slot_of(self, parameter: torch.Tensor) -> Slot | None:
        slot = self._by_id.get(id(parameter))
        return slot if slot is not None and slot.parameter() is parameter else None

    def adopt(
        self, modules: Iterable[torch.nn.Module], parameters: Iterable[torch.Tensor] = ()
    ) -> list[torch.Tensor]:
        """Gives their parameters slots. Returns the dense tensors that are new to it."""
        model = Model()
        known = [each() for other in self.models for each in other.modules]
        everything = []
        for module in modules:
            everything += module.parameters()
            if not any(each is module for each in known):
                model.modules.append(weakref.ref(module))
        for parameter in (*everything, *parameters):
            self._add(parameter, model)
        if model.slots:
            self.models.append(model)
        return model.parameters() + model.buffers()

    def adopt_newcomers(self) -> None:
        """Manages what trains with the current models, in their modules or their optimizers."""
        for model in self.current:
            if model.groups_seen in (None, count_groups()):
                continue
            model.groups_seen, held = count_groups(), newest_optimizers()
            known = [slot.parameter() for slot in model.slots]
            roots = roots_of(known)
            optimizers = dict.fromkeys(held[id(each)] for each in known if id(each) in held)
            near = [p for root in roots for p in root.parameters() if id(p) in held]
            near += [p for each in optimizers for g in each.param_groups for p in g["params"]]
            if new := [each for each in near if self._add(each, model)]:
                model.modules += map(weakref.ref, roots_of(new))
                model.versions = -1
                self.manage(new, "mean")

    def _add(self, parameter: torch.Tensor, model: Model) -> bool:
        """False if it has a slot already."""
        if self.slot_of(parameter) is not None:
            return False
        slot = Slot(weakref.ref(parameter), isinstance(parameter, VirtualTensor), model)
        slot.dim = parameter.source.dim if slot.is_table else 0
        self._by_id[id(parameter)] = slot
        model.slots.append(slot)
        self.slots.append(slot)
        return True

    def focus(self, slots: Iterable[Slot | None]) -> None:
        """Makes their models the current ones."""
        wanted = {slot.model for slot in slots if slot is not None}
        self.current = [each for each in self.models if each in wanted]

    def current_slots(self) -> list[Slot]:
        return [slot for model in self.current for slot in model.slots]

    def release(self, parameter: torch.Tensor) -> None:
        """Before it becomes a table."""
        if slot := self.slot_of(parameter):
            for handle in slot.hooks[:1]:
                handle.remove()
            slot.parameter, slot.hooks = lambda: None, []

    def manage(self, parameters: Iterable[torch.Tensor], reduce: str) -> None:
        """From now on their gradients are reduced as each backward pass ends."""
        for parameter in parameters:
            slot = self.slot_of(parameter)
            if slot is not None and not slot.is_table:
                slot.reduce = reduce
        self.add_hooks(self.slots)

    def add_hooks(self, slots: list[Slot]) -> None:
        """A parameter that is frozen, or has no shape yet, can have none, so this is repeated."""
        for slot in slots:
            parameter = slot.parameter()
            if slot.reduce is None or parameter is None or not _has_values(parameter):
                continue
            if parameter.requires_grad and not slot.hooks:
                slot.hooks.append(
                    parameter.register_post_accumulate_grad_hook(self._hook_for(slot))
                )
            if slot.reduce == "sum" and len(slot.hooks) == 1:
                node = torch.autograd.graph.get_gradient_edge(parameter).node
                node.register_prehook(lambda _, slot=slot: self._split(slot))
                slot.hooks.append(node)

    def managed(self) -> list[Slot]:
        theirs = ids_under_ddp()
        return [
            slot
            for slot in self.current_slots()
            if slot.reduce and (each := slot.parameter()) is not None and id(each) not in theirs
        ]

    def fingerprint(self) -> int:
        """Never 0."""
        total = 0
        for model in self.current:
            for each in model.parameters():
                total = checksum(each, total)
        return total + 1

    def needs_reducing(self) -> bool:
        return any(
            slot.parameter().grad is not None and not slot.is_reduced() for slot in self.managed()
        )

    def keeps_reduced(self) -> bool:
        """Whether it still has a gradient that was reduced since the last step."""
        fresh = (slot for slot in self.current_slots() if slot.is_fresh)
        gradients = ((slot, getattr(slot.parameter(), "grad", None)) for slot in fresh)
        return any(
            each is not None and (each.is_sparse or each is slot.reduced() or not slot.has_grown)
            for slot, each in gradients
        )

    def is_in_step(self) -> bool:
        """Whether it has gradients that the next step is to apply."""
        with as_plain_tensor():
            return self.has_backward and any(
                getattr(slot.parameter(), "grad", None) is not None for slot in self.current_slots()
            )

    def drop_gradients(self) -> None:
        """The other workers have applied them."""
        for slot in self.current_slots():
            if (parameter := slot.parameter()) is not None:
                parameter.grad = None
        self.end_step()

    def reopen(self, contributors: int) -> None:
        """If fewer workers than these have reduced the gradients, makes those their own again."""
        if self._contributors >= contributors:
            return
        for slot in self.managed():
            if slot.is_fresh and slot.parameter().grad is not None:
                self._split(slot)
                slot.has_grown = True
            slot.is_fresh = False

    def end_step(self) -> None:
        """After the dense parameters' update, which is no reason to compare them."""
        self.has_backward = False
        for slot in self.current_slots():
            slot.is_fresh = False
        for model in self.current:
            model.versions = model.count_versions()

    def survey(self) -> torch.Tensor:
        """For each slot, which kind of new gradient this worker has."""
        table = [[0, 0, 0, 0] for _ in self.slots]
        managed = set(map(id, self.managed()))
        outdated = self._overlap.outdated()
        with as_plain_tensor():
            for slot, row in zip(self.slots, table, strict=True):
                gradient = getattr(slot.parameter(), "grad", None)
                if slot.model not in self.current:
                    continue
                if gradient is not None and slot.is_table:
                    row[_TABLE] = 1
                elif gradient is not None and id(slot) in managed and not slot.is_reduced():
                    row[_SPARSE if gradient.is_sparse else _DENSE] = 1
                row[_OUTDATED] = id(slot) in outdated
        return torch.tensor(table, dtype=torch.int32, device="cpu").view(-1, 4)

    def reduce(self, survey: torch.Tensor, contributors: int, is_idle: bool) -> None:
        """Collective. `survey` is the workers' sum. One that is idle adds and takes nothing.

        A parameter that only some workers have used gets a gradient on all.
        """
        dense: list[Slot] = []
        outdated: list[Slot] = []
        for slot, row in zip(self.slots, survey.tolist(), strict=True):
            if row[_OUTDATED] or contributors < self._exchange.size:
                outdated.append(slot)
            if row[_DENSE]:
                dense.append(slot)
            elif row[_SPARSE]:
                total = self._sum_sparse(slot.parameter(), self._contribution(slot, is_idle))
                self._take(slot, total, contributors, is_idle)
            elif row[_TABLE] and not is_idle and slot.parameter().grad is None:
                with as_plain_tensor():
                    slot.parameter().grad = make_gradient(slot.parameter(), [])
        own = [self._contribution(slot, is_idle) for slot in dense]
        own = [
            torch.zeros_like(slot.parameter()) if each is None else each.to_dense()
            for slot, each in zip(dense, own, strict=True)
        ]
        for slot, total in zip(dense, self._overlap.allreduce(dense, own, outdated), strict=True):
            self._take(slot, total, contributors, is_idle)
        self._contributors = contributors

    def note_push(self, weight: torch.Tensor, push: tuple[core.HeldGradient, float] | None) -> None:
        if slot := self.slot_of(weight):
            slot.last_push = push

    def tables_in(self, survey: torch.Tensor) -> list[Any]:
        """The parameters of those for which some worker has a gradient."""
        rows = zip(self.slots, survey.tolist(), strict=True)
        return [slot.parameter() for slot, row in rows if row[_TABLE]]

    def _hook_for(self, slot: Slot) -> Callable[[torch.Tensor], None]:
        on_backward, overlap = self._on_backward, weakref.ref(self._overlap)

        def hook(parameter: torch.Tensor) -> None:
            slot.has_grown = True
            on_backward(slot)
            if (own := overlap()) is not None:
                own.note_gradient(slot)

        return hook

    def _split(self, slot: Slot) -> None:
        """Before a sum that all workers hold is added to: each keeps its share of it."""
        gradient = slot.parameter().grad
        if slot.reduce == "sum" and gradient is not None and self._is_common(slot):
            gradient.detach().div_(self._contributors)

    def _is_common(self, slot: Slot) -> bool:
        """Whether the gradient is a reduced one, or was made from one."""
        return slot.is_reduced() or (slot.is_fresh and not slot.has_grown)

    def _contribution(self, slot: Slot, is_idle: bool) -> torch.Tensor | None:
        gradient = None if is_idle else slot.parameter().grad
        if gradient is not None and slot.reduce == "sum" and self._is_common(slot):
            return gradient / self._contributors
        return gradient

    def _take(self, slot: Slot, total: torch.Tensor, contributors: int, is_idle: bool) -> None:
        if is_idle:
            return
        parameter = slot.parameter()
        if slot.reduce != "sum":
            total = total.div_(contributors)
        if parameter.grad is None or parameter.grad.is_sparse or total.is_sparse:
            parameter.grad = total if total.is_sparse else torch.empty_like(parameter).copy_(total)
        else:
            parameter.grad.detach().copy_(total)
        slot.reduced, slot.is_fresh, slot.has_grown = weakref.ref(parameter.grad), True, False

    def _sum_sparse(self, parameter: torch.Tensor, gradient: torch.Tensor | None) -> torch.Tensor:
        if gradient is None:
            ids, values = parameter.new_empty(0, dtype=torch.int64), parameter.detach()[:0]
        elif gradient.is_sparse and gradient.sparse_dim() == 1:
            ids, values = gradient._indices()[0], gradient._values()
        else:
            raise RefusedError(
                "expected a dense parameter's gradient to be sparse in its rows only"
            )
        total = self._exchange.allreduce(IndexedSlices(ids, values, len(parameter)))
        return torch.sparse_coo_tensor(
            total.ids[None],
            total.values,
            parameter.shape,
            check_invariants=False,
            is_coalesced=True,
        )


def digest(value: object) -> int:
    """Never 0."""
    return 1 + zlib.crc32(value if isinstance(value, bytes) else repr(value).encode())


def _has_values(tensor: torch.Tensor) -> bool:
    if isinstance(tensor, VirtualTensor) or torch.nn.parameter.is_lazy(tensor):
        return False
    return bool(tensor.layout == torch.strided and not tensor.is_meta and tensor.numel() > 0)
