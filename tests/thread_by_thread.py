"""A reference for the kernel language: it runs a kernel's source one thread at a time.

It shares no code with the compiler and optimises nothing. It covers what a thread can do alone,
so it has no UB, barriers or warp functions, and it expects a kernel that compiles.

Types are static, so each piece of syntax is first turned into its type and a closure over the
thread's variables. Integers are Python's, wrapped after each operation; floats are NumPy's.
"""

import ast
import math
import operator
from collections import Counter
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

BOOL, I32, U32, I64, U64, F32 = map(np.dtype, ["?", "i4", "u4", "i8", "u8", "f4"])
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
LIMITS = {np.dtype(name): (np.iinfo(name).min, np.iinfo(name).max) for name in INTEGERS}
TYPES = {f"asc.{name}": np.dtype(name) for name in [*INTEGERS, "float16", "float32"]}
TYPES |= {"bool": BOOL, "int": I32, "float": F32}
F16, BF16 = np.dtype("f2"), np.dtype(ml_dtypes.bfloat16)
TYPES |= {"asc.bfloat16": BF16, "asc.float8_e5m2": np.dtype(ml_dtypes.float8_e5m2)}
TYPES |= {"asc.float8_e4m3": np.dtype(ml_dtypes.float8_e4m3fn)}
# `Record` in a generated kernel.
INNER = np.dtype([("count", "i8"), ("values", "f4", 2)], align=True)
RECORD = np.dtype([("tag", "u1"), ("inner", INNER)], align=True)


class Fault(Exception):
    """What the simulator must report as a KernelError of this kind."""


class Break(Exception):
    pass


class Continue(Exception):
    pass


class Return(Exception):
    pass


class Typed(NamedTuple):
    """An expression. Its type is a dtype, a tuple of them, or the array that it names."""

    type: Any
    run: Any


class Own(NamedTuple):
    """The type of an array of the thread's own. Its elements are variables."""

    dtype: Any
    shape: tuple


def is_float(type):
    return "float" in type.name


def promoted(type):
    return I32 if not is_float(type) and type.itemsize < 4 else type


def common(*types):
    """C's usual arithmetic conversions."""
    floats = [type for type in types if is_float(type)]
    if {F16, BF16} <= set(floats):
        return F32
    return max(floats or map(promoted, types), key=lambda type: (type.itemsize, type.kind == "u"))


def rounded(exact, type):
    """The float nearest to an int or a fraction, rounded once."""
    info = ml_dtypes.finfo(type)
    exponent = max(math.frexp(exact)[1] - 1, info.minexp) - info.nmant
    unit = Fraction(2) ** int(exponent)
    return np.array(math.copysign(round(exact / unit) * unit, exact)).astype(type)[()]


def either(*types):
    """The type of a value that comes from one of several places."""
    if isinstance(types[0], tuple):
        return tuple(either(*column) for column in zip(*types))
    return types[0] if len(set(types)) == 1 else common(*types)


def convert(value, type):
    if isinstance(type, tuple):
        return tuple(map(convert, value, type))
    if type.kind == "b":
        return bool(value != 0)
    is_fraction = isinstance(value, np.generic) and is_float(value.dtype)
    if is_float(type):
        if is_fraction or isinstance(value, float):
            return np.array(float(value)).astype(type)[()]
        return rounded(int(value), type)
    low, high = LIMITS[type]
    if is_fraction:
        return 0 if math.isnan(value) else int(min(max(float(value), low), high))
    return (int(value) - low) % (high - low + 1) + low


def converted(expression, type):
    return lambda thread: convert(expression.run(thread), type)


def literal(value):
    if isinstance(value, np.generic) and not isinstance(value, float):
        type = value.dtype
    elif isinstance(value, bool | float):
        type = BOOL if isinstance(value, bool) else F32
    else:
        type = next(t for t in (I32, U32, I64, U64) if LIMITS[t][0] <= value <= LIMITS[t][1])
    value = convert(value, type)
    return Typed(type, lambda thread: value)


def quotient(a, b):
    if b == 0:
        raise Fault("arithmetic")
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def signed(value):
    return value, math.copysign(1, value)


def least(a, b):
    return b if a != a or (b == b and signed(b) < signed(a)) else a


def greatest(a, b):
    return b if a != a or (b == b and signed(b) > signed(a)) else a


def fused(a, b, c, type):
    a, b, c = float(a), float(b), float(c)
    if not math.isfinite(a * b + c) or a * b + c == 0:
        return convert(a * b + c, type)
    return rounded(Fraction(a) * Fraction(b) + Fraction(c), type)


OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: quotient,
    ast.Mod: lambda a, b: a - quotient(a, b) * b,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
}
ATOMICS = {
    "asc.atomic_add": operator.add,
    "asc.atomic_sub": operator.sub,
    "asc.atomic_min": least,
    "asc.atomic_max": greatest,
    "asc.atomic_and": operator.and_,
    "asc.atomic_or": operator.or_,
    "asc.atomic_xor": operator.xor,
    "asc.atomic_exch": lambda old, new: new,
}
MATHS = {
    "math.sqrt": (np.sqrt, F32),
    "math.floor": (np.floor, F32),
    "math.ceil": (np.ceil, F32),
    "round": (np.rint, F32),
    "asc.rsqrt": (lambda x: 1 / np.sqrt(x), F32),
    "math.tanh": (math.tanh, F32),
    "math.erf": (math.erf, F32),
    "math.log2": (np.log2, F32),
    "math.exp2": (np.exp2, F32),
    "math.atan2": (math.atan2, F32),
    "math.pow": (np.power, F32),
    "math.copysign": (math.copysign, F32),
    "math.isnan": (np.isnan, BOOL),
    "math.isinf": (np.isinf, BOOL),
}


def arithmetic(op, left, right):
    """The result's type, and the operation on two values."""
    function = OPERATORS[type(op)]
    if isinstance(left, tuple):  # packed pairs
        half, each = arithmetic(op, left[0], right[0])
        return (half, half), lambda a, b: tuple(map(each, a, b))
    if isinstance(op, ast.LShift | ast.RShift):
        result = promoted(left)

        def shift(a, b):
            if not 0 <= b < 8 * result.itemsize:
                raise Fault("arithmetic")
            return convert(function(a, b), result)

        return result, shift
    result = common(left, right)
    if isinstance(op, ast.Div) and not is_float(result):
        result = F32
    return result, lambda a, b: convert(function(convert(a, result), convert(b, result)), result)


class Place(NamedTuple):
    """A variable or an element. `find` gives the container and the key."""

    type: Any
    find: Any

    def load(self, container, key):
        if isinstance(container, dict) and key not in container:
            raise Fault("uninitialized")
        return convert(container[key], self.type)

    def store(self, thread, value):
        container, key = self.find(thread)
        container[key] = convert(value, self.type)


