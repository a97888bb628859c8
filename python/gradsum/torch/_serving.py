"""A reader's table as a parameter, for inference."""

import sys
from collections.abc import Hashable
from typing import Any

import torch
from torch.nn import functional

from gradsum import RefusedError, TableReader
from gradsum.torch._lookups import max_norm_refusal, padding_id
from gradsum.torch._rows import as_in_stamp, name_checksum
from gradsum.torch._source import Function, Keywords, RowSource
from gradsum.torch._state import stamp_in
from gradsum.torch._virtual import VirtualTensor, make_virtual


class ReaderRows(RowSource):
    """The row `blank_row` reads as zeros unless it is stored."""

    def __init__(
        self, table: TableReader, whole_bytes_max: int, blank_row: int | None = None
    ) -> None:
        self.table, self.blank_row = table, blank_row
        self.title = f"table {table.name!r}"
        self.height, self.dim, self.whole_bytes_max = table.rows, table.dim, whole_bytes_max

    def read(self, ids: torch.Tensor) -> torch.Tensor:
        rows: torch.Tensor = self.table.pull(ids)
        if self.blank_row is not None:
            rows[ids == self.blank_row] = self.table.pull_stored(torch.tensor(self.blank_row))
        return rows

    def write(self, ids: torch.Tensor, rows: torch.Tensor) -> None:
        raise RefusedError(f"{self.title} is a reader's, and cannot be changed")

    def edition(self) -> Hashable:
        return object() if self.table.is_live else 0


class ReaderWeight(VirtualTensor):
    """It gets no gradient. For bags it pulls the distinct rows, which PyTorch pools."""

    source: ReaderRows

    @classmethod
    def __torch_function__(
        cls, func: Function, types: Any, args: tuple[Any, ...] = (), kwargs: Keywords | None = None
    ) -> Any:
        if func in (functional.embedding, functional.embedding_bag):
            return _look_up(func, *args, **kwargs or {})
        return super().__torch_function__(func, types, args, kwargs)

    def operate(self, name: str, func: Function, args: tuple[Any, ...], kwargs: Keywords) -> Any:
        if name == "copy_" and args[0] is args[1]:
            return self
        return super().operate(name, func, args, kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return make_reader_weight(self.source, self)


@torch._disable_dynamo
def _look_up(
    func: Function, ids: torch.Tensor, weight: ReaderWeight, **options: Any
) -> torch.Tensor:
    """`func` is torch.nn.functional's embedding or embedding_bag, with its other arguments."""
    rows = weight.source
    if options.get("max_norm") is not None:
        raise max_norm_refusal(rows.title)
    if torch._C._is_tracing():
        raise RefusedError(f"torch.jit.trace would freeze the rows that {rows.title} gave")
    padding = padding_id(rows, options.pop("padding_idx", None))
    if func is functional.embedding:
        return rows.read(ids.cpu()).to(ids.device, weight.dtype)
    distinct, places = ids.unique(return_inverse=True)
    if padding is not None:
        padding = next(iter((distinct == padding).nonzero()[:, 0].tolist()), None)
    small = rows.read(distinct.cpu()).to(ids.device, weight.dtype)
    return func(places, small, padding_idx=padding, **options)


def make_reader_weight(rows: ReaderRows, like: torch.Tensor) -> ReaderWeight:
    """It has the dtype and the device of `like`."""
    shape = (rows.height or 0, rows.dim)
    weight: ReaderWeight = make_virtual(ReaderWeight, rows, shape, like.dtype, like.device)
    weight._is_param = True
    return weight


def add_reader_hooks(module: torch.nn.Module) -> None:
    module._register_state_dict_hook(_leave_rows_out)
    module._register_load_state_dict_pre_hook(_check_rows, with_module=True)


def _weights_of(module: torch.nn.Module) -> list[tuple[str, ReaderWeight]]:
    return [(name, each) for name, each in module._parameters.items() if type(each) is ReaderWeight]


def _leave_rows_out(module: torch.nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
    for name, _weight in _weights_of(module):
        state.pop(prefix + name, None)


def _check_rows(module: torch.nn.Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    """The dense part must belong with the reader's rows. PyTorch then copies each table onto
    itself."""
    for name, weight in _weights_of(module):
        table, saved = weight.source.table, state.get(prefix + name)
        if saved is not None and saved is not weight and (cause := _misfit(saved, weight)):
            sentence = (
                f"the state_dict belongs with {cause}, and the reader has {weight.source.title} "
                f"at step {table.step}"
            )
            # No state_dict can keep up with rows that move on.
            if not table.is_live or cause == "another table":
                raise RefusedError(f"{sentence}. Open the checkpoint that was saved with it")
            print(f"gradsum: {sentence}. The model takes the reader's rows", file=sys.stderr)
        state[prefix + name] = weight


def _misfit(saved: torch.Tensor, weight: ReaderWeight) -> str | None:
    """What a state_dict's entry belongs with, unless that is the reader's table."""
    table = weight.source.table
    if not (stamp := stamp_in(saved)):
        return None if _has_rows_of(saved, weight) else "other rows"
    if stamp.table != name_checksum(table.name):
        return "another table"
    reader = table._origin.handle
    if stamp.step != reader.refresh():
        return f"step {stamp.step}"
    runs = as_in_stamp(reader.runs())
    return "another run" if stamp.run and runs and stamp.run not in runs else None


def _has_rows_of(saved: torch.Tensor, weight: ReaderWeight) -> bool:
    if saved.shape != weight.shape:
        return False
    table = weight.source.table
    # A state_dict has the rows as they are stored, and a pull as they come over the wire.
    wire = getattr(torch, table.wire)
    for ids in torch.arange(len(saved), device="cpu").split(weight.source.piece()):
        rows = table.pull_stored(ids)
        differs = (rows.to(saved.dtype).to(wire) != saved[ids].cpu().to(wire)).any(dim=1)
        # One that is not stored may have been erased since.
        if rows[differs].any():
            return False
    return True
