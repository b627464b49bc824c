"""From source files to a kernel's program: compiles, translates, and settles what counts."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from histostory.errors import KernelError, KernelWarning
from histostory.frontends.cpp import block_level, dialects
from histostory.frontends.cpp.arithmetic import as_type
from histostory.frontends.cpp.calls import parameter_types
from histostory.frontends.cpp.causes import Cause
from histostory.frontends.cpp.cutting import Cutter, ProbeError
from histostory.frontends.cpp.debug_info import SourceType
from histostory.frontends.cpp.functions import translate
from histostory.frontends.cpp.launches import launches
from histostory.frontends.cpp.llvm import UnsupportedError
from histostory.frontends.cpp.modules import CompiledFile, Linker, Symbol
from histostory.frontends.cpp.outline import Declaration
from histostory.frontends.cpp.parameters import KernelParameter, parameter_of
from histostory.frontends.cpp.source import Remark
from histostory.frontends.cpp.unit import TranslationUnit, find_kernel
from histostory.ir import nodes, passes
from histostory.ir.builder import Builder
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Allocation, Operand, Program, Value
from histostory.ir.opcodes import Space
from histostory.ir.probes import Stops
from histostory.ir.types import POINTER, Scalar

# How often a kernel is compiled again, with an error in a template cut further out.
_MOST_RETRIES = 4


class Lowered(NamedTuple):
    """A parameter `p` is the value `p`, and a pointer inside it a value of its own: `p.data`."""

    program: Program  # optimised
    parameters: list[KernelParameter]
    warnings: list[KernelWarning]
    is_block_level: bool
    unit: TranslationUnit
    declaration: Declaration
    symbol: Symbol
    files: Sequence[CompiledFile]


def lower_kernel(units: Sequence[TranslationUnit], wanted: str | None) -> Lowered:
    """`wanted` is its name, with any template arguments."""
    name, bracket, arguments = (wanted or "").strip().partition("<")
    unit, declaration = find_kernel(units, None if wanted is None else name.strip())
    if "cube" in declaration.marks:
        summary = f"`{declaration.name}` is not supported: it runs on Cube, the matrix unit"
        raise KernelError("compile", summary, unit.position(declaration))
    request = _Request(units, unit, declaration, unit.source.expanded(bracket + arguments))
    first: KernelError | None = None
    outward: set[int] = set()
    while isinstance(found := request.lower(outward), nodes.Refusal):
        fault = KernelError("compile", found.summary, found.where, found.notes, found.remedy)
        first = first or fault
        # The error may be that of another instance than the one which the kernel reaches.
        place = found.cause.in_instance if isinstance(found.cause, Cause) else None
        if place is None or place in outward or len(outward) == _MOST_RETRIES:
            raise first if place is not None else fault
        outward.add(place)
    return found


def with_probes(lowered: Lowered, stops: Stops) -> Lowered:
    """The same kernel, translated again from what Clang has made of it."""
    linker = Linker(lowered.files, translate, stops)
    symbol = linker.symbol(lowered.symbol.file, lowered.symbol.symbol)
    assert symbol
    program = replace(_program(linker, symbol)[0], is_cpp=True)
    variant = partial(passes.variant, program, block_level.without_marks)
    program = replace(passes.simplify(program), variant=variant)
    return lowered._replace(program=passes.finish(block_level.without_marks(program)))


class _Request:
    def __init__(
        self,
        units: Sequence[TranslationUnit],
        unit: TranslationUnit,
        kernel: Declaration,
        arguments: str,
    ) -> None:
        self._units = units
        self._unit = unit
        self._kernel = kernel
        self._arguments = arguments
        self._where = unit.position(kernel)
        self._symbol: str | None = None
        name = "::".join(filter(None, (kernel.qualifier, kernel.name)))
        self._probe = kernel.in_namespace(
            f"__attribute__((used)) {_pointer_to(unit, kernel)} = &{name}{arguments};"
        )
        if kernel.is_template and not arguments:
            launched = {each.symbol: each.probe for each in launches(unit, kernel) if each.symbol}
            if len(launched) == 1:
                self._symbol, self._probe = launched.popitem()

    def lower(self, outward: set[int]) -> Lowered | nodes.Refusal:
        remarks: list[Remark] = []
        warnings: list[KernelWarning] = []
        files = [self._compile(each, outward, remarks, warnings) for each in self._units]
        linker = Linker(files, translate)
        file = files[self._units.index(self._unit)]
        try:
            symbol = self._find_symbol(linker, file)
            dialects.require_vector_cores(symbol)
            program, parameters = _program(linker, symbol)
            program = replace(program, is_cpp=True)
        except UnsupportedError as error:
            raise KernelError("compile", error.args[0], self._where, (), *error.args[1:]) from None
        variant = partial(passes.variant, program, block_level.without_marks)
        program = replace(passes.simplify(program), variant=variant)
        code = list(nodes.walk(program.body))
        if refusal := next((each for each in code if isinstance(each, nodes.Refusal)), None):
            return refusal
        lines = {each.where for each in code}
        warnings += (KernelWarning("compile", *each) for each in remarks if each.where in lines)
        warnings += (
            KernelWarning("compile", m, self._where) for m in dialects.kernel_doubts(symbol)
        )
        graph = Dependence(program.body)
        warnings = list(dict.fromkeys([*warnings, *block_level.doubts(graph)]))
        return Lowered(
            passes.finish(block_level.without_marks(program)),
            _with_tilings(parameters, graph),
            warnings,
            block_level.is_block_level(graph, symbol),
            self._unit,
            self._kernel,
            symbol,
            files,
        )

    def _compile(
        self,
        unit: TranslationUnit,
        outward: set[int],
        remarks: list[Remark],
        warnings: list[KernelWarning],
    ) -> CompiledFile:
        """`remarks` gains what is a warning only if the kernel reaches its line."""
        probe = self._probe if unit is self._unit else ""
        roots = set(re.findall(r"[^\s\x21-\x2f\x3a-\x40\x5b-\x5e\x7b-\x7e]+", probe))
        for other in self._units:
            if other is not unit:
                roots |= set(other.outline.tokens.words) - {"main"}
        cutter = Cutter(unit.source, unit.outline, roots, outward)
        for each in unit.outline.named.get(self._kernel.name, ()):
            if each.is_function and not each.owner and not each.marks and each is not self._kernel:
                cutter.leave_out(each)  # the host's function that launches it may share its name
        try:
            compilation = cutter.compile(probe)
        except ProbeError as error:
            raise self._no_instance(*error.args) from None
        warnings += (KernelWarning("compile", *each) for each in cutter.unknown_macros())
        if unit.source.is_cuda:
            remarks += dialects.cuda_doubts(unit.source, unit.outline, compilation.promotions)
        return CompiledFile(unit.source, compilation)

    def _no_instance(self, message: str, lost: dict[str, Cause]) -> KernelError:
        name = self._kernel.name
        for each in (name, *re.findall(r"\w+", self._arguments)):
            if each in lost:
                return lost[each].fault
        if self._arguments:
            summary = f"`{name}{self._arguments}` is no instance of this kernel"
            return KernelError("compile", summary, self._where, [message])
        summary = f"`{name}` is a template, so give its arguments, as in `{name}<float>`"
        return KernelError("compile", summary if self._kernel.is_template else message, self._where)

    def _find_symbol(self, linker: Linker, file: CompiledFile) -> Symbol:
        texts = (text for name, text in file.module.globals.items() if "__hs_kernel" in name)
        named = (
            [self._symbol] if self._symbol else re.findall(r'ptr (@"[^"]*"|@[^,]+)', "".join(texts))
        )
        if not named or not (symbol := linker.symbol(file, named[0])):
            raise self._no_instance("it is declared but not defined", file.lost)
        return symbol


def _pointer_to(unit: TranslationUnit, kernel: Declaration) -> str:
    """It needs its type if the kernel is named like one of the prelude's functions, as `sin` is."""
    source = unit.source
    tokens = unit.outline.tokens
    is_shared = re.search(rf"\b{re.escape(kernel.name)}\(", source.text[: source.prelude_end])
    if kernel.is_template or not is_shared or kernel.parameters is None:
        return "auto __hs_kernel"
    listed = (" ".join(tokens.of(each)) for each in tokens.split(tokens.inside(kernel.parameters)))
    return f"void (*__hs_kernel)({', '.join(each.partition(' = ')[0] for each in listed)})"


