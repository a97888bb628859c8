"""The benchmarks of the dense kernels."""

import os
from collections.abc import Callable
from importlib import import_module

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.bridge import Handle
from benchmarks.pytorch import compare_kernel
from benchmarks.setup import Setup
from benchmarks.timing import Comparison, Results, moving

Floats = NDArray[np.float32]
Operands = list[Floats]


def operands(*shapes: tuple[int, ...]) -> Callable[[int], Operands]:
    """The same random arrays at every turn. They are read just before it, so that each side finds
    them equally far up the caches."""
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]

    def touched(_seed: int) -> Operands:
        for array in arrays:
            array.max()
        return arrays

    return touched


def output(*shape: int) -> Floats:
    return np.full(shape, np.nan, np.float32)


def into_output(
    setup: Setup,
    name: str,
    given: Callable[[int], Operands],
    shape: tuple[int, ...],
    peers: dict[str, Callable[[Operands], Results]],
) -> list[Comparison]:
    """Compares a bridge function that writes to an array of `shape`."""
    out = output(*shape)

    def ours(pool: Handle, arrays: Operands) -> Results:
        setup.bridge.call(name, pool, *arrays, out)
        return [out]

    comparisons = compare_kernel(setup, given, ours, peers)
    return moving(comparisons, memory=sum(array.nbytes for array in (*given(0), out)))


def pytorch_into_output(
    function: Callable[..., torch.Tensor], shape: tuple[int, ...]
) -> Callable[[Operands], Results]:
    out = torch.from_numpy(output(*shape))
    return lambda arrays: [function(*map(torch.from_numpy, arrays), out=out).numpy()]


def add_n(setup: Setup) -> list[Comparison]:
    shape = (4096, 1024)
    given = operands((8, *shape))

    def add_in_place(stacked: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
        torch.add(stacked[0], stacked[1], out=out)
        for term in stacked[2:]:
            out.add_(term)
        return out

    os.environ["FLAGS_paddle_num_threads"] = os.environ["OMP_NUM_THREADS"] = str(setup.threads)  # noqa: SIM112
    paddle = import_module("paddle")
    terms = [paddle.from_dlpack(term) for term in given(0)[0]]
    peers = {
        "PyTorch add_": pytorch_into_output(add_in_place, shape),
        "Paddle add_n": lambda _: [np.from_dlpack(paddle.add_n(terms))],
    }
    return into_output(setup, "run_add_n", given, shape, peers)


def broadcast(setup: Setup) -> list[Comparison]:
    shape = (4096, 1024)
    peers = {"PyTorch add": pytorch_into_output(torch.add, shape)}
    return into_output(setup, "run_add", operands(shape, (1024,)), shape, peers)


def dot(setup: Setup) -> list[Comparison]:
    shape = (4096, 256)
    peers = {"PyTorch mm": pytorch_into_output(torch.mm, shape)}
    comparisons = into_output(setup, "run_dot", operands((4096, 832), (832, 256)), shape, peers)
    return moving(comparisons)  # Arithmetic limits it, not memory.


def mul_backward(setup: Setup) -> list[Comparison]:
    def ours(pool: Handle, arrays: Operands) -> Results:
        return setup.bridge.call("run_multiply_backward", pool, *arrays, results=2)

    # What autograd does, but into buffers that are already there, which is faster.
    of_a, products = (torch.from_numpy(output(4096, 26, 32)) for _ in range(2))
    of_b = torch.from_numpy(output(4096, 26, 1))

    def pytorch(arrays: Operands) -> Results:
        gradient, a, b = map(torch.from_numpy, arrays)
        torch.mul(gradient, b, out=of_a)
        torch.sum(torch.mul(gradient, a, out=products), 2, keepdim=True, out=of_b)
        return of_a.numpy(), of_b.numpy()

    given = operands((4096, 26, 32), (4096, 26, 32), (4096, 26, 1))
    comparisons = compare_kernel(setup, given, ours, {"PyTorch mul and sum": pytorch})
    return moving(comparisons, memory=sum(each.nbytes for each in (*given(0), of_a, of_b)))
