"""PyTorch modules and whole models through gradsum.torch.distribute."""

import copy
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch
from torch import nn

from benchmarks.batches import LR, Batches, gradients
from benchmarks.pytorch import configure_pytorch
from benchmarks.setup import Setup
from benchmarks.timing import Comparison, Results, Side, median, take_turns, timed

TABLES = 26
WIDTH = 16
TABLE_ROWS = Batches(tables=TABLES).table_rows
BATCH_SIZES = (256, 4096)
NUMBERS = 13
SPARSE = "PyTorch with sparse=True"
DENSE = "the dense part alone"
DENSE_AIM = 1.15
# From 0, Adagrad's first step is the gradient's sign, which rounding can turn.
ACCUMULATOR = 0.1

Input = dict[str, Any]
Forward = Callable[[Any, Input], Results]


def package(setup: Setup) -> Any:
    sys.path.insert(0, str(setup.build / "python"))
    import_module("gradsum.torch")
    return import_module("gradsum")


@contextmanager
def server(setup: Setup) -> Iterator[str]:
    """The address of a gradsum-server."""
    command = [str(setup.build / "bin" / "gradsum-server"), "--shards", str(setup.threads)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout is not None
            yield os.fsdecode(process.stdout.readline().split()[-1])
        finally:
            process.terminate()


def inputs(size: int) -> Callable[[int], Input]:
    """One id for each table in each of `size` examples, in the forms that the sides take."""
    batches = Batches(WIDTH, size * TABLES, tables=TABLES)

    def make(seed: int) -> Input:
        ids = torch.from_numpy(batches.draw_ids(seed)).view(TABLES, size)
        floats = torch.from_numpy(gradients(seed, size * TABLES * WIDTH))
        return {
            "ids": ids,
            "by_table": ids.unbind(),
            "offsets": torch.arange(size * TABLES + 1),
            "starts": torch.arange(size),
            "gradients": floats.view(TABLES, size, WIDTH).unbind(),
            "joint_gradient": floats.view(size, TABLES * WIDTH),
            "numbers": floats[: size * NUMBERS].view(size, NUMBERS),
            "labels": (floats[:size] > 0).float(),
        }

    return make


def trained(model: nn.Module, forward: Forward, size: int) -> Side:
    """`forward` also does the backward pass."""
    optimizer = torch.optim.Adagrad(model.parameters(), LR, initial_accumulator_value=ACCUMULATOR)

    def step(given: Input) -> Results:
        optimizer.zero_grad()
        results = forward(model, given)
        optimizer.step()
        return results

    return timed(inputs(size), step)


def sparse_copy(model: nn.Module) -> nn.Module:
    other = copy.deepcopy(model)
    for module in other.modules():
        if isinstance(module, nn.Embedding | nn.EmbeddingBag):
            module.sparse = True
    return other


def look_up_each(model: Any, given: Input) -> Results:
    extra = (given["starts"],) if isinstance(model[0], nn.EmbeddingBag) else ()
    rows = [module(ids, *extra) for module, ids in zip(model, given["by_table"], strict=True)]
    torch.autograd.backward(rows, given["gradients"])
    return [rows[0].detach().numpy(), rows[-1].detach().numpy()]


def torch_tables(setup: Setup) -> list[Comparison]:
    configure_pytorch(setup)
    gs, comparisons = package(setup), []
    for kind in (nn.Embedding, nn.EmbeddingBag):
        for size in BATCH_SIZES:
            model = nn.ModuleList(kind(TABLE_ROWS, WIDTH) for _ in range(TABLES))
            peer = trained(sparse_copy(model), look_up_each, size)
            with gs.local(threads=setup.threads) as worker:
                ours = trained(gs.torch.distribute(model, worker), look_up_each, size)
                series = take_turns(setup.rounds, {"gradsum": ours, SPARSE: peer})
            times = series["gradsum"]["ms"], series[SPARSE]["ms"]
            comparisons.append(Comparison(SPARSE, *times, variant=f"{kind.__name__}, {size}"))
    return comparisons


def collection() -> Any:
    logging.disable(logging.WARNING)
    torchrec = import_module("torchrec")
    tables = [torchrec.EmbeddingBagConfig(TABLE_ROWS, WIDTH, f"t{i}") for i in range(TABLES)]
    return torchrec.EmbeddingBagCollection(tables)


KEYS = [f"t{i}" for i in range(TABLES)]


def jagged(given: Input) -> Any:
    make = sys.modules["torchrec"].KeyedJaggedTensor
    return make(KEYS, given["ids"].view(-1), offsets=given["offsets"])


def pool_together(model: Any, given: Input) -> Results:
    rows = model(jagged(given)).values()
    rows.backward(given["joint_gradient"])
    return [rows.detach().numpy()]


def fused(model: Any, size: int) -> Side:
    """FBGEMM's tables with the values of the collection `model`."""
    fbgemm = import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    place = (fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)
    tables = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(TABLE_ROWS, WIDTH, *place)] * TABLES,
        optimizer=fbgemm.OptimType.EXACT_ADAGRAD,
        learning_rate=LR,
        eps=1e-10,
        stochastic_rounding=False,
    )
    for own, given in zip(tables.split_embedding_weights(), model.parameters(), strict=True):
        own.copy_(given.detach())
    for (state,) in tables.split_optimizer_states():
        state.fill_(ACCUMULATOR)

    def step(given: Input) -> Results:
        rows = tables(given["ids"].view(-1), given["offsets"])
        rows.backward(given["joint_gradient"])
        return [rows.detach().numpy()]

    return timed(inputs(size), step)


