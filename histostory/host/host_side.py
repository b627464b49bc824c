"""Makes plain C++ of a file's host side, for the machine's own compiler.

    __global__ void k(float* y) { ... }      void k(float* y) { __hs::launch(0, "...", y); }
    k<<<4, 32, 0, stream>>>(y);              (__hs::Configuration(..., 4, 32, 0, stream), k(y));
    aclrtFree(y);                            __hs::at(__FILE__, __LINE__, aclrtFree)(y);

Device functions are removed, and then all that `main` cannot reach by name, so that the host needs
hardly any of the device's types. Every token stays on its line.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from histostory.errors import InputError
from histostory.frontends.cpp.edits import EditedText
from histostory.frontends.cpp.launches import launch_sites
from histostory.frontends.cpp.outline import Declaration, Outline
from histostory.frontends.cpp.source import PreprocessedFile
from histostory.frontends.cpp.tokens import TokenRange, Tokens, is_name
from histostory.host.building import INCLUDE

_ON_DEVICE = {"device", "callee", "threaded", "simd", "simd_callee", "cube"}
_MARK = re.compile(r"__attribute__\(\(annotate\(")
_TYPE_WORDS = set("bool char short int long signed unsigned float double const volatile".split())
_NO_NAMES = set("const volatile struct class enum typename __restrict __restrict__ ...".split())
# A declaration with one of these words is taken to run no code when the program starts.
_INERT = set("const constexpr using typedef extern template enum namespace static_assert".split())
_SELF = '"/proc/self/exe"'


class KernelStub(NamedTuple):
    """A kernel whose body has been replaced by a call of the simulator."""

    name: str  # with its namespaces
    template_parameters: list[str]

    def instance(self, signature: str) -> str:
        """Returns the name with its template's arguments, from the compiler's __PRETTY_FUNCTION__.

        That ends in `[with T = float; int N = 3]` for GCC, and in `[T = float, N = 3]` for Clang.
        """
        if not self.template_parameters:
            return self.name
        signature = re.sub(r"(\{anonymous\}|<unnamed>|\(anonymous namespace\))::", "", signature)
        arguments = []
        for name in self.template_parameters:
            argument = re.search(rf"\b{name} = (.*?)(?:;|, \w+ = |\]$)", signature)
            if argument is None:  # an empty pack
                break
            pack = re.fullmatch(r"[{<](.*)[}>]", argument[1])
            arguments.append(pack[1] if pack else argument[1])
        return f"{self.name}<{', '.join(filter(None, arguments))}>"


class HostSide:
    """One file without its device code, and with a stub for each kernel."""

    def __init__(
        self,
        path: Path,
        defines: Mapping[str, str],
        include: Sequence[Path],
        stubs: list[KernelStub],
    ) -> None:
        """Appends the file's kernels to `stubs`. A launch names its kernel by its index there."""
        self.source = PreprocessedFile(path, defines, include, "marks.h")
        self._stubs = stubs
        for message, where in self.source.errors:
            raise InputError(f"the host side does not build: {message}\n  {where}")
        self._is_ndebug = "NDEBUG" in defines
        whole = Outline(self.source.text, self.source.prelude_end)
        edits = dict(self._device_edits(whole))
        self.outline = Outline(EditedText(whole.tokens, "", self.source.prelude_end, edits).text, 0)

    def _device_edits(self, outline: Outline) -> Iterator[tuple[TokenRange, str]]:
        """Yields the edits that stub the kernels, and remove device code and our annotations."""
        tokens = outline.tokens
        kernels = set(outline.kernels)
        for each in outline.all:
            is_kernel = each.is_kernel or each in kernels
            if is_kernel and each.body is not None:
                yield from self._stub_edits(tokens, each)
            elif not is_kernel and _is_for_the_device(each):
                yield each.span, ""
        for token, word in enumerate(tokens.words):
            if word == "__attribute__" and _MARK.match(tokens.text, tokens.starts[token]):
                yield TokenRange(token, tokens.closing_bracket[token + 1]), ""

    def _stub_edits(self, tokens: Tokens, kernel: Declaration) -> Iterator[tuple[TokenRange, str]]:
        """Yields the edits that name a kernel's unnamed parameters, and replace its body."""
        assert kernel.parameters is not None and kernel.body is not None
        names = []
        for number, span in enumerate(tokens.split(tokens.bracket_contents(kernel.parameters))):
            if tokens.words_in_span(span) == ["void"]:
                break
            name, last = _parameter_name(tokens, span)
            if name is None:
                name = f"__hs_{number}"
                yield TokenRange(last, last), f"{tokens.words[last]} {name}"
            is_pack = "..." in tokens.words_in_span(span)
            names.append(f"{name}..." if is_pack else name)
        first = kernel.span.first
        closing = tokens.closing_angle(first + 1) if kernel.is_template else None
        listed = tokens.split(TokenRange(first + 2, closing - 1)) if closing else []
        parameters = [_parameter_name(tokens, each, is_of_a_template=True)[0] for each in listed]
        stub = KernelStub(kernel.qualified_name, [each for each in parameters if each])
        if kernel.is_specialization:  # its signature uses the primary template's parameters
            stub = next(each for each in self._stubs if each.name == stub.name)
        self._stubs.append(stub)
        call = ", ".join([str(len(self._stubs) - 1), "__PRETTY_FUNCTION__", *names])
        yield (
            TokenRange(kernel.body, tokens.closing_bracket[kernel.body]),
            f"{{ __hs::launch({call}); }}",
        )

    @property
    def missing_headers(self) -> list[str]:
        """A note on the first missing "header", if any. The compiler reports a missing <header>."""
        quoted = [each for each in self.source.missing_includes if '"' in each.where.text]
        return [f"{message} (at {where.place}); find it with -I" for message, where in quoted[:1]]

    @property
    def has_main(self) -> bool:
        return any(each.body is not None for each in self.outline.named.get("main", ()))

    @property
    def variables(self) -> set[str]:
        """The globals. Their constructors may have effects, so they stay even if unused."""
        names: set[str] = set()
        for each in self.outline.top:
            # `Timer timer(1);` looks like the declaration of a function, so those count too.
            may_be_variable = each.declares_after_braces or not (each.body or each.is_class)
            if may_be_variable and not _INERT & each.keywords:
                names |= each.names
        return names

    def names_reached(self, roots: Iterable[str]) -> set[str]:
        """Returns every word in the declarations that these names lead to."""
        outline = self.outline
        spans = (
            span
            for each in outline.reachable_from(roots)
            for span in outline.spans_without_members(each)
        )
        return {word for span in spans for word in outline.tokens.words_in_span(span)}

    def text(self, roots: Iterable[str]) -> bytes:
        """Returns the C++ to compile, with only the declarations that these names lead to."""
        outline = self.outline
        tokens = outline.tokens
        reached = outline.reachable_from(roots)
        edits = dict(_call_edits(tokens))
        edits |= {each.span: "" for each in outline.all if each not in reached}
        head = ["#define NDEBUG"] if self._is_ndebug else []
        head += ['#include "acl.h"', *system_includes(self.source)]
        edited = EditedText(tokens, "\n".join(head) + "\n", 0, edits)
        return with_file_names(self.source, edited.text)


