"""Finds the arithmetic whose overflow would matter: it reaches an address, a count or a branch.

That is C++'s signed sums and products, and a copy's length or stride that is cut to 16 bits.
"""

from collections.abc import Iterable, Iterator

from histostory.errors import KernelWarning, Position
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.folding import limits_for
from histostory.ir.nodes import Const, Instr, Operand
from histostory.ir.opcodes import Op, Space
from histostory.ir.types import POINTER

_COPY = "a copy"
_COUNTED = "buffers.", "tensor.", "register.UpdateMask"  # the intrinsics that take counts


class Overflows:
    def __init__(self, graph: Dependence) -> None:
        self._graph = graph
        self.reach: dict[Instr, str] = {}  # what each such instruction's result reaches
        self.warnings: list[KernelWarning] = []  # for those that were folded into constants
        for use in _COPY, "an address", "a count", "a branch":
            for value in self._behind(e for i in graph.instructions for e in _operands(i, use)):
                self._note(value, use)

    def _note(self, value: Operand, use: str) -> None:
        instr = self._graph.definition.get(value)
        if isinstance(value, Const) and value.wrapped:
            where, exact, bits = value.wrapped
            is_new = all(each.where != where for each in self.warnings)
            if is_new and (bits > 16 or use == _COPY):
                self.warnings.append(_warning(where, exact, bits, use))
        elif isinstance(instr, nodes.Compute) and limits_for(instr.op, instr.args, value.type):
            if instr.op is not Op.CONVERT or use == _COPY:
                self.reach.setdefault(instr, use)

    def _behind(self, values: Iterable[Operand]) -> Iterator[Operand]:
        """What they are computed from, also by way of the stack or UB."""
        graph = self._graph
        pending = list(values)
        seen = set[Operand]()
        stores = [each for each in graph.instructions if isinstance(each, nodes.Store)]
        while pending:
            value = pending.pop()
            if isinstance(value, Const):
                yield value
            elif value not in seen:
                seen.add(value)
                yield value
                instr = graph.definition.get(value)
                pending += graph.choices.get(value, ())
                if isinstance(instr, nodes.Compute | nodes.Warp):
                    pending += instr.args
                elif isinstance(instr, nodes.Load) and Space.GM not in graph.spaces(instr.args[0]):
                    roots = graph.targets(instr.args[0])
                    pending += (e.args[1] for e in stores if roots & graph.targets(e.args[0]))

    def warning(self, instr: nodes.Compute, exact: int) -> KernelWarning:
        return _warning(instr.where, exact, 8 * instr.results[0].type.size, self.reach[instr])


def _operands(instr: Instr, use: str) -> Iterable[Operand]:
    if isinstance(instr, nodes.Intrinsic):
        if use == "an address":
            return [each for each in instr.args if each.type is POINTER]
        is_such = instr.name.startswith("copies." if use == _COPY else _COUNTED)
        return [each for each in instr.args if is_such and each.type is not POINTER]
    if use == "a branch":
        is_choice = isinstance(instr, nodes.If) or getattr(instr, "op", None) is Op.SELECT
        return instr.args[:1] if is_choice else ()
    if use == "a count":
        return instr.args if isinstance(instr, nodes.Threads) else ()
    return instr.args[:1] if isinstance(instr, nodes.Access) and use != _COPY else ()


def _warning(where: Position, exact: int, bits: int, use: str) -> KernelWarning:
    message = f"this overflows int{bits}, at {exact:,}, and the result reaches {use}; "
    message += (
        "compute it in int64_t" if bits < 64 else "use an unsigned type if it is meant to wrap"
    )
    if bits == 16:
        message = f"a copy's length or stride of {exact:,} is cut to the 16 bits of its field; "
        message += "use DataCopyExtParams, or copy in tiles"
    return KernelWarning("arithmetic", message, where)
