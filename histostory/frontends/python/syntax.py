"""The symbols of Python's operators, and the messages for constructs that kernels cannot use."""

import ast

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.Invert: "~",
    ast.USub: "unary -",
    ast.UAdd: "unary +",
    ast.Not: "not",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}

_ARRAY = "use asc.local or asc.ubuf for an array, or a tuple for a few values"
_LOOP = "write a for loop"
_FUNCTION = "define an @asc.function outside the kernel"
_CONSTRUCTS = {
    "List": ("a list", _ARRAY),
    "Dict": ("a dict", _ARRAY),
    "Set": ("a set", _ARRAY),
    "ListComp": ("a list comprehension", _LOOP),
    "DictComp": ("a dict comprehension", _LOOP),
    "SetComp": ("a set comprehension", _LOOP),
    "GeneratorExp": ("a generator expression", _LOOP),
    "Lambda": ("a lambda", _FUNCTION),
    "FunctionDef": ("a nested function (`def`)", _FUNCTION),
    "ClassDef": ("a class", "use asc.struct outside the kernel"),
    "JoinedStr": ("an f-string outside print and assert", ""),
    "NamedExpr": ("an assignment expression (`:=`)", "assign on a line of its own"),
    "Starred": ("a starred expression (`*`)", ""),
    "Slice": ("a slice of anything but an array", ""),
    "Import": ("`import`", "import at the top of the file"),
    "ImportFrom": ("`import`", "import at the top of the file"),
    "Raise": ("`raise`", "use assert"),
    "Global": ("`global`", "pass an array for results"),
    "Delete": ("`del`", ""),
    "YieldFrom": ("`yield from`", ""),
    "MatMult": ("the operator `@`", _LOOP),
    "NotIn": ("`not in`", "compare with !="),
    "In": ("`in`", "compare with =="),
    "Is": ("`is`", "compare with =="),
    "IsNot": ("`is not`", "compare with !="),
}


def unsupported(node: ast.AST) -> tuple[str, str]:
    """Returns the summary and the remedy for a construct that kernels cannot use."""
    name = type(node).__name__
    construct, remedy = _CONSTRUCTS.get(name, (f"`{name.lower()}`", ""))
    return f"{construct} is not supported in a kernel", remedy