def _program(linker: Linker, kernel: Symbol) -> tuple[Program, list[KernelParameter]]:
    builder = Builder(kernel.where)
    function = linker.function(kernel)
    linker.complete()
    if kernel.signature.result:
        raise UnsupportedError("a kernel must return void")
    debug = kernel.file.debug
    names = debug.parameter_names(kernel.signature.debug)
    parameters = [
        parameter_of(names.get(number) or f"parameter_{number}", kind)
        for number, kind in enumerate(kernel.parameters, 1)
    ]
    values: list[Value] = []
    args: list[Operand] = []

    def store_pointers(parameter: KernelParameter, pointer: Operand) -> None:
        for offset, part in parameter.parts:
            if part.type is POINTER:
                values.append(Value(POINTER, part.name))
                builder.store(builder.offset(pointer, offset), values[-1])
            elif part.parts:
                store_pointers(part, builder.offset(pointer, offset))

    for parameter, kind in zip(parameters, parameter_types(kernel)):
        values.append(value := Value(parameter.type, parameter.name))
        if isinstance(parameter.type, Scalar):
            args.append(as_type(builder, value, kind))
        else:
            args.append(copy := Allocation(parameter.name, Space.LOCAL, value.type, kernel.where))
            builder.store(copy, value)
            store_pointers(parameter, copy)
    builder.emit(nodes.Call(kernel.where, (), tuple(args), function))
    return Program(kernel.name, kernel.where, tuple(values), builder.code), parameters


def _with_tilings(parameters: list[KernelParameter], graph: Dependence) -> list[KernelParameter]:
    """A pointer that GET_TILING_DATA reads may be given as what it points to."""
    contents: dict[str, SourceType] = {}
    for each in graph.instructions:
        if isinstance(each, nodes.Doubt) and isinstance(each.front_end_data, SourceType):
            for root in graph.targets(each.args[0]):
                contents.setdefault(getattr(root, "name", ""), each.front_end_data)
    return [
        each._replace(contents=parameter_of(each.name, contents[each.name]))
        if each.name in contents
        else each
        for each in parameters
    ]
