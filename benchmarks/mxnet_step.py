"""The standard step on MXNet's KVStore, in MXNet's own environment. DMLC_ROLE gives the process its
role: the scheduler and the server do their work inside the import."""

import sys
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.batches import IDS, LR, ROWS, Batch, Batches, warm_table
from benchmarks.process import serve
from benchmarks.timing import Results, Turn, timed


def main(width: int) -> None:
    mx = import_module("mxnet")
    shape = (ROWS, width)
    store = mx.kv.create("dist_sync")
    # MXNet adds its epsilon under the root.
    store.set_optimizer(mx.optimizer.AdaGrad(learning_rate=LR, eps=1e-20))
    # The push gives Adagrad's state its pages.
    for send in (store.init, store.push):
        send(0, mx.nd.sparse.row_sparse_array((warm_table(width), np.arange(ROWS)), shape=shape))
    pulled, probe = (mx.nd.sparse.zeros("row_sparse", shape) for _ in range(2))
    slots, positions = np.zeros(ROWS, np.int32), np.arange(IDS, dtype=np.int32)

    def unique(ids: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        """What np.unique gives with return_inverse, in two thirds of its time."""
        slots[ids] = positions
        distinct = np.sort(ids[slots[ids] == positions])
        slots[distinct] = positions[: len(distinct)]
        return distinct, slots[ids]

    def step(batch: Batch) -> Results:
        # One deduplication serves both ways, and arrays are shared with NumPy, not copied.
        distinct, places = map(mx.nd.from_numpy, unique(batch.ids))
        store.row_sparse_pull(0, out=pulled, row_ids=distinct)
        compact = pulled.data
        compact.attach_grad()
        with mx.autograd.record():
            rows = mx.nd.Embedding(places, compact, *compact.shape)
        rows.wait_to_read()
        rows.backward(mx.nd.from_numpy(batch.gradients))
        store.push(0, mx.nd.sparse.row_sparse_array((compact.grad, distinct), shape=shape))
        # The server answers a push before it has applied it, but a pull only after.
        store.row_sparse_pull(0, out=probe, row_ids=distinct[:1])
        mx.nd.waitall()
        return [rows]

    side = timed(Batches(width=width).batch, step)

    def with_numpy_results(seed: int) -> Turn:
        turn = side(seed)
        rows: Any = turn.results[0]
        return Turn(turn.figures, [rows.asnumpy()])

    serve(with_numpy_results, results=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