def system_includes(source: PreprocessedFile) -> list[str]:
    """Includes again the headers that our preprocessor left out, where the machine has them.

    It lacks the vendor's, and ours stand in for those.
    """
    names = (each for each in source.absent_headers if not each.startswith(("acl/", ".")))
    return [f"#if __has_include(<{each}>)\n#include <{each}>\n#endif" for each in names]


def with_file_names(source: PreprocessedFile, text: str) -> bytes:
    """Turns the file numbers in line markers into names, for error messages and __FILE__."""

    def marker(match: re.Match[bytes]) -> bytes:
        name = os.fsencode(source.files[int(match[2])])
        quoted = re.sub(rb'[\\"\x00-\x1f]', lambda each: b"\\%03o" % each[0][0], name)
        return b'#line %d "%s"' % (max(int(match[1]), 1), quoted)

    return re.sub(rb'(?m)^# (\d+) "(\d+)"$', marker, text.encode("latin-1"))


def _is_for_the_device(declaration: Declaration) -> bool:
    if not declaration.is_function:
        return bool(declaration.marks & {"ubuf", "shared"}) and declaration.owner is None
    is_also_for_host = "host" in declaration.marks or "constexpr" in declaration.keywords
    return bool(declaration.marks & _ON_DEVICE) and not is_also_for_host


def _parameter_name(
    tokens: Tokens, span: TokenRange, is_of_a_template: bool = False
) -> tuple[str | None, int]:
    """Returns a parameter's name or None, and its last token before any default or bounds."""
    level = [
        n
        for n in tokens.outermost_tokens(span)
        if "__attribute__" not in tokens.words[n - 1 : n + 1]
    ]
    ends = (place for place, n in enumerate(level) if tokens.words[n] in ("=", "["))
    level = level[: next(ends, None)]
    words = [tokens.words[n] for n in level]
    # The last word is a name only if a whole type stands before it.
    before = words[:-1] if is_of_a_template else [e for e in words[:-1] if e not in _NO_NAMES]
    follows_a_type = before and before[-1] != "::"
    if follows_a_type and is_name(words[-1]) and words[-1] not in _TYPE_WORDS | _NO_NAMES:
        return words[-1], level[-1]
    return None, level[-1]


@cache
def _runtime_calls() -> set[str]:
    return set(re.findall(r"\b(acl[A-Zr]\w+)(?:, )?\(", (INCLUDE / "acl.h").read_text("utf-8")))


def _call_edits(tokens: Tokens) -> Iterator[tuple[TokenRange, str]]:
    """Yields the edits that make each launch, and each call of the runtime, pass its line."""
    words = tokens.words
    for token, word in enumerate(words):
        if word == _SELF:  # that is in our cache, but samples look for their data beside it
            yield TokenRange(token, token), "__hs::own_path()"
        elif word in _runtime_calls() and words[token + 1] == "(":
            has_global_scope = words[token - 1] == "::" and not _ends_a_type(words[token - 2])
            first = token - 1 if has_global_scope else token
            # A declaration of that name stays as it is, and so does a member.
            if not _ends_a_type(words[first - 1]) and words[first - 1] not in (".", "->", "::"):
                yield TokenRange(first, token), f"__hs::at(__FILE__, __LINE__, {word})"
    for site in launch_sites(tokens):
        settings = tokens.one_line_text(site.configuration)
        callee = tokens.one_line_text(site.callee)
        call = f"(__hs::Configuration(__FILE__, __LINE__, {settings}), {callee}"
        yield TokenRange(site.callee.first, site.configuration.last + 3), call
        yield TokenRange(site.arguments.last + 1, site.arguments.last + 1), "))"


def _ends_a_type(word: str) -> bool:
    return is_name(word) and word not in ("return", "else", "do")
