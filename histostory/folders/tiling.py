"""Runs an operator's host code, to read its definition and to tile each case.

include/driver.h is the other side of what is written and read here.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from histostory.chips.chip import Chip
from histostory.errors import InputError, KernelError, Position, plural
from histostory.folders.cases import Tensors, TensorSpec
from histostory.folders.definition import Attribute, Definition, Messages
from histostory.folders.host_build import HostBuild
from histostory.folders.layout import Layout
from histostory.host.platform import Platform
from histostory.host.process import BadPointerError, HostProcess
from histostory.ir.types import Array

_ATTRIBUTE_TYPES = {"Int": "<i8", "Float": "<f4", "Bool": "?"}
_SYSTEM_WORKSPACE = 16 << 20
# L0A, L0B, L0C, L1 and GM, by CoreMemType. Shared tiling code asks for them, whatever the kernel.
_CUBE_MEMORIES = {0: 64 << 10, 1: 64 << 10, 2: 256 << 10, 3: 512 << 10, 6: 64 << 30}


class KeyField(NamedTuple):
    """The bits of a templated tiling key that hold one template argument."""

    kind: str
    bits: int
    values: list[int]  # if there are any, the field holds an index into them


class Tiling(NamedTuple):
    """What the tiling function has decided for one case."""

    key: int
    blocks: int
    dynamic_ub: int
    workspace: int  # in bytes, without the part that the system reserves
    needs_atomic: bool  # whether outputs with an InitValue are filled first
    data: bytes
    fields: list[KeyField]  # empty unless the key is templated


class HostCode:
    def __init__(self, layout: Layout, chip: Chip, timeout: float) -> None:
        self._platform = Platform(chip)
        self._timeout = timeout
        self._build = HostBuild(layout)
        messages, failure = self._run([], [])
        if failure or not messages["operator"]:
            reason = failure or "has no OP_ADD"
            raise InputError(
                f"the definition of {layout.name} {reason}\n  {self._build.definition_file}"
            )
        self.definition = Definition.read(messages)
        if not self.definition.has_tiling:
            name = self.definition.name
            reason = f"no op_host/*tiling*.cpp has IMPL_OP_OPTILING({name}).Tiling(...)"
            raise InputError(f"{layout.name} has no tiling function: {reason}")

    def _run(self, words: Sequence[str], inputs: Sequence[Array]) -> tuple[Messages, str | None]:
        """Runs the program with these arguments. Returns its messages, and how it failed if so."""
        messages: Messages = defaultdict(list)
        sys.stdout.flush()
        with HostProcess.started([str(self._build.program), *words], {}) as process:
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
                        messages["data"].append([process.read(first, second).hex()])
                    elif call.name not in ("crashed", "values"):
                        text = process.read(first, second).decode("utf-8", "replace")
                        messages[call.name].append(text.split("\0")[:-1])
                    process.answer(answer)
            except TimeoutError:
                return messages, f"has not ended after {self._timeout:g} s"
            except BadPointerError:
                return messages, "has crashed"
            return messages, process.exit_failure

    def tile(
        self, inputs: Tensors, outputs: Tensors, values: Sequence[Array], given: dict[str, Any]
    ) -> Tiling:
        """Runs the tiling function. `values` has all input tensors, and `given` the attributes."""
        where = self.definition.tiling_where
        words = [*_encode_tensors(inputs), *_encode_tensors(outputs)]
        for each in self.definition.attributes:
            value = given.get(each.name)
            try:
                words += _encode_attribute(each, each.default if value is None else value)
            except (TypeError, ValueError, OverflowError):
                summary = f"the attribute `{each.name}` is defined as {each.kind}, and is {value!r}"
                raise KernelError("launch", summary, where) from None
        messages, failure = self._run(words, values)
        for (name,) in messages["lacking"]:
            summary = f"`{name}` is not supported: it belongs to the high-level library"
            raise KernelError("compile", summary, where)
        for (name,) in messages["unknown"]:
            raise KernelError("compile", f"the format `{name}` is not supported", where)
        if failure or not messages["launch"]:
            logged = [(text, Position.at(file, int(line))) for file, line, text in messages["log"]]
            where = next((each for _, each in logged if each.file), where)
            notes = [f"it logs: {text}" for text, _ in logged[:5]]
            for (number,) in messages["no_attribute"][:1]:
                count = plural(len(self.definition.attributes), "attribute")
                notes.append(f"it asks for attribute {number}, and the definition has {count}")
            summary = f"the tiling function {failure or 'refuses this case'}"
            raise KernelError("launch", summary, where, notes)
        key, blocks, dynamic_ub, workspace, needs_atomic = map(int, messages["launch"][0])
        if workspace >= _SYSTEM_WORKSPACE:
            workspace -= _SYSTEM_WORKSPACE
        fields = [KeyField(kind, int(n), [*map(int, rest)]) for kind, n, *rest in messages["field"]]
        data = bytes.fromhex(messages["data"][0][0])
        return Tiling(key, blocks, dynamic_ub, workspace, bool(needs_atomic), data, fields)


def _encode_tensors(parameters: Tensors) -> list[str]:
    words = [str(len(parameters))]
    for tensors in parameters:
        words += [str(len(tensors)), *(word for each in tensors for word in _encode_tensor(each))]
    return words


def _encode_tensor(tensor: TensorSpec) -> list[str]:
    shapes = [len(tensor.original_shape), *tensor.original_shape, len(tensor.shape), *tensor.shape]
    return [tensor.element.constant, tensor.original_format, tensor.format, *map(str, shapes)]


def _encode_attribute(attribute: Attribute, value: Any) -> list[str]:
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
