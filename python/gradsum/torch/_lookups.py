"""torch.nn.functional's embedding and embedding_bag on a table, and their backward passes."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from gradsum import RefusedError
from gradsum._arrays import ABSENT, room_for_rows
from gradsum._native import core
from gradsum.torch._gradient import TableGradient, held_by, make_gradient
from gradsum.torch._habits import note_lookup
from gradsum.torch._rows import TableRows, adopt, borrow, is_reachable
from gradsum.torch._source import RowSource, as_plain_tensor, set_grad

_ID_DTYPES = (torch.int64, torch.int32)
# The pull of fewer ids is all round trip, which a prefetch does not save.
PREFETCHED_IDS_MIN = 1024
# Backward passes may run in several threads.
_adding = threading.Lock()


class Bags(NamedTuple):
    """The ids of one or more features, each of which has so many `bags`."""

    ids: torch.Tensor
    offsets: torch.Tensor | None
    factors: torch.Tensor | None
    features: int
    bags: int
    #: Where each feature's ids start and the last one's end, if several have offsets on a GPU.
    feature_bounds: Sequence[int] = ()


def _deliver(
    weights: Sequence[Any], parts: Sequence[core.HeldGradient], wanted: Sequence[bool]
) -> list[TableGradient | None]:
    """What a backward pass returns for the tables' parameters.

    Autograd can only add virtual tensors by calling back into Python several times. So where it
    would do nothing else with a gradient, that is added here, and autograd gets none.
    """
    adds_to_all = torch.autograd._is_checkpoint_valid()
    results: list[TableGradient | None] = []
    with _adding, as_plain_tensor():
        for weight, part, is_wanted in zip(weights, parts, wanted, strict=True):
            results.append(None)
            if not is_wanted or not weight.requires_grad:
                continue
            if adds_to_all and weight.source.trainer.size > 1:
                weight.source.trainer.team.note_table(weight)
            if weight.source.is_hooked or not adds_to_all:
                results[-1] = make_gradient(weight, [part])
            elif held := held_by(weight):
                held.add([part])
            else:
                set_grad(weight, make_gradient(weight, [part]))
    return results


def _lend_gradient(gradient: torch.Tensor, rows: TableRows) -> core.Tensor:
    if gradient.requires_grad:
        raise RefusedError(
            f"the gradient of {rows.title} cannot be differentiated again; with create_graph, ask "
            "torch.autograd.grad only for other gradients"
        )
    return borrow(gradient)


def _room(ids: torch.Tensor, shape: tuple[int, ...]) -> tuple[torch.Tensor | None, core.Tensor]:
    """For a result on a GPU. One on the host comes from gradsum's own pool."""
    return (None, ABSENT) if ids.is_cpu else room_for_rows(shape, ids.device)


class _Embed(torch.autograd.Function):
    """The float32 result is on the device of `ids`, which is reachable."""

    @staticmethod
    def forward(ctx: Any, weight: Any, ids: torch.Tensor, padding: int | None) -> torch.Tensor:
        rows = weight.source
        ctx.weight = weight
        out, room = _room(ids, (*ids.shape, rows.dim))
        ctx.work, pulled = rows.call(core.embed, rows.table._core, borrow(ids), padding, room)
        return rows.blank(ids, adopt(pulled) if out is None else out)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, None, None]:
        rows = ctx.weight.source
        part = rows.call(ctx.work.backward, _lend_gradient(gradient, rows))
        return _deliver([ctx.weight], [part], [True])[0], None, None


class _Pool(torch.autograd.Function):
    """`weights` are the parameters of the tables."""

    @staticmethod
    def forward(ctx: Any, call: tuple[core.BagTables, Bags, int], *weights: Any) -> torch.Tensor:
        tables, (ids, offsets, factors, features, bags, feature_bounds), columns = call
        ctx.weights = weights
        out, room = _room(ids, (bags, columns))
        lent = [ABSENT if each is None else borrow(each.detach()) for each in (offsets, factors)]
        ctx.work, pooled = weights[0].source.call(
            core.pool, tables, borrow(ids), *lent, features, bags, feature_bounds, room
        )
        return adopt(pooled) if out is None else out

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        rows = ctx.weights[0].source
        parts = rows.call(ctx.work.backward, _lend_gradient(gradient, rows))
        return None, *_deliver(ctx.weights, parts, ctx.needs_input_grad[1:])


def _begin(weight: Any, ids: torch.Tensor, max_norm: float | None = None) -> TableRows:
    rows: TableRows = weight.source
    if ids.dtype not in _ID_DTYPES:
        raise RefusedError(f"{rows.title}: expected int32 or int64 ids, got {ids.dtype}")
    if max_norm is not None:
        raise max_norm_refusal(rows.title)
    if torch._C._is_tracing():
        raise RefusedError(
            f"torch.jit.trace would freeze the rows that {rows.title} gave for the example; trace "
            "gradsum.torch.to_plain(model)"
        )
    rows.prepare()
    return rows


def max_norm_refusal(title: str) -> RefusedError:
    return RefusedError(
        f"{title}: max_norm rewrites rows in the forward pass, which a table cannot do. Use "
        "torch.renorm on the result, or leave the module out with distribute's `modules`"
    )


def _as_weight(result: torch.Tensor, weight: Any, ids: torch.Tensor) -> torch.Tensor:
    """In the parameter's dtype, on the ids' device."""
    with as_plain_tensor():
        dtype = weight.dtype
    return result if dtype is torch.float32 and ids.is_cpu else result.to(ids.device, dtype)


