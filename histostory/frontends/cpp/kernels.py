"""From source files to a kernel's program: compiles, translates, optimises and reports faults."""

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
from histostory.frontends.cpp.cutting import AppendixError, Cutter
from histostory.frontends.cpp.debug_info import SourceType
from histostory.frontends.cpp.functions import translate
from histostory.frontends.cpp.launches import find_launches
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
# An identifier may hold anything but spaces and ASCII punctuation other than `_`.
_IDENTIFIER = re.compile(r"[^\s\x21-\x2f\x3a-\x40\x5b-\x5e\x7b-\x7e]+")


class Lowered(NamedTuple):
    """A C++ kernel in IR.

    The program has a parameter for each of the source's, such as `p`, and one more for each pointer
    inside a struct, such as `p.data`.
    """

    program: Program  # optimised
    parameters: list[KernelParameter]
    warnings: list[KernelWarning]
    is_block_level: bool
    unit: TranslationUnit
    declaration: Declaration
    symbol: Symbol
    files: Sequence[CompiledFile]


def lower_kernel(units: Sequence[TranslationUnit], wanted: str | None) -> Lowered:
    """`wanted` is the kernel's name with any template arguments, or None for the only kernel."""
    name, bracket, arguments = (wanted or "").strip().partition("<")
    unit, declaration = find_kernel(units, None if wanted is None else name.strip())
    if "cube" in declaration.marks:
        summary = f"`{declaration.name}` is not supported: it runs on Cube, the matrix unit"
        raise KernelError("compile", summary, unit.position(declaration))
    arguments = unit.source.expand_macros(bracket + arguments)
    compiler = _KernelCompiler(units, unit, declaration, arguments)
    first_fault: KernelError | None = None
    cut_at_use: set[int] = set()
    while True:
        result = compiler.lower(cut_at_use)
        if not isinstance(result, nodes.Refusal):
            return result
        fault = KernelError("compile", result.summary, result.where, result.notes, result.remedy)
        first_fault = first_fault or fault
        # A cut in a template breaks all its instances, though the kernel may reach only sound ones.
        # So we try again, and cut the use of the broken instance instead.
        token = result.cause.template_token if isinstance(result.cause, Cause) else None
        if token is None:
            raise fault
        if token in cut_at_use or len(cut_at_use) == _MOST_RETRIES:
            raise first_fault
        cut_at_use.add(token)


def with_probes(lowered: Lowered, stops: Stops) -> Lowered:
    """Translates the kernel again with the debugger's probes, without running Clang again."""
    linker = Linker(lowered.files, translate, stops)
    symbol = linker.symbol(lowered.symbol.file, lowered.symbol.symbol)
    assert symbol
    program, _ = _build_program(linker, symbol)
    return lowered._replace(program=_finish(_simplify(program)))


def _simplify(program: Program) -> Program:
    """Runs the first passes. The variants are compiled from the program as it was before them."""
    variant = partial(passes.variant, program, block_level.remove_marks)
    return replace(passes.simplify(program), variant=variant)


def _finish(program: Program) -> Program:
    return passes.finish(block_level.remove_marks(program))