def torch_collection(setup: Setup) -> list[Comparison]:
    configure_pytorch(setup)
    gs, comparisons, name = package(setup), [], "FBGEMM table-batched embedding"
    for size in BATCH_SIZES:
        peer = fused(model := collection(), size)
        with server(setup) as address, gs.connect([address], threads=setup.threads) as worker:
            ours = trained(gs.torch.distribute(model, worker), pool_together, size)
            series = take_turns(setup.rounds, {"gradsum": ours, name: peer})
        times = series["gradsum"]["ms"], series[name]["ms"]
        comparisons.append(Comparison(name, *times, variant=str(size)))
    return comparisons


def dlrm() -> tuple[Any, Callable[[Any, Input], torch.Tensor]]:
    """The layers are those of the DLRM paper's model for the Criteo Kaggle data."""
    tables = collection()
    model = import_module("torchrec.models.dlrm").DLRM(
        tables, NUMBERS, [512, 256, 64, WIDTH], [512, 256, 1]
    )
    return model, lambda model, given: model(given["numbers"], jagged(given))[:, 0].sigmoid()


def deepfm() -> tuple[Any, Callable[[Any, Input], torch.Tensor]]:
    """The layers are those of torch-rechub's example for Criteo, without its dropout."""
    features = import_module("torch_rechub.basic.features")
    sparse = [features.SparseFeature(key, TABLE_ROWS, WIDTH) for key in KEYS]
    dense = [features.DenseFeature(f"n{i}") for i in range(NUMBERS)]
    layers = {"dims": [256, 128], "activation": "relu"}
    model = import_module("torch_rechub.models.ranking").DeepFM(dense + sparse, sparse, layers)
    names = KEYS + [each.name for each in dense]

    def predict(model: Any, given: Input) -> torch.Tensor:
        return model(dict(zip(names, (*given["by_table"], *given["numbers"].T), strict=True)))

    return model, predict


def without_tables(model: nn.Module) -> nn.Module:
    """A copy whose embeddings give their first result again, at no cost."""

    def repeating(forward: Callable[..., Any]) -> Callable[..., Any]:
        first: list[Any] = []

        def again(*arguments: Any) -> Any:
            if not first:
                with torch.no_grad():
                    first.append(forward(*arguments))
            rows = first[0] if torch.is_tensor(first[0]) else first[0].values()
            rows.requires_grad_().grad = None
            return first[0]

        return again

    other = copy.deepcopy(model)
    for module in other.modules():
        if isinstance(module, nn.Embedding) or hasattr(module, "embedding_bags"):
            module.forward = repeating(module.forward)
    return other


def torch_models(setup: Setup) -> list[Comparison]:
    configure_pytorch(setup)
    gs, comparisons = package(setup), []
    for name, make in (("DLRM", dlrm), ("DeepFM", deepfm)):
        for size in BATCH_SIZES:
            torch.manual_seed(0)
            model, predict = make()

            def learn(model: Any, given: Input, predict: Any = predict) -> Results:
                loss = nn.functional.binary_cross_entropy(predict(model, given), given["labels"])
                loss.backward()
                return [loss.detach().numpy()]

            peers = {
                SPARSE: trained(sparse_copy(model), learn, size),
                DENSE: trained(without_tables(model), learn, size),
            }
            with gs.local(threads=setup.threads) as worker:
                ours = trained(gs.torch.distribute(model, worker), learn, size)
                series = take_turns(setup.rounds, {"gradsum": ours, **peers}, require=require_near)
            own, theirs, dense = (each["ms"] for each in series.values())
            note = (
                f"within {median(own) / median(dense):.2f}x of {DENSE}, which is itself "
                f"{median(theirs) / median(dense):.2f}x as fast as the peer"
            )
            aim = round(median(theirs) / median(dense) / DENSE_AIM, 2)
            comparisons.append(
                Comparison(SPARSE, own, theirs, "ms", f"{name}, {size}", {}, note, aim)
            )
    return comparisons


def require_near(ours: Results, theirs: Results, peer: str) -> None:
    """For losses, in which the rounding of all earlier steps has added up."""
    if peer != DENSE and not abs(ours[0] - theirs[0]) <= 1e-3:
        raise AssertionError(f"expected the loss of {peer}, {theirs[0]}, got {ours[0]}")
