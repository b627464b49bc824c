"""A first pass over a function's instructions, which finds how it uses its variables.

It also rewrites the two patterns by which Clang returns a record, so that each becomes one copy.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from histostory.frontends.cpp.debug_info import SourceType
from histostory.frontends.cpp.flow_graph import BasicBlock
from histostory.frontends.cpp.llvm import LlvmInstruction
from histostory.frontends.cpp.modules import CompiledFile
from histostory.frontends.cpp.statics import is_in_ub
from histostory.ir.types import Record, Scalar


class Survey:
    """The facts about one function's variables and values, by their LLVM names such as `%x`."""

    def __init__(self, file: CompiledFile, is_probed: bool) -> None:
        self._file = file
        self._is_probed = is_probed
        self.allocas: dict[str, LlvmInstruction] = {}
        self.declarations: dict[str, LlvmInstruction] = {}  # the `#dbg_declare` of each variable
        self.marks: dict[str, set[str]] = {}
        # These need no memory: each is stored once, where it is declared, and then only loaded.
        self.promoted: set[str] = set()
        self.bool_loads: set[str] = set()  # the bytes that are loaded in order to be a bool
        self.bit_field_loads: set[str] = set()  # the words that are loaded to set a bit field
        self._cleared: dict[str, str] = {}  # each such word, by its name once the field is cleared
        self._other_uses: Counter[str] = Counter()  # every use but a load of the whole variable
        self._loads: dict[str, list[BasicBlock]] = {}
        self._initialized_in: dict[str, BasicBlock] = {}

    def run(self, blocks: list[BasicBlock]) -> None:
        for block in blocks:
            block.instructions = list(_pass_result_pointers(block.instructions))
            _return_in_place(block)
            declared_here: set[str] = set()
            for instr in (*block.instructions, *block.phis, block.terminator):
                self._record(instr, block, declared_here)
        # A `case` can jump past an assignment.
        has_switch = any(block.terminator.opcode == "switch" for block in blocks)
        for name, block in self._initialized_in.items():
            # Clang leaves the `k` of `while (int k = ...)` in scope after the loop. A probe there
            # would show it, but a value of the IR does not outlive its loop.
            if self._is_probed and block.name.startswith("%while.cond"):
                continue
            is_always_set = not has_switch or all(map(block.dominates, self._loads.get(name, ())))
            if self._other_uses[name] == 1 and is_always_set and not self.is_in_ub(name):
                self.promoted.add(name)

    def _record(self, instr: LlvmInstruction, block: BasicBlock, declared_here: set[str]) -> None:
        names = [each.value for each in instr.terms if isinstance(each.value, str)]
        if instr.opcode == "alloca":
            self.allocas[instr.name] = instr
        elif instr.opcode == "#dbg_declare":
            if names and not instr.flags:
                self.declarations[names[0]] = instr
                declared_here.add(names[0])
        elif instr.detail.startswith("@llvm.var.annotation"):
            self.marks.setdefault(names[0], set()).add(self._file.module.string(names[1]))
        elif instr.opcode == "load" and self._is_whole(instr):
            self._loads.setdefault(names[0], []).append(block)
        else:
            self._other_uses.update(names)
        if instr.opcode == "store" and self._is_whole(instr) and names[-1] not in self._loads:
            is_parameter = names[-1].endswith(".addr") and block.index == 0
            if is_parameter or names[-1] in declared_here:
                self._initialized_in[names[-1]] = block
        elif instr.name.startswith("%loadedv"):
            self.bool_loads.update(names)
        elif instr.name.startswith("%bf.clear") and names:
            self._cleared[instr.name] = names[0]
        elif instr.name.startswith("%bf.set") and names:
            self.bit_field_loads.add(self._cleared.get(names[0], ""))

    def _is_whole(self, access: LlvmInstruction) -> bool:
        """Whether it is a plain access to all of a variable that is a number or a pointer."""
        pointer = access.terms[-1].value
        kind = access.type or access.terms[0].type
        alloca = self.allocas.get(pointer) if isinstance(pointer, str) else None
        is_plain = "volatile" not in access.flags and isinstance(kind, Scalar)
        return is_plain and alloca is not None and alloca.type is kind and not alloca.terms

    def source_name(self, name: str) -> str:
        declaration = self.declarations.get(name)
        return self._file.debug.node(declaration.detail).get("name", "") if declaration else ""

    def declared_type(self, name: str) -> SourceType | None:
        declaration = self.declarations.get(name)
        return self._file.debug.type_of(declaration.detail) if declaration else None

    def is_in_ub(self, name: str) -> bool:
        declared = self.declared_type(name)
        return declared is not None and is_in_ub(self.marks.get(name, set()), declared.ir_type)


def _return_in_place(block: BasicBlock) -> None:
    """Turns the `load` and the `ret` of a record into one copy to the caller's memory."""
    returned = [each.value for each in block.terminator.terms if isinstance(each.type, Record)]
    last = block.instructions[-1] if block.instructions else None
    if last and last.opcode == "load" and returned == [last.name]:
        last.opcode = "return record"
        block.terminator.terms = []


def _pass_result_pointers(code: list[LlvmInstruction]) -> Iterator[LlvmInstruction]:
    """Yields the code, in which a call that returns a record gets its destination as a last term.

    After such a call Clang stores each field, by a `getelementptr`, an `extractvalue` and a
    `store`. Those are dropped, and the call gets the flag "has destination".
    """
    index = 0
    while index < len(code):
        instr = code[index]
        index += 1
        if instr.opcode == "call" and isinstance(instr.type, Record):
            ahead = code[index : index + 3 * len(instr.type.fields)]
            records = [each.terms[0].value for each in ahead[1::3] if each.opcode == "extractvalue"]
            if ahead and records == [instr.name] * len(instr.type.fields):
                destination = ahead[0].terms[0]
                instr = replace(instr, terms=[*instr.terms, destination], flags={"has destination"})
                index += len(ahead)
        yield instr
