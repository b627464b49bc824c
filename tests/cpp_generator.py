"""Random C++ without undefined behaviour: each program defines `int run(int n)`."""

import random

INTEGERS = "bool int8_t uint8_t short uint16_t int unsigned long uint64_t".split()
TYPES = [*INTEGERS, "int", "unsigned", "float", "float"]
LITERALS = "0 1 2 3 7 -1 -5 31 200 65535 1u 40u 0x80000000u 2147483647 -3L 1UL 'a' true".split()
SHARED = """
template <class T> D T divide(T a, T b) { return b == 0 || b == T(-1) ? a : a / b; }
template <class T> D T modulo(T a, T b) { return b == 0 || b == T(-1) ? a : a % b; }
D float tame(float x) { return x > -100.0f && x < 100.0f ? x : 0.5f; }
struct Cell {
    short small = 3;
    unsigned parts[2];
    D int mixed(int by) const { return small * by ^ parts[by & 1]; }
    D Cell& operator+=(int by) { small += by; parts[1] -= by; return *this; }
};
struct Tally {
    int& total;
    int step;
    D ~Tally() { total = total * 3 + step; }
};
D int twice(int x) { return x * 2; }
D int flipped(int x) { return ~x; }
"""


class Generator:
    def __init__(self, seed):
        self.random, self.count, self.helpers = random.Random(seed), 0, []
        self.pick = self.random.choice

    def program(self):
        text = SHARED + self.classes()
        for number in range(self.random.randint(0, 2)):
            first, second, result = (self.pick(INTEGERS) for _ in range(3))
            head = f"D {result} helper{number}({first} n, const {second}& m)"
            text += self.function(head, {"n": first}, ["m"])
            self.helpers.append(f"helper{number}")
        return text + self.function("D int run(int n)", {"n": "int"}, [])

    def classes(self):
        """Each program has its own layouts, defaults and conversions."""
        a, b, c, d, e, f = (self.pick(INTEGERS) for _ in range(6))
        one, two, three = (self.pick(LITERALS) for _ in range(3))
        widths = [self.random.randint(1, most) for most in (7, 16, 31)]
        return f"""
struct Base {{
    static constexpr {a} SCALE = {a}({one});
    static const int STEPS[3];
    {b} first = {b}({two});
    D Base() {{}}
    D Base(const {c}& x, {d} y = {d}({three})) : first(x + y) {{}}
    D static int scaled(int x) {{ return x * SCALE + STEPS[x & 1]; }}
}};
const int Base::STEPS[3] = {{{self.random.randint(-9, 9)}, 4}};
struct Flags {{
    {self.pick(["uint8_t", "int8_t", "int"])} low : {widths[0]};
    {self.pick(["short", "uint16_t", "int"])} middle : {widths[1]};
    {self.pick(["unsigned", "int", "long"])} high : {widths[2]};
}};
struct Derived : {self.pick(["Flags, Base", "Base, Flags"])} {{
    {e} own[2];
    D Derived(int x) : Flags{{}}, Base(x), own{{{e}(x)}} {{ high = x; }}
    D Derived(int x, float y) : Derived(x + int(y)) {{ low = x; own[1] = first; }}
    D long all() const {{ return first + own[0] * 3L + own[1] * 5L + low + middle * 7L + high; }}
}};
union Word {{
    unsigned whole{self.pick(["", " = 77"])};
    uint8_t bytes[4];
    struct {{ short left; uint16_t right; }} halves;
}};
struct Nest {{ {f} head; Word word; Base bases[2]; }};
"""

    def function(self, head, variables, constants):
        self.variables, self.constants = dict(variables), list(constants)
        lines = [
            "int row[4] = {int(n), 5}, other[4] = {1, 2, 3, 4}, *p = row;",
            "Cell cell{short(n), {1}}, spare = {};",
            f"Derived derived{self.pick(['(n)', '{int(n), 2}', ' = int(n)', ' = {5, 1.5f}'])};",
            f"Word word{self.pick(['{}', '{unsigned(n)}', ' = {9}'])};",
            f"Nest nest{self.pick(['{}', '{1, {2}, {{3}, {1, 1}}}', ' = {0, word, {derived}}'])};",
            "int tally = 1;",
        ]
        lines += [self.declaration() for _ in range(3)]
        lines += self.statements(self.random.randint(3, 7), 0, "")
        parts = [f"long(tame({v}) * 64)" if t == "float" else v for v, t in self.variables.items()]
        parts += ["row[0]", "row[n & 3]", "other[n >> 2 & 3]", "*p", "cell.mixed(n)", "spare.small"]
        parts += ["derived.all()", "word.whole", "nest.head", "nest.word.halves.left", "tally"]
        parts += ["nest.bases[0].first", "nest.bases[1].first"]
        lines.append("uint64_t hash = 0;")
        lines += [f"hash = hash * 1000003 + {part};" for part in parts]
        return f"{head} {{\n" + "\n".join(lines) + "\nreturn hash ^ hash >> 32;\n}\n"

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def declaration(self):
        kind, name = self.pick(TYPES), self.name()
        text = f"{kind} {name} = {self.value(kind)};"
        self.variables[name] = kind
        return text

    def value(self, kind):
        return self.real(2) if kind == "float" else self.integer(3)

    def place(self):
        whole = [name for name, kind in self.variables.items() if kind != "float"]
        index = f"({self.pick(whole)} + {self.random.randint(0, 3)}) & "
        parts = [f"row[{index}3]", f"p[{index}1]", "*p", "cell.small", f"cell.parts[{index}1]"]
        members = "derived.low derived.middle derived.high derived.first word.halves.left".split()
        members += [f"word.bytes[{index}3]", f"nest.bases[{index}1].first", "nest.word.whole"]
        members += [
            f"({self.pick(whole)} & 1 ? row[1] : (tally, other[0]))",
            "(n ? word : nest.word).whole",
        ]
        parts += [self.pick(members), self.pick(members), "other[2]", "((uint8_t*)other)[5]"]
        return self.pick([*whole, *whole, *parts])

    def integer(self, depth):
        if not depth or self.random.random() < 0.15:
            return self.pick([self.place(), self.place(), self.pick(LITERALS + self.constants)])
        a, b, kind = self.integer(depth - 1), self.integer(depth - 1), self.pick(INTEGERS[5:])
        forms = [
            lambda: f"({a} {self.pick('+-*&|^+-')} {b})",
            lambda: f"({a} {self.pick('+-*')} {b})",
            lambda: f"({a} {self.pick(['<', '<=', '==', '!=', '>', '&&', '||'])} {b})",
            lambda: f"({a} {self.pick(['<<', '>>'])} ({b} & 31))",
            lambda: f"{self.pick(['divide', 'modulo'])}<{kind}>({a}, {b})",
            lambda: f"({a} {self.pick('/%')} {self.pick(['3', '8', '-4', '10u'])})",
            lambda: f"({self.pick('-~!+')} {a})",
            lambda: f"static_cast<{self.pick(INTEGERS)}>({a})",
            lambda: f"({self.integer(depth - 1)} ? {a} : {b})",
            lambda: f"int(tame({self.real(depth - 1)}))",
            lambda: f"({self.real(depth - 1)} < {a})",
            lambda: f"cell.mixed({a})",
            lambda: self.pick(["Base::scaled({})", "derived.scaled({})"]).format(a),
            lambda: self.pick(["Base(+ {}, {}).first", "Derived(+ {}, 1 & {}).all()"]).format(a, b),
            lambda: f"Word{{unsigned({a})}}.bytes[3 & {b}]",
            lambda: f"({a} & 1 ? twice : flipped)({b})",
            lambda: f"[&](auto x) {{ return x + {b}; }}({a})",
            lambda: f"{self.pick(self.helpers)}({a}, {b})" if self.helpers and depth == 3 else a,
        ]
        return self.pick(forms)()

    def real(self, depth):
        floats = [name for name, kind in self.variables.items() if kind == "float"]
        if not depth:
            return self.pick([*floats, "0.25f", "-1.7f", f"float({self.place()})"])
        other = self.pick([self.real, self.integer])(depth - 1)
        return f"({self.real(depth - 1)} {self.pick('+-*/')} {other})"

    def statements(self, count, depth, within):
        return [self.statement(depth, within) for _ in range(count)]

    def block(self, depth, within):
        outer = dict(self.variables)
        lines = self.statements(self.random.randint(1, 3), depth + 1, within)
        self.variables = outer
        return "{\n" + "\n".join(lines) + "\n}"

    def statement(self, depth, within):
        """`within` has the jumps that are allowed here."""
        if depth < 3 and self.random.random() < 0.45 - 0.1 * depth:
            return self.compound(depth, within)
        sign, test = self.pick(["=", "+=", "-=", "*=", "^=", "|=", "&="]), self.integer(2)
        jump = self.pick([*within.split(), *within.split(), f"return {self.integer(1)}"])
        name, kind = self.pick(list(self.variables.items()))
        forms = [
            self.declaration,
            lambda: f"{self.place()} {sign} {self.integer(3)};",
            lambda: f"{self.place()} {sign} {self.integer(2)};",
            lambda: f"{name} = {self.value(kind)};",
            lambda: self.pick(["++{};", "{}--;"]).format(name) if kind != "bool" else ";",
            lambda: f"if (({test} & 7) == 1) {jump};",
            lambda: f"p = ({test} & 1 ? row : other) + ({self.integer(1)} & 2);",
            lambda: f"({test} & 1 ? cell : spare) += {self.integer(1)};",
            lambda: "{ Cell old = cell; cell = spare; spare = old; }",
            lambda: f"Tally {self.name()}{{tally, int({self.integer(1)})}};",
            lambda: f"derived = {{int({self.integer(1)}), 3}};",
            lambda: f"static_cast<Base&>(derived) = nest.bases[1 & {self.integer(1)}];",
            lambda: f"({test} & 1 ? nest.bases[1] : derived) = Base(+ {self.integer(1)});",
            lambda: f"for (long each : {{long({self.integer(1)}), 2L}}) word.whole += each;",
            lambda: f"for (int& each : row) each {sign} {self.integer(1)};",
        ]
        return self.pick(forms)()

    def compound(self, depth, within):
        test, counter, form = self.integer(2), self.name(), self.random.randrange(6)
        if form < 2:
            orelse = f" else {self.block(depth, within)}" * form
            return f"if ({test} & 1) {self.block(depth, within)}{orelse}"
        if form == 2:
            labels = self.random.sample(["case 0", "case 1", "case 3", "default"], 3)
            inner = f"{within} break"
            arms = (f"{x}: {self.block(depth, inner)} {self.pick(['', 'break;'])}" for x in labels)
            return f"switch ({test} & 3) {{ {' '.join(arms)} }}"
        limit = self.pick(["3", f"int({test} & 3)"])
        self.constants.append(counter)
        body = self.block(depth, "break continue")
        self.constants.pop()
        if form == 3:
            return f"{{ int {counter} = 0; do {body} while (++{counter} < {limit}); }}"
        if form == 4:
            return f"{{ int {counter} = {limit}; while ({counter}--) {body} }}"
        pragma = self.pick(["", "\n#pragma unroll\n", "\n#pragma unroll 2\n"])
        return f"{pragma}for (int {counter} = 0; {counter} < {limit}; {counter}++) {body}"


def program(seed):
    return Generator(seed).program()
