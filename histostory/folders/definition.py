"""An operator's definition, as its host code reports it."""

from enum import IntEnum
from typing import Any, NamedTuple

from histostory.errors import Position

# What the host code has reported: for each subject, its messages as lists of words.
Messages = dict[str, list[list[str]]]
_READERS: dict[str, Any] = {
    "Int": int,
    "Float": float,
    "Bool": lambda word: word == "1",
    "String": str,
}


class Option(IntEnum):
    """Whether a tensor must be given. The numbers are those of include/definition.h."""

    IGNORE = 0
    OPTIONAL = 1
    REQUIRED = 2
    DYNAMIC = 3  # a list of tensors
    VIRTUAL = 4


class Parameter(NamedTuple):
    name: str
    option: Option
    initial: float | None  # what the framework may fill an output with
    shape_is_computed: bool
    types: list[str]  # such as DT_FLOAT, one for each combination that the operator takes

    @classmethod
    def read(cls, words: list[str]) -> "Parameter":
        name, option, initial, is_computed, *types = words
        return cls(
            name,
            Option(int(option)),
            float(initial) if initial else None,
            is_computed == "1",
            types,
        )


class Attribute(NamedTuple):
    name: str
    kind: str  # such as Int or ListFloat
    default: Any

    @classmethod
    def read(cls, words: list[str]) -> "Attribute":
        name, kind, has_default, *usual = words
        values = [_READERS[kind.removeprefix("List")](each) for each in usual]
        if has_default != "1":
            return cls(name, kind or "Int", None)
        return cls(name, kind, values if kind.startswith("List") else values[0])


class Definition(NamedTuple):
    name: str
    has_tiling: bool
    tiling_where: Position | None
    inputs: list[Parameter]
    outputs: list[Parameter]
    attributes: list[Attribute]
    settings: dict[str, str]
    # The tiling structs that only the host declares, inner ones first, as the kernel has them.
    structs: dict[str, str]
    registered: dict[str, str]  # the name of the struct for `Operator`, or for `Operator_KEY`

    @classmethod
    def read(cls, messages: Messages) -> "Definition":
        name, has_tiling, file, line = messages["operator"][0]
        return cls(
            name,
            has_tiling == "1",
            Position.at(file, int(line)) if file else None,
            list(map(Parameter.read, messages["input"])),
            list(map(Parameter.read, messages["output"])),
            list(map(Attribute.read, messages["attribute"])),
            {words[0]: words[1] for words in messages["setting"]},
            {struct: _declaration(struct, fields) for struct, *fields in messages["struct"]},
            {words[0]: words[1] for words in messages["registered"]},
        )


def _declaration(struct: str, words: list[str]) -> str:
    fields = zip(words[::3], words[1::3], words[2::3])
    members = (
        f"{kind} {name};" if count == "0" else f"{kind} {name}[{count}];"
        for kind, name, count in fields
    )
    return f"struct alignas(8) {struct} {{ {' '.join(members)} }};"
