"""Which modules and optimizers hold a parameter, and whether DistributedDataParallel does.

PyTorch keeps no links upward, so its registration hooks note them as models are built.
"""

import weakref
from collections.abc import Iterable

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
    _optimizers[optimizer] = None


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
        for key, parameter in child.named_parameters(remove_duplicate=False):
            if isinstance(parameter, VirtualTensor):
                parent.parameters_to_ignore.update([key, f".{key}"])
        _ddp_parameters[parent] = {id(each) for each in (*child.parameters(), *child.buffers())}


def _note_parameter(module: torch.nn.Module, name: str, parameter: torch.Tensor | None) -> None:
    _owners[id(parameter)] = module


modules.register_module_module_registration_hook(_note_module)
modules.register_module_parameter_registration_hook(_note_parameter)
