"""What any C compiler does, so that we count and allocate for the code that a chip would run.

A pass takes a program and returns one. If it has nothing to do, it returns the same object.
"""

from histostory.ir.nodes import Program
from histostory.ir.passes.dead_code import remove_dead_code
from histostory.ir.passes.definedness import check_shuffles
from histostory.ir.passes.fold import fold
from histostory.ir.passes.hoist import hoist
from histostory.ir.passes.inline import inline
from histostory.ir.passes.promote import promote
from histostory.ir.passes.unroll import unroll, unroll_by_factors

# Each round unrolls one level of a loop nest, or frees one level of pointers to locals.
_MOST_ROUNDS = 32


def optimize(program: Program) -> Program:
    return finish(simplify(program))


def simplify(program: Program) -> Program:
    """The passes that find constants, and with them the code that never runs."""
    program = inline(program)
    for _ in range(_MOST_ROUNDS):
        changed = promote(program)
        if changed is program:
            changed = unroll(program)
        if changed is program:
            break
        program = remove_dead_code(changed)
    return program


def finish(program: Program) -> Program:
    program = hoist(fold(program))
    return remove_dead_code(check_shuffles(fold(hoist(unroll_by_factors(program)))))
