"""What any C compiler does, so that we count and allocate for the code that a chip would run."""

from dataclasses import replace

from histostory.compiler import ir
from histostory.compiler.ir import Body
from histostory.compiler.liveness import Liveness


def optimize(body: Body) -> Body:
    return _hoisted(_pruned(body, Liveness(body)))


def _pruned(body: Body, liveness: Liveness) -> Body:
    """Without the instructions whose results nobody uses. Those that can fault stay."""
    kept = []
    for instr in body:
        if isinstance(instr, ir.If):
            instr = replace(
                instr, body=_pruned(instr.body, liveness), orelse=_pruned(instr.orelse, liveness)
            )
        elif isinstance(instr, ir.Block):
            instr = replace(instr, body=_pruned(instr.body, liveness))
        elif liveness.is_dead(instr):
            continue
        kept.append(instr)
    return tuple(kept)


def _hoisted(body: Body) -> Body:
    """With what is the same in every pass of a loop computed before it."""
    result: list[ir.Instr] = []
    for instr in body:
        if isinstance(instr, ir.If):
            instr = replace(instr, body=_hoisted(instr.body), orelse=_hoisted(instr.orelse))
        elif isinstance(instr, ir.Block):
            inner = _hoisted(instr.body)
            if isinstance(instr, ir.Loop):
                varying = {instr.dest, *(each.dest for each in ir.walk(inner))}
                inner = _without_invariants(inner, varying, result)
            instr = replace(instr, body=inner)
        result.append(instr)
    return tuple(result)


def _without_invariants(body: Body, varying: set[ir.Reg | None], lifted: list[ir.Instr]) -> Body:
    kept = []
    for instr in body:
        if isinstance(instr, ir.If):
            arms = [_without_invariants(arm, varying, lifted) for arm in (instr.body, instr.orelse)]
            instr = replace(instr, body=arms[0], orelse=arms[1])
        elif isinstance(instr, ir.Block):
            instr = replace(instr, body=_without_invariants(instr.body, varying, lifted))
        elif ir.is_pure(instr) and instr.dest and not instr.dest.variable:
            if not ir.reads(instr) & varying:
                varying.remove(instr.dest)
                lifted.append(instr)
                continue
        kept.append(instr)
    return tuple(kept)
