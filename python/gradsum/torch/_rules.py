"""From PyTorch's optimizers to the servers' rules, and what their states are called."""

import math
from typing import Any

import torch

import gradsum as gs
from gradsum._options import Optimizer

Group = dict[str, Any]

_KINDS = (
    torch.optim.SGD,
    torch.optim.Adagrad,
    torch.optim.AdamW,
    torch.optim.Adam,
    torch.optim.SparseAdam,
)


def kind_of(optimizer: torch.optim.Optimizer) -> type | None:
    """Which of the optimizers that tables know it is. A subclass must leave `step` as it is."""
    step = _unwrapped(type(optimizer).step)
    return next(
        (each for each in _KINDS if isinstance(optimizer, each) and _unwrapped(each.step) is step),
        None,
    )


def rule_of(optimizer: torch.optim.Optimizer, group: Group, step: int, title: str) -> Optimizer:
    """The rule that does what `optimizer` would at its step number `step`."""
    kind, lr = kind_of(optimizer), float(group.get("lr", 0))
    if kind is None:
        raise gs.RefusedError(
            f"{title} cannot be trained by {type(optimizer).__name__}. Give its weight to SGD, "
            "Adagrad, Adam, AdamW or SparseAdam, and the other parameters to any optimizer"
        )
    for name in ("amsgrad", "dampening", "differentiable"):
        if group.get(name) and (name != "dampening" or group["momentum"]):
            raise gs.RefusedError(
                f"{title} cannot be trained with {name}. Put its weight in a parameter group "
                "without that setting"
            )
    decay = float(group.get("weight_decay", 0))
    if kind is torch.optim.SGD:
        return gs.Sgd(lr, float(group["momentum"]), weight_decay=decay, nesterov=group["nesterov"])
    if kind is torch.optim.Adagrad:
        first = optimizer.defaults["initial_accumulator_value"]
        return gs.Adagrad(lr, group["lr_decay"], decay, first, group["eps"])
    betas, eps = (float(group["betas"][0]), float(group["betas"][1])), group["eps"]
    if kind is not torch.optim.SparseAdam:
        # Adam adds its eps after correcting the bias of the squares, and our rule does before.
        eps *= math.sqrt(1 - betas[1] ** step)
    is_decoupled = kind is torch.optim.AdamW or group.get("decoupled_weight_decay", False)
    return gs.Adam(lr, betas, eps, decay, is_decoupled)


def state_keys(rule: Optimizer) -> tuple[str, ...]:
    """PyTorch's names for the parts of a row's state, in the order in which servers keep them."""
    if isinstance(rule, gs.Sgd):
        return ("momentum_buffer",) if rule.momentum else ()
    if isinstance(rule, gs.Adam):
        return ("exp_avg", "exp_avg_sq")
    if isinstance(rule, gs.Ftrl):
        return ("z", "n")
    return ("sum",) if isinstance(rule, gs.Adagrad) else ("row_sum",)


def lazy_settings(optimizer: torch.optim.Optimizer, rule: Optimizer) -> list[str]:
    """Those by which `optimizer` would move a row that has no gradient."""
    found = []
    if getattr(rule, "weight_decay", 0):
        found.append("weight decay")
    if getattr(rule, "momentum", 0):
        found.append("momentum")
    if isinstance(rule, gs.Adam) and kind_of(optimizer) is not torch.optim.SparseAdam:
        found.append("Adam's moments")
    return found


def unreached_settings(optimizer: torch.optim.Optimizer, group: Group, own: Optimizer) -> list[str]:
    """The group's settings that a table with its `own` optimizer does not have."""
    names = ["weight_decay", "momentum", "maximize", "amsgrad"]
    if type(own).__name__.lower() in type(optimizer).__name__.lower():
        names += ["nesterov", "lr_decay", "initial_accumulator_value", "betas", "eps"]
    return [name for name in names if group.get(name) and group[name] != getattr(own, name, None)]


def _unwrapped(function: Any) -> Any:
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return function
