"""Moves a table's optimizer state between the servers and a PyTorch optimizer's `state`.

While the servers have the state, the optimizer's entry for the table is a stub, which has the step
count and virtual tensors. Any other entry is a new optimizer's, or was loaded or edited, and
replaces the servers' state at the next step.
"""

import array
import weakref
from typing import Any

import torch

from gradsum import RefusedError
from gradsum._options import Optimizer
from gradsum.torch._rows import TableRows
from gradsum.torch._rules import kind_of, rule_of, state_keys
from gradsum.torch._source import Loan
from gradsum.torch._state_tensor import StateTensor, make_state_tensor
from gradsum.torch._weight import TableWeight

Entry = dict[str, Any]

# In an entry that is sent to another worker: it is a stub.
_STUB_KEY = "gradsum_stub"
# In place of state that is too large for a state_dict: the step and the table that it belongs to.
_STEP_KEY, _TABLE_KEY = "gradsum_step", "gradsum_table"
# SGD keeps it while its momentum is 0, and the servers then have no room for it.
_IDLE_KEY = "momentum_buffer"


def is_on_servers(rows: TableRows, optimizer: torch.optim.Optimizer, entry: Entry) -> bool:
    if rows.state_owner() is not optimizer or entry.get("step") is not rows.step_tensor:
        return False
    for key in rows.state_keys:
        if type(entry.get(key)) is not StateTensor:
            return False
    return rows.has_own_optimizer or rows.shown_steps[0] == rows.state_steps


def fetched(entry: Entry) -> Entry:
    """With ordinary tensors, which outlast the servers' state."""
    return {
        key: each.snapshot("changing the optimizer's state") if type(each) is StateTensor else each
        for key, each in entry.items()
    }


def across_momentum(rows: TableRows, entry: Entry) -> Entry:
    """What stays of a stub when its optimizer's momentum is turned on or off."""
    return {_IDLE_KEY: entry[_IDLE_KEY]} if _IDLE_KEY in entry and rows.fits() else {}


def entry_to_send(parameter: torch.Tensor, optimizer: torch.optim.Optimizer) -> Entry:
    """For a worker that has sat out."""
    entry: Entry = optimizer.state.get(parameter, {})
    if type(parameter) is TableWeight and is_on_servers(parameter.source, optimizer, entry):
        return _without_virtual(entry) | {_STUB_KEY: True}
    return fetched(entry)


def _without_virtual(entry: Entry) -> Entry:
    return {key: each for key, each in entry.items() if type(each) is not StateTensor}


def follow_entry(rows: TableRows, optimizer: torch.optim.Optimizer, entry: Entry) -> None:
    """Other workers have stepped the table, and have sent this entry."""
    weight = rows.weight()
    optimizer.state[weight] = entry
    if _STUB_KEY not in entry:
        return
    if not rows.has_own_optimizer:
        group = next(g for g in optimizer.param_groups if any(p is weight for p in g["params"]))
        rows.redefine(False, optimizer=rule_of(optimizer, group, 1, rows.title), steps=0)
    claim(rows, optimizer, int(entry["step"]), entry)


def export_entry(rows: TableRows, optimizer: torch.optim.Optimizer, entry: Entry) -> Entry:
    """A stub's full form, as PyTorch would have it."""
    if not is_on_servers(rows, optimizer, entry):
        return fetched(entry)
    rows.prepare()
    keys = state_keys(rows.table.optimizer)
    if not keys:
        return across_momentum(rows, _without_virtual(entry))
    has_rows = rows.is_in_state_dict()
    stored, steps = rows.read_stored(torch.arange(rows.height if has_rows else 0, device="cpu"))
    kind = kind_of(optimizer)
    full: Entry = {"step": steps if kind is torch.optim.SparseAdam else torch.tensor(float(steps))}
    if kind is torch.optim.SGD and not rows.has_own_optimizer:
        full = {}
    if not has_rows:
        return full | _stamp_of(rows)
    planes = stored[:, rows.dim :].chunk(len(keys), dim=1)
    return full | {key: plane.contiguous() for key, plane in zip(keys, planes, strict=True)}


def first_entry(rows: TableRows, optimizer: torch.optim.Optimizer, rule: Optimizer) -> Entry:
    """What a step with zero gradients leaves in a new optimizer."""
    keys = state_keys(rule)
    entry: Entry = {"step": torch.tensor(1.0)} if keys else {}
    if kind_of(optimizer) is torch.optim.SGD and not rows.has_own_optimizer:
        entry = {}
    if not rows.is_in_state_dict():
        return entry | _stamp_of(rows) if keys else {}
    if rows.has_own_optimizer:  # It has its state already.
        claim(rows, optimizer, 0, {})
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


