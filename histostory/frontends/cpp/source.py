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
# These find the tiling structs that a file registers or selects. See prelude/build.h.
_QUOTED_TEST = re.compile(r'__hs_unquote\(([^,]*), *((?:"[^"]*"\s*)+)\)')
_REGISTERED = "decltype(__hs_tiling(0, 0))"
_SELECTED = re.compile(r"^(?![ \t]*//).*\bASCENDC_TPL_TILING_STRUCT_SEL\s*\(([\w:\s]+)\)", re.M)
_DEFAULT = re.compile(r"(\w+)\s+__hs_tiling\(__hs_when<true,")
_TEST_SEPARATOR = "__hs_next_test"


class Remark(NamedTuple):
    """A message about a line of the source."""

    message: str
    where: Position


class PreprocessedFile:
    """`text` holds the prelude up to the offset `prelude_end`, and then the user's code.

    Its line markers name each file by its index in `files`.
    """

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
        self._add_with_headers(self.start.file, read_text(path, "gb18030"))
        outcome = self._preprocess("")
        self.errors = self._remarks(outcome, "error")
        self.unset_macros = self._remarks(outcome, "warning")  # those that an `#if` took as 0
        self.files: list[str] = []
        text = _RAW_STRING.sub(_flatten_raw_string, outcome.text)
        text = _expand_tiling_tests(text, self._included_texts, self.expand_macros)
        self.text = self._number_files(text)
        self._markers = [
            (each.end(), int(each[1]), each[2]) for each in _MARKER.finditer(self.text)
        ]
        built_in = f'"{self.files.index("<built-in>")}"\n'
        self.prelude_end = self.text.rindex(built_in) + len(built_in)

    def _add_with_headers(self, file: str, text: str) -> None:
        """Records a file's text, and that of every header which it may include."""
        self._texts[file] = text
        pending = [file]
        while pending:
            file = pending.pop()
            text = self._texts[file]
            if file not in self._stand_ins and text.encode() != Path(file).read_bytes():
                self._stand_ins[file] = text
            folders = os.path.dirname(file), *self._folders
            for name in set(_INCLUDE.findall(text)):
                candidates = (os.path.join(each, name) for each in folders)
                header = next(map(os.path.normpath, filter(_is_header, candidates)), None)
                if header and header not in self._texts:
                    self._texts[header] = self._read_header(header)
                    pending.append(header)

    def _read_header(self, file: str) -> str:
        """An unreadable header, such as a pipe, is an error only if it is really included."""
        try:
            # What is not UTF-8 is most likely from a Chinese Windows.
            return read_text(Path(file), "gb18030")
        except InputError as error:
            self._stand_ins[file] = ""
            self._unreadable[file] = error
            return ""

    def _preprocess(self, ending: str) -> clang.ClangResult:
        """Runs the preprocessor, with the code `ending` appended to the main file."""
        main = self.start.file
        stand_ins = dict(self._stand_ins)
        if ending:
            stand_ins[main] = f"{self._texts[main]}\n\n{ending}\n"
        with tempfile.TemporaryDirectory() as scratch:
            listing = Path(scratch, "headers")
            macros = Path(scratch, "macros")
            # The user's macros come after the prelude, which has a `T` and an `N` of its own.
            lines = (
                f"#undef {name.partition('(')[0]}\n#define {name} {value}\n"
                for name, value in self._defines.items()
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
                *("-ivfsoverlay", _write_overlay(stand_ins, Path(scratch))),
            ]
            try:
                outcome = clang.preprocess(main, flags)
            except clang.ClangGaveUpError as reason:
                raise KernelError("compile", f"the file {reason}", self.start) from None
            listed = os.fsdecode(listing.read_bytes()) if listing.exists() else ""
        names = _prerequisites(listed)
        self.absent_headers = [each for each in names if not os.path.isabs(each)]
        self._included = list(map(os.path.normpath, filter(os.path.isabs, names)))
        # A header that a macro names is found only now.
        for file in self._included:
            if file not in self._texts and not _is_in_prelude(file) and _is_header(file):
                self._add_with_headers(file, self._read_header(file))
            if file in self._unreadable:
                raise self._unreadable[file]
        has_new_stand_ins = bool(self._stand_ins.keys() - stand_ins.keys())
        return self._preprocess(ending) if has_new_stand_ins else outcome

    def _remarks(self, outcome: clang.ClangResult, severity: str) -> list[Remark]:
        return [
            Remark(each.message, self.line(os.path.normpath(each.file), each.line))
            for each in outcome.diagnostics
            if each.severity == severity and not _is_in_prelude(each.file)
        ]

    def _number_files(self, text: str) -> str:
        """Replaces the file names in the line markers by numbers, which Clang never escapes."""
        numbers: dict[str, int] = {}

        def marker(match: re.Match[str]) -> str:
            number = numbers.setdefault(match[2], len(numbers))
            return f'# {match[1]} "{number}"\n'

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
        number = max(1, min(number, len(lines)))  # code that we append stands past the end
        return Position(file, number, lines[number - 1].rstrip())

    def position(self, file: str, line: int) -> Position:
        """`file` is a marker's number. The prelude's code is reported at the line that calls it."""
        name = self.files[int(file)] if file.isdecimal() else self.start.file
        return AT_THE_CALL if _is_in_prelude(name) else self.line(name, line)

    def position_at(self, offset: int) -> Position:
        start, line, file = self._markers[bisect_right(self._markers, (offset + 1,)) - 1]
        return self.position(file, line + self.text.count("\n", start, offset))

    def prelude_header(self, file: str) -> str:
        """Returns the name of the prelude's header with this number, or "" for any other file."""
        name = self.files[int(file)] if file.isdecimal() else ""
        return os.path.basename(name) if _is_in_prelude(name) else ""

    def expand_macros(self, code: str) -> str:
        """Returns the code as the preprocessor would expand it at the file's end."""
        texts = "\n".join(self._texts.values())
        macros = {*re.findall(r"#[ \t]*define[ \t]+(\w+)", texts), *self._defines}
        may_use_prelude_macro = re.search(r"\b__|[A-Z]_[A-Z]", code)
        if macros.isdisjoint(re.findall(r"\w+", code)) and not may_use_prelude_macro:
            return code
        return self._preprocess(f"__hs_expanded {code}").text.rpartition("__hs_expanded")[2].strip()

    @property
    def user_file_texts(self) -> dict[str, str]:
        """The texts of the main file and of the user's headers that it includes, by path."""
        files = self.start.file, *self._included
        return {each: self._texts[each] for each in files if each in self._texts}

    @property
    def _included_texts(self) -> list[str]:
        return [self._texts[each] for each in self._included if each in self._texts]

    @cached_property
    def known_words(self) -> set[str]:
        """What an unknown name may be a misspelling of: the file's words, and the C API's."""
        words = re.findall(r"[A-Za-z_]\w+", self._texts[self.start.file])
        user_words = {each for each in words if not each.startswith("asc_")}
        return user_words | set(re.findall(r"\basc_\w+", self.text[: self.prelude_end]))

    @property
    def _missing_names(self) -> list[str]:
        """The headers that were not found, except those that the prelude stands in for."""
        return [name for name in self.absent_headers if not _PROVIDED.fullmatch(name)]

    @property
    def missing_includes(self) -> Iterator[Remark]:
        """The lines that include a missing header."""
        missing = self._missing_names
        if not missing:
            return
        for file, text in self._texts.items():
            for match in _INCLUDE.finditer(text):
                if match[1] in missing:
                    where = self.line(file, text.count("\n", 0, match.end()) + 1)
                    yield Remark(f"`{match[1]}` was not found", where)

    @property
    def missing_header_notes(self) -> list[str]:
        """One note that lists the missing headers, or none."""
        names = self._missing_names
        return [f"these headers were not found: {', '.join(names)}"] if names else []


