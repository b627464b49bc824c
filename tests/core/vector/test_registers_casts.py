"""Cast on registers: every pair of types, with its layouts, roundings and kinds of saturation."""

import itertools
import math

import numpy as np
import pytest
from register_bench import Group, failures, other_register
from register_numbers import (
    DTYPES,
    FLOATS,
    IN_CPP,
    INTEGERS,
    edges,
    is_float,
    rounded,
    size_of,
    to_floats,
    whole,
    wrapped,
)

from histostory.core.vector.table import CASTS

LAYOUTS = "ZERO", "ONE", "TWO", "THREE"
ROUNDINGS = "RINT", "ROUND", "FLOOR", "CEIL", "TRUNC"
TRAITS = """template <RegLayout layout, SatMode saturation, RoundMode rounding>
constexpr CastTrait trait = {layout, saturation, MaskMergeMode::ZEROING, rounding};"""

# The floats of four bits: their binary digits, their least exponent, and what each code means.
NIBBLES = {
    "e2m1x2": (2, 0, [0, 0.5, 1, 1.5, 2, 3, 4, 6]),
    "e1m2x2": (3, 0, [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75]),
}
# In hifloat8 a prefix says how many bits the exponent has, and the fraction has those that are
# left.
HIFLOAT8_PREFIXES = "0001", "001", "01", "10", "11"
HIFLOAT8_INFINITY, HIFLOAT8_NAN = 0b01101111, 0b10000000


def hifloat8_digits(exponent):
    return 1 if exponent < -15 else {3: 3, 4: 2}.get(abs(exponent).bit_length(), 4)


def hifloat8_codes():
    """The code of each positive number."""
    codes = {2.0**exponent: exponent + 23 for exponent in range(-22, -15)}
    for exponent in range(-15, 16):
        field = f"{int(exponent < 0)}{abs(exponent):b}"
        head = HIFLOAT8_PREFIXES[abs(exponent).bit_length()]
        head += field[0] + field[2:] if exponent else ""
        steps = 2 ** (7 - len(head))
        for step in range(steps):
            codes[(1 + step / steps) * 2.0**exponent] = int(head, 2) * steps + step
    return codes


HIFLOAT8 = hifloat8_codes()


def from_hifloat8(code):
    if code == HIFLOAT8_NAN:
        return math.nan
    magnitudes = {own: number for number, own in HIFLOAT8.items()}
    magnitude = {**magnitudes, 0: 0.0, HIFLOAT8_INFINITY: math.inf}[code % 128]
    return -magnitude if code > 128 else magnitude


def to_hifloat8(number, saturates):
    if math.isnan(number):
        return 0 if saturates else HIFLOAT8_NAN
    nearest = rounded(abs(number), hifloat8_digits(math.frexp(number)[1] - 1), -22, "ROUND")
    if nearest == 0:
        return 0
    code = HIFLOAT8.get(min(nearest, 2.0**15) if saturates else nearest, HIFLOAT8_INFINITY)
    return code + 128 * (number < 0)


def to_nibble(number, kind, mode):
    """These formats have no infinity and no NaN, and so they always saturate."""
    digits, least_exponent, magnitudes = NIBBLES[kind]
    if math.isnan(number):
        return 0
    nearest = min(abs(rounded(number, digits, least_exponent, mode)), magnitudes[-1])
    return magnitudes.index(nearest) + 8 * (math.copysign(1, number) < 0)


def to_integers(numbers, low, high, mode, saturates):
    """An infinity gives the end of the range even without saturation."""
    for number in numbers:
        if math.isnan(number):
            yield 0
        elif math.isinf(number):
            yield high if number > 0 else low
        else:
            yield min(max(whole(number, mode), low), high) if saturates else whole(number, mode)


