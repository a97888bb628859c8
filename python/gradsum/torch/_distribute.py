"""Turns a model's embeddings into tables."""

import fnmatch
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import torch
from torch.nn.parallel import DistributedDataParallel

import gradsum as gs
from gradsum import Reader, RefusedError, Worker, _checks
from gradsum.torch._collection import is_collection, joint_class
from gradsum.torch._dense import digest
from gradsum.torch._family import ids_under_ddp
from gradsum.torch._gradient import held_by
from gradsum.torch._lookups import max_norm_refusal
from gradsum.torch._meta import materialise, require_initialisers
from gradsum.torch._placement import default_devices
from gradsum.torch._rows import WHOLE_BYTES_MAX, TableRows, blank_row_of
from gradsum.torch._serving import ReaderRows, add_reader_hooks, make_reader_weight
from gradsum.torch._source import as_plain_tensor
from gradsum.torch._state import add_state_hooks
from gradsum.torch._trainer import Trainer
from gradsum.torch._weight import TableWeight, bind, unbound_weight

Model = TypeVar("Model", bound=torch.nn.Module)
Choice = Callable[[str, torch.nn.Module], bool] | Iterable[str | torch.nn.Module] | str
Options = Mapping[str, Any]
#: By the id of each weight: its first name, its module and its table's options.
Plans = dict[int, tuple[str, torch.nn.Module, dict[str, Any]]]

_EMBEDDINGS = (torch.nn.Embedding, torch.nn.EmbeddingBag)
_TABLE_OPTIONS = (
    "name", "rows", "optimizer", "init", "seed", "min_count", "evict_after_steps", "cache_rows",
    "wire", "storage", "device", "device_bytes_max",
)  # fmt: skip


def distribute(
    model: Model,
    worker: Worker | Reader,
    *,
    modules: Choice | None = None,
    tables: Mapping[str, Options] | None = None,
    whole_bytes_max: int = WHOLE_BYTES_MAX,
    **options: Any,
) -> Model:
    """Collective. Makes a table of every Embedding and EmbeddingBag in `model`, and returns it.

    The modules stay, and each weight becomes a parameter whose rows are on the servers. It starts
    from the lowest rank's values, and trains by the rule of the optimizer that holds it. The
    workers' gradients are averaged, and their dense parameters stay equal.

    `modules` chooses some: modules, their names, patterns such as "users.*", or a function of a
    name and a module. `options` are keywords of Worker.table for all tables, and `tables` has more
    by a module's name or pattern. A state_dict, or an operation on a whole weight, brings a table
    into this process only if its float32 rows have at most `whole_bytes_max`.

    The tables of a model that is on a GPU stay there, unless the job or their options rule that
    out, or `device` says otherwise.

    With a Reader in place of the worker, the weights become its tables of those names, for
    inference. Of the options only `name` and `rows` matter then.
    """
    if not isinstance(model, torch.nn.Module):
        raise _checks.refusal("distribute", "a PyTorch module", model)
    if not isinstance(worker, Worker | Reader):
        raise _checks.refusal("distribute", "a Worker or a Reader", worker)
    limit = _checks.integer(whole_bytes_max, "distribute", "whole_bytes_max")
    chosen = _choose(model, modules)
    plans = _plan(chosen, options, tables or {})
    if isinstance(worker, Reader):
        _serve(model, worker, plans, limit)
        return model
    if isinstance(model, DistributedDataParallel) or ids_under_ddp() & set(plans):
        raise RefusedError(
            "distribute: call it before wrapping the model in DistributedDataParallel"
        )
    require_initialisers(model, plans.keys())

    trainer = Trainer.of(worker)
    trainer.before_collective()
    trainer.modules.update(model.modules())
    seed = torch.initial_seed() % 2**63
    if trainer.size > 1:
        seed = _agree(trainer, model, seed)
    was_meta = {id(each) for each in model.parameters() if each.is_meta}
    devices = default_devices(
        trainer, model, [(each.weight, own) for _, each, own in plans.values()]
    )
    for (name, module, own), device in zip(plans.values(), devices, strict=True):
        given = {"seed": seed, "device": device, **own}
        if str(given["device"] or "cpu") == "cpu" and "device_bytes_max" in options:
            del given["device_bytes_max"]  # A limit for all is for those that are on a GPU.
        _make_table(trainer, name, module, given, limit)
    for module in model.modules():
        if any(type(each) is TableWeight for each in module._parameters.values()):
            add_state_hooks(module)
        if is_collection(module):
            module.__class__ = joint_class(module.__class__)
    if was_meta:
        # Those whose rows neither the options nor a checkpoint have given.
        set_up = [
            module.weight
            for key, (_, module, own) in plans.items()
            if key in was_meta and "init" not in own and not module.weight.source.was_loaded
        ]
        materialise(model, set_up, trainer)
    trainer.team.form([model], list(model.parameters()), "mean", takes_newcomers=True)
    return model


