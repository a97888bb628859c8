"""A table's place in its module's state_dict, and the way back to an ordinary module."""

import copy
from typing import Any

import torch

from gradsum import Table, TableReader, _checks
from gradsum.torch._collection import plain_class
from gradsum.torch._rows import Stamp
from gradsum.torch._source import LentTensor, Loan
from gradsum.torch._virtual import VirtualTensor
from gradsum.torch._weight import TableWeight

# In place of rows that are too many for a state_dict: this number, and the table's stamp.
_MARK = int.from_bytes(b"gradsum", "big")


def add_state_hooks(module: torch.nn.Module) -> None:
    if _save_rows not in module._state_dict_hooks.values():
        module._register_state_dict_hook(_save_rows)
        module._register_load_state_dict_pre_hook(_load_rows, with_module=True)


def stamp_in(saved: torch.Tensor) -> Stamp | None:
    """None if a state_dict's entry is no stamp."""
    is_stamp = saved.dtype == torch.int64 and saved.shape in ((4,), (5,)) and saved[0] == _MARK
    return Stamp(*saved[1:].tolist()) if is_stamp else None


def _tables_of(module: torch.nn.Module) -> list[tuple[str, TableWeight]]:
    return [(name, each) for name, each in module._parameters.items() if type(each) is TableWeight]


def _is_all_of(value: object, weight: TableWeight) -> bool:
    is_lent = isinstance(value, LentTensor) and value.loan.source is weight.source
    return is_lent and getattr(value, "shape", None) == weight.shape


def _save_rows(module: torch.nn.Module, state: dict[str, Any], prefix: str, metadata: Any) -> None:
    for name, weight in _tables_of(module):
        rows, key = weight.source, prefix + name
        if state.get(key) is weight or key not in state:  # With keep_vars it is the parameter.
            continue
        rows.prepare()
        with torch.inference_mode(False):
            if rows.is_in_state_dict():
                tied = (each for each in state.values() if _is_all_of(each, weight))
                state[key] = next((each.detach() for each in tied), None)
                if state[key] is None:
                    ids = rows.all_ids("state_dict")
                    is_converted = not weight.is_cpu or weight.dtype is not torch.float32
                    state[key] = Loan(rows, ids, read := rows.read(ids), is_converted).lend(read)
            else:
                state[key] = torch.tensor([_MARK, *rows.stamp()], device="cpu")


def _load_rows(
    module: torch.nn.Module,
    state: dict[str, Any],
    prefix: str,
    metadata: Any,
    strict: bool,
    missing: list[str],
    unexpected: list[str],
    errors: list[str],
) -> None:
    """Loads the tables, and leaves PyTorch each parameter to copy onto itself."""
    for name, weight in _tables_of(module):
        rows, key = weight.source, prefix + name
        # A state_dict with this empty entry leaves the rows to the worker's checkpoint.
        if rows.is_given and state.pop(prefix + "anchor", None) is not None:
            state.setdefault(key, weight)
        saved: Any = state.get(key)
        if not torch.is_tensor(saved) or saved is weight:
            continue
        if stamp := stamp_in(saved):
            rows.wanted_stamp = stamp
        elif saved.shape == weight.shape and rows.height is not None:
            saved = saved.snapshot("load_state_dict") if isinstance(saved, VirtualTensor) else saved
            if metadata.get("assign_to_params_buffers"):
                saved = saved.clone()
                weight._release_views()
            rows.write(torch.arange(rows.height, device="cpu"), saved.detach(), exactly=True)
        else:
            continue
        state[key] = weight


def table_of(module: torch.nn.Module) -> Table | TableReader:
    """The table behind an embedding, to scan it or to erase from it."""
    weight = getattr(module, "weight", None)
    if not isinstance(weight, VirtualTensor):
        raise _checks.refusal("table_of", "an embedding on a table", module)
    table: Table | TableReader = weight.source.table
    return table


def to_plain(model: torch.nn.Module) -> torch.nn.Module:
    """A copy of `model` with ordinary parameters in place of tables, which needs no gradsum.

    It reads all rows, whatever their size, and any one worker may call it. A table that takes any
    id cannot be made ordinary.
    """
    if not isinstance(model, torch.nn.Module):
        raise _checks.refusal("to_plain", "a PyTorch module", model)
    copies: dict[int, Any] = {}
    for weight in model.parameters():
        if not isinstance(weight, VirtualTensor):
            continue
        rows = weight.source
        if rows.height is None:
            rows.all_ids("to_plain")
        whole = torch.empty(weight.shape, dtype=weight.dtype, device=weight.device)
        for ids in torch.arange(rows.height, device="cpu").split(rows.piece()):
            whole[ids] = rows.read(ids).to(whole)
        copies[id(weight)] = torch.nn.Parameter(whole, weight.requires_grad)
    plain = copy.deepcopy(model, copies)
    for module in plain.modules():
        if hasattr(module, "_become_plain"):
            module._become_plain()
        module.__class__ = plain_class(type(module))
        for hooks in (module._state_dict_hooks, module._load_state_dict_pre_hooks):
            for number, hook in list(hooks.items()):
                if getattr(getattr(hook, "hook", hook), "__module__", "").startswith(__package__):
                    del hooks[number]
    return plain
