"""What stands for a kernel that did not load, so that the rest of its Python file can."""

from typing import Any, NoReturn

from histostory.errors import InputError, KernelError


class Unloaded:
    """Launching it raises the fault."""

    def __init__(self, error: KernelError | InputError) -> None:
        self.error = error

    def __call__(self, *args: Any, **named: Any) -> NoReturn:
        raise as_fault(self.error, "compile")

    def __getitem__(self, launch: Any) -> "Unloaded":
        return self

    def _unchanged(self, *args: Any, **named: Any) -> "Unloaded":
        return self

    with_dynamic_ub = with_launch_bounds = with_cluster = _unchanged


def as_fault(error: KernelError | InputError, kind: str) -> KernelError:
    """A new one for a row, which holds on to no frames. Bad input becomes a fault of `kind`."""
    if isinstance(error, KernelError):
        return KernelError(error.kind, error.summary, error.where, error.notes, error.remedy)
    summary, *notes = str(error).split("\n  ")
    return KernelError(kind, summary, None, notes)
