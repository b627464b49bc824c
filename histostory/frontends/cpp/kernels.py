"""Finds the kernels of some files, instantiates one, and reads how the files launch it."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from histostory.chips.architecture import RegisterHints
from histostory.chips.ascend950 import ASCEND_950
from histostory.errors import KernelError, suggestion
from histostory.frontends.cpp.clang import K, Node, T
from histostory.frontends.cpp.damage import Damage, refusal, require_no_error_directive
from histostory.frontends.cpp.printed import attribute
from histostory.frontends.cpp.syntax import is_constant, unwrapped
from histostory.frontends.cpp.unit import Unit

Size = int | tuple[int, ...]


class Launch(NamedTuple):
    """The constants between a `<<<` and its `>>>`; None for what is not one."""

    kernel: Node
    sizes: list[Size | None]


def _qualified(node: Node) -> str:
    outer = node.parent
    while outer.kind == K.LINKAGE or (outer.kind == K.NAMESPACE and not outer.name):
        outer = outer.parent
    return f"{_qualified(outer)}::{node.name}" if outer.kind == K.NAMESPACE else node.name


def _kernels(unit: Unit) -> Iterator[Node]:
    for node in unit.declarations:
        if node.kind in (K.FUNCTION, K.FUNCTION_TEMPLATE) and not node.template:
            kinds = {child.kind for child in node.children}
            if K.GLOBAL in kinds and (K.BLOCK in kinds or node.has("isInvalidDeclaration")):
                yield node


def find_kernel(units: Sequence[Unit], wanted: str | None) -> Node:
    for unit in units:
        require_no_error_directive(unit)
    found = [(unit, node) for unit in units for node in _kernels(unit)]
    names = [_qualified(node) + ("<...>" if node.kind != K.FUNCTION else "") for _, node in found]
    start = units[0].start
    name, bracket, arguments = (wanted or "").strip().partition("<")
    if wanted is not None:
        found = [(u, n) for u, n in found if f"::{_qualified(n)}".endswith(f"::{name.strip()}")]
    if not names:
        _explain_absence(units)
    if len(found) != 1:
        listed = ", ".join(dict.fromkeys(names))
        summary = f"there are {len(found)} kernels, so name one: {listed}"
        if wanted is not None:
            summary = (
                f"`{name}` is overloaded, which is not supported"
                if found
                else f"there is no kernel `{name}`{suggestion(name, names)} (there are: {listed})"
            )
        raise KernelError("compile", summary, start)
    unit, node = found[0]
    if node.kind == K.FUNCTION and not bracket:
        return node
    if not bracket:
        launched = {each.kernel for each in launches(unit, node)}
        if len(launched) == 1 and (definition := launched.pop().definition):
            return definition
    address, problems = unit.probe(f"&{node.name}{bracket}{arguments}", node)
    named = (each.referenced for each in (address.walk() if address else ()) if each.kind == K.NAME)
    if (instance := next(named, None)) and instance.definition and instance.kind == K.FUNCTION:
        return instance.definition
    Damage(unit).require_whole(node)
    where = unit.position(node.place)
    end = len(unit.source(where.file))
    if inside := [
        p for p in problems if p.places[0].file != where.file or p.places[0].offset <= end
    ]:
        raise refusal(unit, inside[0])
    summary = f"`{node.name}` is a template, so give its arguments, as in `{node.name}<float>`"
    if bracket:
        summary = f"`{wanted}` is no instance of this kernel"
    raise KernelError(
        "compile", summary, where, [problem.message for problem in problems[:1] if bracket]
    )


def _explain_absence(units: Sequence[Unit]) -> None:
    unit = units[0]
    start, notes = unit.start, []
    for message, places in unit.unset_macros[:1]:
        notes.append(f"{unit.position(places[0]).place}: {message}; define it with -D")
    for problem in unit.problems(unit.tree)[:1]:
        notes.append(f"the first error is at {refusal(unit, problem).where}: {problem.message}")
    raise KernelError("compile", "there is no `__global__` function", start, notes)


def bound_of(unit: Unit, function: Node) -> int:
    """Its `__launch_bounds__`, or the one that Ascend's `__maxnreg__` stands for."""
    if given := attribute(function, "launch_bounds("):
        return _number(unit, function, given[0], "the launch bound")
    if most := hints_of(unit, function).most:
        return next((b for b in (2048, 1024, 512) if most <= ASCEND_950.register_cap(b)), 256)
    return ASCEND_950.default_launch_bounds


