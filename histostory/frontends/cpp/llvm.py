"""Reads the LLVM IR that Clang prints at -O0: types, constants, globals and instructions.

A module is indexed when it is read, and each part is parsed only once something asks for it.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from histostory.ir import types
from histostory.ir.types import ArrayOf, Field, Kind, Record, Scalar, Type, round_up

_NAME = r'(?:"[^"]*"|[-\w.$]+)'
_WORD = re.compile(rf"[%@]{_NAME}|c?\"[^\"]*\"|[!#]?[-\w.+]+|<\{{|\}}>|\S")
_SCALARS = {
    "i1": types.BOOL,
    "i8": types.INT8,
    "i16": types.INT16,
    "i32": types.INT32,
    "i64": types.INT64,
    "half": types.FLOAT16,
    "bfloat": types.BFLOAT16,
    "float": types.FLOAT32,
    "double": types.FLOAT64,
    "ptr": types.POINTER,
}
_FLAGS = frozenset(
    "noundef nonnull zeroext signext noalias returned dead_on_unwind writable nsw nuw inbounds "
    "nusw exact disjoint nneg samesign volatile immarg dso_local internal private linkonce_odr "
    "weak_odr weak hidden available_externally external unnamed_addr "
    "fast contract reassoc arcp afn nnan ninf nsz".split()
)
_WITH_ARGUMENT = "byval", "sret", "dereferenceable", "dereferenceable_or_null", "dead_on_return"
CASTS = frozenset(
    "trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp ptrtoint inttoptr bitcast".split()
)
BINARY = frozenset(
    "add sub mul sdiv udiv srem urem shl lshr ashr and or xor fadd fsub fmul fdiv".split()
)
# The storage of some bit fields is no whole type. It is held in the next larger one.
ODD_WIDTHS = {
    Scalar(f"uint{64 if bits > 32 else 32}", Kind.UNSIGNED, 8 if bits > 32 else 4): bits
    for bits in (24, 40, 48, 56)
}
_SCALARS |= {f"i{bits}": kind for kind, bits in ODD_WIDTHS.items()}


NO_VIRTUAL = "virtual functions and virtual inheritance are not supported, as on Ascend"


class UnsupportedError(Exception):
    """Its arguments are the summary of a fault, and perhaps a remedy."""


class Term(NamedTuple):
    """An operand: a value's or a global's name, a constant's bytes, or a constant expression."""

    type: Type
    value: "str | bytes | LlvmInstruction"
    alignment: int = 1
    is_by_value: bool = False  # a pointer to a struct, of which the callee gets a copy


@dataclass(eq=False)
class LlvmInstruction:
    opcode: str
    name: str = ""  # of its result
    type: Type | None = None  # what it gives, or for `alloca` and `getelementptr` what is in memory
    terms: list[Term] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    labels: list[str] = field(default_factory=list)  # where it goes, or for `phi` comes from
    detail: str = ""  # a comparison's kind, a callee, a variable's metadata, or why it is unknown
    alignment: int = 1
    location: str = ""  # the metadata of its place in the source
    loop: str = ""  # the metadata of the loop that it repeats


class Signature(NamedTuple):
    result: Type | None
    parameters: list[Term]
    debug: str  # its metadata


class LlvmGlobal(NamedTuple):
    type: Type
    initializer: str | None  # None if another file defines it
    is_constant: bool
    debug: str


def unescape(word: str) -> bytes:
    """The bytes between a word's quotes."""
    quoted = word[word.index('"') + 1 : -1].encode("latin-1")
    return re.sub(
        rb"\\(\\|..)", lambda m: bytes.fromhex(m[1].decode()) if m[1][1:] else m[1], quoted
    )


