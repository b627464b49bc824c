"""Builds an operator's host code, and runs it: for its definition, and to tile each case.

include/driver.h is the other side of what is written and read here.
"""

import hashlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from weakref import finalize

import numpy as np

from histostory.chips.chip import Chip
from histostory.errors import InputError, KernelError, Position
from histostory.files import read_text
from histostory.folders.cases import Tensors, TensorSpec
from histostory.folders.definition import Attribute, Definition, Said
from histostory.folders.includes import FORWARDING, Includes, scratch_path
from histostory.folders.layout import Layout
from histostory.host.building import BuildError, linked_executable
from histostory.host.platform import Platform
from histostory.host.process import BadPointerError, HostProcess
from histostory.ir.types import Array

_INCLUDE = Path(__file__).with_name("include")
# The toolkit's headers. include/framework.h stands in for them all, so each is left empty.
_TOOLKIT = re.compile(
    r"(\.\./)*(register|exe_graph|graph|platform|tiling|kernel_tiling|ascendc|base|runtime|external|"
    r"basic_api|adv_api|simt_api|toolchain|experiment|metadef|nlohmann)/.*|"
    r"(securec|slog|dlog_pub|kernel_\w+|platform_\w+|tiling_api)\.h"
)
_LOGGING = re.compile(r"(op_common/)?log/log\.h")  # opbase's, which needs more of the toolkit
_DETAILED_ERROR = re.compile(r"\bOP_LOGE_(?:FOR|WITH)_\w+")
_SCRATCH_SIZE = re.compile(
    r"(?<![\w.>])Get(?!Sort|ReduceSum|FmodTmp)\w+(?:TmpSize|TmpBufferFactorSize)\b"
)
_OPBASE = re.compile(r"(op_common|atvoss|util|op_host)/.*")
_ATTRIBUTE_TYPES = {"Int": "<i8", "Float": "<f4", "Bool": "?"}
_SYSTEM_WORKSPACE = 16 << 20
# L0A, L0B, L0C, L1 and GM, by CoreMemType. Shared tiling code asks for them, whatever the kernel.
_CUBE_MEMORIES = {0: 64 << 10, 1: 64 << 10, 2: 256 << 10, 3: 512 << 10, 6: 64 << 30}


class KeyField(NamedTuple):
    kind: str
    bits: int
    values: list[int]  # if the field holds a position among these


class Tiling(NamedTuple):
    key: int
    blocks: int
    dynamic_ub: int
    workspace: int  # bytes that are the kernel's own
    needs_atomic: bool
    data: bytes
    fields: list[KeyField]  # of a templated key


