"""The rows that one parameter stands for, and what this worker knows of them."""

import array
import weakref
import zlib
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch._C import _from_dlpack, _to_dlpack

from gradsum import RefusedError, Table, Worker, Zeros
from gradsum._arrays import ABSENT, stream_of
from gradsum._devices import why_unusable
from gradsum._native import core
from gradsum._options import Initializer, Optimizer
from gradsum.torch._source import Loan, Loans, RowSource, as_plain_tensor, ordinary

if TYPE_CHECKING:
    from gradsum.torch._gradient import Held
    from gradsum.torch._trainer import Trainer

WHOLE_BYTES_MAX = 1 << 30


def borrow(tensor: torch.Tensor) -> core.Tensor:
    """For the compiled module. It is a strided tensor that `is_reachable`."""
    stream = 0 if tensor.is_cpu else stream_of(tensor.device.index)
    return core.borrow(_to_dlpack(tensor), False, stream)


def adopt(tensor: core.Tensor) -> torch.Tensor:
    return _from_dlpack(tensor.capsule())


def is_reachable(tensor: torch.Tensor) -> bool:
    """Whether gradsum's kernels can run where it is."""
    return bool(tensor.is_cpu or (tensor.is_cuda and not why_unusable(tensor.device.index)))


def rows_of(worker: Worker, part: core.HeldGradient) -> tuple[torch.Tensor, torch.Tensor]:
    """Fetching them from a GPU uses the worker, so it takes its turn among the threads."""
    return worker._session.read(lambda: (adopt(part.ids()), adopt(part.values())))


def as_in_stamp(runs: list[int]) -> list[int]:
    """The ids of runs, cut to what an int64 holds."""
    return [run >> 1 for run in runs]


def name_checksum(name: str) -> int:
    """How a Stamp names its table."""
    return zlib.crc32(name.encode())


class Stamp(NamedTuple):
    """What a state_dict has in place of rows that are too many for it."""

    step: int
    table: int
    writes: int
    #: That which has trained the step, or 0 if none has or the stamp does not say.
    run: int = 0


