"""The parameter that stands for a table."""

import sys
import weakref
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from gradsum import Constant, Normal, RefusedError, Uniform
from gradsum.torch import _lookups
from gradsum.torch._gradient import TableGradient, make_gradient
from gradsum.torch._rows import TableRows
from gradsum.torch._source import Function, Keywords, as_plain_tensor, get_grad, set_grad
from gradsum.torch._virtual import VirtualTensor, is_converting_module, make_virtual

_LOOKUPS: dict[Function, Function] = {
    functional.embedding: _lookups.embedding,
    functional.embedding_bag: _lookups.embedding_bag,
}
_UNCOMPILED_LOOKUPS = {func: torch._disable_dynamo(own) for func, own in _LOOKUPS.items()}
_UPDATES = frozenset(["add_", "sub_", "__iadd__", "__isub__"])
_LIKE = frozenset(["empty_like", "full_like", "ones_like", "rand_like", "randn_like", "zeros_like"])
# These, and so the functions of torch.nn.init that call them, need no rows.
_FILLS = frozenset(["constant_", "fill_", "kaiming_uniform_", "normal_", "uniform_", "zero_"])
# These modules scale or skip by all gradients together, so the dense ones must be reduced first.
_READERS_OF_ALL_GRADIENTS = frozenset(["torch.amp.grad_scaler", "torch.nn.utils.clip_grad"])


