"""The memory-based conversions, against rounding in exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import finfo
from tensor_bench import (
    DTYPES,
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

from histostory.core.vector.table import CASTS

COUNT = 64
TO_WHOLE = {
    "NONE": round,
    "RINT": round,
    "FLOOR": math.floor,
    "CEIL": math.ceil,
    "ROUND": lambda x: math.trunc(x + Fraction(1 if x > 0 else -1, 2)),
    "TRUNC": math.trunc,
    "ODD": lambda x: x if x.denominator == 1 else math.floor(x) | 1,
}
USUAL = "RINT FLOOR CEIL ROUND TRUNC"

# The vendor's pairs of types, with the modes that each takes. Only registers have e8m0 there.
PAIRS = {
    "int4x2": {"NONE": "int16 float16 bfloat16"},
    "int8": {"NONE": "int16 float16 int32"},
    "uint8": {"NONE": "uint16 float16 uint32"},
    "e2m1x2": {"NONE": "bfloat16"},
    "e1m2x2": {"NONE": "bfloat16"},
    "e8m0": {"NONE": "bfloat16"},
    "hifloat8": {"NONE": "float16 float32"},
    "float8_e5m2": {"NONE": "float32"},
    "float8_e4m3": {"NONE": "float32"},
    "int16": {"NONE": "int4x2 uint8 int32 uint32 float32", USUAL: "float16"},
    "uint16": {"NONE": "uint8 uint32"},
    "float16": {
        "NONE": "float32",
        "ROUND": "hifloat8",
        USUAL: "int4x2 int8 uint8 int16 bfloat16 int32",
    },
    "bfloat16": {"NONE": "float32 e8m0", USUAL: "e2m1x2 e1m2x2 float16 int32"},
    "int32": {"NONE": "uint8 int16 uint16 int64", USUAL: "float32"},
    "uint32": {"NONE": "uint8 int16 uint16"},
    "float32": {
        "ROUND": "hifloat8",
        "RINT": "float8_e5m2 float8_e4m3",
        USUAL: "int16 bfloat16 int32 float32 int64",
        f"{USUAL} ODD NONE": "float16",
    },
    "int64": {"NONE": "int32", USUAL: "float32 float64"},
    "float64": {"TRUNC": "int32 int64", USUAL: "bfloat16 float32"},
}


def hifloat8_codes():
    """The further an exponent is from 0, the more bits it takes and the fewer the fraction has."""
    values = {0: 0.0} | {code: 2.0 ** (code - 23) for code in range(1, 8)}
    for exponent in range(-15, 16):
        width = abs(exponent).bit_length()
        head = ("0001", "001", "01", "10", "11")[width]
        if exponent:  # its sign takes the place of its leading 1
            head += str(int(exponent < 0)) + f"{abs(exponent):b}"[1:]
        steps = 2 ** (7 - len(head))
        values |= {int(head, 2) * steps + n: 2.0**exponent * (1 + n / steps) for n in range(steps)}
    del values[0x6F]  # it is infinity
    return values | {code + 128: -value for code, value in values.items() if code}


def with_signs(magnitudes):
    return dict(enumerate([*magnitudes, *(-each for each in magnitudes)]))


# What each code stands for, in the formats that NumPy lacks.
CODES = {
    "int4x2": {code: code - 16 * (code > 7) for code in range(16)},
    "e2m1x2": with_signs([0.0, 0.5, 1, 1.5, 2, 3, 4, 6]),
    "e1m2x2": with_signs([n / 4 for n in range(8)]),
    "e8m0": {code: 2.0 ** (code - 127) for code in range(1, 255)},
    "hifloat8": hifloat8_codes(),
}
CODE_OF = {
    kind: {repr(float(value)): code for code, value in codes.items()}
    for kind, codes in CODES.items()
}


def held(numbers, kind):
    """A tensor of numbers that the type has exactly. Of a pair, the first is in the low bits."""
    if kind not in CODES:
        return np.array(numbers, np.float64 if is_float(DTYPES[kind]) else object).astype(
            DTYPES[kind]
        )
    codes = np.array([CODE_OF[kind][repr(float(each))] for each in numbers], np.uint8)
    return (codes[::2] | codes[1::2] << 4 if kind.endswith("x2") else codes).view(DTYPES[kind])


def samples(kind, target):
    """Ties, the ends of the range and special values, and then numbers of every size."""
    dtype, random = DTYPES[kind], np.random.default_rng(0)
    if kind in CODES or target == "e8m0":
        return random.choice(list(CODES.get(kind, CODES["e8m0"]).values()), COUNT).tolist()
    if not is_float(dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        ties = [2**bits + step for bits in (11, 24, 53) for step in (1, 3)]
        special = [0, low, high, *(n for tie in ties for n in (tie, -tie) if low <= n <= high)]
        rest = [int(each) >> n % (8 * dtype.itemsize) for n, each in enumerate(noise(kind))]
        return (special + rest)[:COUNT]
    ties = [
        0.125,
        0.25,
        0.5,
        1.5,
        2.5,
        5,
        *(1 + n / 2**bits for bits in (3, 4, 8, 11, 24) for n in (1, 3)),
    ]
    special = [0.0, *ties, *(-each for each in ties), 6e4, -6e4]
    if target not in CODES and kind != "float64":
        special += [np.inf, -np.inf, np.nan, -0.0, float(finfo(dtype).max), 1e30]
    rest = random.normal(size=COUNT) * 2.0 ** random.integers(
        -18, 13 if dtype.itemsize < 8 else 60, COUNT
    )
    with np.errstate(all="ignore"):
        return np.append(special, rest)[:COUNT].astype(dtype).astype(np.float64).tolist()


def to_integer(x, low, high, mode):
    if math.isnan(x):
        return 0
    return TO_WHOLE[mode](Fraction(min(max(x, low), high)))


def to_float(x, kind, mode):
    """The formats of at most 16 bits saturate, and take NaN for 0."""
    info = finfo(DTYPES[kind])
    if info.bits <= 16:
        x = 0.0 if math.isnan(x) else min(max(x, -float(info.max)), float(info.max))
    if not math.isfinite(x) or not x:
        return x
    exponent = abs(x).bit_length() - 1 if isinstance(x, int) else math.frexp(x)[1] - 1
    step = Fraction(2) ** (max(exponent, int(info.minexp)) - int(info.nmant))
    return math.copysign(TO_WHOLE[mode](Fraction(x) / step) * step, x)


def to_listed(x, kind, mode):
    """The rungs of the format's ladder are numbered, and x's place between two is rounded."""
    ladder = sorted({abs(each) for each in CODES[kind].values()})
    size = min(abs(x), ladder[-1])
    below = max(n for n, each in enumerate(ladder[:-1]) if each <= size)
    place = below + Fraction(size - ladder[below]) / Fraction(ladder[below + 1] - ladder[below])
    result = math.copysign(ladder[abs(TO_WHOLE[mode](place if x > 0 else -place))], x)
    return result + 0.0 if kind == "hifloat8" else result  # which has no -0


def converted(x, source, target, mode):
    if source == target:
        return math.copysign(TO_WHOLE[mode](Fraction(x)), x) if math.isfinite(x) else x
    if target == "int4x2":
        return to_integer(x, -8, 7, mode)
    if target in CODES:
        return to_listed(x, target, mode)
    if (source, target) == ("float16", "bfloat16") and not math.isfinite(x):
        return x  # the wider range has nothing to saturate
    if is_float(DTYPES[target]):
        return to_float(x, target, mode)
    return to_integer(x, int(np.iinfo(target).min), int(np.iinfo(target).max), mode)


def in_each_mode(call, name, source, target, modes):
    """The results of the modes lie one after another in `to`."""
    numbers, to = samples(source, target), noise(target)
    results = [converted(x, source, target, mode) for mode in modes for x in numbers]
    listed = ", ".join(f"RoundMode::CAST_{mode}" for mode in modes)
    code = f"""RoundMode modes[] = {{{listed}}};
        for (int n = 0; n < {len(modes)}; n++) {call}(to[n * {COUNT}], a, modes[n], {COUNT});"""
    before = {"to": to, "a": held(numbers, source)}
    return Case(name, code, before, {"to": starting(to, held(results, target))})


def casts():
    for source, groups in PAIRS.items():
        for modes, targets in groups.items():
            for target in targets.split():
                yield in_each_mode("Cast", f"{source} to {target}", source, target, modes.split())


def masked_casts():
    """The mask and the repeats go by the wider type."""
    for source, target in (
        ("float32", "float16"),
        ("float16", "float32"),
        ("float16", "int8"),
        ("uint8", "uint32"),
        ("int32", "uint8"),
        ("float32", "int32"),
        ("int32", "int64"),
        ("int64", "float32"),
    ):
        form, widest = Repeated(), max(size_of(source), size_of(target))
        to, a = noise(target), noise(source, 1)
        numbers = a[form.places(widest, a.itemsize, 1)].tolist()
        results = held([converted(x, source, target, "NONE") for x in numbers], target)
        after = {"to": changed(to, form.places(widest, to.itemsize, 0), results)}
        code = f"Cast(to, a, RoundMode::CAST_NONE, {form.arguments(widest, 2)});"
        yield Case(f"{source} to {target} with a mask", code, {"to": to, "a": a}, after)


def four_bits():
    numbers = np.random.default_rng(0).integers(-8, 8, 512)
    packed, halves = held(numbers, "int4x2"), numbers.astype(np.float16)
    to = noise("int4x2")
    after = changed(to, np.r_[32:82, 128:178], packed[np.r_[:50, 64:114]])
    code = "Cast(to[64], a, RoundMode::CAST_RINT, 100, 2, {1, 1, 3, 8});"
    yield Case("to int4b_t with a mask", code, {"to": to, "a": halves}, {"to": after})
    to = noise("float16")
    code = """auto some = a[128]; some.SetSize(70);
        Cast(to, some, RoundMode::CAST_NONE, some.GetSize());"""
    after = {"to": starting(to, halves[128:198])}
    yield Case("int4b_t is counted in halves of a byte", code, {"to": to, "a": packed}, after)
    to, a = noise("e2m1x2"), noise("e2m1x2", 1)
    after = {"to": changed(to, slice(32, 96), a[64:128])}
    yield Case(
        "so are floats of 4 bits", "DataCopy(to[64], a[128], 128);", {"to": to, "a": a}, after
    )


def complex_casts():
    for source, target in (
        ("complex32", "complex64"),
        ("complex64", "complex32"),
        ("complex64",) * 2,
    ):
        to, a = noise(target), noise(source, 1)
        parts = a.dtype[0].name, to.dtype[0].name
        results = [converted(x, *parts, "CEIL") for x in a[:70].view(parts[0]).tolist()]
        after = {"to": starting(to, held(results, parts[1]).view(to.dtype))}
        code = "Cast(to, a, RoundMode::CAST_CEIL, 70);"
        yield Case(f"{source} to {target}", code, {"to": to, "a": a}, after)


def truncations():
    for kind in ("float16", "bfloat16", "float32"):
        case = in_each_mode("", f"Truncate {kind}", kind, kind, USUAL.split())
        call = "Truncate<std::decay_t<decltype(a)>::PrimType, RoundMode::CAST_{}>(to[{}], a, {});"
        calls = (call.format(mode, n * COUNT, COUNT) for n, mode in enumerate(USUAL.split()))
        yield case._replace(code=" ".join(calls))


def without_saturation():
    for name, bit, a, results in (
        (
            "floats overflow",
            48,
            np.float32([1e6, -1e6, np.nan]),
            np.float16([np.inf, -np.inf, np.nan]),
        ),
        ("integers wrap", 59, np.int32([70000, -70000, 5]), np.int16([4464, -4464, 5])),
    ):
        to = noise(results.dtype.name)
        code = f"SetCtrlSpr<{bit}, {bit}>(1); Cast(to, a, RoundMode::CAST_NONE, 3);"
        yield Case(name, code, {"to": to, "a": a}, {"to": starting(to, results)})


def scaled_to_half():
    """The product is made in float32. Some of these lie beyond the range of half."""
    to, a, b = noise("float16"), noise("int32", 1) >> 11, noise("int32", 2) >> 13
    scale = np.float16(-0.3)
    for name, call, operands, rule in (
        ("Cast", "Cast(to, a, RoundMode::CAST_NONE", 2, lambda x, y: x * scale),
        ("CastDequant", "CastDequant(to, a", 2, lambda x, y: x * scale),
        ("AddDeqRelu", "AddDeqRelu(to, a, b", 3, lambda x, y: np.maximum((x + y) * scale, 0)),
    ):
        for form in forms("int32"):
            x, y = (e[form.places(4, 4, n)].astype(np.float32) for n, e in ((1, a), (2, b)))
            after = changed(to, form.places(4, 2, 0), np.clip(rule(x, y), -65504, 65504))
            code = f"SetDeqScale(half(-0.3f)); {call}, {form.arguments(4, operands)});"
            yield Case(
                f"{name} with a scale, {form}", code, {"to": to, "a": a, "b": b}, {"to": after}
            )


def quantized(values, scales, offsets, is_signed):
    """A scale keeps 10 bits of its fraction, and the product 9 bits."""
    fractions, exponents = np.frexp(np.float32(scales))
    kept = np.ldexp(np.trunc(fractions * 2**11), exponents - 11).astype(np.float32)
    sums = np.clip(np.rint(values * kept), -256, 255) + offsets
    return np.where(is_signed, np.clip(sums, -128, 127), np.clip(sums, 0, 255)).astype(np.int64)


def quantizations():
    a, lane = noise("int16", 1) >> 6, np.arange(16)
    listing = """float scales[16]; int16_t offsets[16]; bool signs[16];
        for (int n = 0; n < 16; n++)
            scales[n] = 0.7f / (n + 1), offsets[n] = 9 * n - 70, signs[n] = true;
        SetDeqScale(c, VdeqInfo(scales, offsets, signs));
        """
    each_lane = np.float32(0.7) / np.float32(lane + 1), 9 * lane - 70, True
    for kind, setting, (scales, offsets, is_signed), by_lane, is_high in (
        ("int8", "SetDeqScale(0.7f, -130, true);", (0.7, -130, True), False, False),
        ("uint8", "SetDeqScale(0.7f, 40, false);", (0.7, 40, False), False, True),
        ("int8", listing, each_lane, True, True),
    ):
        results = quantized(a.reshape(-1, 16), scales, offsets, is_signed).ravel().astype(kind)
        to, words = noise(kind), noise("uint64")
        for form in (Counted(160), Repeated()):
            block, element = np.divmod(form.places(2, 2, 0), 16)
            is_counted = isinstance(form, Counted)
            cleared = starting(to, np.zeros(320 * is_counted, kind))
            places = 32 * block + 16 * is_high + element
            after = {"to": changed(cleared, places, results[form.places(2, 2, 1)])}
            if by_lane:
                low = scales.view(np.uint32).astype(np.int64)
                after["c"] = starting(words, low | offsets % 512 << 37 | 1 << 46)
            options = ", ".join(
                ["true"] * (not is_counted) + [str(int(e)) for e in (by_lane, is_high)]
            )
            call = f"CastDequant<{kind}_t, int16_t, {options}>(to, a, {form.arguments(2, 2)});"
            name = f"CastDequant to {kind}{' by lane' * by_lane}, {form}"
            yield Case(name, setting + call, {"to": to, "a": a, "c": words}, after)


def by_default():
    for name, a, results in (
        ("floats overflow", np.float32([1e6, -1e6, np.nan]), np.float16([np.inf, -np.inf, np.nan])),
        ("integers saturate", np.int32([70000, -70000, 5]), np.int16([32767, -32768, 5])),
    ):
        to, code = noise(results.dtype.name), "Cast(to, a, RoundMode::CAST_NONE, 3);"
        yield Case(f"{name} by default", code, {"to": to, "a": a}, {"to": starting(to, results)})


def with_floats_saturating(*cases):
    return [case._replace(code=f"SetCtrlSpr<48, 48>(0); {case.code}") for case in cases]


BENCH = Bench(
    [
        *with_floats_saturating(
            *casts(),
            *masked_casts(),
            *four_bits(),
            *complex_casts(),
            *truncations(),
            *without_saturation(),
            *scaled_to_half(),
        ),
        *by_default(),
        *quantizations(),
    ]
)


@pytest.mark.parametrize("case", BENCH.cases, ids=str)
def test_a_conversion_follows_the_vendors_rule(case):
    BENCH.check(case)


def test_every_row_and_every_pair_of_types_is_tested():
    pairs = {
        ("Cast", source, each) for source, targets in CASTS.items() for each in targets.split()
    }
    assert pairs <= BENCH.instructions
    assert BENCH.untested("casts") == {("Cast", "uint64")}  # which nothing can be cast from