class HostCode:
    def __init__(self, layout: Layout, chip: Chip, timeout: float) -> None:
        self._layout = layout
        self._platform = Platform(chip)
        self._timeout = timeout
        self._includes = Includes(self._header)
        self._definition_file = layout.one_file("op_host/*_def.cpp", "definition")
        self._program = self._build()
        said, failure = self._run([], [])
        if failure or not said["operator"]:
            reason = failure or "has no OP_ADD"
            raise InputError(f"the definition of {layout.name} {reason}\n  {self._definition_file}")
        self.definition = Definition.read(said)
        if not self.definition.has_tiling:
            name = self.definition.name
            reason = f"no op_host/*tiling*.cpp has IMPL_OP_OPTILING({name}).Tiling(...)"
            raise InputError(f"{layout.name} has no tiling function: {reason}")

    def _header(self, name: str, includer: Path) -> Path | None:
        return None if _LOGGING.fullmatch(name) else self._layout.host_header(name, includer)

    def _sources(self) -> list[Path]:
        """Its own, and those that define what their headers declare."""
        layout = self._layout
        includes = self._includes
        sources = [self._definition_file, *layout.tiling_files(layout.path), *self._registering()]
        while True:
            headers = [each for each in includes.reached_from(sources) if each.suffix != ".cpp"]
            bodies = [body for each in headers for body in layout.bodies_of(each)]
            included = {e for source in sources for e in includes.reached_from([source])[1:]}
            if not (new := [each for each in dict.fromkeys(bodies) if each not in sources]):
                return [each for each in sources if each not in included]
            sources += new

    def _registering(self) -> list[Path]:
        """The files of its dependencies that register a tiling for it. No header leads to those."""
        layout = self._layout
        names = re.findall(r"\bOP_ADD\(\s*(\w+)", read_text(self._definition_file, "gb18030"))
        calls = [re.compile(rf'^REGISTER\w+\(\s*"?{name}\b', re.M) for name in names]
        files = (file for each in layout.dependencies for file in layout.tiling_files(each))
        return [e for e in files if any(call.search(read_text(e, "gb18030")) for call in calls)]

    def _unit(self, source: Path) -> bytes:
        """It has a hash of all that it includes, so that a change to any of that rebuilds it."""
        digest = hashlib.sha256()
        macros = set[str]()
        lacking = set[str]()
        for each in self._includes.reached_from([source]):
            content = each.read_bytes()
            if content.startswith((b"\xff\xfe", b"\xfe\xff")):
                raise InputError(f"{each} is UTF-16, which a C++ compiler cannot read: use UTF-8")
            digest.update(os.fsencode(each) + content)
            macros.update(_DETAILED_ERROR.findall(self._includes.texts[each]))
            code = self._includes.texts[each]
            lacking.update(name for name in _SCRATCH_SIZE.findall(code) if f"C::{name}" in code)
        lines = [f"// {digest.hexdigest()}", *(f"HS_LACKING({each})" for each in sorted(lacking))]
        for name in sorted(macros):
            subject = name.split("_", 3)[3].removesuffix("_WITH_REASON").replace("_", " ").lower()
            lines.append(f'#define {name}(...) HS_LOG_PARTS("{subject}", __VA_ARGS__)')
        return os.fsencode("\n".join([*lines, f'#include "{source}"\n']))

    def _build(self) -> Path:
        units = [*map(self._unit, self._sources()), b'#include "driver.h"\n']
        headers = self._includes.forwarding_headers()
        for name in self._includes.missing:
            if (_TOOLKIT.fullmatch(name) or _LOGGING.fullmatch(name)) and scratch_path(name):
                headers[scratch_path(name) or Path()] = b""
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
        lines += [str(error.where)] * bool(error.where)
        lacking = [name for name in self._includes.missing if name in error.message]
        if any(map(_OPBASE.fullmatch, lacking)) and not self._layout.given:
            lines.append("Remedy: name a checkout of opbase with -I")
        elif re.search("not (been )?declared|no (member|type)|not a member|not name", lines[0]):
            lines.append("If that name is the toolkit's, our stand-in for its headers lacks it.")
        return InputError("\n  ".join(lines))

    def _run(self, words: Sequence[str], inputs: Sequence[Array]) -> tuple[Said, str | None]:
        """What it has said, and how it has failed if it has."""
        said: Said = defaultdict(list)
        sys.stdout.flush()
        with HostProcess.started([str(self._program), *words], {}) as process:
            try:
                while call := process.next_call(self._timeout):
                    first, second, *_ = call.numbers
                    answer = 0
                    if call.name == "cores":
                        answer = self._platform.cores()
                    elif call.name == "memory_size":
                        answer = _CUBE_MEMORIES.get(first) or self._platform.memory_size(first)
                    elif call.name == "values" and first >= 0:
                        process.write(second, inputs[first].tobytes())
                    elif call.name == "data":
                        said["data"].append([process.read(first, second).hex()])
                    elif call.name not in ("crashed", "values"):
                        text = process.read(first, second).decode("utf-8", "replace")
                        said[call.name].append(text.split("\0")[:-1])
                    process.answer(answer)
            except TimeoutError:
                return said, f"has not ended after {self._timeout:g} s"
            except BadPointerError:
                return said, "has crashed"
            return said, process.exit_failure

    def tile(
        self, inputs: Tensors, outputs: Tensors, values: Sequence[Array], given: dict[str, Any]
    ) -> Tiling:
        """`values` are those of all input tensors, and `given` are the case's attributes."""
        where = self.definition.tiling_where
        words = [*_side(inputs), *_side(outputs)]
        for each in self.definition.attributes:
            value = given.get(each.name)
            try:
                words += _attribute(each, each.default if value is None else value)
            except (TypeError, ValueError, OverflowError):
                summary = f"the attribute `{each.name}` is defined as {each.kind}, and is {value!r}"
                raise KernelError("launch", summary, where) from None
        said, failure = self._run(words, values)
        for (name,) in said["lacking"]:
            summary = f"`{name}` is not supported: it belongs to the high-level library"
            raise KernelError("compile", summary, where)
        for (name,) in said["unknown"]:
            raise KernelError("compile", f"the format `{name}` is not supported", where)
        if failure or not said["launch"]:
            logged = [(text, Position.at(file, int(line))) for file, line, text in said["log"]]
            where = next((each for _, each in logged if each.file), where)
            notes = [f"it logs: {text}" for text, _ in logged[:5]]
            summary = f"the tiling function {failure or 'refuses this case'}"
            raise KernelError("launch", summary, where, notes)
        key, blocks, dynamic_ub, workspace, needs_atomic = map(int, said["launch"][0])
        own = workspace - _SYSTEM_WORKSPACE if workspace >= _SYSTEM_WORKSPACE else workspace
        fields = [KeyField(kind, int(n), [*map(int, rest)]) for kind, n, *rest in said["field"]]
        data = bytes.fromhex(said["data"][0][0])
        return Tiling(key, blocks, dynamic_ub, own, bool(needs_atomic), data, fields)


def _side(parameters: Tensors) -> list[str]:
    words = [str(len(parameters))]
    for tensors in parameters:
        words += [str(len(tensors)), *(word for each in tensors for word in _tensor(each))]
    return words


def _tensor(tensor: TensorSpec) -> list[str]:
    shapes = [len(tensor.original_shape), *tensor.original_shape, len(tensor.shape), *tensor.shape]
    return [tensor.element.constant, tensor.original_format, tensor.format, *map(str, shapes)]


def _attribute(attribute: Attribute, value: Any) -> list[str]:
    def vector(values: Any, kind: str) -> list[str]:
        array = np.array(values, _ATTRIBUTE_TYPES[kind])
        return [str(array.size), array.tobytes().hex()]

    kind = attribute.kind
    if value is None or kind == "ListString":
        return ["absent"]
    if kind == "String":
        return ["plain", "1", str(value).encode().hex()]
    if kind == "ListListInt":
        return ["lists", str(len(value)), *(word for row in value for word in vector(row, "Int"))]
    return [
        "list" if kind.startswith("List") else "plain",
        *vector(value, kind.removeprefix("List")),
    ]
