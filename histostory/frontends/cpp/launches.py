"""Reads how a file's host code launches a kernel, without compiling that code.

Each part of a `<<<...>>>` is copied into a function of its own, a probe, with the local
declarations that it names. Clang then says which instance is meant, and what the sizes are.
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
_NAMED_SIZES = ("grid", "GRID"), ("grid", "BLOCKS"), ("block", "BLOCK")


class WrittenLaunch(NamedTuple):
    symbol: str | None  # of the template's instance, if that can be told
    probe: str  # code that makes Clang compile that instance
    sizes: list[Size | None]  # None for what is no constant


class LaunchSyntax(NamedTuple):
    """The parts of `callee<<<configuration>>>(arguments)`."""

    callee: TokenRange
    configuration: TokenRange
    arguments: TokenRange
    name: str


def sites(tokens: Tokens) -> Iterator[LaunchSyntax]:
    words = tokens.words
    for token, word in enumerate(words):
        if word[:2] != "<<" or not is_launch(word) or words[token - 1] == "operator":
            continue
        ahead = tokens.level(TokenRange(token + 1, tokens.count))
        end = next(
            (n for n in ahead if words[n : n + 4] == [">", ">", ">", "("] or words[n] == ";"), 0
        )
        first = token - 1
        depth = int(words[token - 1] == ">")
        while depth and first > 0:
            first -= 1
            depth += (words[first] == ">") - (words[first] == "<")
        first -= words[first] == "<"
        name = words[first]
        while words[first - 1] == "::":
            first -= 2 if is_name(words[first - 2]) else 1
        if words[end] == ">":
            yield LaunchSyntax(
                TokenRange(first, token - 1),
                TokenRange(token + 1, end - 1),
                tokens.inside(end + 3),
                name,
            )


def written_launch(
    unit: TranslationUnit, kernel: Declaration, symbol: str, has_block: bool
) -> dict[str, tuple[Size, str]]:
    """The parts of its launch that the file makes constant, each with where it was found."""
    parts = ["grid", "block", "dynamic UB"] if has_block else ["grid", "dynamic UB"]
    probes = _Probes(unit, kernel)
    named = {name: probes.add_constant(name) for _, name in _NAMED_SIZES}
    given = [each.sizes for each in probes.run() if each.symbol == symbol or not kernel.is_template]
    found = {}
    for part, sizes in zip(parts, zip(*given)):
        if len(set(sizes)) == 1 and sizes[0] is not None:
            found[part] = sizes[0], "the file's <<<...>>>"
    for part, name in _NAMED_SIZES:
        if part in parts and part not in found and (size := probes.size(named[name])) is not None:
            found[part] = size, f"its constant {name}"
    return found


def launches(unit: TranslationUnit, kernel: Declaration) -> list[WrittenLaunch]:
    return _Probes(unit, kernel).run()


class _Probes:
    def __init__(self, unit: TranslationUnit, kernel: Declaration) -> None:
        self._unit = unit
        self._kernel = kernel
        self._tokens = unit.outline.tokens
        self._texts: dict[str, str] = {}
        self._linker: Linker | None = None

    def _add(self, beside: Declaration, head: str, body: str) -> str:
        name = f"__hs_probe_{len(self._texts)}"
        function = f'extern "C" __attribute__((used)) {head.replace("@", name)} {{ {body} }}'
        self._texts[name] = beside.in_namespace(function)
        return name

    def add_constant(self, name: str) -> str | None:
        declared = self._unit.outline.named.get(name, [])
        expanded = self._unit.source.expanded(name)
        if expanded == name and len(declared) != 1:
            return None
        return self._add(
            declared[0] if declared else self._kernel, "dim3 @()", f"return {expanded};"
        )

    def _add_site(
        self, site: LaunchSyntax, host: Declaration
    ) -> tuple[str | None, list[str | None]]:
        tokens = self._tokens
        sizes = list[str | None]()
        for part in tokens.split(site.configuration)[:3]:
            parameters, declarations = self._locals(host, part)
            is_constant = not self._needs_its_host(host, [part], declarations) and all(
                {"const", "constexpr", "using", "enum"} & each.keywords for each in declarations
            )
            body = " ".join(tokens.spelt(each.span) for each in declarations)
            body += f" return {tokens.spelt(part)};"
            sizes.append(
                self._add(host, "dim3 @()", body) if is_constant and not parameters else None
            )
        if not self._kernel.is_template:
            return None, sizes
        parameters, declarations = self._locals(host, site.callee, site.arguments)
        if self._needs_its_host(host, [site.callee, site.arguments, *parameters], declarations):
            return None, sizes
        body = " ".join(tokens.spelt(self._for_its_type(each)) + ";" for each in declarations)
        body += f" {tokens.spelt(site.callee)}({tokens.spelt(site.arguments)});"
        return self._add(host, f"void @({', '.join(map(tokens.spelt, parameters))})", body), sizes

    def _needs_its_host(
        self, host: Declaration, spans: list[TokenRange], declarations: list[Declaration]
    ) -> bool:
        """Whether some code names a template parameter of the host's function, or a member.

        In a probe such a name would mean whatever else has it.
        """
        tokens = self._tokens
        outline = self._unit.outline
        classes = [host.owner] if host.owner else outline.named.get(host.qualifier, [])
        own = {name for each in classes for member in each.members for name in member.names}
        for each in host, *classes:
            first = each.span.first
            if tokens.words[first] == "template" and (last := tokens.closing_angle(first + 1)):
                ends = (n for n in range(first, last) if tokens.words[n + 1] in (",", ">", "="))
                own.update(tokens.words[n] for n in ends)
        spans = [*spans, *map(self._for_its_type, declarations)]
        return any(not own.isdisjoint(tokens.of(span)) for span in spans)

    def _for_its_type(self, local: Declaration) -> TokenRange:
        """Without an initialiser that does not matter, since that may not compile."""
        if local.keywords & {"const", "constexpr", "using", "enum", "auto", ",", "&"}:
            return local.span
        equals = (n for n in self._tokens.level(local.span) if self._tokens.words[n] == "=")
        return TokenRange(local.span.first, next(equals, local.span.last + 1) - 1)

    def _locals(
        self, host: Declaration, *spans: TokenRange
    ) -> tuple[list[TokenRange], list[Declaration]]:
        """The parameters and the local declarations that some code names, or that those do."""
        tokens = self._tokens
        found = list[Declaration]()
        names = {word for span in spans for word in tokens.of(span)}
        token = spans[0].first
        while (block := tokens.outer[token]) >= 0 and host.span.holds(block):
            earlier = [each for each in tokens.statements(block) if each.last < token]
            for statement in reversed(earlier) if tokens.words[block] == "{" else ():
                local = declaration_at(tokens, statement)
                if local and not names.isdisjoint(local.names):
                    found.insert(0, local)
                    names |= set(tokens.of(self._for_its_type(local)))
            token = block
        assert host.parameters is not None
        listed = tokens.split(tokens.inside(host.parameters))
        own = [(each, declaration_at(tokens, each)) for each in listed]
        return [span for span, each in own if each and not names.isdisjoint(each.names)], found

    def run(self) -> list[WrittenLaunch]:
        unit = self._unit
        probed = []
        for site in sites(self._tokens):
            host = unit.outline.innermost(site.callee.first)
            if site.name == self._kernel.name and host and host.is_function:
                probed.append(self._add_site(site, host))
        if not self._texts:
            return []
        source = unit.source
        outline = Outline(
            "\n;".join([source.text, *self._texts.values(), "\n"]), source.prelude_end
        )
        compilation = Cutter(source, outline, self._texts).compile()
        self._linker = Linker([CompiledFile(source, compilation)], translate)
        return [
            WrittenLaunch(
                self._callee(call), self._texts.get(call or "", ""), [*map(self.size, sizes)]
            )
            for call, sizes in probed
        ]

    def _callee(self, probe: str | None) -> str | None:
        assert self._linker
        module = self._linker.files[0].module
        called = re.findall(r"call void (@[^(]+)\(", module.functions.get(f"@{probe}", ("", ""))[1])
        return next((each for each in called if "kernel" in module.marks(each)), None)

    def size(self, probe: str | None) -> Size | None:
        linker = self._linker
        if not linker or not probe or not (symbol := linker.symbol(linker.files[0], f"@{probe}")):
            return None
        where = self._unit.source.start
        result = nodes.Allocation("size", Space.GM, ArrayOf(UINT32, 3), where)
        call = nodes.Call(where, (), (result,), linker.function(symbol))
        linker.complete()
        try:
            data = run_constant(nodes.Function(probe, (), [], nodes.Label(), [call]), result)
        except NotConstantError:
            return None
        x, y, z = map(int, np.frombuffer(data, np.uint32))
        return (x, y, z) if z != 1 else (x, y) if y != 1 else x