def decoded(values, kind):
    """As Python's numbers. A byte of two numbers has the first in its low bits."""
    if is_float(values.dtype):
        return values.astype(float).tolist()
    if kind.endswith("x2"):
        codes = np.stack([values % 16, values // 16], axis=1).ravel().tolist()
        if kind == "int4x2":
            return [code - 16 * (code >= 8) for code in codes]
        return [math.copysign(NIBBLES[kind][2][code % 8], 7.5 - code) for code in codes]
    if kind == "e8m0":  # The vendor moves the code into a bfloat16's exponent, so 0 gives 0.
        return [{0: 0.0, 255: math.nan}.get(e, 2.0 ** (e - 127)) for e in values.tolist()]
    return [from_hifloat8(e) if kind == "hifloat8" else e for e in values.tolist()]


def encoded(numbers, kind, mode, saturates):
    dtype = DTYPES[kind]
    if is_float(dtype):
        return to_floats(numbers, dtype, mode, saturates)
    if kind == "hifloat8":
        return np.uint8([to_hifloat8(each, saturates) for each in numbers])
    if kind == "e8m0":  # The vendor takes the exponent's bits, so an infinity gives NaN.
        return (np.float32(numbers).view(np.uint32) >> 23).astype(np.uint8)
    if kind in INTEGERS:
        limits = np.iinfo(dtype)
        return wrapped(to_integers(numbers, limits.min, limits.max, mode, saturates), dtype)
    if kind == "int4x2":
        codes = np.uint8([each % 16 for each in to_integers(numbers, -8, 7, mode, saturates)])
    else:
        codes = np.uint8([to_nibble(each, kind, mode) for each in numbers])
    return codes[::2] + 16 * codes[1::2]


def roundings(source, target):
    """Those that the vendor lists for a pair."""
    if target == "hifloat8":
        return ["ROUND"]
    if target.startswith("float8"):
        return ["RINT"]
    if (source, target) == ("float32", "float16"):
        return [*ROUNDINGS, "ODD"]
    if source in INTEGERS:
        is_exact = target not in FLOATS or size_of(target) > size_of(source)
    else:
        is_widened = target == "float32" and source != target
        is_exact = source not in FLOATS or is_widened or target == "e8m0"
    return ["NONE"] if is_exact else ROUNDINGS


def really_saturates(source, target, is_asked):
    """Some pairs have only one of the two behaviours."""
    if target == "float32" or (target == "bfloat16" and source != "float32"):
        return False
    if source in INTEGERS and (target in FLOATS or size_of(target) > size_of(source)):
        return True
    return is_asked and (source in FLOATS or source in INTEGERS)


def widths(source, target):
    """Of what one place in a slot holds on each side, in bytes."""
    return (
        size_of(source) * (1 + target.endswith("x2")),
        size_of(target) * (1 + source.endswith("x2")),
    )


def layouts(source, target):
    return range(max(widths(source, target)) // min(widths(source, target)))


def cast(source, target, place, mode, saturates, trait="UNKNOWN", is_pair=False):
    """Each slot is as wide as the wider type, and `place` is the narrow element's place in it."""
    source_width, target_width = widths(source, target)
    slots = 64 if is_pair else 256 // max(source_width, target_width)

    def rule(given):
        taken = place if source_width < target_width else 0
        values = given.a.reshape(slots, -1, source_width // size_of(source))[:, taken].ravel()
        is_on = given.on.reshape(slots, -1)[:, taken]
        if source == target:  # This rounds to a whole number.
            numbers = decoded(values, source)
            wholes = [math.copysign(whole(e, mode), e) if math.isfinite(e) else e for e in numbers]
            return given.zeroing(np.float32(wholes))
        is_limited = really_saturates(source, target, saturates)
        results = encoded(decoded(values, source), target, mode, is_limited).reshape(slots, -1)
        places = 1 if is_pair else max(source_width // target_width, 1)
        output = np.zeros((slots, places, results.shape[1]), results.dtype)
        output[is_on, place if places > 1 else 0] = results[is_on]
        return output

    layout = LAYOUTS[place] if source_width != target_width else "UNKNOWN"
    settings = f"trait<RegLayout::{layout}, SatMode::{trait}, RoundMode::CAST_{mode}>"
    code = f"Cast<{IN_CPP[target]}, T, {settings}>(w, a, m)"
    return other_register("Cast", target, code, rule, is_pair=is_pair and target == "int64")


def numbers_with_ties(kind, random, count):
    """Most have few binary digits, so that many lie halfway between two results."""
    dtype = DTYPES[kind]
    if kind not in FLOATS and kind not in INTEGERS:
        return np.concatenate([random.permutation(256) for _ in range(count // 256)]).astype("u1")
    digits = random.integers(1, 27, count)
    fractions = random.integers(2 ** (digits - 1), 2**digits) / 2.0**digits
    fractions *= random.choice([-1, 1], count)
    if kind in INTEGERS:
        values = wrapped(
            fractions * 2.0 ** random.integers(1, 8 * dtype.itemsize + 1, count), dtype
        )
        values += random.choice([0, 0, 1], count).astype(dtype)
    else:
        exponents = random.choice([*range(-26, 20), *range(-2, 10), *range(5), 32, 33, 64], count)
        with np.errstate(over="ignore"):
            values = (fractions * 2.0**exponents).astype(dtype)
    return np.where(random.random(count) < 0.15, random.choice(edges(kind), count), values)


def may_overflow(source):
    """The targets for which saturation is a choice that can change a result."""
    return [
        target
        for target in CASTS[source].split()
        if really_saturates(source, target, True) != really_saturates(source, target, False)
        and target not in ("e8m0", *NIBBLES)
    ]


def every_rounding(source, saturates, trait):
    """The layouts take turns with the roundings, until each of both has had one."""
    for target in CASTS[source].split() if saturates else may_overflow(source):
        modes, places = roundings(source, target), layouts(source, target)
        turns = zip(itertools.cycle(places), itertools.cycle(modes))
        for place, mode in itertools.islice(turns, max(len(modes), len(places))):
            yield cast(source, target, place, mode, saturates, trait)


def both_traits(source):
    """They take turns over the targets."""
    for target, trait in zip(may_overflow(source), itertools.cycle(["NO_SAT", "SAT"])):
        yield cast(source, target, 0, roundings(source, target)[0], trait == "SAT", trait)


def on_pairs():
    """A pair of registers has 64 elements of 64 bits, so there is no place to choose."""
    for source, target in [("int32", "int64"), ("float32", "int64")]:
        case = cast(source, target, 0, roundings(source, target)[-1], True, "SAT", is_pair=True)
        yield Group(source, [case], data=numbers_with_ties)
    cases = [cast("int64", e, 0, "RINT", True, "SAT", is_pair=True) for e in ("int32", "float32")]
    yield Group("int64", cases, is_pair=True, data=numbers_with_ties)


def keeping_nan(target):
    plain = cast("float32", target, 0, "RINT", True)

    def rule(given):
        slots = plain.rule(given)
        slots[given.on & np.isnan(given.a), 0] = np.nan
        return slots

    return plain._replace(rule=rule)


def groups_of(cases, kinds, before=""):
    return [Group(kind, [*cases(kind)], data=numbers_with_ties, before=before) for kind in kinds]


OVERFLOWING = [kind for kind in CASTS if may_overflow(kind)]
UNSATURATED = "SetCtrlSpr<48, 48>(1); SetCtrlSpr<59, 59>(1);"
RESET = "ResetCtrlSpr<48, 48>(); ResetCtrlSpr<59, 59>(); ResetCtrlSpr<60, 60>();"
KERNELS = {
    "with saturation on, whatever the trait": [
        *groups_of(
            lambda kind: every_rounding(kind, True, "NO_SAT"), CASTS, "SetCtrlSpr<48, 48>(0);"
        ),
        *on_pairs(),
    ],
    "with saturation off, whatever the trait": groups_of(
        lambda kind: every_rounding(kind, False, "SAT"), OVERFLOWING, UNSATURATED
    ),
    "as the trait says, and after a reset": [
        *groups_of(both_traits, OVERFLOWING, UNSATURATED + "SetCtrlSpr<60, 60>(0);"),
        *groups_of(
            lambda kind: (cast(kind, e, 0, "RINT", True, "NO_SAT") for e in ("float16", "int16")),
            ["float32"],
            RESET,
        ),
        *groups_of(
            lambda kind: map(keeping_nan, ["float8_e4m3", "float8_e5m2"]),
            ["float32"],
            "SetCtrlSpr<48, 48>(0); SetCtrlSpr<50, 50>(1);",
        ),
    ],
}


@pytest.mark.parametrize("name", KERNELS)
def test_each_cast_follows_the_vendors_rule(name):
    found = failures(KERNELS[name], TRAITS)
    assert not found, found
