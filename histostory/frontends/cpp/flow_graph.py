"""Finds the source's branches and loops again in a function's basic blocks.

A kernel can see where lanes reconverge, by `activemask` for one. So it is not enough that our
regions mean the same for one thread: they must be those of the source. Clang prints the blocks in
the source's order and names each after its part of a statement, which shows where each one ends.

Each block gets a *parent*, which dominates it. That is its immediate dominator, except that the
end of a statement has the statement's start. It then gets one of three places: in line where its
parent jumps to it, after its parent's branch, or after a loop that it leaves.

    source              block      jumps to            parent     place
    for (i = 0;         entry      for.cond
         i < n; i++) {  for.cond   for.body, for.end   entry      in line, and starts a loop
        if (a[i])       for.body   if.then, if.end     for.cond   after for.cond's branch
            break;      if.then    for.end             for.body   in line, as an arm
        a[i] = 1;       if.end     for.inc             for.body   after for.body's branch
    }                   for.inc    for.cond            if.end     in line
    a[0] = 2;           for.end                        for.cond   after for.cond's loop

Only for.body jumps to if.end, so dominators alone would allow if.end to be the `else` arm. Its name
says that it comes after the `if`. regions.py builds the IR from these places.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce

from histostory.frontends.cpp.llvm import LlvmInstruction, Term, UnsupportedError
from histostory.ir.types import BOOL

# These are the names that Clang gives to blocks, except that "condition" is ours.
_SECOND_OPERANDS = "land.lhs.true", "lor.lhs.false"  # `b` in `a && b` and in `a || b`
_EXPRESSION_ENDS = "cond.end", "land.end", "lor.end", "condition", "cleanup.done", "arrayinit.end"
_LOOP_STARTS = "for.cond", "while.cond", "do.body"
_LOOP_BODIES = "for.body", "while.body"
# The blocks that end a statement, and the kind of statement that each ends.
_STATEMENT_ENDS = {
    "if.end": "if",
    "sw.epilog": "switch",
    "for.end": "for",
    "while.end": "while",
    "do.end": "do",
}


@dataclass(eq=False)
class BasicBlock:
    name: str
    phis: list[LlvmInstruction]
    instructions: list[LlvmInstruction]
    terminator: LlvmInstruction
    successors: list["BasicBlock"] = field(default_factory=list)
    predecessors: list["BasicBlock"] = field(default_factory=list)  # without back edges
    phi_arguments: dict["BasicBlock", list[Term]] = field(default_factory=dict)  # by successor
    index: int = -1  # among the reachable blocks
    parent: "BasicBlock | None" = None
    # The kinds of the statements that start here, and whose end has not been seen yet.
    open_statements: set[str] = field(default_factory=set)
    loop: str | None = None  # for a loop's header, the loop's metadata or ""
    loop_end: int = 0  # the index of the first block after that loop
    has_end_block: bool = False  # whether that is known from its name, such as `for.end`
    after_branch: list["BasicBlock"] = field(default_factory=list)
    after_loop: list["BasicBlock"] = field(default_factory=list)
    is_in_line: bool = False

    @property
    def kind(self) -> str:
        """The name without its `%` and its number, such as "if.then"."""
        return self.name[1:].rstrip("0123456789")

    def ancestors(self) -> Iterator["BasicBlock"]:
        """Yields the block itself, its parent, and so on up to the entry."""
        block: BasicBlock | None = self
        while block:
            yield block
            block = block.parent

    def dominates(self, other: "BasicBlock") -> bool:
        return next(each for each in other.ancestors() if each.index <= self.index) is self

    def redirect(self, old: "BasicBlock", new: "BasicBlock", phi_arguments: list[Term]) -> None:
        self.successors = [new if each is old else each for each in self.successors]
        self.phi_arguments[new] = phi_arguments
        old.predecessors = [each for each in old.predecessors if each is not self]


def flow_graph(listed: Iterable[tuple[str, list[LlvmInstruction]]]) -> list[BasicBlock]:
    """Returns the reachable blocks in order, each with its parent and its place."""
    blocks = _connect(listed)
    _merge_back_edges(blocks)
    reachable = _find_parents_and_loops(blocks)
    _extend_loops(reachable)
    _place(reachable)
    return reachable


def _connect(listed: Iterable[tuple[str, list[LlvmInstruction]]]) -> list[BasicBlock]:
    blocks = {}
    for name, (*code, terminator) in listed:
        phis = [each for each in code if each.opcode == "phi"]
        blocks[name] = BasicBlock(name, phis, code[len(phis) :], terminator)
    for block in blocks.values():
        block.successors = [blocks[each] for each in block.terminator.labels]
        for target in block.successors:
            arguments = [phi.terms[phi.labels.index(block.name)] for phi in target.phis]
            block.phi_arguments[target] = arguments
    return list(blocks.values())


def _merge_back_edges(blocks: list[BasicBlock]) -> None:
    """Gives each `while` with a `continue` a single latch, as a `for` has in `for.inc`."""
    order = {block: index for index, block in enumerate(blocks)}
    back_edges: dict[BasicBlock, list[BasicBlock]] = {}  # their sources, by the loop's header
    for block in blocks:
        for target in set(block.successors):
            if order[target] <= order[block]:
                back_edges.setdefault(target, []).append(block)
    for header, sources in back_edges.items():
        if len(sources) > 1 and not header.phis:
            loop = max(each.terminator.loop for each in sources)
            latch = BasicBlock("%latch", [], [], LlvmInstruction("br", loop=loop), [header])
            latch.phi_arguments[header] = []
            for each in sources:
                each.redirect(header, latch, [])
            blocks.insert(blocks.index(sources[-1]) + 1, latch)


def _find_parents_and_loops(blocks: list[BasicBlock]) -> list[BasicBlock]:
    """Returns the reachable blocks. One pass is enough, since only back edges lead backwards."""
    reachable: list[BasicBlock] = []
    pending = blocks[::-1]
    visited = set()
    while pending:
        block = pending.pop()
        visited.add(block)
        if reachable and not block.predecessors:
            continue
        block.index = len(reachable)
        reachable.append(block)
        if block.predecessors:
            _set_parent(block)
        if joined := _join_condition(block):
            pending.append(joined)
        for target in dict.fromkeys(block.successors):
            if target not in visited:
                target.predecessors.append(block)
            elif target.index < 0 or not target.dominates(block):
                raise UnsupportedError("a jump into a loop is not supported")
            else:
                target.loop = block.terminator.loop or target.loop or ""
                target.loop_end = block.index + 1
                target.has_end_block = False
    return reachable


def _common_ancestor(first: BasicBlock, second: BasicBlock) -> BasicBlock:
    while first is not second:
        if first.index < second.index:
            first, second = second, first
        assert first.parent
        first = first.parent
    return first


def _set_parent(block: BasicBlock) -> None:
    """Also records the statements that the block starts or ends."""
    dominator = reduce(_common_ancestor, block.predecessors)
    block.parent = dominator
    # The end of a statement belongs to its start, even if only one of its parts leads there.
    if ended := _STATEMENT_ENDS.get(block.kind):
        starts = (each for each in dominator.ancestors() if ended in each.open_statements)
        block.parent = next(starts, dominator)
        block.parent.open_statements.discard(ended)
        if block.parent.loop is not None and ended in ("for", "while", "do"):
            block.parent.loop_end = block.index
            block.parent.has_end_block = True
    if block.kind == "if.then":
        dominator.open_statements.add("if")
    if block.terminator.opcode == "switch" and "cleanup" not in block.kind:
        block.open_statements.add("switch")
    # A `while (true)` has no test, so it starts with its body.
    has_no_test = len(dominator.successors) == 1 and dominator.kind != "while.cond"
    if block.kind in _LOOP_STARTS or (block.kind == "while.body" and has_no_test):
        block.open_statements.add(block.kind.partition(".")[0])


def _join_condition(last: BasicBlock) -> BasicBlock | None:
    """Makes `a && b` a value and one branch, where Clang has made two branches of it.

    If `last` ends the test of `b`, this returns a new block that branches on their phi:

        first: br a, second, shared             first:  br a, second, joined
        last:  br b, then, shared        =>     last:   br joined
                                                joined: br phi(false, b), then, shared

    `second` starts the test of `b`, and is often `last` itself. `a || b` is treated alike.
    """
    if last.terminator.opcode != "br" or len(set(last.successors)) != 2:
        return None
    second = next(each for each in last.ancestors() if each.kind not in _EXPRESSION_ENDS)
    if second.kind not in _SECOND_OPERANDS or len(second.predecessors) != 1:
        return None
    first = second.predecessors[0]
    shared = next((each for each in first.successors if each is not second), None)
    if shared is None or shared not in last.successors or shared.index >= 0:
        return None
    if first.phi_arguments[shared] != last.phi_arguments[shared]:
        return None
    name = f"%condition{last.index}"
    branch = LlvmInstruction("br", terms=[Term(BOOL, name)], location=last.terminator.location)
    joined = BasicBlock(name, [LlvmInstruction("phi", name, BOOL)], [], branch, last.successors)
    joined.phi_arguments = last.phi_arguments
    joined.predecessors = [first]
    short_circuit_value = shared is last.successors[0]
    first.redirect(shared, joined, [Term(BOOL, bytes([short_circuit_value]))])
    last.successors = [joined]
    last.phi_arguments = {joined: last.terminator.terms}
    last.terminator = LlvmInstruction("br")
    return joined


def _extend_loops(blocks: list[BasicBlock]) -> None:
    """Extends each loop that has no end block from its last back edge to its closing brace."""
    for header in blocks:
        is_statement = header.kind.startswith(("for.", "while.", "do."))
        if header.loop is None or header.has_end_block or not is_statement:
            continue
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
        exited = [each for each in around if each.loop_end <= block.index]
        loops[block] = [each for each in around if each not in exited]
        if block.loop is not None:
            loops[block].append(block)
        if parent is None or _only_returns(block):
            block.is_in_line = True
        elif exited:
            exited[0].after_loop.append(block)
        elif len(block.predecessors) > 1 or parent is not block.predecessors[0]:
            parent.after_branch.append(block)
        elif len(parent.successors) > 1 and block.kind in (*_STATEMENT_ENDS, *_LOOP_BODIES):
            parent.after_branch.append(block)
        else:
            block.is_in_line = True


def _only_returns(block: BasicBlock) -> bool:
    """Whether it does nothing but return. Such a block is repeated at every jump to it."""
    is_trivial = [each.opcode for each in block.instructions] in ([], ["load"])
    return block.kind in ("return", "unreachable") and is_trivial and not block.successors
