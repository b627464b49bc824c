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
# Clang stores some bit fields in an integer such as `i24`. Each such width gets a type of its own
# here, with the size of the next larger integer. This maps each of them to its bits.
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
    is_by_value: bool = False  # `byval`: it points to a struct, of which the callee gets a copy


@dataclass(eq=False)
class LlvmInstruction:
    opcode: str
    name: str = ""  # of its result
    type: Type | None = None  # of its result, or for `alloca` and `getelementptr` of the memory
    terms: list[Term] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    labels: list[str] = field(default_factory=list)  # its successors, or a phi's predecessors
    detail: str = ""  # a predicate, a callee, an index, a variable's metadata, or a fault's summary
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
    """Returns the bytes between a word's quotes. An escape is two hex digits, or a backslash."""

    def byte(escape: re.Match[bytes]) -> bytes:
        return escape[1] if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())

    quoted = word[word.index('"') + 1 : -1].encode("latin-1")
    return re.sub(rb"\\(\\|..)", byte, quoted)


class Module:
    """The text of one LLVM module, indexed by names such as `@f`, `%struct.S` and `!12`."""

    def __init__(self, text: str) -> None:
        self._types = dict(re.findall(rf"^(%{_NAME}) = type (.*)", text, re.MULTILINE))
        self.globals: dict[str, str] = dict(re.findall(rf"^(@{_NAME}) = (.*)", text, re.MULTILINE))
        self.metadata: dict[str, str] = dict(re.findall(r"^(!\d+) = (.*)", text, re.MULTILINE))
        self.functions: dict[str, tuple[str, str]] = {}  # the head and the body of each
        for match in re.finditer(rf"^define ([^@\n]*(@{_NAME}).*)\n", text, re.MULTILINE):
            body = text[match.end() : text.index("\n}", match.end())]
            self.functions[match[2]] = match[1], body
        self._named: dict[str, Type] = {}
        self._marks: dict[str, dict[str, str]] = {}
        table = self.globals.get("@llvm.global.annotations", "")
        entry = rf"\{{ ptr (@{_NAME}), ptr (@{_NAME}), ptr \S+ i32 \d+, ptr (\S+) \}}"
        for name, mark, arguments in re.findall(entry, table):
            self._marks.setdefault(name, {})[self.string(mark)] = arguments
        self.signature = cache(self._signature)

    def string(self, name: str) -> str:
        """Returns the text of a global that is a C string."""
        literal = re.search(r'c"[^"]*"', self.globals[name])
        return unescape(literal[0])[:-1].decode("utf-8", "replace") if literal else ""

    def marks(self, name: str) -> dict[str, list[int]]:
        """Returns the annotations of a function or a global, each with its arguments."""
        return {mark: self._integers(given) for mark, given in self._marks.get(name, {}).items()}

    def _integers(self, name: str) -> list[int]:
        """Returns a global's integers as unsigned, though LLVM prints them as signed."""
        text = self.globals.get(name, "")
        if "zeroinitializer" in text:
            return [0] * len(re.findall(r"\bi\d+\b", text))
        pairs = re.findall(r"\bi(\d+) (-?\d+)", text)
        return [int(number) % (1 << int(bits)) for bits, number in pairs]

    def named_type(self, name: str) -> Type:
        if name not in self._named:
            self._named[name] = LineParser(self, self._types[name]).type(name)
        return self._named[name]

    def variable(self, name: str) -> LlvmGlobal:
        head, kind, rest = re.split(r"\b(global|constant) ", self.globals[name], maxsplit=1)
        holds = LineParser(self, rest).type()
        debug = re.search(r", !dbg (!\d+)$", rest)
        initializer = None if "external " in head else rest
        return LlvmGlobal(holds, initializer, kind == "constant", debug[1] if debug else "")

    def _signature(self, name: str) -> Signature:
        head = self.functions[name][0]
        parser = LineParser(self, head)
        debug = re.search(r"!dbg (!\d+) \{$", head)
        result = parser.result_type()
        parser.next()  # the function's name
        return Signature(result, parser.arguments(), debug[1] if debug else "")

    def blocks(self, name: str) -> Iterator[tuple[str, list[LlvmInstruction]]]:
        """Yields the name and the instructions of each basic block, in the order of the source."""
        _, body = self.functions[name]
        # A `switch` is printed with a line for each case.
        body = re.sub(r"\[\n[^\]]*\]", lambda cases: cases[0].replace("\n", ""), body)
        for block in body.split("\n\n"):
            head, *lines = block.split("\n")
            instructions = [LineParser(self, each).instruction() for each in lines]
            yield f"%{head.partition(':')[0]}", instructions


