"""The register instructions that work lane by lane, on each type that the vendor lists."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from register_bench import (
    Case,
    Group,
    failures,
    lowest_bits,
    mask,
    other_register,
    padded,
    register,
)
from register_numbers import (
    COMPLEX,
    DTYPES,
    FLOATS,
    INTEGERS,
    NUMBERS,
    bits_of,
    clamped,
    is_float,
    saturated,
    size_of,
    to_floats,
    whole,
    wrapped,
)

REAL = ["float16", "float32"]
SIGNED = ["int8", "int16", "int32", "int64"]
WIDE = INTEGERS[2:]
WORDS = ["int32", "uint32"]


def exactly(function):
    """Floats are rounded once to their type, and integers keep their low bits."""

    def rule(*operands):
        dtype = operands[0].dtype
        if is_float(dtype):
            return function(*(each.astype(np.float64) for each in operands)).astype(dtype)
        return wrapped(function(*(each.astype(object) for each in operands)), dtype)

    return rule


def without_subnormals(function):
    def flushed(values):
        is_small = np.abs(values) < np.finfo(values.dtype).smallest_normal
        return np.where(is_small, np.copysign(0, values), values)

    return lambda *operands: flushed(exactly(function)(*map(flushed, operands)))


def maximum(a, b):
    """NaN wins, and +0 is greater than -0."""
    if not is_float(a.dtype):
        return np.maximum(a, b)
    return np.where(np.isnan(a) | (a > b) | ((a == b) & np.signbit(b)), a, b)


def minimum(a, b):
    return -maximum(-a, -b) if is_float(a.dtype) else np.minimum(a, b)


def leaky(a, slopes):
    """By the vendor's table of special values, +0 passes whatever its slope, and -0 does not."""
    return np.where(np.signbit(a), exactly(operator.mul)(a, slopes), a)


def multiply_add(a, b, c):
    if not is_float(a.dtype):
        return exactly(lambda a, b, c: a * b + c)(a, b, c)

    def fused(x, y, z):
        plain = x * y + z
        is_special = plain == 0 or not math.isfinite(plain)
        return plain if is_special else Fraction(x * y) + Fraction(z)

    return to_floats(map(fused, *(e.astype(float).tolist() for e in (a, b, c))), a.dtype)


def on_bits(function):
    return lambda *operands: function(*map(bits_of, operands))


add, subtract, multiply = map(exactly, (operator.add, operator.sub, operator.mul))

