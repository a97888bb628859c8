"""The global hooks through which every optimizer's step reaches its Driver."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import optimizer as optimizers

from gradsum import RefusedError
from gradsum.torch._family import note_optimizer
from gradsum.torch._rules import Group
from gradsum.torch._steps import Driver, drivers, trainable
from gradsum.torch._trainer import Trainer, trainers
from gradsum.torch._weight import TableWeight


def _trainer_for(optimizer: torch.optim.Optimizer) -> Trainer | None:
    """That of the worker whose model it trains."""
    if (driver := drivers.get(optimizer)) and driver.wrapper_trainer:
        return driver.wrapper_trainer
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    for each in parameters:
        if type(each) is TableWeight:
            return each.source.trainer
    for trainer in trainers:
        if trainer.team.is_formed and any(map(trainer.team.replica.slot_of, parameters)):
            return trainer
    return None


def _before_step(
    optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    for each in trainers:
        each.keep_gradients(each.orphans())
    if not trainers or (trainer := _trainer_for(optimizer)) is None:
        return None
    driver = Driver.of(optimizer)
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    if closure is None:
        driver.begin(optimizer, trainer)
        return None
    calls = 0

    def closure_and_push() -> Any:
        nonlocal calls
        calls += 1
        if calls > 1 and trainable(optimizer):
            raise RefusedError(
                f"{type(optimizer).__name__} calls its closure more than once in a step, which "
                "tables cannot follow; give their weights to another optimizer"
            )
        loss = closure()
        if calls == 1:
            with torch.no_grad():
                driver.begin(optimizer, trainer)
        return loss

    if len(args) > 1:
        return (args[0], closure_and_push, *args[2:]), kwargs
    return args, {**kwargs, "closure": closure_and_push}


def _after_step(optimizer: torch.optim.Optimizer, args: object, kwargs: object) -> None:
    if driver := drivers.get(optimizer):
        driver.end(optimizer)


def _noting_tables(add_param_group: Callable[..., None]) -> Callable[..., None]:
    """PyTorch has no hook for this, and a schedule may change the rate before the first step."""

    @functools.wraps(add_param_group)
    def add(optimizer: torch.optim.Optimizer, param_group: Group) -> None:
        add_param_group(optimizer, param_group)
        note_optimizer(optimizer)
        group = optimizer.param_groups[-1]
        if any(type(each) is TableWeight for each in group["params"]):
            Driver.of(optimizer).hold(optimizer, group)

    return add


def install() -> None:
    optimizers.register_optimizer_step_pre_hook(_before_step)
    optimizers.register_optimizer_step_post_hook(_after_step)
    optimizers.Optimizer.add_param_group = _noting_tables(optimizers.Optimizer.add_param_group)
