"""Translates calls: of the user's functions, of the prelude's, of LLVM's own, and by pointer."""

import re
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING

from histostory.frontends.cpp import arithmetic, dialects, intrinsics
from histostory.frontends.cpp.arithmetic import as_type
from histostory.frontends.cpp.debug_info import SourceType
from histostory.frontends.cpp.llvm import LlvmInstruction, Term, UnsupportedError
from histostory.frontends.cpp.modules import BrokenError, Symbol, plain_name
from histostory.ir import nodes
from histostory.ir.nodes import FALSE, Const, Label, Operand, Text, Value
from histostory.ir.opcodes import Op, Space
from histostory.ir.types import POINTER, UINT8, UINT64, ArrayOf, Record, Scalar, Type, integer

if TYPE_CHECKING:
    from histostory.frontends.cpp.functions import Translator

_IGNORED = re.compile(
    r"@llvm\.(var\.annotation|assume|lifetime|invariant|stack|trap)|@(__cxa_)?atexit"
)
# What Clang makes of its own built-in functions, such as `__builtin_fabsf`.
_COUNTS = {"ctpop": Op.POPC, "ctlz": Op.CLZ}
_OPERATIONS = {"bitreverse": Op.BREV, "minnum": Op.MIN, "maxnum": Op.MAX, "abs": Op.ABS}
_ROUTINES = (
    "fabs sqrt exp exp2 log log2 sin cos pow fma floor ceil trunc rint round copysign".split()
)


def _signed_as(kind: Type, declared: SourceType | None) -> Type:
    is_number = declared and isinstance(declared.held, Scalar) and isinstance(kind, Scalar)
    return declared.held if declared and is_number and declared.size == kind.size else kind


def parameter_types(symbol: Symbol) -> list[Type]:
    """A record is passed as a pointer to it. So is one that is returned, ahead of the others."""
    given = [each.type for each in symbol.signature.parameters]
    declared = [*[None] * len(given), *symbol.parameters][len(symbol.parameters) :]
    return [
        _signed_as(kind, each) if isinstance(kind, Scalar) and kind.is_integer else kind
        for kind, each in zip(given, declared)
    ]


def result_type(symbol: Symbol) -> Type | None:
    """None unless it returns a number or a pointer."""
    kind = symbol.signature.result
    return _signed_as(kind, symbol.result) if isinstance(kind, Scalar) else None