# The function, its row, the types that it takes, its operands, and its rule. `c` is the old result.
PLAIN = [
    ("Add", "Add", NUMBERS, "ab", add),
    ("Adds", "Add", NUMBERS, "as", add),
    ("Sub", "Sub", NUMBERS, "ab", subtract),
    ("Mul", "Mul", WIDE + FLOATS, "ab", multiply),
    ("Muls", "Mul", WIDE + REAL, "as", multiply),
    ("Div", "Div", REAL, "ab", without_subnormals(operator.truediv)),
    ("Max", "Max", NUMBERS, "ab", maximum),
    ("Maxs", "Max", NUMBERS, "as", maximum),
    ("Min", "Min", NUMBERS, "ab", minimum),
    ("Mins", "Min", NUMBERS, "as", minimum),
    ("Abs", "Abs", SIGNED + REAL, "a", exactly(abs)),
    ("Neg", "Neg", SIGNED + REAL, "a", exactly(operator.neg)),
    ("Relu", "Relu", ["int32", "int64", *REAL], "a", lambda a: maximum(a, np.zeros_like(a))),
    ("Prelu", "Prelu", REAL, "ab", leaky),
    ("LeakyRelu", "Prelu", REAL, "as", leaky),
    ("AbsSub", "AbsSub", ["int64", *REAL], "ab", lambda a, b: np.abs(subtract(a, b))),
    ("And", "And", ["bool", *INTEGERS], "ab", operator.and_),
    ("Or", "Or", ["bool", *INTEGERS], "ab", operator.or_),
    ("Xor", "Xor", ["bool", *INTEGERS], "ab", operator.xor),
    ("Not", "Not", INTEGERS + REAL, "a", on_bits(operator.invert)),
    ("MulAddDst", "MulAdd", WIDE + FLOATS, "abc", multiply_add),
    ("MulDstAdd", "MulAdd", FLOATS, "cab", multiply_add),
    ("Axpy", "MulAdd", ["int64", "uint64", *REAL], "asc", multiply_add),
]
# These are right to one unit in the last place. Each has a mode in which subnormal numbers count.
ROUTINES = [
    ("Exp", "Exp", np.exp),
    ("Ln", "Ln", np.log),
    ("Log", "Ln", np.log),
    ("Log2", "Log2", np.log2),
    ("Log10", "Log10", np.log10),
    ("Sqrt", "Sqrt", np.sqrt),
]
MODES = """
constexpr auto ZEROING = MaskMergeMode::ZEROING, MERGING = MaskMergeMode::MERGING;
constexpr DivSpecificMode exactDiv = {ZEROING, true, DivAlgo::PRECISION_1ULP_FTZ_FALSE};
constexpr SqrtSpecificMode exactSqrt = {ZEROING, false, SqrtAlgo::PRECISION_1ULP_FTZ_FALSE};
constexpr SqrtSpecificMode fastSqrt = {ZEROING, false, SqrtAlgo::FAST_INVERSE};
""" + "\n".join(
    f"constexpr {name}SpecificMode exact{name} = {{ZEROING, {name}Algo::PRECISION_1ULP_FTZ_FALSE}};"
    for name in ("Exp", "Ln", "Log", "Log2", "Log10")
)


def lanewise(function, row, operands, rule, ulps=0):
    written = ", ".join(operands.replace("c", ""))

    def expected(given):
        return given.zeroing(rule(*(getattr(given, name) for name in operands)))

    return register(row, f"{function}(r, {written}, m)", expected, ulps)


def merging(function, rule):
    code = f"{function}<T, MERGING>(r, a, b, m)"
    return register(f"{function} Select", code, lambda g: np.where(g.on, rule(g.a, g.b), g.c))


def routines(kind):
    for function, row, rule in ROUTINES:
        yield lanewise(function, row, "a", without_subnormals(rule), 1)
        yield lanewise(f"{function}<T, &exact{function}>", row, "a", exactly(rule), 1)
    yield lanewise("Div<T, &exactDiv>", "Div", "ab", exactly(operator.truediv))
    if kind == "float32":
        yield lanewise("Sqrt<T, &fastSqrt>", "Sqrt", "a", exactly(np.sqrt))
        yield lanewise("ExpSub", "ExpSub", "ab", exp_of_difference, 1)
    for place, layout in enumerate(["ZERO", "ONE"]):
        yield widening_exp(place, layout) if kind == "float16" else narrowing_product(place, layout)


def exp_of_difference(a, b):
    return without_subnormals(np.exp)(a.astype(np.float32) - b.astype(np.float32))


def widening_exp(place, layout):
    """The mask is read at the width of the halves."""
    code = f"ExpSub<float, half, RegLayout::{layout}>(w, a, b, m)"
    return other_register(
        "ExpSub Widen WidenMask",
        "float32",
        code,
        lambda g: g.zeroing(exp_of_difference(g.a, g.b))[place::2],
        1,
    )


def narrowing_product(place, layout):
    def rule(given):
        halves = to_floats((given.a * given.s).tolist(), np.float16, "ROUND")
        slots = np.zeros((given.lanes, 2), np.float16)
        slots[:, place] = given.zeroing(halves)
        return slots

    code = f"MulsCast<half, float, float, RegLayout::{layout}>(w, a, s, m)"
    return other_register("Mul Cast", "float16", code, rule)


