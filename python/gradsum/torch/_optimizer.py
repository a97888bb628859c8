"""Joins a PyTorch optimizer to a worker's steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from gradsum import IndexedSlices, RefusedError, Table, Worker, _checks

_TENSORS_MAX = 4096


@dataclass
class _Rate:
    """Keeps a table's learning rate in proportion to that of its module's parameter group."""

    table: Table
    group: int
    first: float
    latest: float

    def follow(self, rate: float) -> None:
        if rate != self.latest:
            # The rate in force has the schedule in it already, after a load too.
            declared = self.table._declared_optimizer.lr
            self.table.set_lr(declared / self.first * rate if self.first else rate)
            self.latest = rate


class DistributedOptimizer(torch.optim.Optimizer):
    """Wraps `optimizer`, whose step() then allreduces its gradients and ends the worker's step.

    Making one is collective, and gives every worker the parameters of worker 0. `reduce`, "sum" or
    "mean", is by default that of the tables whose modules' parameters `optimizer` has, or "mean" if
    there are none. Those tables also follow its learning rate: when a scheduler, or anything else,
    scales their group's, theirs is scaled by the same factor.
    """

    # With this, GradScaler sets `found_inf` and always calls step(), which can then refuse it.
    _step_supports_amp_scaling = True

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
        self._rates: list[_Rate] = []
        self._synchronized = False
        self._adopt_groups(0)
        if reduce is None:
            found = {rate.table.reduce for rate in self._rates} or {"mean"}
            if len(found) > 1:
                raise RefusedError(
                    f"{name}: some tables sum and others take the mean; give `reduce`"
                )
            reduce = found.pop()
        _checks.is_mean(reduce, name, "reduce")
        self.reduce = reduce

    def __getattr__(self, name: str) -> Any:
        if name == "optimizer":
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def state_dict(self) -> dict[str, Any]:
        """That of the wrapped optimizer. The tables' state is in Worker.save's checkpoints."""
        state: dict[str, Any] = self.optimizer.state_dict()
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads it into the wrapped optimizer."""
        self.optimizer.load_state_dict(state_dict)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the dense gradients. What a backward pass has pushed stays pushed."""
        self._synchronized = False
        self.optimizer.zero_grad(set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Collective."""
        self.optimizer.add_param_group(param_group)
        self._adopt_groups(len(self.param_groups) - 1)

    def synchronize(self) -> None:
        """Collective. Allreduces the gradients now and not in step(), so they can be clipped."""
        parameters = [each for each in self._dense_parameters() if each.requires_grad]
        if self._synchronized or self.worker.size() == 1 or not parameters:
            return
        # A parameter that only some workers have used still gets everybody's update.
        kinds = [
            [each.grad is not None and each.grad.is_sparse == sparse for sparse in (False, True)]
            for each in parameters
        ]
        counts = self._allreduce(torch.tensor(kinds, dtype=torch.int32), "sum").tolist()
        dense = []
        for parameter, (dense_count, sparse_count) in zip(parameters, counts, strict=True):
            if dense_count:
                dense.append(parameter)
            elif sparse_count:
                parameter.grad = self._allreduce_sparse(parameter)
        for start in range(0, len(dense), _TENSORS_MAX):
            part = dense[start : start + _TENSORS_MAX]
            own = [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in part]
            totals = self._allreduce(own, self.reduce)
            for parameter, gradient, total in zip(part, own, totals, strict=True):
                parameter.grad = gradient.detach().copy_(total)
        self._synchronized = True

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Collective. Calls `closure` once, updates the dense parameters and ends the step."""
        if "found_inf" in vars(self):
            raise RefusedError(
                "DistributedOptimizer: GradScaler cannot unscale what was pushed, or skip a step "
                "on all workers; use bfloat16, which needs no scaling"
            )
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for rate in self._rates:
            rate.follow(float(self.param_groups[rate.group]["lr"]))
        self.synchronize()
        self._synchronized = False
        self.optimizer.step()
        self.worker.step()
        return loss

    def _dense_parameters(self, first_group: int = 0) -> Iterator[torch.Tensor]:
        for group in self.param_groups[first_group:]:
            yield from (each for each in group["params"] if each.numel() > 0)

    def _adopt_groups(self, first: int) -> None:
        for index, group in enumerate(self.param_groups[first:], first):
            for parameter in group["params"]:
                if table := getattr(parameter, "gradsum_table", None):
                    rate = float(group.get("initial_lr", group["lr"]))
                    self._rates.append(_Rate(table, index, rate, rate))
        if self.worker.size() > 1:
            for parameter in self._dense_parameters(first):
                self.worker.broadcast(parameter)

    def _allreduce(self, value: Any, reduce: str) -> Any:
        return self.worker._allreduce(value, reduce, of_step=True)

    def _allreduce_sparse(self, parameter: torch.Tensor) -> torch.Tensor:
        if parameter.grad is None:
            ids, values = parameter.new_empty(0, dtype=torch.int64), parameter[:0]
        elif parameter.grad.sparse_dim() == 1:
            ids, values = parameter.grad._indices()[0], parameter.grad._values()
        else:
            raise RefusedError(
                "DistributedOptimizer: expected a gradient that is sparse in its rows only"
            )
        total = self._allreduce(IndexedSlices(ids, values, len(parameter)), self.reduce)
        return torch.sparse_coo_tensor(
            total.ids[None],
            total.values,
            parameter.shape,
            check_invariants=False,
            is_coalesced=True,
        )
