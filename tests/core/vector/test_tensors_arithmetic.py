"""The memory-based calls that compute lane by lane, against the vendor's rules in plain NumPy."""

import operator

import numpy as np
import pytest
from ml_dtypes import finfo
from tensor_bench import (
    DTYPES,
    INTEGERS,
    NUMBERS,
    SHAPES,
    Bench,
    Case,
    Counted,
    Repeated,
    changed,
    forms,
    is_float,
    noise,
    reachable_rows,
    size_of,
    starting,
)

FLOATS, LONG, COMPLEX = "float16 float32", "int64 uint64", "complex32 complex64"
WIDE = f"int16 uint16 int32 uint32 {LONG}"
SIGNED = "int8 int16 int32 int64"
OPAQUE = "bool float8_e4m3 float8_e5m2 e8m0 hifloat8"


def operand(kind, number):
    """It starts with special values, so that operands 1 and 2 hold every pair of them."""
    values, dtype = noise(kind, number), DTYPES[kind]
    if kind in INTEGERS.split():
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        special = np.array([0, 1, 3, low, high, high - 1, low + 1], dtype)
    elif kind in NUMBERS.split():
        top = float(finfo(dtype).max)
        special = np.array([0, -0.0, np.inf, -np.inf, np.nan, top, -top], dtype)
    else:
        return values
    return starting(values, special.repeat(7) if number == 1 else np.tile(special, 7))


def exactly(values):
    """As Python's integers, or as doubles."""
    if values.dtype.names == ("real", "imag"):
        return values["real"].astype(np.float64) + 1j * values["imag"].astype(np.float64)
    return values.astype(np.float64 if is_float(values.dtype) else object)