class _KernelCompiler:
    """Compiles one kernel, which Clang emits because an appendix to the file takes its address.

    For a template without arguments, the appendix instead calls it as the file's `<<<...>>>` does.
    """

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
        self._appendix = kernel.in_namespace(
            f"__attribute__((used)) {_pointer_declaration(unit, kernel)} = &{name}{arguments};"
        )
        if kernel.is_template and not arguments:
            launches = find_launches(unit, kernel)
            instances = {each.symbol: each.instantiation for each in launches if each.symbol}
            if len(instances) == 1:
                self._symbol, self._appendix = instances.popitem()

    def lower(self, cut_at_use: set[int]) -> Lowered | nodes.Refusal:
        """Returns the kernel, or else the first refusal that the passes could not remove."""
        remarks: list[Remark] = []
        warnings: list[KernelWarning] = []
        files = [self._compile(each, cut_at_use, remarks, warnings) for each in self._units]
        linker = Linker(files, translate)
        file = files[self._units.index(self._unit)]
        try:
            symbol = self._find_symbol(linker, file)
            dialects.require_vector_cores(symbol)
            program, parameters = _build_program(linker, symbol)
        except UnsupportedError as error:
            raise KernelError("compile", error.args[0], self._where, (), *error.args[1:]) from None
        program = _simplify(program)
        code = list(nodes.walk(program.body))
        if refusal := next((each for each in code if isinstance(each, nodes.Refusal)), None):
            return refusal
        lines = {each.where for each in code}
        warnings += (KernelWarning("compile", *each) for each in remarks if each.where in lines)
        for message in dialects.kernel_warnings(symbol):
            warnings.append(KernelWarning("compile", message, self._where))
        graph = Dependence(program.body)
        warnings += block_level.remaining_warnings(graph)
        return Lowered(
            _finish(program),
            _add_tiling_structs(parameters, graph),
            list(dict.fromkeys(warnings)),
            block_level.is_block_level(graph, symbol),
            self._unit,
            self._kernel,
            symbol,
            files,
        )

    def _compile(
        self,
        unit: TranslationUnit,
        cut_at_use: set[int],
        remarks: list[Remark],
        warnings: list[KernelWarning],
    ) -> CompiledFile:
        """Appends to both lists. A remark becomes a warning only if the kernel reaches its line."""
        appendix = self._appendix if unit is self._unit else ""
        roots = set(_IDENTIFIER.findall(appendix))
        for other in self._units:
            if other is not unit:
                roots |= set(other.outline.tokens.words) - {"main"}
        cutter = Cutter(unit.source, unit.outline, roots, cut_at_use)
        for each in unit.outline.named.get(self._kernel.name, ()):
            if each.is_function and not each.owner and not each.marks and each is not self._kernel:
                cutter.leave_out(each)  # the host's function that launches it may share its name
        try:
            compilation = cutter.compile(appendix)
        except AppendixError as error:
            raise self._no_instance_fault(*error.args) from None
        warnings += (KernelWarning("compile", *each) for each in cutter.unknown_macro_warnings())
        if unit.source.is_cuda:
            remarks += dialects.cuda_warnings(unit.source, unit.outline, compilation.promotions)
        return CompiledFile(unit.source, compilation)

    def _no_instance_fault(self, message: str, cut_names: dict[str, Cause]) -> KernelError:
        name = self._kernel.name
        for each in (name, *re.findall(r"\w+", self._arguments)):
            if each in cut_names:
                return cut_names[each].fault
        if self._arguments:
            summary = f"`{name}{self._arguments}` is no instance of this kernel"
            return KernelError("compile", summary, self._where, [message])
        summary = f"`{name}` is a template, so give its arguments, as in `{name}<float>`"
        return KernelError("compile", summary if self._kernel.is_template else message, self._where)

    def _find_symbol(self, linker: Linker, file: CompiledFile) -> Symbol:
        if self._symbol:
            names = [self._symbol]
        else:  # it is the initialiser of the appendix's pointer
            texts = (text for name, text in file.module.globals.items() if "__hs_kernel" in name)
            names = re.findall(r'ptr (@"[^"]*"|@[^,]+)', "".join(texts))
        symbol = linker.symbol(file, names[0]) if names else None
        if symbol is None:
            raise self._no_instance_fault("it is declared but not defined", file.cut_names)
        return symbol


def _pointer_declaration(unit: TranslationUnit, kernel: Declaration) -> str:
    """Returns C++ that declares a pointer to the kernel.

    `auto` will not do if the kernel overloads a function of the prelude, such as `sin`.
    """
    source = unit.source
    tokens = unit.outline.tokens
    is_overloaded = re.search(rf"\b{re.escape(kernel.name)}\(", source.text[: source.prelude_end])
    if kernel.is_template or not is_overloaded or kernel.parameters is None:
        return "auto __hs_kernel"
    listed = (
        " ".join(tokens.words_in_span(each))
        for each in tokens.split(tokens.bracket_contents(kernel.parameters))
    )
    without_defaults = ", ".join(each.partition(" = ")[0] for each in listed)
    return f"void (*__hs_kernel)({without_defaults})"


def _build_program(linker: Linker, kernel: Symbol) -> tuple[Program, list[KernelParameter]]:
    """Translates the kernel's function, and wraps it in a program that calls it."""
    builder = Builder(kernel.where)
    function = linker.function(kernel)
    linker.translate_pending()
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
        value = Value(parameter.type, parameter.name)
        values.append(value)
        if isinstance(parameter.type, Scalar):
            args.append(as_type(builder, value, kind))
        else:
            copy = Allocation(parameter.name, Space.LOCAL, value.type, kernel.where)
            args.append(copy)
            builder.store(copy, value)
            store_pointers(parameter, copy)
    builder.emit(nodes.Call(kernel.where, (), tuple(args), function))
    return Program(kernel.name, kernel.where, tuple(values), builder.code, is_cpp=True), parameters


def _add_tiling_structs(
    parameters: list[KernelParameter], graph: Dependence
) -> list[KernelParameter]:
    """Sets the `contents` of each pointer that GET_TILING_DATA reads, so that it takes a dict."""
    contents: dict[str, SourceType] = {}
    for each in graph.instructions:
        if isinstance(each, nodes.PendingWarning) and isinstance(each.front_end_data, SourceType):
            for root in graph.targets(each.args[0]):
                contents.setdefault(getattr(root, "name", ""), each.front_end_data)
    return [
        each._replace(contents=parameter_of(each.name, contents[each.name]))
        if each.name in contents
        else each
        for each in parameters
    ]