class Module:
    def __init__(self, text: str) -> None:
        self._types = dict(re.findall(rf"^(%{_NAME}) = type (.*)", text, re.MULTILINE))
        self.globals: dict[str, str] = dict(re.findall(rf"^(@{_NAME}) = (.*)", text, re.MULTILINE))
        self.metadata: dict[str, str] = dict(re.findall(r"^(!\d+) = (.*)", text, re.MULTILINE))
        self.functions: dict[str, tuple[str, str]] = {}  # the head and the body of each
        for found in re.finditer(rf"^define ([^@\n]*(@{_NAME}).*)\n", text, re.MULTILINE):
            self.functions[found[2]] = found[1], text[found.end() : text.index("\n}", found.end())]
        self._named: dict[str, Type] = {}
        self._marks: dict[str, dict[str, str]] = {}
        table = self.globals.get("@llvm.global.annotations", "")
        entry = rf"\{{ ptr (@{_NAME}), ptr (@{_NAME}), ptr \S+ i32 \d+, ptr (\S+) \}}"
        for name, mark, arguments in re.findall(entry, table):
            self._marks.setdefault(name, {})[self.string(mark)] = arguments
        self.signature = cache(self._signature)

    def string(self, name: str) -> str:
        found = re.search(r'c"[^"]*"', self.globals[name])
        return unescape(found[0])[:-1].decode("utf-8", "replace") if found else ""

    def marks(self, name: str) -> dict[str, list[int]]:
        """The annotations of a function or a global, each with its arguments."""
        return {mark: self._integers(given) for mark, given in self._marks.get(name, {}).items()}

    def _integers(self, name: str) -> list[int]:
        """None is meant to be negative, but LLVM prints every integer with a sign."""
        text = self.globals.get(name, "")
        if "zeroinitializer" in text:
            return [0] * len(re.findall(r"\bi\d+\b", text))
        pairs = re.findall(r"\bi(\d+) (-?\d+)", text)
        return [int(number) % (1 << int(bits)) for bits, number in pairs]

    def named_type(self, name: str) -> Type:
        if name not in self._named:
            self._named[name] = Words(self, self._types[name]).type(name)
        return self._named[name]

    def variable(self, name: str) -> LlvmGlobal:
        head, kind, rest = re.split(r"\b(global|constant) ", self.globals[name], maxsplit=1)
        words = Words(self, rest)
        holds = words.type()
        debug = re.search(r", !dbg (!\d+)$", rest)
        initializer = None if "external " in head else rest
        return LlvmGlobal(holds, initializer, kind == "constant", debug[1] if debug else "")

    def _signature(self, name: str) -> Signature:
        head = self.functions[name][0]
        words = Words(self, head)
        debug = re.search(r"!dbg (!\d+) \{$", head)
        result = words.result_type()
        words.next()
        return Signature(result, words.arguments(), debug[1] if debug else "")

    def blocks(self, name: str) -> Iterator[tuple[str, list[LlvmInstruction]]]:
        """A function's basic blocks, in the order of the source."""
        body = re.sub(
            r"\[\n[^\]]*\]", lambda cases: cases[0].replace("\n", ""), self.functions[name][1]
        )
        for block in body.split("\n\n"):
            head, *lines = block.split("\n")
            yield f"%{head.partition(':')[0]}", [Words(self, each).instruction() for each in lines]


