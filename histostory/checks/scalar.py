"""Finds block-level code that touches what its threads may still be working on.

Threads run on the Vector pipe, and the Scalar unit goes on as soon as it has started them.
"""

from collections import Counter

import numpy as np

from histostory.errors import KernelError, KernelWarning, Position
from histostory.ir import nodes
from histostory.ir.types import Array
from histostory.simt.affine import at
from histostory.simt.events import Access, Observer, Strand
from histostory.simt.lanes import Mask
from histostory.simt.memory import Buffer

_SCALAR, _VECTOR, _ALL = 0, 1, 4  # as the prelude numbers the pipes


class ScalarCheck(Observer):
    def __init__(self, watched: set[Buffer], warnings: list[KernelWarning]) -> None:
        """`watched` are the buffers that the block-level code may touch."""
        self._watched = watched
        self._started: Position | None = None  # the last threads that were not waited for
        self._is_inside = False
        self._touched: dict[tuple[Buffer, bool], Array] = {}  # a flag for each byte, by is_write
        self._flags: Counter[tuple[int, ...]] = Counter()
        self._setters: dict[tuple[int, ...], nodes.Instr] = {}
        self._warnings = warnings

    def _warn(self, message: str, instr: nodes.Instr) -> None:
        self._warnings.append(KernelWarning("pipeline", message, instr.where))

    def finish(self, slots: Array) -> None:
        for flag in +self._flags:
            self._warn("a flag is set and never waited for", self._setters[flag])

    def start(self, slots: Array) -> None:
        self._touched.clear()
        self._flags.clear()

    def threads(self, instr: nodes.Threads, mask: Mask | None) -> None:
        self._is_inside, self._started = bool(mask), instr.where

    def intrinsic(self, instr: nodes.Intrinsic, strand: Strand) -> None:
        args = tuple(
            int(at(strand.value(arg), strand.mask.lanes[0]))
            for arg in instr.args
            if "_" in instr.name
        )
        if instr.name == "set_flag":
            if self._flags[args]:
                self._warn(
                    "a flag is set again before its wait, and the chip does not count", instr
                )
            self._flags[args] += 1
            self._setters[args] = instr
        elif instr.name == "wait_flag":
            if not self._flags[args]:
                summary = "a flag is waited for and not set, so the chip would hang"
                raise KernelError("pipeline", summary, instr.where, remedy="set it first")
            self._flags[args] -= 1
        waits = {"wait_flag": (_VECTOR, _SCALAR), "pipe_barrier": (_ALL,)}.get(instr.name)
        if waits and args[:2] == waits:
            self._touched.clear()

    def access(self, event: Access) -> None:
        buffer, is_write = event.buffer, not isinstance(event.instr, nodes.Load)
        if buffer not in self._watched:
            return
        spans = event.place.array[:, None] + np.arange(event.instr.type.size)
        if self._is_inside:
            if (buffer, is_write) not in self._touched:
                self._touched[buffer, is_write] = np.zeros(len(buffer.data), bool)
            self._touched[buffer, is_write][spans] = True
            return
        for (other, was_written), flags in self._touched.items():
            if other is buffer and (is_write or was_written) and (found := flags[spans]).any():
                part = buffer.part_at(int(spans[found][0]), 1)
                summary = f"the Scalar unit's {event.verb} of {part} does not wait for the threads"
                remedy = "after starting them, call AscendC::PipeBarrier<PIPE_ALL>(), "
                remedy += "or set and wait for the flag V_S"
                raise KernelError(
                    "pipeline", summary, event.instr.where, [str(self._started)], remedy
                )
