"""Modules whose weights are a table's rows."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from gradsum import IndexedSlices, RefusedError, Table, _checks, deduplicate_with_inverse
from gradsum._arrays import as_ids, signed


class _Pull(torch.autograd.Function):
    """A pull whose backward pass is the push. Ids equal to `padding` give zeros and get nothing."""

    @staticmethod
    def forward(
        ctx: Any, anchor: torch.Tensor, table: Table, ids: torch.Tensor, padding: int | None
    ) -> torch.Tensor:
        ctx.table = table
        ctx.kept = None if padding is None else ids != padding
        ctx.lookup = table.lookup(ids if padding is None else ids[ctx.kept])
        rows: torch.Tensor = table.pull(ctx.lookup).to(anchor.dtype)
        if padding is None:
            return rows
        padded = rows.new_zeros((*ids.shape, table.dim))
        padded[ctx.kept] = rows
        return padded

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, None, None, None]:
        ctx.table.push(ctx.lookup, gradient if ctx.kept is None else gradient[ctx.kept])
        return None, None, None, None


class _TableModule(torch.nn.Module):
    def __init__(self, table: Table, padding_idx: int | None) -> None:
        super().__init__()
        name = type(self).__name__
        if not isinstance(table, Table):
            raise _checks.refusal(name, "a table from Worker.table", table)
        self.table = table
        self.num_embeddings, self.embedding_dim = table.rows, table.dim
        if padding_idx is not None:
            height = table.rows or 2**63
            padding_idx = _checks.integer(padding_idx, name, "padding_idx", -height, height - 1)
            padding_idx = padding_idx % height if table.rows else padding_idx
        self.padding_idx = padding_idx
        # An empty parameter stands for the table: autograd, requires_grad_(), to(dtype) and an
        # optimizer's parameter groups all reach the table through it.
        self.anchor = torch.nn.Parameter(torch.empty(0))
        self._mark_anchor()

    def _mark_anchor(self) -> None:
        """Again after a conversion, a copy or a load, each of which may replace the parameter."""
        vars(self.anchor)["gradsum_table"] = self.table

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        super()._apply(*args, **kwargs)
        self._mark_anchor()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._mark_anchor()

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._mark_anchor()

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, rows={self.table.rows}, dim={self.table.dim}"

    def _ids(self, given: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(signed(as_ids(given, type(self).__name__))).long()

    def _pull(self, ids: torch.Tensor) -> torch.Tensor:
        rows: torch.Tensor = _Pull.apply(self.anchor, self.table, ids, self.padding_idx)
        return rows


class Embedding(_TableModule):
    """torch.nn.Embedding on a table. The forward pass pulls, and the backward pass pushes.

    Rows arrive on the ids' device. The id `padding_idx` gives zeros and is never updated.
    """

    def __init__(self, table: Table, padding_idx: int | None = None) -> None:
        super().__init__(table, padding_idx)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """A row for each id: the ids' shape followed by the table's `dim`."""
        return self._pull(self._ids(input))


class EmbeddingBag(_TableModule):
    """torch.nn.EmbeddingBag on a table, with its arguments. Each distinct row is pulled once."""

    def __init__(
        self,
        table: Table,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__(table, padding_idx)
        if mode not in ("sum", "mean", "max"):
            raise RefusedError(f"EmbeddingBag: expected mode 'sum', 'mean' or 'max', got {mode!r}")
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """A row for each bag: a row of two-dimensional `input`, or a stretch from an offset."""
        ids = self._ids(input)
        if self.table.min_count > 1:
            # The table has to see every occurrence, to count it.
            pulled, places = ids.flatten(), torch.arange(ids.numel(), device=ids.device)
        else:
            no_values = torch.empty((*ids.shape, 0), device=ids.device)
            distinct, places = deduplicate_with_inverse(IndexedSlices(ids, no_values))
            pulled = distinct.ids
        places = places.reshape(ids.shape)
        padding = []
        if self.padding_idx is not None:
            padding = (pulled == self.padding_idx).nonzero().flatten()[:1].tolist()
        if padding:
            places = places.masked_fill(ids == self.padding_idx, padding[0])
        return torch.nn.functional.embedding_bag(
            places,
            self._pull(pulled),
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding[0] if padding else None,
        )
