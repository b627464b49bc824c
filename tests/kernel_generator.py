"""Seeded random kernels with divergent control flow and mixed types.

They compile, end, and have no races: a thread stores to its own rows only, and every atomic on a
row of `shared` is the same commutative operation. A few fault, so that faults are compared too.
"""

import importlib.util
import random
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from thread_by_thread import RECORD

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "bfloat16"]
ATOMICS = ["add", "sub", "min", "max", "and", "or", "xor"]
INPUTS = {f"x_{type}": type for type in INTEGERS + FLOATS}
LENGTH = 16  # of each input
SLOTS = 8  # in each thread's row of an output
HEADER = "import math\n\nfrom histostory import asc\n"
RECORDS = """
Inner = asc.struct({"count": asc.int64, "values": (asc.float32, 2)})
Record = asc.struct({"tag": asc.uint8, "inner": Inner})
"""
EDGES = [127, 128, 255, 32767, 65535, 2**24 + 1, 2**31 - 1, 2**32 - 1, 2**32, 2**63 - 1, 2**64 - 1]


class Program(NamedTuple):
    """A module that defines `kernel`, and how to launch it."""

    source: str
    grid: int
    block: int
    arguments: dict

    def fresh_arguments(self):
        return [a.copy() if isinstance(a, np.ndarray) else a for a in self.arguments.values()]


