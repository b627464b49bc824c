"""Translates one LLVM function: its variables, its memory accesses and its calls.

Clang keeps every variable in memory, as our passes expect. One that is assigned only where it is
declared, as most parameters are, is *promoted* to that value at once. A function that returns a
record is given one more parameter, which points to where the record is to go.

LLVM's pointers have no type, and its integers no sign. So for each pointer we track its *pointee*,
the source's type of what it points to, from the variable's debug information through every load and
`getelementptr`. The pointee gives a load or a store its sign.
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
from histostory.frontends.cpp.regions import RegionBuilder
from histostory.frontends.cpp.statics import NO_DOUBLE, StaticVariable, require_supported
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

# These are the built-in variables: those of threads have three axes, and those of Scalar one.
_INDICES = "@threadIdx", "@blockIdx", "@blockDim", "@gridDim"
_BLOCK_INDICES = {"@block_idx": "blockIdx.x", "@block_num": "gridDim.x"}
_SPACES = {"gm": Space.GM, "ubuf": Space.UB}


def translate(linker: Linker, symbol: Symbol) -> None:
    """Fills in the symbol's function."""
    Translator(linker, symbol).translate()


class Translator:
    """Translates the instructions of a function's blocks, in the order that regions.py asks for."""

    def __init__(self, linker: Linker, symbol: Symbol) -> None:
        self.linker = linker
        self.symbol = symbol
        self.file = symbol.file
        self.builder = Builder(symbol.where)
        self._debug = symbol.file.debug
        self._function = symbol.function
        self._calls = CallTranslator(self)
        self._survey = Survey(symbol.file, is_probed=linker.stops is not None)
        self._values: dict[str, Operand] = {}
        self._pointees: dict[str, SourceType | None] = {}
        self._promoted: dict[str, Operand] = {}  # the values of the variables that need no memory
        self._phi_types: dict[str, Type] = {}
        self._ub_declarations: set[str] = set()  # the locations that declare a variable in UB
        self._result = Value(POINTER, "result")
        self._scopes: dict[Operand, str] = {}  # of the variables that an inner block declares
        self._escaped: dict[Operand, str] = {}  # those of them whose address has been stored
        self._declared: list[tuple[str, nodes.Variable, SourceType]] = []  # by LLVM's names
        self._probed: set[Position] = set()  # the lines that need no further probe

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
                blocks = self._read_blocks()
            except UnsupportedError as error:
                self._refuse(error)
                return
            self._survey.run(blocks)
            RegionBuilder(self).build(blocks[0])

    def _read_blocks(self) -> list[BasicBlock]:
        _, body = self.file.module.functions[self.symbol.symbol]
        if body.count("\n") > MOST_INSTRUCTIONS:
            summary = f"`{self.symbol.name}` is too large: it has more than {MOST_INSTRUCTIONS:,}"
            raise UnsupportedError(f"{summary} instructions")
        return flow_graph(self.file.module.blocks(self.symbol.symbol))

    # Blocks

    def translate_block(self, block: BasicBlock) -> None:
        if block.name.startswith("%memptr.virtual"):  # no function that we accept is virtual
            self.builder.check(FALSE, "bounds", Text("a call through a wild member pointer"))
            self._leave()
            return
        if self.linker.stops and self.linker.stops.at_every_entry:
            self._probed.clear()
        try:
            for instr in block.instructions:
                self._move_to(instr.location)
                self._probe_if_asked(instr.location)
                if self._escaped and instr.location and instr.opcode in ("load", "store"):
                    self._end_lifetimes(instr.location)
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
        if not stops or not location or self.symbol.prelude_header or self.symbol.is_implicit:
            return
        if where in self._probed or not where.line or not stops.wants(where):
            return
        self._probed.add(where)
        probe = CppProbe(self.builder)
        scopes = self._debug.scopes(location)
        forms = []
        for name, variable, kind in self._declared:
            is_in_scope = scopes[: len(variable.scope)] == variable.scope
            if not is_in_scope or not variable.name:
                continue
            if name in self._promoted:
                form = probe.add_promoted(variable.name, self._promoted[name], kind)
            elif name in self._values and name not in self._survey.promoted:
                form = probe.add_in_memory(variable.name, self._values[name], kind)
            else:
                continue
            forms.append((variable.name, form))
        probe.emit(forms)

    def _end_lifetimes(self, location: str) -> None:
        """Ends the lifetime of each escaped variable that is out of scope at this location."""
        scopes = self._debug.scopes(location)
        for local in [each for each, scope in self._escaped.items() if scope not in scopes]:
            self.builder.emit(nodes.End(self.builder.where, (), (local,)))
            del self._escaped[local]

    def _record_escape(self, stored: Operand) -> None:
        """If a stored value points into a variable of an inner block, that variable has escaped."""
        definitions = self.builder.definitions
        while stored in definitions and definitions[stored].op is Op.OFFSET:
            stored = definitions[stored].args[0]
        if stored in self._scopes:
            self._escaped[stored] = self._scopes[stored]

    def _terminator(self, block: BasicBlock) -> None:
        """Emits a return. Of a branch it only checks the operands, since regions.py emits that."""
        instr = block.terminator
        builder = self.builder
        kind = result_type(self.symbol)
        for target in block.successors:
            if any(each.opcode == "#dbg_label" for each in target.instructions[:1]):
                raise UnsupportedError("`goto` is not supported")
            for term in block.phi_arguments[target]:
                self._check_operand(term)
        for term in instr.terms:
            self._check_operand(term)
        if instr.opcode == "unreachable":
            text = Text(f"`{self.symbol.name}` reaches its end without returning a value")
            builder.check(FALSE, "assert", text)
            self._leave()
        elif instr.opcode == "ret" and kind:
            builder.exit(self._function.label, [self.value(instr.terms[0], kind)])
        elif instr.opcode == "ret":
            for term in instr.terms:
                builder.store(self._result, self.value(term))
            self._leave()
        elif instr.opcode == "unsupported":
            raise UnsupportedError(instr.detail)

    def _check_operand(self, term: Term) -> None:
        """Translates an operand early, so that an error in it still becomes a `Refusal`."""
        if not isinstance(term.value, bytes) and term.value not in self._values:
            self.value(term)

    def _leave(self) -> None:
        """Returns from the function. If it has a result, that is garbage."""
        kind = result_type(self.symbol)
        self.builder.exit(self._function.label, [Const.garbage(kind)] if kind else [])

    def _refuse(self, error: UnsupportedError | BrokenError) -> None:
        """Emits a `Refusal`, which is a fault unless the passes remove it, and returns."""
        cause = error.cause if isinstance(error, BrokenError) else None
        if cause:
            refusal = nodes.Refusal(cause.where, (), (), cause.summary, cause.remedy, cause.notes)
        else:
            refusal = nodes.Refusal(self.builder.where, (), (), *error.args)
        refusal.cause = cause
        self.builder.emit(refusal)
        self._leave()

    def warn(self, message: str, *pointer: Operand, **conditions: Any) -> None:
        """Emits a `PendingWarning`, which is a warning unless the passes remove it."""
        self.builder.emit(
            nodes.PendingWarning(self.builder.where, (), pointer, message, **conditions)
        )

    def _move_to(self, location: str) -> None:
        # What Clang generates, such as a struct's copy, is reported at the line that calls it.
        if location and not self.symbol.is_implicit:
            self.builder.where = self._debug.position(location) or self.builder.where

    def enter_loop(self, metadata: str) -> int | None:
        listed = self._debug.listed(metadata)  # the node itself, and then the loop's start
        if len(listed) > 1:
            self._move_to(listed[1])
        return self._debug.unroll_factor(metadata)

    def define(self, name: str, value: Operand) -> None:
        self._values[name] = value

    def phi_argument(self, phi: LlvmInstruction, term: Term) -> Operand:
        """Returns the term in the phi's type. The phi's first argument decides its sign."""
        value = self.value(term)
        if phi.name not in self._phi_types:
            has_sign = not isinstance(value, Const) and value.type.size == term.type.size
            is_bool_as_byte = value.type is BOOL and term.type is not BOOL
            kind = value.type if has_sign and not is_bool_as_byte else term.type
            self._phi_types[phi.name] = kind
            self._pointees[phi.name] = self.pointee(term)
        return as_type(self.builder, value, self._phi_types[phi.name])

    # Operands

    def value(self, term: Term, kind: Type | None = None) -> Operand:
        """Translates an operand, and reinterprets it as `kind` if that is given."""
        given = term.value
        if isinstance(given, bytes):
            value: Operand | None = Const(arithmetic.ir_type(term.type), given)
        elif isinstance(given, LlvmInstruction):
            value = self._instruction(given)
        elif given in self._values:
            value = self._values[given]
        elif given in self._survey.allocas:
            value = self._values[given] = self._variable(given)
        elif given == "poison":
            text = Text("this has no value: it divides by zero, or shifts too far")
            self.builder.check(FALSE, "arithmetic", text)
            value = Const.garbage(arithmetic.ir_type(term.type))
        else:
            value = self._global(given)
        assert value is not None
        return as_type(self.builder, value, kind) if kind else value

    def pointee(self, term: Term) -> SourceType | None:
        name = term.value
        if not isinstance(name, str):
            return None
        return self._survey.declared_type(name) or self._pointees.get(name)

    def set_pointee(self, name: str, kind: SourceType | None) -> None:
        self._pointees[name] = kind

    def new_local(self, name: str, kind: Type) -> Allocation:
        local = Allocation(name, Space.LOCAL, kind, self.builder.where)
        self._function.locals.append(local)
        self.builder.emit(nodes.Declare(self.builder.where, (), (local,)))
        return local

    def _variable(self, name: str) -> Allocation:
        """Allocates an `alloca`. That happens at its first use, and not at the function's entry."""
        alloca = self._survey.allocas[name]
        declared = self._survey.declared_type(name)
        assert alloca.type
        if alloca.terms:
            raise UnsupportedError("an array whose length is no constant is not supported")
        if declared is None:
            self._pointees[name] = declared = self._debug.record_like(alloca.type)
            if declared and declared.is_virtual:
                raise UnsupportedError(NO_VIRTUAL)
            holds = declared.ir_type if declared else _opaque_type(alloca)
            return self.new_local("a temporary", holds)
        title = self._survey.source_name(name) or "a temporary"
        holds = declared.ir_type if declared.size == alloca.type.size else _opaque_type(alloca)
        if not self._survey.is_in_ub(name):
            return self.new_local(title, holds)
        self._ub_declarations.add(self._survey.declarations[name].location)
        return Allocation(title, Space.UB, holds, self.builder.where)

    def _global(self, name: str) -> Operand:
        """Returns the address of a function or a global."""
        if function := self.linker.symbol(self.file, name):
            return self.linker.address(function)
        if name not in self.file.module.globals:
            raise self._calls.undefined_error(name)
        if self._is_built_in(name):
            return self._copy_built_in(name)
        if name.startswith("@_ZGV"):
            # The guard of a static local always reads 0, so that the initialiser runs each time.
            guard = self.new_local("a guard", INT64)
            self.builder.store(guard, Const.of(INT64, 0))
            return guard
        return self._static(name)

    def _copy_built_in(self, name: str) -> Allocation:
        """Copies a variable such as `threadIdx` to a local, for code that needs its address."""
        builder = self.builder
        axes = [f"{name[1:]}.{axis}" for axis in "xyz"]
        parts = [_BLOCK_INDICES[name]] if name in _BLOCK_INDICES else axes
        kind = INT64 if name in _BLOCK_INDICES else UINT32
        copy = self.new_local(name[1:], ArrayOf(kind, len(parts)))
        for index, part in enumerate(parts):
            number = builder.convert(self.linker.special(part), kind)
            builder.store(builder.offset(copy, index * kind.size), number)
        return copy

    def _static(self, name: str) -> Operand:
        builder = self.builder
        static = StaticVariable(self.linker, self.file, name, builder.where)
        self._pointees[name] = static.type
        # Clang keeps the initialiser of a local array or struct in a global named `__const.*`.
        is_initializer = name.startswith("@__const.") and "ptr @" in self.file.module.globals[name]
        if is_initializer or static.is_table_of_addresses:
            # Only a launch knows the addresses in it, so it is built where it is used.
            title = "a temporary" if is_initializer else static.name
            copy = self.new_local(title, static.llvm_type)
            for offset, term in static.initializer:
                builder.store(builder.offset(copy, offset), self.value(term))
            return copy
        if static.is_set_on_first_use and static.type:
            if not static.type.is_const:
                raise UnsupportedError(f"`{static.name}` needs a constant initialiser")
            self.warn(f"the static `{static.name}` needs a constant initialiser; drop `static`")
            self._values[name] = self.new_local(static.name, static.type.ir_type)
            return self._values[name]
        if static.is_left_to_the_host and static.holds_records:
            self.warn(
                f"`{static.name}` is all zeros here: the host, which would fill it, is not run"
            )
        allocation = static.allocation()
        if allocation.space is Space.UB:
            builder.emit(nodes.Declare(builder.where, (), (allocation,)))
        return allocation

    def _is_built_in(self, name: str) -> bool:
        has_built_in_name = name in _INDICES or name in _BLOCK_INDICES
        return has_built_in_name and "external" in self.file.module.globals[name]

    def _load_built_in(self, pointer: Term) -> Operand | None:
        """Returns the special value that a pointer such as `&threadIdx.y` points to, if it does."""
        name = pointer.value
        axis = 0
        if isinstance(name, LlvmInstruction):  # a constant `getelementptr` selects the axis
            field = name.terms[-1].value
            if not isinstance(field, bytes) or not isinstance(name.type, Record):
                return None
            name = name.terms[0].value
            axis = field[0]
        if not isinstance(name, str) or not self._is_built_in(name):
            return None
        if name in _BLOCK_INDICES:
            return self.builder.convert(self.linker.special(_BLOCK_INDICES[name]), INT64)
        if self.file.starts_threads and not self.symbol.prelude_header:
            message = f"`{name[1:]}` is only for threads; block-level code has `GetBlockIdx` and "
            self.warn(f"{message}`GetBlockNum`", if_mixed=True, in_threads=False)
        return self.linker.special(f"{name[1:]}.{'xyz'[axis]}")

    # Instructions

    def _instruction(self, instr: LlvmInstruction) -> Operand | None:
        opcode = instr.opcode
        builder = self.builder
        if method := _METHODS.get(opcode):
            return method(self, instr)
        if opcode == "call":
            return None if self._skip_ub_initializer(instr) else self._calls.call(instr)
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
            kind = arithmetic.ir_type(instr.terms[1].type)
            yes, no = (as_type(builder, each, kind) for each in values[1:])
            return builder.compute(Op.SELECT, values[0], yes, no)
        if opcode == "pack" and instr.type:
            return builder.pack([(0, values[0]), (values[0].type.size, values[1])], instr.type)
        if opcode == "extractvalue" and isinstance(instr.terms[0].type, Record):
            field = instr.terms[0].type.fields[int(instr.detail)]
            return builder.extract(values[0], field.offset, field.type)
        return None

    def _declare(self, instr: LlvmInstruction) -> None:
        name = instr.terms[0].value
        declared = self._debug.type_of(instr.detail)
        if instr.flags or not isinstance(name, str):
            return  # it is a part of another variable, such as a lambda's capture
        if not self.symbol.prelude_header:
            require_supported(declared)
            variable = self._debug.variable(instr.detail, self.builder.where)
            self._function.variables.append(variable)
            self._declared.append((name, variable, declared))
            if self.linker.stops and self.linker.stops.at_every_entry:
                self._probed.clear()
            if "shared" in self._survey.marks.get(name, ()) and not self.file.source.is_cuda:
                self.warn("`__shared__` is CUDA's; Ascend C has `__ubuf__`")
        if name in self._survey.allocas and name not in self._survey.promoted:
            allocation = self.value(instr.terms[0])
            if isinstance(allocation, Allocation) and allocation.space is Space.UB:
                self.builder.emit(nodes.Declare(self.builder.where, (), (allocation,)))
            elif not self.symbol.prelude_header and not isinstance(declared.ir_type, Record):
                # A record is exempt, since its destructor runs at a location outside its block.
                *outer, innermost = self._debug.scopes(instr.detail)
                if outer:
                    self._scopes[allocation] = innermost

    def _skip_ub_initializer(self, instr: LlvmInstruction) -> bool:
        """Warns and returns True if the instruction initialises a variable in UB.

        The vendors' compilers refuse or ignore that, since every thread would do it.
        """
        if instr.location not in self._ub_declarations or "annotation" in instr.detail:
            return False
        self.warn("a variable in UB cannot be initialised, so this one starts undefined")
        return True

    def _load(self, instr: LlvmInstruction) -> Operand:
        (term,) = instr.terms
        builder = self.builder
        assert instr.type
        if instr.name.startswith("%vtable"):
            raise UnsupportedError(NO_VIRTUAL)
        if term.value in self._survey.promoted:
            declared = self.pointee(term)
            self._pointees[instr.name] = declared.pointee if declared else None
            return self._promoted[str(term.value)]
        built_in = self._load_built_in(term) if instr.type.size >= UINT32.size else None
        if built_in:
            return built_in
        pointer = self.value(term)
        declared = self._pointee_like(term, instr.type)
        self._pointees[instr.name] = declared.pointee if declared else None
        kind = _value_type(instr.type, pointer, declared, instr.name in self._survey.bool_loads)
        in_memory = _memory_type(instr, instr.type, kind)
        value = builder.load(
            pointer,
            in_memory,
            copying=isinstance(kind, Record),
            volatile="volatile" in instr.flags,
            unchecked=instr.name in self._survey.bit_field_loads,
        )
        return value if in_memory == kind else builder.pack([(0, value)], kind)

    def _store(self, instr: LlvmInstruction) -> None:
        source, target = instr.terms
        builder = self.builder
        value = self.value(source)
        original = arithmetic.before_conversion(builder, value)
        is_bool = original is not None and original.type is BOOL
        is_bool |= isinstance(value, Const) and value.data in (b"\0", b"\1")
        if target.value in self._survey.promoted:
            self._assign_promoted(str(target.value), value, is_bool)
            return
        if self._skip_ub_initializer(instr):
            return
        self._record_escape(value)
        pointer = self.value(target)
        kind = _value_type(source.type, pointer, self._pointee_like(target, source.type), is_bool)
        value = as_type(builder, value, kind)
        value = builder.extract(value, 0, _memory_type(instr, source.type, kind))
        builder.store(pointer, value, volatile="volatile" in instr.flags)

    def _assign_promoted(self, name: str, value: Operand, is_bool: bool) -> None:
        """Also warns if a `__gm__` or `__ubuf__` pointer is given an address in another space."""
        declared = self._survey.declared_type(name)
        if declared and declared.size == value.type.size:
            if declared.ir_type is not BOOL or is_bool:
                value = as_type(self.builder, value, declared.ir_type)
        if type(value) is Value and not value.name:
            value.name = self._survey.source_name(name)
        self._promoted[name] = value
        target = declared.pointee if declared else None
        if text_at(value) is not None:  # the compiler puts a literal wherever it is asked for
            return
        if target and target.ir_type is not POINTER and not self.symbol.prelude_header:
            for mark in self._survey.marks.get(name, set()) & _SPACES.keys():
                title = self._survey.source_name(name) or "a parameter"
                message = f"`{title}` is a `__{mark}__` pointer, and is given one into {{}}"
                self.warn(message, value, spaces=frozenset({_SPACES[mark]}))

    def _pointee_like(self, pointer: Term, layout: Type) -> SourceType | None:
        """Returns the part of the pointee that an access of this LLVM type reaches."""
        pointee = self.pointee(pointer)
        return pointee.part_like(layout) if pointee else None

    def _address(self, instr: LlvmInstruction) -> Operand:
        """Translates a `getelementptr`, and follows the pointee through each of its indices."""
        start, *indices = instr.terms
        builder = self.builder
        assert instr.type
        pointer = self.value(start)
        kind = instr.type
        place = self._pointee_like(start, kind) or self._debug.record_like(kind)
        pointer = self._add_index(pointer, indices[0], kind)
        for index in indices[1:]:
            if isinstance(kind, Record):
                assert isinstance(index.value, bytes)
                field = kind.fields[int.from_bytes(index.value, "little")]
                # A compiler may join the access with its neighbours', so the whole must be aligned.
                if place and place.ir_type.alignment > field.type.alignment:
                    builder.aligned(pointer, place.ir_type)
                pointer = builder.offset(pointer, field.offset)
                kind = field.type
                place = place.member_at(field.offset, kind) if place else None
            elif isinstance(kind, ArrayOf):
                pointer = self._add_index(pointer, index, kind.element)
                kind = kind.element
                place = place.element if place and place.is_array else None
        self._pointees[instr.name] = place
        return pointer

    def _add_index(self, pointer: Operand, term: Term, element: Type) -> Operand:
        index = self.value(term)
        if index.type.size < 8 or isinstance(index, Const):
            index = as_type(self.builder, index, term.type)
        index = arithmetic.narrow_index(self.builder, index)
        return self.builder.offset(pointer, index, element.size)

    def _return_record(self, instr: LlvmInstruction) -> None:
        (term,) = instr.terms
        kind = self.symbol.result.ir_type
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


