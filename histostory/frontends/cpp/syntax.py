"""Questions about a piece of syntax that need no lowering."""

import codecs

from histostory.frontends.cpp.clang import CType, K, Node, T

_FUNCTIONS = K.FUNCTION, K.METHOD, K.CONSTRUCTOR, K.CONVERSION


def unwrapped(node: Node) -> Node:
    """Without the parentheses and implicit steps around it that keep its type."""
    while (
        node.kind in (K.IMPLICIT, K.PARENTHESES) and len(node.children) == len(node.operands) == 1
    ):
        if node.operands[0].type.plain is not node.type.plain:
            break
        node = node.operands[0]
    return node


def text_of(node: Node) -> bytes | None:
    """The bytes of a string literal, without its final zero."""
    while node.kind in (K.IMPLICIT, K.PARENTHESES) and len(node.operands) == 1:
        node = node.operands[0]
    if node.kind != K.STRING or not node.name.startswith('"'):
        return None
    return codecs.decode(node.name[1:-1], "unicode_escape").encode("latin-1")


def is_in_ub(variable: Node) -> bool:
    """`__ubuf__ float* p` is a pointer into UB, whereas `__shared__ float* p` is one in it."""
    kind = variable.type
    while kind.is_array:
        kind = kind.inner
    is_pointer = kind.kind == T.POINTER or kind.is_reference
    return "shared" in variable.annotations or ("ubuf" in variable.annotations and not is_pointer)


def callee_of(call: Node) -> Node | None:
    """A template's function parameter hides the function a few nodes down."""
    if call.referenced and call.referenced.kind in _FUNCTIONS:
        return call.referenced
    node = call.operands[0] if call.operands else call
    while node.operands and node.kind in (K.IMPLICIT, K.PARENTHESES, K.UNARY, K.NAME):
        if node.kind == K.NAME and node.name:
            break
        node = node.operands[0]
    return (
        node.referenced
        if node.kind == K.NAME and node.referenced and node.referenced.kind in _FUNCTIONS
        else None
    )


def is_fixed(kind: CType) -> bool:
    return (kind.is_const or (kind.is_array and kind.inner.is_const)) and not kind.is_volatile


def is_constant(node: Node) -> bool:
    """Whether an expression names nothing but constants and functions, so changes nothing."""
    for each in node.walk():
        named = each.referenced if each.kind in (K.NAME, K.MEMBER) else None
        is_own_field = named and named.kind == K.FIELD and not each.operands
        if each.kind in (K.THIS, K.LAMBDA) or is_own_field:
            return False
        if named and named.kind in (K.VARIABLE, K.PARAMETER, K.UNEXPOSED_DECL):
            if not _is_constant_variable(named, each):
                return False
    return True


def _is_constant_variable(variable: Node, use: Node) -> bool:
    if variable.kind == K.PARAMETER or not is_fixed(variable.type):
        return False
    if (value := variable.initializer) is None:
        return use.evaluate() is not None
    if variable.has("Cursor_hasVarDeclGlobalStorage"):
        return True
    return all(each.referenced is not variable for each in value.walk()) and is_constant(value)
