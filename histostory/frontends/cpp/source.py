"""One file with its headers and the prelude, preprocessed to a single text."""

import json
import os
import re
import tempfile
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from histostory.errors import InputError, KernelError, Position
from histostory.files import read_text
from histostory.frontends.cpp import clang, parts
from histostory.ir.nodes import AT_THE_CALL

PRELUDE = Path(__file__).with_name("prelude")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n\0]+)[">]', re.MULTILINE)
_RAW_STRING = re.compile(r'(?<![\w"\\])(u8|[uUL]|)R"([^\s("]*)\((.*?)\)\2"', re.DOTALL)
_MARKER = re.compile(r'^# (\d+) "(.*)".*\n', re.MULTILINE)
# The prelude stands in for the standard library's headers and the vendors'.
_PROVIDED = re.compile(
    r"[^.]*|(simt_api|acl|c_api|basic_api|utils|sys|cooperative_groups|tiling|kernel_tiling)/.*|"
    r"ascendc/host_api/.*|kernel_(basic_intf|tpipe|tensor)\.h|"
    r"(kernel_operator\w*|cuda\w*|cooperative_groups|device_\w+|vector_\w+|math\w*|std\w+|"
    r"strings?|float|limits|assert|unistd|fcntl|errno|memory|time)\.h"
)
_QUOTED_TEST = re.compile(r'__hs_unquote\(([^,]*), *((?:"[^"]*"\s*)+)\)')
_REGISTERED = "decltype(__hs_tiling(0, 0))"
_SELECTED = re.compile(r"^(?![ \t]*//).*\bASCENDC_TPL_TILING_STRUCT_SEL\s*\(([\w:\s]+)\)", re.M)
_DEFAULT = re.compile(r"(\w+)\s+__hs_tiling\(__hs_when<true,")
_BETWEEN = "__hs_next_test"


class Remark(NamedTuple):
    """What Clang says of a line."""

    message: str
    where: Position


class PreprocessedFile:
    """In `text`, the line markers name each file by its index in `files`."""

    def __init__(
        self,
        path: Path,
        defines: Mapping[str, str],
        include: Sequence[Path],
        prelude: str | Path = "prelude.h",
    ) -> None:
        self._prelude = PRELUDE / prelude
        self.is_cuda = path.suffix.lower() in (".cu", ".cuh")
        self.start = Position(os.path.abspath(path), 1, "")
        folder = Path(self.start.file).parent
        folders = *include, folder, folder / "include", folder.parent / "include"
        self._folders = [os.path.abspath(each) for each in folders]
        self._defines = defines
        self._texts: dict[str, str] = {}
        self._lines: dict[str, list[str]] = {}
        self._stand_ins: dict[str, str] = {}  # for files that Clang cannot read as they are saved
        self._unreadable: dict[str, InputError] = {}
        self._read(self.start.file, read_text(path, "gb18030"))
        outcome = self._preprocess("")
        self.errors = self._remarks(outcome, "error")
        self.unset_macros = self._remarks(outcome, "warning")  # that an `#if` took as 0
        self.files: list[str] = []
        text = _RAW_STRING.sub(_on_one_line, outcome.text)
        self.text = self._renumbered(_with_tiling_tests(text, self._included_texts, self.expanded))
        self._markers = [
            (each.end(), int(each[1]), each[2]) for each in _MARKER.finditer(self.text)
        ]
        built_in = f'"{self.files.index("<built-in>")}"\n'
        self.prelude_end = self.text.rindex(built_in) + len(built_in)

    def _read(self, file: str, text: str) -> None:
        """Notes a file's text, and that of the headers which it may include."""
        pending = [(file, text)]
        while pending:
            file, self._texts[file] = pending.pop()
            if (
                file not in self._stand_ins
                and self._texts[file].encode() != Path(file).read_bytes()
            ):
                self._stand_ins[file] = self._texts[file]
            folders = os.path.dirname(file), *self._folders
            for name in set(_INCLUDE.findall(self._texts[file])):
                places = (os.path.join(each, name) for each in folders)
                found = next((each for each in places if _is_header(each)), None)
                if found and (header := os.path.normpath(found)) not in self._texts:
                    self._texts[header] = self._header(header)
                    pending.append((header, self._texts[header]))

    def _header(self, file: str) -> str:
        """One that cannot be read, such as a pipe, is an error only if it is really included."""
        try:
            # What is not UTF-8 is most likely from a Chinese Windows.
            return read_text(Path(file), "gb18030")
        except InputError as error:
            self._stand_ins[file] = ""
            self._unreadable[file] = error
            return ""

    def _preprocess(self, ending: str) -> clang.ClangResult:
        main = self.start.file
        stand_ins = dict(self._stand_ins)
        if ending:
            stand_ins[main] = f"{self._texts[main]}\n\n{ending}\n"
        with tempfile.TemporaryDirectory() as scratch:
            listing = Path(scratch, "headers")
            macros = Path(scratch, "macros")
            # The user's macros come after the prelude, which has a `T` and an `N` of its own.
            lines = (
                f"#undef {n.partition('(')[0]}\n#define {n} {v}\n" for n, v in self._defines.items()
            )
            conversions = parts.conversions_in(self._texts.values())
            macros.write_bytes(os.fsencode("".join(lines)))
            flags = [
                *(["-DHS_CUDA"] if self.is_cuda else []),
                *(f"-D{part}" for part in parts.needed_by(self._texts.values())),
                f"-DHS_CONVERSIONS={conversions}",
                *(["-DNDEBUG"] if "NDEBUG" in self._defines else []),
                *(f"-I{each}" for each in self._folders),
                *("-include", str(self._prelude), "-include", str(macros)),
                # A missing header is then no error, but is listed with the others.
                *("-MG", "-MT", "x", "-dependency-file", str(listing)),
                *("-ivfsoverlay", _overlay(stand_ins, Path(scratch))),
            ]
            try:
                outcome = clang.preprocess(main, flags)
            except clang.ClangGaveUpError as reason:
                raise KernelError("compile", f"the file {reason}", self.start) from None
            listed = os.fsdecode(listing.read_bytes()) if listing.exists() else ""
        names = [re.sub(r"\\([ #])", r"\1", each) for each in re.findall(r"(?:\\ |\S)+", listed)]
        names = [each for each in names[1:] if each != "\\"]
        self.absent_headers = [each for each in names if not os.path.isabs(each)]
        self._included = list(map(os.path.normpath, filter(os.path.isabs, names)))
        # A header that a macro names is found only now.
        for file in self._included:
            if file not in self._texts and not _is_in_prelude(file) and _is_header(file):
                self._read(file, self._header(file))
            if file in self._unreadable:
                raise self._unreadable[file]
        return outcome if self._stand_ins.keys() <= stand_ins.keys() else self._preprocess(ending)

    def _remarks(self, outcome: clang.ClangResult, severity: str) -> list[Remark]:
        return [
            Remark(each.message, self.line(os.path.normpath(each.file), each.line))
            for each in outcome.diagnostics
            if each.severity == severity and not _is_in_prelude(each.file)
        ]

    def _renumbered(self, text: str) -> str:
        """A number needs no quoting in any of the places where Clang prints a file's name."""
        numbers: dict[str, int] = {}

        def marker(found: re.Match[str]) -> str:
            return f'# {found[1]} "{numbers.setdefault(found[2], len(numbers))}"\n'

        text = _MARKER.sub(marker, text)
        for quoted in numbers:
            name = quoted.encode("latin-1").decode("unicode_escape").encode("latin-1")
            self.files.append(os.path.normpath(os.fsdecode(name)))
        return text

    def line(self, file: str, number: int) -> Position:
        if file not in self._lines:
            self._lines[file] = self._texts.get(file, "").split("\n")
        lines = self._lines[file]
        if file not in self._texts:  # a macro that the user has given, or a `#line`
            return Position(file, number, "") if os.path.splitext(file)[1] else self.start
        number = max(1, min(number, len(lines)))  # a probe stands past the end
        return Position(file, number, lines[number - 1].rstrip())

    def position(self, file: str, line: int) -> Position:
        """`file` is as the markers name it. The prelude's code counts at the line that calls it."""
        name = self.files[int(file)] if file.isdecimal() else self.start.file
        return AT_THE_CALL if _is_in_prelude(name) else self.line(name, line)

    def position_at(self, offset: int) -> Position:
        start, line, file = self._markers[bisect_right(self._markers, (offset + 1,)) - 1]
        return self.position(file, line + self.text.count("\n", start, offset))

    def prelude_part(self, file: str) -> str:
        """The name of the prelude's header that the markers call `file`, if it is one."""
        name = self.files[int(file)] if file.isdecimal() else ""
        return os.path.basename(name) if _is_in_prelude(name) else ""

    def expanded(self, code: str) -> str:
        """What the macros make of some code at the file's end."""
        texts = "\n".join(self._texts.values())
        macros = {*re.findall(r"#[ \t]*define[ \t]+(\w+)", texts), *self._defines}
        if macros.isdisjoint(re.findall(r"\w+", code)) and not re.search(r"\b__|[A-Z]_[A-Z]", code):
            return code
        return self._preprocess(f"__hs_expanded {code}").text.rpartition("__hs_expanded")[2].strip()

    @property
    def own_texts(self) -> dict[str, str]:
        """Of the user's files that it is made of, by their paths."""
        files = self.start.file, *self._included
        return {each: self._texts[each] for each in files if each in self._texts}

    @property
    def _included_texts(self) -> list[str]:
        return [self._texts[each] for each in self._included if each in self._texts]

    @cached_property
    def known_words(self) -> set[str]:
        """What an unknown name may be a misspelling of: the file's words, and the C API's."""
        words = re.findall(r"[A-Za-z_]\w+", self._texts[self.start.file])
        own = {each for each in words if not each.startswith("asc_")}
        return own | set(re.findall(r"\basc_\w+", self.text[: self.prelude_end]))

    @property
    def missing_includes(self) -> Iterator[Remark]:
        """The lines that include a header which was not found, and may have mattered."""
        missing = {name for name in self.absent_headers if not _PROVIDED.fullmatch(name)}
        for file, text in self._texts.items() if missing else ():
            for found in _INCLUDE.finditer(text):
                if found[1] in missing:
                    where = self.line(file, text.count("\n", 0, found.end()) + 1)
                    yield Remark(f"`{found[1]}` was not found", where)

    @property
    def missing_headers(self) -> list[str]:
        """A note on those that may have mattered."""
        names = [name for name in self.absent_headers if not _PROVIDED.fullmatch(name)]
        return [f"these headers were not found: {', '.join(names)}"] if names else []


def _on_one_line(raw_string: re.Match[str]) -> str:
    """The preprocessor numbers the lines after a raw string as if it took only one."""
    prefix, _, text = raw_string.groups()
    if "\n" not in text:
        return raw_string[0]
    escaped = re.sub(r'[\\"]', r"\\\g<0>", text).replace("\n", r"\n")
    return f'{prefix}"{escaped}"'


def _is_in_prelude(file: str) -> bool:
    return os.path.normpath(file).startswith(str(PRELUDE))


def _is_header(file: str) -> bool:
    return os.path.exists(file) and not os.path.isdir(file)


def _overlay(stand_ins: Mapping[str, str], scratch: Path) -> str:
    """Writes texts for Clang to read in place of some files, and the file that tells it so."""
    entries = []
    for number, (file, text) in enumerate(stand_ins.items()):
        (copy := scratch / f"{number}.h").write_bytes(text.encode())
        entries.append({"type": "file", "name": file, "external-contents": str(copy)})
    overlay = {"version": 0, "use-external-names": False, "roots": entries}
    (scratch / "overlay").write_bytes(os.fsencode(json.dumps(overlay, ensure_ascii=False)))
    return str(scratch / "overlay")


def _with_tiling_tests(text: str, files: Iterable[str], expanded: Callable[[str], str]) -> str:
    """Settles which struct GET_TILING_DATA reads, where the preprocessor alone cannot.

    `text` is preprocessed from the texts `files`, and `expanded` applies their macros.
    REGISTER_TILING_FOR_TILINGKEY has its test in a string, where no macro has been expanded.
    """
    if _REGISTERED not in text:  # every struct is named where it is read, so no test matters
        return _QUOTED_TEST.sub(lambda found: "false" + "\n" * found[0].count("\n"), text)
    selected = {name.split("::")[-1].strip() for each in files for name in _SELECTED.findall(each)}
    if selected - set(_DEFAULT.findall(text)):
        text = text.replace(_REGISTERED, "typename __hs_selected_tiling<>::type")
    tests = [
        " ".join(test.replace('"', "").replace("TILING_KEY_VAR", f"({key})").split())
        for key, test in _QUOTED_TEST.findall(text)
    ]
    plain = iter(expanded(f" {_BETWEEN} ".join(tests)).split(_BETWEEN) if tests else ())
    return _QUOTED_TEST.sub(lambda found: next(plain) + "\n" * found[0].count("\n"), text)