def _value_type(
    llvm_type: Type, pointer: Operand, declared: SourceType | None, is_bool: bool
) -> Type:
    """Returns the type of a loaded or stored value, with the sign that the source gives it.

    A `bool` is a plain byte unless `is_bool` says that it is used as one.
    """
    if llvm_type is FLOAT64 and not isinstance(pointer, Allocation):
        raise UnsupportedError(*NO_DOUBLE)
    if declared is None or not isinstance(llvm_type, Scalar) or llvm_type in ODD_WIDTHS:
        return arithmetic.ir_type(llvm_type)
    return UINT8 if declared.ir_type is BOOL and not is_bool else declared.ir_type


def _memory_type(access: LlvmInstruction, llvm_type: Type, kind: Type) -> Type:
    """Returns the type to access: plain bytes for an odd width or a packed field, else `kind`."""
    if isinstance(llvm_type, Scalar) and llvm_type in ODD_WIDTHS:
        return ArrayOf(UINT8, ODD_WIDTHS[llvm_type] // 8)
    return ArrayOf(UINT8, kind.size) if access.alignment < kind.alignment else kind


def _opaque_type(alloca: LlvmInstruction) -> Type:
    """Returns the type for a variable whose type in the source is unknown.

    It has no fields, since LLVM's may be padding. So none of its bytes counts as undefined.
    """
    assert alloca.type
    if isinstance(alloca.type, Scalar):
        return arithmetic.ir_type(alloca.type)
    return Record(f"{alloca.type.size} B", (), alloca.type.size, alloca.alignment)
