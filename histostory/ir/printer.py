"""The IR as text, for people and for the tests of passes."""

from collections import Counter
from collections.abc import Iterable, Iterator

from histostory.ir import nodes
from histostory.ir.nodes import Allocation, Body, Const, Instr, Label, Operand, Special, Value
from histostory.ir.opcodes import Hint, Op
from histostory.ir.types import FLOAT32, INT32, Scalar


def show(program: nodes.Program) -> str:
    return _Printer().program(program)


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value | Label, str] = {}
        self._taken: Counter[str] = Counter()
        self._functions: list[nodes.Function] = []

    def program(self, program: nodes.Program) -> str:
        lines = [f"kernel {program.name}({self._declarations(program.parameters)})"]
        lines += self._body(program.body, None, 1)
        for function in self._functions:  # the list grows as calls are printed
            lines.append(f"function {function.name}({self._declarations(function.parameters)})")
            self._names[function.label] = function.name
            lines += self._body(function.body, None, 1)
        return "\n".join(lines)

    def _name(self, thing: Value | Label, stem: str) -> str:
        """Returns a unique name: `x`, `x.2` and so on, or only the number if there is no stem."""
        if thing not in self._names:
            self._taken[stem] += 1
            number = self._taken[stem]
            suffix = f".{number}" if number > 1 else ""
            self._names[thing] = stem + suffix if stem else str(number)
        return self._names[thing]

    def _operand(self, operand: Operand) -> str:
        if isinstance(operand, Special):
            return operand.name
        if isinstance(operand, Value):
            sigil = "@" if isinstance(operand, Allocation) else "%"
            return sigil + self._name(operand, operand.name)
        return _constant(operand)

    def _list(self, operands: Iterable[Operand]) -> str:
        return ", ".join(map(self._operand, operands))

    def _declarations(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self._operand(value)}: {value.type}" for value in values)

    def _body(self, body: Body, within: nodes.Region | None, depth: int) -> Iterator[str]:
        indent = "  " * depth
        for instr in body:
            if isinstance(instr, nodes.Exit) and not nodes.is_jump(instr, within):
                if instr.args:
                    yield f"{indent}yield {self._list(instr.args)}"
                continue
            results = f"{self._declarations(instr.results)} = " if instr.results else ""
            ghost = "  # ghost" if instr.ghost and not _is_check(instr) else ""
            yield f"{indent}{results}{self._instruction(instr)}".rstrip() + ghost
            if isinstance(instr, nodes.Region):
                yield from self._body(instr.body, instr, depth + 1)
            if isinstance(instr, nodes.If):
                if lines := list(self._body(instr.orelse, instr, depth + 1)):
                    yield f"{indent}else"
                    yield from lines

    def _instruction(self, instr: Instr) -> str:
        word = type(instr).__name__.lower()
        args = self._list(instr.args)
        match instr:
            case nodes.Compute(op=Op.MATH):
                return f"{instr.detail} {args}"
            case nodes.Compute() if instr.detail is not None:
                return f"{instr.op} {args} [{str(instr.detail).strip('(,)')}]"
            case nodes.Compute() | nodes.Warp():
                return f"{instr.op} {args}"
            case nodes.Access():
                words = [f"atomic_{instr.op}" if isinstance(instr, nodes.Atomic) else word]
                if instr.hint is not Hint.NONE:
                    words.append(str(instr.hint))
                if instr.volatile:
                    words.append("volatile")
                return f"{'.'.join(words)} {args}"
            case nodes.Invalidate(entire=True):
                return f"{word}.entire {args}"
            case nodes.Fence(across_blocks=False):
                return f"{word}.block {args}".strip()
            case nodes.Barrier(across_cluster=True):
                return f"{word}.cluster"
            case nodes.Declare(args=(Allocation() as allocation, *_)):
                return f"{word} {args} [{allocation.space} {allocation.holds}]"
            case nodes.Check():
                return f"{word}.{instr.kind} {args}"
            case nodes.Bounds():
                pairs = (f"{self._operand(i)} < {self._operand(n)}" for i, n in instr.pairs)
                return f"{word} {', '.join(pairs)}"
            case nodes.Intrinsic():
                return f"{instr.name} {args}"
            case nodes.Print():
                return f"{word} {instr.text.template!r} {args}"
            case nodes.Call():
                if instr.function not in self._functions:
                    self._functions.append(instr.function)
                return f"{word} {instr.function.name}({args})"
            case nodes.Exit():
                return f"{word} {self._name(instr.label, 'region')} {args}"
            case nodes.Loop():
                pairs = (
                    f"{self._declarations([p])} = {self._operand(a)}"
                    for p, a in zip(instr.parameters, instr.args)
                )
                return f"{self._name(instr.label, word)} {', '.join(pairs)}"
            case nodes.Block():
                return self._name(instr.label, word)
        return f"{word} {args}"


def _constant(constant: Const) -> str:
    kind = constant.type
    if not isinstance(kind, Scalar):
        return f"{kind}({constant.data.hex()})"
    text = str(constant.value).lower()
    return text if kind in (INT32, FLOAT32) or kind.name == "bool" else f"{kind}({text})"


def _is_check(instr: Instr) -> bool:
    return isinstance(
        instr, nodes.Check | nodes.Bounds | nodes.Aligned | nodes.Declare | nodes.WarpSync
    )
