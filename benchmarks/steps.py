"""The standard step, on an embedded server, on another process and on replicas."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from sys import stderr
from typing import Any

import torch

from benchmarks.batches import IDS, LR, ROWS, Batch, warm_table
from benchmarks.pytorch import configure_pytorch
from benchmarks.setup import Setup
from benchmarks.sides import gradsum_side, mxnet_side
from benchmarks.timing import (
    Comparison,
    Results,
    Side,
    median,
    phases,
    require_equal,
    take_turns,
    timed,
)
from benchmarks.work import Work

PYTORCH = "PyTorch Embedding + Adagrad"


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
    logging.disable(logging.INFO)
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


def standard_step(setup: Setup, transport: str, **changes: Any) -> Work:
    return Work("step", transport, setup.threads, setup.standard, results=True, **changes)


def compare_steps(setup: Setup, works: dict[str, Work], peers: dict[str, Side]) -> list[Comparison]:
    """`works` are by the name of their variant."""
    with ExitStack() as stack:
        ours = {name: stack.enter_context(gradsum_side(setup, works[name])) for name in works}
        series = take_turns(setup.rounds, ours | peers)
    batch, distinct = setup.standard.volume()
    comparisons = []
    for variant, work in works.items():
        own = series[variant]
        # Rows out and gradients in; each row is read, then it and its state are read and written.
        moved = {"memory": 2 * batch + 5 * distinct}
        if not work.shared_memory:
            moved[work.transport] = 2 * distinct
        comparisons += [
            Comparison(peer, own["ms"], series[peer]["ms"], "ms", variant, moved, phases(own))
            for peer in peers
        ]
    return comparisons


def local_step(setup: Setup) -> list[Comparison]:
    configure_pytorch(setup)
    peers = {PYTORCH: timed(setup.batch, pytorch_step(setup.width))}
    if setup.width % 4 == 0:
        peers["FBGEMM table-batched embedding"] = timed(setup.batch, fbgemm_step(setup.width))
    else:
        print("FBGEMM is left out: 4 does not divide the width", file=stderr)
    return compare_steps(setup, {"": standard_step(setup, "local")}, peers)


def remote_step(setup: Setup) -> list[Comparison]:
    configure_pytorch(setup)
    peers = {PYTORCH: timed(setup.batch, pytorch_step(setup.width))}
    with ExitStack() as stack:
        if setup.mxnet_python:
            peers["MXNet dist_sync KVStore"] = stack.enter_context(mxnet_side(setup))
        else:
            print("MXNet is left out: it is not installed", file=stderr)
        works = {
            "mpirun": standard_step(setup, "mpi"),
            "mpirun, with prefetch": standard_step(setup, "mpi", ahead=True),
            "gradsum-server": standard_step(setup, "tcp"),
            "gradsum-server, on sockets": standard_step(setup, "tcp", shared_memory=False),
        }
        chosen = setup.transports or ["mpi", "tcp"]
        works = {name: work for name, work in works.items() if work.transport in chosen}
        return compare_steps(setup, works, peers)


def replicas(setup: Setup) -> list[Comparison]:
    work = standard_step(setup, "tcp", servers=2)
    with (
        gradsum_side(setup, replace(work, replicas=2)) as twice,
        gradsum_side(setup, work) as once,
    ):
        sides = {"two replicas": twice, "one replica": once}
        two, one = take_turns(setup.rounds, sides, require=require_equal).values()
    # Rows are nearly all of the servers' memory.
    if two["server_peak_bytes"][-1] < 1.5 * one["server_peak_bytes"][-1]:
        raise AssertionError("expected the servers to hold each row twice")
    note = (
        f"{phases(two)}; the servers' processors spend {median(two['server_ms']):.1f} ms"
        f" against {median(one['server_ms']):.1f} ms"
    )
    return [Comparison("gradsum with one replica", two["ms"], one["ms"], note=note)]
