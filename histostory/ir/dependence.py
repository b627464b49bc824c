"""What depends on what: a value on the code behind it, and a pointer on its allocations."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from histostory.ir import nodes
from histostory.ir.nodes import Allocation, Body, Const, Instr, Label, Operand, Region, Value
from histostory.ir.opcodes import Op, Space
from histostory.ir.types import POINTER

_HIDING = Op.CONVERT, Op.PACK, Op.EXTRACT
_OWN = "threadIdx", "laneid"


class Dependence:
    def __init__(
        self, body: Body, has_tensors: bool = False, outer: "Dependence | None" = None
    ) -> None:
        """`outer` is of a whole program, if the body is only some of its regions."""
        self._has_tensors = has_tensors
        self._outer = outer
        self.instructions: list[Instr] = []
        self.definition: dict[Operand, Instr] = {}
        self.parent: dict[Instr, Region | None] = {}
        # For a region's result or a loop's parameter, the operands that it may be.
        self.choices: dict[Operand, list[Operand]] = {}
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
                self._region(instr)
            elif isinstance(instr, nodes.Exit) and nodes.is_jump(instr, parent):
                self._jumps[instr.label].append(instr)

    def _region(self, region: Region) -> None:
        for index, result in enumerate(region.results):
            self.choices[result] = [each.args[index] for each in region.label.exits]
        if isinstance(region, nodes.Loop):
            last = region.body[-1]
            sources = (region, last) if isinstance(last, nodes.Repeat) else (region,)
            for index, parameter in enumerate(region.parameters):
                self.definition[parameter] = region
                self.choices[parameter] = [source.args[index] for source in sources]
        for body in region.bodies:
            self._visit(body, region)

    def enclosing(self, instr: Instr, kind: type[Region]) -> Region | None:
        """The nearest region of that kind around it."""
        region = self.parent[instr]
        while region and not isinstance(region, kind):
            region = self.parent[region]
        return region

    def behind(
        self, wanted: Iterable[Instr], feeders: Callable[[Instr], Iterable[Instr]] = lambda _: ()
    ) -> set[Instr | Operand]:
        """The instructions and values without which those wanted could not do the same.

        `feeders` gives the writes that an instruction's reads may find.
        """
        found: set[Instr | Operand] = set()
        pending: list[Instr | Operand | None] = list(wanted)
        while pending:
            if (item := pending.pop()) is None or isinstance(item, Const) or item in found:
                continue
            found.add(item)
            if isinstance(item, Value):
                pending.append(self.definition.get(item))
                pending += self.choices.get(item, ())
                continue
            pending.append(self.parent[item])
            pending += feeders(item)
            if isinstance(item, Region):
                pending += self._jumps[item.label]
            # What a loop or an exit hands on is needed only if its receiver is.
            if not isinstance(item, nodes.Loop | nodes.Exit | nodes.Repeat):
                pending += item.args
        return found

    @cached_property
    def varying(self) -> set[Operand]:
        """The values that a compiler cannot show to be the same in all lanes of a warp."""
        users: dict[Operand, list[Operand]] = defaultdict(list)
        pending: list[Operand] = []
        for instr in self.instructions:
            for arg in () if isinstance(instr, nodes.Loop) else instr.args:
                users[arg] += instr.results
            if isinstance(instr, nodes.Atomic):
                pending += instr.results
        for receiver, choices in self.choices.items():
            for choice in choices:
                users[choice].append(receiver)
        pending += (v for v in users if isinstance(v, nodes.Special) and v.name.startswith(_OWN))
        found: set[Operand] = set()
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += users[value]
        return found

    def origins(self, pointer: Operand) -> frozenset[Operand] | None:
        """The allocations and parameters that a pointer may come from; None if it may be any."""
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
            if (item := pending.pop()) in seen or item == nodes.NULL:
                continue
            seen.add(item)
            instr = self.definition.get(item)
            if item in self.choices:
                pending += self.choices[item]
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
        """Where it may point. A kernel's parameters point to GM."""
        roots = self.targets(pointer)
        spaces = {root.space if isinstance(root, Allocation) else Space.GM for root in roots}
        return spaces if self.origins(pointer) else spaces | {Space.GM}

    def targets(self, pointer: Operand) -> frozenset[Operand]:
        """Like `origins`, but a pointer from elsewhere may be any that the code has let go of."""
        roots = self.origins(pointer)
        return self._escaped if roots is None else roots

    @cached_property
    def _escaped(self) -> frozenset[Operand]:
        """The origins of the pointers that are stored, packed or turned into numbers."""
        if self._outer:
            return self._outer._escaped
        found: set[Operand] = {nodes.ELSEWHERE, *[nodes.TENSORS] * self._has_tensors}
        for instr in self.instructions:
            if isinstance(instr, nodes.Access):
                given = instr.args[1:]
            else:
                hides = isinstance(instr, nodes.Compute) and instr.op in _HIDING
                given = instr.args if hides or isinstance(instr, nodes.Warp) else ()
            found.update(
                root for arg in given if arg.type is POINTER for root in self.origins(arg) or ()
            )
        return frozenset(found)

    def reached(self, accesses: Iterable[Instr]) -> set[Operand]:
        """The allocations and parameters that these accesses may touch."""
        return {root for access in accesses for root in self.targets(access.args[0])}
