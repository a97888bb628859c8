"""The benchmarks on standard batches in one process."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from sys import stderr

import torch

from benchmarks.batches import IDS, ROWS, Batch, covering_batches, warm_table
from benchmarks.bridge import Handle
from benchmarks.setup import Setup
from benchmarks.timing import Comparison, Results, compare, require_same

LR = 0.1


def sparse_rows(batch: Batch) -> torch.Tensor:
    return torch.sparse_coo_tensor(
        torch.from_numpy(batch.ids)[None],
        torch.from_numpy(batch.gradients),
        (ROWS, batch.gradients.shape[1]),
    )


def dedup(setup: Setup) -> list[Comparison]:
    def ours(pool: Handle, batch: Batch) -> Results:
        return setup.bridge.call(
            "run_deduplicate", pool, batch.ids, batch.gradients, ROWS, results=2
        )

    def coalesce(batch: Batch) -> Results:
        result = sparse_rows(batch).coalesce()
        return result.indices()[0].numpy(), result.values().numpy()

    return setup.compare_kernel(setup.batch, ours, {"PyTorch coalesce": coalesce})


def oneside_add(setup: Setup) -> list[Comparison]:
    table, peer_table = warm_table(setup.width), torch.from_numpy(warm_table(setup.width))

    def ours(pool: Handle, batch: Batch) -> Results:
        return setup.bridge.call("run_oneside_add", pool, batch.ids, batch.gradients, table)

    def index_add(batch: Batch) -> Results:
        peer_table.index_add_(0, torch.from_numpy(batch.ids), torch.from_numpy(batch.gradients))
        return []

    comparisons = setup.compare_kernel(setup.batch, ours, {"PyTorch index_add_": index_add})
    require_same([table], [peer_table.numpy()], "PyTorch")
    return comparisons


def pytorch_step(width: int) -> Callable[[Batch], Results]:
    weights = torch.from_numpy(warm_table(width))
    table = torch.nn.Embedding.from_pretrained(weights, freeze=False, sparse=True)
    adagrad = torch.optim.Adagrad(table.parameters(), lr=LR)

    def step(batch: Batch) -> Results:
        rows = table(torch.from_numpy(batch.ids))
        rows.backward(torch.from_numpy(batch.gradients))
        adagrad.step()
        adagrad.zero_grad()
        return [rows.detach().numpy()]

    return step


def fbgemm_step(width: int) -> Callable[[Batch], Results]:
    """Bags of one id each, with Adagrad fused into the backward pass."""
    fbgemm = import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    table = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(ROWS, width, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)],
        optimizer=fbgemm.OptimType.EXACT_ADAGRAD,
        learning_rate=LR,
        eps=1e-10,
        stochastic_rounding=False,
    )
    table.split_embedding_weights()[0].zero_()
    table.split_optimizer_states()[0][0].zero_()
    offsets = torch.arange(IDS + 1)

    def step(batch: Batch) -> Results:
        rows = table(torch.from_numpy(batch.ids), offsets)
        rows.backward(torch.from_numpy(batch.gradients))
        return [rows.detach().numpy()]

    return step


def local_step(setup: Setup) -> list[Comparison]:
    peers = {"PyTorch Embedding + Adagrad": pytorch_step(setup.width)}
    if find_spec("fbgemm_gpu") is not None and setup.width % 4 == 0:
        peers["FBGEMM table-batched embedding"] = fbgemm_step(setup.width)
    else:
        print("FBGEMM is left out: not installed, or 4 does not divide the width", file=stderr)

    def in_job(training: Handle) -> list[Comparison]:
        def ours(batch: Batch) -> Results:
            return setup.bridge.call("run_step", training, batch.ids, batch.gradients, results=1)

        for batch in covering_batches(setup.width):
            ours(batch)
        return compare(setup.rounds, setup.batch, ours, peers)

    return setup.bridge.within("with_table", setup.threads, ROWS, setup.width, LR, body=in_job)
