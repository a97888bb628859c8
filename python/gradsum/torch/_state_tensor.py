"""A part of a table's optimizer state, as the tensor that PyTorch's optimizer would have."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch

from gradsum import RefusedError
from gradsum.torch._rows import TableRows
from gradsum.torch._rules import state_keys
from gradsum.torch._source import Function, Keywords, Loan, RowSource
from gradsum.torch._virtual import VirtualTensor, make_virtual


class _Plane(RowSource):
    def __init__(self, rows: TableRows, key: str) -> None:
        self._rows, self._key, self._number = rows, key, rows.state_number
        self.title = f"the optimizer's {key!r} for {rows.title}"
        self.height, self.dim, self.whole_bytes_max = rows.height, rows.dim, rows.whole_bytes_max

    def read(self, ids: torch.Tensor) -> torch.Tensor:
        columns = self._columns()
        return self._rows.read_stored(ids)[0][:, columns].contiguous()

    def write(self, ids: torch.Tensor, rows: torch.Tensor) -> None:
        table, columns = self._rows, self._columns()
        with table.writing() as is_writer:
            pieces = zip(ids.split(table.piece()), rows.split(table.piece()), strict=True)
            for some, new in pieces if is_writer else ():
                table.assign_state(some, columns.start, new)

    def edition(self) -> Hashable:
        return self._rows.edition()

    def note_array(self, loan: Loan, array: np.ndarray) -> None:
        self._rows.note_array(loan, array)

    def note_loan(self, loan: Loan) -> None:
        self._rows.note_loan(loan)

    def _columns(self) -> slice:
        self._rows.prepare()
        keys = state_keys(self._rows.table.optimizer)
        if self._number != self._rows.state_number or self._key not in keys:
            raise RefusedError(f"{self.title} has been replaced; take it from the optimizer again")
        first = self.dim * (1 + keys.index(self._key))
        return slice(first, first + self.dim)


class StateTensor(VirtualTensor):
    def operate(self, name: str, func: Function, args: tuple[Any, ...], kwargs: Keywords) -> Any:
        if name == "to" and args[0] is self and not self.source.fits():
            # Trainers move an optimizer's state along with its model.
            return self.alias(func(self._empty(0), *args[1:], **kwargs))
        return super().operate(name, func, args, kwargs)


def make_state_tensor(rows: TableRows, key: str) -> StateTensor:
    device = rows.weight().device
    made: StateTensor = make_virtual(
        StateTensor, _Plane(rows, key), rows.shape, torch.float32, device
    )
    return made