class TableWeight(VirtualTensor):
    """A parameter whose rows are on the servers. It is used as the one that it replaces."""

    source: TableRows

    @classmethod
    def __torch_function__(
        cls, func: Function, types: Any, args: tuple[Any, ...] = (), kwargs: Keywords | None = None
    ) -> Any:
        if lookup := _LOOKUPS.get(func):
            if torch.compiler.is_compiling():
                lookup = _UNCOMPILED_LOOKUPS[func]
            return lookup(*args, **kwargs or {})
        return super().__torch_function__(func, types, args, kwargs)

    # Optimizers read and set it several times a step, and this way is the shorter.
    @property
    def grad(self) -> torch.Tensor | None:
        trainer = self.source.trainer
        if (
            trainer.size > 1
            and sys._getframe(1).f_globals.get("__name__") in _READERS_OF_ALL_GRADIENTS
        ):
            trainer.team.reduce_assigned(self)
        with as_plain_tensor():
            return get_grad(self)

    @grad.setter
    def grad(self, gradient: torch.Tensor | None) -> None:
        with as_plain_tensor():
            set_grad(self, gradient)

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    def fetch(self, ids: torch.Tensor) -> torch.Tensor:
        if not (self.requires_grad and torch.is_grad_enabled()):
            return super().fetch(ids)
        return _lookups.embed_on_host(self, ids).to(self.device, self.dtype)

    def operate(self, name: str, func: Function, args: tuple[Any, ...], kwargs: Keywords) -> Any:
        if func in (torch.autograd.grad, torch.autograd.backward):
            return _differentiate(func, args, kwargs)
        # A view of itself is how PyTorch finds a parameter's node in the graph, to hook it.
        finds_node = name == "view_as" and args[0] is args[-1] and self.requires_grad
        if finds_node or name in ("register_hook", "register_post_accumulate_grad_hook"):
            self.source.is_hooked = True
            with as_plain_tensor():
                return func(*args, **kwargs)
        if getattr(func, "__module__", None) == "torch.nn.init" and torch.is_grad_enabled():
            with torch.no_grad():  # It comes here before it would enter that itself.
                return self.operate(name, func, args, kwargs)
        if name in _FILLS and not self.source.fits():
            with as_plain_tensor():  # It arrives in dispatch, with its arguments worked out.
                return func(*args, **kwargs)
        if args and args[0] is self and not is_converting_module():
            if name == "copy_" and args[1] is self:
                return self
            if name in _UPDATES and len(args) == 2 and type(args[1]) is TableGradient:
                return self._update(func, args[1], kwargs)
            if name == "cpu" and self.source.fits() and not isinstance(self, torch.nn.Parameter):
                return self[:] if self.is_cpu else self[:].cpu()  # The caller wants real memory.
            if name in _LIKE:
                return self._like(name, func, args[1:], kwargs)
            if name == "index_select" and len(args) == 3 and args[1] in (0, -2):
                return self[args[2].reshape(-1)]
        return super().operate(name, func, args, kwargs)

    def dispatch(self, name: str, func: Function, args: tuple[Any, ...], kwargs: Keywords) -> Any:
        if name not in _FILLS:
            return super().dispatch(name, func, args, kwargs)
        numbers = [float(each) for each in args[1:]]
        kinds: dict[str, Function] = {"normal_": Normal, "uniform_": Uniform}
        seed = 0
        if name in kinds:
            generator = kwargs.get("generator")
            device = "cpu" if generator is None else generator.device
            seed = int(torch.randint(2**62, (), generator=generator, device=device))
        self.source.initialise(kinds.get(name, Constant)(*numbers), seed)
        return self

    def snapshot(self, operation: str) -> torch.Tensor:
        rows = super().snapshot(operation)
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(rows, self.requires_grad) if is_parameter else rows

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        """A module that was made from a table shares it with its copies."""
        if self.source.weight() is not self or not self.source.is_given:
            return super().__deepcopy__(memo)
        return make_weight(self.source.twin(), self, self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.source.weight() is self and not self.source.fits():
            raise RefusedError(
                f"{self.source.title} is too large to pickle; save it with worker.save, and the "
                "rest of the model with its state_dict()"
            )
        return super().__reduce_ex__(protocol)

    def _release_views(self) -> None:
        rows = self.source
        rows.settle_loans(of_state=False)
        for key in list(rows.aliases) if rows.fits() else ():
            alias = rows.aliases.pop(key, None)
            if (
                alias is not None
                and alias is not self
                and not isinstance(alias, torch.nn.Parameter)
            ):
                torch.utils.swap_tensors(alias, alias.snapshot("setting .data"))

    def _update(self, func: Function, change: TableGradient, kwargs: Keywords) -> torch.Tensor:
        """For an optimizer that is written out by hand, as `weight -= lr * weight.grad`."""
        rows = self.source
        if rows.has_own_optimizer and change.source.rows is rows:
            rows.trainer.notice(f"{rows.title} is updated by its own optimizer, at worker.step()")
            rows.trainer.keep_gradients([rows])
            return self
        ids, values = change.source.seen()
        self._store(ids, func(rows.read(ids), values, **kwargs))
        return self

    def _like(self, name: str, func: Function, rest: tuple[Any, ...], kwargs: Keywords) -> Any:
        """An optimizer's first state is made this way, and has to cost nothing."""
        if self.source.fits():
            if (
                name == "full_like"
                and rest == (0,)
                and self._empty(0).type() == "torch.FloatTensor"
            ):
                # NumPy's zeros take no memory until they are written to.
                zeros = torch.from_numpy(np.zeros(self.shape, np.float32))
                return zeros if set(kwargs) <= {"memory_format"} else func(zeros, *rest, **kwargs)
            return func(self._empty(*self.shape), *rest, **kwargs)
        if name == "zeros_like":
            with as_plain_tensor():
                return make_gradient(self, [])
        if name not in ("full_like", "ones_like"):
            self.source.all_ids(name)
        return func(self._empty(), *rest, **kwargs).expand(self.shape)


def make_weight(rows: TableRows, like: torch.Tensor, requires_grad: bool) -> TableWeight:
    """It has the dtype and the device of `like`."""
    weight = unbound_weight(rows, like, requires_grad)
    bind(weight)
    return weight


def unbound_weight(rows: TableRows, like: torch.Tensor, requires_grad: bool) -> TableWeight:
    weight: TableWeight = make_virtual(TableWeight, rows, rows.shape, like.dtype, like.device)
    weight._is_param = True
    weight.requires_grad_(requires_grad)
    return weight


def bind(weight: TableWeight) -> None:
    """Makes it the parameter of its rows."""
    weight.source.weight = weakref.ref(weight)
    weight.source.trainer.add(weight)


def require_bound(weight: TableWeight) -> None:
    """For one that is to be trained. It may have been made of another, as by torch.nn.Parameter."""
    if weight.source.weight() is None:
        bind(weight)
    elif weight.source.weight() is not weight:
        raise RefusedError(
            f"{weight.source.title} has a parameter already, and a second one on its rows cannot "
            "be trained. Tie the modules with `new.weight = old.weight`, or make the new one of "
            "`old.weight.detach().clone()`"
        )


def _differentiate(func: Function, args: tuple[Any, ...], kwargs: Keywords) -> Any:
    """Names each table by its place in the graph, so that the backward pass runs as any other."""
    if kwargs.get("materialize_grads") or not (
        inputs := kwargs.get("inputs", args[1:2] and args[1])
    ):
        with as_plain_tensor():
            return func(*args, **kwargs)
    with as_plain_tensor():
        edges = tuple(
            torch.autograd.graph.get_gradient_edge(each) if isinstance(each, TableWeight) else each
            for each in inputs
        )
    if "inputs" in kwargs:
        return func(*args, **{**kwargs, "inputs": edges})
    return func(args[0], edges, *args[2:], **kwargs)
