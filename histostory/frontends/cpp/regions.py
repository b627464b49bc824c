"""Builds a function's tree of regions from its basic blocks, once flow_graph.py has placed them.

A jump to a block that stands in line simply goes on with that block. Any other block comes right
after a region, and a jump to it is an `exit` from that region. If several blocks come after one
branch, their regions nest, and the first block's is the innermost:

    switch (x) {                block A
    case 1: a[0] = 1;             block B
    case 2: a[1] = 2;               if x == 1
            break;                    a[0] = 1      case 1 has one predecessor, so it is in line
    }                                 exit B
    a[2] = 3;                       if x == 2
                                      exit B
                                    exit A
                                  a[1] = 2          case 2 is the first block after the branch
                                a[2] = 3            the switch's end is the second

The blocks after a loop are reached in the same way. A loop's body is one more region, so a back
edge is an exit too, which leads to the `repeat`. An exit's operands are the values of the phis of
the block that it leads to. A `block` that nothing leaves early is dropped by the builder.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from histostory.frontends.cpp.flow_graph import BasicBlock
from histostory.frontends.cpp.llvm import LlvmInstruction, Term
from histostory.ir import nodes
from histostory.ir.builder import Builder
from histostory.ir.folding import overflow_limits
from histostory.ir.nodes import Body, Label, Operand, Value
from histostory.ir.opcodes import Op
from histostory.ir.types import Type

# Clang prints these before a loop's body, but they are on the way out of the loop.
_LOOP_EXITS = "for.cond.cleanup", "while.exit"

# The block to go on with in line, if there is one, and the values of its phis.
_Next = tuple[BasicBlock | None, Sequence[Operand]]


class BlockTranslator(Protocol):
    """Translates what is inside the blocks."""

    builder: Builder

    def translate_block(self, block: BasicBlock) -> None:
        """Emits the block's instructions, and its return if it has one."""

    def value(self, term: Term, kind: Type | None = None) -> Operand: ...

    def phi_argument(self, phi: LlvmInstruction, term: Term) -> Operand: ...

    def define(self, name: str, value: Operand) -> None: ...

    def enter_loop(self, metadata: str) -> int | None:
        """Moves to the loop's line, and returns the unroll factor that the loop asks for."""


class RegionBuilder:
    def __init__(self, translator: BlockTranslator) -> None:
        self._translator = translator
        self._builder = translator.builder
        self._labels: dict[BasicBlock, Label] = {}  # of the region whose exit leads to each block

    def build(self, block: BasicBlock | None, phi_values: Sequence[Operand] = ()) -> None:
        """Emits a block, and every block that is placed in it or after it."""
        while block and self._builder.reachable:
            if block.loop is None:
                block, phi_values = self._block(block, phi_values)
            else:
                loop = partial(self._loop, block, phi_values)
                block, phi_values = self._region_then(loop, block.after_loop)

    def _block(self, block: BasicBlock, phi_values: Sequence[Operand]) -> _Next:
        """Emits a block and its branch. If it is a loop's header, the caller emits the loop."""
        for phi, value in zip(block.phis, phi_values):
            self._translator.define(phi.name, value)
        self._translator.translate_block(block)
        if not self._builder.reachable:
            return None, ()
        if len(set(block.successors)) == 1 and not block.after_branch:
            return self._jump(block, block.successors[0])
        return self._region_then(lambda label: self._branch(block, label), block.after_branch)

    def _region_then(
        self, emit_region: Callable[[Label], Sequence[Operand]], later: list[BasicBlock]
    ) -> _Next:
        """Emits a region, and the blocks after it except the last, which it returns."""
        if not later:
            return None, emit_region(Label())
        builder = self._builder
        # An outer region's label must be the older, since nesting is read from the labels' serials.
        labels = [Label() for _ in later][::-1]
        self._labels.update(zip(later, labels))

        def emit_before(index: int) -> Sequence[Operand]:
            """Emits the region whose exit leads to `later[index]`, and returns its results."""
            if index == 0:
                return emit_region(labels[0])
            with builder.nested() as body:
                self.build(later[index - 1], emit_before(index - 1))
            return builder.block(labels[index], body)

        return later[-1], emit_before(len(later) - 1)

    def _jump(self, source: BasicBlock, target: BasicBlock) -> _Next:
        pairs = zip(target.phis, source.phi_arguments[target])
        phi_values = [self._translator.phi_argument(phi, term) for phi, term in pairs]
        if target.is_in_line and target.index > source.index:
            return target, phi_values
        self._builder.exit(self._labels[target], phi_values)
        return None, ()

    def _arm(self, source: BasicBlock, target: BasicBlock) -> Body:
        with self._builder.nested() as body:
            self.build(*self._jump(source, target))
        return body

    def _loop(
        self, header: BasicBlock, initial: Sequence[Operand], label: Label
    ) -> Sequence[Operand]:
        builder = self._builder
        unroll = self._translator.enter_loop(header.loop or "")
        parameters = [Value(each.type) for each in initial]
        with builder.nested() as body:
            self._labels[header] = back_edge = Label()
            with builder.nested() as iteration:
                self.build(*self._block(header, parameters))
            builder.repeat(builder.block(back_edge, iteration))
        return builder.loop(label, body, parameters, initial, unroll)

    def _branch(self, block: BasicBlock, label: Label) -> Sequence[Operand]:
        builder = self._builder
        with builder.nested() as body:
            if len(set(block.successors)) == 1:
                self.build(*self._jump(block, block.successors[0]))
            elif block.terminator.opcode == "switch":
                self._switch(block)
            else:
                self._if(block)
        return builder.block(label, body)

    def _if(self, block: BasicBlock) -> None:
        builder = self._builder
        label = Label()
        test = self._translator.value(block.terminator.terms[0])
        # For `if (!x)` Clang swaps the targets. We run the arms in the source's order.
        targets = sorted(block.successors, key=lambda each: (each.kind in _LOOP_EXITS, each.index))
        if targets != block.successors:
            test = builder.compute(Op.NOT, test)
        arms = [self._arm(block, target) for target in targets]
        # The arms that leave the innermost region leave the `if` instead. They reconverge there,
        # and take that exit together.
        exits = [arm[-1] for arm in arms if isinstance(arm[-1], nodes.Exit)]
        innermost = max((each.label for each in exits), key=lambda each: each.serial, default=label)
        for each in exits:
            if each.label is innermost:
                innermost.exits.remove(each)
                label.exits.append(each)
                each.label = label
        # A signed overflow counts only in the arm that is taken, so such arms cannot be selects.
        computed = (each for arm in arms for each in arm if isinstance(each, nodes.Compute))
        may_overflow = any(overflow_limits(e.op, e.args, e.results[0].type) for e in computed)
        emit_if = builder.branch if may_overflow else builder.branch_or_select
        builder.exit(innermost, emit_if(label, test, *arms))

    def _switch(self, block: BasicBlock) -> None:
        """Emits an `if` for each target other than the default, and then jumps to the default."""
        builder = self._builder
        subject, *cases = block.terminator.terms
        default, *targets = block.successors
        value = self._translator.value(subject)
        tests: dict[BasicBlock, Operand] = {}
        for case, target in zip(cases, targets):
            if target is not default:
                test = builder.compute(Op.EQ, value, self._translator.value(case, value.type))
                tests[target] = builder.compute(Op.OR, tests.get(target, nodes.FALSE), test)
        for target, test in tests.items():
            label = Label()
            taken = self._arm(block, target)
            with builder.nested(label) as skipped:
                pass
            builder.branch(label, test, taken, skipped)
        self.build(*self._jump(block, default))
