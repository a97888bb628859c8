"""Which modules and optimizers hold a parameter, and whether DistributedDataParallel does.

PyTorch keeps no links upward, so its registration hooks note them as models are built.
"""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.nn.parallel import DistributedDataParallel
from torch.utils.weak import WeakIdKeyDictionary

from gradsum.torch._virtual import VirtualTensor

_parents = WeakIdKeyDictionary()
# By the id of a parameter. A weak reference to one would keep it from being swapped for a table.
_owners: weakref.WeakValueDictionary[int, torch.nn.Module] = weakref.WeakValueDictionary()
_ddp_parameters = WeakIdKeyDictionary()
# In the order in which they were made.
_optimizers = WeakIdKeyDictionary()
_scalers = WeakIdKeyDictionary()
_groups_added = 0


def roots_of(parameters: Iterable[torch.Tensor]) -> list[torch.nn.Module]:
    """The outermost modules that hold any of them, in an order that is the same on all workers."""
    roots: dict[int, torch.nn.Module] = {}
    for parameter in parameters:
        module = _owners.get(id(parameter))
        if module is None or not any(each is parameter for each in module._parameters.values()):
            continue
        seen = {id(module)}
        while (parent := _parent_of(module)) is not None and id(parent) not in seen:
            seen.add(id(module := parent))
        roots[id(module)] = module
    return list(roots.values())


def ids_under_ddp() -> set[int]:
    """Those of the parameters and buffers inside a DistributedDataParallel, tables included."""
    return set().union(*_ddp_parameters.values())


def note_optimizer(optimizer: torch.optim.Optimizer) -> None:
    global _groups_added
    _groups_added += 1
    _optimizers[optimizer] = None


def count_groups() -> int:
    """Those that have ever been added to an optimizer."""
    return _groups_added


def scalers() -> list[torch.amp.GradScaler]:
    return [each for each in _scalers if each.is_enabled()]


def newest_optimizers() -> dict[int, torch.optim.Optimizer]:
    """By the id of a parameter, the newest optimizer that holds it."""
    return {
        id(parameter): optimizer
        for optimizer in _optimizers
        for group in optimizer.param_groups
        for parameter in group["params"]
    }


def _parent_of(module: torch.nn.Module) -> torch.nn.Module | None:
    parent = _parents[module]() if module in _parents else None
    return (
        parent if parent is not None and any(each is module for each in parent.children()) else None
    )


def _note_module(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    if child is None:
        return
    _parents[child] = weakref.ref(parent)
    if isinstance(parent, DistributedDataParallel) and name == "module":
        # This comes after it has made its list of names to leave alone, and before it uses it.
        tables = [
            (key, each)
            for key, each in child.named_parameters(remove_duplicate=False)
            if isinstance(each, VirtualTensor)
        ]
        parent.parameters_to_ignore.update(f"{dot}{key}" for key, _ in tables for dot in ("", "."))
        _ddp_parameters[parent] = {id(each) for each in (*child.parameters(), *child.buffers())}
        if tables:
            parent.register_forward_pre_hook(_before_ddp)
            parent._build_params_for_reducer = functools.partial(_for_reducer, weakref.ref(parent))


def _for_reducer(reference: Callable[[], Any]) -> tuple[list[torch.Tensor], list[bool]]:
    """DistributedDataParallel crashes if it is left no parameter, so then it gets an idle one."""
    ddp = reference()
    parameters, are_sparse = type(ddp)._build_params_for_reducer(ddp)
    if not parameters:
        ddp._build_debug_param_to_name_mapping = _no_names
        return [torch.nn.Parameter(torch.zeros(1, device=ddp.device))], [False]
    return parameters, are_sparse


def _no_names(parameters: object) -> dict[int, str]:
    return {}


def _before_ddp(ddp: DistributedDataParallel, args: object) -> None:
    """Its collectives answer no roll call, so those that are under way are served first."""
    if torch.is_grad_enabled() and ddp.require_backward_grad_sync:
        tables = (each for each in ddp._module_parameters if isinstance(each, VirtualTensor))
        if (table := next(tables, None)) is not None:
            table.source.trainer.team.serve_readers()


def _noting_scalers(construct: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(construct)
    def init(scaler: torch.amp.GradScaler, *args: Any, **kwargs: Any) -> None:
        construct(scaler, *args, **kwargs)
        _scalers[scaler] = None

    return init


def _note_parameter(module: torch.nn.Module, name: str, parameter: torch.Tensor | None) -> None:
    _owners[id(parameter)] = module


modules.register_module_module_registration_hook(_note_module)
modules.register_module_parameter_registration_hook(_note_parameter)
torch.amp.GradScaler.__init__ = _noting_scalers(torch.amp.GradScaler.__init__)
