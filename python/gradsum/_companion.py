"""How gradsum.torch takes part in a worker's calls, without the worker knowing of PyTorch."""


class Companion:
    """That of a worker which has no PyTorch modules, and so needs nothing done."""

    def before_read(self) -> None:
        """Before a call that tells of the tables or the steps."""

    def before_collective(self) -> None:
        """Before a save, a load, an allreduce or a broadcast."""

    def after_write(self) -> None:
        """Rows have been assigned or erased."""

    def after_load(self) -> None:
        """The tables have been replaced by a checkpoint's."""

    def before_step(self) -> bool:
        """For Worker.step. False if the step that the caller means has been ended already."""
        return True
