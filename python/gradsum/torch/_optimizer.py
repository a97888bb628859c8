"""Joins a PyTorch optimizer to a worker's steps, for a model that `distribute` has not seen."""

from collections.abc import Callable
from typing import Any

import torch

from gradsum import RefusedError, Worker, _checks
from gradsum.torch._family import roots_of
from gradsum.torch._steps import Driver
from gradsum.torch._trainer import Trainer
from gradsum.torch._weight import TableWeight


class DistributedOptimizer(torch.optim.Optimizer):
    """Wraps `optimizer`, whose gradients are then allreduced and whose step ends the worker's.

    Making one is collective, and gives every worker the model of worker 0. `reduce`, "sum" or
    "mean", is by default that of the tables whose weights `optimizer` has, or "mean" if there are
    none. Inside DistributedDataParallel, which averages, it has no effect.
    """

    # A fused optimizer's True would make GradScaler leave its notes on the wrapper.
    _step_supports_amp_scaling = False

    def __init__(
        self, optimizer: torch.optim.Optimizer, worker: Worker, reduce: str | None = None
    ) -> None:
        # Not Optimizer.__init__: the groups, state and hooks are those of `optimizer`.
        name = type(self).__name__
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise _checks.refusal(name, "a PyTorch optimizer", optimizer)
        if not isinstance(worker, Worker):
            raise _checks.refusal(name, "a Worker", worker)
        self.optimizer = optimizer
        self.worker = worker
        if reduce is None:
            tables = [each for each in self._parameters(0) if isinstance(each, TableWeight)]
            found = {each.source.table.reduce for each in tables} or {"mean"}
            if len(found) > 1:
                raise RefusedError(
                    f"{name}: some tables sum and others take the mean; give `reduce`"
                )
            reduce = found.pop()
        _checks.is_mean(reduce, name, "reduce")
        self.reduce = reduce
        self._trainer = Driver.of(optimizer).wrapper_trainer = Trainer.of(worker)
        self._adopt_groups(0)

    def __getattr__(self, name: str) -> Any:
        if name == "optimizer":
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def state_dict(self) -> dict[str, Any]:
        """That of the wrapped optimizer."""
        state: dict[str, Any] = self.optimizer.state_dict()
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads it into the wrapped optimizer."""
        self.optimizer.load_state_dict(state_dict)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the wrapped optimizer's gradients."""
        self.optimizer.zero_grad(set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Collective."""
        self.optimizer.add_param_group(param_group)
        self._adopt_groups(len(self.param_groups) - 1)

    def synchronize(self) -> None:
        """Collective. Allreduces gradients that were set by hand. A backward pass does its own."""
        self._trainer.team.focus(self._parameters(0))
        self._trainer.team.synchronize()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Collective. Calls `closure` once, updates the parameters and ends the worker's step."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        self.optimizer.step()
        return loss

    def _parameters(self, first_group: int) -> list[torch.Tensor]:
        return [each for group in self.param_groups[first_group:] for each in group["params"]]

    def _adopt_groups(self, first: int) -> None:
        for group in self.param_groups[first:]:
            Driver.of(self.optimizer).hold(self.optimizer, group, again=True)
        parameters = self._parameters(first)
        self._trainer.before_read()
        self._trainer.team.form(roots_of(parameters), parameters, self.reduce)
