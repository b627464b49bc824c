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
    """Raises Python's recursion limit, because walks of a program recurse into its regions."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _FRAMES_PER_LEVEL * MOST_LEVELS))
    try:
        yield
    except RecursionError:
        raise too_deep(where) from None
    finally:
        sys.setrecursionlimit(before)


def _declared_locals(function: nodes.Function) -> set[nodes.Operand]:
    return {each.args[0] for each in nodes.walk(function.body) if type(each) is nodes.Declare}


def _escaping_locals(function: nodes.Function) -> list[Allocation]:
    """Returns the locals whose address may outlive a call: it is returned, stored or passed on."""
    if not function.locals:
        return []
    # This maps each pointer to the locals that it may point into.
    sources: dict[nodes.Operand, set[Allocation]] = {each: {each} for each in function.locals}
    escaping: set[Allocation] = set()
    for instr in nodes.walk(function.body):
        given = [sources[each] for each in instr.args if each in sources]
        if isinstance(instr, nodes.Store):
            escaping |= sources.get(instr.args[1], set())
        elif isinstance(instr, nodes.Exit):
            escaping.update(*given)
        elif isinstance(instr, nodes.Call) and _stores_a_parameter(instr):
            escaping.update(*given)
        if given and isinstance(instr, nodes.Compute | nodes.Call):
            pointers = (each for each in instr.results if each.type is POINTER)
            sources |= dict.fromkeys(pointers, set[Allocation]().union(*given))
    return [each for each in function.locals if each in escaping]


def _stores_a_parameter(call: nodes.Call) -> bool:
    """Whether the callee stores one of the pointers that it is given, as a constructor may."""
    pointers = {each for each in call.function.parameters if each.type is POINTER}
    body = call.function.body
    return any(isinstance(each, nodes.Store) and each.args[1] in pointers for each in body)


class _Inliner(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._call_sites = [program.where]
        self._call_stack: list[nodes.Function] = []
        self._levels = -1  # the kernel's own body does not count
        self._declared_locals = cache(_declared_locals)
        self._escaping_locals = cache(_escaping_locals)

    def position(self, instr: Instr) -> Position:
        return self._call_sites[-1] if instr.where is AT_THE_CALL else instr.where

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
        if function in self._call_stack:
            return self._evaluate_recursion(instr, args)
        self.bind(function.parameters, args)
        # Each copy has locals of its own, so that an array may be registers in one and stack in
        # another. They are undefined at every call.
        for old in function.locals:
            new = Allocation(old.name, old.space, old.holds, old.where)
            self.values[old] = new
            if old not in self._declared_locals(function):
                builder.emit(nodes.Declare(builder.where, (), (new,)))
        self._call_sites.append(builder.where)
        self._call_stack.append(function)
        results = self.block(function.label, function.body)
        self._call_stack.pop()
        self._call_sites.pop()
        if self.program.is_cpp and self._call_stack:
            for old in self._escaping_locals(function):
                builder.emit(nodes.End(builder.where, (), (self.values[old],)))
        return results

    def _evaluate_recursion(self, call: nodes.Call, args: Operands) -> Operands:
        """Evaluates a recursive call at compile time, as a compiler can, or else refuses it."""
        try:
            return call_constant(call.function, args)
        except NotConstantError:
            summary = f"recursion is not supported: `{call.function.name}` calls itself"
            remedy = "write a loop, or recurse on a template parameter"
            self.builder.emit(nodes.Refusal(self.builder.where, (), (), summary, remedy))
            return tuple(Const.garbage(result.type) for result in call.results)
