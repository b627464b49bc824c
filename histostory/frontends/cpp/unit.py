"""One source file, parsed with its headers: its kernels, its errors, and answers to questions."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from clang import cindex

from histostory.errors import InputError, Position
from histostory.files import read_text
from histostory.frontends.cpp.clang import K, Node, Place, Tree

_PRELUDE = Path(__file__).with_name("prelude")
# The target is fixed so that `long` has 64 bits on any host, and no installed toolkit is looked at.
_FLAGS = """-x cuda --cuda-host-only --cuda-path=/nowhere -nocudainc -nocudalib -nostdinc -std=c++17
--target=x86_64-unknown-linux-gnu -ferror-limit=0 -fno-spell-checking -Wno-everything -Wundef
-fno-builtin-std-move -fno-builtin-std-forward"""
# Without it, a missing header or broken host code would cost us the templates' instantiations.
_KEEP_GOING = 0x200
_PROBE = "histostory_probe"
_BLOCK_LEVEL = re.compile(r"__simt_vf__|__vector__|kernel_operator\.h|asc_simd\.h")
# The prelude's pragma causes this where a kernel is declared twice. It damages nothing.
_HARMLESS = "'global' and "


class Problem(NamedTuple):
    """An error. `places` has its own first, then those that led to it."""

    message: str
    places: list[Place]


def is_in_prelude(place: Place) -> bool:
    return place.file.startswith(str(_PRELUDE))


class Unit:
    def __init__(self, path: Path, defines: Mapping[str, object], include: Sequence[Path]) -> None:
        self.path = path
        self.is_cuda = path.suffix.lower() in (".cu", ".cuh")
        self._name = os.path.abspath(path)
        self._texts = {self._name: _read(path)}
        self.start = Position(self._name, 1, "")
        self._lines: dict[str, list[str]] = {}
        folder = Path(self._name).parent
        folders = *include, folder, folder / "include", folder.parent / "include"
        self._flags = [
            *_FLAGS.split(),
            *(["-DHS_CUDA"] if self.is_cuda else []),
            *(["-DHS_BLOCK_LEVEL"] if _BLOCK_LEVEL.search(self._texts[self._name]) else []),
            *(f"-D{name}={value}" for name, value in defines.items()),
            *(f"-I{os.path.abspath(each)}" for each in folders),
            *("-include", str(_PRELUDE / "prelude.h")),
        ]
        self._problems: dict[Tree, list[Problem]] = {}
        self.missing_headers: list[str] = []
        self.unset_macros: list[Problem] = []  # that an `#if` took as 0
        self.tree = self._parse("")
        while self._read_headers():
            self.tree = self._parse("")

    def _parse(self, ending: str) -> Tree:
        texts = {**self._texts, self._name: f"{self._texts[self._name]}\n\n{ending}"}
        try:
            unit = cindex.Index.create().parse(
                self._name, self._flags, list(texts.items()), _KEEP_GOING
            )
        except cindex.TranslationUnitLoadError:
            raise InputError(f"libclang cannot read {self.path} with these definitions") from None
        tree = Tree(unit)
        self._problems[tree], self.missing_headers, self.unset_macros = [], [], []
        for each in unit.diagnostics:
            locations = (d.location for d in (each, *each.children) if d.location.file)
            places = [Place(at.file.name, at.line, at.offset) for at in locations]
            problem = Problem(each.spelling, places)
            if each.spelling.endswith("file not found"):
                self.missing_headers.append(each.spelling.split("'")[1])
            elif each.severity >= each.Error and not each.spelling.startswith(_HARMLESS):
                self._problems[tree].append(problem)
            elif each.option == "-Wundef" and not is_in_prelude(places[0]):
                self.unset_macros.append(problem)
        return tree

    def _read_headers(self) -> bool:
        """Returns whether clang saw any differently from how it was saved, as with GBK."""
        differs = False
        for inclusion in self.tree.unit.get_includes():
            name = inclusion.include.name
            if name not in self._texts and not is_in_prelude(Place(name, 0, 0)):
                self._texts[name] = _read(Path(name))
                differs |= self._texts[name].encode() != Path(name).read_bytes()
        return differs

    def problems(self, tree: Tree) -> list[Problem]:
        return self._problems[tree]

    def owns(self, tree: Tree) -> bool:
        return tree in self._problems

    def source(self, file: str) -> bytes:
        return self._texts.get(file, "").encode()

    def mentions(self, word: str) -> bool:
        """Whether the files or the definitions have this word."""
        return any(
            re.search(rf"(\b|^-D){word}\b", text) for text in (*self._texts.values(), *self._flags)
        )

    def position(self, place: Place) -> Position:
        if place.file not in self._lines:
            self._lines[place.file] = self._texts.get(place.file, "").split("\n")
        lines = self._lines[place.file]
        line = max(1, min(place.line, len(lines)))  # a probe stands past the end
        return Position(os.path.normpath(place.file or self._name), line, lines[line - 1].rstrip())

    @cached_property
    def declarations(self) -> list[Node]:
        """The user's own, from all namespaces."""
        return list(_declarations(self.tree.root))

    def probe(self, expression: str, beside: Node) -> tuple[Node | None, list[Problem]]:
        """An expression as if written in a declaration's namespace, with its errors if it has any.

        libclang can instantiate and evaluate only what a file says, so this parses the file again.
        """
        opening, scope = "", beside.parent
        while scope is not scope.tree.root and scope.kind < K.ATTRIBUTED:
            opening = (
                f"namespace {scope.name} {{ {opening}" if scope.kind == K.NAMESPACE else opening
            )
            scope = scope.parent
        start = len(self.source(self._name))
        tree = self._parse(
            f"{opening}void {_PROBE}() {{ ({expression}); }}{'}' * opening.count('{')}"
        )
        problems = [
            problem
            for problem in self._problems[tree]
            if any(at.file == self._name and at.offset > start for at in problem.places)
        ]
        function = next((each for each in _declarations(tree.root) if each.name == _PROBE), None)
        found = function.children[-1].operands if function and function.children else []
        return found[0] if found and not problems else None, problems


def _read(path: Path) -> str:
    # What is not UTF-8 is most likely from a Chinese Windows.
    return read_text(path, "gb18030")


def _declarations(scope: Node) -> Iterator[Node]:
    for node in scope.children:
        if node.kind < K.TYPE_REF and not is_in_prelude(node.place):
            if node.kind in (K.NAMESPACE, K.LINKAGE):
                yield from _declarations(node)
            else:
                yield node