class TableRows(RowSource):
    """`has_own_optimizer` tells a table that was declared with one from one that takes PyTorch's.

    One that `is_given` is the user's, and no module's own. The row `blank_row` reads as
    zeros until something is stored in it.
    """

    def __init__(
        self,
        table: Table,
        trainer: "Trainer",
        *,
        has_own_optimizer: bool,
        whole_bytes_max: int,
        is_given: bool = False,
        blank_row: int | None = None,
    ) -> None:
        self.table, self.trainer = table, trainer
        self.title = f"table {table.name!r}"
        self.gradient_title = f"the gradient of {self.title}"
        self.height, self.dim = table.rows, table.dim
        self.shape = torch.Size([table.rows or 0, table.dim])
        self.whole_bytes_max = whole_bytes_max
        self.has_own_optimizer = has_own_optimizer
        self.is_given, self.blank_row = is_given, blank_row
        self.call = table.worker._call
        #: Whether a checkpoint had brought the rows before there was a parameter for them.
        self.was_loaded = False
        #: The parameter, once there is one.
        self.weight: Any = lambda: None
        #: Whether a hook on the parameter waits for its gradient.
        self.is_hooked = False
        #: The stamp that a loaded state_dict asks for, until the table is seen to have it.
        self.wanted_stamp: Stamp | None = None
        self._writes = 0
        #: Whether the rows may be of an earlier process, whose writes nobody here has counted.
        self.is_inherited = is_given
        self._loans: Loans = weakref.WeakSet()
        self.aliases: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
        #: For each way of pooling, what the compiled module needs to know of the table.
        self.bag_tables: dict[tuple[bool, int | None], core.BagTables] = {}

        #: The optimizers that hold the parameter, and the one whose state the servers have.
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.state_owner: Any = lambda: None
        #: How often that state has been replaced.
        self.state_number = 0
        #: The owner's count of steps. Its entry shows that in `step_tensor`, on `shown_steps`.
        self.state_steps = 0
        self.shown_steps = array.array("d", [0])
        self.step_tensor: torch.Tensor | None = None
        #: The keys under which that entry has the servers' state.
        self.state_keys: tuple[str, ...] = ()
        #: The rule that the servers were last given, if it is still known to hold.
        self.rule: Optimizer | None = None

    def twin(self) -> "TableRows":
        """For another parameter on the same given table."""
        return TableRows(
            self.table,
            self.trainer,
            has_own_optimizer=True,
            whole_bytes_max=self.whole_bytes_max,
            is_given=True,
            blank_row=self.blank_row,
        )

    def prepare(self) -> None:
        """Comes before any use of the rows."""
        if self.trainer.owes_step or self.arrays:
            self._catch_up()
        if self.wanted_stamp is not None:
            self.require(self.wanted_stamp, "model")
            self.wanted_stamp = None

    def _catch_up(self) -> None:
        if self.trainer.owes_step:
            self.trainer.before_read()
        self.collect_arrays()

    def stamp(self) -> Stamp:
        step, runs = self.table.worker.steps(), self._runs()
        return Stamp(step, name_checksum(self.table.name), self._writes, runs[-1] if runs else 0)

    def _runs(self) -> list[int]:
        worker = self.table.worker
        return as_in_stamp(worker._call(worker._core.runs_for_stamp))

    def require(self, wanted: Stamp, whose: str) -> None:
        now = self.stamp()
        if wanted.table != now.table:
            cause = f"another table than {self.title}"
        elif wanted.step != now.step:
            cause = f"{self.title} as it was at step {wanted.step}, but that is at step {now.step}"
        elif wanted.run and wanted.run not in self._runs():
            cause = f"{self.title} of another run"
        elif wanted.writes != now.writes and not self.is_inherited:
            cause = f"{self.title} as it was before or after a write to its rows"
        else:
            return
        raise RefusedError(
            f"the {whose}'s state_dict belongs with {cause}. A state_dict has no rows of this "
            "table: save them with worker.save when you take it, and restore them with worker.load"
        )

    def edition(self) -> Hashable:
        self._catch_up()
        worker = self.table.worker
        steps = worker._session.read(worker._core.steps)
        return steps, self.trainer.loads, self.trainer.edits, self._writes

    def note_loan(self, loan: Loan) -> None:
        self._loans.add(loan)
        self.trainer.loans.add(loan)

    def note_alias(self, alias: torch.Tensor) -> None:
        self.aliases[id(alias)] = alias

    def settle_loans(self, *, of_state: bool) -> None:
        """Those of the rows, or of their optimizer state."""
        for loan in list(self._loans):
            if (loan.source is not self) == of_state:
                loan.settle()

    def is_in_state_dict(self) -> bool:
        """Rows alone cannot restore which ids were admitted, or when they will be evicted."""
        return self.fits() and self.table.min_count == 1 and self.table.evict_after_steps is None

    def is_averaged(self, under_ddp: set[int]) -> bool:
        """DistributedDataParallel averages, so a table inside it must, however it was declared."""
        return self.table.reduce == "mean" or id(self.weight()) in under_ddp

    def held(self) -> "Held | None":
        """What the parameter's gradient stands for."""
        with as_plain_tensor():
            return getattr(getattr(self.weight(), "grad", None), "source", None)

    def values_of(self, part: core.HeldGradient) -> torch.Tensor:
        """Its rows where they are, to be read or given to `with_values`. Some may be zeros."""
        read = self.table.worker._session.read
        if torch.cuda.is_initialized() and (values := read(part.values_on_gpu)).defined():
            return adopt(values.on_stream(stream_of(values.gpu())))
        return rows_of(self.table.worker, part)[1]

    def with_values(self, part: core.HeldGradient, values: torch.Tensor) -> core.HeldGradient:
        return self.table.worker._session.read(lambda: part.with_values(borrow(values)))

    def read(self, ids: torch.Tensor) -> torch.Tensor:
        self.prepare()
        return self._read(ids)

    def read_stored(self, ids: torch.Tensor) -> tuple[torch.Tensor, int]:
        """Each row's values followed by its optimizer state, and the optimizer's step count."""
        rows, steps = self.call(core.read_stored, self.table._core, borrow(ids))
        return adopt(rows), steps

    def blank(self, ids: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """Clears `blank_row` among the pulled `rows`, if nothing has been stored in it."""
        if self.blank_row is None or not (is_blank := ids == self.blank_row).any():
            return rows
        pulled = borrow(rows[is_blank][0].cpu())
        if self.call(core.is_first_value, self.table._core, self.blank_row, pulled):
            rows[is_blank] = 0
        return rows

    @contextmanager
    def writing(self) -> Iterator[bool]:
        """Collective. Tells the lowest rank to write."""
        self.prepare()
        with self.trainer.team.writing(self.title) as is_writer:
            self._writes += 1
            self.is_inherited = False
            yield is_writer

    def write(self, ids: torch.Tensor, rows: torch.Tensor, *, exactly: bool = False) -> None:
        """Collective. The lowest rank's rows hold.

        A row that equals the new one in that one's dtype stays, unless it is to be so `exactly`.
        It then keeps its precision, and needs no memory on a server.
        """
        self.wanted_stamp = None if len(ids) == self.height else self.wanted_stamp
        rows = ordinary(rows)
        with self.writing() as is_writer:
            pieces = zip(ids.split(self.piece()), rows.split(self.piece()), strict=True)
            for some, new in pieces if is_writer else ():
                new = new.to("cpu", torch.float32 if exactly else None)
                differs = (self._read(some).to(new.dtype) != new).any(dim=1)
                if differs.any():
                    self.table.assign(some[differs], new[differs].float())

    def assign_state(self, ids: torch.Tensor, first_column: int, state: torch.Tensor) -> None:
        """Overwrites columns of the stored rows, numbered as read_stored gives them."""
        stored, state = self.read_stored(ids)[0], state.to("cpu", torch.float32)
        columns = stored[:, first_column : first_column + state.shape[1]]
        differs = (columns != state).any(dim=1)
        if differs.any():
            columns.copy_(state)
            changed = borrow(ids[differs]), borrow(stored[differs])
            self.call(core.assign_stored, self.table._core, *changed)

    def initialise(self, init: Initializer, seed: int) -> None:
        """Collective. Drops all rows and their optimizer state, so that they start from `init`."""
        self.wanted_stamp = None
        with self.writing() as is_writer:
            seed = self.trainer.team.number_of_lowest_rank(seed)
            self.redefine(is_writer, optimizer=self.table.optimizer, steps=0, init=init, seed=seed)

    def count_steps(self, steps: int) -> None:
        self.state_steps = self.shown_steps[0] = steps

    def redefine(self, sends: bool, **settings: object) -> None:
        self.call(core.redefine, self.table._core, sends, **settings)

    def _read(self, ids: torch.Tensor) -> torch.Tensor:
        # A pull from a GPU would wait a moment for the other workers, and push rows off that GPU.
        if self.table.wire != "float32" or self.table.cache_rows > 0 or self.table.device:
            return self.blank(ids, self.read_stored(ids)[0][:, : self.dim].contiguous())
        pulled = self.call(core.embed, self.table._core, borrow(ids), None, ABSENT)[1]
        return self.blank(ids, adopt(pulled))


def blank_row_of(table: Table, padding_idx: int | None) -> int | None:
    return None if table.init == Zeros() else padding_idx
