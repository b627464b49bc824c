"""The compiled files of one kernel, linked: their functions, and their variables in GM and UB."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from histostory.errors import Position
from histostory.frontends.cpp.causes import Cause
from histostory.frontends.cpp.cutting import Compilation
from histostory.frontends.cpp.debug_info import DebugInfo
from histostory.frontends.cpp.llvm import Module
from histostory.frontends.cpp.source import PreprocessedFile
from histostory.ir import nodes
from histostory.ir.nodes import Allocation, Const, Label, Special
from histostory.ir.probes import Stops
from histostory.ir.types import POINTER, UINT32

# Functions get addresses this far apart. An odd one would be taken for a virtual function's.
_FUNCTION_SPACING = 16


class CompiledFile:
    """One file as Clang has compiled it, and the causes of the cuts that this took."""

    def __init__(self, source: PreprocessedFile, compilation: Compilation) -> None:
        self.source = source
        self.causes = compilation.causes
        self.cut_names = compilation.cut_names
        self.module = Module(compilation.llvm)
        self.debug = DebugInfo(self.module, source)
        self.starts_threads = "@__hs_start_threads" in compilation.llvm

    @cached_property
    def address_taken(self) -> list[str]:
        """The functions whose address is taken."""
        module = self.module
        texts = [body for _, body in module.functions.values()]
        texts += [text for name, text in module.globals.items() if not name.startswith("@llvm.")]
        named = re.findall(r'(@[-\w.$]+|@"[^"]*")(?![-\w.$(])', "\n".join(texts))
        return [each for each in dict.fromkeys(named) if each in module.functions]


class Symbol:
    """A function that one of the files defines."""

    def __init__(self, file: CompiledFile, symbol: str) -> None:
        self.file = file
        self.symbol = symbol
        self.signature = file.module.signature(symbol)
        self.marks = file.module.marks(symbol)
        key = self.signature.debug
        self.name = file.debug.name(key) or plain_name(symbol)
        # Clang generates some functions, such as a struct's copy constructor.
        self.is_implicit = "Artificial" in file.debug.node(key).get("flags", "")
        where = None if self.is_implicit else file.debug.position(key)
        self.where: Position = where or nodes.AT_THE_CALL
        self.prelude_header = file.debug.prelude_header(key)
        self.result, *self.parameters = file.debug.signature(key)
        self.function = nodes.Function(self.name, (), [], Label(), [])

    def mark(self, prefix: str) -> str | None:
        """Returns what follows the prefix in the first of its annotations that has the prefix."""
        rests = (each.removeprefix(prefix) for each in self.marks if each.startswith(prefix))
        return next(rests, None)


class Linker:
    """Resolves names across the files, and has each function that is needed translated once."""

    def __init__(
        self,
        files: Sequence[CompiledFile],
        translate: Callable[["Linker", Symbol], None],
        stops: Stops | None = None,
    ) -> None:
        self.files = files
        self._translate = translate
        self.stops = stops
        self._symbols: dict[tuple[CompiledFile, str], Symbol] = {}
        self._pending: list[Symbol] = []
        self._requested: set[Symbol] = set()
        self._addresses: dict[Symbol, Const] = {}
        self._specials: dict[str, Special] = {}
        self.statics: dict[object, Allocation] = {}

    def symbol(self, file: CompiledFile, name: str) -> Symbol | None:
        """Returns the function that a file means by a name. Another file may define it."""
        others = (each for each in self.files if not _is_internal(each, name))
        home = next((each for each in (file, *others) if name in each.module.functions), None)
        if home is None:
            return None
        if (home, name) not in self._symbols:
            self._symbols[home, name] = Symbol(home, name)
        return self._symbols[home, name]

    def function(self, symbol: Symbol) -> nodes.Function:
        """Returns the symbol's function, and queues its body for `translate_pending`.

        With a queue, calls can nest and recur to any depth.
        """
        if symbol not in self._requested:
            self._requested.add(symbol)
            self._pending.append(symbol)
        return symbol.function

    def translate_pending(self) -> None:
        while self._pending:
            self._translate(self, self._pending.pop())

    def address(self, symbol: Symbol) -> Const:
        number = (len(self._addresses) + 1) * _FUNCTION_SPACING
        return self._addresses.setdefault(symbol, Const.of(POINTER, number))

    def address_taken(self) -> Iterator[Symbol]:
        """Yields the functions that a call through a pointer may reach."""
        for file in self.files:
            yield from filter(None, (self.symbol(file, name) for name in file.address_taken))

    def special(self, name: str) -> Special:
        return self._specials.setdefault(name, Special(UINT32, name))


class BrokenError(Exception):
    """The code that is being translated cannot run. The fault is reported at its cause's line."""

    def __init__(self, cause: Cause) -> None:
        self.cause = cause


def _is_internal(file: CompiledFile, name: str) -> bool:
    head, _ = file.module.functions.get(name, ("", ""))
    return head.startswith("internal")


def plain_name(symbol: str) -> str:
    """Demangles a symbol to its unqualified name: `@_ZN2ns4Tile4sizeEv` gives `size`."""
    rest = symbol.lstrip("@").strip('"')
    if not (start := re.match(r"_Z(N[KVRO]*)?(?:St)?L?(?=\d)", rest)):
        return rest
    name = ""
    rest = rest[start.end() :]
    while length := re.match(r"L?(\d+)", rest):
        end = length.end() + int(length[1])
        name = rest[length.end() : end]
        rest = rest[end:]
        if not start[1]:  # only a nested name, which starts with `N`, has more parts
            break
        rest = re.sub(r"^I.*?E+(?=\d)", "", rest)  # a class's template arguments
    return name
