"""Replaces every call by its function's body."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from histostory.errors import KernelError, Position
from histostory.ir import nodes
from histostory.ir.interpreter import NotConstantError, call_constant
from histostory.ir.nodes import AT_THE_CALL, Allocation, Body, Const, Instr, Program
from histostory.ir.passes.rewriter import Operands, Rewriter
from histostory.ir.types import POINTER

MOST_LEVELS = 256  # of branches, loops and calls inside each other
_FRAMES_PER_LEVEL = 20


def inline(program: Program) -> Program:
    if not any(isinstance(instr, nodes.Call) for instr in nodes.walk(program.body)):
        return program
    return _Inliner(program).run()


def too_deep(where: Position) -> KernelError:
    summary = "the kernel is nested too deeply: branches, loops and calls may stand "
    summary += f"{MOST_LEVELS} deep inside each other"
    return KernelError("compile", summary, where, remedy="use a loop, a table or a switch")


@contextmanager
def room_to_recurse(where: Position) -> Iterator[None]:
    """Whatever walks a program recurses into its regions, deeper than Python allows by default."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _FRAMES_PER_LEVEL * MOST_LEVELS))
    try:
        yield
    except RecursionError:
        raise too_deep(where) from None
    finally:
        sys.setrecursionlimit(before)


def _declared_in(function: nodes.Function) -> set[nodes.Operand]:
    return {each.args[0] for each in nodes.walk(function.body) if type(each) is nodes.Declare}


def _exposed_by(function: nodes.Function) -> list[Allocation]:
    """The locals whose address may outlive a call: it is returned, stored or passed on."""
    sources: dict[nodes.Operand, set[Allocation]] = {each: {each} for each in function.locals}
    found: set[Allocation] = set()
    for instr in nodes.walk(function.body) if sources else ():
        given = [sources[each] for each in instr.args if each in sources]
        if isinstance(instr, nodes.Store):
            found |= sources.get(instr.args[1], set())
        elif isinstance(instr, nodes.Exit) or (isinstance(instr, nodes.Call) and _stores(instr)):
            found.update(*given)
        if given and isinstance(instr, nodes.Compute | nodes.Call):
            pointers = (each for each in instr.results if each.type is POINTER)
            sources |= dict.fromkeys(pointers, set[Allocation]().union(*given))
    return [each for each in function.locals if each in found]


def _stores(call: nodes.Call) -> bool:
    """Whether its function stores one of the pointers that it is given, as a constructor may."""
    pointers = {each for each in call.function.parameters if each.type is POINTER}
    body = call.function.body
    return any(isinstance(each, nodes.Store) and each.args[1] in pointers for each in body)


class _Inliner(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._lines = [program.where]  # of the calls that are being inlined
        self._open: list[nodes.Function] = []
        self._levels = -1  # the kernel's own body is none
        self._declared_in = cache(_declared_in)
        self._exposed_by = cache(_exposed_by)

    def position(self, instr: Instr) -> Position:
        return self._lines[-1] if instr.where is AT_THE_CALL else instr.where

    def body(self, body: Body) -> None:
        self._levels += 1
        if self._levels > MOST_LEVELS + 1:
            raise too_deep(self.builder.where)
        super().body(body)
        self._levels -= 1

    def instruction(self, instr: Instr, args: Operands) -> Operands:
        if not isinstance(instr, nodes.Call):
            return super().instruction(instr, args)
        function = instr.function
        builder = self.builder
        builder.count_instruction()
        if function in self._open:
            return self._recursive(instr, args)
        self.bind(function.parameters, args)
        # Each copy has locals of its own, so that an array may be registers in one and stack in
        # another. They are undefined at every call.
        for old in function.locals:
            self.values[old] = new = Allocation(old.name, old.space, old.holds, old.where)
            if old not in self._declared_in(function):
                builder.emit(nodes.Declare(builder.where, (), (new,)))
        self._lines.append(builder.where)
        self._open.append(function)
        results = self.block(function.label, function.body)
        self._open.pop()
        self._lines.pop()
        for old in self._exposed_by(function) if self.program.is_cpp and self._open else ():
            builder.emit(nodes.End(builder.where, (), (self.values[old],)))
        return results

    def _recursive(self, call: nodes.Call, args: Operands) -> Operands:
        """A function that is being inlined calls itself. A compiler can do that with constants."""
        try:
            return call_constant(call.function, args)
        except NotConstantError:
            summary = f"recursion is not supported: `{call.function.name}` calls itself"
            remedy = "write a loop, or recurse on a template parameter"
            self.builder.emit(nodes.Refusal(self.builder.where, (), (), summary, remedy))
            return tuple(Const.garbage(result.type) for result in call.results)
