"""Dependence analysis: backward slices, uniformity within a warp, and what a pointer points to."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from histostory.ir import nodes
from histostory.ir.nodes import Allocation, Body, Const, Instr, Label, Operand, Region, Value
from histostory.ir.opcodes import Op, Space
from histostory.ir.types import POINTER

_ESCAPING_OPS = Op.CONVERT, Op.PACK, Op.EXTRACT  # a pointer cannot be traced through them
_PER_LANE_SPECIALS = "threadIdx", "laneid"


class Dependence:
    """The definitions and the nesting of a body's instructions, and the analyses built on them."""

    def __init__(
        self, body: Body, has_tensors: bool = False, outer: "Dependence | None" = None
    ) -> None:
        """If the body is only part of a program, `outer` is the graph of the whole program."""
        self._has_tensors = has_tensors
        self._outer = outer
        self.instructions: list[Instr] = []
        self.definition: dict[Operand, Instr] = {}
        self.parent: dict[Instr, Region | None] = {}
        # A region's result or a loop's parameter is a phi. These are its incoming operands.
        self.phi_operands: dict[Operand, list[Operand]] = {}
        self._jumps: dict[Label, list[Instr]] = defaultdict(list)
        self._origins: dict[Operand, frozenset[Operand] | None] = {}
        self._visit(body, None)

    def _visit(self, body: Body, parent: Region | None) -> None:
        for instr in body:
            self.instructions.append(instr)
            self.parent[instr] = parent
            for value in instr.results:
                self.definition[value] = instr
            if isinstance(instr, Region):
                self._visit_region(instr)
            elif isinstance(instr, nodes.Exit) and nodes.is_jump(instr, parent):
                self._jumps[instr.label].append(instr)

    def _visit_region(self, region: Region) -> None:
        for index, result in enumerate(region.results):
            self.phi_operands[result] = [each.args[index] for each in region.label.exits]
        if isinstance(region, nodes.Loop):
            last = region.body[-1]
            sources = (region, last) if isinstance(last, nodes.Repeat) else (region,)
            for index, parameter in enumerate(region.parameters):
                self.definition[parameter] = region
                self.phi_operands[parameter] = [source.args[index] for source in sources]
        for body in region.bodies:
            self._visit(body, region)

    def enclosing(self, instr: Instr, kind: type[Region]) -> Region | None:
        """Returns the innermost region of that kind around the instruction."""
        region = self.parent[instr]
        while region and not isinstance(region, kind):
            region = self.parent[region]
        return region

    def backward_slice(
        self,
        wanted: Iterable[Instr],
        reaching_writes: Callable[[Instr], Iterable[Instr]] = lambda _: (),
    ) -> set[Instr | Operand]:
        """Returns the backward slice of the wanted instructions, by data and control dependence.

        `reaching_writes` gives the writes whose values an instruction may read.
        """
        needed: set[Instr | Operand] = set()
        pending: list[Instr | Operand | None] = list(wanted)
        while pending:
            item = pending.pop()
            if item is None or isinstance(item, Const) or item in needed:
                continue
            needed.add(item)
            if isinstance(item, Value):
                pending.append(self.definition.get(item))
                pending += self.phi_operands.get(item, ())
                continue
            pending.append(self.parent[item])
            pending += reaching_writes(item)
            if isinstance(item, Region):
                pending += self._jumps[item.label]
            # An operand of a phi is needed only if the phi is, and `choices` covers that.
            if not isinstance(item, nodes.Loop | nodes.Exit | nodes.Repeat):
                pending += item.args
        return needed

    def derived_values(self) -> defaultdict[Operand, list[Operand]]:
        """Maps each operand to the phis and the results of pure operations that take it."""
        derived = defaultdict[Operand, list[Operand]](list)
        for value, instr in self.definition.items():
            is_pure = isinstance(instr, nodes.Compute | nodes.Warp)
            sources = instr.args if is_pure else self.phi_operands.get(value, ())
            for source in sources:
                derived[source].append(value)
        return derived

    @cached_property
    def varying(self) -> set[Operand]:
        """The values that a compiler cannot show to be the same in all lanes of a warp."""
        users: dict[Operand, list[Operand]] = defaultdict(list)
        pending: list[Operand] = []
        for instr in self.instructions:
            if not isinstance(instr, nodes.Loop):
                for arg in instr.args:
                    users[arg] += instr.results
            if isinstance(instr, nodes.Atomic):
                pending += instr.results
        for phi, choices in self.phi_operands.items():
            for choice in choices:
                users[choice].append(phi)
        specials = (each for each in users if isinstance(each, nodes.Special))
        pending += (each for each in specials if each.name.startswith(_PER_LANE_SPECIALS))
        varying: set[Operand] = set()
        while pending:
            value = pending.pop()
            if value not in varying:
                varying.add(value)
                pending += users[value]
        return varying

    def origins(self, pointer: Operand) -> frozenset[Operand] | None:
        """Returns the allocations and parameters that a pointer may come from. None is unknown."""
        if self._outer:
            return self._outer.origins(pointer)
        if pointer not in self._origins:
            self._origins[pointer] = self._trace(pointer)
        return self._origins[pointer]

    def _trace(self, pointer: Operand) -> frozenset[Operand] | None:
        seen = set()
        roots = set[Operand]()
        pending = [pointer]
        while pending:
            item = pending.pop()
            if item in seen or item == nodes.NULL:
                continue
            seen.add(item)
            instr = self.definition.get(item)
            if item in self.phi_operands:
                pending += self.phi_operands[item]
            elif isinstance(instr, nodes.Compute) and instr.op in (Op.OFFSET, Op.SELECT):
                pending += [arg for arg in instr.args if arg.type is POINTER]
            elif isinstance(instr, nodes.Intrinsic) and instr.name == "element":
                pending += instr.args
            elif isinstance(instr, nodes.Intrinsic):
                roots.add(nodes.TENSORS)
            elif instr is not None:
                return None
            elif isinstance(item, Value):
                roots.add(item)
        return frozenset(roots) if roots or not self._has_tensors else None

    def spaces(self, pointer: Operand) -> set[Space]:
        """Returns the spaces that a pointer may point into. A kernel's parameters point to GM."""
        roots = self.targets(pointer)
        spaces = {root.space if isinstance(root, Allocation) else Space.GM for root in roots}
        return spaces if self.origins(pointer) else spaces | {Space.GM}

    def targets(self, pointer: Operand) -> frozenset[Operand]:
        """Returns the pointer's `origins` or, if those are unknown, everything that has escaped."""
        roots = self.origins(pointer)
        return self._escaped if roots is None else roots

    @cached_property
    def _escaped(self) -> frozenset[Operand]:
        """The origins of the pointers that are stored, packed, shuffled or turned into numbers."""
        if self._outer:
            return self._outer._escaped
        escaped: set[Operand] = {nodes.ELSEWHERE}
        if self._has_tensors:
            escaped.add(nodes.TENSORS)
        for instr in self.instructions:
            for arg in _escaping_operands(instr):
                if arg.type is POINTER:
                    escaped.update(self.origins(arg) or ())
        return frozenset(escaped)

    def accessed_roots(self, accesses: Iterable[Instr]) -> set[Operand]:
        """Returns the allocations and parameters that these accesses may touch."""
        return {root for access in accesses for root in self.targets(access.args[0])}


def _escaping_operands(instr: Instr) -> tuple[Operand, ...]:
    if isinstance(instr, nodes.Access):
        return instr.args[1:]
    if isinstance(instr, nodes.Compute) and instr.op in _ESCAPING_OPS:
        return instr.args
    return instr.args if isinstance(instr, nodes.Warp) else ()