def _choose(model: torch.nn.Module, choice: Choice | None) -> dict[str, torch.nn.Module]:
    """By name. A module that has several names comes under each."""
    named = dict(model.named_modules(remove_duplicate=False))
    found = {name: each for name, each in named.items() if isinstance(each, _EMBEDDINGS)}
    if choice is None:
        return found
    if callable(choice) and not isinstance(choice, torch.nn.Module):
        return {name: each for name, each in found.items() if choice(name, each)}
    is_one = isinstance(choice, str | torch.nn.Module)
    chosen: dict[str, torch.nn.Module] = {}
    for item in [choice] if is_one else _checks.items(choice, "distribute", "modules"):
        if isinstance(item, torch.nn.Module):
            inside = set(map(id, item.modules()))
            names = [name for name, each in found.items() if id(each) in inside]
        else:
            names = _matching(found, item)
        if not names:
            raise _unknown(item, found)
        chosen.update((name, found[name]) for name in names)
    return {name: each for name, each in found.items() if name in chosen}


def _matching(names: Iterable[str], pattern: object) -> list[str]:
    """A module's name stands for all that is inside it too."""
    patterns = (f"{pattern}", f"{pattern}.*")
    return [
        name
        for name in names
        if name == pattern or any(fnmatch.fnmatchcase(name, p) for p in patterns)
    ]


def _unknown(item: object, names: Iterable[str]) -> RefusedError:
    known = ", ".join(map(repr, itertools.islice(names, 8))) or "none"
    return RefusedError(f"distribute: {item!r} matches no embedding; the first are {known}")


def _plan(
    chosen: dict[str, torch.nn.Module], options: Options, tables: Mapping[str, Options]
) -> Plans:
    plans: Plans = {}
    for name, module in chosen.items():
        title = f"distribute: {name or type(module).__name__}"
        weight = module._parameters.get("weight")
        if type(weight) is TableWeight:
            continue
        if type(weight) is not torch.nn.Parameter or not weight.is_floating_point():
            raise RefusedError(
                f"{title} has no ordinary weight of floats, as after a parametrization; leave it "
                "out with `modules`"
            )
        if module.max_norm is not None:
            raise max_norm_refusal(title)
        plans.setdefault(id(weight), (name, module, dict(options)))
    for pattern, own in tables.items():
        if not (names := _matching(chosen, pattern)):
            raise _unknown(pattern, chosen)
        for name in names:
            if plan := plans.get(id(chosen[name].weight)):
                plan[2].update(own)
    for key in itertools.chain(options, *tables.values()):
        if key not in _TABLE_OPTIONS:
            raise _checks.refusal("distribute", f"options among {', '.join(_TABLE_OPTIONS)}", key)
    return plans


def _serve(model: torch.nn.Module, reader: Reader, plans: Plans, limit: int) -> None:
    """Puts the reader's tables in place of the planned weights, wherever the model has those."""
    for name, each in (*model.named_parameters(), *model.named_buffers()):
        if each.is_meta and id(each) not in plans:
            raise RefusedError(
                f"distribute: {name} is on the meta device; build only the embeddings there"
            )
    weights = {}
    for key, (path, module, own) in plans.items():
        old, name = module.weight, own.get("name", _table_name(path))
        try:
            table = reader.tables[name]
        except KeyError as error:
            raise RefusedError(f"distribute: {error.args[0]}") from None
        shape = own.get("rows", old.shape[0]), old.shape[1]
        if shape != (table.rows, table.dim):
            raise RefusedError(
                f"distribute: {name} has the shape {shape} in the model, and "
                f"{(table.rows, table.dim)} in the checkpoint; give the `rows` of its training"
            )
        like = torch.empty(0, dtype=old.dtype, device="cpu" if old.is_meta else old.device)
        rows = ReaderRows(table, limit, _evicted_padding(module, table))
        weights[key] = make_reader_weight(rows, like)
    for module in model.modules():
        own = {name: id(each) for name, each in module._parameters.items() if id(each) in weights}
        module._parameters.update((name, weights[key]) for name, key in own.items())
        if own:
            add_reader_hooks(module)


