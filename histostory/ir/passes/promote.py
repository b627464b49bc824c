"""Promotes a thread's own memory to SSA values, wherever it is accessed only at constant offsets.

That covers every variable whose address does not escape, and an array once its loops are unrolled.
What remains lives on the stack, as does a `volatile` local.

A local is split into *pieces*. Each piece has a value and a flag that says whether the thread has
written it, so an undefined read is still a fault:

    declare @x                  %x, %defined = if %c
    if %c                         yield 1, true
      store @x, 1               else
    %1 = load @x                  yield garbage, false
                                check %defined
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

_LARGEST_LOCAL = 4096  # bytes; the stack is smaller


@dataclass(eq=False)
class _Piece:
    """Bytes of a local that every access takes whole or not at all."""

    local: Allocation
    offset: int
    type: Type
    is_padding: bool


class _PieceState(NamedTuple):
    value: Operand
    defined: Operand
    has_ended: bool = False  # whether the local's lifetime is known to be over

    @property
    def operands(self) -> tuple[Operand, Operand]:
        """What an exit or a loop passes on for the piece."""
        return self.value, self.defined


def promote(program: nodes.Program) -> nodes.Program:
    places = _constant_accesses(program.body)
    return _Promoter(program, places).run() if places else program


def promote_with_marks(program: nodes.Program) -> nodes.Program:
    """Promotes for tracking.py: a read that may be undefined is marked instead of checked."""
    places = _constant_accesses(program.body)
    return _MarkingPromoter(program, places).run() if places else program


def _constant_accesses(body: Body) -> dict[nodes.Access, tuple[Allocation, int]]:
    """Returns the local and the offset of each access to a local that can be promoted."""
    pointers: dict[Operand, tuple[Allocation, int]] = {
        local: (local, 0)
        for local in nodes.allocations(body)
        if local.space is Space.LOCAL and local.holds.size <= _LARGEST_LOCAL
    }
    places = {}
    escaped = set()
    for instr in nodes.walk(body):
        for index, arg in enumerate(instr.args):
            if isinstance(arg, Const) or arg not in pointers:
                continue
            local, offset = pointers[arg]
            distance = nodes.constant_offset(instr)
            if distance is not None:
                pointers[instr.results[0]] = local, offset + distance
            elif isinstance(instr, nodes.Load | nodes.Store) and index == 0:
                places[instr] = local, offset
                inside = 0 <= offset <= local.holds.size - instr.type.size
                if not inside or offset % instr.type.alignment or instr.hint is not Hint.NONE:
                    escaped.add(local)  # so that the usual checks of memory report the fault
                if instr.volatile:
                    escaped.add(local)
            elif not isinstance(
                instr, nodes.Declare | nodes.Bounds | nodes.Aligned | nodes.PendingWarning
            ):
                escaped.add(local)
    return {access: place for access, place in places.items() if place[0] not in escaped}


def _split(local: Allocation, accesses: set[tuple[int, Type]]) -> list[_Piece]:
    """Splits a local at both ends of each of its scalars and of each access."""
    declared = {(offset, kind.size): kind for offset, kind in leaves(local.holds)}
    spans = [*declared, *((offset, kind.size) for offset, kind in accesses)]
    edges = sorted({edge for start, size in spans for edge in (start, start + size)})
    filled = {byte for start, size in declared for byte in range(start, start + size)}
    pieces = []
    for start, stop in pairwise(edges):
        size = stop - start
        kind = declared.get((start, size)) or ArrayOf(UINT8, size)
        pieces.append(_Piece(local, start, kind, is_padding=start not in filled))
    return pieces


def _deaths(body: Body, touched: Mapping[Instr, Operand]) -> dict[Instr, list[Operand]]:
    """Maps each instruction to the locals whose live range ends with it.

    A local lives to its last access, or to the end of the outermost loop that contains the access
    but not the declaration. Forgetting it then keeps the work at each branch from growing with the
    kernel. `touched` gives the local of each access and declaration.
    """
    order: dict[Instr, int] = {}
    declared_at: dict[Operand, int] = {}  # only the declarations that dominate this point
    live_from: dict[Operand, int] = {}  # the earliest declaration that any access goes back to
    last: dict[Operand, Instr] = {}

    def visit(code: Body, loops: list[Instr]) -> None:
        declared_here = []
        for instr in code:
            order[instr] = len(order)
            if instr in touched:
                local = touched[instr]
                if isinstance(instr, nodes.Declare) and local not in declared_at:
                    declared_at[local] = order[instr]
                    declared_here.append(local)
                start = min(declared_at.get(local, -1), live_from.get(local, len(order)))
                live_from[local] = start
                last[local] = next((each for each in loops if order[each] > start), instr)
            for inner in instr.bodies:
                visit(inner, [*loops, instr] if isinstance(instr, nodes.Loop) else loops)
        for local in declared_here:
            del declared_at[local]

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
            local: _split(local, each) for local, each in accesses.items()
        }
        # Each promoted access has its offset in the local, and the pieces that it covers.
        self._accessed: dict[Instr, tuple[int, list[_Piece]]] = {}
        for access, (local, offset) in places.items():
            pieces = self._pieces[local]
            ends = (offset, offset + access.type.size)
            first, last = (bisect_left(pieces, end, key=lambda p: p.offset) for end in ends)
            self._accessed[access] = offset, pieces[first:last]
        touched: dict[Instr, Operand] = {access: local for access, (local, _) in places.items()}
        for instr in nodes.walk(program.body):
            if isinstance(instr, nodes.Declare) and instr.args[0] in self._pieces:
                touched[instr] = instr.args[0]
        self._dying = _deaths(program.body, touched)
        self._dead: set[Operand] = set()
        self._state: dict[_Piece, _PieceState] = {}  # a missing piece is undefined
        self._at_exit: dict[Instr, dict[_Piece, _PieceState]] = {}
        self._carried: list[list[_Piece]] = []  # for each loop around this point
        # A record that is loaded to be copied keeps the offset and the flag of each of its pieces.
        self._copies: dict[Operand, list[tuple[int, _Piece, Operand]]] = {}

    def _state_of(self, piece: _Piece, state: dict[_Piece, _PieceState]) -> _PieceState:
        return state.get(piece) or _PieceState(Const.garbage(piece.type), FALSE)

    def instruction(self, instr: Instr, args: Operands) -> Operands:
        results = self._promote(instr, args)
        for local in self._dying.get(instr, ()):
            self._dead.add(local)
            for piece in self._pieces[local]:
                self._state.pop(piece, None)
        return results

    def _promote(self, instr: Instr, args: Operands) -> Operands:
        if instr in self._accessed:
            self._require_alive(instr)
            if isinstance(instr, nodes.Load):
                return (self._load(instr),)
            self._store(instr, args[1])
            return ()
        if isinstance(instr, nodes.Declare) and args[0] in self._pieces:
            for piece in self._pieces[args[0]]:
                self._state.pop(piece, None)
                if isinstance(instr, nodes.End):
                    garbage = Const.garbage(piece.type)
                    self._state[piece] = _PieceState(garbage, FALSE, has_ended=True)
            return ()
        if isinstance(instr, nodes.Load):
            if choice := self._select_of_locals(args[0]):
                return self._load_either(instr, *choice.args)
        if isinstance(instr, nodes.Store) and not self._may_be_local(args[0]):
            for _, piece, defined in self._copies.get(instr.args[1], ()):
                if not has_union(piece.local.holds):  # a union's other members are never written
                    self._require_defined(piece, defined)
        return super().instruction(instr, args)

    def _require_alive(self, access: Instr) -> None:
        _, pieces = self._accessed[access]
        if pieces and self._state_of(pieces[0], self._state).has_ended:
            verb = "read" if isinstance(access, nodes.Load) else "write"
            text = nodes.Text(nodes.End.summary(verb, pieces[0].local.name))
            self.builder.check(FALSE, "bounds", text, remedy=nodes.End.REMEDY)

    def _select_of_locals(self, pointer: Operand) -> nodes.Compute | None:
        choice = self.builder.definitions.get(pointer)
        if choice and choice.op is Op.SELECT and any(map(self._may_be_local, choice.args[1:])):
            return choice
        return None

    def _load_either(self, load: nodes.Load, test: Operand, *pointers: Operand) -> Operands:
        """Turns a load through a select into a branch, whose loads the next round can promote.

        Such a select comes from a function like `const T& min(const T&, const T&)`.
        """
        builder = self.builder
        label = Label()
        arms = []
        for pointer in pointers:
            with builder.nested() as arm:
                builder.exit(label, super().instruction(load, (pointer,)))
            arms.append(arm)
        return builder.branch(label, test, *arms)

    def _may_be_local(self, pointer: Operand) -> bool:
        definitions = self.builder.definitions
        while pointer in definitions and definitions[pointer].op is Op.OFFSET:
            pointer = definitions[pointer].args[0]
        if isinstance(pointer, Allocation):
            return pointer.space is Space.LOCAL
        return pointer not in self.program.parameters

    def _load(self, load: nodes.Load) -> Operand:
        offset, pieces = self._accessed[load]
        if load.asks_if_defined:
            defined = self._state_of(pieces[0], self._state).defined
            choices = Const.of(load.type, 0), Const.garbage(load.type)
            return self.builder.compute(Op.SELECT, defined, *choices)
        parts = []
        flags = []
        for piece in pieces:
            value, defined, _ = self._state_of(piece, self._state)
            parts.append((piece.offset - offset, value))
            if not piece.is_padding:
                flags.append((piece.offset - offset, piece, defined))
        if load.copying:
            self._copies[load.results[0]] = flags
        elif not load.unchecked:
            whole_value = [parts[0][1]] if len(parts) == 1 else []
            for _, piece, defined in flags:
                self._require_defined(piece, defined, *whole_value)
        return self.builder.pack(parts, load.type)

    def _require_defined(self, piece: _Piece, defined: Operand, *value: Operand) -> None:
        """Checks the flag. Given the value, definedness.py can defer the check past a shuffle."""
        if defined != TRUE:
            text = nodes.Text(_unassigned_message(piece))
            self.builder.check(
                defined, "uninitialized", text, *value, remedy="assign it on every path"
            )

    def _store(self, store: Instr, value: Operand) -> None:
        offset, pieces = self._accessed[store]
        copied = self._copies.get(store.args[1], ())
        for piece in pieces:
            start = piece.offset - offset
            stop = start + piece.type.size
            defined: Operand = TRUE
            for source_start, source, flag in copied:
                if source_start < stop and start < source_start + source.type.size:
                    defined = self.builder.compute(Op.AND, defined, flag)
            part = self.builder.extract(value, start, piece.type)
            if type(part) is Value and not part.name:
                part.name = piece.local.name
            self._state[piece] = _PieceState(part, defined)

    # Where paths join, the pieces that differ become further results of the region.

    def exit(self, label: Label, args: Operands) -> None:
        self.builder.exit(label, args)
        self._at_exit[label.exits[-1]] = dict(self._state)

    def _join(self, label: Label) -> list[_Piece]:
        """Merges the states at the label's exits. Returns the pieces that the exits must pass."""
        states = [self._at_exit.pop(each) for each in label.exits]
        pieces = dict.fromkeys(piece for state in states for piece in state)
        alive = [piece for piece in pieces if piece.local not in self._dead]
        self._state = {piece: states[0][piece] for piece in alive if piece in states[0]}

        def needs_phi(piece: _Piece) -> bool:
            if any(state.get(piece) is not self._state.get(piece) for state in states):
                return True
            # A value that was made inside the region is not visible after it.
            operands = self._state[piece].operands
            return any(isinstance(each, Value) and each.serial > label.serial for each in operands)

        passed = [piece for piece in alive if needs_phi(piece)]
        for each, state in zip(label.exits, states):
            each.args += self._operands_of(passed, state)
        return passed

    def _operands_of(self, pieces: list[_Piece], state: dict[_Piece, _PieceState]) -> Operands:
        return tuple(each for piece in pieces for each in self._state_of(piece, state).operands)

    def _bind_pieces(self, pieces: list[_Piece], results: Operands) -> Operands:
        """Takes the pieces' values and flags from the end of the results, and returns the rest."""
        count = len(results) - 2 * len(pieces)
        for piece, value, defined in zip(pieces, results[count::2], results[count + 1 :: 2]):
            if type(value) is Value and not value.name:
                value.name = piece.local.name
            self._state[piece] = _PieceState(value, defined)
        return results[:count]

    def block(self, old: Label, body: Body) -> Operands:
        label = self.relabel(old)
        code = self.nested(body)
        pieces = self._join(label)
        return self._bind_pieces(pieces, self.builder.block(label, code))

    def branch(self, instr: nodes.If, test: Operand) -> Operands:
        label = self.relabel(instr.label)
        before = dict(self._state)
        body = self.nested(instr.body)
        self._state = before
        orelse = self.nested(instr.orelse)
        pieces = self._join(label)
        return self._bind_pieces(pieces, self.builder.branch(label, test, body, orelse))

    def threads(self, instr: nodes.Threads, sizes: Operands) -> None:
        before = dict(self._state)  # the threads store only to locals of their own
        super().threads(instr, sizes)
        self._state = before

    def loop(self, instr: nodes.Loop, initial: Operands) -> Operands:
        label = self.relabel(instr.label)
        parameters = self.fresh(instr.parameters)
        stored, undefined = self._pieces_changed_by(instr.body)
        for piece in stored:
            before = self._state_of(piece, self._state)
            value = Value(piece.type, piece.local.name)
            flag = Value(before.defined.type)
            stays_defined = before.defined == TRUE and piece not in undefined
            self._state[piece] = _PieceState(value, TRUE if stays_defined else flag)
            parameters += value, flag
            initial += before.operands
        self._carried.append(stored)
        body = self.nested(instr.body)
        self._carried.pop()
        pieces = self._join(label)
        results = self.builder.loop(label, body, parameters, initial, instr.unroll, instr.counted)
        return self._bind_pieces(pieces, results)

    def repeat(self, args: Operands) -> None:
        self.builder.repeat(args + self._operands_of(self._carried[-1], self._state))

    def _pieces_changed_by(self, body: Body) -> tuple[list[_Piece], set[_Piece]]:
        """Returns the pieces that a loop must carry, and those that may become undefined in it."""
        changed: dict[_Piece, None] = {}
        undefined: set[_Piece] = set()
        copies = set()
        dying_inside = set[Operand]()
        for instr in nodes.walk(body):
            dying_inside.update(self._dying.get(instr, ()))
            if isinstance(instr, nodes.Load) and instr.copying:
                copies.add(instr.results[0])
            elif isinstance(instr, nodes.Store) and instr in self._accessed:
                _, pieces = self._accessed[instr]
                changed |= dict.fromkeys(pieces)
                if instr.args[1] in copies or instr.args[1] in self._copies:
                    undefined.update(pieces)
            elif isinstance(instr, nodes.Declare) and instr.args[0] in self._pieces:
                changed |= dict.fromkeys(self._pieces[instr.args[0]])
                undefined.update(self._pieces[instr.args[0]])
        return [piece for piece in changed if piece.local not in dying_inside], undefined


class _MarkingPromoter(_Promoter):
    """Emits MAYBE_UNDEFINED where a plain promoter checks that a piece is defined."""

    def _require_defined(self, piece: _Piece, defined: Operand, *value: Operand) -> None:
        pass

    def _load(self, load: nodes.Load) -> Operand:
        super()._load(load)  # a copy's fields keep their flags, so a fault is at their own read
        builder = self.builder
        offset, pieces = self._accessed[load]
        parts = []
        for piece in pieces:
            value, defined, _ = self._state_of(piece, self._state)
            is_exempt = load.unchecked or (load.copying and has_union(piece.local.holds))
            if defined != TRUE and not (is_exempt or piece.is_padding):
                args = (value, defined)
                label = _unassigned_message(piece)
                value = Value(piece.type)
                mark = nodes.Intrinsic(builder.where, (value,), args, MAYBE_UNDEFINED, label=label)
                builder.emit(mark)
            parts.append((piece.offset - offset, value))
        return builder.pack(parts, load.type)


def _unassigned_message(piece: _Piece) -> str:
    name = piece.local.name + path_to(piece.local.holds, piece.offset, piece.type.size)
    return f"`{name}` is read before this thread has assigned it"