def hints_of(unit: Unit, function: Node) -> RegisterHints:
    bounds, most = attribute(function, "launch_bounds("), attribute(function, "maxnreg(")
    return RegisterHints(
        bool(bounds),
        max(1, _number(unit, function, bounds[1], "the blocks per SM")) if bounds[1:] else 1,
        _number(unit, function, most[0], "the register limit") if most else None,
    )


def cluster_of(unit: Unit, function: Node) -> int | None:
    """Its `__cluster_dims__`."""
    given = attribute(function, "cluster_dims(")
    sizes = [_number(unit, function, text, "the cluster size") for text in given]
    if set(sizes[1:]) - {1}:
        summary = "a cluster is supported only along x, as in `__cluster_dims__(4, 1, 1)`"
        raise KernelError("compile", summary, unit.position(function.place))
    return sizes[0] if sizes else None


def _number(unit: Unit, function: Node, text: str, what: str) -> int:
    given = function.template_numbers
    text = re.sub(r"(?<![\w:.])\w+", lambda word: str(given.get(word[0], word[0])), text)
    if number := re.fullmatch(r"(\d+)U?L*", text):
        return int(number[1])
    if (value := constant_named(unit, text)) is None:
        expression, _ = unit.probe(text, function)
        value = _size(expression) if expression else None
    if not isinstance(value, int):
        summary = f"{what} `{text}` cannot be evaluated"
        raise KernelError("compile", summary, unit.position(function.place))
    return value


def constant_named(unit: Unit, name: str) -> Size | None:
    """The value of the one constant of this name, in whichever namespace."""
    found = [each for each in unit.declarations if each.kind == K.VARIABLE and each.name == name]
    if len(found) == 1 and found[0].type.is_const and found[0].initializer:
        return _size(found[0].initializer)
    return None


def written_launch(unit: Unit, kernel: Node, has_block: bool) -> dict[str, tuple[Size, str]]:
    """The parts of its launch that the files make constant, each with where it was found."""
    parts = ["grid", "block", "dynamic UB"] if has_block else ["grid", "dynamic UB"]
    given = [each.sizes for each in launches(unit, kernel) if each.kernel.definition is kernel]
    found = {}
    for part, sizes in zip(parts, zip(*given)):
        if len(set(sizes)) == 1 and sizes[0] is not None:
            found[part] = sizes[0], "the file's <<<...>>>"
    for part, name in ("grid", "GRID"), ("grid", "BLOCKS"), ("block", "BLOCK"):
        if part in parts and part not in found and unit.mentions(name):
            if (size := constant_named(unit, name)) is None:  # it may be a macro
                expression, _ = unit.probe(name, kernel)
                size = _size(expression) if expression else None
            if size is not None:
                found[part] = size, f"its constant {name}"
    return found


def launches(unit: Unit, kernel: Node) -> list[Launch]:
    found = []
    for function in unit.declarations:
        start, end = function.extent
        if b"<<<" in unit.source(start.file)[start.offset : end.offset]:
            for call in function.walk():
                config = [each for each in call.operands if each.name == "cudaConfigureCall"]
                if call.kind == K.CALL and len(call.operands) > 1 and call.operands[1] in config:
                    if call.referenced and call.referenced.name == kernel.name:
                        found.append(Launch(call.referenced, list(map(_size, config[0].arguments))))
    return found


def _size(node: Node) -> Size | None:
    """A constant integer or dim3."""
    if not is_constant(node):
        return None
    if node.type.kind != T.RECORD:
        return value if isinstance(value := node.evaluate(), int) else None
    while (node := unwrapped(node)).kind == K.FUNCTIONAL_CAST:
        node = node.operands[-1]
    if node.kind == K.NAME and node.referenced and node.referenced.initializer:
        return _size(node.referenced.initializer)
    sizes = [_size(each) for each in node.arguments if each.extent[0].file]
    if len(sizes) == 1 or not sizes:
        return sizes[0] if sizes else None
    numbers = [size for size in sizes if isinstance(size, int)]
    return tuple(numbers) if numbers == sizes else None
