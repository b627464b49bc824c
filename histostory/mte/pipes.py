"""One core's four pipes: what each was given to do, and what each has waited for."""

import sys
import traceback
from collections import defaultdict, deque
from dataclasses import dataclass, field
from types import FrameType
from typing import NamedTuple, TypeAlias

from histostory.errors import Position

PIPES = SCALAR, VECTOR, MTE2, MTE3 = "S", "V", "MTE2", "MTE3"

# For each pipe, how many of its operations are known to be over.
Clock: TypeAlias = dict[str, int]

# Generated code has a global of this name, with the source of each of its lines.
POSITIONS = "__positions__"
_DEVICE_MODULES = "histostory.mte.", "histostory.aicore"
# Finding the caller's line costs more than a get, so after the first few it is sampled.
_EXACT_ACCESSES, _SAMPLE_EVERY = 4096, 251


def caller() -> Position:
    """The line of the kernel that called into the device."""
    frame = sys._getframe(1)
    while frame.f_back and _is_ours(frame, _DEVICE_MODULES):
        frame = frame.f_back
    return _position(frame, frame.f_lineno)


def interrupted_at(interrupt: BaseException) -> Position:
    frames = list(traceback.walk_tb(interrupt.__traceback__))
    theirs = [
        each for each in frames if not _is_ours(each[0], (*_DEVICE_MODULES, "histostory.runtime."))
    ]
    return _position(*(theirs or frames)[-1])


def _is_ours(frame: FrameType, modules: tuple[str, ...]) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(modules)


def _position(frame: FrameType, line: int) -> Position:
    if positions := frame.f_globals.get(POSITIONS):
        where: Position = positions[line]
        return where
    return Position.at(frame.f_code.co_filename, line)


class Operation(NamedTuple):
    """Work for a pipe other than Scalar."""

    pipe: str
    where: Position
    size: int  # bytes
    sectors: range = range(0)  # of GM
    atomic: bool = False


class Wait(NamedTuple):
    pipe: str
    until: Clock


@dataclass
class Trace:
    """A block's steps in the order issued. A number is that many gets and sets on Scalar."""

    steps: list[int | Operation | Wait] = field(default_factory=list)
    lines: dict[Position, float] = field(default_factory=lambda: defaultdict(float))


class Pipes:
    def __init__(self) -> None:
        self.trace = Trace()
        self.accesses = 0  # by Scalar so far
        self.next_sample = 1
        self._sampled = self._traced = 0
        self._knows: dict[str, Clock] = {pipe: dict.fromkeys(PIPES, 0) for pipe in PIPES}
        self._own = dict.fromkeys(PIPES, 0)  # how many of its own each knows to be over
        self.flags: dict[tuple[str, int], deque[tuple[Clock, Position]]] = defaultdict(deque)

    def count_access(self) -> None:
        self.accesses += 1
        if self.accesses >= self.next_sample:
            self.sample()

    def sample(self) -> None:
        self.trace.lines[caller()] += self.accesses - self._sampled
        self._sampled = self.accesses
        self.next_sample += 1 if self.accesses < _EXACT_ACCESSES else _SAMPLE_EVERY

    def record(self, step: Operation | Wait | None = None) -> None:
        if self.accesses > self._traced:
            self.trace.steps.append(self.accesses - self._traced)
            self._traced = self.accesses
        if step:
            self.trace.steps.append(step)

    def issue(self, operation: Operation) -> int:
        """Returns the operation's number on its pipe."""
        self.record(operation)
        self._knows[operation.pipe][operation.pipe] += 1
        return self._knows[operation.pipe][operation.pipe]

    def clock(self, pipe: str) -> Clock:
        """Scalar issues every pipe's work, so each knows what Scalar knows."""
        return {p: max(self._knows[pipe][p], self._knows[SCALAR][p]) for p in PIPES}

    def wait(self, pipe: str, until: Clock) -> None:
        self.record(Wait(pipe, until))
        self._own[pipe] = max(self._own[pipe], until.get(pipe, 0))
        for other, done in until.items():
            self._knows[pipe][other] = max(self._knows[pipe][other], done)

    def has_seen(self, pipe: str, other: str, number: int) -> bool:
        """Even two copies on one pipe may overtake each other."""
        is_copy = pipe == other and pipe in (MTE2, MTE3)
        own = self._own[pipe] if is_copy else self._knows[pipe][other]
        return number <= max(own, self._knows[SCALAR][other])
