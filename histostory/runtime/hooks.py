"""How a command watches and steers launches that it does not make itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from histostory.checks.provenance import Watcher
from histostory.timing.profile import Profile

if TYPE_CHECKING:
    from histostory.runtime.device import Device


def _nothing(value: object) -> None:
    pass


@dataclass(frozen=True)
class Supervisor:
    progress: Callable[[float], object] = _nothing  # the share of the running launch that is done
    launched: Callable[[Profile], object] = _nothing  # hears of every launch that succeeds
    device_options: Mapping[str, Any] = field(default_factory=dict)  # replace a new Device's own
    device: "Device | None" = None  # for a launch that names none
    watchers: Sequence[Watcher] = ()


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
