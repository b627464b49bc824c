"""Translates one function of LLVM's: its variables, its memory accesses and its calls.

Clang keeps every variable in memory, as our passes expect. One that is assigned only where it is
declared, as most parameters are, becomes that value at once. A function that returns a record is
given one more parameter, which points to where the record is to go.
"""

from typing import Any

from histostory.errors import Position
from histostory.frontends.cpp import arithmetic
from histostory.frontends.cpp.arithmetic import as_type
from histostory.frontends.cpp.calls import CallTranslator, parameter_types, result_type
from histostory.frontends.cpp.debug_info import SourceType
from histostory.frontends.cpp.flow_graph import BasicBlock, flow_graph
from histostory.frontends.cpp.llvm import (
    BINARY,
    CASTS,
    NO_VIRTUAL,
    ODD_WIDTHS,
    LlvmInstruction,
    Term,
    UnsupportedError,
)
from histostory.frontends.cpp.modules import BrokenError, Linker, Symbol
from histostory.frontends.cpp.printf import text_at
from histostory.frontends.cpp.probing import CppProbe
from histostory.frontends.cpp.regions import Regions
from histostory.frontends.cpp.statics import (
    NO_DOUBLE,
    StaticVariable,
    require_supported,
)
from histostory.frontends.cpp.survey import Survey
from histostory.ir import nodes
from histostory.ir.builder import MOST_INSTRUCTIONS, Builder
from histostory.ir.nodes import FALSE, Allocation, Const, Operand, Text, Value
from histostory.ir.opcodes import Op, Space
from histostory.ir.types import (
    BOOL,
    FLOAT64,
    INT64,
    POINTER,
    UINT8,
    UINT32,
    ArrayOf,
    Record,
    Scalar,
    Type,
)

_INDICES = "@threadIdx", "@blockIdx", "@blockDim", "@gridDim"
_BLOCK_INDICES = {"@block_idx": "blockIdx.x", "@block_num": "gridDim.x"}
_SPACES = {"gm": Space.GM, "ubuf": Space.UB}


def translate(linker: Linker, symbol: Symbol) -> None:
    """Fills in the symbol's function."""
    Translator(linker, symbol).translate()