def load(source, path):
    """Import `source` from a new file, where the compiler can read it."""
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Writer:
    """Writes one function. An expression's kind is "int" or "float"; C's rules give its type."""

    def __init__(self, rng, functions, inputs, results, risk):
        self.rng = rng
        self.functions = functions  # name: (kinds of the parameters, kinds of the results)
        self.inputs = inputs
        self.results = results
        self.risk = risk  # the chance of leaving out a guard
        self.lines, self.indent, self.loops, self.names = [], 1, 0, 0
        self.readable = {"int": ["t", "n"], "float": []}
        self.writable = {}  # name: type
        self.seen = {"int": [], "float": []}  # expressions to repeat
        self.arrays = []  # of the thread's own: (name, type, length)

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *choices):
        return self.rng.choice(choices)

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def emit(self, line):
        self.lines.append("    " * self.indent + line)

    @contextmanager
    def under(self, header, loop=False):
        self.emit(header)
        saved = self.readable, self.writable, self.seen, [*self.arrays]
        self.readable = {kind: [*names] for kind, names in self.readable.items()}
        self.seen = {kind: [*texts] for kind, texts in self.seen.items()}
        self.writable = dict(self.writable)
        self.indent, self.loops = self.indent + 1, self.loops + loop
        yield
        self.indent, self.loops = self.indent - 1, self.loops - loop
        self.readable, self.writable, self.seen, self.arrays = saved

    def define(self, name, type):
        self.readable[kind_of(type)].append(name)
        self.writable[name] = type

    def guarded(self, safe, unsafe):
        return unsafe if self.chance(self.risk) else safe

    def input(self, kind):
        return self.pick(*(name for name in self.inputs if kind_of(INPUTS[name]) == kind))

    def own(self, kind):
        slot = self.pick(self.rng.randrange(SLOTS), f"{self.leaf('int')} & {SLOTS - 1}")
        return self.pick(f"{kind}s[t, {slot}]", f"{kind}s[t][{slot}]")

    def position(self, length):
        index = f"{self.leaf('int')} & {length - 1}"
        return self.pick(self.rng.randrange(length), self.guarded(index, f"{index} + {length}"))

    def field(self, kind):
        if kind == "float":
            return f"inner.values[{self.position(2)}]"
        return self.pick("tag", "inner.count")

    def part(self, kind):
        """An element of one of the thread's arrays, or a field of a record."""
        fitting = [each for each in self.arrays if each[1] == "Record" or kind_of(each[1]) == kind]
        if not fitting or (self.results is None and self.chance(0.2)):
            return f"records[t].{self.field(kind)}" if self.results is None else self.own(kind)
        name, type, length = self.pick(*fitting)
        element = f"{name}[{self.position(length)}]"
        return f"{element}.{self.field(kind)}" if type == "Record" else element

    def leaf(self, kind):
        if self.readable[kind] and self.chance(0.7):
            return self.pick(*self.readable[kind])
        if kind == "float":
            return self.pick("0.0", "1.0", "0.1", "2.5", "(-0.75)", "1e-3", "3e9", "1e30")
        return str(self.pick(*EDGES) if self.chance(0.2) else self.rng.randint(-4, 9))

    def small(self, depth=1):
        """An int32 from -4 to 4."""
        return f"(int({self.value('int', depth)}) % 5)"

    def number(self, depth):
        return self.value(self.pick("int", "int", "float"), depth)

    def value(self, kind, depth=2):
        if self.seen[kind] and self.chance(0.2):
            return self.pick(*self.seen[kind])
        if depth <= 0 or self.chance(0.1):
            return self.leaf(kind)
        forms = [self.common_form, self.int_form if kind == "int" else self.float_form]
        text = self.pick(*forms)(kind, depth - 1)
        if len(text) < 100:
            self.seen[kind].append(text)
        return text

    def common_form(self, kind, depth):
        a, b = self.value(kind, depth), self.value(kind, depth)
        match self.rng.randrange(11):
            case 8 | 9:
                return self.part(kind)
            case 10:
                items = self.pick(f"{a}, {b}", "3, 5" if kind == "int" else "0.5, -0.0")
                return f"({items})[{self.guarded(f'(t + {self.small(0)}) & 1', 't')}]"
            case 0:
                return f"({a} if {self.condition(depth)} else {b})"
            case 1:
                return f"{self.pick('min', 'max')}({a}, {b})"
            case 2:
                return self.pick(f"abs({a})", f"(-{self.typed(kind, depth)})")
            case 3:
                index = self.value("int", depth)
                index = self.guarded(f"{index} & {LENGTH - 1}", f"{index} - {LENGTH // 2}")
                return f"{self.input(kind)}[{index}]"
            case 4:
                return self.pick("{}", "{}", "asc.ldca({})", "asc.ldcg({})").format(self.own(kind))
            case 5:
                i, x = self.index(), self.input(kind)
                return f"({x}[{i}] if 0 <= {i} < len({x}) else {a})"
            case 6 if names := [f for f, (_, kinds) in self.functions.items() if kinds == [kind]]:
                return self.call(self.pick(*names), depth)
        return f"({a} {self.pick('+', '-', '*')} {b})"

    def int_form(self, kind, depth):
        a, b = self.value(kind, depth), self.value(kind, depth)
        match self.rng.randrange(7):
            case 6:  # max drops a NaN, whose bits are nobody's promise
                return f"asc.bitcast(max(float({self.value('float', depth)}), -9.0), asc.int32)"
            case 0:
                divisor = self.pick(f"({b} | 1)", self.pick("1", "2", "3", "8", "-1", "-4"))
                return f"({a} {self.pick('//', '%')} {self.guarded(divisor, b)})"
            case 1:
                return f"({a} {self.pick('<<', '>>')} {self.guarded(f'({b} & 31)', b)})"
            case 2:
                return f"({a} {self.pick('//', '%')} {b} if {b} else ~{a})"
            case 3:
                return f"({a} {self.pick('&', '|', '^')} {b})"
            case 4:
                return f"({self.comparison(depth)} + {a})"
        return self.typed(kind, depth)

    def float_form(self, kind, depth):
        a = self.value(kind, depth)
        match self.rng.randrange(10):
            case 5:
                name = self.pick(
                    "round", "asc.rsqrt", "math.tanh", "math.erf", "math.log2", "math.exp2"
                )
                return f"{name}({a})"
            case 6:
                b = self.value(kind, depth)
                return self.pick(
                    f"math.atan2({a}, {b})", f"math.pow({a}, {b})", f"asc.fma({a}, {b}, {a})"
                )
            case 7:
                pair, b = self.pick("asc.half2", "asc.bfloat16x2"), self.number(depth)
                return f"({pair}({a}, 3) {self.pick(*'+-*/')} {pair}({b}, {b})).{self.pick(*'xy')}"
            case 8:
                return f"float(asc.float8_{self.pick('e4m3', 'e5m2')}({a}))"
            case 9:
                half = self.pick("float16", "bfloat16")
                return f"asc.bitcast(asc.uint16({self.value('int', depth)}), asc.{half})"
            case 0:
                return f"({self.number(depth)} / {self.number(depth)})"
            case 1:
                return f"math.{self.pick('floor', 'ceil', 'sqrt')}(abs({a}))"
            case 2 | 3:
                return f"({a} {self.pick('+', '-', '*')} {self.number(depth)})"
        return self.typed(kind, depth)

    def typed(self, kind, depth):
        return f"asc.{self.pick(*(INTEGERS if kind == 'int' else FLOATS))}({self.number(depth)})"

    def index(self):
        """An index that is out of range in some threads."""
        return f"(int({self.leaf('int')}) % 29 - 4)"

    def comparison(self, depth):
        text = self.number(depth)
        for _ in range(self.pick(1, 1, 1, 2)):
            text += f" {self.pick('<', '<=', '>', '>=', '==', '!=')} {self.number(depth)}"
        return f"({text})"

    def condition(self, depth=1):
        i, x = self.index(), self.pick(*self.inputs)
        match self.rng.randrange(9):
            case 0 if depth > 0:
                a, b = self.condition(depth - 1), self.condition(depth - 1)
                return self.pick(f"({a} and {b})", f"({a} or {b})", f"({a} and not {b})")
            case 1:
                return f"({i} >= 0 and {i} < n and {x}[{i}] > {self.number(0)})"
            case 2:
                return f"({i} < 0 or {i} >= n or {x}[{i}] < {self.number(0)})"
            case 3:
                return f"(0 <= {i} < n != {x}[{i}])"
            case 4:
                return self.pick(self.number(depth), f"math.isnan({self.value('float', depth)})")
            case 5 | 6:
                return f"((t + {self.value('int', depth)}) % {self.pick(2, 3, 5)} == 0)"
        return self.comparison(depth)

    def fitted(self, text, type):
        """`text`, of the same kind as `type`, in a form that a variable of `type` accepts."""
        return text if type in ("int64", "uint64", "float32") else f"asc.{type}({text})"

    def call(self, name, depth=1):
        values = [self.value(kind, depth) for kind in self.functions[name][0]]
        return f"{name}({', '.join(['t', 'n', 'ints', 'floats', *self.inputs, *values])})"

    def record(self, text, kind):
        """Make a value count towards the output."""
        slot = f"ints[t, {self.rng.randrange(SLOTS)}]"
        if kind == "int":
            self.emit(f"{slot} = {slot} * 31 + {text}")
        else:
            self.emit(f"{slot} += asc.int64({text} * 4096.0)")
            self.emit(f"{self.own(kind)} = {text}")

    def declaration(self):
        name, type = self.name(), self.pick("int32", *INTEGERS, *FLOATS, *FLOATS)
        value = self.value(kind_of(type))
        if self.chance(0.3):
            self.emit(f"{name} = {value} + 0")  # of a type that only the compiler knows
            self.readable[kind_of(type)].append(name)
            return
        if np.dtype(type).itemsize >= 4 and self.chance(0.5):
            self.emit(f"{name}: asc.{type} = {self.fitted(value, type)}")
        else:
            self.emit(f"{name} = asc.{type}({value})")
        self.define(name, type)

    def assignment(self):
        name, type = self.pick(*self.writable.items())
        operators = ["", "", "+", "-", "*"] + (["^", "|"] if type in INTEGERS else ["/"])
        self.emit(f"{name} {self.pick(*operators)}= {self.fitted(self.value(kind_of(type)), type)}")

    def tuple_assignment(self):
        a, type = self.pick(*self.writable.items())
        kind = kind_of(type)
        b = self.pick(*(name for name, other in self.writable.items() if other == type))
        p, q = self.own(kind), self.own(kind)
        forms = [
            f"{a}, {b} = {b}, {a}",
            f"{a}, {b} = {b}, {a} + {b}",
            f"{p}, {q} = {q}, {p}",
            f"{a}, {p} = {self.fitted(p, type)}, {a}",
        ]
        self.emit(self.pick(*forms))

    def store(self):
        kind = self.pick("int", "int", "float")
        if self.chance(0.5):
            self.record(self.value(kind), kind)
        elif self.chance(0.3):
            self.emit(f"asc.{self.pick('stwt', 'stcg')}({self.own(kind)}, {self.value(kind)})")
        else:
            target = self.pick(self.own, self.part)(kind)
            self.emit(f"{target} {self.pick('', '+', '-')}= {self.value(kind)}")

    def local_array(self):
        name, counter, length = self.name(), self.name(), self.pick(2, 4)
        type = self.pick("Record", *FLOATS, *INTEGERS[::2])
        self.emit(f"{name} = asc.local({length}, {type if type == 'Record' else f'asc.{type}'})")
        with self.under(f"for {counter} in range({self.guarded(length, length - 1)}):"):
            self.define(counter, "int32")
            if type != "Record":
                self.emit(f"{name}[{counter}] = {self.value(kind_of(type), 1)}")
            else:
                for field in "tag", "inner.count", "inner.values[0]", "inner.values[1]":
                    value = self.value("float" if "[" in field else "int", 1)
                    self.emit(f"{name}[{counter}].{field} = {value}")
        self.arrays.append((name, type, length))

    def atomic(self):
        row = self.rng.randrange(len(ATOMICS))
        if self.results is None and self.chance(0.8):
            element = f"shared[{row}, {self.value('int', 1)} & 3]"
            self.emit(f"asc.atomic_{ATOMICS[row]}({element}, {self.value('int')})")
        else:
            name, operation = self.name(), self.pick(*ATOMICS, "exch")
            self.emit(f"{name} = asc.atomic_{operation}({self.own('int')}, {self.value('int')})")
            self.define(name, "int64")

    def call_statement(self):
        if not self.functions:
            return self.store()
        function = self.pick(*self.functions)
        kinds = self.functions[function][1]
        names = [self.name() for _ in kinds]
        self.emit((", ".join(names) + " = " if names else "") + self.call(function))
        for name, kind in zip(names, kinds):
            self.readable[kind].append(name)
            self.record(name, kind)

    def return_statement(self):
        self.emit(f"return {', '.join(self.value(kind) for kind in self.results or [])}".strip())

    def jump(self):
        with self.under(f"if {self.condition()} and (t + {self.small(0)}) % 3 == 0:"):
            if self.chance(0.3):
                self.store()
            if self.loops and self.chance(0.8):
                self.emit(self.pick("break", "continue"))
            else:
                self.return_statement()

    def branch(self, depth):
        for keyword in ["if"] + ["elif"] * self.pick(0, 0, 1, 2):
            with self.under(f"{keyword} {self.condition()}:"):
                self.block(depth)
        if self.chance(0.5):
            with self.under("else:"):
                self.block(depth)
                if self.loops and self.chance(0.2):
                    self.emit(self.pick("break", "continue"))

    def loop_body(self, counter, depth):
        self.block(depth)
        if self.chance(0.6):
            with self.under(f"if (t + {counter}) % 3 == 0:"):
                self.emit(self.pick("break", "continue", "continue"))
            self.record(counter, "int")

    def for_loop(self, depth):
        name, start, stop = self.name(), self.small(), self.small()
        step = self.guarded(f"({self.small()} | 1)", self.small())
        if self.chance(0.3):
            self.emit(f"{name} = {self.small()}")
            self.define(name, "int32")
            start = self.pick(start, name)
        bounds = [
            self.pick("0", "1", "3", "n // 5", f"abs({stop})"),
            f"{start}, {stop} + 2",
            f"{start}, {stop}, {step}",
            f"{start}, {stop} - 2, -2",
            "t % 7, 9, 3",
        ]
        form = self.pick("{}", "{}", "asc.unroll({})", "asc.unroll({}, 1)", "asc.unroll({}, 3)")
        subject = form.format(f"range({self.pick(*bounds)})")
        with self.under(f"for {name} in {subject}:", loop=True):
            self.define(name, "int32")
            self.loop_body(name, depth)

    def while_loop(self, depth):
        name = self.name()
        self.emit(f"{name} = {self.small()}")
        self.readable["int"].append(name)
        test = self.pick("True", f"{name} < 3", f"{name} < 3 and {self.condition()}")
        with self.under(f"while {test}:", loop=True):
            self.emit(f"{name} += {self.pick('1', '2', '1 + t % 2')}")
            if test == "True":
                with self.under(f"if {name} > 3:"):
                    self.emit("break")
            self.loop_body(name, depth)

    def partial_assignment(self, depth):
        """Assign a variable on some paths only, and read it where a flag says that it is set."""
        name, flag, kind = self.name(), self.name(), self.pick("int", "float")
        self.emit(f"{flag} = False")
        loop = self.chance(0.5)
        header = f"for {self.name()} in range({self.small()}):" if loop else "if t % 4 != 0:"
        with self.under(header, loop):
            self.block(depth)
            with self.under(f"if {self.condition()}:"):
                self.emit(f"{name}, {flag} = {self.value(kind)}, True")
        with self.under(f"if {flag if not self.chance(5 * self.risk) else 't >= 0'}:"):
            self.record(name, kind)

    def block(self, depth, length=None):
        simple = [self.declaration, self.assignment, self.assignment, self.tuple_assignment]
        simple += [
            self.store,
            self.store,
            self.atomic,
            self.call_statement,
            self.jump,
            self.local_array,
        ]
        nested = [self.branch, self.branch, self.for_loop, self.for_loop, self.while_loop]
        for _ in range(length or self.rng.randint(1, 3)):
            if depth > 0 and self.chance(0.45):
                self.pick(*nested, self.partial_assignment)(depth - 1)
            else:
                self.pick(*simple)()

    def start(self):
        for type in ("int32", "float32", self.pick(*INTEGERS), self.pick(*INTEGERS, *FLOATS)):
            name = self.name()
            self.emit(f"{name} = asc.{type}({self.input(kind_of(type))}[(t + {self.names}) % n])")
            self.define(name, type)
        self.local_array()

    def source(self, decorator, name, parameters):
        head = [f"@asc.{decorator}", f"def {name}({', '.join(parameters)}):"]
        return "\n".join([*head, *self.lines, ""])


