"""The benchmarks by name. A module is imported when it is needed, since some load PyTorch."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

# Each is a function of that module, from a Setup to a list of Comparison.
ROWS = {
    "dedup": "sparse",
    "oneside_add": "sparse",
    "add_n": "dense",
    "broadcast": "dense",
    "mul_backward": "dense",
    "dot": "dense",
    "local_step": "steps",
    "remote_step": "steps",
    "two_workers": "scaling",
    "replicas": "steps",
    "dense": "transfers",
    "latency": "transfers",
    "sparse_allreduce": "allreduce",
    "torch_tables": "layers",
    "torch_collection": "layers",
    "torch_models": "layers",
    "train": "train",
    "first_pass": "first_pass",
    "memory": "costs",
}
# Each gives plain data, which the module's show_NAME turns into Markdown.
STUDIES = {
    "limits": "transfers",
    "sweeps": "sweeps",
    "growth": "sweeps",
    "blocked": "scaling",
    "scaling": "scaling",
    "workers": "costs",
    "allocations": "costs",
    "costs": "costs",
    "step": "sweeps",
}
MODULES = ROWS | STUDIES
FULL_RUN = [name for name in MODULES if name != "step"]


def function_of(name: str, prefix: str = "") -> Callable[[Any], Any]:
    found: Callable[[Any], Any] = getattr(
        import_module(f"benchmarks.{MODULES[name]}"), prefix + name
    )
    return found