class Words:
    """A line, read from left to right."""

    def __init__(self, module: Module, line: str) -> None:
        self._module = module
        self._line = line
        self._words = [*_WORD.findall(line), ""]
        self._index = 0

    @property
    def ahead(self) -> str:
        word: str = self._words[self._index]
        return word

    def next(self) -> str:
        word = self.ahead
        self._index += bool(word)
        return word

    def take(self, word: str) -> bool:
        return self.ahead == word and bool(self.next())

    def _attributes(self) -> dict[str, int]:
        found = {}
        while (word := self.ahead) in _FLAGS or word in _WITH_ARGUMENT or word == "align":
            self.next()
            found[word] = int(self.next()) if word == "align" else 0
            if word in _WITH_ARGUMENT and self.take("("):
                self._index = self._words.index(")", self._index) + 1
        return found

    def result_type(self) -> Type | None:
        self._attributes()
        return None if self.take("void") else self.type()

    def type(self, name: str = "struct") -> Type:
        word = self.next()
        if word in _SCALARS:
            return _SCALARS[word]
        if word == "[":
            length = int(self.next())
            self.next()
            element = self.type()
            self.next()
            return ArrayOf(element, length)
        if word in ("{", "<{"):
            return self._struct(name, is_packed=word == "<{")
        if word[:1] == "%":
            return self._module.named_type(word)
        if word == "inrange":  # of a place in a table of virtual functions
            raise UnsupportedError(NO_VIRTUAL)
        what = "the compiler's own vector types" if word == "<" else f"the type `{word}`"
        raise UnsupportedError(f"{'`__int128`' if word == 'i128' else what} is not supported")

    def _struct(self, name: str, is_packed: bool) -> Record:
        fields: list[Field] = []
        size = 0
        alignment = 1
        while not self.take("}>" if is_packed else "}"):
            kind = self.type()
            if not is_packed:
                size = round_up(size, kind.alignment)
                alignment = max(alignment, kind.alignment)
            fields.append(Field(f"({size})", kind, size))
            size += kind.size
            self.take(",")
        # As in `%"class.n::Tile.3"`.
        name = re.sub(r'^%"?\w+\.(.*::)?|(\.base|\.\d+)*"?$', "", name)
        return Record(name, tuple(fields), round_up(size, alignment), alignment)

    def term(self, kind: Type | None = None) -> Term:
        """With its type in front, unless that is given. A comma after it is skipped."""
        kind = kind or self.type()
        attributes = self._attributes()
        value: str | bytes | LlvmInstruction
        if self.ahead[:1] in "%@" or self.ahead == "poison":
            value = self.next()
        elif self.take("{"):  # a pointer to a member function
            value = LlvmInstruction("pack", type=kind, terms=[self.term(), self.term()])
            self.take("}")
        elif self.ahead == "getelementptr" or self.ahead in CASTS or self.ahead in BINARY:
            value = LlvmInstruction(self.next(), flags=set(self._attributes()))
            self.take("(")
            self._operands(value)
            self.take(")")
        else:
            value = self._constant(kind)
        self.take(",")
        return Term(kind, value, attributes.get("align", 1), "byval" in attributes)

    def parts(self, kind: Type, offset: int = 0) -> Iterator[tuple[int, Term]]:
        """A global's initialiser, as terms at offsets."""
        if self.ahead not in ("[", "{", "<{"):
            yield offset, self.term(kind)
            return
        assert not isinstance(kind, Scalar)
        self.next()
        for member in types.members(kind):
            yield from self.parts(self.type(), offset + member.offset)
        self.next()
        self.take(",")

    def _constant(self, kind: Type) -> bytes:
        word = self.next()
        if word in ("zeroinitializer", "undef", "null", "false"):
            return bytes(kind.size)
        if word[:2] == 'c"':
            return unescape(word)
        if not isinstance(kind, Scalar):
            raise UnsupportedError(f"this constant {kind} is not supported")
        if word[:3] in ("0xH", "0xR"):  # the bits of a half or a bfloat16
            return bytes.fromhex(word[3:])[::-1]
        if not kind.is_float:
            number = 1 if word == "true" else int(word)
            return (number % (1 << ODD_WIDTHS.get(kind, 8 * kind.size))).to_bytes(
                kind.size, "little"
            )
        is_exact = word[:2] == "0x"  # the bits of a double, also for a float
        real = struct.unpack(">d", int(word, 16).to_bytes(8, "big"))[0] if is_exact else float(word)
        with np.errstate(invalid="ignore"):
            return np.array(real).astype(kind.storage).tobytes()

    def arguments(self) -> list[Term]:
        self.take("(")
        found = []
        while not self.take(")"):
            if self.ahead == "...":
                raise UnsupportedError(
                    "variable arguments are not supported: a function takes `...`"
                )
            found.append(self.term())
        return found

    def instruction(self) -> LlvmInstruction:
        name = self.next() if self.ahead[0] == "%" else ""
        self.take("=")
        found = LlvmInstruction(self.next(), name)
        found.flags = set(self._attributes())
        try:
            self._operands(found)
        except UnsupportedError as error:
            found.opcode, found.detail = "unsupported", error.args[0]
        rest = self._words[self._index :]
        for key, value in pairwise(rest):
            if key == "align":
                found.alignment = int(value)
            elif key == "!dbg":
                found.location = value
            elif key == "!llvm.loop":
                found.loop = value
        return found

    def _operands(self, found: LlvmInstruction) -> None:
        opcode = found.opcode
        terms = found.terms
        if opcode in ("icmp", "fcmp"):
            found.detail = self.next()
        if opcode in BINARY or opcode in ("icmp", "fcmp"):
            terms.append(self.term())
            terms.append(self.term(None if not found.name else terms[0].type))
        elif opcode in CASTS:
            terms.append(self.term())
            self.take("to")
            found.type = self.type()
        elif opcode in ("alloca", "load", "getelementptr"):
            found.type = self.type()
            self.take(",")
            while self.ahead in _SCALARS:
                terms.append(self.term())
        elif opcode in ("store", "select", "fneg"):
            terms += (self.term() for _ in range({"store": 2, "select": 3, "fneg": 1}[opcode]))
        elif opcode == "extractvalue":
            terms.append(self.term())
            found.detail = self.next()
        elif opcode == "call":
            self._call(found)
        elif opcode == "phi":
            found.type = self.type()
            while self.take("["):
                terms.append(self.term(found.type))
                found.labels.append(self.next())
                self.take("]")
                self.take(",")
        elif opcode in ("br", "switch", "ret"):
            while self.ahead and self.ahead[0] != "!":
                if self.take("label"):
                    found.labels.append(self.next())
                elif not any(map(self.take, ("[", "]", ",", "void"))):
                    terms.append(self.term())
        elif opcode == "#dbg_declare":
            self.take("(")
            terms.append(self.term())
            found.detail, found.location = self.ahead, self._words[-3]
            found.flags = set() if "!DIExpression()" in self._line else {"indirect"}
        elif opcode not in ("unreachable", "#dbg_label", "#dbg_value"):
            raise UnsupportedError(f"this is not supported: Clang makes `{opcode}` of it")

    def _call(self, found: LlvmInstruction) -> None:
        found.type = self.result_type()
        if self.ahead == "asm":
            raise UnsupportedError("`asm` is not supported")
        if self.ahead == "(":
            raise UnsupportedError(
                "variable arguments are not supported: this function takes `...`"
            )
        found.detail = self.next()
        found.terms = self.arguments()
