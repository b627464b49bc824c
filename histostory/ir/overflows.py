"""Finds the arithmetic whose overflow would matter: it reaches an address, a count or a branch.

The candidates are C++'s signed sums and products, and a copy's length or stride cut to 16 bits.
"""

from collections.abc import Iterable, Iterator

from histostory.errors import KernelWarning, Position
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.folding import overflow_limits
from histostory.ir.nodes import Const, Instr, Operand
from histostory.ir.opcodes import Op, Space
from histostory.ir.types import POINTER

# These are the uses that make an overflow matter, in the words of the warning.
_COPY = "a copy"
_ADDRESS = "an address"
_COUNT = "a count"
_BRANCH = "a branch"
_TAKING_COUNTS = "buffers.", "tensor.", "register.UpdateMask"  # prefixes of intrinsics


class Overflows:
    def __init__(self, graph: Dependence) -> None:
        self._graph = graph
        self.reached_use: dict[Instr, str] = {}  # the use that each instruction's result reaches
        self.warnings: list[KernelWarning] = []  # for the overflows that folding has already seen
        for use in _COPY, _ADDRESS, _COUNT, _BRANCH:
            used = [each for instr in graph.instructions for each in _operands_used_as(instr, use)]
            for value in self._sources(used):
                self._record(value, use)

    def _record(self, value: Operand, use: str) -> None:
        instr = self._graph.definition.get(value)
        if isinstance(value, Const) and value.wrapped:
            where, exact, bits = value.wrapped
            is_new = all(each.where != where for each in self.warnings)
            if is_new and (bits > 16 or use == _COPY):
                self.warnings.append(_warning(where, exact, bits, use))
        elif isinstance(instr, nodes.Compute) and overflow_limits(instr.op, instr.args, value.type):
            if instr.op is not Op.CONVERT or use == _COPY:
                self.reached_use.setdefault(instr, use)

    def _sources(self, values: Iterable[Operand]) -> Iterator[Operand]:
        """Yields the values and all that they are computed from, also through the stack or UB."""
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
                pending += graph.phi_operands.get(value, ())
                if isinstance(instr, nodes.Compute | nodes.Warp):
                    pending += instr.args
                elif isinstance(instr, nodes.Load) and Space.GM not in graph.spaces(instr.args[0]):
                    roots = graph.targets(instr.args[0])
                    pending += (e.args[1] for e in stores if roots & graph.targets(e.args[0]))

    def warning(self, instr: nodes.Compute, exact: int) -> KernelWarning:
        return _warning(instr.where, exact, 8 * instr.results[0].type.size, self.reached_use[instr])


def _operands_used_as(instr: Instr, use: str) -> Iterable[Operand]:
    """Returns the operands that the instruction puts to this use."""
    if isinstance(instr, nodes.Intrinsic):
        if use == _ADDRESS:
            return [each for each in instr.args if each.type is POINTER]
        if not instr.name.startswith("copies." if use == _COPY else _TAKING_COUNTS):
            return ()
        return [each for each in instr.args if each.type is not POINTER]
    if use == _BRANCH:
        is_choice = isinstance(instr, nodes.If) or getattr(instr, "op", None) is Op.SELECT
        return instr.args[:1] if is_choice else ()
    if use == _COUNT:
        return instr.args if isinstance(instr, nodes.Threads) else ()
    return instr.args[:1] if isinstance(instr, nodes.Access) and use == _ADDRESS else ()


def _warning(where: Position, exact: int, bits: int, use: str) -> KernelWarning:
    if bits == 16:
        summary = f"a copy's length or stride of {exact:,} is cut to the 16 bits of its field"
        remedy = "use DataCopyExtParams, or copy in tiles"
    else:
        summary = f"this overflows int{bits}, at {exact:,}, and the result reaches {use}"
        remedy = "compute it in int64_t"
        if bits >= 64:
            remedy = "use an unsigned type if it is meant to wrap"
    return KernelWarning("arithmetic", f"{summary}; {remedy}", where)