def _prerequisites(rule: str) -> list[str]:
    """Returns the files of a Makefile rule, such as Clang writes to its dependency file."""
    words = [re.sub(r"\\([ #])", r"\1", each) for each in re.findall(r"(?:\\ |\S)+", rule)]
    return [each for each in words[1:] if each != "\\"]


def _flatten_raw_string(raw_string: re.Match[str]) -> str:
    """Puts a raw string on one line, since the preprocessor's line markers assume that it is."""
    prefix, _, text = raw_string.groups()
    if "\n" not in text:
        return raw_string[0]
    escaped = re.sub(r'[\\"]', r"\\\g<0>", text).replace("\n", r"\n")
    return f'{prefix}"{escaped}"'


def _is_in_prelude(file: str) -> bool:
    return os.path.normpath(file).startswith(str(PRELUDE))


def _is_header(file: str) -> bool:
    return os.path.exists(file) and not os.path.isdir(file)


def _write_overlay(stand_ins: Mapping[str, str], scratch: Path) -> str:
    """Writes a VFS overlay, by which Clang reads these texts in place of their files."""
    entries = []
    for number, (file, text) in enumerate(stand_ins.items()):
        copy = scratch / f"{number}.h"
        copy.write_bytes(text.encode())
        entries.append({"type": "file", "name": file, "external-contents": str(copy)})
    overlay = {"version": 0, "use-external-names": False, "roots": entries}
    (scratch / "overlay").write_bytes(os.fsencode(json.dumps(overlay, ensure_ascii=False)))
    return str(scratch / "overlay")


def _expand_tiling_tests(text: str, files: Iterable[str], expand: Callable[[str], str]) -> str:
    """Turns the tests that choose the struct of GET_TILING_DATA from strings into C++.

    REGISTER_TILING_FOR_TILINGKEY takes its test as a string, in which no macro has been expanded.
    `text` is preprocessed from the texts `files`, and `expand` applies their macros.
    """
    if _REGISTERED not in text:  # every struct is named where it is read, so no test matters
        return _QUOTED_TEST.sub(lambda match: "false" + "\n" * match[0].count("\n"), text)
    selected = {name.split("::")[-1].strip() for each in files for name in _SELECTED.findall(each)}
    if selected - set(_DEFAULT.findall(text)):
        text = text.replace(_REGISTERED, "typename __hs_selected_tiling<>::type")
    tests = [
        " ".join(test.replace('"', "").replace("TILING_KEY_VAR", f"({key})").split())
        for key, test in _QUOTED_TEST.findall(text)
    ]
    if not tests:
        return text
    # One run of the preprocessor expands all of them.
    expanded = iter(expand(f" {_TEST_SEPARATOR} ".join(tests)).split(_TEST_SEPARATOR))
    return _QUOTED_TEST.sub(lambda match: next(expanded) + "\n" * match[0].count("\n"), text)
