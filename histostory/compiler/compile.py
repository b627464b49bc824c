"""Compiles a kernel for the types of its arguments."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from histostory.compiler import ir
from histostory.compiler.builder import Builder
from histostory.compiler.dependence import LoadGroups, written_arrays
from histostory.compiler.effort import Effort, efforts
from histostory.compiler.liveness import Liveness
from histostory.compiler.optimize import optimize
from histostory.compiler.registers import registers_needed
from histostory.compiler.source import Function
from histostory.compiler.statements import Statements
from histostory.compiler.types import Type
from histostory.compiler.values import Static, Value
from histostory.errors import KernelError


@dataclass(frozen=True)
class Compiled:
    """A program, and what the device needs to know of it."""

    program: ir.Program
    liveness: Liveness
    merges: set[ir.Instr]
    written: set[ir.Reg]
    load_groups: dict[ir.Instr, int]
    efforts: dict[ir.Instr, Effort]
    registers: int


def compile_kernel(function: Function, types: Mapping[str, Type | Static]) -> Compiled:
    """Nothing is cached but the parse: it takes milliseconds, and no constant can go stale."""
    builder = Builder(function.where)
    arguments: dict[str, Value] = {}
    for name, kind in types.items():
        if isinstance(kind, Static):
            arguments[name] = kind
        else:
            arguments[name] = builder.parameters[name] = ir.Reg(kind)
    try:
        with np.errstate(all="ignore"):
            Statements(builder, function, ()).lower_function(arguments)
        body = optimize(tuple(builder.code))
    except RecursionError:
        raise KernelError("compile", "the kernel is nested too deeply", function.where) from None
    allocations = tuple(builder.allocations.values())
    program = ir.Program(function.where, builder.parameters, builder.specials, allocations, body)
    liveness = Liveness(body)
    return Compiled(
        program,
        liveness,
        liveness.merges(body),
        written_arrays(body),
        LoadGroups(body).of,
        efforts(body),
        registers_needed(program, liveness),
    )
