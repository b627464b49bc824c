"""Translates calls: of the user's functions, of the prelude's, of LLVM's own, and by pointer."""

import re
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Protocol

from histostory.frontends.cpp import arithmetic, dialects, intrinsics
from histostory.frontends.cpp.arithmetic import as_type
from histostory.frontends.cpp.debug_info import SourceType
from histostory.frontends.cpp.llvm import LlvmInstruction, Term, UnsupportedError
from histostory.frontends.cpp.modules import BrokenError, Linker, Symbol, plain_name
from histostory.ir import nodes
from histostory.ir.builder import Builder
from histostory.ir.nodes import FALSE, Allocation, Const, Label, Operand, Text, Value
from histostory.ir.opcodes import Op, Space
from histostory.ir.types import POINTER, UINT32, UINT64, Record, Scalar, Type, integer

_IGNORED = re.compile(
    r"@llvm\.(var\.annotation|assume|lifetime|invariant|stack|trap)|@(__cxa_)?atexit"
)
# Clang turns its built-in functions, such as `__builtin_fabsf`, into these LLVM intrinsics.
_COUNTS = {"ctpop": Op.POPC, "ctlz": Op.CLZ}
_OPERATIONS = {"bitreverse": Op.BREV, "minnum": Op.MIN, "maxnum": Op.MAX, "abs": Op.ABS}
_ROUTINES = (
    "fabs sqrt exp exp2 log log2 sin cos pow fma floor ceil trunc rint round copysign".split()
)


def _with_declared_sign(kind: Scalar, declared: SourceType) -> Type:
    is_same_size = isinstance(declared.ir_type, Scalar) and declared.size == kind.size
    return declared.ir_type if is_same_size else kind


def parameter_types(symbol: Symbol) -> list[Type]:
    """Returns the types of the LLVM function's parameters, with the source's signs.

    A record is passed as a pointer. LLVM may put a pointer for a returned record ahead of the
    source's parameters, so the two lists are matched from their ends.
    """
    kinds = [each.type for each in symbol.signature.parameters]
    for index, declared in zip(reversed(range(len(kinds))), reversed(symbol.parameters)):
        kind = kinds[index]
        if isinstance(kind, Scalar) and kind.is_integer:
            kinds[index] = _with_declared_sign(kind, declared)
    return kinds


def result_type(symbol: Symbol) -> Type | None:
    """Returns the type of the result if that is a number or a pointer, and otherwise None."""
    kind = symbol.signature.result
    return _with_declared_sign(kind, symbol.result) if isinstance(kind, Scalar) else None


class Caller(Protocol):
    """What a call needs of the function that it stands in. See functions.py."""

    builder: Builder
    linker: Linker
    symbol: Symbol

    def value(self, term: Term, kind: Type | None = None) -> Operand: ...

    def pointee(self, term: Term) -> SourceType | None: ...

    def set_pointee(self, name: str, kind: SourceType | None) -> None: ...

    def new_local(self, name: str, kind: Type) -> Allocation: ...

    def warn(self, message: str, *pointer: Operand, **conditions: Any) -> None: ...