class Body:
    """One function, for one list of argument types."""

    def __init__(self, launch, name, types):
        self.launch = launch
        definition = launch.functions[name]
        self.types, self.returns = {}, []
        self.parameters = [parameter.arg for parameter in definition.args.args]
        for parameter, type in zip(definition.args.args, types, strict=True):
            if isinstance(type, np.dtype):
                annotation = parameter.annotation and TYPES[ast.unparse(parameter.annotation)]
                self.declare(parameter.arg, type, annotation)
            else:
                self.types[parameter.arg] = type
        self.statements = self.block(definition.body)
        self.type = either(*self.returns) if self.returns else None

    def call(self, values):
        thread = {
            name: convert(value, self.types[name])
            for name, value in zip(self.parameters, values)
            if isinstance(self.types[name], np.dtype)
        }
        try:
            self.statements(thread)
        except Return as result:
            return convert(result.args[0], self.type) if result.args else None

    def declare(self, name, type, annotation=None):
        if annotation is None:
            annotation = BOOL if type == BOOL else promoted(type)
        self.types.setdefault(name, annotation)

    def place(self, node, assigned=None):
        if isinstance(node, ast.Name):
            if assigned is not None:
                self.declare(node.id, assigned)
            return Place(self.types[node.id], lambda thread: (thread, node.id))
        indices = []
        while isinstance(node, ast.Subscript | ast.Attribute):
            if isinstance(node, ast.Attribute):
                indices.insert(0, node.attr)
            else:
                indices[:0] = map(self.visit, getattr(node.slice, "elts", [node.slice]))
            node = node.value
        array = self.types[node.id]
        shape, type = array.shape, array.dtype
        fields = [index for index in indices if isinstance(index, str)]
        for field in fields:
            shape, type = shape + type[field].shape, type[field].base
        indices = [index for index in indices if not isinstance(index, str)]

        def find(thread):
            key = tuple(int(index.run(thread)) for index in indices)
            if not all(0 <= i < size for i, size in zip(key, shape, strict=True)):
                raise Fault("bounds")
            if isinstance(array, Own):
                return thread[node.id], (*fields, *key)
            return reduce(operator.getitem, fields, array), key

        return Place(type, find)

    def visit(self, node):
        return getattr(self, f"visit_{type(node).__name__}")(node)

    def block(self, nodes):
        statements = [(type(node).__name__, self.visit(node)) for node in nodes]

        def run(thread):
            for name, statement in statements:
                self.launch.executed[name] += 1
                statement(thread)

        return run

    def visit_Constant(self, node):
        return literal(node.value)

    def visit_Name(self, node):
        if isinstance(self.types[node.id], np.ndarray):
            return Typed(self.types[node.id], lambda thread: None)
        return self.visit_Subscript(node)

    def visit_Subscript(self, node):
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Tuple):
            items, index = self.visit(node.value), self.visit(node.slice)
            type = either(*items.type)

            def run(thread):
                values, chosen = items.run(thread), index.run(thread)
                if not 0 <= chosen < len(values):
                    raise Fault("bounds")
                return convert(values[chosen], type)

            return Typed(type, run)
        place = self.place(node)
        return Typed(place.type, lambda thread: place.load(*place.find(thread)))

    def visit_Attribute(self, node):
        name = ast.unparse(node)
        if isinstance(node.value, ast.BinOp):  # a field of a packed pair
            pair, side = self.visit(node.value), "xy".index(node.attr)
            return Typed(pair.type[side], lambda thread: pair.run(thread)[side])
        if not name.startswith("asc."):
            return self.visit_Subscript(node)
        return Typed(I32, lambda thread: self.launch.indices[name])

    def visit_Tuple(self, node):
        items = [self.visit(item) for item in node.elts]
        types = tuple(item.type for item in items)
        return Typed(types, lambda thread: tuple(item.run(thread) for item in items))

    def visit_UnaryOp(self, node):
        operand = self.visit(node.operand)
        if isinstance(node.op, ast.Not):
            return Typed(BOOL, lambda thread: not operand.run(thread))
        function, result = OPERATORS[type(node.op)], promoted(operand.type)
        value = converted(operand, result)
        return Typed(result, lambda thread: convert(function(value(thread)), result))

    def visit_BinOp(self, node):
        left, right = self.visit(node.left), self.visit(node.right)
        result, function = arithmetic(node.op, left.type, right.type)
        return Typed(result, lambda thread: function(left.run(thread), right.run(thread)))

    def visit_BoolOp(self, node):
        operands = [self.visit(value) for value in node.values]
        combine = all if isinstance(node.op, ast.And) else any
        return Typed(BOOL, lambda thread: combine(operand.run(thread) for operand in operands))

    def visit_Compare(self, node):
        operands = [self.visit(value) for value in [node.left, *node.comparators]]
        types = [common(a.type, b.type) for a, b in zip(operands, operands[1:])]  # noqa: RUF007

        def run(thread):
            left = operands[0].run(thread)
            for op, operand, shared in zip(node.ops, operands[1:], types):
                right = operand.run(thread)
                if not OPERATORS[type(op)](convert(left, shared), convert(right, shared)):
                    return False
                left = right
            return True

        return Typed(BOOL, run)

    def visit_IfExp(self, node):
        test, yes, no = map(self.visit, (node.test, node.body, node.orelse))
        type = either(yes.type, no.type)
        return Typed(type, lambda t: convert((yes if test.run(t) else no).run(t), type))

    def visit_Call(self, node):
        name = ast.unparse(node.func)
        if name in ATOMICS:
            return self.atomic(ATOMICS[name], *node.args)
        if name in ("asc.ldca", "asc.ldcg"):
            return self.visit(node.args[0])
        if name in ("asc.stwt", "asc.stcg"):
            return Typed(None, self.visit(ast.Assign([node.args[0]], node.args[1])))
        if name == "asc.bitcast":
            value, type = self.visit(node.args[0]), TYPES[ast.unparse(node.args[1])]
            return Typed(
                type, lambda t: convert(np.array(value.run(t), value.type).view(type)[()], type)
            )
        arguments = [self.visit(argument) for argument in node.args]
        types = [argument.type for argument in arguments]
        if name in TYPES:
            return Typed(TYPES[name], converted(arguments[0], TYPES[name]))
        if name in ("asc.half2", "asc.bfloat16x2"):
            half = F16 if name == "asc.half2" else BF16
            return Typed((half, half), lambda t: tuple(convert(a.run(t), half) for a in arguments))
        if name in MATHS:
            (function, type), values = MATHS[name], [converted(a, F32) for a in arguments]
            return Typed(
                type, lambda t: convert(function(*(np.float64(v(t)) for v in values)), type)
            )
        if name == "asc.fma":
            type = common(*types)
            values = [converted(argument, type) for argument in arguments]
            return Typed(type, lambda thread: fused(*(value(thread) for value in values), type))
        if name == "len":
            return literal(len(types[0]))
        if name == "abs":
            type = promoted(types[0])
            return Typed(type, lambda thread: convert(abs(arguments[0].run(thread)), type))
        if name in ("min", "max"):
            type, pick = common(*types), least if name == "min" else greatest
            values = [converted(argument, type) for argument in arguments]
            return Typed(type, lambda thread: reduce(pick, [value(thread) for value in values]))
        body = Body(self.launch, name, types)
        return Typed(body.type, lambda thread: body.call([a.run(thread) for a in arguments]))

    def atomic(self, function, element, operand):
        place = self.place(element)
        operand = converted(self.visit(operand), place.type)

        def run(thread):
            array, key = place.find(thread)
            value = operand(thread)
            old = place.load(array, key)
            array[key] = convert(function(old, value), place.type)
            self.launch.executed["atomic"] += 1
            return old

        return Typed(place.type, run)

    def visit_Expr(self, node):
        return self.visit(node.value).run

    def visit_Pass(self, node):
        return lambda thread: None

    def visit_Assign(self, node):
        (target,) = node.targets
        if isinstance(node.value, ast.Call) and ast.unparse(node.value.func) == "asc.local":
            shape, type = node.value.args
            type = TYPES.get(ast.unparse(type), RECORD)
            self.types[target.id] = Own(type, np.empty(ast.literal_eval(shape)).shape)
            return lambda thread: thread.update({target.id: {}})
        value = self.visit(node.value)
        if not isinstance(target, ast.Tuple):
            place = self.place(target, value.type)
            return lambda thread: place.store(thread, value.run(thread))
        places = [self.place(*pair) for pair in zip(target.elts, value.type, strict=True)]

        def run(thread):
            for place, item in zip(places, value.run(thread)):
                place.store(thread, item)

        return run

    def visit_AnnAssign(self, node):
        value = self.visit(node.value)
        self.declare(node.target.id, value.type, TYPES[ast.unparse(node.annotation)])
        place = self.place(node.target)
        return lambda thread: place.store(thread, value.run(thread))

    def visit_AugAssign(self, node):
        place, value = self.place(node.target), self.visit(node.value)
        _, function = arithmetic(node.op, place.type, value.type)

        def run(thread):
            container, key = place.find(thread)
            old = place.load(container, key)
            container[key] = convert(function(old, value.run(thread)), place.type)

        return run

    def visit_If(self, node):
        test, yes, no = self.visit(node.test), self.block(node.body), self.block(node.orelse)
        return lambda thread: (yes if test.run(thread) else no)(thread)

    def loop(self, iterations, nodes):
        body = self.block(nodes)

        def run(thread):
            for _ in iterations(thread):
                try:
                    body(thread)
                except Continue:
                    continue
                except Break:
                    break

        return run

    def visit_While(self, node):
        test = self.visit(node.test)

        def iterations(thread):
            while test.run(thread):
                yield

        return self.loop(iterations, node.body)

    def visit_For(self, node):
        subject = node.iter.args[0] if ast.unparse(node.iter.func) == "asc.unroll" else node.iter
        bounds = [self.visit(argument) for argument in subject.args]
        type = common(*(bound.type for bound in bounds))
        place = self.place(node.target, type)

        def iterations(thread):
            values = [convert(bound.run(thread), type) for bound in bounds]
            if values[2:] == [0]:
                raise Fault("arithmetic")
            for value in range(*values):
                yield place.store(thread, value)

        return self.loop(iterations, node.body)

    def visit_Break(self, node):
        return jump(Break)

    def visit_Continue(self, node):
        return jump(Continue)

    def visit_Return(self, node):
        if node.value is None:
            return jump(Return)
        value = self.visit(node.value)
        self.returns.append(value.type)
        return jump(Return, value)


def jump(exception, *values):
    def run(thread):
        raise exception(*(value.run(thread) for value in values))

    return run


class Evaluation:
    """Runs the function `kernel` of `source`, and updates the array arguments in place.

    `faults` holds the kind of each thread's first fault. `executed` counts statements by kind.
    """

    def __init__(self, source, grid, block, arguments):
        nodes = ast.parse(source).body
        self.functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
        self.indices = {"asc.gridDim.x": grid, "asc.blockDim.x": block}
        self.faults, self.executed = set(), Counter()
        with np.errstate(all="ignore"):
            types = [a if isinstance(a, np.ndarray) else literal(a).type for a in arguments]
            kernel = Body(self, "kernel", types)
            for b, t in np.ndindex(grid, block):
                self.indices |= {"asc.blockIdx.x": b, "asc.threadIdx.x": t}
                try:
                    kernel.call(arguments)
                except Fault as fault:
                    self.faults.add(fault.args[0])