class Translator:
    def __init__(self, linker: Linker, symbol: Symbol) -> None:
        self.linker = linker
        self.symbol = symbol
        self.file = symbol.file
        self.builder = Builder(symbol.where)
        self._debug = symbol.file.debug
        self._function = symbol.function
        self._calls = CallTranslator(self)
        self._uses = Survey(symbol.file)
        self._values: dict[str, Operand] = {}
        self._pointees: dict[
            str, SourceType | None
        ] = {}  # what the source says that each points to
        self._held: dict[str, Operand] = {}  # the values of the variables that need no memory
        self._phi_types: dict[str, Type] = {}
        self._initializers: set[str] = set()  # the locations of the variables in UB
        self._result = Value(POINTER, "result")
        self._scopes: dict[Operand, str] = {}  # of the variables that are declared in a block
        self._exposed: dict[Operand, str] = {}  # those of them whose address has been stored
        self._declared: list[tuple[str, nodes.Variable, SourceType]] = []  # by LLVM's names
        self._probed: set[Position] = set()

    def translate(self) -> None:
        function = self._function
        symbol = self.symbol
        for term, kind in zip(symbol.signature.parameters, parameter_types(symbol)):
            assert isinstance(term.value, str)
            function.parameters += (Value(kind, term.value[1:]),)
            self._values[term.value] = function.parameters[-1]
        if symbol.signature.result and not result_type(symbol):
            function.parameters += (self._result,)
        with self.builder.function_body() as function.body:
            try:
                if self.file.module.functions[symbol.symbol][1].count("\n") > MOST_INSTRUCTIONS:
                    summary = (
                        f"`{symbol.name}` is too large: it has more than {MOST_INSTRUCTIONS:,}"
                    )
                    raise UnsupportedError(f"{summary} instructions")
                blocks = flow_graph(self.file.module.blocks(symbol.symbol))
            except UnsupportedError as error:
                self._refuse(error)
                return
            self._uses.survey(blocks)
            Regions(self).build(blocks[0])

    # What `Regions` asks for

    def run(self, block: BasicBlock) -> None:
        if block.name.startswith("%memptr.virtual"):  # no function that we accept is virtual
            self.builder.check(FALSE, "bounds", Text("a call through a wild member pointer"))
            self.leave()
            return
        if self.linker.stops and self.linker.stops.at_every_entry:
            self._probed.clear()
        try:
            for instr in block.instructions:
                self._move_to(instr.location)
                self._probe_if_asked(instr.location)
                if self._exposed and instr.location and instr.opcode in ("load", "store"):
                    self._end_lives(instr.location)
                if (result := self._instruction(instr)) is not None:
                    self.define(instr.name, result)
                if not self.builder.reachable:
                    return
            self._move_to(block.terminator.location)
            self._probe_if_asked(block.terminator.location)
            self._terminator(block)
        except (UnsupportedError, BrokenError) as error:
            self._refuse(error)

    def _probe_if_asked(self, location: str) -> None:
        stops = self.linker.stops
        where = self.builder.where
        if not stops or not location or self.symbol.prelude_part or self.symbol.is_implicit:
            return
        if where in self._probed or not where.line or not stops.wants(where):
            return
        self._probed.add(where)
        probe = CppProbe(self.builder)
        scopes = self._debug.scopes(location)
        forms = []
        for name, variable, kind in self._declared:
            if scopes[: len(variable.scope)] != variable.scope or not variable.name:
                continue
            if name in self._held:
                forms.append((variable.name, probe.held(variable.name, self._held[name], kind)))
            elif name in self._values and name not in self._uses.in_values:
                forms.append(
                    (variable.name, probe.variable(variable.name, self._values[name], kind))
                )
        probe.emit(forms)

    def _end_lives(self, location: str) -> None:
        """Of the exposed variables whose blocks this location is not in."""
        scopes = self._debug.scopes(location)
        for local in [each for each, scope in self._exposed.items() if scope not in scopes]:
            self.builder.emit(nodes.End(self.builder.where, (), (local,)))
            del self._exposed[local]

    def _note_exposed(self, pointer: Operand) -> None:
        while (step := self.builder.definitions.get(pointer)) and step.op is Op.OFFSET:
            pointer = step.args[0]
        if pointer in self._scopes:
            self._exposed[pointer] = self._scopes[pointer]

    def _terminator(self, block: BasicBlock) -> None:
        instr = block.terminator
        builder = self.builder
        for target in block.targets:
            if any(each.opcode == "#dbg_label" for each in target.instructions[:1]):
                raise UnsupportedError("`goto` is not supported")
            for term in block.passes[target]:
                self._require(term)
        for term in instr.terms:
            self._require(term)
        if instr.opcode == "unreachable":
            text = Text(f"`{self.symbol.name}` reaches its end without returning a value")
            builder.check(FALSE, "assert", text)
            self.leave()
        elif instr.opcode == "ret" and (kind := result_type(self.symbol)):
            builder.exit(self._function.label, [self.value(instr.terms[0], kind)])
        elif instr.opcode == "ret":
            for term in instr.terms:
                builder.store(self._result, self.value(term))
            self.leave()
        elif instr.opcode == "unsupported":
            raise UnsupportedError(instr.detail)

    def _require(self, term: Term) -> None:
        """Finds what is wrong with an operand while the function can still be left."""
        if not isinstance(term.value, bytes) and term.value not in self._values:
            self.value(term)

    def leave(self) -> None:
        kind = result_type(self.symbol)
        self.builder.exit(self._function.label, [Const.garbage(kind)] if kind else [])

    def _refuse(self, error: UnsupportedError | BrokenError) -> None:
        cause = error.cause if isinstance(error, BrokenError) else None
        if cause:
            refusal = nodes.Refusal(cause.where, (), (), cause.summary, cause.remedy, cause.notes)
        else:
            refusal = nodes.Refusal(self.builder.where, (), (), *error.args)
        refusal.cause = cause
        self.builder.emit(refusal)
        self.leave()

    def doubt(self, message: str, *pointer: Operand, **conditions: Any) -> None:
        self.builder.emit(nodes.Doubt(self.builder.where, (), pointer, message, **conditions))

    def _move_to(self, location: str) -> None:
        # What Clang writes by itself, such as a struct's copy, counts at the line that calls it.
        if location and not self.symbol.is_implicit:
            self.builder.where = self._debug.position(location) or self.builder.where

    def enter_loop(self, metadata: str) -> int | None:
        for location in self._debug.listed(metadata)[1:2]:
            self._move_to(location)
        return self._debug.unroll_factor(metadata)

    def define(self, name: str, value: Operand) -> None:
        self._values[name] = value

    def pass_to(self, phi: LlvmInstruction, term: Term) -> Operand:
        """The first value that is passed says which sign the phi has."""
        value = self.value(term)
        if phi.name not in self._phi_types:
            is_typed = not isinstance(value, Const) and value.type.size == term.type.size
            is_number = value.type is not BOOL or term.type is BOOL
            self._phi_types[phi.name] = value.type if is_typed and is_number else term.type
            self._pointees[phi.name] = self.pointee(term)
        return as_type(self.builder, value, self._phi_types[phi.name])

    # Operands

    def value(self, term: Term, kind: Type | None = None) -> Operand:
        given = term.value
        if isinstance(given, bytes):
            value: Operand | None = Const(arithmetic.held(term.type), given)
        elif isinstance(given, LlvmInstruction):
            value = self._instruction(given)
        elif given in self._values:
            value = self._values[given]
        elif given in self._uses.allocas:
            value = self._values[given] = self._variable(given)
        elif given == "poison":
            text = Text("this has no value: it divides by zero, or shifts too far")
            self.builder.check(FALSE, "arithmetic", text)
            value = Const.garbage(arithmetic.held(term.type))
        else:
            value = self._global(given)
        assert value is not None
        return as_type(self.builder, value, kind) if kind else value

    def pointee(self, term: Term) -> SourceType | None:
        name = term.value
        if not isinstance(name, str):
            return None
        return self._uses.declared_type(name) or self._pointees.get(name)

    def note_type(self, name: str, kind: SourceType | None) -> None:
        """The source's type of a value, which for a pointer says what it leads to."""
        self._pointees[name] = kind.pointee if kind else None

    def note_pointee(self, name: str, kind: SourceType | None) -> None:
        self._pointees[name] = kind

    def local(self, name: str, kind: Type) -> Allocation:
        local = Allocation(name, Space.LOCAL, kind, self.builder.where)
        self._function.locals.append(local)
        self.builder.emit(nodes.Declare(self.builder.where, (), (local,)))
        return local

    def _variable(self, name: str) -> Allocation:
        """It is made where it is first named."""
        alloca = self._uses.allocas[name]
        declared = self._uses.declared_type(name)
        assert alloca.type
        if alloca.terms:
            raise UnsupportedError("an array whose length is no constant is not supported")
        if declared is None:
            self._pointees[name] = declared = self._debug.record_like(alloca.type)
            if declared and declared.is_virtual:
                raise UnsupportedError(NO_VIRTUAL)
            return self.local("a temporary", declared.held if declared else _opaque(alloca))
        title = self._uses.title(name) or "a temporary"
        holds = declared.held if declared.size == alloca.type.size else _opaque(alloca)
        if not self._uses.is_in_ub(name):
            return self.local(title, holds)
        self._initializers.add(self._uses.declarations[name].location)
        return Allocation(title, Space.UB, holds, self.builder.where)

    def _global(self, name: str) -> Operand:
        builder = self.builder
        linker = self.linker
        if function := linker.symbol(self.file, name):
            return linker.address(function)
        if name not in self.file.module.globals:
            raise self._calls.undefined(name)
        if self._is_built_in(name):
            axes = [f"{name[1:]}.{axis}" for axis in "xyz"]
            parts = [_BLOCK_INDICES[name]] if name in _BLOCK_INDICES else axes
            kind = INT64 if name in _BLOCK_INDICES else UINT32
            copy = self.local(name[1:], ArrayOf(kind, len(parts)))
            for index, part in enumerate(parts):
                number = builder.convert(linker.special(part), kind)
                builder.store(builder.offset(copy, index * kind.size), number)
            return copy
        if name.startswith("@_ZGV"):  # says whether a static has been initialised
            builder.store(guard := self.local("a guard", INT64), Const.of(INT64, 0))
            return guard
        static = StaticVariable(linker, self.file, name, builder.where)
        self._pointees[name] = static.type
        is_initial = name.startswith("@__const.") and "ptr @" in self.file.module.globals[name]
        if is_initial or static.is_table_of_addresses:
            # Only a launch knows the addresses in it, so it is built where it is used.
            copy = self.local("a temporary" if is_initial else static.name, static.holds)
            for offset, term in static.parts:
                builder.store(builder.offset(copy, offset), self.value(term))
            return copy
        if static.is_set_on_first_use and static.type:
            if not static.type.is_const:
                raise UnsupportedError(f"`{static.name}` needs a constant initialiser")
            self.doubt(f"the static `{static.name}` needs a constant initialiser; drop `static`")
            self._values[name] = self.local(static.name, static.type.held)
            return self._values[name]
        if static.is_left_to_the_host and static.holds_records:
            self.doubt(
                f"`{static.name}` is all zeros here: the host, which would fill it, is not run"
            )
        if (allocation := static.allocation()).space is Space.UB:
            builder.emit(nodes.Declare(builder.where, (), (allocation,)))
        return allocation

    def _is_built_in(self, name: object) -> bool:
        is_such = name in _INDICES or name in _BLOCK_INDICES
        return is_such and "external" in self.file.module.globals[str(name)]

    def _index(self, term: Term) -> Operand | None:
        """What a load from there gives, if it points to a part of `threadIdx` or its kin."""
        name = term.value
        axis = 0
        if isinstance(name, LlvmInstruction) and isinstance(last := name.terms[-1].value, bytes):
            if not isinstance(name.type, Record):
                return None
            name = name.terms[0].value
            axis = last[0]
        if not isinstance(name, str) or not self._is_built_in(name):
            return None
        if name in _BLOCK_INDICES:
            return self.builder.convert(self.linker.special(_BLOCK_INDICES[name]), INT64)
        if self.file.starts_threads and not self.symbol.prelude_part:
            message = f"`{name[1:]}` is only for threads; block-level code has `GetBlockIdx` and "
            self.doubt(f"{message}`GetBlockNum`", if_mixed=True, in_threads=False)
        return self.linker.special(f"{name[1:]}.{'xyz'[axis]}")

    # Instructions

    def _instruction(self, instr: LlvmInstruction) -> Operand | None:
        opcode = instr.opcode
        builder = self.builder
        if method := _METHODS.get(opcode):
            return method(self, instr)
        if opcode == "call":
            return None if self._initializes_ub(instr) else self._calls.call(instr)
        if opcode == "unsupported":
            raise UnsupportedError(instr.detail)
        values = [self.value(term) for term in instr.terms]
        if opcode in BINARY:
            return arithmetic.binary(builder, instr, *values)
        if opcode in CASTS:
            return arithmetic.cast(builder, instr, *values)
        if opcode in ("icmp", "fcmp"):
            return arithmetic.comparison(builder, instr, *values)
        if opcode == "fneg":
            return builder.compute(Op.NEG, *values)
        if opcode == "select":
            kind = arithmetic.held(instr.terms[1].type)
            yes, no = (as_type(builder, each, kind) for each in values[1:])
            return builder.compute(Op.SELECT, values[0], yes, no)
        if opcode == "pack" and instr.type:
            return builder.pack([(0, values[0]), (values[0].type.size, values[1])], instr.type)
        if opcode == "extractvalue" and isinstance(whole := instr.terms[0].type, Record):
            field = whole.fields[int(instr.detail)]
            return builder.extract(values[0], field.offset, field.type)
        return None

    def _declare(self, instr: LlvmInstruction) -> None:
        name = instr.terms[0].value
        declared = self._debug.type_of(instr.detail)
        if instr.flags or not isinstance(
            name, str
        ):  # a part of another, such as a lambda's capture
            return
        if not self.symbol.prelude_part:
            require_supported(declared)
            variable = self._debug.variable(instr.detail, self.builder.where)
            self._function.variables.append(variable)
            self._declared.append((name, variable, declared))
            if self.linker.stops and self.linker.stops.at_every_entry:
                self._probed.clear()
            if "shared" in self._uses.marks.get(name, ()) and not self.file.source.is_cuda:
                self.doubt("`__shared__` is CUDA's; Ascend C has `__ubuf__`")
        if name in self._uses.allocas and name not in self._uses.in_values:
            allocation = self.value(instr.terms[0])
            if isinstance(allocation, Allocation) and allocation.space is Space.UB:
                self.builder.emit(nodes.Declare(self.builder.where, (), (allocation,)))
            elif not self.symbol.prelude_part and not isinstance(declared.held, Record):
                # A record's destructor runs at a location outside its block.
                *outer, innermost = self._debug.scopes(instr.detail)
                if outer:
                    self._scopes[allocation] = innermost

    def _initializes_ub(self, instr: LlvmInstruction) -> bool:
        """The compilers refuse or ignore that, since every thread would do it."""
        is_such = instr.location in self._initializers and "annotation" not in instr.detail
        if is_such:
            self.doubt("a variable in UB cannot be initialised, so this one starts undefined")
        return is_such

    def _load(self, instr: LlvmInstruction) -> Operand:
        (term,) = instr.terms
        builder = self.builder
        assert instr.type
        if instr.name.startswith("%vtable"):
            raise UnsupportedError(NO_VIRTUAL)
        place = self.pointee(term)
        if term.value in self._uses.in_values:
            self.note_type(instr.name, place)
            return self._held[str(term.value)]
        if instr.type.size >= 4 and (index := self._index(term)):
            return index
        pointer = self.value(term)
        place = self.pointee(term)
        place = place.part_like(instr.type) if place else None
        self.note_type(instr.name, place)
        kind = self._accessed(instr, instr.type, pointer, place, instr.name in self._uses.truths)
        flags = {
            "volatile": "volatile" in instr.flags,
            "unchecked": instr.name in self._uses.updated,
        }
        stored = self._stored(instr, instr.type, kind)
        value = builder.load(pointer, stored, copying=isinstance(kind, Record), **flags)
        return value if stored == kind else builder.pack([(0, value)], kind)

    def _store(self, instr: LlvmInstruction) -> None:
        (given, term) = instr.terms
        builder = self.builder
        value = self.value(given)
        made = builder.definitions.get(value)
        is_truth = bool(made and made.op is Op.CONVERT and made.args[0].type is BOOL)
        is_truth |= isinstance(value, Const) and value.data in (b"\0", b"\1")
        if term.value in self._uses.in_values:
            self._assign(str(term.value), value, is_truth)
            return
        if self._initializes_ub(instr):
            return
        self._note_exposed(value)
        pointer = self.value(term)
        place = self.pointee(term)
        place = place.part_like(given.type) if place else None
        kind = self._accessed(instr, given.type, pointer, place, is_truth)
        value = builder.extract(
            as_type(builder, value, kind), 0, self._stored(instr, given.type, kind)
        )
        builder.store(pointer, value, volatile="volatile" in instr.flags)

    def _assign(self, name: str, value: Operand, is_truth: bool) -> None:
        builder = self.builder
        declared = self._uses.declared_type(name)
        if (
            declared
            and declared.size == value.type.size
            and (declared.held is not BOOL or is_truth)
        ):
            value = as_type(builder, value, declared.held)
        if type(value) is Value and not value.name:
            value.name = self._uses.title(name)
        self._held[name] = value
        target = declared.pointee if declared else None
        if text_at(value) is not None:  # the compiler puts a literal wherever it is asked for
            return
        if target and target.held is not POINTER and not self.symbol.prelude_part:
            for mark in self._uses.marks.get(name, set()) & _SPACES.keys():
                title = self._uses.title(name) or "a parameter"
                message = f"`{title}` is a `__{mark}__` pointer, and is given one into {{}}"
                self.doubt(message, value, spaces=frozenset({_SPACES[mark]}))

    def _accessed(
        self,
        instr: LlvmInstruction,
        kind: Type,
        pointer: Operand,
        place: SourceType | None,
        is_truth: bool,
    ) -> Type:
        """The type of a load or a store, with the sign that the source gives it."""
        if kind is FLOAT64 and not isinstance(pointer, Allocation):
            raise UnsupportedError(*NO_DOUBLE)
        if place is None or not isinstance(kind, Scalar) or kind in ODD_WIDTHS:
            return arithmetic.held(kind)
        return UINT8 if place.held is BOOL and not is_truth else place.held

    def _stored(self, instr: LlvmInstruction, given: Type, kind: Type) -> Type:
        """As plain bytes, if it is a field of a packed struct or the storage of some bit fields."""
        size = ODD_WIDTHS[given] // 8 if isinstance(given, Scalar) and given in ODD_WIDTHS else None
        if size or instr.alignment < kind.alignment:
            return ArrayOf(UINT8, size or kind.size)
        return kind

    def _address(self, instr: LlvmInstruction) -> Operand:
        (start, *indices) = instr.terms
        builder = self.builder
        assert instr.type
        pointer = self.value(start)
        kind = instr.type
        place = self.pointee(start)
        place = (place.part_like(kind) if place else None) or self._debug.record_like(kind)
        pointer = self._indexed(pointer, indices[0], kind)
        for index in indices[1:]:
            if isinstance(kind, Record):
                assert isinstance(index.value, bytes)
                field = kind.fields[int.from_bytes(index.value, "little")]
                # A compiler may join the access with its neighbours', so the whole must be aligned.
                if place and place.held.alignment > field.type.alignment:
                    builder.aligned(pointer, place.held)
                pointer = builder.offset(pointer, field.offset)
                kind = field.type
                place = place.member_at(field.offset, kind) if place else None
            elif isinstance(kind, ArrayOf):
                pointer = self._indexed(pointer, index, kind.element)
                kind = kind.element
                place = place.element if place and place.is_array else None
        self._pointees[instr.name] = place
        return pointer

    def _indexed(self, pointer: Operand, term: Term, element: Type) -> Operand:
        index = self.value(term)
        if index.type.size < 8 or isinstance(index, Const):
            index = as_type(self.builder, index, term.type)
        return self.builder.offset(pointer, arithmetic.unwidened(self.builder, index), element.size)

    def _return_record(self, instr: LlvmInstruction) -> None:
        (term,) = instr.terms
        kind = self.symbol.result.held
        assert instr.type
        if kind.size != instr.type.size:
            kind = instr.type
        self.builder.store(self._result, self.builder.load(self.value(term), kind, copying=True))


_METHODS = {
    "#dbg_declare": Translator._declare,
    "load": Translator._load,
    "store": Translator._store,
    "getelementptr": Translator._address,
    "return record": Translator._return_record,
}


def _opaque(alloca: LlvmInstruction) -> Type:
    """LLVM's structs do not tell fields from padding, so no byte of one counts as undefined."""
    assert alloca.type
    if isinstance(alloca.type, Scalar):
        return arithmetic.held(alloca.type)
    return Record(f"{alloca.type.size} B", (), alloca.type.size, alloca.alignment)
