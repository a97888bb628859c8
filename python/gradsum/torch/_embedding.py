"""Modules for a table that the user has declared."""

import torch
from torch.nn import functional

from gradsum import RefusedError, Table, TableReader, _checks
from gradsum._arrays import as_ids, signed
from gradsum.torch import _lookups
from gradsum.torch._rows import WHOLE_BYTES_MAX, TableRows, blank_row_of
from gradsum.torch._serving import ReaderRows, add_reader_hooks, make_reader_weight
from gradsum.torch._state import add_state_hooks
from gradsum.torch._trainer import Trainer
from gradsum.torch._weight import make_weight


class _TableModule(torch.nn.Module):
    def __init__(
        self, table: Table | TableReader, padding_idx: int | None, whole_bytes_max: int
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if not isinstance(table, Table | TableReader):
            raise _checks.refusal(name, "a table from Worker.table or a reader", table)
        self.table = table
        self.num_embeddings, self.embedding_dim = table.rows, table.dim
        if padding_idx is not None:
            height = table.rows or 2**63
            padding_idx = _checks.integer(padding_idx, name, "padding_idx", -height, height - 1)
            padding_idx = padding_idx % height if table.rows else padding_idx
        self.padding_idx = padding_idx
        limit = _checks.integer(whole_bytes_max, name, "whole_bytes_max")
        like = torch.empty(0, device="cpu")
        if isinstance(table, TableReader):
            self.weight: torch.Tensor = make_reader_weight(
                ReaderRows(table, limit, padding_idx), like
            )
            add_reader_hooks(self)
            return
        rows = TableRows(
            table,
            Trainer.of(table.worker),
            has_own_optimizer=True,
            whole_bytes_max=limit,
            is_given=True,
            blank_row=blank_row_of(table, padding_idx),
        )
        self.weight = make_weight(rows, like, requires_grad=True)
        add_state_hooks(self)

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, rows={self.table.rows}, dim={self.table.dim}"

    def _ids(self, given: torch.Tensor) -> torch.Tensor:
        if torch.is_tensor(given) and given.dtype is torch.int64:
            return given
        return torch.as_tensor(signed(as_ids(given, type(self).__name__))).long()

    def _become(self, kind: type) -> None:
        """For a copy whose weight is an ordinary parameter."""
        del self.table
        self.__class__ = kind
        self.max_norm, self.norm_type = None, 2.0
        self.scale_grad_by_freq = self.sparse = False


class Embedding(_TableModule):
    """torch.nn.Embedding on a table, which keeps the optimizer that it was declared with.

    Rows arrive on the ids' device. The row `padding_idx` is zeros unless it is assigned, and gets
    no gradient. `whole_bytes_max` is as for `distribute`.
    """

    def __init__(
        self,
        table: Table | TableReader,
        padding_idx: int | None = None,
        *,
        whole_bytes_max: int = WHOLE_BYTES_MAX,
    ) -> None:
        super().__init__(table, padding_idx, whole_bytes_max)

    @torch._disable_dynamo
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """A row for each id: the ids' shape followed by the table's `dim`."""
        lookups = functional if isinstance(self.table, TableReader) else _lookups
        return lookups.embedding(self._ids(input), self.weight, self.padding_idx)

    def _become_plain(self) -> None:
        self._become(torch.nn.Embedding)


class EmbeddingBag(_TableModule):
    """torch.nn.EmbeddingBag on a table, with its arguments. Each distinct row is pulled once."""

    def __init__(
        self,
        table: Table | TableReader,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        *,
        whole_bytes_max: int = WHOLE_BYTES_MAX,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise RefusedError(f"EmbeddingBag: expected mode 'sum', 'mean' or 'max', got {mode!r}")
        super().__init__(table, padding_idx, whole_bytes_max)
        self.mode = mode
        self.include_last_offset = include_last_offset

    @torch._disable_dynamo
    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """A row for each bag: a row of two-dimensional `input`, or a stretch from an offset."""
        lookups = functional if isinstance(self.table, TableReader) else _lookups
        return lookups.embedding_bag(
            self._ids(input),
            self.weight,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )

    def _become_plain(self) -> None:
        self._become(torch.nn.EmbeddingBag)
