"""The optimisations of any C compiler, so that counts and registers are those of a chip's code.

A pass takes a program and returns one. `promote` and `unroll` return the same object if they have
nothing to do, which is how `simplify` knows that it is finished.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from histostory.ir.nodes import Program, Variant
from histostory.ir.passes.dead_code import remove_dead_code
from histostory.ir.passes.definedness import check_shuffles
from histostory.ir.passes.hoist import hoist
from histostory.ir.passes.inline import inline
from histostory.ir.passes.promote import promote, promote_with_marks
from histostory.ir.passes.rewriter import fold
from histostory.ir.passes.tracking import track_undefined
from histostory.ir.passes.unroll import unroll, unroll_by_factors

# Each round unrolls one level of a loop nest, or frees one level of pointers to locals.
_MOST_ROUNDS = 32


def optimize(program: Program) -> Program:
    return replace(finish(simplify(program)), variant=partial(variant, program, _unchanged))


def variant(written: Program, clean: Callable[[Program], Program], kind: Variant) -> Program:
    """Compiles a slower form from the unoptimised program.

    `clean` removes the front end's marks.
    """
    if kind is Variant.IN_ORDER:
        return remove_dead_code(clean(simplify(written)))
    simplified = clean(simplify(written, marks_undefined=True))
    return track_undefined(remove_dead_code(hoist(fold(simplified))))


def _unchanged(program: Program) -> Program:
    return program


def simplify(program: Program, marks_undefined: bool = False) -> Program:
    """Runs the passes that find constants, and with them the code that never runs."""
    program = inline(program)
    for _ in range(_MOST_ROUNDS):
        changed = promote_with_marks(program) if marks_undefined else promote(program)
        if changed is program:
            changed = unroll(program)
        if changed is program:
            break
        program = remove_dead_code(changed)
    return program


def finish(program: Program) -> Program:
    """Runs the passes that only make the code faster, and adds the checks of shuffles."""
    program = hoist(fold(program))
    program = fold(hoist(unroll_by_factors(program)))
    return remove_dead_code(check_shuffles(program))
