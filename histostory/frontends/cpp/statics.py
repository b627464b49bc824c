"""The variables with static storage: globals, static locals, strings and arrays in UB."""

import re

from histostory.errors import Position
from histostory.frontends.cpp.causes import Cause
from histostory.frontends.cpp.debug_info import SourceType
from histostory.frontends.cpp.llvm import (
    NO_VIRTUAL,
    LineParser,
    LlvmGlobal,
    LlvmInstruction,
    Term,
    UnsupportedError,
)
from histostory.frontends.cpp.modules import BrokenError, CompiledFile, Linker, plain_name
from histostory.ir import nodes
from histostory.ir.interpreter import NotConstantError, run_constant
from histostory.ir.nodes import AT_THE_CALL, Allocation
from histostory.ir.opcodes import Space
from histostory.ir.types import FLOAT64, POINTER, ArrayOf, Record, Type, dimensions

_LARGEST = 256 << 20
NO_DOUBLE = "`double` is not supported: Ascend has none", "use float, and write 1.0f"


def holds_double(kind: Type) -> bool:
    element = dimensions(kind)[1]
    fields = element.fields if isinstance(element, Record) else ()
    return element is FLOAT64 or any(holds_double(each.type) for each in fields)


def require_supported(kind: SourceType) -> None:
    """Refuses a type that no variable may have. A `const double` is allowed, as a named number."""
    if kind.is_virtual:
        raise UnsupportedError(NO_VIRTUAL)
    if kind.size > _LARGEST:
        raise UnsupportedError(f"a `{kind.written}` is not supported: it is above 256 MiB")
    if holds_double(kind.ir_type) and not (kind.is_const and kind.ir_type is FLOAT64):
        raise UnsupportedError(*NO_DOUBLE)


def is_in_ub(marks: set[str], kind: Type) -> bool:
    """`__shared__ float* p` is itself in UB, whereas `__ubuf__ float* p` only points into it."""
    return "shared" in marks or ("ubuf" in marks and dimensions(kind)[1] is not POINTER)


def _globals_in(variable: LlvmGlobal) -> set[str]:
    """Returns the functions and variables whose addresses are in a global's initialiser."""
    return set(re.findall(r'\bptr (@"[^"]*"|@[\w.$]+)', variable.initializer or ""))