class CallTranslator:
    def __init__(self, translator: "Translator") -> None:
        self._translator = translator
        self._builder = translator.builder
        self._linker = translator.linker
        self._file = translator.file
        # The sizes that `asc_vf_call` has given, until it calls the function.
        self._threads: tuple[Operand, list[Operand]] | None = None

    def undefined(self, symbol: str) -> Exception:
        name = plain_name(symbol)
        if cause := self._file.lost.get(name):
            return BrokenError(cause)
        if symbol.startswith(("@_Zn", "@_Zd")):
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
        translator = self._translator
        name = instr.detail
        if _IGNORED.match(name):
            return None
        if name.startswith("@llvm."):
            return self._built_in(instr)
        if name == "@__hs_broken":
            number = int.from_bytes(bytes(instr.terms[0].value), "little")  # type: ignore[arg-type]
            raise BrokenError(self._file.causes[number])
        if name == "@__hs_start_threads":
            function, *sizes = (translator.value(each) for each in instr.terms)
            self._threads = function, [as_type(self._builder, n, integer(4, False)) for n in sizes]
            return None
        place = None
        if isinstance(instr.type, Record):
            is_placed = "placed" in instr.flags
            place = translator.value(instr.terms[-1]) if is_placed else self._temporary(instr.type)
            instr = replace(instr, terms=instr.terms[:-1]) if is_placed else instr
        if name.startswith("%"):
            result = self._by_pointer(instr, place)
        elif symbol := self._linker.symbol(self._file, name):
            result = self._direct(symbol, instr, place)
            translator.note_type(instr.name, symbol.result)
        else:
            raise self.undefined(name)
        if place and instr.type and "placed" not in instr.flags:
            return self._builder.load(place, instr.type, copying=True, unchecked=True)
        return result

    def _temporary(self, kind: Type) -> Operand:
        return self._translator.local("a temporary", Record("", (), kind.size, kind.alignment))

    def _direct(
        self, callee: Symbol, instr: LlvmInstruction, place: Operand | None
    ) -> Operand | None:
        translator = self._translator
        builder = self._builder
        is_start = self._threads is not None and self._threads[0] == self._linker.address(callee)
        dialects.require_callable(self._translator.symbol, callee, is_start)
        for message in dialects.doubts(translator.symbol, callee, is_start):
            translator.doubt(message)
        if not translator.symbol.prelude_part and not self._file.source.is_cuda:
            if "mixed" in callee.marks:
                translator.doubt(
                    f"`{callee.name}` works only in a __simt_vf__ function", if_mixed=False
                )
            if "pure" in callee.marks:
                translator.doubt(f"`{callee.name}` works only in a pure SIMT kernel", if_mixed=True)
        args = [translator.value(*each) for each in zip(instr.terms, parameter_types(callee))]
        declared = callee.parameters[len(callee.parameters) - len(args) :]
        records = {
            index: builder.load(args[index], declared[index - len(args)].held, copying=True)
            for index, term in enumerate(instr.terms)
            if term.is_by_value and (is_start or callee.mark("hs:") or not _is_a_copy(term))
        }
        if row := callee.mark("hs:"):
            given = [records.get(index, each) for index, each in enumerate(args)]
            result = intrinsics.lower(row, intrinsics.CppCall(translator, callee, given))
            if place and result:
                builder.store(place, result)
            return result
        if is_start:
            self._start_threads(callee, [*args, *filter(None, [place])], records)
            return Const.garbage(kind) if (kind := result_type(callee)) else None
        if "simd" in callee.marks:
            builder.emit(nodes.Intrinsic(builder.where, (), (), "vector.begin", label=callee.name))
        result = self._emit(callee, [*args, *filter(None, [place])], records)
        if "simd" in callee.marks:
            builder.emit(nodes.Intrinsic(builder.where, (), (), "vector.end"))
        return result

    def _emit(
        self, callee: Symbol, args: list[Operand], records: dict[int, Operand]
    ) -> Operand | None:
        """`records` are the arguments of which the callee must get a copy."""
        builder = self._builder
        for index, record in records.items():
            args[index] = self._translator.local("an argument", record.type)
            builder.store(args[index], record)
        results = (Value(kind),) if (kind := result_type(callee)) else ()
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
        count = reduce(
            partial(builder.compute, Op.MUL), (builder.convert(n, UINT64) for n in sizes)
        )
        below = builder.compute(Op.SUB, count, Const.of(UINT64, 1))
        words = f"{{}} threads are started, and the launch bound of `{callee.name}` allows 1 to "
        fits = builder.compute(Op.LT, below, Const.of(UINT64, bound))
        builder.check(fits, "launch", Text(f"{words}{bound}"), count)
        for index, arg in enumerate(args):
            if arg.type is POINTER and index not in records:
                message = f"`{callee.name}` is given the address of a variable of Scalar's, which "
                message += "threads cannot reach; pass its value, or keep it in UB"
                self._translator.doubt(message, arg, spaces=frozenset({Space.GM, Space.UB}))
        with builder.nested(label) as body:
            self._emit(callee, args, records)
        builder.threads(label, sizes, body, bound, callee.name)

    def _by_pointer(self, instr: LlvmInstruction, place: Operand | None) -> Operand | None:
        """A test for each function that it might be. If the pointer is constant, one is left."""
        builder = self._builder
        label = Label()
        pointer = self._translator.value(Term(nodes.NULL.type, instr.detail))
        kind = instr.type if isinstance(instr.type, Scalar) else None
        shape = instr.type, [each.type for each in instr.terms]
        with builder.nested() as choices:
            for callee in self._linker.pointed_to():
                own = callee.signature
                if (own.result, [each.type for each in own.parameters]) != shape:
                    continue
                if callee.marks.keys() & {"kernel", "threaded", "simd"} or callee.mark("refuse:"):
                    continue
                test = builder.compute(Op.EQ, pointer, self._linker.address(callee))
                inner = Label()
                with builder.nested() as taken:
                    result = self._direct(callee, instr, place)
                    builder.exit(label, [as_type(builder, result, kind)] if result and kind else [])
                with builder.nested(inner) as skipped:
                    pass
                builder.branch(inner, test, taken, skipped)
            builder.check(FALSE, "bounds", Text("a call through a null or wild function pointer"))
            builder.exit(label, [Const.garbage(kind)] if kind else [])
        return next(iter(builder.block(label, choices)), None)

    def _built_in(self, instr: LlvmInstruction) -> Operand | None:
        translator = self._translator
        builder = self._builder
        name = instr.detail.split(".")[1]
        if name == "ptr":  # the annotation of a field
            translator.note_pointee(instr.name, translator.pointee(instr.terms[0]))
            return translator.value(instr.terms[0])
        if name in ("memcpy", "memmove", "memset"):
            self._fill(instr, name == "memset")
            return None
        if not isinstance(instr.type, Scalar):
            raise self.undefined(instr.detail)
        values = [translator.value(each, each.type) for each in instr.terms]
        if name in ("fptosi", "fptoui"):
            kind = integer(instr.type.size, name == "fptosi")
            return arithmetic.converted(builder, values[0], kind, self._file.source.is_cuda)
        if name == "fmuladd":  # only where a pragma allows it
            return builder.compute(Op.MATH, *values, detail="fma")
        if name in _COUNTS:
            return builder.convert(builder.compute(_COUNTS[name], values[0]), instr.type)
        if name in _OPERATIONS:
            return builder.compute(_OPERATIONS[name], *values[: 1 if name == "abs" else 2])
        if name in _ROUTINES:
            return builder.compute(Op.MATH, *values, detail=name)
        raise self.undefined(instr.detail)

    def _fill(self, instr: LlvmInstruction, is_set: bool) -> None:
        """A whole record or array is copied or cleared in one access, as wide as is aligned."""
        translator = self._translator
        builder = self._builder
        target, source, size = (translator.value(each) for each in instr.terms[:3])
        if not isinstance(size, Const) or (is_set and not isinstance(source, Const)):
            raise UnsupportedError("copying or clearing is supported only for a constant size")
        if not (count := int(size.value)):
            return
        ends = instr.terms[: 1 if is_set else 2]
        alignment = min(count & -count, *(each.alignment for each in ends))
        known = (_part_of_size(translator.pointee(each), count) for each in reversed(ends))
        kind: Type = next(
            (each for each in known if each and each.alignment <= alignment), None
        ) or (
            Record(f"{count} B", (), count, alignment) if alignment > 1 else ArrayOf(UINT8, count)
        )
        is_volatile = instr.terms[3].value == b"\1"
        if isinstance(source, Const) and is_set:
            value: Operand | None = Const(kind, source.data * count)
        else:
            value = builder.table_entry(source, kind)
        if self._file.starts_threads and not is_set and dialects.is_a_users_struct(kind):
            message = "threads cannot assign a whole struct in {}; store its fields one by one"
            translator.doubt(message, target, spaces=frozenset({Space.LOCAL}), in_threads=True)
        value = value or builder.load(source, kind, copying=True, volatile=is_volatile)
        builder.store(target, value, volatile=is_volatile)


def _part_of_size(place: SourceType | None, size: int) -> Type | None:
    while place and place.size > size and place.is_array:
        place = place.element
    is_whole = place and place.size == size and not isinstance(place.held, Scalar)
    return place.held if place and is_whole else None


def _is_a_copy(argument: Term) -> bool:
    return isinstance(argument.value, str) and argument.value.startswith("%agg.tmp")
