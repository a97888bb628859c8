"""TorchRec's EmbeddingBagCollection with all its tables in one call."""

import functools
import sys
import weakref
from typing import Any

import torch

from gradsum._native import core
from gradsum.torch import _lookups
from gradsum.torch._habits import note_lookup
from gradsum.torch._rows import is_reachable
from gradsum.torch._weight import TableWeight

_MODULE = "torchrec.modules.embedding_modules"
# For each collection: its tables, the batch's keys, and what the compiled module needs for those.
_plans: weakref.WeakKeyDictionary[torch.nn.Module, tuple[list[Any], list[str], core.BagTables]] = (
    weakref.WeakKeyDictionary()
)


def is_collection(module: torch.nn.Module) -> bool:
    """Whether it is one, with TorchRec's own forward pass. TorchRec is never imported here."""
    plain = getattr(sys.modules.get(_MODULE), "EmbeddingBagCollection", None)
    return plain is not None and isinstance(module, plain) and type(module).forward is plain.forward


@functools.cache
def joint_class(plain: type) -> type:
    """The subclass of a collection's class that pulls its tables together."""

    def forward(self: Any, features: Any) -> Any:
        result = _pool_together(self, features)
        return plain.forward(self, features) if result is None else result  # type: ignore[attr-defined]

    def reduce(self: Any, protocol: int) -> Any:
        """A copy has ordinary parameters, and so the ordinary class."""
        return plain.__new__, (plain,), self.__getstate__()

    members = {"forward": forward, "__reduce_ex__": reduce, "_plain_class": plain}
    return type(plain.__name__, (plain,), members)


def plain_class(kind: type) -> type:
    plain: type = vars(kind).get("_plain_class", kind)
    return plain


def is_joint(module: torch.nn.Module) -> bool:
    return "_plain_class" in vars(type(module)) and hasattr(module, "embedding_bags")


def prefetch(collection: Any, features: Any) -> None:
    """For a later forward pass, in which each table pulls the ids of its features in a row."""
    if not isinstance(features, sys.modules[_MODULE].KeyedJaggedTensor):
        return
    ids = dict(
        zip(features.keys(), features.values().split(features.length_per_key()), strict=True)
    )
    bags = collection.embedding_bags.values()
    for bag, names in zip(bags, collection._feature_names, strict=True):
        weight = bag._parameters.get("weight")
        if type(weight) is TableWeight and all(name in ids for name in names):
            own = ids[names[0]] if len(names) == 1 else torch.cat([ids[name] for name in names])
            _lookups.prefetch_rows(weight, own)


def _is_special(bag: Any) -> bool:
    """Whether it has been given hooks or settings since TorchRec made it."""
    has_hooks = bag._forward_hooks or bag._forward_pre_hooks
    has_hooks = has_hooks or bag._backward_hooks or bag._backward_pre_hooks
    has_settings = bag.padding_idx is not None or bag.max_norm is not None
    return bool(has_hooks or has_settings or bag.scale_grad_by_freq or bag.mode == "max")


@torch._disable_dynamo
def _pool_together(collection: Any, features: Any) -> Any:
    """None if the batch or a table needs TorchRec's own loop over the bags."""
    torchrec = sys.modules[_MODULE]
    bags = list(collection.embedding_bags.values())
    weights = [each._parameters.get("weight") for each in bags]
    if not isinstance(features, torchrec.KeyedJaggedTensor) or set(map(type, weights)) != {
        TableWeight
    }:
        return None
    if features.variable_stride_per_key() or features.inverse_indices_or_none() is not None:
        return None
    if any(map(_is_special, bags)):
        return None
    ids, keys = features.values(), features.keys()
    factors = features.weights() if collection.is_weighted() else None
    if factors is not None and (factors.requires_grad or any(each.mode != "sum" for each in bags)):
        return None

    tables = [(id(weight), bag.mode) for weight, bag in zip(weights, bags, strict=True)]
    planned_tables, planned_keys, plan = _plans.get(collection, ([], [], None))
    if plan is None or planned_keys != keys or planned_tables != tables:
        places = {key: place for place, key in enumerate(keys)}
        described = [
            (weight.source.table._core, [places[name] for name in names], bag.mode == "mean", None)
            for bag, weight, names in zip(bags, weights, collection._feature_names, strict=True)
        ]
        plan = core.BagTables(described)
        _plans[collection] = (tables, list(keys), plan)
    note_lookup(prefetch, collection, features)
    place = ids.device if is_reachable(ids) else "cpu"
    batch = _lookups.Bags(
        ids.to(place),
        features.offsets().to(place),
        None if factors is None else factors.to(place),
        len(keys),
        features.stride(),
        () if ids.is_cpu else features.offset_per_key(),
    )
    values = _lookups.pool_all(plan, weights, batch, sum(collection._lengths_per_embedding))
    return torchrec.KeyedTensor(
        keys=collection._embedding_names,
        values=values.to(ids.device),
        length_per_key=collection._lengths_per_embedding,
    )
