"""Runs a program for a batch of blocks in lock-step: one NumPy operation per instruction."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from histostory import hooks
from histostory.compiler import ir
from histostory.compiler.compile import Compiled
from histostory.compiler.types import Array, ArrayType, bits, storage
from histostory.device import atomics, faults, pointers
from histostory.device.events import Access, Observer
from histostory.device.hangs import Watch
from histostory.device.lanes import Batch, Mask, at
from histostory.device.memory import Buffer, Declared
from histostory.device.pointers import IN_RANGE, Pointer, outside
from histostory.errors import KernelError


@dataclass(frozen=True)
class Settings:
    seed: int
    checks: bool
    max_passes: int


class Values(dict[ir.Operand, Any]):
    """The registers. One that was never assigned reads as zero, or as an empty array."""

    def __missing__(self, operand: ir.Operand) -> Any:
        kind = operand.type
        if isinstance(operand, ir.Const):
            self[operand] = operand.value
            return self[operand]
        if isinstance(kind, ArrayType):
            empty = Buffer(kind.space, np.zeros(0, np.uint8))
            return Pointer.to(
                Declared("an unassigned array", empty, kind.element, (0,) * kind.ndim)
            )
        return np.zeros((), storage(kind))[()]


class Executor:
    def __init__(
        self,
        compiled: Compiled,
        batch: Batch,
        values: Values,
        observers: Sequence[Observer],
        settings: Settings,
        random: np.random.Generator,
    ) -> None:
        self.compiled = compiled
        self.batch = batch
        self.values = values
        self.observers = observers
        self.settings = settings
        self.random = random
        self._parked: dict[object, Array] = {}  # lanes that have left a block, by its label
        self._exits = 0
        self._loops = 0
        self._watches: list[Watch] = []

    def run(self, body: ir.Body) -> None:
        batch = self.batch
        for observer in self.observers:
            observer.begin(batch)
        self._run(body, Mask(batch.thread < batch.geometry.threads))
        for observer in self.observers:
            observer.end()

    def _run(self, body: ir.Body, mask: Mask | None) -> Mask | None:
        """Returns the lanes that reach the end."""
        for instr in body:
            if mask is None:
                break
            exits = self._exits
            self._announce(instr, mask)
            _HANDLERS[type(instr)](self, instr, mask)
            if exits != self._exits:
                for gone in self._parked.values():
                    mask = mask and mask.where(~gone)
        return mask

    def _announce(self, instr: ir.Instr, mask: Mask) -> None:
        for observer in self.observers:
            observer.instruction(instr, mask)

    def _operands(self, operands: Sequence[ir.Operand]) -> list[Any]:
        return [self.values[operand] for operand in operands]

    def _compute(self, instr: ir.Compute, mask: Mask) -> None:
        assert instr.dest
        args = self._operands(instr.args)
        if instr.guard and (faulty := mask.where(instr.guard.bad(args[-1], args[0].dtype))):
            value = at(args[-1], faulty.lanes[0])
            summary = instr.guard.summary.format(value=value, kind=args[0].dtype)
            raise self._fault("arithmetic", summary, instr, faulty, instr.guard.remedy)
        if instr.op.across_lanes:
            args.insert(0, mask.bits)
        result = instr.op.function(*args)
        if not mask.full and instr in self.compiled.merges and instr.dest in self.values:
            merge: Any = pointers.merged if isinstance(instr.dest.type, ArrayType) else np.where
            result = merge(mask.bits, result, self.values[instr.dest])
        self.values[instr.dest] = result

    def _fault(
        self, kind: str, summary: str, instr: ir.Instr, lanes: Mask, remedy: str
    ) -> KernelError:
        return KernelError(kind, summary, instr.where, [faults.who(self.batch, lanes)], remedy)

    def _derive(self, instr: ir.Derive, mask: Mask) -> None:
        assert instr.dest
        array, *rest = self._operands(instr.args)
        numbers = [value.astype(np.intp) for value in rest]
        if instr.how == "extent":
            result = pointers.extent(array, int(numbers[0]))
        elif instr.how == "index":
            result = pointers.mapped(array, lambda pointer: pointer.index(numbers))
        elif instr.how == "shift":
            result = pointers.mapped(array, lambda pointer: pointer.shift(numbers[0]))
        else:
            assert isinstance(instr.dest.type, ArrayType)
            element = instr.dest.type.element
            for pointer, lanes in pointers.parts(array, mask):
                if faulty := lanes.where(pointer.misalignment(element) != 0):
                    raise faults.misaligned(instr, pointer, element, self.batch, faulty)
            result = pointers.mapped(array, lambda pointer: pointer.view(element, mask))
        self.values[instr.dest] = result

    def _access(self, instr: ir.Access, mask: Mask) -> None:
        result = None
        for pointer, lanes in pointers.parts(self.values[instr.args[0]], mask):
            found = self._access_through(instr, pointer, lanes)
            result = found if result is None else np.where(lanes.bits, found, result)
        if instr.dest:
            self.values[instr.dest] = result

    def _locate(self, instr: ir.Access, pointer: Pointer, mask: Mask) -> Any:
        """Each active lane's element, checked against each of its dimensions."""
        place, bad = mask.pick(pointer.start), mask.pick(pointer.stray_extent) != IN_RANGE
        for axis, (operand, extent) in enumerate(zip(instr.indices, pointer.shape)):
            index = mask.pick(self.values[operand]).astype(np.intp)
            if np.count_nonzero(beyond := outside(index, mask.pick(extent))):
                bad = bad | beyond
            stride = pointer.stride(axis)
            index = index if stride == 1 else index * stride
            place = place + index if place.ndim or place else index
        if np.count_nonzero(bad):
            faulty = Mask(mask.spread(np.broadcast_to(bad, mask.count)))
            program = self.compiled.program
            raise faults.out_of_bounds(instr, pointer, self.batch, faulty, program, self.values)
        return place

    def _access_through(self, instr: ir.Access, pointer: Pointer, mask: Mask) -> Any:
        place = self._locate(instr, pointer, mask)
        index = place if place.ndim else np.full(mask.count, place)
        values, order = self._operands(instr.values), None
        if isinstance(instr, ir.Atomic):
            if atomics.order_matters(instr.op, values[0].dtype, instr.dest is not None):
                order = self.random.permutation(mask.count)
        stored = mask.pick(values[0]) if isinstance(instr, ir.Store) else None
        event = Access(instr, mask, pointer, index, stored, order)
        for observer in self.observers:
            observer.access(event)
        memory, buffer = event.memory, pointer.declared.buffer
        for watch in self._watches:
            watch.touched[instr].add(buffer)
        if isinstance(instr, ir.Load):
            return mask.spread(memory[index]) if place.ndim else memory[index[:1]][0]
        buffer.before_write(pointer.declared.name, instr.where)
        before, found = memory[index] if self._watches else None, None
        if not isinstance(instr, ir.Atomic):
            memory[index] = stored
        elif order is None:
            atomics.apply_unordered(instr.op, memory, index, mask.each(values[0]))
        else:
            operands = [mask.each(value) for value in values]
            found = mask.spread(atomics.apply_in_order(instr.op, memory, index, operands, order))
        if before is not None and before.tobytes() != memory[index].tobytes():
            for watch in self._watches:
                watch.changed.add(buffer)
        return found

    def _barrier(self, instr: ir.Barrier, mask: Mask) -> None:
        batch, threads = self.batch, self.batch.geometry.threads
        arrived = np.ones(batch.blocks, bool)
        if mask.count != batch.blocks * threads:
            arrivals = mask.bits.reshape(batch.blocks, -1).sum(axis=1)
            arrived = arrivals == threads
            if arrivals[~arrived].any():
                raise faults.partial_barrier(instr, batch, mask, arrivals)
        for observer in self.observers:
            observer.barrier(instr, arrived)

    def _fence(self, instr: ir.Fence, mask: Mask) -> None:
        for observer in self.observers:
            observer.fence(instr, mask)

    def _check(self, instr: ir.Check, mask: Mask) -> None:
        holds, *values = self._operands(instr.args)
        if faulty := mask.where(~holds):
            text = faults.formatted(instr.text, values, faulty.lanes[0])
            if instr.kind == "assert":
                raise self._fault("assert", text or "the assertion failed", instr, faulty, "")
            if self.settings.checks:
                summary = f"`{text}` is read before this thread has assigned it"
                raise self._fault(instr.kind, summary, instr, faulty, "assign it on every path")

    def _print(self, instr: ir.Print, mask: Mask) -> None:
        values = self._operands(instr.args)
        sys.stdout.write("".join(faults.formatted(instr.text, values, lane) for lane in mask.lanes))

    def _if(self, instr: ir.If, mask: Mask) -> None:
        condition = self.values[instr.args[0]]
        taken = mask.where(condition)
        self._run(instr.body, taken)
        if instr.orelse and taken is not mask:
            self._run(instr.orelse, mask.where(~condition))

    def _exit(self, instr: ir.Exit, mask: Mask) -> None:
        self._parked[instr.label] = self._parked.get(instr.label, False) | mask.bits
        self._exits += 1

    def _block(self, instr: ir.Block, mask: Mask) -> None:
        self._run(instr.body, mask)
        self._parked.pop(instr.label, None)

    def _for(self, loop: ir.For, entered: Mask) -> None:
        assert loop.dest
        counter, stop, step = self._operands(loop.args)
        if faulty := entered.where(step == 0):
            raise self._fault("arithmetic", "the step of a range is zero", loop, faulty, "")
        trips, step = _trips(counter, stop, step), step.astype(counter.dtype)
        mask: Mask | None = entered
        shortest, longest = 0, int(entered.pick(trips).max())
        self._loops += 1
        for done in range(longest):
            if mask and done >= shortest and (mask := mask.where(trips > done)):
                shortest = int(mask.pick(trips).min())
            if mask is None:
                break
            if self._loops == 1 and done % 32 == 31:
                batch = self.batch
                hooks.progress(
                    (batch.first + batch.blocks * done / longest) / batch.geometry.blocks
                )
            self.values[loop.dest] = counter
            self._announce(loop, mask)
            mask = self._run(loop.body, mask)
            counter = counter + step
        self._loops -= 1
        self._parked.pop(loop.label, None)

    def _while(self, loop: ir.While, entered: Mask) -> None:
        mask: Mask | None = entered
        self._loops += 1
        for done in count():
            if mask is None:
                break
            self._announce(loop, mask)
            if done >= self.settings.max_passes or (done >= 16 and done.bit_count() == 1):
                mask = self._watched_pass(loop, mask, done)
            else:
                mask = self._run(loop.body, mask)
        self._loops -= 1
        self._parked.pop(loop.label, None)

    def _watched_pass(self, loop: ir.While, mask: Mask, done: int) -> Mask | None:
        watch = Watch(loop, {reg: self.values[reg] for reg in self.compiled.liveness.carried[loop]})
        self._watches.append(watch)
        remaining = self._run(loop.body, mask)
        self._watches.pop()
        if remaining is mask and watch.is_stuck(self.values, mask):
            raise faults.hang(loop, self.batch, mask, None, watch.spins)
        if remaining and done >= self.settings.max_passes:
            raise faults.hang(loop, self.batch, remaining, done, watch.spins)
        return remaining


def _trips(start: Any, stop: Any, step: Any) -> Any:
    """The length of each lane's range, found without overflow."""
    rising = step > 0
    low, high = np.where(rising, start, stop), np.where(rising, stop, start)
    span = bits(np.subtract(high, low)).astype(np.uint64)
    return np.where(low < high, (span - 1) // bits(np.abs(step)) + 1, 0)[()]


_HANDLERS: dict[type, Callable[[Executor, Any, Mask], None]] = {
    ir.Compute: Executor._compute,
    ir.Derive: Executor._derive,
    ir.Load: Executor._access,
    ir.Store: Executor._access,
    ir.Atomic: Executor._access,
    ir.Barrier: Executor._barrier,
    ir.Fence: Executor._fence,
    ir.Check: Executor._check,
    ir.Print: Executor._print,
    ir.If: Executor._if,
    ir.Exit: Executor._exit,
    ir.Block: Executor._block,
    ir.For: Executor._for,
    ir.While: Executor._while,
}
