"""The types of a register's elements, and the vendor's rules of rounding, stated plainly.

Nothing here comes from histostory, so that the tests of registers have a second opinion.
"""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

# Each type's name in the table of instructions, its name in C++, and how NumPy holds it.
TYPES = {
    "bool": ("bool", np.uint8),
    **{
        f"{sign}int{bits}": (f"{sign}int{bits}_t", f"{sign}int{bits}")
        for bits in (8, 16, 32, 64)
        for sign in ("", "u")
    },
    "float16": ("half", np.float16),
    "bfloat16": ("bfloat16_t", ml_dtypes.bfloat16),
    "float32": ("float", np.float32),
    "complex32": ("complex32", [("real", np.float16), ("imag", np.float16)]),
    "complex64": ("complex64", [("real", np.float32), ("imag", np.float32)]),
    "float8_e4m3": ("fp8_e4m3fn_t", ml_dtypes.float8_e4m3fn),
    "float8_e5m2": ("fp8_e5m2_t", ml_dtypes.float8_e5m2),
    "e8m0": ("fp8_e8m0_t", np.uint8),
    "hifloat8": ("hifloat8_t", np.uint8),
    "e2m1x2": ("fp4x2_e2m1_t", np.uint8),
    "e1m2x2": ("fp4x2_e1m2_t", np.uint8),
    "int4x2": ("int4x2_t", np.uint8),
}
IN_CPP = {name: spelling for name, (spelling, _) in TYPES.items()}
DTYPES = {name: np.dtype(dtype) for name, (_, dtype) in TYPES.items()}

INTEGERS = "int8 uint8 int16 uint16 int32 uint32 int64 uint64".split()
FLOATS = ["float16", "bfloat16", "float32"]
NUMBERS = INTEGERS + FLOATS
COMPLEX = ["complex32", "complex64"]
BYTE_FORMATS = "float8_e4m3 float8_e5m2 e8m0 hifloat8 e2m1x2 e1m2x2 int4x2".split()


def is_float(dtype):
    return dtype.kind in "fV" and not dtype.names


def size_of(kind):
    return DTYPES[kind].itemsize


def bits_of(values):
    return values.view(f"u{values.itemsize}")


def wrapped(numbers, dtype):
    """The low bits of whole numbers of any size."""
    size = np.dtype(dtype).itemsize
    return np.array([int(each) % 256**size for each in numbers], f"u{size}").view(dtype)


def clamped(numbers, dtype):
    limits = np.iinfo(dtype)
    return np.array([min(max(each, limits.min), limits.max) for each in numbers], dtype)


def whole(number, mode):
    """A finite number, rounded to a whole one as a RoundMode says."""
    below, above = math.floor(number), math.ceil(number)
    if mode in ("FLOOR", "CEIL"):
        return below if mode == "FLOOR" else above
    if mode == "TRUNC":
        return math.trunc(number)
    if mode == "ODD":
        return below if below % 2 else above
    if mode == "ROUND" and 2 * number == below + above:
        return above if number > 0 else below
    return round(number)


def rounded(number, digits, least_exponent, mode="RINT"):
    """To a float of so many binary digits, whose exponent has no upper limit."""
    if number == 0 or not math.isfinite(number):
        return float(number)
    exponent = math.frexp(number)[1] - 1
    if abs(number) < 2.0**exponent:  # frexp has rounded a long number up
        exponent -= 1
    step = 2.0 ** (max(exponent, least_exponent) - digits + 1)
    steps = number / step if isinstance(number, float) else number / Fraction(step)
    return math.copysign(whole(steps, mode) * step, number)


def to_floats(numbers, dtype, mode="RINT", saturates=False):
    """Exact numbers, each rounded once to a type of NumPy."""
    limits = ml_dtypes.finfo(dtype)
    top = float(limits.max)

    def convert(number):
        result = rounded(number, limits.nmant + 1, limits.minexp, mode)
        if saturates:
            return 0.0 if math.isnan(result) else min(max(result, -top), top)
        if abs(result) > top and math.isfinite(number):
            inward = "TRUNC", "ODD", "FLOOR" if number > 0 else "CEIL"
            return math.copysign(top if mode in inward else math.inf, number)
        return result

    return np.array([convert(each) for each in numbers]).astype(dtype)


def saturated(values):
    """What halves become once the kernel asks for saturation."""
    return np.nan_to_num(values, nan=0, posinf=65504, neginf=-65504)


def edges(kind):
    """The values at which an instruction is most likely to be wrong."""
    dtype = DTYPES[kind]
    if is_float(dtype):
        limits = ml_dtypes.finfo(dtype)
        top, tiny = float(limits.max), float(limits.smallest_normal) / 4
        return np.array([0.0, -0.0, np.inf, -np.inf, np.nan, top, -top, tiny]).astype(dtype)
    limits = np.iinfo(dtype)
    return wrapped([0, 1, -1, limits.min, limits.max], dtype)


def any_numbers(kind, random, count):
    """Of all sizes, with edges among them."""
    dtype = DTYPES[kind]
    if kind not in NUMBERS:
        return random.integers(0, 2 if kind == "bool" else 256, count * dtype.itemsize, "u1")
    if is_float(dtype):
        values = (random.normal(size=count) * 4.0 ** random.integers(-2, 4, count)).astype(dtype)
    else:
        values = random.integers(0, 256, count * dtype.itemsize, "u1").view(dtype)
        values >>= random.choice([0, 0, 4, 6 * dtype.itemsize], count).astype(dtype)
    return np.where(random.random(count) < 0.15, random.choice(edges(kind), count), values)
