"""Finds the source's branches and loops again in a function's basic blocks.

Where lanes rejoin can be seen, by `activemask` for one, so it is not enough that the regions mean
the same for one thread. They must be the source's own. Clang prints the blocks in the source's
order and names each after its part of a statement, and that tells where each statement ends:

    for (...) {            for.cond   is a loop, with for.end after it
        if (a) break;      for.body   follows for.cond's test; if.then stands in its arm
        work();            if.end     follows for.body's test
    }                      for.inc    simply goes on from if.end

A block's parent is a block that dominates it. It stands in one of three places: in line where its
parent jumps to it, after its parent's branch (`followers`), or after its parent's loop (`sequels`).
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from histostory.frontends.cpp.llvm import LlvmInstruction, Term, UnsupportedError
from histostory.ir.types import BOOL

_SECOND_OPERANDS = "land.lhs.true", "lor.lhs.false"
_EXPRESSION_ENDS = "cond.end", "land.end", "lor.end", "condition", "cleanup.done", "arrayinit.end"
_LOOP_STARTS = "for.cond", "while.cond", "do.body"
# The blocks that end a statement, and the kind of statement that each ends.
_STATEMENT_ENDS = {
    "if.end": "if",
    "sw.epilog": "switch",
    "for.end": "for",
    "while.end": "while",
    "do.end": "do",
}
_LOOP_BODIES = "for.body", "while.body"


@dataclass(eq=False)
class BasicBlock:
    name: str
    phis: list[LlvmInstruction]
    instructions: list[LlvmInstruction]
    terminator: LlvmInstruction
    targets: list["BasicBlock"] = field(default_factory=list)
    sources: list["BasicBlock"] = field(default_factory=list)  # those before it that jump to it
    # What it hands to the phis of each target.
    passes: dict["BasicBlock", list[Term]] = field(default_factory=dict)
    index: int = -1
    parent: "BasicBlock | None" = None
    opens: set[str] = field(default_factory=set)  # the statements whose end is yet to come
    loop: str | None = None  # the metadata of the loop that starts here
    loop_end: int = 0  # the index of the first block after that loop
    followers: list["BasicBlock"] = field(default_factory=list)
    sequels: list["BasicBlock"] = field(default_factory=list)
    is_in_line: bool = False

    @property
    def kind(self) -> str:
        return self.name[1:].rstrip("0123456789")

    def ancestors(self) -> Iterator["BasicBlock"]:
        block: BasicBlock | None = self
        while block:
            yield block
            block = block.parent

    def dominates(self, other: "BasicBlock") -> bool:
        return next(each for each in other.ancestors() if each.index <= self.index) is self

    def redirect(self, old: "BasicBlock", new: "BasicBlock", passed: list[Term]) -> None:
        self.targets = [new if each is old else each for each in self.targets]
        self.passes[new] = passed
        old.sources = [each for each in old.sources if each is not self]


def flow_graph(listed: Iterable[tuple[str, list[LlvmInstruction]]]) -> list[BasicBlock]:
    """The blocks that can be reached, in order, each with its place."""
    blocks = _connected(listed)
    _share_back_edges(blocks)
    reached = _find_parents(blocks)
    _find_loop_ends(reached)
    _place(reached)
    return reached


def _connected(listed: Iterable[tuple[str, list[LlvmInstruction]]]) -> list[BasicBlock]:
    blocks = {}
    for name, (*code, last) in listed:
        phis = [each for each in code if each.opcode == "phi"]
        blocks[name] = BasicBlock(name, phis, code[len(phis) :], last)
    for block in blocks.values():
        block.targets = [blocks[each] for each in block.terminator.labels]
        for target in block.targets:
            block.passes[target] = [phi.terms[phi.labels.index(block.name)] for phi in target.phis]
    return list(blocks.values())


def _share_back_edges(blocks: list[BasicBlock]) -> None:
    """Gives each `while` with a `continue` one last block, as a `for` has."""
    order = {block: index for index, block in enumerate(blocks)}
    repeating: dict[BasicBlock, list[BasicBlock]] = {}
    for block in blocks:
        for target in set(block.targets):
            if order[target] <= order[block]:
                repeating.setdefault(target, []).append(block)
    for header, sources in repeating.items():
        if len(sources) > 1 and not header.phis:
            loop = max(each.terminator.loop for each in sources)
            latch = BasicBlock("%latch", [], [], LlvmInstruction("br", loop=loop), [header])
            latch.passes[header] = []
            for each in sources:
                each.redirect(header, latch, [])
            blocks.insert(blocks.index(sources[-1]) + 1, latch)


def _find_parents(blocks: list[BasicBlock]) -> list[BasicBlock]:
    reached: list[BasicBlock] = []
    pending = blocks[::-1]
    passed = set()
    while pending:
        passed.add(block := pending.pop())
        if reached and not block.sources:
            continue
        block.index = len(reached)
        reached.append(block)
        if block.sources:
            _adopt(block)
        if joined := _join_condition(block):
            pending.append(joined)
        for target in dict.fromkeys(block.targets):
            if target not in passed:
                target.sources.append(block)
            elif target.index < 0 or not target.dominates(block):
                raise UnsupportedError("a jump into a loop is not supported")
            else:
                target.loop = block.terminator.loop or target.loop or ""
                target.loop_end = max(target.loop_end, block.index + 1)
    return reached


def _adopt(block: BasicBlock) -> None:
    parent = block.sources[0]
    for other in block.sources[1:]:
        while parent is not other:
            parent, other = (other, parent) if parent.index < other.index else (parent, other)
            assert parent.parent
            parent = parent.parent
    block.parent = parent
    # The end of a statement belongs to its start, even if only one of its parts leads there.
    if (ended := _STATEMENT_ENDS.get(block.kind)) is not None:
        block.parent = next((each for each in parent.ancestors() if ended in each.opens), parent)
        block.parent.opens.discard(ended)
        if block.parent.loop is not None and ended in ("for", "while", "do"):
            block.parent.loop_end = -block.index  # negative, to say that this is settled
    if block.kind == "if.then":
        parent.opens.add("if")
    if block.terminator.opcode == "switch" and "cleanup" not in block.kind:
        block.opens.add("switch")
    has_no_test = len(parent.targets) == 1 and parent.kind != "while.cond"  # as in `while (true)`
    if block.kind in _LOOP_STARTS or (block.kind == "while.body" and has_no_test):
        block.opens.add(block.kind.partition(".")[0])


def _join_condition(last: BasicBlock) -> BasicBlock | None:
    """Makes `a && b` a value and one branch, where Clang has made two branches of it."""
    if last.terminator.opcode != "br" or len(set(last.targets)) != 2:
        return None
    second = next(each for each in last.ancestors() if each.kind not in _EXPRESSION_ENDS)
    if second.kind not in _SECOND_OPERANDS or len(second.sources) != 1:
        return None
    first = second.sources[0]
    shared = next((each for each in first.targets if each is not second), None)
    if shared not in last.targets or shared is None or shared.index >= 0:
        return None
    if first.passes[shared] != last.passes[shared]:
        return None
    name = f"%condition{last.index}"
    branch = LlvmInstruction("br", terms=[Term(BOOL, name)], location=last.terminator.location)
    joined = BasicBlock(name, [LlvmInstruction("phi", name, BOOL)], [], branch, last.targets)
    joined.passes = last.passes
    joined.sources = [first]
    first.redirect(shared, joined, [Term(BOOL, bytes([shared is last.targets[0]]))])
    last.targets, last.passes = [joined], {joined: last.terminator.terms}
    last.terminator = LlvmInstruction("br")
    return joined


def _find_loop_ends(blocks: list[BasicBlock]) -> None:
    """What stands between a loop's last jump back and its closing brace is still inside it."""
    for header in blocks:
        if header.loop_end < 0:
            header.loop_end = -header.loop_end
        elif header.loop is not None and re.match(r"for\.|while\.|do\.", header.kind):
            inside = {header}
            for block in blocks[header.index + 1 :]:
                if block.parent in inside and block.kind != "return":
                    inside.add(block)
                elif block.index >= header.loop_end:
                    break
                header.loop_end = max(header.loop_end, block.index + 1)


def _place(blocks: list[BasicBlock]) -> None:
    loops: dict[BasicBlock, list[BasicBlock]] = {}  # those around each block, the outermost first
    for block in blocks:
        parent = block.parent
        around = loops[parent] if parent else []
        left = [each for each in around if each.loop_end <= block.index]
        loops[block] = [each for each in around if each not in left]
        if block.loop is not None:
            loops[block].append(block)
        if parent is None or _only_returns(block):
            block.is_in_line = True
        elif left:
            left[0].sequels.append(block)
        elif len(block.sources) > 1 or parent is not block.sources[0]:
            parent.followers.append(block)
        elif len(parent.targets) > 1 and block.kind in (*_STATEMENT_ENDS, *_LOOP_BODIES):
            parent.followers.append(block)
        else:
            block.is_in_line = True


def _only_returns(block: BasicBlock) -> bool:
    """Such a block is repeated wherever something jumps to it."""
    is_trivial = len(block.instructions) <= 1 and all(
        i.opcode == "load" for i in block.instructions
    )
    return block.kind in ("return", "unreachable") and is_trivial and not block.targets
