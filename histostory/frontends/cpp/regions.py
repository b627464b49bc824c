"""Builds a function's tree of regions from its basic blocks, once each has its place."""

from collections.abc import Callable, Sequence
from typing import Protocol

from histostory.frontends.cpp.flow_graph import BasicBlock
from histostory.frontends.cpp.llvm import LlvmInstruction, Term
from histostory.ir import nodes
from histostory.ir.builder import Builder
from histostory.ir.folding import overflow_limits
from histostory.ir.nodes import Body, Label, Operand, Value
from histostory.ir.opcodes import Op
from histostory.ir.types import Type

# These stand before a loop's body, but are on the way out of the loop.
_LEAVING = "for.cond.cleanup", "while.exit"


class BlockTranslator(Protocol):
    """Translates what is inside the blocks."""

    builder: Builder

    def run(self, block: BasicBlock) -> None:
        """Its instructions, and its return if it has one."""

    def value(self, term: Term, kind: Type | None = None) -> Operand: ...

    def pass_to(self, phi: LlvmInstruction, term: Term) -> Operand: ...

    def define(self, name: str, value: Operand) -> None: ...

    def enter_loop(self, metadata: str) -> int | None:
        """Goes to the loop's line, and returns the factor that it asks to be unrolled by."""


class Regions:
    def __init__(self, code: BlockTranslator) -> None:
        self._code = code
        self._builder = code.builder
        self._labels: dict[BasicBlock, Label] = {}  # of the region whose exit leads to each block

    def build(self, block: BasicBlock | None, given: Sequence[Operand] = ()) -> None:
        """A block and all that goes on from it. `given` is for its phis."""
        while block and self._builder.reachable:
            if block.loop is None:
                block, given = self._plain(block, given)
            else:
                block, given = self._before(block.sequels, self._loop(block, given))

    def _plain(
        self, block: BasicBlock, given: Sequence[Operand]
    ) -> tuple[BasicBlock | None, Sequence[Operand]]:
        """Returns the block to go on with."""
        for phi, value in zip(block.phis, given):
            self._code.define(phi.name, value)
        self._code.run(block)
        if not self._builder.reachable:
            return None, ()
        if len(set(block.targets)) == 1 and not block.followers:
            return self._jump(block, block.targets[0])
        return self._before(block.followers, lambda label: self._branch(block, label))

    def _before(
        self, later: list[BasicBlock], region: Callable[[Label], Sequence[Operand]]
    ) -> tuple[BasicBlock | None, Sequence[Operand]]:
        """A region, and the blocks after it. Each is reached by leaving what is around the rest."""
        builder = self._builder
        labels = [Label() for _ in later][::-1]  # an outer region's is the older
        self._labels.update(zip(later, labels))

        def up_to(count: int) -> Sequence[Operand]:
            if not count:
                return region(labels[0])
            with builder.nested() as body:
                self.build(later[count - 1], up_to(count - 1))
            return builder.block(labels[count], body)

        return (later[-1], up_to(len(later) - 1)) if later else (None, region(Label()))

    def _jump(
        self, source: BasicBlock, target: BasicBlock
    ) -> tuple[BasicBlock | None, Sequence[Operand]]:
        given = [self._code.pass_to(*each) for each in zip(target.phis, source.passes[target])]
        if target.is_in_line and target.index > source.index:
            return target, given
        self._builder.exit(self._labels[target], given)
        return None, ()

    def _arm(self, source: BasicBlock, target: BasicBlock) -> Body:
        with self._builder.nested() as body:
            self.build(*self._jump(source, target))
        return body

    def _loop(
        self, header: BasicBlock, initial: Sequence[Operand]
    ) -> Callable[[Label], Sequence[Operand]]:
        def loop(label: Label) -> Sequence[Operand]:
            builder = self._builder
            unroll = self._code.enter_loop(header.loop or "")
            parameters = [Value(each.type) for each in initial]
            with builder.nested() as body:
                self._labels[header] = again = Label()
                with builder.nested() as iteration:
                    self.build(*self._plain(header, parameters))
                builder.repeat(builder.block(again, iteration))
            return builder.loop(label, body, parameters, initial, unroll)

        return loop

    def _branch(self, block: BasicBlock, label: Label) -> Sequence[Operand]:
        builder = self._builder
        with builder.nested() as body:
            if len(set(block.targets)) == 1:
                self.build(*self._jump(block, block.targets[0]))
            elif block.terminator.opcode == "switch":
                self._switch(block)
            else:
                self._if(block)
        return builder.block(label, body)

    def _if(self, block: BasicBlock) -> None:
        """The arms that go on to the nearest place rejoin first, and go there together."""
        builder = self._builder
        own = Label()
        test = self._code.value(block.terminator.terms[0])
        # For `if (!x)` Clang swaps the targets. The arms run in the source's order.
        targets = sorted(block.targets, key=lambda each: (each.kind in _LEAVING, each.index))
        if targets != block.targets:
            test = builder.compute(Op.NOT, test)
        arms = [self._arm(block, target) for target in targets]
        ends = [arm[-1] for arm in arms if isinstance(arm[-1], nodes.Exit)]
        nearest = max((each.label for each in ends), key=lambda each: each.serial, default=own)
        for each in ends:
            if each.label is nearest:
                nearest.exits.remove(each)
                own.exits.append(each)
                each.label = own
        # A signed overflow counts only in the arm that is taken, so that stays a branch for now.
        computed = (each for arm in arms for each in arm if isinstance(each, nodes.Compute))
        may_overflow = any(overflow_limits(e.op, e.args, e.results[0].type) for e in computed)
        choose = builder.branch if may_overflow else builder.branch_or_select
        builder.exit(nearest, choose(own, test, *arms))

    def _switch(self, block: BasicBlock) -> None:
        builder = self._builder
        (subject, *numbers) = block.terminator.terms
        value = self._code.value(subject)
        default = block.targets[0]
        tests: dict[BasicBlock, Operand] = {}
        for number, target in zip(numbers, block.targets[1:]):
            if target is not default:
                test = builder.compute(Op.EQ, value, self._code.value(number, value.type))
                tests[target] = builder.compute(Op.OR, tests.get(target, nodes.FALSE), test)
        for target, test in tests.items():
            label = Label()
            taken = self._arm(block, target)
            with builder.nested(label) as skipped:
                pass
            builder.branch(label, test, taken, skipped)
        self.build(*self._jump(block, default))
