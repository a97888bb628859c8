"""The global hooks for optimizers' steps, torch.distributed's waits and torch.jit.script."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import optimizer as optimizers

from gradsum import RefusedError
from gradsum.torch._embedding import Embedding, EmbeddingBag
from gradsum.torch._family import ids_under_ddp, note_optimizer
from gradsum.torch._rules import Group
from gradsum.torch._steps import Driver, drivers, trainable
from gradsum.torch._trainer import Trainer, trainers
from gradsum.torch._virtual import VirtualTensor
from gradsum.torch._weight import TableWeight

_COLLECTIVES = (
    "all_gather_single", "allgather", "allreduce", "barrier", "broadcast", "gather", "reduce",
)  # fmt: skip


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


def _check_passes(optimizer: torch.optim.Optimizer) -> None:
    """For an optimizer without tables, whose gradients may still come of a table's rows."""
    for each in list(trainers):
        if each.size == 1:
            each.check_passes(optimizer)


def _give_notice_of_drift(optimizer: torch.optim.Optimizer) -> None:
    """Its parameters may be meant to be each worker's own, so they are left alone."""
    if not (teamed := [each for each in trainers if each.team.is_formed]):
        return
    held = {id(each) for group in optimizer.param_groups for each in group["params"]}
    if not held <= ids_under_ddp():
        teamed[0].notice(
            f"{type(optimizer).__name__} trains parameters that are in no distributed model, so "
            "each worker has its own. To keep them equal, give their module to distribute too"
        )


def _before_any_step(optimizer: torch.optim.Optimizer, args: object, kwargs: object) -> None:
    """Puts the tables' update where the dense one is: inside all of the user's hooks."""
    for each in trainers:
        each.keep_gradients(each.orphans())
    if not trainers:
        return
    if _trainer_for(optimizer) is None:
        _check_passes(optimizer)
        _give_notice_of_drift(optimizer)
        return
    driver = Driver.of(optimizer)
    driver.hooks = driver.hooks or (
        optimizer.register_step_pre_hook(_before_step).id,
        optimizer.register_step_post_hook(_after_step).id,
    )
    optimizer._optimizer_step_pre_hooks.move_to_end(driver.hooks[0])
    optimizer._optimizer_step_post_hooks.move_to_end(driver.hooks[1], last=False)


def _before_step(
    optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    if (trainer := _trainer_for(optimizer)) is None:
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


def _answering_roll_calls(collective: Callable[..., Any]) -> Callable[..., Any]:
    """A worker that waits in torch.distributed could not answer one that waits in a roll call."""

    def call(group: Any, *args: Any, **kwargs: Any) -> Any:
        options = kwargs.get("opts", args[-1] if args else None)
        waits = not getattr(options, "asyncOp", True) and torch._C._current_graph_task_id() < 0
        if waits and threading.current_thread() is threading.main_thread():
            for each in list(trainers):
                if each.team.is_formed and each.size == group.size() and each.is_in_job():
                    each.team.wait_for_all()
        return collective(group, *args, **kwargs)

    return call


def _refuse_scripting(module: torch.nn.Module) -> torch.nn.Module:
    """torch.jit.script calls it on each module of a model."""
    if isinstance(weight := module._parameters.get("weight"), VirtualTensor):
        raise RefusedError(
            f"a scripted model would be saved without the rows of {weight.source.title}; script "
            "gradsum.torch.to_plain(model)"
        )
    return module


def install() -> None:
    for kind in (torch.nn.Embedding, torch.nn.EmbeddingBag, Embedding, EmbeddingBag):
        kind.__prepare_scriptable__ = _refuse_scripting
    optimizers.register_optimizer_step_pre_hook(_before_any_step)
    if torch.distributed.is_available():
        groups = torch.distributed.ProcessGroup
        for name in filter(functools.partial(hasattr, groups), _COLLECTIVES):
            setattr(groups, name, _answering_roll_calls(getattr(groups, name)))
    optimizers.Optimizer.add_param_group = _noting_tables(optimizers.Optimizer.add_param_group)