def padding_id(rows: RowSource, padding_idx: int | None) -> int | None:
    """A negative index counts from the end, if the table has one."""
    return padding_idx % rows.height if padding_idx is not None and rows.height else padding_idx


def embed_on_host(weight: Any, ids: torch.Tensor, padding: int | None = None) -> torch.Tensor:
    weight.source.prepare()
    return _Embed.apply(weight, ids, padding)


def _distinct_rows(
    weight: Any, ids: torch.Tensor, padding: int | None
) -> tuple[torch.Tensor, torch.Tensor, int | None]:
    """A small ordinary table of the rows that `ids` name, with the ids and the padding for it."""
    note_lookup(_prefetch_distinct, weight, ids)
    if weight.source.table.min_count > 1:  # It has to see every occurrence, to count it.
        pulled, places = ids.flatten(), torch.arange(ids.numel(), device=ids.device).view(ids.shape)
    else:
        pulled, places = ids.unique(return_inverse=True)
    pulled = pulled.cpu()
    found = [] if padding is None else (pulled == padding).nonzero()[:1, 0].tolist()
    if found:
        places = places.masked_fill(ids == padding, found[0])
    small = _as_weight(_Embed.apply(weight, pulled, padding), weight, ids)
    return small, places, found[0] if found else None


def prefetch_rows(weight: Any, ids: Any) -> None:
    """For a later call of `embedding` with these ids."""
    if not torch.is_tensor(ids) or ids.numel() < PREFETCHED_IDS_MIN:
        return
    rows = weight.source
    if rows.table.device is None:
        is_of_use = ids.is_cpu  # The pull would not know ids on a GPU again.
    else:
        is_of_use = is_reachable(ids) and rows.call(core.spans_host, rows.table._core)
    if is_of_use:
        rows.call(rows.table._core.prefetch, borrow(ids))


def _prefetch_distinct(weight: Any, ids: Any) -> None:
    """The same for `_distinct_rows`."""
    if torch.is_tensor(ids):
        pulled = ids.flatten() if weight.source.table.min_count > 1 else ids.unique()
        prefetch_rows(weight, pulled.cpu())


def _prefetch_bags(weight: Any, ids: Any, padding: int | None) -> None:
    """The same for `embedding_bag`, which pulls a flat list without the padding."""
    if torch.is_tensor(ids):
        is_whole = padding is None or weight.source.table.device
        prefetch_rows(weight, ids.flatten() if is_whole else ids[ids != padding])


def embedding(
    input: torch.Tensor,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> torch.Tensor:
    padding = padding_id(_begin(weight, input, max_norm), padding_idx)
    if is_reachable(input) and not scale_grad_by_freq:
        note_lookup(prefetch_rows, weight, input)
        return _as_weight(_Embed.apply(weight, input, padding), weight, input)
    small, places, padding = _distinct_rows(weight, input, padding)
    return functional.embedding(places, small, padding, scale_grad_by_freq=scale_grad_by_freq)


def embedding_bag(
    input: torch.Tensor,
    weight: Any,
    offsets: torch.Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: torch.Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> torch.Tensor:
    rows = _begin(weight, input, max_norm)
    padding = padding_id(rows, padding_idx)
    bags = _count_bags(input, offsets, include_last_offset)
    has_kernel = mode == "sum" or (mode == "mean" and per_sample_weights is None)
    if (
        bags > 0
        and has_kernel
        and not scale_grad_by_freq
        and suits_kernels(input, per_sample_weights)
    ):
        note_lookup(_prefetch_bags, weight, input, padding)
        key = (mode == "mean", padding)
        if key not in rows.bag_tables:
            rows.bag_tables[key] = core.BagTables([(rows.table._core, [0], *key)])
        call = rows.bag_tables[key], Bags(input, offsets, per_sample_weights, 1, bags), rows.dim
        return _as_weight(_Pool.apply(call, weight), weight, input)
    # PyTorch pools the rest, or says what is wrong with it.
    small, places, padding = _distinct_rows(weight, input, padding)
    return functional.embedding_bag(
        places,
        small,
        offsets,
        scale_grad_by_freq=scale_grad_by_freq,
        mode=mode,
        per_sample_weights=per_sample_weights,
        include_last_offset=include_last_offset,
        padding_idx=padding,
    )


def _count_bags(ids: torch.Tensor, offsets: torch.Tensor | None, include_last_offset: bool) -> int:
    """0 if the arguments do not go together."""
    if offsets is None:
        return int(ids.shape[0]) if ids.ndim == 2 and not ids.is_nested else 0
    fits = ids.ndim == offsets.ndim == 1 and offsets.dtype in _ID_DTYPES
    fits = fits and offsets.device == ids.device
    return int(offsets.shape[0]) - include_last_offset if fits else 0


def suits_kernels(ids: torch.Tensor, factors: torch.Tensor | None) -> bool:
    """Whether gradsum's kernels can pool them. They give the factors no gradient."""
    if factors is None:
        return is_reachable(ids)
    learns = factors.requires_grad and torch.is_grad_enabled()
    fits = factors.device == ids.device and factors.shape == ids.shape
    return bool(is_reachable(ids) and fits and not learns)


def pool_all(
    tables: core.BagTables, weights: Sequence[Any], bags: Bags, columns: int
) -> torch.Tensor:
    """The bags of all `tables`, side by side in so many `columns`, from one pull."""
    _begin(weights[0], bags.ids)
    for weight in weights:
        weight.source.prepare()
    return _Pool.apply((tables, bags, columns), *weights)
