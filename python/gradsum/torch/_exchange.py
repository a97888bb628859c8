"""The collectives that the workers' PyTorch layers use among themselves."""

import io
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from gradsum import JobFailedError, Worker
from gradsum._arrays import Call
from gradsum.torch._source import as_bytes

TENSORS_MAX = 4096


class Exchange:
    """They wait for no step, and leave the caches alone. It does not keep its worker alive."""

    def __init__(self, worker: Worker) -> None:
        self._worker = weakref.ref(worker)
        self.rank, self.size = worker.rank(), worker.size()

    @property
    def worker(self) -> Worker:
        if (worker := self._worker()) is None:
            raise JobFailedError("worker: it has left its job")
        return worker

    def allreduce(self, value: Any, reduce: str = "sum") -> Any:
        """Tensors on GPUs are added in rank order if PyTorch has been asked to be deterministic."""
        ordered = torch.are_deterministic_algorithms_enabled()
        if not isinstance(value, list):
            return self.worker._allreduce(value, reduce, ordered, of_step=True)
        pieces = (value[i : i + TENSORS_MAX] for i in range(0, len(value), TENSORS_MAX))
        totals = (self.worker._allreduce(some, reduce, ordered, of_step=True) for some in pieces)
        return [each for some in totals for each in some]

    def offer_sums(
        self, purpose: str, tensors: Sequence[torch.Tensor]
    ) -> Callable[[], list[torch.Tensor]] | None:
        """Starts an allreduce if all workers offer the same now. The result waits for its sums."""
        call, worker = Call("allreduce"), self.worker
        started = worker._call(worker._core.offer_sums, purpose, list(map(call.input, tensors)))
        if started is None:
            return None
        return lambda: list(map(call.result, self.worker._call(started.finish)))

    def finish_steps(self) -> None:
        """Waits until this worker's steps are applied, so that the next collective follows them."""
        self.worker._call(self.worker._core.finish_steps)

    def gather(self, numbers: Sequence[int]) -> list[list[int]]:
        """Each worker's, by rank. One that has left has zeros."""
        table = np.zeros((self.size, len(numbers)), np.int64)
        table[self.rank] = numbers
        rows: list[list[int]] = self.allreduce(table).tolist()
        return rows

    def overwrite(self, tensors: Sequence[torch.Tensor], root: int) -> None:
        """Gives the tensors the values that they have on worker `root`.

        A worker that has freed some of them only takes part.
        """
        sizes = [each.nbytes for each in tensors]
        size = self.gather([sum(sizes)])[root][0]
        if size == 0:
            return
        own = [as_bytes(each) for each in tensors] if self.rank == root else []
        received = self._send_bytes(own, size, root)
        if self.rank == root or sum(sizes) != size:
            return
        for tensor, part in zip(tensors, received.split(sizes), strict=True):
            # Through `data`, since a graph that is still to be used may have saved it.
            tensor.data.copy_(part.clone().view(tensor.dtype).view(tensor.shape))

    def send_object(self, value: Any, root: int) -> Any:
        """That of worker `root`: tensors, numbers, text and containers of those."""
        file = io.BytesIO()
        if self.rank == root:
            torch.save(value, file)
        size = self.gather([file.tell()])[root][0]
        received = self._send_bytes([torch.from_numpy(np.array(file.getbuffer()))], size, root)
        return torch.load(io.BytesIO(received.numpy()), "cpu", weights_only=True)

    def _send_bytes(self, parts: list[torch.Tensor], size: int, root: int) -> torch.Tensor:
        words = torch.zeros((size + 7) // 8, dtype=torch.int64, device="cpu")
        packed = words.view(torch.uint8)[:size]
        if self.rank == root:
            torch.cat(parts, out=packed)
        return self.allreduce(words).view(torch.uint8)[:size]