def truncation(mode):
    def rule(values):
        numbers = values.astype(float).tolist()
        wholes = [math.copysign(whole(e, mode), e) if math.isfinite(e) else e for e in numbers]
        return np.array(wholes).astype(values.dtype)

    return lanewise(f"Truncate<T, RoundMode::CAST_{mode}>", "Truncate", "a", rule)


def integer_division():
    """The vendor says nothing of a division by zero, so the divisors are made odd."""

    def rule(given):
        pairs = zip(given.a.tolist(), (given.b | 1).tolist())
        return given.zeroing(wrapped((math.trunc(Fraction(*each)) for each in pairs), given.dtype))

    return register("Div", "Duplicate(r, 1); Or(r, r, b, all); Div(r, a, r, m)", rule)


def shifts(kind, is_pair):
    """A count of the width or more shifts every bit out.

    The vendor's page says that a signed left shift keeps the sign, but its own operators extend a
    sign by shifting left and back. So the sign is shifted out like any other bit.
    """
    width = 8 * size_of(kind)
    counts = f"RegTensor<int{width}_t{', RegTraitNumTwo' * is_pair}> by; Arange(by, 0);"
    if width == 8:  # whose upper lanes would have negative counts
        counts += "Maxs(by, by, 0, all);"

    def cases(row, function):
        def rule(by):
            return lambda g: g.zeroing(wrapped(map(function, g.a.tolist(), by), g.dtype))

        by_lane = [*range(128), *[0] * 128]
        yield register(row, f"{counts} {row}(r, a, by, m)", rule(by_lane))
        for count in (width - 3, 257):
            yield register(row, f"{row}s(r, a, int16_t({count}), m)", rule([count] * 256))

    return [*cases("ShiftLeft", operator.lshift), *cases("ShiftRight", operator.rshift)]


def carrying(function, is_subtraction, takes_a_carry):
    """A subtraction adds the complement, and so its carry says that nothing was borrowed."""

    def total(given):
        second = ~bits_of(given.b) if is_subtraction else bits_of(given.b)
        carried = given.n[::4] if takes_a_carry else is_subtraction
        return given.zeroing(bits_of(given.a).astype(np.int64) + second + carried)

    code = f"{function}(k, r, a, b, {'n, ' * takes_a_carry}m)"
    yield register("AddC", code, lambda g: wrapped(total(g), g.dtype))
    yield mask("Carry", code, lambda g: lowest_bits(total(g) >= 2**32))


def long_product():
    def rule(given):
        products = given.a.astype(object) * given.b.astype(object)
        return [given.zeroing(wrapped(each, given.dtype)) for each in (products, products >> 32)]

    code = "R high; Mull(r, high, a, b, m); StoreAlign(out, r, all);"
    return Case("MulLow MulHigh", code + "StoreAlign(out + 64, high, all);", rule)


def comparison(mode, second):
    function, holds = "Compare" + "s" * (second == "s"), getattr(operator, mode.lower())
    code = f"{function}<T, CMPMODE::{mode}>(k, a, {second}, m)"
    return mask("Compare", code, lambda g: lowest_bits(g.on & holds(g.a, getattr(g, second))))


def number_cases(kind, is_pair=False):
    for function, row, kinds, operands, rule in PLAIN:
        if kind in kinds:
            yield lanewise(function, row, operands, rule)
    yield register("Select", "Select(r, a, b, m)", lambda g: np.where(g.on, g.a, g.b))
    yield register("Select", "Move(r, a, m)", lambda g: np.where(g.on, g.a, g.c))
    if kind == "bool":
        return
    yield from (merging("Add", add), merging("Max", maximum), merging("Min", minimum))
    yield from (comparison(mode, "b") for mode in ("LT", "LE", "GT", "GE", "EQ", "NE"))
    yield from (comparison(mode, "s") for mode in ("LT", "NE"))
    if kind in REAL:
        yield from routines(kind)
    if kind in FLOATS:
        yield from map(truncation, ("RINT", "ROUND", "FLOOR", "CEIL", "TRUNC"))
    if kind in INTEGERS:
        yield from shifts(kind, is_pair)
    if kind in WIDE:
        yield integer_division()
    if kind in WORDS:
        yield long_product()
        for function in ("Add", "AddC", "Sub", "SubC"):
            yield from carrying(function, function.startswith("Sub"), function.endswith("C"))


