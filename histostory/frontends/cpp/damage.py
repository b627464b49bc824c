"""Refuses a declaration that an error has touched.

Clang goes on after an error, as it must for us to ignore host code. But what it then makes of a
broken declaration is a guess: a statement is dropped, an unknown type becomes int. So everything
that a kernel reaches is checked, and everything that those name in turn.
"""

import re

from histostory.errors import KernelError, suggestion
from histostory.frontends.cpp.clang import K, Node
from histostory.frontends.cpp.unit import Problem, Unit, is_in_prelude

_RECORDS = K.STRUCT, K.CLASS, K.UNION, K.CLASS_TEMPLATE
_FUNCTIONS = K.FUNCTION, K.METHOD, K.CONSTRUCTOR, K.DESTRUCTOR, K.CONVERSION, K.FUNCTION_TEMPLATE
_REFERENCES = K.NAME, K.TYPE_REF, K.TEMPLATE_REF
# The prelude stands in for the standard library's headers and the vendors'.
_PROVIDED = re.compile(
    r"[^.]*|(simt_api|acl|c_api|utils|sys|cooperative_groups|tiling)/.*|(kernel_operator|cuda\w*|"
    r"cooperative_groups|device_\w+|vector_\w+|math\w*|std\w+|strings?|"
    r"float|limits|assert|unistd|fcntl|errno|memory|time)\.h"
)


def refusal(unit: Unit, problem: Problem) -> KernelError:
    places = [place for place in problem.places if not is_in_prelude(place)]
    where = unit.position(places[0]) if places else unit.start
    summary, remedy = problem.message, ""
    if re.search("undeclared|unknown type|no (member|template) named", problem.message):
        remedy = "define it with -D or find its header with -I; of the vendors' own functions, "
        remedy += "those for SIMT are known, and not the vector (SIMD) or Cube ones"
        if unknown := re.search(r"undeclared identifier '(\w+)'$", problem.message):
            names = re.findall(
                r"[A-Za-z_]\w+", unit.source(unit.start.file).decode(errors="replace")
            )
            summary += suggestion(unknown[1], set(names) - {unknown[1]}, 0.8)
    return KernelError("compile", summary, where, missing_headers(unit), remedy)


def missing_headers(unit: Unit) -> list[str]:
    """A note on those that may have mattered."""
    names = [name for name in dict.fromkeys(unit.missing_headers) if not _PROVIDED.fullmatch(name)]
    return [f"these headers were not found: {', '.join(names)}"] if names else []


def require_no_error_directive(unit: Unit) -> None:
    """One in a header is more likely to be about the host's platform."""
    for problem in unit.problems(unit.tree):
        where = unit.position(problem.places[0]) if problem.places else None
        if where and where.file == unit.start.file and re.match(r"\s*#\s*error", where.text):
            raise refusal(unit, problem)


class Damage:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._checked: set[Node] = set()

    def require_whole(self, declaration: Node) -> None:
        pending = [declaration]
        while pending and self._unit.problems(declaration.tree):
            node = pending.pop()
            if node not in self._checked and not is_in_prelude(node.place):
                self._checked.add(node)
                pending += self._examine(node)

    def _examine(self, node: Node) -> list[Node]:
        """Returns the declarations that it depends on."""
        if node.kind in _RECORDS:
            # A method is examined if it is called: others may be for the host.
            members = (node.template or node).children if not node.children else node.children
            if not node.has("isInvalidDeclaration"):
                return [each for each in members if each.kind in (K.FIELD, K.BASE)]
        if problem := self._problem_in(node):
            raise refusal(self._unit, problem)
        if node.has("isInvalidDeclaration"):
            where = self._unit.position(node.place)
            raise KernelError("compile", f"`{node.name}` rests on a broken declaration", where)
        uses = (each for each in node.walk() if each.kind in _REFERENCES)
        named = [each.referenced for each in uses if not self._is_scope(each)]
        found = [each.definition or each for each in named if each]
        found = [each.parent if each.kind == K.ENUMERATOR else each for each in found]
        return found + self._lost_overloads(node)

    def _is_scope(self, use: Node) -> bool:
        """A host's class may be broken, and a type or a constant inside it whole."""
        end, is_record = use.extent[1], use.referenced and use.referenced.kind in _RECORDS
        return bool(is_record) and self._unit.source(end.file).startswith(b"::", end.offset)

    def _lost_overloads(self, function: Node) -> list[Node]:
        """A device function that clang could not declare might have been the better match."""
        if function.kind != K.FUNCTION:
            return []
        namesakes = (each for each in self._unit.declarations if each.name == function.name)
        return [each for each in namesakes if each.has("isInvalidDeclaration") and each.annotations]

    def _problem_in(self, node: Node) -> Problem | None:
        start, end = node.extent
        stop = end.offset
        if node.kind not in _FUNCTIONS:  # a broken initialiser is cut from the extent
            stop = max(stop, self._unit.source(start.file).find(b";", start.offset))
        for problem in self._unit.problems(node.tree):
            # Of a note, only one in the user's code that led into the prelude counts.
            places = problem.places[:1]
            if places and is_in_prelude(places[0]):
                places = [place for place in problem.places if not is_in_prelude(place)][:1]
            if any(at.file == start.file and start.offset <= at.offset <= stop for at in places):
                return problem
        return None
