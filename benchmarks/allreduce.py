"""The sparse allreduce benchmark. It starts this module again on each rank."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import torch.distributed as dist

from benchmarks.batches import ROWS, Batch, Batches
from benchmarks.bridge import Handle
from benchmarks.pytorch import configure_pytorch
from benchmarks.setup import Setup
from benchmarks.sides import MPIRUN
from benchmarks.sparse import sparse_rows
from benchmarks.timing import Comparison, Results, compare, moving

RANKS = 2


def sparse_allreduce(setup: Setup) -> list[Comparison]:
    with tempfile.TemporaryDirectory() as folder:
        settings = (folder, setup.build, setup.threads, setup.rounds, setup.width)
        command = (MPIRUN, "-np", RANKS, sys.executable, "-m", __name__, *settings)
        subprocess.run([str(word) for word in command], check=True, stdout=sys.stderr)
        found = [Comparison(**each) for each in json.loads(Path(folder, "0.json").read_text())]
    return moving(found, mpi=setup.standard.volume()[1])


def run_rank(folder: Path, setup: Setup) -> None:
    configure_pytorch(setup)
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=RANKS)

    def batch_in_step(seed: int) -> Batch:
        batch = setup.batch(seed * RANKS + rank)
        dist.barrier()
        return batch

    def gloo(batch: Batch) -> Results:
        rows = sparse_rows(batch)
        dist.all_reduce(rows)
        rows = rows.coalesce()
        return rows.indices()[0].numpy(), rows.values().numpy()

    def in_job(worker: Handle) -> list[Comparison]:
        def ours(batch: Batch) -> Results:
            return setup.bridge.call(
                "run_allreduce", worker, batch.ids, batch.gradients, ROWS, results=2
            )

        return compare(setup.rounds, batch_in_step, ours, {"torch.distributed with Gloo": gloo})

    comparisons = setup.bridge.within("with_worker", setup.threads, 0, 1, body=in_job)
    (folder / f"{rank}.json").write_text(json.dumps([asdict(each) for each in comparisons]))
    dist.destroy_process_group()


if __name__ == "__main__":
    threads, rounds, width = map(int, sys.argv[3:])
    run_rank(Path(sys.argv[1]), Setup(Path(sys.argv[2]), threads, rounds, Batches(width=width)))
