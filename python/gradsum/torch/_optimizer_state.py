"""Moves a table's optimizer state between the servers and a PyTorch optimizer's `state`.

While the servers have the state, the optimizer's entry for the table is a stub, which has the step
count and the table's `state_number`. Any other entry is a new optimizer's or a loaded one, and
replaces the servers' state at the next step.
"""

import weakref
from typing import Any

import torch

from gradsum import RefusedError
from gradsum._native import core
from gradsum._options import Optimizer
from gradsum.torch._rows import NUMBER_KEY, TableRows, borrow
from gradsum.torch._rules import kind_of, state_keys
from gradsum.torch._weight import TableWeight

Entry = dict[str, Any]

# In place of state that is too large for a state_dict: the worker's step that it belongs to.
_STEP_KEY = "gradsum_step"


def is_on_servers(rows: TableRows, optimizer: torch.optim.Optimizer, entry: Entry) -> bool:
    return rows.state_owner() is optimizer and entry.get(NUMBER_KEY) == rows.state_number


def export_entry(rows: TableRows, optimizer: torch.optim.Optimizer, entry: Entry) -> Entry:
    """A stub's full form, as PyTorch would have it."""
    if not is_on_servers(rows, optimizer, entry):
        return {key: value for key, value in entry.items() if key != NUMBER_KEY}
    rows.prepare()
    keys = state_keys(rows.table.optimizer)
    if not keys:
        return {}
    has_rows = rows.is_in_state_dict()
    stored, steps = rows.read_stored(torch.arange(rows.height if has_rows else 0, device="cpu"))
    kind = kind_of(optimizer)
    full: Entry = {"step": steps if kind is torch.optim.SparseAdam else torch.tensor(float(steps))}
    if kind is torch.optim.SGD and not rows.has_own_optimizer:
        full = {}
    if not has_rows:
        return {**full, _STEP_KEY: rows.table.worker.steps()}
    planes = stored[:, rows.dim :].chunk(len(keys), dim=1)
    return full | {key: plane.contiguous() for key, plane in zip(keys, planes, strict=True)}


def first_entry(rows: TableRows, optimizer: torch.optim.Optimizer, rule: Optimizer) -> Entry:
    """What a step with zero gradients leaves in a new optimizer."""
    keys = state_keys(rule)
    entry: Entry = {"step": torch.tensor(1.0)} if keys else {}
    if kind_of(optimizer) is torch.optim.SGD and not rows.has_own_optimizer:
        entry = {}
    if not rows.is_in_state_dict():
        return {**entry, _STEP_KEY: rows.table.worker.steps()} if keys else {}
    if rows.has_own_optimizer:  # It has its state already.
        claim(rows, optimizer, 0)
        stub: Entry = optimizer.state[rows.weight()]
        return stub
    width = 1 if keys == ("row_sum",) else rows.dim
    first = getattr(rule, "initial_accumulator_value", 0.0)
    return entry | {key: torch.full((rows.height, width), float(first)) for key in keys}


def evict_owner(rows: TableRows, optimizer: torch.optim.Optimizer) -> None:
    """Gives the state back to another optimizer that is still alive, before it is replaced."""
    owner, weight = rows.state_owner(), rows.weight()
    if owner is None or owner is optimizer or rows.has_own_optimizer:
        return
    entry = export_entry(rows, owner, owner.state.get(weight, {}))
    if _STEP_KEY in entry:
        entry[_STEP_KEY] = None
    owner.state[weight] = entry


def check_entry(rows: TableRows, entry: Entry, rule: Optimizer) -> None:
    """Raises RefusedError if the servers cannot take the entry."""
    if _STEP_KEY in entry:
        if entry[_STEP_KEY] is None:
            raise RefusedError(
                f"another optimizer has trained {rows.title} since this one did, and the servers "
                "keep the state of only one. Make a new optimizer"
            )
        rows.require_step(int(entry[_STEP_KEY]), "optimizer")
    for plane in _planes(rows, entry, rule):
        if len(plane) != rows.height or plane.shape[-1] not in (1, rows.dim):
            raise RefusedError(
                f"the optimizer's state for {rows.title} has the shape {tuple(plane.shape)}, and "
                f"the table has {tuple(rows.shape)}"
            )


def install_entry(
    rows: TableRows, optimizer: torch.optim.Optimizer, entry: Entry, rule: Optimizer, sends: bool
) -> None:
    """Makes `entry` the servers' state. One worker `sends` it, while the others wait."""
    planes = _planes(rows, entry, rule)
    steps = int(entry.get("step", 0))
    is_there = _STEP_KEY in entry or _is_saved_apart(entry)
    is_same_kind = state_keys(rule) == state_keys(rows.table.optimizer)
    if planes or not (rows.has_own_optimizer or (is_there and is_same_kind)):
        rows.redefine(sends, optimizer=rule, steps=steps)
    if planes and sends:
        _upload(rows, planes)
    claim(rows, optimizer, steps)


def claim(rows: TableRows, optimizer: torch.optim.Optimizer, steps: int) -> None:
    rows.state_number += 1
    rows.state_owner, rows.rule = weakref.ref(optimizer), None
    optimizer.state[rows.weight()] = {"step": steps, NUMBER_KEY: rows.state_number}


def _is_saved_apart(entry: Entry) -> bool:
    """Such an entry has empty tensors, and leaves the state to the worker's checkpoint."""
    return any(torch.is_tensor(each) and each.shape == (0,) for each in entry.values())


def _planes(rows: TableRows, entry: Entry, rule: Optimizer) -> list[torch.Tensor]:
    """The entry's state, unless it has none or is a new Adagrad's."""
    planes = [entry.get(key) for key in state_keys(rule)]
    if not all(map(torch.is_tensor, planes)) or _is_saved_apart(entry):
        return []
    is_new = "step" in entry and int(entry["step"]) == 0
    was_owned = rows.has_own_optimizer and rows.state_owner() is not None and rows.fits()
    return [] if is_new and not was_owned else planes


def _upload(rows: TableRows, planes: list[torch.Tensor]) -> None:
    planes = [each.to_dense() for each in planes]
    for ids in torch.arange(rows.height, device="cpu").split(rows.piece()):
        stored = rows.read_stored(ids)[0]
        state = torch.cat([each[ids].to("cpu", torch.float32) for each in planes], dim=1)
        differs = (stored[:, rows.dim :] != state).any(dim=1)
        stored[:, rows.dim :] = state
        if differs.any():
            changed = borrow(ids[differs]), borrow(stored[differs])
            rows.call(core.assign_stored, rows.table._core, *changed)


def fill_state_dict(optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
    """An optimizer's hook, which replaces the stubs in its state_dict."""
    for group, packed in zip(optimizer.param_groups, state_dict["param_groups"], strict=True):
        for weight, number in zip(group["params"], packed["params"], strict=True):
            if type(weight) is TableWeight and number in state_dict["state"]:
                entry = export_entry(weight.source, optimizer, state_dict["state"][number])
                state_dict["state"][number] = entry
                if not entry:
                    del state_dict["state"][number]
