"""Turns a thread's own memory into values wherever it is accessed at constant offsets only.

That is every variable whose address goes nowhere, and an array once its loops are unrolled. What
remains lives on the stack, as does a `volatile` local. Each piece has a flag beside it that says
whether the thread has written it, so an undefined read is a fault either way.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from histostory.ir import nodes
from histostory.ir.nodes import FALSE, TRUE, Allocation, Body, Const, Instr, Label, Operand, Value
from histostory.ir.opcodes import Hint, Op, Space
from histostory.ir.passes.rewriter import MAYBE_UNDEFINED, Operands, Rewriter
from histostory.ir.types import UINT8, ArrayOf, Type, has_union, leaves, path_to

_LARGEST = 4096  # bytes; the stack is smaller


@dataclass(eq=False)
class _Piece:
    """Bytes of a local that every access takes whole or not at all."""

    local: Allocation
    offset: int
    type: Type
    is_padding: bool


class _Held(NamedTuple):
    value: Operand
    defined: Operand
    has_ended: bool = False  # whether it is plain that the local's life is over


def promote(program: nodes.Program) -> nodes.Program:
    places = _constant_accesses(program.body)
    return _Promoter(program, places).run() if places else program


def promote_with_marks(program: nodes.Program) -> nodes.Program:
    """For tracking.py: a read that may be undefined is not checked, and only marked."""
    places = _constant_accesses(program.body)
    return _MarkingPromoter(program, places).run() if places else program


def _constant_accesses(body: Body) -> dict[nodes.Access, tuple[Allocation, int]]:
    """The local and the offset of each access to a local that has no other kind of use."""
    pointers: dict[Operand, tuple[Allocation, int]] = {
        local: (local, 0)
        for local in nodes.allocations(body)
        if local.space is Space.LOCAL and local.holds.size <= _LARGEST
    }
    found = {}
    escaped = set()
    for instr in nodes.walk(body):
        for index, arg in enumerate(instr.args):
            if isinstance(arg, Const) or arg not in pointers:
                continue
            local, offset = pointers[arg]
            if (distance := nodes.constant_offset(instr)) is not None:
                pointers[instr.results[0]] = local, offset + distance
            elif isinstance(instr, nodes.Load | nodes.Store) and index == 0:
                found[instr] = local, offset
                inside = 0 <= offset <= local.holds.size - instr.type.size
                if not inside or offset % instr.type.alignment or instr.hint is not Hint.NONE:
                    escaped.add(local)  # so that the fault is found where the others are
                if instr.volatile:
                    escaped.add(local)
            elif not isinstance(instr, nodes.Declare | nodes.Bounds | nodes.Aligned | nodes.Doubt):
                escaped.add(local)
    return {access: place for access, place in found.items() if place[0] not in escaped}


def _cut(local: Allocation, accesses: set[tuple[int, Type]]) -> list[_Piece]:
    declared = {(offset, kind.size): kind for offset, kind in leaves(local.holds)}
    spans = [*declared, *((offset, kind.size) for offset, kind in accesses)]
    edges = sorted({edge for start, size in spans for edge in (start, start + size)})
    filled = {byte for start, size in declared for byte in range(start, start + size)}
    return [
        _Piece(
            local,
            start,
            declared.get((start, stop - start)) or ArrayOf(UINT8, stop - start),
            start not in filled,
        )
        for start, stop in pairwise(edges)
    ]


def _lifetimes(body: Body, touched: Mapping[Instr, Operand]) -> dict[Instr, list[Operand]]:
    """For each instruction, the locals that are dead once it is over.

    A local lives to its last access, or to the end of the outermost loop around that which it has
    entered alive. Forgetting it then keeps the work at each branch from growing with the kernel.
    """
    order: dict[Instr, int] = {}
    born: dict[Operand, int] = {}  # where each is declared, while that is sure to have happened
    entered: dict[Operand, int] = {}  # the earliest birth that any access goes back to
    last: dict[Operand, Instr] = {}

    def visit(code: Body, loops: list[Instr]) -> None:
        declared = []
        for instr in code:
            order[instr] = len(order)
            if (local := touched.get(instr)) is not None:
                if isinstance(instr, nodes.Declare) and local not in born:
                    born[local] = order[instr]
                    declared.append(local)
                start = entered[local] = min(born.get(local, -1), entered.get(local, len(order)))
                last[local] = next((each for each in loops if order[each] > start), instr)
            for inner in instr.bodies:
                visit(inner, [*loops, instr] if isinstance(instr, nodes.Loop) else loops)
        for local in declared:
            del born[local]

    visit(body, [])
    dying: dict[Instr, list[Operand]] = defaultdict(list)
    for local, instr in last.items():
        dying[instr].append(local)
    return dying


class _Promoter(Rewriter):
    def __init__(
        self, program: nodes.Program, places: dict[nodes.Access, tuple[Allocation, int]]
    ) -> None:
        super().__init__(program)
        accesses: dict[Allocation, set[tuple[int, Type]]] = defaultdict(set)
        for access, (local, offset) in places.items():
            accesses[local].add((offset, access.type))
        self._pieces: dict[Operand, list[_Piece]] = {
            local: _cut(local, each) for local, each in accesses.items()
        }
        self._touched: dict[Instr, tuple[int, list[_Piece]]] = {}
        for access, (local, offset) in places.items():
            pieces = self._pieces[local]
            ends = (offset, offset + access.type.size)
            first, last = (bisect_left(pieces, end, key=lambda p: p.offset) for end in ends)
            self._touched[access] = offset, pieces[first:last]
        touched: dict[Instr, Operand] = {access: local for access, (local, _) in places.items()}
        for instr in nodes.walk(program.body):
            if isinstance(instr, nodes.Declare) and instr.args[0] in self._pieces:
                touched[instr] = instr.args[0]
        self._dying = _lifetimes(program.body, touched)
        self._dead: set[Operand] = set()
        self._state: dict[_Piece, _Held] = {}  # what is absent is undefined
        self._at_exit: dict[Instr, dict[_Piece, _Held]] = {}
        self._carried: list[list[_Piece]] = []  # by the loops around this point
        # For the value of a record that is being copied: its pieces, by offset, with their flags.
        self._copies: dict[Operand, list[tuple[int, _Piece, Operand]]] = {}

    def _held(self, piece: _Piece, state: dict[_Piece, _Held]) -> _Held:
        return state.get(piece) or _Held(Const.garbage(piece.type), FALSE)

    def instruction(self, instr: Instr, args: Operands) -> Operands:
        results = self._promoted(instr, args)
        for local in self._dying.get(instr, ()):
            self._dead.add(local)
            for piece in self._pieces[local]:
                self._state.pop(piece, None)
        return results

    def _promoted(self, instr: Instr, args: Operands) -> Operands:
        if instr in self._touched:
            self._require_alive(instr)
            if isinstance(instr, nodes.Load):
                return (self._load(instr),)
            self._store(instr, args[1])
            return ()
        if isinstance(instr, nodes.Declare) and args[0] in self._pieces:
            for piece in self._pieces[args[0]]:
                self._state.pop(piece, None)
                if isinstance(instr, nodes.End):
                    self._state[piece] = _Held(Const.garbage(piece.type), FALSE, True)
            return ()
        if isinstance(instr, nodes.Load) and (choice := self._choice_of_locals(args[0])):
            return self._load_either(instr, *choice.args)
        if isinstance(instr, nodes.Store) and not self._may_be_local(args[0]):
            for _, piece, defined in self._copies.get(instr.args[1], ()):
                if not has_union(piece.local.holds):  # whose other members are never written
                    self._require(piece, defined)
        return super().instruction(instr, args)

    def _require_alive(self, access: Instr) -> None:
        for piece in self._touched[access][1][:1]:
            if self._held(piece, self._state).has_ended:
                verb = "read" if isinstance(access, nodes.Load) else "write"
                text = nodes.Text(nodes.End.summary(verb, piece.local.name))
                self.builder.check(FALSE, "bounds", text, remedy=nodes.End.REMEDY)

    def _choice_of_locals(self, pointer: Operand) -> nodes.Compute | None:
        choice = self.builder.definitions.get(pointer)
        if choice and choice.op is Op.SELECT and any(map(self._may_be_local, choice.args[1:])):
            return choice
        return None

    def _load_either(self, load: nodes.Load, test: Operand, *pointers: Operand) -> Operands:
        """As after `const T& min(const T&, const T&)`. The next round can promote both."""
        builder = self.builder
        label = Label()
        arms = []
        for pointer in pointers:
            with builder.nested() as arm:
                builder.exit(label, super().instruction(load, (pointer,)))
            arms.append(arm)
        return builder.branch(label, test, *arms)

    def _may_be_local(self, pointer: Operand) -> bool:
        while (instr := self.builder.definitions.get(pointer)) and instr.op is Op.OFFSET:
            pointer = instr.args[0]
        if isinstance(pointer, Allocation):
            return pointer.space is Space.LOCAL
        return pointer not in self.program.parameters

    def _load(self, load: nodes.Load) -> Operand:
        offset, pieces = self._touched[load]
        if load.asks_if_defined:
            defined = self._held(pieces[0], self._state).defined
            choices = Const.of(load.type, 0), Const.garbage(load.type)
            return self.builder.compute(Op.SELECT, defined, *choices)
        parts = []
        flags = []
        for piece in pieces:
            value, defined, _ = self._held(piece, self._state)
            parts.append((piece.offset - offset, value))
            if not piece.is_padding:
                flags.append((piece.offset - offset, piece, defined))
        if load.copying:
            self._copies[load.results[0]] = flags
        elif not load.unchecked:
            for _, piece, defined in flags:
                self._require(piece, defined, *([parts[0][1]] if len(parts) == 1 else []))
        return self.builder.pack(parts, load.type)

    def _require(self, piece: _Piece, defined: Operand, *value: Operand) -> None:
        """With the value, the check can follow it through a shuffle."""
        if defined != TRUE:
            text = nodes.Text(_unassigned(piece))
            self.builder.check(
                defined, "uninitialized", text, *value, remedy="assign it on every path"
            )

    def _store(self, store: Instr, value: Operand) -> None:
        offset, pieces = self._touched[store]
        copied = self._copies.get(store.args[1], ())
        for piece in pieces:
            start = piece.offset - offset
            defined: Operand = TRUE
            for source_start, source, flag in copied:
                if (
                    source_start < start + piece.type.size
                    and start < source_start + source.type.size
                ):
                    defined = self.builder.compute(Op.AND, defined, flag)
            part = self.builder.extract(value, start, piece.type)
            if type(part) is Value and not part.name:
                part.name = piece.local.name
            self._state[piece] = _Held(part, defined)

    # Where paths meet, the pieces that differ become further results of the region.

    def exit(self, label: Label, args: Operands) -> None:
        self.builder.exit(label, args)
        self._at_exit[label.exits[-1]] = dict(self._state)

    def _join(self, label: Label) -> list[_Piece]:
        states = [self._at_exit.pop(each) for each in label.exits]
        alive = {
            piece: None for state in states for piece in state if piece.local not in self._dead
        }
        self._state = {piece: states[0][piece] for piece in alive if piece in states[0]}
        differing = [
            piece
            for piece in alive
            if any(state.get(piece) is not self._state.get(piece) for state in states)
            or any(isinstance(v, Value) and v.serial > label.serial for v in self._state[piece][:2])
        ]
        for each, state in zip(label.exits, states):
            each.args += tuple(part for piece in differing for part in self._held(piece, state)[:2])
        return differing

    def _resume(self, pieces: list[_Piece], results: Operands) -> Operands:
        """Take the pieces' values from the end of the results, and return the others."""
        own = len(results) - 2 * len(pieces)
        for piece, value, defined in zip(pieces, results[own::2], results[own + 1 :: 2]):
            if type(value) is Value and not value.name:
                value.name = piece.local.name
            self._state[piece] = _Held(value, defined)
        return results[:own]

    def block(self, old: Label, body: Body) -> Operands:
        label = self.relabel(old)
        code = self.nested(body)
        return self._resume(self._join(label), self.builder.block(label, code))

    def branch(self, instr: nodes.If, test: Operand) -> Operands:
        label = self.relabel(instr.label)
        before = dict(self._state)
        body = self.nested(instr.body)
        self._state = before
        orelse = self.nested(instr.orelse)
        return self._resume(self._join(label), self.builder.branch(label, test, body, orelse))

    def threads(self, instr: nodes.Threads, sizes: Operands) -> None:
        before = dict(self._state)  # what the threads store to is their own
        super().threads(instr, sizes)
        self._state = before

    def loop(self, instr: nodes.Loop, initial: Operands) -> Operands:
        label = self.relabel(instr.label)
        parameters = self.fresh(instr.parameters)
        stored, declared = self._changed_by(instr.body)
        for piece in stored:
            before = self._held(piece, self._state)
            value = Value(piece.type, piece.local.name)
            flag = Value(before.defined.type)
            stays_defined = before.defined == TRUE and piece not in declared
            self._state[piece] = _Held(value, TRUE if stays_defined else flag)
            parameters += value, flag
            initial += before[:2]
        self._carried.append(stored)
        body = self.nested(instr.body)
        self._carried.pop()
        pieces = self._join(label)
        results = self.builder.loop(label, body, parameters, initial, instr.unroll, instr.counted)
        return self._resume(pieces, results)

    def repeat(self, args: Operands) -> None:
        held = (part for piece in self._carried[-1] for part in self._held(piece, self._state)[:2])
        self.builder.repeat((*args, *held))

    def _changed_by(self, body: Body) -> tuple[list[_Piece], set[_Piece]]:
        """The pieces that it stores to or declares, and those that may become undefined in it."""
        changed: dict[_Piece, None] = {}
        undefined: set[_Piece] = set()
        copies = set()
        own = set[Operand]()
        for instr in nodes.walk(body):
            own.update(self._dying.get(instr, ()))
            if isinstance(instr, nodes.Load) and instr.copying:
                copies.add(instr.results[0])
            elif isinstance(instr, nodes.Store) and instr in self._touched:
                changed |= dict.fromkeys(self._touched[instr][1])
                if instr.args[1] in copies or instr.args[1] in self._copies:
                    undefined.update(self._touched[instr][1])
            elif isinstance(instr, nodes.Declare) and instr.args[0] in self._pieces:
                changed |= dict.fromkeys(self._pieces[instr.args[0]])
                undefined.update(self._pieces[instr.args[0]])
        return [piece for piece in changed if piece.local not in own], undefined


class _MarkingPromoter(_Promoter):
    def _require(self, piece: _Piece, defined: Operand, *value: Operand) -> None:
        pass

    def _load(self, load: nodes.Load) -> Operand:
        super()._load(load)  # a copy's fields keep their flags, so a fault is at their own read
        builder = self.builder
        (offset, pieces) = self._touched[load]
        parts = []
        for piece in pieces:
            value, defined, _ = self._held(piece, self._state)
            is_exempt = load.unchecked or (load.copying and has_union(piece.local.holds))
            if defined != TRUE and not (is_exempt or piece.is_padding):
                args = (value, defined)
                label = _unassigned(piece)
                value = Value(piece.type)
                builder.emit(
                    nodes.Intrinsic(builder.where, (value,), args, MAYBE_UNDEFINED, (), label)
                )
            parts.append((piece.offset - offset, value))
        return builder.pack(parts, load.type)


def _unassigned(piece: _Piece) -> str:
    name = piece.local.name + path_to(piece.local.holds, piece.offset, piece.type.size)
    return f"`{name}` is read before this thread has assigned it"
