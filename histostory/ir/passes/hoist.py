"""Loop-invariant code motion: computes before a loop what is the same in all of its iterations."""

from copy import copy
from dataclasses import replace

from histostory.ir import nodes
from histostory.ir.nodes import Body, Operand, Program


def hoist(program: Program) -> Program:
    # An access's last step of address arithmetic stays with it. Hoisting those would hold a
    # register for every access in the loop, which a compiler avoids.
    code = list(nodes.walk(program.body))
    if not any(isinstance(instr, nodes.Loop) for instr in code):
        return program
    addresses = {instr.args[0] for instr in code if isinstance(instr, nodes.Access)}
    return replace(program, body=_hoist_loops(program.body, addresses))


def _with_bodies(region: nodes.Region, bodies: list[Body]) -> nodes.Region:
    new = copy(region)
    new.body = bodies[0]
    if isinstance(new, nodes.If):
        new.orelse = bodies[1]
    return new


def _hoist_loops(body: Body, addresses: set[Operand]) -> Body:
    code: Body = []
    for instr in body:
        if isinstance(instr, nodes.Region):
            bodies = [_hoist_loops(inner, addresses) for inner in instr.bodies]
            if isinstance(instr, nodes.Loop):
                varying = {*instr.parameters, *nodes.definitions(bodies[0])}
                bodies = [_lift_invariants(bodies[0], varying, addresses, code)]
            instr = _with_bodies(instr, bodies)
        code.append(instr)
    return code


def _lift_invariants(
    body: Body, varying: set[Operand], addresses: set[Operand], lifted: Body
) -> Body:
    """Returns the body without its invariant computations, which are appended to `lifted`."""
    code: Body = []
    for instr in body:
        if isinstance(instr, nodes.If | nodes.Block):
            bodies = [_lift_invariants(inner, varying, addresses, lifted) for inner in instr.bodies]
            instr = _with_bodies(instr, bodies)
        elif isinstance(instr, nodes.Compute) and varying.isdisjoint(instr.args):
            if instr.results[0] not in addresses:
                varying.remove(instr.results[0])
                lifted.append(instr)
                continue
        code.append(instr)
    return code
