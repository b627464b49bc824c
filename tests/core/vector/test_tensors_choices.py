"""Compare, Select and GatherMask on tensors, against the vendor's rules in plain NumPy."""

import operator

import numpy as np
import pytest
from tensor_bench import (
    NUMBERS,
    Bench,
    Case,
    Counted,
    Repeated,
    changed,
    forms,
    is_float,
    noise,
    size_of,
    starting,
)

RELATIONS = {
    "LT": ("<", operator.lt),
    "GT": (">", operator.gt),
    "EQ": ("==", operator.eq),
    "LE": ("<=", operator.le),
    "GE": (">=", operator.ge),
    "NE": ("!=", operator.ne),
}
EACH_MODE = f"""CMPMODE modes[] = {{{", ".join(f"CMPMODE::{each}" for each in RELATIONS)}}};
    for (int n = 0; n < 6; n++)"""
BITS = noise("uint8", 3)
CHOICES = np.unpackbits(BITS, bitorder="little").view(bool)


def few_values(kind, seed):
    """Many of them are equal."""
    values = noise(kind, seed)
    special = [0, -0.0, 3, -3, np.inf, np.nan] if is_float(values.dtype) else [0, 3, -1, 100]
    return np.random.default_rng(seed).choice(special, len(values)).astype(values.dtype)


