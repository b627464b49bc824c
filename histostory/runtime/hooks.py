"""How a command watches and steers launches that it does not make itself."""

import io
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from typing import Any

from histostory.checks.inspecting import Inspector
from histostory.checks.provenance import Watcher
from histostory.errors import Position, printable
from histostory.ir.types import Array
from histostory.runtime.overrides import Overrides
from histostory.timing.profile import Profile

_QUIET_SECONDS = 2  # before a launch starts to show its status


def _do_nothing(*values: object) -> None:
    pass


@dataclass(frozen=True)
class Supervisor:
    """The callbacks and settings that apply to every launch. `supervised` changes them for a while.

    Devices and kernels import this module, so their types are `Any` here.
    """

    # Callbacks, which get: the share of the running launch that is done; the profile of each launch
    # that succeeds; and, now and then, a long loop's line and its iterations so far.
    progress: Callable[[float], object] = _do_nothing
    on_launch: Callable[[Profile], object] = _do_nothing
    on_long_loop: Callable[[Position, int], object] = _do_nothing

    device_options: Mapping[str, Any] = field(default_factory=dict)  # override a new Device's
    device: Any = None  # the Device for a launch that names none
    substitute: Callable[[Any], Any] | None = None  # maps a kernel to the one to launch instead
    overrides: Overrides | None = None  # the -D values for `load`
    defers_faults: bool = False  # whether C++ that does not load is a fault only when launched

    watchers: Sequence[Watcher] = ()
    debugger: Watcher | None = None  # a watcher that also sees the pipes' writes to UB
    inspector: Inspector | None = None  # if set, each launch first runs with probes for it

    # This takes an argument's bytes, and whether the kernel may read them. It returns a "written"
    # flag for each byte, which the launch then updates, or None if all count as written.
    written_flags_of: Callable[[Array, bool], Array | None] = _do_nothing
    # Each pair is an array and a copy of it, which saves a launch making its own copy for undo.
    originals: Sequence[tuple[Array, Array]] = ()

    @property
    def all_watchers(self) -> list[Watcher]:
        return [*self.watchers, self.debugger] if self.debugger else list(self.watchers)


# The stack is not thread-local, since a user's script may launch from threads of its own.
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
def hidden_rerun() -> Iterator[None]:
    """Hides a second run of a launch: it prints nothing, and the watchers do not see it."""
    debugger = supervisor().debugger
    if debugger and not debugger.sees_second_runs:
        debugger = None
    quiet = supervised(watchers=(), debugger=debugger, inspector=None, progress=_do_nothing)
    with quiet, redirect_stdout(io.StringIO()):
        yield


def loop_status(where: Position, passes: int) -> str:
    return printable(f"{where.place} has looped {passes:,} times")


@contextmanager
def showing_loop_status() -> Iterator[None]:
    """Shows on a terminal which loop a slow launch is in, unless a command already does that."""
    start = time.monotonic()
    shown = ""

    def show(where: Position, passes: int) -> None:
        nonlocal shown
        if time.monotonic() - start > _QUIET_SECONDS:
            shown = loop_status(where, passes).ljust(len(shown))
            print(shown, end="\r", file=sys.stderr, flush=True)

    if supervisor().on_long_loop is not _do_nothing or not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    try:
        with supervised(on_long_loop=show):
            yield
    finally:
        if shown:
            print(" " * len(shown), end="\r", file=sys.stderr, flush=True)