def stored(exact, kind):
    """Floats are rounded, and integers keep their low bits."""
    dtype = DTYPES[kind]
    if kind.startswith("complex"):
        return np.stack([exact.real, exact.imag], axis=1).astype(dtype[0]).view(dtype)[:, 0]
    if is_float(dtype):
        return exact.astype(dtype)
    return (exact % 256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def flushed(values):
    if not is_float(values.dtype):
        return values
    return np.where(np.abs(values) < finfo(values.dtype).tiny, values * 0, values)


def relu(x):
    return np.where(x <= 0, 0, x)


def larger(a, b):
    """NaN wins, and 0 is larger than -0."""
    return np.where((a == 0) & (b == 0), a + b, np.maximum(a, b))


def smaller(a, b):
    return -larger(-a, -b)


def divided(a, b):
    """Integers round towards 0, and a divisor of 0 gives all ones."""
    if np.asarray(a).dtype != object:
        return a / b
    pairs = zip(*np.broadcast_arrays(a, np.asarray(b, object)))
    return np.array(
        [abs(x) // abs(y) * (-1 if x * y < 0 else 1) if y else -1 for x, y in pairs], object
    )


def leaky(a, slope):
    return np.where(a > 0, a, a * slope)


def computing(call, rule, kind, form, sources="a b", result=None, flushes=False, ulps=0, name=""):
    """`rule` takes the sources' values, and then the destination's if `call` has `{old}`."""
    result, names = result or kind, sources.split()
    widest = max(size_of(kind), size_of(result))
    before = {"to": noise(result)} | {each: operand(kind, n + 1) for n, each in enumerate(names)}
    places = form.places(widest, size_of(result), 0)
    given = [before[e][form.places(widest, size_of(kind), n + 1)] for n, e in enumerate(names)]
    given += [before["to"][places]] * ("{old}" in call)
    with np.errstate(all="ignore"):
        values = stored(rule(*map(exactly, given)), result)
        values = flushed(values) if flushes else values
    code = call.format(old="to", form=form.arguments(widest, 1 + len(names)))
    name = f"{name or call.split('(')[0]} {kind} to {result}, {form}"
    return Case(name, code, before, {"to": changed(before["to"], places, values)}, ulps)


# Each call with its types, and its rule. Those in ONLY_COUNTED have no form with a mask.
ONE_SOURCE = {
    "Abs": (f"{SIGNED} {FLOATS}", abs),
    "Neg": (f"{SIGNED} {FLOATS}", operator.neg),
    "Relu": (f"int32 int64 {FLOATS}", relu),
    "Not": (INTEGERS, operator.invert),
    "Exp": (FLOATS, np.exp),
    "Ln": (FLOATS, np.log),
    "Sqrt": (FLOATS, np.sqrt),
    "Rsqrt": (FLOATS, lambda a: 1 / np.sqrt(a)),
    "Reciprocal": (f"{LONG} {FLOATS}", lambda a: divided(np.ones_like(a), a)),
}
TWO_SOURCES = {
    "Add": (f"{NUMBERS} {COMPLEX}", operator.add),
    "Sub": (f"{NUMBERS} {COMPLEX}", operator.sub),
    "Mul": (f"{WIDE} {FLOATS} bfloat16", operator.mul),
    "Div": (f"{WIDE} {FLOATS} {COMPLEX}", divided),
    "Max": (NUMBERS, larger),
    "Min": (NUMBERS, smaller),
    "And": (f"bool {INTEGERS}", operator.and_),
    "Or": (f"bool {INTEGERS}", operator.or_),
    "Prelu": (FLOATS, lambda a, slope: np.where(np.signbit(a), a * slope, a)),  # as on registers
}
WITH_A_SCALAR = {
    "Adds": ("uint8 int16 float16 bfloat16 int32 float32 int64", operator.add),
    "Subs": ("int16 float16 float32 uint64", operator.sub),
    "Muls": ("int16 float16 bfloat16 int32 float32 int64", operator.mul),
    "Divs": (f"{FLOATS} int64", divided),
    "Maxs": ("int8 float16 int32", larger),
    "Mins": ("uint8 bfloat16 float32", smaller),
    "Ands": ("int16 uint64", operator.and_),
    "Ors": ("uint16 int64", operator.or_),
    "LeakyRelu": (FLOATS, leaky),
}
ONLY_COUNTED = "Neg", "Prelu"
FLUSHING = "Exp", "Ln", "Sqrt", "Rsqrt", "Reciprocal", "Div", "Divs"
APPROXIMATE = "Exp", "Ln", "Rsqrt"


def plain_calls():
    for table, sources in ((ONE_SOURCE, "a"), (TWO_SOURCES, "a b")):
        for name, (kinds, rule) in table.items():
            call = f"{name}(to, {sources.replace(' ', ', ')}, {{form}});"
            options = {"flushes": name in FLUSHING, "ulps": int(name in APPROXIMATE)}
            for kind in kinds.split():
                for form in forms(kind)[: 1 if name in ONLY_COUNTED else 2]:
                    yield computing(call, rule, kind, form, sources, **options)
    for kind in FLOATS.split():
        to, a, form = noise(kind), operand(kind, 1), Repeated()
        places = [form.places(a.itemsize, a.itemsize, n) for n in (0, 1)]
        inverted = (~a.view(np.uint8)).view(a.dtype)[places[1]]
        after = changed(to, places[0], inverted).view(np.uint8)
        code = f"Not(to, a, {form.arguments(a.itemsize, 2)});"
        yield Case(f"Not {kind}", code, {"to": to, "a": a}, {"to": after})


def calls_with_a_scalar():
    for name, (kinds, rule) in WITH_A_SCALAR.items():
        for kind in kinds.split():
            call, flushes = f"{name}(to, a, 7, {{form}});", name in FLUSHING
            for form in forms(kind):
                yield computing(call, lambda a, f=rule: f(a, 7), kind, form, "a", flushes=flushes)
    for form in forms("float32"):
        call = "Subs(to, 7.0f, a, {form});"
        yield computing(call, lambda a: 7 - a, "float32", form, "a", name="scalar first")
    to, a, b = (noise("float32", seed) for seed in range(3))
    before = {"to": to, "a": a, "b": b}
    for name, code, values in (
        ("element second", "Subs(to, a, b[3], 70);", a[:70] - b[3]),
        ("element first", "Subs<float, true, FIRST>(to, a[5], b, 70);", a[5] - b[:70]),
        ("named type", "Muls<float, true>(to, a, 2.0f, 70);", a[:70] * 2),
    ):
        yield Case(name, code, before, {"to": starting(to, values)})


def shifts():
    for name, rule in (("ShiftLeft", operator.lshift), ("ShiftRight", operator.rshift)):
        for kind in INTEGERS.split():
            call = f"{name}(to, a, 3, {{form}});"
            yield computing(call, lambda a, f=rule: f(a, 3), kind, forms(kind)[-1], "a")
            to, a = noise(kind), operand(kind, 1)
            counts = (np.arange(150) % (8 * a.itemsize + 3)).astype(kind.removeprefix("u"))
            after = starting(to, stored(rule(exactly(a[:150]), exactly(counts)), kind))
            before = {"to": to, "a": a, "b": counts}
            yield Case(
                f"{name} {kind} by a tensor", f"{name}(to, a, b, 150);", before, {"to": after}
            )
    call = "ShiftRight(to, a, 40, {form}, false);"
    yield computing(call, lambda a: a >> 40, "int32", Repeated(), "a", name="without rounding")


def compound_calls():
    """A product and a sum are rounded once. Any other step rounds or wraps by itself."""
    for kind in f"{WIDE} int8 {FLOATS}".split():

        def held(exact, kind=kind):
            return exactly(stored(exact, kind))

        for name, step in (("AddRelu", operator.add), ("SubRelu", operator.sub)):
            call = f"{name}(to, a, b, {{form}});"
            yield computing(call, lambda a, b, f=step: relu(held(f(a, b))), kind, forms(kind)[-1])
        if kind in f"int64 {FLOATS}".split():
            call = "AbsSub(to, a, b, {form});"
            yield computing(call, lambda a, b: abs(held(a - b)), kind, Counted(150))
        if kind in f"{LONG} {FLOATS}".split():
            for form in forms(kind):
                call = "MulAddRelu({old}, a, b, {form});"
                yield computing(call, lambda a, b, old: relu(held(a * old + b)), kind, form)
    for kind in f"{LONG} {FLOATS} bfloat16".split():
        for form in forms(kind):
            call = "FusedMulAdd({old}, a, b, {form});"
            yield computing(call, lambda a, b, old: a * old + b, kind, form)
    for kind, result in [(each, each) for each in f"{WIDE} {FLOATS}".split()] + [FLOATS.split()]:
        for form in forms(result):
            call = "MulAddDst({old}, a, b, {form});"
            yield computing(call, lambda a, b, old: a * b + old, kind, form, result=result)
            if result in f"{LONG} {FLOATS}".split():
                call = "Axpy({old}, a, 7, {form});"
                yield computing(call, lambda a, old: 7 * a + old, kind, form, "a", result)

    def rounded_twice(a, old):
        return exactly(stored(7 * a, "bfloat16")) + old

    for form in forms("bfloat16"):
        yield computing("Axpy({old}, a, 7, {form});", rounded_twice, "bfloat16", form, "a")

    def exp_of_difference(a, b):
        return np.exp(exactly(stored(a - b, "float32")))

    for kind in FLOATS.split():
        call, form = "ExpSub(to, a, b, {form});", Counted(150)
        yield computing(call, exp_of_difference, kind, form, "a b", "float32", True, 1)


def complex_products():
    """Small whole parts make every step exact."""
    for kind in COMPLEX.split():
        to, part = noise(kind), DTYPES[kind][0]
        a, b = (np.rint(noise(part.name, n) / 2 + 20).view(to.dtype)[:70] for n in (1, 2))
        before = {"to": to, "a": a, "b": b}
        for name, code, values in (
            ("Mul", "Mul(to, a, b, 70);", exactly(a) * exactly(b)),
            ("Adds", f"Adds(to, a, {kind}(2, -3), 70);", exactly(a) + (2 - 3j)),
        ):
            yield Case(f"{name} {kind}", code, before, {"to": starting(to, stored(values, kind))})
        yield computing("Abs(to, a, {form});", abs, kind, Counted(70), "a", part.name, ulps=1)


def long_products():
    for kind in ("int32", "uint32"):
        before = {"to": noise(kind), "too": noise(kind), "a": operand(kind, 1)}
        before["b"] = operand(kind, 2)
        product = exactly(before["a"][:150]) * exactly(before["b"][:150])
        for low, high in (("to", "too"), ("a", "b")):
            after = {
                low: starting(before[low], stored(product, kind)),
                high: starting(before[high], stored(product >> 32, kind)),
            }
            yield Case(f"Mull {kind} to {low}", f"Mull({low}, {high}, a, b, 150);", before, after)


def fills_and_copies():
    for kind in f"{NUMBERS} {COMPLEX} {OPAQUE}".split():
        to, a = noise(kind), noise(kind, 1)
        before = {"to": to, "a": a}
        after = starting(to, a[[3] * 70])
        yield Case(
            f"Duplicate {kind} of a tensor", "Duplicate(to, a[3], 70);", before, {"to": after}
        )
        for form in forms(kind):
            size = size_of(kind)
            places, origins = (form.places(size, size, n) for n in (0, 1))
            after = {"to": changed(to, places, a[origins])}
            yield Case(
                f"Copy {kind}, {form}", f"Copy(to, a, {form.arguments(size, 2)});", before, after
            )
            if kind not in NUMBERS.split():
                continue
            given = form.arguments(size, 1).replace("{", "").replace("}", "")
            after = {"to": changed(to, places, 7)}
            yield Case(f"Duplicate {kind}, {form}", f"Duplicate(to, 7, {given});", before, after)
            if kind in f"{SIGNED} {FLOATS}".split():
                repeat, lane = form.lanes(size)
                after = {
                    "to": changed(to, places, (repeat * (256 // size) + lane - 9).astype(kind))
                }
                code = f"CreateVecIndex(to, -9, {given});"
                yield Case(f"CreateVecIndex {kind}, {form}", code, before, after)


def interpolations():
    to, a, weights = (noise("float16", seed) for seed in range(3))
    blocks = np.random.default_rng(0).permutation(128)[:48].astype(np.uint32)
    before = {"to": to, "a": a, "b": weights, "c": blocks * 32, "too": noise("uint8")}
    terms = a.reshape(-1, 16)[blocks].reshape(2, 3, 8, 16)  # as [sum, term, block, element]
    for by_block, form in (("true", Repeated(None, 2)), ("false", Repeated(100, 2))):
        own = (
            weights[:48].reshape(2, 3, 8, 1)
            if by_block == "true"
            else weights[:6].reshape(2, 3, 1, 1)
        )
        products = (terms * own).reshape(2, 3, 128)
        sums = products[:, 0] + products[:, 1] + products[:, 2]
        after = changed(to, form.places(2, 2, 0), sums[form.lanes(2)])
        given = f"{form.mask(2)}, 3, {by_block}, 2, 17 * 16, 2"
        code = f"BilinearInterpolation(to, a, c, b, {given}, too);"
        yield Case(f"BilinearInterpolation {by_block}", code, before, {"to": after})


def operators():
    to, a, b = (noise("uint16", seed) for seed in range(3))
    rules = {"+": a + b, "-": a - b, "*": a * b, "/": a // b, "&": a & b, "|": a | b}
    for sign, values in rules.items():
        code = f"auto some = to; some.SetSize(70); some = a {sign} b;"
        after = {"to": starting(to, values[:70])}
        yield Case(f"operator {sign}", code, {"to": to, "a": a, "b": b}, after)


def ways_to_give_a_mask():
    def adding(name, call, form, kind="float16"):
        return computing(call, operator.add, kind, form, name=name)

    for length in (1, 37, 128, 200):
        yield adding("a length", "Add(to, a, b, {form});", Repeated(length))
    yield adding("a length", "Add(to, a, b, {form});", Repeated(100), "float32")
    same = Repeated(64, 3, ((1, 8), (0, 0), (0, 1)))
    yield adding("sources that repeat", "Add(to, a, b, {form});", same, "float32")
    outside = "Add<half, false>(to, a, b, MASK_PLACEHOLDER, 3, {{2, 3, 1, 17, 5, 9}});"
    yield adding("set before", "SetVectorMask<half>(bits2[1], bits2[0]);" + outside, Repeated())
    yield adding("set before", "SetVectorMask<half>(70);" + outside, Repeated(70))
    yield adding("reset", "SetVectorMask<half>(70); ResetMask();" + outside, Repeated(128))

    to, a, b = (noise("float32", seed) for seed in range(3))
    before = {"to": to, "a": a, "b": b}
    places = [Repeated(64).places(4, 4, n)[:150] for n in range(3)]
    after = {"to": changed(to, places[0], a[places[1]] + b[places[2]])}
    rest = "1, {2, 3, 1, 17, 5, 9}); SetMaskNorm();"
    for name, code in {
        "a total": "Add(to, a, b, 150,",
        "a total in an array": "uint64_t total[2] = {150, 0}; Add(to, a, b, total,",
        "a total set before": """SetVectorMask<float, MaskMode::COUNTER>(150);
            Add<float, false>(to, a, b, MASK_PLACEHOLDER,""",
    }.items():
        yield Case(name, f"SetMaskCount(); {code} {rest}", before, after)

    rows = np.arange(3)[:, None]
    after = {"to": changed(to, 96 * rows + np.arange(90), a[160 * rows + np.arange(90)])}
    code = "SetMaskCount(); Copy(to, a, 90, 3, {1, 1, 12, 20}); SetMaskNorm();"
    yield Case("Copy counts each repeat", code, before, after)
    code = "Add(to, a, b, 0); Add(to, a, b, 64, 0, {}); Add(to, a, b, uint64_t(0), 2, {});"
    yield Case("nothing to do", code, before, {})


def overlaps():
    a, b = noise("int32", 1), noise("int32", 2)
    sums = b[:64] + a[:64] + a[64:128] + a[128:192]
    for name, code, values in (
        ("in place", "Add(b, a, b, 150);", (a + b)[:150]),
        ("a running sum", "Add(b, a, b, 64, 3, {1, 1, 1, 0, 8, 0});", sums),
        ("a source one repeat ahead", "Add(b, a, b[64], 150);", a[:150] + b[64:214]),
    ):
        yield Case(name, code, {"a": a, "b": b}, {"b": starting(b, values)})
    code = "for (int n = 0; n < 3; n++) { Adds(b, b[64], n, 150); Max(b, a, b, 150); }"
    after = b
    for n in range(3):
        after = starting(after, np.maximum(a[:150], after[64:214] + n))
    yield Case("the same calls again", code, {"a": a, "b": b}, {"b": after})


def modes():
    def saturating(a, b):
        return np.clip(np.nan_to_num(a + b), -65504, 65504)

    call = "SetCtrlSpr<48, 48>(0); Add(to, a, b, {form});"
    yield computing(call, saturating, "float16", Counted(150), name="saturating")
    to, a = noise("float32"), np.float32([-90, -100, 1])
    exact = np.exp(a.astype(np.float64)).astype(np.float32)
    for name, values in (("Exp", [0, 0, np.e]), ("Exp<float, CAREFUL>", exact)):
        after = {"to": starting(to, values)}
        yield Case(f"{name} of a tiny result", f"{name}(to, a, 3);", {"to": to, "a": a}, after, 1)


BENCH = Bench(
    [
        *plain_calls(),
        *calls_with_a_scalar(),
        *shifts(),
        *compound_calls(),
        *complex_products(),
        *long_products(),
        *fills_and_copies(),
        *interpolations(),
        *operators(),
        *ways_to_give_a_mask(),
        *overlaps(),
        *modes(),
    ],
    """constexpr BinaryConfig FIRST = {0};
    constexpr ExpConfig CAREFUL = {ExpAlgo::PRECISION_1ULP_FTZ_FALSE};""",
)


@pytest.mark.parametrize("case", BENCH.cases, ids=str)
def test_a_call_follows_the_vendors_rule(case):
    BENCH.check(case)


def test_every_row_is_tested_with_every_type():
    assert not BENCH.untested("arithmetic")


def test_some_file_answers_for_every_row_that_tensors_reach():
    shapes = {row.shape for row in reachable_rows().values()}
    assert shapes == set(" ".join(SHAPES.values()).split())