def kind_of(type):
    return "float" if type in FLOATS else "int"


def random_input(rng, type):
    if type in FLOATS:
        values = rng.normal(0, 20, LENGTH).astype(type)
        values[rng.integers(LENGTH, size=2)] = rng.choice([np.nan, np.inf, -0.0, 1e-7, 6e4], 2)
        return values
    limits = np.iinfo(type)
    values = rng.integers(limits.min, limits.max, LENGTH, type, endpoint=True)
    values[::2] = rng.integers(-9, 10, LENGTH // 2).astype(type)
    values[1], values[3] = limits.min, limits.max
    return values


def generate(seed, depth=3, length=5):
    """The program of `seed`, with `length` statements at the top and nested `depth` deep."""
    rng = random.Random(seed)
    inputs = [f"x_{type}" for type in rng.sample(INTEGERS, 2) + rng.sample(FLOATS, 1 + seed % 2)]
    risk = rng.choice([0, 0, 0, 0.05])
    functions, parts = {}, [HEADER + RECORDS]
    for index in range(rng.randint(0, 2)):
        kinds = rng.choices(["int", "float"], k=rng.randint(1, 2))
        results = rng.choices(["int", "float"], k=rng.choice([0, 1, 1, 1, 2]))
        writer = Writer(rng, dict(functions), inputs, results, risk)
        parameters = ["t", "n", "ints", "floats", *inputs]
        for kind in kinds:
            parameters.append(name := writer.name())
            writer.readable[kind].append(name)
        writer.start()
        writer.block(1, 2)
        writer.jump()
        writer.return_statement()
        parts.append(writer.source("function", f"f{index}", parameters))
        functions[f"f{index}"] = kinds, results

    grid, block = rng.choice([(1, 1), (1, 32), (1, 45), (2, 7), (2, 33), (3, 20)])
    data = np.random.default_rng(seed)
    arguments = {
        "ints": np.ones((grid * block, SLOTS), np.int64),
        "floats": np.ones((grid * block, SLOTS), rng.choice(["float32", *FLOATS])),
        "shared": data.integers(1 << 20, size=(len(ATOMICS), 4)).astype(
            rng.choice(["int32", "uint32", "int64", "uint64"])
        ),
        "records": np.ones(grid * block, RECORD),
        **{name: random_input(data, INPUTS[name]) for name in inputs},
        "n": rng.randint(LENGTH // 2, LENGTH),
    }
    writer = Writer(rng, functions, inputs, None, risk)
    writer.emit("t = asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x")
    writer.readable["int"] += ["asc.blockIdx.x", "asc.threadIdx.x"]
    writer.start()
    writer.block(depth, length)
    for kind, names in writer.readable.items():
        for name in names:
            if name.startswith("v"):
                writer.record(name, kind)
    parts.append(writer.source("kernel", "kernel", arguments))
    return Program("\n\n".join(parts), grid, block, arguments)