class StaticVariable:
    """An LLVM global, read from the file that defines it."""

    def __init__(self, linker: Linker, file: CompiledFile, symbol: str, used_at: Position) -> None:
        if symbol.startswith(("@_ZTV", "@_ZTT")):  # a vtable, or a table of vtables
            raise UnsupportedError(NO_VIRTUAL)
        homes = (each for each in (file, *linker.files) if symbol in each.module.globals)
        defining = (each for each in homes if each.module.variable(symbol).initializer is not None)
        self._linker = linker
        self._file = next(defining, file)
        self._symbol = symbol
        self._global: LlvmGlobal = self._file.module.variable(symbol)
        debug = self._file.debug
        key = debug.node(self._global.debug).get("var", "")
        self._node = debug.node(key)
        self.name = self._node.get("name") or plain_name(symbol)
        self.type = debug.type_of(key) if "name" in self._node else None
        where = debug.position(key)
        self._where = used_at if where is None or where is AT_THE_CALL else where
        self._marks = set(self._file.module.marks(symbol))

    @property
    def is_set_on_first_use(self) -> bool:
        """Whether it is a static local (`_ZZ`) with a guard (`_ZGV`) for a dynamic initialiser."""
        return f"@_ZGV{self._symbol[3:]}" in self._file.module.globals and "@_ZZ" in self._symbol

    @property
    def is_left_to_the_host(self) -> bool:
        """Whether it is a `__constant__` with no initialiser."""
        has_initializer = re.search(r"[={(]", self._where.text.partition(self.name)[2])
        return "constant" in self._marks and not has_initializer and not any(self._initial_bytes())

    @property
    def is_table_of_addresses(self) -> bool:
        """Whether it is a constant that points to other globals, which point to none."""
        module = self._file.module
        targets = _globals_in(self._global) & module.globals.keys()
        are_leaves = not any(_globals_in(module.variable(each)) for each in targets)
        return self._global.is_constant and bool(targets) and are_leaves

    @property
    def holds_records(self) -> bool:
        return isinstance(dimensions(self._global.type)[1], Record)

    def allocation(self) -> Allocation:
        statics = self._linker.statics
        key = (self._file, self._symbol)
        if key not in statics:
            if self._global.initializer is None:
                statics[key] = self._dynamic_array()
            elif self.type and is_in_ub(self._marks, self.type.ir_type):
                require_supported(self.type)
                statics[key] = Allocation(self.name, Space.UB, self.type.ir_type, self._where)
            else:
                self._allocate_in_gm(key)
        return statics[key]

    def _dynamic_array(self) -> Allocation:
        """A variable that no file defines must be an `extern` array in UB, sized by the launch."""
        kind = self._global.type
        file = self._file
        if cause := file.cut_names.get(self.name):
            raise BrokenError(cause)
        marked = rf'"(ubuf|shared)"[^;{{}}]*\b{re.escape(self.name)}\s*\[\s*\]'
        if not isinstance(kind, ArrayOf) or not re.search(marked, file.source.text):
            summary = f"`{self.name}` is declared but not defined"
            raise UnsupportedError(summary, "load the file that defines it too")
        element = file.debug.record_like(kind.element)
        holds = element.ir_type if element else kind.element
        if holds_double(holds):
            raise UnsupportedError(*NO_DOUBLE)
        # All dynamic arrays share one address.
        new = Allocation(self.name, Space.UB, holds, self._where)
        new.is_dynamic = True
        return self._linker.statics.setdefault("dynamic", new)

    def _error(self, summary: str, remedy: str = "") -> BrokenError:
        return BrokenError(Cause(summary, self._where, remedy=remedy))

    def _allocate_in_gm(self, key: object) -> None:
        kind = self.type
        name = self.name
        is_constant = self._global.is_constant or bool(kind and kind.is_const)
        if kind:
            require_supported(kind)
            is_local = "DISubprogram" in self._scope or "DILexicalBlock" in self._scope
            is_member = "declaration" in self._node
            is_marked = bool(self._marks & {"device", "gm", "constant"})
            if not (is_local or is_constant or is_marked or is_member):
                remedy = "mark it __gm__, or pass it as an argument"
                raise self._error(f"`{name}` is a variable of the host", remedy)
        if self.is_left_to_the_host and not self.holds_records:
            remedy = "initialise it, or pass it as an argument"
            raise self._error(f"`{name}` is filled by the host, whose code is not run", remedy)
        if not kind:
            name = "a string" if self._symbol.startswith("@.str") else self._symbol.split(".")[-1]
        holds = kind.ir_type if kind and kind.size == self._global.type.size else self._global.type
        new = Allocation(name, Space.GM, holds, self._where, self._initial_bytes())
        self._linker.statics[key] = new  # before its initialiser is translated, which names it
        try:
            new.data = self._run_initializer(new) or new.data
        except BrokenError:
            del self._linker.statics[key]
            raise
        # Debug information does not say which members are mutable.
        if self.holds_records and re.search(r"\bmutable\s+\w", self._file.source.text):
            is_constant = self._global.is_constant
        new.is_constant = is_constant or "constant" in self._marks

    @property
    def _scope(self) -> str:
        return self._file.module.metadata.get(self._node.get("scope", ""), "")

    @property
    def initializer(self) -> list[tuple[int, Term]]:
        """The terms of its initialiser, with their offsets."""
        parser = LineParser(self._file.module, self._global.initializer or "")
        return list(parser.initializer(parser.type()))

    @property
    def llvm_type(self) -> Type:
        return self._global.type

    def _initial_bytes(self) -> bytes:
        data = bytearray(self._global.type.size)
        for offset, term in self.initializer:
            data[offset : offset + term.type.size] = self._bytes(term)
        return bytes(data)

    def _bytes(self, term: Term) -> bytes:
        value = term.value
        if isinstance(value, bytes):
            return value
        if isinstance(value, LlvmInstruction) and value.opcode == "ptrtoint":
            return self._bytes(value.terms[0])
        if isinstance(value, str) and (function := self._linker.symbol(self._file, value)):
            return self._linker.address(function).data
        raise self._error(f"a pointer in a global, such as `{self.name}`, is not supported")

    def _run_initializer(self, variable: Allocation) -> bytes | None:
        """Interprets the variable's dynamic initialiser, if it has one, and returns its bytes."""
        file = self._file
        linker = self._linker
        if not self.type:
            return None
        for name, (_, body) in file.module.functions.items():
            if not name.startswith("@__cxx_global_var_init") or self._symbol not in body:
                continue
            lines = (file.debug.position(key) for key in re.findall(r"!dbg (!\d+)", body))
            if self._where not in lines:
                continue
            symbol = linker.symbol(file, name)
            assert symbol
            function = linker.function(symbol)
            linker.translate_pending()
            try:
                return run_constant(function, variable)
            except NotConstantError as error:
                for instr in error.args:
                    if isinstance(instr, nodes.Refusal) and isinstance(instr.cause, Cause):
                        raise BrokenError(instr.cause) from None
                raise self._error(f"`{self.name}` needs a constant initialiser") from None
        return None