class LineParser:
    """Parses one line by recursive descent. At the line's end the word `ahead` is empty."""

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
        if word:
            self._index += 1
        return word

    def take(self, word: str) -> bool:
        """Consumes the word if it comes next, and returns whether it did."""
        return self.ahead == word and bool(self.next())

    def _attributes(self) -> dict[str, int]:
        """Consumes flags and attributes. Each maps to 0, except that `align` maps to its number."""
        attributes = {}
        while self.ahead in _FLAGS or self.ahead in _WITH_ARGUMENT or self.ahead == "align":
            word = self.next()
            attributes[word] = int(self.next()) if word == "align" else 0
            if word in _WITH_ARGUMENT and self.take("("):
                self._index = self._words.index(")", self._index) + 1
        return attributes

    def result_type(self) -> Type | None:
        self._attributes()
        return None if self.take("void") else self.type()

    def type(self, name: str = "struct") -> Type:
        word = self.next()
        if word in _SCALARS:
            return _SCALARS[word]
        if word == "[":  # as in `[4 x i32]`
            length = int(self.next())
            self.next()
            element = self.type()
            self.next()
            return ArrayOf(element, length)
        if word in ("{", "<{"):
            return self._struct(name, is_packed=word == "<{")
        if word[:1] == "%":
            return self._module.named_type(word)
        if word == "inrange":  # only a pointer into a vtable has this
            raise UnsupportedError(NO_VIRTUAL)
        names = {"<": "the compiler's own vector types", "i128": "`__int128`"}
        what = names.get(word, f"the type `{word}`")
        raise UnsupportedError(f"{what} is not supported")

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
        # Of `%"class.n::Tile.3"` only `Tile` is left.
        name = re.sub(r'^%"?\w+\.(.*::)?|(\.base|\.\d+)*"?$', "", name)
        return Record(name, tuple(fields), round_up(size, alignment), alignment)

    def term(self, kind: Type | None = None) -> Term:
        """Parses a type, unless `kind` is given, then an operand and any comma after it."""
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

    def initializer(self, kind: Type, offset: int = 0) -> Iterator[tuple[int, Term]]:
        """Parses a global's initialiser, and yields its terms with their offsets."""
        if self.ahead not in ("[", "{", "<{"):
            yield offset, self.term(kind)
            return
        assert not isinstance(kind, Scalar)
        self.next()
        for member in types.members(kind):
            yield from self.initializer(self.type(), offset + member.offset)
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
            bits = ODD_WIDTHS.get(kind, 8 * kind.size)
            return (number % (1 << bits)).to_bytes(kind.size, "little")
        if word[:2] == "0x":  # the bits of a double, even for a float
            (real,) = struct.unpack(">d", int(word, 16).to_bytes(8, "big"))
        else:
            real = float(word)
        with np.errstate(invalid="ignore"):
            return np.array(real).astype(kind.storage).tobytes()

    def arguments(self) -> list[Term]:
        self.take("(")
        terms = []
        while not self.take(")"):
            if self.ahead == "...":
                raise UnsupportedError(
                    "variable arguments are not supported: a function takes `...`"
                )
            terms.append(self.term())
        return terms

    def instruction(self) -> LlvmInstruction:
        """What we cannot parse gets the opcode "unsupported", which is a fault only if it runs."""
        name = self.next() if self.ahead[0] == "%" else ""
        self.take("=")
        instr = LlvmInstruction(self.next(), name)
        instr.flags = set(self._attributes())
        try:
            self._operands(instr)
        except UnsupportedError as error:
            instr.opcode = "unsupported"
            instr.detail = error.args[0]
        rest = self._words[self._index :]
        for key, value in pairwise(rest):
            if key == "align":
                instr.alignment = int(value)
            elif key == "!dbg":
                instr.location = value
            elif key == "!llvm.loop":
                instr.loop = value
        return instr

    def _operands(self, instr: LlvmInstruction) -> None:
        opcode = instr.opcode
        terms = instr.terms
        if opcode in ("icmp", "fcmp"):
            instr.detail = self.next()
        if opcode in BINARY or opcode in ("icmp", "fcmp"):
            terms.append(self.term())
            # Only in a constant expression, which has no name, is the type repeated.
            terms.append(self.term(terms[0].type if instr.name else None))
        elif opcode in CASTS:
            terms.append(self.term())
            self.take("to")
            instr.type = self.type()
        elif opcode in ("alloca", "load", "getelementptr"):
            instr.type = self.type()
            self.take(",")
            while self.ahead in _SCALARS:
                terms.append(self.term())
        elif opcode in ("store", "select", "fneg"):
            count = {"store": 2, "select": 3, "fneg": 1}[opcode]
            terms += (self.term() for _ in range(count))
        elif opcode == "extractvalue":
            terms.append(self.term())
            instr.detail = self.next()
        elif opcode == "call":
            self._call(instr)
        elif opcode == "phi":
            instr.type = self.type()
            while self.take("["):
                terms.append(self.term(instr.type))
                instr.labels.append(self.next())
                self.take("]")
                self.take(",")
        elif opcode in ("br", "switch", "ret"):
            while self.ahead and self.ahead[0] != "!":
                if self.take("label"):
                    instr.labels.append(self.next())
                elif self.ahead in ("[", "]", ",", "void"):
                    self.next()
                else:
                    terms.append(self.term())
        elif opcode == "#dbg_declare":  # as in `#dbg_declare(ptr %x, !7, !DIExpression(), !8)`
            self.take("(")
            terms.append(self.term())
            instr.detail = self.ahead
            instr.location = self._words[-3]
            instr.flags = set() if "!DIExpression()" in self._line else {"indirect"}
        elif opcode not in ("unreachable", "#dbg_label", "#dbg_value"):
            raise UnsupportedError(f"this is not supported: Clang makes `{opcode}` of it")

    def _call(self, instr: LlvmInstruction) -> None:
        instr.type = self.result_type()
        if self.ahead == "asm":
            raise UnsupportedError("`asm` is not supported")
        if self.ahead == "(":
            raise UnsupportedError(
                "variable arguments are not supported: this function takes `...`"
            )
        instr.detail = self.next()
        instr.terms = self.arguments()