def _evicted_padding(module: torch.nn.Module, table: gs.Table | gs.TableReader) -> int | None:
    """Nothing pushes to the padding row, so eviction drops the zeros that are stored in it."""
    return None if table.evict_after_steps is None else module.padding_idx


def _table_name(path: str) -> str:
    return f"{path}.weight".lstrip(".")


def _agree(trainer: Trainer, model: torch.nn.Module, seed: int) -> int:
    """Raises on all workers unless their models have one form. Gives the lowest rank's seed."""
    lazy = torch.nn.parameter.is_lazy
    form = [(name, lazy(each) or each.shape, each.dtype) for name, each in model.named_parameters()]
    answers = trainer.team.exchange.gather([digest(form), seed])
    ranks = [rank for rank, each in enumerate(answers) if each[0]]
    for rank in ranks:
        if answers[rank][0] != answers[ranks[0]][0]:
            raise RefusedError(
                f"distribute: the models of workers {ranks[0]} and {rank} differ in the names, "
                "shapes or dtypes of their parameters, as when each counts the ids in its own data"
            )
    return answers[ranks[0]][1]


def _make_table(
    trainer: Trainer, path: str, module: torch.nn.Module, options: dict[str, Any], limit: int
) -> None:
    old = module.weight
    height, dim = old.shape
    takes_values = not old.is_meta and "init" not in options
    name = options.pop("name", _table_name(path))
    has_own_optimizer = "optimizer" in options
    options = {"rows": height, "init": gs.Zeros() if takes_values else gs.Normal(), **options}
    if takes_values:
        options["seed"] = options["seed"] if "storage" in options else 0
    # A second model with the same names gets tables of its own.
    names = itertools.chain([name], (f"{name}#{number}" for number in itertools.count(2)))
    claims = (
        trainer.worker._claim_table(each, dim, not has_own_optimizer, options) for each in names
    )
    table, was_loaded = next(filter(None, claims))
    rows = TableRows(table, trainer, has_own_optimizer=has_own_optimizer, whole_bytes_max=limit)
    rows.blank_row = blank_row_of(table, _evicted_padding(module, table))
    rows.was_loaded = rows.is_inherited = was_loaded
    if not was_loaded:
        _fill(rows, module, takes_values)

    gradient = old.grad
    like = torch.empty(0, dtype=old.dtype, device="cpu" if old.is_meta else old.device)
    new = unbound_weight(rows, like, old.requires_grad)
    new.__dict__ = {**vars(old), **vars(new)}
    trainer.team.replica.release(old)
    try:
        # So whatever refers to the parameter, such as a tied layer or an optimizer, has the table.
        torch.utils.swap_tensors(old, new)
    except RuntimeError as error:
        raise RefusedError(
            f"distribute: {name} is still in use, as by a view or by the result of an earlier "
            f"forward pass; drop those first. PyTorch says: {error}"
        ) from None
    bind(old)
    if table.device and new.is_cuda:
        # The old values' memory is then free for the next table.
        del new
        torch.cuda.empty_cache()
    with as_plain_tensor():
        old.grad = None if gradient is None or gradient.is_meta else gradient
        held_by(old)
        for kind in ("_backward_hooks", "_post_accumulate_grad_hooks"):
            # They have stayed with the Python object, and setting them tells autograd of them.
            if (hooks := getattr(old, kind)) is not None:
                setattr(old, kind, hooks)
                rows.is_hooked |= bool(hooks)


def _fill(rows: TableRows, module: torch.nn.Module, takes_values: bool) -> None:
    with rows.trainer.team.writing(rows.title) as is_writer:
        if is_writer and takes_values:
            values = module.weight.detach()
            for ids in torch.arange(len(values), device="cpu").split(rows.piece()):
                rows.table.assign(ids, values[ids[0] : ids[-1] + 1].to("cpu", torch.float32))
        elif is_writer and module.padding_idx is not None:
            rows.table.assign([module.padding_idx], [0.0] * rows.dim)
