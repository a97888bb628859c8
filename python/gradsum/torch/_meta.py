"""Gives values to a model that was built on the meta device."""

from collections.abc import Callable, Container
from typing import Any

import torch

from gradsum import RefusedError
from gradsum.torch._trainer import Trainer
from gradsum.torch._weight import TableWeight

_STOCK_RESETS = (torch.nn.Embedding.reset_parameters, torch.nn.EmbeddingBag.reset_parameters)


def require_initialisers(model: torch.nn.Module, tables: Container[int]) -> None:
    """Refuses a tensor that would stay on the meta device, where PyTorch computes garbage."""
    covered = {id(each) for module in model.modules() if _reset_of(module) for each in _own(module)}
    for name, each in (*model.named_parameters(), *model.named_buffers()):
        if each.is_meta and id(each) not in covered and id(each) not in tables:
            raise _refusal(name)


def materialise(model: torch.nn.Module, tables: list[TableWeight], trainer: Trainer) -> None:
    """`tables` are those that their modules are to initialise."""
    wanting = set(map(id, tables))
    made: set[int] = set()
    # Inner modules first, as their constructors ran.
    for module in reversed(list(model.modules())):
        if hasattr(module, "_plain_class"):
            _initialise_collection(module, wanting)
        if (reset := _reset_of(module)) is None:
            continue
        is_embedding = isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag)
        initialises = is_embedding and id(module.weight) in wanting
        initialises = initialises and type(module).reset_parameters not in _STOCK_RESETS
        unmade = [each for each in _own(module) if each.is_meta]
        if not unmade and not initialises:
            continue
        made.update(map(id, unmade))
        for each in unmade:
            # A NaN that is still there afterwards shows what `reset` has not set.
            real = torch.full_like(each, torch.nan if each.is_floating_point() else 0, device="cpu")
            is_parameter = isinstance(each, torch.nn.Parameter)
            torch.utils.swap_tensors(
                each, torch.nn.Parameter(real, each.requires_grad) if is_parameter else real
            )
        # A tied table keeps its own values, so the module initialises a stand-in.
        kept = {n: p for n, p in module._parameters.items() if type(p) is TableWeight}
        kept = {} if initialises else kept
        module._parameters.update((n, torch.empty(p.shape, device="meta")) for n, p in kept.items())
        reset()
        module._parameters.update(kept)
    for name, each in (*model.named_parameters(), *model.named_buffers()):
        if id(each) in made and each.isnan().any():
            raise _refusal(name)
    if made:
        trainer.notice(
            "the model was on the meta device, so its layers start from their default values; "
            "repeat any initialisation of your own now"
        )


def _refusal(name: str) -> RefusedError:
    return RefusedError(
        f"distribute: {name} is on the meta device, and no reset_parameters of its module gives "
        "it values. Build only the embeddings there, or give it values first"
    )


def _reset_of(module: torch.nn.Module) -> Callable[[], object] | None:
    return getattr(module, "reset_parameters", getattr(module, "_reset_parameters", None))


def _own(module: torch.nn.Module) -> list[torch.Tensor]:
    return [*module.parameters(recurse=False), *module.buffers(recurse=False)]


def _initialise_collection(collection: Any, wanting: Container[int]) -> None:
    """TorchRec has an initialiser for each table, which it skips on the meta device."""
    if torch.device(collection.device).type != "meta":
        return
    collection._device = torch.device("cpu")
    for config in collection.embedding_bag_configs():
        weight = collection.embedding_bags[config.name].weight
        if id(weight) in wanting:
            config.init_fn(weight)
