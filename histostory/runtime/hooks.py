"""How a command watches and steers launches that it does not make itself."""

import io
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from histostory.checks.inspecting import Inspector
from histostory.checks.provenance import Watcher
from histostory.errors import Position, printable
from histostory.ir.types import Array
from histostory.runtime.overrides import Overrides
from histostory.timing.profile import Profile

if TYPE_CHECKING:
    from histostory.runtime.device import Device
    from histostory.runtime.kernels import Launchable

_QUIET_SECONDS = 2


def _nothing(*values: object) -> None:
    pass


@dataclass(frozen=True)
class Supervisor:
    progress: Callable[[float], object] = _nothing  # the share of the running launch that is done
    launched: Callable[[Profile], object] = _nothing  # hears of every launch that succeeds
    looping: Callable[[Position, int], object] = _nothing  # now and then: a loop and its passes
    device_options: Mapping[str, Any] = field(default_factory=dict)  # replace a new Device's own
    device: "Device | None" = None  # for a launch that names none
    watchers: Sequence[Watcher] = ()
    debugger: Watcher | None = None  # one more, which the pipes tell of their writes to UB too
    inspector: Inspector | None = None  # for which each launch first runs with probes
    # For an argument's bytes, and whether the kernel may read them: a flag for each that says
    # whether it has been written, which the launch keeps up. None if all have, for all we know.
    written: Callable[[Array, bool], Array | None] = _nothing
    # Arrays with what each holds now, so that a launch need not copy them to be able to undo.
    originals: Sequence[tuple[Array, Array]] = ()
    overrides: Overrides | None = None  # for the files that are loaded meanwhile
    defers_faults: bool = False  # whether C++ that does not load is a fault only when launched
    substitute: "Callable[[Launchable], Launchable] | None" = None  # what runs in a kernel's place

    @property
    def all_watchers(self) -> list[Watcher]:
        return [*self.watchers, self.debugger] if self.debugger else list(self.watchers)


# For the whole process, since a user's script may launch from threads of its own.
_supervisors = [Supervisor()]


def supervisor() -> Supervisor:
    return _supervisors[-1]


@contextmanager
def supervised(**changes: Any) -> Iterator[None]:
    _supervisors.append(replace(supervisor(), **changes))
    try:
        yield
    finally:
        _supervisors.pop()


@contextmanager
def unseen() -> Iterator[None]:
    """For a second run, of which nobody should hear."""
    debugger = supervisor().debugger
    if debugger and not debugger.sees_second_runs:
        debugger = None
    quiet = supervised(watchers=(), debugger=debugger, inspector=None, progress=_nothing)
    with quiet, redirect_stdout(io.StringIO()):
        yield


def loop_status(where: Position, passes: int) -> str:
    return printable(f"{where.place} has looped {passes:,} times")


@contextmanager
def sign_of_life() -> Iterator[None]:
    """On a terminal, a launch that takes seconds shows where it is, unless a command does that."""
    start = time.monotonic()
    shown = ""

    def show(where: Position, passes: int) -> None:
        nonlocal shown
        if time.monotonic() - start > _QUIET_SECONDS:
            shown = loop_status(where, passes).ljust(len(shown))
            print(shown, end="\r", file=sys.stderr, flush=True)

    if supervisor().looping is not _nothing or not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    try:
        with supervised(looping=show):
            yield
    finally:
        if shown:
            print(" " * len(shown), end="\r", file=sys.stderr, flush=True)
