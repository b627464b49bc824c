"""The types of a vector's elements, and the conversions between them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from histostory.ir import numerics
from histostory.ir.opcodes import Rounding
from histostory.ir.types import (
    BFLOAT16,
    BOOL,
    FLOAT8_E4M3,
    FLOAT8_E5M2,
    FLOAT16,
    FLOAT32,
    INT8,
    UINT8,
    Array,
    Record,
    Scalar,
    Type,
)

Function = Callable[..., Any]
UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}

# The keys are the prelude's RoundMode. Any other rounds to the nearest even.
ROUNDINGS = {2: Rounding.DOWN, 3: Rounding.UP, 4: Rounding.AWAY, 5: Rounding.ZERO, 6: Rounding.ODD}
HYBRID_ROUNDING = 7
_LARGEST = {FLOAT16: 65504.0, BFLOAT16: 255 * 2.0**120, FLOAT8_E4M3: 448.0, FLOAT8_E5M2: 57344.0}
_HIFLOAT8_INFINITY = 0x6F
_HIFLOAT8_NAN = 0x80
_BYTE_SIGN = np.uint8(0x80)
_NIBBLE_SIGN = np.uint8(0x8)
# The prelude declares each format that the IR lacks as a struct.
_STRUCTS = {
    "float4_e2m1x2_t": "e2m1x2",
    "float4_e1m2x2_t": "e1m2x2",
    "int4x2_t": "int4x2",
    "int4b_t": "int4x2",
    "float8_e8m0_t": "e8m0",
    "hifloat8_t": "hifloat8",
}


@dataclass(frozen=True)
class ElementType:
    """The type of a lane. A format that the IR lacks has no `scalar`, and is held as its bits."""

    name: str
    size: int
    scalar: Scalar | None = None

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return self.scalar.dtype if self.scalar else UNSIGNED[self.size]

    @property
    def is_float(self) -> bool:
        return bool(self.scalar and self.scalar.is_float)

    @property
    def is_nibble_pair(self) -> bool:
        """Whether it is a byte that holds two numbers of 4 bits."""
        return self.name.endswith("x2")

    @property
    def complex_part(self) -> Scalar | None:
        """The type of its real and imaginary parts, or None if it is not complex."""
        return {"complex32": FLOAT16, "complex64": FLOAT32}.get(self.name)


@cache
def element_of(kind: Type) -> ElementType:
    if isinstance(kind, Scalar):
        return ElementType(kind.name, kind.size, UINT8 if kind is BOOL else kind)
    assert isinstance(kind, Record)
    name = kind.name.rpartition("::")[2]
    if name.startswith("Complex"):
        return ElementType(f"complex{8 * kind.size}", kind.size)
    if name.startswith("float8_") and kind.size == 1 and name not in _STRUCTS:
        return element_of(kind.fields[0].type)
    return ElementType(_STRUCTS.get(name, name), kind.size)


def saturate(values: Array, kind: Scalar, keeps_nan: bool = False) -> Array:
    """Clamps floats to the finite range of `kind`. NaN becomes 0, unless it is kept."""
    top = _LARGEST[kind]
    wide = values if values.dtype.itemsize > 2 else values.astype(np.float32)
    if np.abs(wide).max(initial=0) <= top:
        return values
    clipped = np.clip(wide, -top, top)
    return (clipped if keeps_nan else np.nan_to_num(clipped, nan=0.0)).astype(values.dtype)


def to_whole(values: Array, rounding: Rounding) -> Array:
    """Rounds each float to a whole number of the same type."""
    functions: dict[Rounding, Function] = {
        Rounding.DOWN: np.floor,
        Rounding.UP: np.ceil,
        Rounding.ZERO: np.trunc,
        Rounding.AWAY: numerics.round_half_away,
    }
    function = functions.get(rounding, np.rint)
    return np.asarray(function(values.astype(np.float32, copy=False))).astype(values.dtype)


class Conversion(NamedTuple):
    """A function from bits to bits, and the bytes of one item on each side.

    An item is an element. Opposite a byte of two 4-bit numbers, it is two elements.
    """

    function: Function
    source_size: int
    target_size: int


@cache
def conversion(
    source: ElementType,
    target: ElementType,
    rounding: Rounding,
    saturates: bool,
    keeps_nan: bool = False,
) -> Conversion:
    if source.scalar and target.scalar:
        convert = _scalar_conversion(source.scalar, target.scalar, rounding, saturates, keeps_nan)
    elif target.scalar:
        convert = _decoder(source.name, target.scalar)
    else:
        convert = _encoder(target.name, rounding, saturates)
    source_size = 2 * source.size if target.is_nibble_pair else source.size
    target_size = 2 * target.size if source.is_nibble_pair else target.size

    def run(bits: Array) -> Array:
        converted = convert(np.ascontiguousarray(bits).view(source.dtype))
        return np.ascontiguousarray(converted).view(UNSIGNED[target_size])

    return Conversion(run, source_size, target_size)


def _scalar_conversion(
    source: Scalar, target: Scalar, rounding: Rounding, saturates: bool, keeps_nan: bool
) -> Function:
    if source.is_float and source is target:
        return lambda values: to_whole(values, rounding)
    if source is BFLOAT16 and target is FLOAT16:  # The largest half is no bfloat16.
        from_float = _scalar_conversion(FLOAT32, target, rounding, saturates, keeps_nan)
        return lambda values: from_float(values.astype(np.float32))
    rounds = source.is_float or target.is_float
    plain = numerics.conversion(source, target, rounding if rounds else None)
    if target.is_float:
        is_wider = target is FLOAT32 or (source, target) == (FLOAT16, BFLOAT16)
        if is_wider or (source.is_float and not saturates):
            return plain
        if source.is_float:
            return lambda values: plain(saturate(values, target, keeps_nan and target.size == 1))
        return lambda values: saturate(plain(values), target)
    if source.is_float:
        clamp = numerics.conversion(FLOAT32, target, None)

        def to_integer(values: Array) -> Array:
            whole = to_whole(values, rounding).astype(np.float32).ravel()
            integers: Array = clamp(whole) if saturates else _low_bits(whole, target, clamp)
            return integers.reshape(values.shape)

        return to_integer
    if not saturates and target.size <= source.size:
        return plain
    low = max(source.limits[0], target.limits[0])
    high = min(source.limits[1], target.limits[1])
    return lambda values: plain(np.clip(values, low, high))


def _low_bits(whole: Array, target: Scalar, clamp: Function) -> Array:
    """Wraps whole floats into an integer type. Only an infinity gives the end of the range."""
    rest = np.fmod(np.nan_to_num(whole, posinf=0, neginf=0).astype(np.float64), 2.0**64)
    magnitude = np.abs(rest).astype(np.uint64)
    wrapped = np.where(rest < 0, -magnitude, magnitude).astype(target.dtype)
    return np.where(np.isinf(whole), clamp(whole), wrapped)


@cache
def _magnitudes(name: str) -> Array:
    """Returns the value of each code of a small float format whose sign bit is clear."""
    if name == "e2m1x2":
        return np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    if name == "e1m2x2":
        return np.arange(8) / 4
    return np.array([_decode_hifloat8(code) for code in range(128)])


def _decode_hifloat8(code: int) -> float:
    """Decodes the 7 bits after the sign: a prefix, an exponent and a fraction.

    The prefix gives the exponent's width. The exponent is a sign and then a magnitude without its
    leading 1. So 01 10 100 has the exponent -0b10 and the fraction 0b0.100, and is 1.5 / 4.
    """
    bits = f"{code:07b}"
    if bits.startswith("0000"):  # a subnormal number
        return 2.0 ** (code - 23) if code else 0.0
    exponent_widths = {"11": 4, "10": 3, "01": 2, "001": 1, "0001": 0}
    prefix = next(each for each in exponent_widths if bits.startswith(each))
    end = len(prefix) + exponent_widths[prefix]
    field = bits[len(prefix) : end]
    fraction = bits[end:]
    exponent = int("1" + field[1:], 2) if field else 0
    if field.startswith("1"):
        exponent = -exponent
    return math.ldexp(1 + int(fraction, 2) / 2 ** len(fraction), exponent)


def _decoder(name: str, target: Scalar) -> Function:
    """Returns a look-up from the codes of a format that the IR lacks to their values."""
    if name == "int4x2":
        table = (np.arange(16) + 8) % 16 - 8.0
    elif name == "e8m0":  # The code becomes the exponent's bits, so 0 gives zero.
        table = np.array([0, *2.0 ** np.arange(-126, 128), np.nan])
    else:
        table = np.append(_magnitudes(name), -_magnitudes(name))
    if name == "hifloat8":
        table[[_HIFLOAT8_INFINITY, _HIFLOAT8_INFINITY | int(_BYTE_SIGN)]] = np.inf, -np.inf
        table[_HIFLOAT8_NAN] = np.nan
    values = table.astype(np.float32).astype(target.dtype)
    if len(values) == 16:  # a byte gives two values, that of its low half first
        pairs = np.stack([np.tile(values, 16), values.repeat(16)], axis=1)
        values = pairs.view(UNSIGNED[2 * target.size])[:, 0]
    return values.take


def _encoder(name: str, rounding: Rounding, saturates: bool) -> Function:
    def encode(values: Array) -> Array:
        wide = values.astype(np.float32)
        if name == "e8m0":  # It takes the exponent's bits, so an infinity gives NaN.
            return (wide.view(np.uint32) >> 23).astype(np.uint8)
        if name == "hifloat8":
            return _to_hifloat8(wide, rounding, saturates)
        if name == "int4x2":
            wide = np.clip(wide, -8, 7) if saturates else np.nan_to_num(wide, posinf=7, neginf=-8)
            to_int8 = _scalar_conversion(FLOAT32, INT8, rounding, saturates=False, keeps_nan=False)
            codes = to_int8(wide).view(np.uint8) & 0xF
        else:
            codes = _nearest_code(_magnitudes(name), np.nan_to_num(wide), rounding)
            is_negative = np.signbit(wide) & ~np.isnan(wide)
            codes = codes | is_negative * _NIBBLE_SIGN
        return np.asarray(codes[..., ::2] | codes[..., 1::2] << 4)

    return encode


def _to_hifloat8(values: Array, rounding: Rounding, saturates: bool) -> Array:
    codes = _nearest_code(_magnitudes("hifloat8"), np.nan_to_num(values), rounding)
    if saturates:  # the largest finite value has the code just below the infinity
        codes = codes - (codes == _HIFLOAT8_INFINITY)
    is_negative = np.signbit(values) & (codes != 0)  # -0 would be the code of NaN
    codes = codes | is_negative * _BYTE_SIGN
    return np.where(np.isnan(values), np.uint8(0 if saturates else _HIFLOAT8_NAN), codes)


def _nearest_code(magnitudes: Array, values: Array, rounding: Rounding) -> Array:
    """Rounds each value's magnitude to one in a table, and returns the index of that."""
    codes = np.argsort(magnitudes).astype(np.uint8)
    ascending = magnitudes[codes]
    size = np.minimum(np.abs(values), ascending[-1])
    below = np.searchsorted(ascending, size, "right") - 1
    excess = size - ascending[below]
    gap = ascending[np.minimum(below + 1, len(ascending) - 1)] - ascending[below]
    rounds_outward = {
        Rounding.EVEN: (2 * excess > gap) | ((2 * excess == gap) & (codes[below] % 2 == 1)),
        Rounding.AWAY: 2 * excess >= gap,
        Rounding.UP: values > 0,
        Rounding.DOWN: values < 0,
    }.get(rounding, False)
    takes_next = rounds_outward & (excess > 0)
    return np.asarray(codes[below + takes_next])
