"""The benchmarks of the sparse kernels."""

import torch

from benchmarks.batches import ROWS, Batch, warm_table
from benchmarks.bridge import Handle
from benchmarks.pytorch import compare_kernel
from benchmarks.setup import Setup
from benchmarks.timing import Comparison, Results, moving, require_same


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

    comparisons = compare_kernel(setup, setup.batch, ours, {"PyTorch coalesce": coalesce})
    batch, distinct = setup.standard.volume()
    return moving(comparisons, memory=batch + distinct)


def oneside_add(setup: Setup) -> list[Comparison]:
    table, peer_table = warm_table(setup.width), torch.from_numpy(warm_table(setup.width))

    def ours(pool: Handle, batch: Batch) -> Results:
        return setup.bridge.call("run_oneside_add", pool, batch.ids, batch.gradients, table)

    def index_add(batch: Batch) -> Results:
        peer_table.index_add_(0, torch.from_numpy(batch.ids), torch.from_numpy(batch.gradients))
        return []

    comparisons = compare_kernel(setup, setup.batch, ours, {"PyTorch index_add_": index_add})
    require_same([table], [peer_table.numpy()], "PyTorch")
    batch, distinct = setup.standard.volume()
    return moving(comparisons, memory=batch + 2 * distinct)