def packed(holds, form, size):
    """A repeat has a bit for every lane, which is clear if the lane is off."""
    repeat, lane = form.lanes(size)
    bits = np.zeros((repeat.max() + 1, 256 // size), bool)
    bits[repeat, lane] = holds
    return np.packbits(bits, bitorder="little")


def comparing(name, call, kind, form, sides):
    """`sides` makes the two operands of the tensors' elements. Each mode has 64 B of `to`."""
    to, a, b = noise("uint8"), few_values(kind, 1), few_values(kind, 2)
    left, right = sides(*(e[form.places(a.itemsize, a.itemsize, n)] for n, e in ((1, a), (2, b))))
    after = to.copy()
    for n, (_, relation) in enumerate(RELATIONS.values()):
        with np.errstate(invalid="ignore"):
            bits = packed(relation(left, right), form, a.itemsize)
        after[64 * n : 64 * n + len(bits)] = bits
    given = form.arguments(a.itemsize, 3 if call.startswith("Compare(") else 2)
    code = f"{EACH_MODE} {call.replace('(', '(to[64 * n], ', 1)}, modes[n], {given});"
    return Case(f"{name} {kind}, {form}", code, {"to": to, "a": a, "b": b}, {"to": after})


def comparisons():
    for kind in f"{NUMBERS} float64".split():
        for form in [Counted(512 // size_of(kind)), *forms(kind)[1:]]:
            yield comparing("Compare", "Compare(a, b", kind, form, lambda a, b: (a, b))
    for kind in ("uint8", "float16", "int32", "int64"):
        for form in [Counted(512 // size_of(kind)), *forms(kind)[1:]]:
            yield comparing("Compares", "Compares(a, 3", kind, form, lambda a, _: (a, 3))
    for name, call, sides in (
        ("scalar first", "Compares(3.0f, a", lambda a, _: (3, a)),
        ("an element", "Compares(a, b[0]", lambda a, b: (a, b[0])),
        ("older name", "CompareScalar(a, 3.0f", lambda a, _: (a, 3)),
    ):
        yield comparing(name, call, "float32", Counted(128), sides)
    case = comparing("operators", "Compare(a, b", "float32", Counted(128), lambda a, b: (a, b))
    lines = [f"to[{64 * n}] = a {sign} b;" for n, (sign, _) in enumerate(RELATIONS.values())]
    yield case._replace(code=f"a.SetSize(128); {' '.join(lines)}")


def selecting(name, code, kind, form, sides=lambda a, b: (a, b), bits_repeat=False):
    to, a, b, size = noise(kind), noise(kind, 1), noise(kind, 2), size_of(kind)
    repeat, lane = form.lanes(size)
    takes_first = CHOICES[lane if bits_repeat else repeat * (256 // size) + lane]
    first, second = sides(a[form.places(size, size, 1)], b[form.places(size, size, 2)])
    after = changed(to, form.places(size, size, 0), np.where(takes_first, first, second))
    code = code.replace("FORM", form.arguments(size, 3))
    before = {"to": to, "a": a, "b": b, "c": BITS}
    return Case(f"Select {name} {kind}, {form}", code, before, {"to": after})


def selections():
    same, scalar, both = (
        f"SELMODE::VSEL_{each}"
        for each in ("CMPMASK_SPR", "TENSOR_SCALAR_MODE", "TENSOR_TENSOR_MODE")
    )
    for kind in f"{NUMBERS} complex32 complex64".split():
        for form in forms(kind):
            yield selecting("of two", f"Select(to, c, a, b, {both}, FORM);", kind, form)
    for kind in ("int8", "float16", "float32", "uint64"):
        for form in forms(kind):
            code = f"Select(to, c, a, b, {same}, FORM);"
            yield selecting("by the same bits", code, kind, form, bits_repeat=True)
            code = f"Select(to, c, a, 7, {scalar}, FORM);"
            yield selecting("or a scalar", code, kind, form, lambda a, _: (a, 7))
    element = noise("float32", 1)[5]
    for form, options in zip(forms("float32"), ("FIRST", "true, FIRST")):
        code = f"Select(to, c, 7.0f, b, {scalar}, FORM);"
        yield selecting("a scalar first", code, "float32", form, lambda _, b: (7, b))
        code = f"Select<BinaryDefaultType, uint8_t, {options}>(to, c, a[5], b, {scalar}, FORM);"
        yield selecting("an element first", code, "float32", form, lambda _, b: (element, b))

    # These take the mask from SetVectorMask, and one more operand from SetCmpMask.
    form, mask = Repeated(50), "SetVectorMask<float>(50);"
    rest = "3, {2, 3, 1, 17, 5, 9});"
    code = f"{mask} SetCmpMask(c); Select<float, {same}>(to, a, b, {rest}"
    yield selecting("by the register's bits", code, "float32", form, bits_repeat=True)
    code = f"{mask} SetCmpMask(b); Select(to, c, a, {rest}"
    scalar_in_b = noise("float32", 2)[0]
    yield selecting("the register's scalar", code, "float32", form, lambda a, _: (a, scalar_in_b))
    for address in ("uint32_t", "uint64_t"):
        code = f"""{mask} auto held = b[1000].ReinterpretCast<{address}>();
            Duplicate(held, {address}(c.GetPhyAddr()), 4); SetCmpMask(held);
            Select<float, {both}>(to, a, b, {rest} Duplicate(held, 0, 4);"""
        case = selecting(f"by an address in {address}", code, "float32", form)
        cleared = changed(case.before["b"], slice(1000, 1004 if "32" in address else 1008), 0)
        yield case._replace(after=case.after | {"b": cleared})


def the_register():
    """It has 128 bits. A Compare that writes a tensor leaves it alone."""
    for kind in ("float16", "float32"):
        to, a, b, form = noise("uint8"), noise(kind, 1), noise(kind, 2), Repeated(None, 1)
        left, right = (e[form.places(a.itemsize, a.itemsize, n)] for n, e in ((1, a), (2, b)))
        bits = starting(np.zeros(16, np.uint8), packed(left < right, form, a.itemsize))
        code = f"""Compare(a, b, CMPMODE::LT, {form.mask(a.itemsize)}, {{2, 3, 1, 17, 5, 9}});
            Compare(to[32], a, a, CMPMODE::LT, 256); GetCmpMask(to[16]);"""
        after = changed(changed(to, slice(16, 32), bits), slice(32, 64), 0)
        yield Case(f"GetCmpMask {kind}", code, {"to": to, "a": a, "b": b}, {"to": after})


def compacting(name, kind, pattern, keeps, length=0):
    """`keeps` says of a repeat and a lane whether to keep it. Both strides skip some blocks."""
    to, a, count = noise(kind), noise(kind, 1), noise("uint64")
    per_block = 32 // a.itemsize
    kept = [
        a[(21 * repeat + 2 * (lane // per_block)) * per_block + lane % per_block]
        for repeat in range(3)
        for lane in range(length or 8 * per_block)
        if keeps(repeat, lane)
    ]
    code = f"""uint64_t kept;
        GatherMask(to, a, {pattern}, {int(length > 0)}, {length}, {{2, 3, 21, 2}}, kept);
        too.SetValue(0, kept);"""
    before = {"to": to, "too": count, "a": a, "c": BITS.view(f"u{a.itemsize}")}
    after = {"to": starting(to, kept), "too": starting(count, [len(kept)])}
    return Case(f"GatherMask {kind} {name}", code, before, after)


def compactions():
    def by_bits(repeat, lane):
        return CHOICES[512 * repeat + lane]

    for kind in NUMBERS.split():
        yield compacting("by bits", kind, "c", by_bits)
    yield compacting("by bits, with a count", "float32", "c", by_bits, 70)
    for number, bits in enumerate(("10", "01", "1000", "0100", "0010", "0001", "1"), 1):
        kind, length = (("float16", 0), ("float32", 70))[number % 2]
        yield compacting(bits, kind, number, lambda _, n, b=bits: b[n % len(b)] == "1", length)
    a = noise("float32")
    code = """uint64_t kept; SetMaskCount(); GatherMask(a, a, 2, false, 0, {1, 2, 8, 0}, kept);
        Adds(a, a, 1.0f, 1, 2, {});"""
    after = starting(a, a[1:128:2])
    after[[0, 64]] += 1
    yield Case("GatherMask works in place, and ends counter mode", code, {"a": a}, {"a": after})


BENCH = Bench(
    [*comparisons(), *selections(), *the_register(), *compactions()],
    "constexpr BinaryConfig FIRST = {0};",
)


@pytest.mark.parametrize("case", BENCH.cases, ids=str)
def test_a_choice_follows_the_vendors_rule(case):
    BENCH.check(case)


def test_every_row_is_tested_with_every_type():
    assert not BENCH.untested("choices")
