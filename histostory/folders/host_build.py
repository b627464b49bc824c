"""Builds an operator's definition and tiling into one program, whose main is include/driver.h."""

import hashlib
import os
import re
from contextlib import ExitStack
from pathlib import Path
from weakref import finalize

from histostory.errors import InputError
from histostory.files import read_text
from histostory.folders.includes import FORWARDING, Includes, scratch_path
from histostory.folders.layout import Layout
from histostory.host.building import BuildError, linked_executable

_INCLUDE = Path(__file__).with_name("include")
# The toolkit's headers. include/framework.h stands in for them all, so each is left empty.
_TOOLKIT = re.compile(
    r"(\.\./)*(register|exe_graph|graph|platform|tiling|kernel_tiling|ascendc|base|runtime|external|"
    r"basic_api|adv_api|simt_api|toolchain|experiment|metadef|nlohmann)/.*|"
    r"(securec|slog|dlog_pub|kernel_\w+|platform_\w+|tiling_api)\.h"
)
_LOGGING = re.compile(r"(op_common/)?log/log\.h")  # opbase's, which needs more of the toolkit
# Logging macros such as OP_LOGE_FOR_INVALID_VALUE. There are many, so we define those in use.
_DETAILED_ERROR = re.compile(r"\bOP_LOGE_(?:FOR|WITH)_\w+")
# The high-level library's tiling functions that we lack. A case that calls one is refused.
_SCRATCH_SIZE = re.compile(
    r"(?<![\w.>])Get(?!Sort|ReduceSum|FmodTmp)\w+(?:TmpSize|TmpBufferFactorSize)\b"
)
_OPBASE = re.compile(r"(op_common|atvoss|util|op_host)/.*")


class HostBuild:
    """`program` is the executable, which exists for as long as this object does."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._includes = Includes(self._find_header)
        self.definition_file = layout.one_file("op_host/*_def.cpp", "definition")
        self.program = self._build()

    def _find_header(self, name: str, includer: Path) -> Path | None:
        return None if _LOGGING.fullmatch(name) else self._layout.host_header(name, includer)

    def _sources(self) -> list[Path]:
        """Returns the operator's source files, and those that define what their headers declare."""
        layout = self._layout
        includes = self._includes
        sources = [self.definition_file, *layout.tiling_files(layout.path)]
        sources += self._registering_files()
        while True:
            headers = [each for each in includes.reached_from(sources) if each.suffix != ".cpp"]
            bodies = [body for each in headers for body in layout.bodies_of(each)]
            new = [each for each in dict.fromkeys(bodies) if each not in sources]
            if not new:
                break
            sources += new
        # A source file that another includes must not be compiled a second time.
        included = {each for source in sources for each in includes.reached_from([source])[1:]}
        return [each for each in sources if each not in included]

    def _registering_files(self) -> list[Path]:
        """Returns the dependencies' files that register a tiling for this operator.

        No header leads to such a file, so `_sources` would miss it.
        """
        layout = self._layout
        names = re.findall(r"\bOP_ADD\(\s*(\w+)", read_text(self.definition_file, "gb18030"))
        calls = [re.compile(rf'^REGISTER\w+\(\s*"?{name}\b', re.M) for name in names]
        files = (file for each in layout.dependencies for file in layout.tiling_files(each))
        return [e for e in files if any(call.search(read_text(e, "gb18030")) for call in calls)]

    def _wrapper(self, source: Path) -> bytes:
        """Returns a translation unit that defines the macros which `source` needs, and includes it.

        It starts with a hash of every included file, so a change to any of them rebuilds it.
        """
        digest = hashlib.sha256()
        macros = set[str]()
        lacking = set[str]()
        for each in self._includes.reached_from([source]):
            content = each.read_bytes()
            if content.startswith((b"\xff\xfe", b"\xfe\xff")):
                raise InputError(f"{each} is UTF-16, which a C++ compiler cannot read: use UTF-8")
            digest.update(os.fsencode(each) + content)
            code = self._includes.texts[each]
            macros.update(_DETAILED_ERROR.findall(code))
            lacking.update(name for name in _SCRATCH_SIZE.findall(code) if f"C::{name}" in code)
        lines = [f"// {digest.hexdigest()}", *(f"HS_LACKING({each})" for each in sorted(lacking))]
        for name in sorted(macros):
            subject = name.split("_", 3)[3].removesuffix("_WITH_REASON").replace("_", " ").lower()
            lines.append(f'#define {name}(...) HS_LOG_PARTS("{subject}", __VA_ARGS__)')
        return os.fsencode("\n".join([*lines, f'#include "{source}"\n']))

    def _build(self) -> Path:
        units = [*map(self._wrapper, self._sources()), b'#include "driver.h"\n']
        headers = self._includes.forwarding_headers()
        for name in self._includes.missing:
            place = scratch_path(name)
            if place and (_TOOLKIT.fullmatch(name) or _LOGGING.fullmatch(name)):
                headers[place] = b""
        stack = ExitStack()
        finalize(self, stack.close)
        try:
            return stack.enter_context(
                linked_executable(units, _INCLUDE / "framework.h", headers, FORWARDING)
            )
        except BuildError as error:
            raise self._build_failure(error) from None

    def _build_failure(self, error: BuildError) -> InputError:
        lines = [f"the host code of {self._layout.name} does not build: {error.message}"]
        if error.where:
            lines.append(str(error.where))
        lacking = [name for name in self._includes.missing if name in error.message]
        if any(map(_OPBASE.fullmatch, lacking)) and not self._layout.given:
            lines.append("Remedy: name a checkout of opbase with -I")
        elif re.search("not (been )?declared|no (member|type)|not a member|not name", lines[0]):
            lines.append("If that name is the toolkit's, our stand-in for its headers lacks it.")
        return InputError("\n  ".join(lines))
