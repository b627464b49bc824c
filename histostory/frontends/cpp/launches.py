"""Reads how a file's host code launches a kernel, without compiling that code.

Each part of a `<<<...>>>` is copied into a function of its own, a *query*, with the local
declarations that it names. For `const int n = 4; k<<<2 * n, 32>>>(x);` one query is

    dim3 __hs_probe_0() { const int n = 4; return 2 * n; }

We compile and interpret that to get the grid. For a template, one more query calls `k(x)`, and the
callee in its LLVM IR is the instance that the file launches.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from histostory.frontends.cpp.cutting import Cutter
from histostory.frontends.cpp.functions import translate
from histostory.frontends.cpp.modules import CompiledFile, Linker
from histostory.frontends.cpp.outline import Declaration, Outline, declaration_at
from histostory.frontends.cpp.tokens import TokenRange, Tokens, is_launch, is_name
from histostory.frontends.cpp.unit import TranslationUnit
from histostory.ir import nodes
from histostory.ir.interpreter import NotConstantError, run_constant
from histostory.ir.opcodes import Space
from histostory.ir.types import UINT32, ArrayOf

Size = int | tuple[int, ...]
# A part of a launch that no `<<<...>>>` gives is taken from a macro or a constant of this name.
_NAMED_SIZES = ("grid", "GRID"), ("grid", "BLOCKS"), ("block", "BLOCK")
_CONSTANT = frozenset({"const", "constexpr", "using", "enum"})  # these declare no variable


class WrittenLaunch(NamedTuple):
    symbol: str | None  # of the template's instance, if that is known
    instantiation: str  # code that makes Clang compile that instance
    sizes: list[Size | None]  # None for what is no constant


class LaunchSyntax(NamedTuple):
    """The parts of `callee<<<configuration>>>(arguments)`."""

    callee: TokenRange
    configuration: TokenRange
    arguments: TokenRange
    name: str


def launch_sites(tokens: Tokens) -> Iterator[LaunchSyntax]:
    """Yields every launch among the tokens."""
    words = tokens.words
    for token, word in enumerate(words):
        if word[:2] != "<<" or not is_launch(word) or words[token - 1] == "operator":
            continue
        ahead = tokens.outermost_tokens(TokenRange(token + 1, tokens.count))
        ends = (n for n in ahead if words[n : n + 4] == [">", ">", ">", "("] or words[n] == ";")
        end = next(ends, 0)
        first = _skip_back_over_template_arguments(words, token - 1)
        name = words[first]
        while words[first - 1] == "::":
            first -= 2 if is_name(words[first - 2]) else 1
        if words[end] == ">":
            yield LaunchSyntax(
                TokenRange(first, token - 1),
                TokenRange(token + 1, end - 1),
                tokens.bracket_contents(end + 3),
                name,
            )


def _skip_back_over_template_arguments(words: list[str], token: int) -> int:
    """Returns the token of `k`, given the last one of `k<T, N>` or of a plain `k`."""
    depth = 1 if words[token] == ">" else 0
    while depth and token > 0:
        token -= 1
        if words[token] == ">":
            depth += 1
        elif words[token] == "<":
            depth -= 1
    return token - 1 if words[token] == "<" else token


def written_launch(
    unit: TranslationUnit, kernel: Declaration, symbol: str, has_block: bool
) -> dict[str, tuple[Size, str]]:
    """Returns the parts of a launch that the file makes constant, and where it does so."""
    parts = ["grid", "block", "dynamic UB"] if has_block else ["grid", "dynamic UB"]
    queries = _Queries(unit, kernel)
    named = {name: queries.add_constant(name) for _, name in _NAMED_SIZES}
    launches = [each for each in queries.run() if each.symbol == symbol or not kernel.is_template]
    constants = {}
    for part, sizes in zip(parts, zip(*(each.sizes for each in launches))):
        if len(set(sizes)) == 1 and sizes[0] is not None:  # all the launches agree
            constants[part] = sizes[0], "the file's <<<...>>>"
    for part, name in _NAMED_SIZES:
        if part in parts and part not in constants:
            size = queries.size(named[name])
            if size is not None:
                constants[part] = size, f"its constant {name}"
    return constants


def find_launches(unit: TranslationUnit, kernel: Declaration) -> list[WrittenLaunch]:
    return _Queries(unit, kernel).run()


class _Queries:
    """The queries about one kernel. A query is its function's name, or None if none was added."""

    def __init__(self, unit: TranslationUnit, kernel: Declaration) -> None:
        self._unit = unit
        self._kernel = kernel
        self._tokens = unit.outline.tokens
        self._texts: dict[str, str] = {}
        self._linker: Linker | None = None

    def _add(self, beside: Declaration, head: str, body: str) -> str:
        """Adds a query in the namespace of `beside`. In `head`, an `@` stands for its name."""
        name = f"__hs_probe_{len(self._texts)}"
        function = f'extern "C" __attribute__((used)) {head.replace("@", name)} {{ {body} }}'
        self._texts[name] = beside.in_namespace(function)
        return name

    def add_constant(self, name: str) -> str | None:
        declared = self._unit.outline.named.get(name, [])
        expanded = self._unit.source.expand_macros(name)
        if expanded == name and len(declared) != 1:
            return None
        beside = declared[0] if declared else self._kernel
        return self._add(beside, "dim3 @()", f"return {expanded};")

    def _add_size(self, size: TokenRange, host: Declaration) -> str | None:
        """Adds a query for one size of a launch in the function `host`, if it may be constant."""
        tokens = self._tokens
        parameters, declarations = self._locals(host, size)
        has_variables = any(_CONSTANT.isdisjoint(each.keywords) for each in declarations)
        if parameters or has_variables or self._needs_its_host(host, [size], declarations):
            return None
        body = " ".join(tokens.one_line_text(each.span) for each in declarations)
        return self._add(host, "dim3 @()", f"{body} return {tokens.one_line_text(size)};")

    def _add_call(self, site: LaunchSyntax, host: Declaration) -> str | None:
        """Adds a query that calls the kernel with a launch's arguments, if it is a template."""
        tokens = self._tokens
        if not self._kernel.is_template:
            return None
        parameters, declarations = self._locals(host, site.callee, site.arguments)
        if self._needs_its_host(host, [site.callee, site.arguments, *parameters], declarations):
            return None
        body = " ".join(
            tokens.one_line_text(self._needed_span(each)) + ";" for each in declarations
        )
        body += f" {tokens.one_line_text(site.callee)}({tokens.one_line_text(site.arguments)});"
        return self._add(host, f"void @({', '.join(map(tokens.one_line_text, parameters))})", body)

    def _needs_its_host(
        self, host: Declaration, spans: list[TokenRange], declarations: list[Declaration]
    ) -> bool:
        """Whether some code names a template parameter of the host's function, or a member.

        A query stands outside that function, where the name could mean something else.
        """
        tokens = self._tokens
        outline = self._unit.outline
        classes = [host.owner] if host.owner else outline.named.get(host.qualifier, [])
        names = {name for each in classes for member in each.members for name in member.names}
        for each in host, *classes:
            first = each.span.first
            last = tokens.closing_angle(first + 1) if tokens.words[first] == "template" else None
            if last:
                ends = (n for n in range(first, last) if tokens.words[n + 1] in (",", ">", "="))
                names.update(tokens.words[n] for n in ends)
        spans = [*spans, *map(self._needed_span, declarations)]
        return any(not names.isdisjoint(tokens.words_in_span(span)) for span in spans)

    def _needed_span(self, local: Declaration) -> TokenRange:
        """Drops a local's initialiser if only its type matters, since that may not compile."""
        if local.keywords & {*_CONSTANT, "auto", ",", "&"}:
            return local.span
        equals = (
            n for n in self._tokens.outermost_tokens(local.span) if self._tokens.words[n] == "="
        )
        return TokenRange(local.span.first, next(equals, local.span.last + 1) - 1)

    def _locals(
        self, host: Declaration, *spans: TokenRange
    ) -> tuple[list[TokenRange], list[Declaration]]:
        """Returns the parameters and the locals that some code names, directly or through those."""
        tokens = self._tokens
        declarations = list[Declaration]()
        names = {word for span in spans for word in tokens.words_in_span(span)}
        token = spans[0].first
        while host.span.contains(tokens.enclosing[token]):
            block = tokens.enclosing[token]
            statements = tokens.statements(block) if tokens.words[block] == "{" else ()
            for statement in reversed([each for each in statements if each.last < token]):
                local = declaration_at(tokens, statement)
                if local and not names.isdisjoint(local.names):
                    declarations.insert(0, local)
                    names |= set(tokens.words_in_span(self._needed_span(local)))
            token = block
        assert host.parameters is not None
        parameters = []
        for span in tokens.split(tokens.bracket_contents(host.parameters)):
            parameter = declaration_at(tokens, span)
            if parameter and not names.isdisjoint(parameter.names):
                parameters.append(span)
        return parameters, declarations

    def run(self) -> list[WrittenLaunch]:
        """Adds the queries of every launch of the kernel, and compiles all queries together."""
        unit = self._unit
        queries = []
        for site in launch_sites(self._tokens):
            host = unit.outline.innermost(site.callee.first)
            if site.name == self._kernel.name and host and host.is_function:
                parts = self._tokens.split(site.configuration)[:3]  # a fourth is the stream
                sizes = [self._add_size(part, host) for part in parts]
                queries.append((self._add_call(site, host), sizes))
        if not self._texts:
            return []
        source = unit.source
        text = "\n;".join([source.text, *self._texts.values(), "\n"])
        outline = Outline(text, source.prelude_end)
        compilation = Cutter(source, outline, self._texts).compile()
        self._linker = Linker([CompiledFile(source, compilation)], translate)
        launches = []
        for call, sizes in queries:
            instantiation = self._texts[call] if call else ""
            values = [self.size(each) for each in sizes]
            launches.append(WrittenLaunch(self._callee(call), instantiation, values))
        return launches

    def _callee(self, query: str | None) -> str | None:
        assert self._linker
        module = self._linker.files[0].module
        _, body = module.functions.get(f"@{query}", ("", ""))
        called = re.findall(r"call void (@[^(]+)\(", body)
        return next((each for each in called if "kernel" in module.marks(each)), None)

    def size(self, query: str | None) -> Size | None:
        """Returns a query's result without its trailing ones, or None if that is no constant."""
        linker = self._linker
        if not linker or not query:
            return None
        symbol = linker.symbol(linker.files[0], f"@{query}")
        if symbol is None:
            return None
        where = self._unit.source.start
        result = nodes.Allocation("size", Space.GM, ArrayOf(UINT32, 3), where)
        call = nodes.Call(where, (), (result,), linker.function(symbol))
        linker.translate_pending()
        try:
            data = run_constant(nodes.Function(query, (), [], nodes.Label(), [call]), result)
        except NotConstantError:
            return None
        x, y, z = map(int, np.frombuffer(data, np.uint32))
        if z != 1:
            return x, y, z
        return (x, y) if y != 1 else x