def check_entry(
    rows: TableRows, optimizer: torch.optim.Optimizer, entry: Entry, rule: Optimizer
) -> None:
    """Raises RefusedError if the servers cannot take the entry."""
    if _STEP_KEY in entry:
        if entry[_STEP_KEY] is None:
            raise RefusedError(
                f"another optimizer has trained {rows.title} since this one did, and the servers "
                "keep the state of only one. Make a new optimizer"
            )
        # Writing to rows leaves their state as it is.
        step, table = int(entry[_STEP_KEY]), int(entry[_TABLE_KEY])
        rows.require(rows.stamp()._replace(step=step, table=table), "optimizer")
    for plane in _planes(rows, optimizer, entry, rule):
        if len(plane) != rows.height or plane.shape[-1] not in (1, rows.dim):
            raise RefusedError(
                f"the optimizer's state for {rows.title} has the shape {tuple(plane.shape)}, and "
                f"the table has {tuple(rows.shape)}"
            )


def install_entry(
    rows: TableRows, optimizer: torch.optim.Optimizer, entry: Entry, rule: Optimizer, sends: bool
) -> None:
    """Makes `entry` the servers' state. One worker `sends` it, while the others wait."""
    planes = _planes(rows, optimizer, entry, rule)
    steps = int(entry.get("step", 0))
    rows.settle_loans(of_state=True)
    is_there = _STEP_KEY in entry or _is_saved_apart(entry)
    is_same_kind = state_keys(rule) == state_keys(rows.table.optimizer)
    if planes or not (rows.has_own_optimizer or (is_there and is_same_kind)):
        rows.redefine(sends, optimizer=rule, steps=steps)
    if planes and sends:
        _upload(rows, planes)
    claim(rows, optimizer, steps, entry)


def claim(rows: TableRows, optimizer: torch.optim.Optimizer, steps: int, old: Entry) -> None:
    """Makes the stub that takes the place of the `old` entry."""
    rows.state_number += 1
    rows.state_owner, rows.rule = weakref.ref(optimizer), None
    rows.state_keys = () if rows.has_own_optimizer else state_keys(rows.table.optimizer)
    rows.shown_steps = array.array("d", [0])
    rows.step_tensor = torch.frombuffer(rows.shown_steps, dtype=torch.float64).view(())
    rows.count_steps(steps)
    stub = {} if rows.has_own_optimizer else across_momentum(rows, old)
    stub |= {key: make_state_tensor(rows, key) for key in rows.state_keys}
    stub["step"] = rows.step_tensor
    optimizer.state[rows.weight()] = stub


def _stamp_of(rows: TableRows) -> Entry:
    stamp = rows.stamp()
    return {_STEP_KEY: stamp.step, _TABLE_KEY: stamp.table}


def _is_saved_apart(entry: Entry) -> bool:
    """Such an entry has empty tensors, and leaves the state to the worker's checkpoint."""
    return any(torch.is_tensor(each) and each.shape == (0,) for each in entry.values())


def _planes(
    rows: TableRows, optimizer: torch.optim.Optimizer, entry: Entry, rule: Optimizer
) -> list[torch.Tensor]:
    """The entry's state, unless it has none or is a new Adagrad's."""
    planes = [entry.get(key) for key in state_keys(rule)]
    if not all(map(torch.is_tensor, planes)) or _is_saved_apart(entry):
        return []
    is_new = "step" in entry and int(entry["step"]) == 0
    owner = rows.state_owner()
    # Even a new entry is uploaded over state that has trained, or if it is a stub that was reset.
    was_owned = rows.fits() and (
        owner is not None if rows.has_own_optimizer else owner is optimizer
    )
    return [] if is_new and not was_owned else planes


def _upload(rows: TableRows, planes: list[torch.Tensor]) -> None:
    planes = [each.to_dense() for each in planes]
    for ids in torch.arange(rows.height, device="cpu").split(rows.piece()):
        state = torch.cat([each[ids].to("cpu", torch.float32) for each in planes], dim=1)
        rows.assign_state(ids, rows.dim, state)


def fill_state_dict(optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
    """An optimizer's hook, which replaces the stubs in its state_dict."""
    for group, packed in zip(optimizer.param_groups, state_dict["param_groups"], strict=True):
        for weight, number in zip(group["params"], packed["params"], strict=True):
            if type(weight) is TableWeight and number in state_dict["state"]:
                stub = state_dict["state"][number]
                entry = export_entry(weight.source, optimizer, stub)
                for key, each in entry.items():
                    if type(shown := stub.get(key)) is StateTensor:
                        ids = shown.source.all_ids("state_dict")
                        entry[key] = Loan(shown.source, ids, each, not shown.is_cpu).lend(each)
                state_dict["state"][number] = entry
                if not entry:
                    del state_dict["state"][number]
