"""Confirms a suspected fault by running the launch again, in a form that is exact but slower.

A launch first runs in its optimised form, whose checks see two things that may be harmless:

- a read of something undefined, whose value may never be used;
- a signed overflow, which the passes may have computed ahead of the branch that guards it.

At the first of either, that run stops for a moment. A second one runs from the start, on copies of
the arrays, and gives the verdict for the whole launch. So a sound kernel pays nothing for it.
"""

from collections.abc import Callable
from typing import Any

from histostory.errors import KernelError, KernelWarning, Position
from histostory.ir.nodes import Variant


class Referee:
    def __init__(
        self,
        warnings: list[KernelWarning],
        checks: bool = True,
        variant: Variant | None = None,
        rerun: Callable[[Variant, list[KernelWarning]], object] | None = None,
    ) -> None:
        """A first run's referee is given `rerun`, and a second run's is given its `variant`."""
        self.warnings = warnings
        self._rerun = rerun
        self.is_rerun = variant is not None
        self.checks_undefined = checks and variant is not Variant.IN_ORDER
        self.checks_overflow = checks and variant is not Variant.TRACKING
        self._overflowed: set[Position] = set()
        # A cause tags an undefined value with the read that it came from. Its upper 32 bits are a
        # place in this list, counted from 1, and its lower 32 bits are a byte of a buffer.
        self._origins: list[Callable[[int], KernelError]] = []
        self._numbers: dict[object, int] = {}

    def on_undefined_read(self, fault: KernelError) -> None:
        """Handles a read of something undefined. A first run raises only if the value is used."""
        if not self._rerun:
            raise fault
        self.checks_undefined = False
        try:
            self._rerun(Variant.TRACKING, [])
        except KernelError as verdict:
            # If that form cannot run at all, the read itself is the best that we can say.
            raise (fault if verdict.kind in ("compile", "launch") else verdict) from None

    def on_overflow(self, warning: KernelWarning) -> None:
        """Handles an overflow. A first run takes its warnings from a run in the source's order."""
        if self._rerun:
            self.checks_overflow = False
            confirmed: list[KernelWarning] = []
            try:
                self._rerun(Variant.IN_ORDER, confirmed)
            except KernelError:  # the first run comes to that fault by itself
                pass
            self.warnings += (each for each in confirmed if each.kind == warning.kind)
        elif warning.where not in self._overflowed:
            self._overflowed.add(warning.where)
            self.warnings.append(warning)

    def cause(self, key: object, origin: Callable[[int], KernelError], byte: Any = 0) -> Any:
        """Returns the cause for an undefined read. `origin` makes its fault from the byte."""
        if key not in self._numbers:
            self._origins.append(origin)
            self._numbers[key] = len(self._origins)
        return (self._numbers[key] << 32) + byte

    def fault_of_use(self, cause: int, use: str, where: Position, notes: list[str]) -> KernelError:
        """Returns the fault for a use of an undefined value. It points at the read."""
        number, byte = divmod(cause, 1 << 32)
        fault = self._origins[number - 1](byte)
        fault.summary += f", and the value {use}"
        fault.notes[:0] = notes
        if where != fault.where:
            fault.notes.append(f"it {use} at {where}")
        return fault


def unassigned_origin(summary: str, where: Position) -> Callable[[int], KernelError]:
    """Returns the origin of a variable's or a shuffle's undefined value."""
    remedy = "assign it on every path"
    if "shuffle" in summary.partition("`")[0]:
        remedy = (
            "let every lane of the warp take part, or use the value only where its source exists"
        )
    return lambda byte: KernelError("uninitialized", summary, where, remedy=remedy)