def as_complex(values):
    return values["real"].astype(float) + 1j * values["imag"].astype(float)


def from_complex(numbers, dtype):
    return np.stack([numbers.real, numbers.imag], axis=1).astype(dtype[0]).view(dtype).ravel()


def small_complex_numbers(kind, random, count):
    """`a` is `b * c`, and all are so small that no order of the operations can round."""
    real, imaginary = random.choice([-5, -3, -2, -1, 1, 2, 3, 4], (2, 4, count // 4))
    numbers = real + 1j * imaginary
    numbers[0] = numbers[1] * numbers[2]
    return from_complex(numbers.ravel(), DTYPES[kind])


def complex_cases(kind):
    def on_complex(function):
        return lambda a, b: from_complex(function(as_complex(a), as_complex(b)), a.dtype)

    for row in ("Add", "Sub", "Mul"):
        yield lanewise(row, row, "ab", on_complex(getattr(operator, row.lower())))
    yield lanewise("Adds", "Add", "as", on_complex(operator.add))
    yield lanewise("Muls", "Mul", "as", on_complex(operator.mul))
    yield register("Div", "Div(r, a, b, m)", lambda g: g.zeroing(g.c), 1)
    part = DTYPES[kind][0]

    def magnitudes(given):
        return padded(given.zeroing(np.abs(as_complex(given.a)).astype(part)))

    yield other_register("Magnitude", part.name, "Abs(w, a, m)", magnitudes, 1)


def saturating_integer_cases():
    def rule(function):
        return lambda a, b: clamped(function(a.astype(object), b.astype(object)), a.dtype)

    for row in ("Add", "Sub", "Mul"):
        yield lanewise(row, row, "ab", rule(getattr(operator, row.lower())))
    yield lanewise("Adds", "Add", "as", rule(operator.add))


def saturating_half_cases():
    def limited(rule):
        return lambda *operands: saturated(rule(*operands))

    for function, row, kinds, operands, rule in PLAIN:
        if "float16" in kinds:
            yield lanewise(function, row, operands, rule if row == "Not" else limited(rule))
    for function, row, rule in ROUTINES:
        yield lanewise(function, row, "a", limited(without_subnormals(rule)), 1)
    yield truncation("RINT")
    yield comparison("NE", "b")


def groups_of(kinds, is_pair=False):
    return [Group(kind, [*number_cases(kind, is_pair)], is_pair) for kind in kinds]


KERNELS = {
    "integers": groups_of(["bool", *INTEGERS]),
    "floats": groups_of(FLOATS),
    "pairs and complex numbers": groups_of(["int64", "uint64"], is_pair=True)
    + [
        Group(kind, [*complex_cases(kind)], is_pair, small_complex_numbers)
        for kind in COMPLEX
        for is_pair in (False, True)
    ],
    "saturation": [
        Group("int16", [*saturating_integer_cases()], before="SetCtrlSpr<53, 53>(1);"),
        # A carry, or a second register, takes what overflows, and so these never saturate.
        Group(
            "int32", [*saturating_integer_cases(), long_product(), *carrying("AddC", False, True)]
        ),
        Group("float16", [*saturating_half_cases()], before="SetCtrlSpr<48, 48>(0);"),
        Group("float32", [lanewise("Mul", "Mul", "ab", multiply)]),
    ],
}


@pytest.mark.parametrize("name", KERNELS)
def test_each_lane_follows_the_vendors_rule(name):
    found = failures(KERNELS[name], MODES)
    assert not found, found