class CallTranslator:
    """Translates one function's calls. A `destination` is where a returned record is to go."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._builder = caller.builder
        self._linker = caller.linker
        self._file = caller.symbol.file
        # `asc_vf_call` first announces a function and its threads' sizes, and then calls it.
        self._threads: tuple[Operand, list[Operand]] | None = None

    def undefined_error(self, symbol: str) -> Exception:
        """Returns the error for a symbol that no file defines."""
        name = plain_name(symbol)
        if cause := self._file.cut_names.get(name):
            return BrokenError(cause)
        if symbol.startswith(("@_Zn", "@_Zd")):  # `operator new` and `operator delete`
            return UnsupportedError("`new` and `delete` are not supported: the chip has no heap")
        if symbol.startswith("@llvm."):
            return UnsupportedError(
                f"the built-in function `{name.split('.')[1]}` is not supported"
            )
        remedy = "load the file that defines it too: `path` may be a list"
        return UnsupportedError(
            f"`{name}` is declared but not defined, or is not supported", remedy
        )

    def call(self, instr: LlvmInstruction) -> Operand | None:
        caller = self._caller
        name = instr.detail
        if _IGNORED.match(name):
            return None
        if name.startswith("@llvm."):
            return self._llvm_intrinsic(instr)
        if name == "@__hs_broken":
            number = int.from_bytes(bytes(instr.terms[0].value), "little")  # type: ignore[arg-type]
            raise BrokenError(self._file.causes[number])
        if name == "@__hs_start_threads":
            function, *sizes = (caller.value(each) for each in instr.terms)
            self._threads = function, [as_type(self._builder, n, UINT32) for n in sizes]
            return None
        destination = None
        has_destination = "has destination" in instr.flags  # see survey.py
        if has_destination:
            destination = caller.value(instr.terms[-1])
            instr = replace(instr, terms=instr.terms[:-1])
        elif isinstance(instr.type, Record):
            opaque = Record("", (), instr.type.size, instr.type.alignment)
            destination = caller.new_local("a temporary", opaque)
        if name.startswith("%"):
            result = self._indirect_call(instr, destination)
        elif symbol := self._linker.symbol(self._file, name):
            result = self._direct_call(symbol, instr, destination)
            caller.set_pointee(instr.name, symbol.result.pointee)
        else:
            raise self.undefined_error(name)
        if destination and instr.type and not has_destination:
            return self._builder.load(destination, instr.type, copying=True, unchecked=True)
        return result

    def _check_call(self, callee: Symbol, starts_threads: bool) -> None:
        caller = self._caller
        dialects.require_callable(caller.symbol, callee, starts_threads)
        for message in dialects.call_warnings(caller.symbol, callee, starts_threads):
            caller.warn(message)
        if not caller.symbol.prelude_header and not self._file.source.is_cuda:
            if "mixed" in callee.marks:
                caller.warn(f"`{callee.name}` works only in a __simt_vf__ function", if_mixed=False)
            if "pure" in callee.marks:
                caller.warn(f"`{callee.name}` works only in a pure SIMT kernel", if_mixed=True)

    def _direct_call(
        self, callee: Symbol, instr: LlvmInstruction, destination: Operand | None
    ) -> Operand | None:
        builder = self._builder
        starts_threads = False
        if self._threads:
            starts_threads = self._threads[0] == self._linker.address(callee)
        self._check_call(callee, starts_threads)
        row = callee.mark("hs:")
        args = [self._caller.value(*each) for each in zip(instr.terms, parameter_types(callee))]
        declared = callee.parameters[len(callee.parameters) - len(args) :]
        # A plain call can take over a temporary copy of a record that Clang has already made.
        records = {
            index: builder.load(args[index], declared[index - len(args)].ir_type, copying=True)
            for index, term in enumerate(instr.terms)
            if term.is_by_value and (starts_threads or row or not _is_a_temporary(term))
        }
        if row:
            values = [records.get(index, each) for index, each in enumerate(args)]
            call = intrinsics.CppCall(builder, self._linker, self._caller.symbol, callee, values)
            result = intrinsics.lower(row, call)
            if destination and result:
                builder.store(destination, result)
            return result
        if destination:
            args.append(destination)
        if starts_threads:
            self._start_threads(callee, args, records)
            kind = result_type(callee)
            return Const.garbage(kind) if kind else None
        if "simd" in callee.marks:
            builder.emit(nodes.Intrinsic(builder.where, (), (), "vector.begin", label=callee.name))
        result = self._emit_call(callee, args, records)
        if "simd" in callee.marks:
            builder.emit(nodes.Intrinsic(builder.where, (), (), "vector.end"))
        return result

    def _emit_call(
        self, callee: Symbol, args: list[Operand], records: dict[int, Operand]
    ) -> Operand | None:
        """`records` has, by index, the values of the arguments that the callee gets a copy of."""
        builder = self._builder
        for index, record in records.items():
            args[index] = self._caller.new_local("an argument", record.type)
            builder.store(args[index], record)
        kind = result_type(callee)
        results = (Value(kind),) if kind else ()
        builder.emit(nodes.Call(builder.where, results, tuple(args), self._linker.function(callee)))
        return results[0] if results else None

    def _start_threads(
        self, callee: Symbol, args: list[Operand], records: dict[int, Operand]
    ) -> None:
        assert self._threads
        builder = self._builder
        sizes = self._threads[1]
        label = Label()
        self._threads = None
        bound = dialects.launch_bound(callee)
        factors = (builder.convert(each, UINT64) for each in sizes)
        count = reduce(partial(builder.compute, Op.MUL), factors)
        below = builder.compute(Op.SUB, count, Const.of(UINT64, 1))  # 0 wraps around, and fails too
        words = f"{{}} threads are started, and the launch bound of `{callee.name}` allows 1 to "
        fits = builder.compute(Op.LT, below, Const.of(UINT64, bound))
        builder.check(fits, "launch", Text(f"{words}{bound}"), count)
        for index, arg in enumerate(args):
            if arg.type is POINTER and index not in records:
                message = f"`{callee.name}` is given the address of a variable of Scalar's, which "
                message += "threads cannot reach; pass its value, or keep it in UB"
                self._caller.warn(message, arg, spaces=frozenset({Space.GM, Space.UB}))
        with builder.nested(label) as body:
            self._emit_call(callee, args, records)
        builder.threads(label, sizes, body, bound, callee.name)

    def _indirect_call(self, instr: LlvmInstruction, destination: Operand | None) -> Operand | None:
        """Emits a test and a direct call for each function that the pointer might point to.

        If the pointer is constant, the passes leave only one of them.
        """
        builder = self._builder
        label = Label()
        pointer = self._caller.value(Term(nodes.NULL.type, instr.detail))
        kind = instr.type if isinstance(instr.type, Scalar) else None
        argument_types = [each.type for each in instr.terms]
        with builder.nested() as choices:
            for callee in self._linker.address_taken():
                returned, parameters, _ = callee.signature
                if returned != instr.type or [each.type for each in parameters] != argument_types:
                    continue
                if callee.marks.keys() & {"kernel", "threaded", "simd"} or callee.mark("refuse:"):
                    continue
                test = builder.compute(Op.EQ, pointer, self._linker.address(callee))
                inner = Label()
                with builder.nested() as taken:
                    result = self._direct_call(callee, instr, destination)
                    builder.exit(label, [as_type(builder, result, kind)] if result and kind else [])
                with builder.nested(inner) as skipped:
                    pass
                builder.branch(inner, test, taken, skipped)
            builder.check(FALSE, "bounds", Text("a call through a null or wild function pointer"))
            builder.exit(label, [Const.garbage(kind)] if kind else [])
        return next(iter(builder.block(label, choices)), None)

    def _llvm_intrinsic(self, instr: LlvmInstruction) -> Operand | None:
        caller = self._caller
        builder = self._builder
        name = instr.detail.split(".")[1]
        if name == "ptr":  # the annotation of a field
            caller.set_pointee(instr.name, caller.pointee(instr.terms[0]))
            return caller.value(instr.terms[0])
        if name in ("memcpy", "memmove", "memset"):
            self._copy_or_set(instr, is_set=name == "memset")
            return None
        if not isinstance(instr.type, Scalar):
            raise self.undefined_error(instr.detail)
        values = [caller.value(each, each.type) for each in instr.terms]
        if name in ("fptosi", "fptoui"):
            kind = integer(instr.type.size, name == "fptosi")
            return arithmetic.convert(builder, values[0], kind, self._file.source.is_cuda)
        if name == "fmuladd":  # only where a pragma allows it
            return builder.compute(Op.MATH, *values, detail="fma")
        if name in _COUNTS:
            return builder.convert(builder.compute(_COUNTS[name], values[0]), instr.type)
        if name in _OPERATIONS:
            operands = values[:1] if name == "abs" else values[:2]  # `abs` also takes a flag
            return builder.compute(_OPERATIONS[name], *operands)
        if name in _ROUTINES:
            return builder.compute(Op.MATH, *values, detail=name)
        raise self.undefined_error(instr.detail)

    def _copy_or_set(self, instr: LlvmInstruction, is_set: bool) -> None:
        """Copies or fills a whole record or array in one access, which is as wide as it can be."""
        caller = self._caller
        builder = self._builder
        target, source, size = (caller.value(each) for each in instr.terms[:3])
        if not isinstance(size, Const) or (is_set and not isinstance(source, Const)):
            raise UnsupportedError("copying or clearing is supported only for a constant size")
        count = int(size.value)
        if not count:
            return
        pointers = instr.terms[:1] if is_set else instr.terms[:2]
        untyped = intrinsics.bytes_type(count, min(each.alignment for each in pointers))
        # The type that the source declares is better, since it tells fields from padding.
        declared = (_aggregate_of_size(caller.pointee(each), count) for each in reversed(pointers))
        usable = (each for each in declared if each and each.alignment <= untyped.alignment)
        kind = next(usable, untyped)
        is_volatile = instr.terms[3].value == b"\1"
        if isinstance(source, Const) and is_set:
            value: Operand | None = Const(kind, source.data * count)
        else:
            value = builder.table_entry(source, kind)
        if self._file.starts_threads and not is_set and dialects.is_a_users_struct(kind):
            message = "threads cannot assign a whole struct in {}; store its fields one by one"
            caller.warn(message, target, spaces=frozenset({Space.LOCAL}), in_threads=True)
        value = value or builder.load(source, kind, copying=True, volatile=is_volatile)
        builder.store(target, value, volatile=is_volatile)


def _aggregate_of_size(kind: SourceType | None, size: int) -> Type | None:
    """Returns the record or array of this size that the type is, or is an array of."""
    while kind and kind.size > size and kind.is_array:
        kind = kind.element
    if kind and kind.size == size and not isinstance(kind.ir_type, Scalar):
        return kind.ir_type
    return None


def _is_a_temporary(argument: Term) -> bool:
    return isinstance(argument.value, str) and argument.value.startswith("%agg.tmp")
