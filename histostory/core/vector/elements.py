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

# By the prelude's RoundMode. With none, a conversion that must round goes to the nearest even.
ROUNDINGS = {2: Rounding.DOWN, 3: Rounding.UP, 4: Rounding.AWAY, 5: Rounding.ZERO, 6: Rounding.ODD}
HYBRID_ROUNDING = 7
_LARGEST = {FLOAT16: 65504.0, BFLOAT16: 255 * 2.0**120, FLOAT8_E4M3: 448.0, FLOAT8_E5M2: 57344.0}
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
    """A format that the IR lacks has no `scalar`, and is held as its bits."""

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
    def is_pair(self) -> bool:
        """Whether it is a byte that holds two numbers of 4 bits."""
        return self.name.endswith("x2")

    @property
    def part(self) -> Scalar | None:
        """The type of a complex number's two parts."""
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


def saturated(values: Array, kind: Scalar, keeps_nan: bool = False) -> Array:
    """Floats within the finite range of `kind`. NaN becomes 0."""
    top = _LARGEST[kind]
    wide = values if values.dtype.itemsize > 2 else values.astype(np.float32)
    if np.abs(wide).max(initial=0) <= top:
        return values
    clipped = np.clip(wide, -top, top)
    return (clipped if keeps_nan else np.nan_to_num(clipped, nan=0.0)).astype(values.dtype)


def to_whole(values: Array, rounding: Rounding) -> Array:
    """Each float as a whole number of the same type."""
    functions: dict[Rounding, Function] = {
        Rounding.DOWN: np.floor,
        Rounding.UP: np.ceil,
        Rounding.ZERO: np.trunc,
        Rounding.AWAY: numerics.round_half_away,
    }
    function = functions.get(rounding, np.rint)
    return np.asarray(function(values.astype(np.float32, copy=False))).astype(values.dtype)


class Conversion(NamedTuple):
    """It maps bits to bits.

    A byte of two 4-bit numbers goes with two elements on the other side.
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
        convert = _between(source.scalar, target.scalar, rounding, saturates, keeps_nan)
    elif target.scalar:
        convert = _decoding(source.name, target.scalar)
    else:
        convert = _encoding(target.name, rounding, saturates)
    source_size = source.size * (1 + target.is_pair)
    target_size = target.size * (1 + source.is_pair)

    def run(bits: Array) -> Array:
        converted = convert(np.ascontiguousarray(bits).view(source.dtype))
        return np.ascontiguousarray(converted).view(UNSIGNED[target_size])

    return Conversion(run, source_size, target_size)


def _between(
    source: Scalar, target: Scalar, rounding: Rounding, saturates: bool, keeps_nan: bool
) -> Function:
    if source.is_float and source is target:
        return lambda values: to_whole(values, rounding)
    if source is BFLOAT16 and target is FLOAT16:  # The largest half is no bfloat16.
        from_float = _between(FLOAT32, target, rounding, saturates, keeps_nan)
        return lambda values: from_float(values.astype(np.float32))
    plain = numerics.conversion(
        source, target, rounding if source.is_float or target.is_float else None
    )
    if target.is_float:
        is_wider = target is FLOAT32 or (source, target) == (FLOAT16, BFLOAT16)
        if is_wider or (source.is_float and not saturates):
            return plain
        if source.is_float:
            return lambda values: plain(saturated(values, target, keeps_nan and target.size == 1))
        return lambda values: saturated(plain(values), target)
    if source.is_float:
        clamp = numerics.conversion(FLOAT32, target, None)
        finish = clamp if saturates else lambda whole: _low_bits(whole, target, clamp)
        return lambda values: finish(to_whole(values, rounding).astype(np.float32).ravel()).reshape(
            values.shape
        )
    if not saturates and target.size <= source.size:
        return plain
    low = max(source.limits[0], target.limits[0])
    high = min(source.limits[1], target.limits[1])
    return lambda values: plain(np.clip(values, low, high))


def _low_bits(whole: Array, target: Scalar, clamp: Function) -> Array:
    """Without saturation, only an infinity gives the end of the range."""
    rest = np.fmod(np.nan_to_num(whole, posinf=0, neginf=0).astype(np.float64), 2.0**64)
    magnitude = np.abs(rest).astype(np.uint64)
    wrapped = np.where(rest < 0, -magnitude, magnitude).astype(target.dtype)
    return np.where(np.isinf(whole), clamp(whole), wrapped)


@cache
def _magnitudes(name: str) -> Array:
    """What each code stands for, of those whose sign bit is clear."""
    if name == "e2m1x2":
        return np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    if name == "e1m2x2":
        return np.arange(8) / 4
    return np.array([_hifloat8(code) for code in range(128)])


def _hifloat8(code: int) -> float:
    """A prefix says how many bits the exponent has. They are a sign, and all but a leading 1."""
    bits = f"{code:07b}"
    if bits.startswith("0000"):
        return 2.0 ** (code - 23) if code else 0.0
    prefixes = {"11": 4, "10": 3, "01": 2, "001": 1, "0001": 0}
    prefix = next(each for each in prefixes if bits.startswith(each))
    end = len(prefix) + prefixes[prefix]
    field = bits[len(prefix) : end]
    fraction = bits[end:]
    exponent = int(f"{'+-'[int(field[0])]}1{field[1:]}", 2) if field else 0
    return math.ldexp(1 + int(fraction, 2) / 2 ** len(fraction), exponent)


_HIFLOAT8_INFINITY = 0x6F
_HIFLOAT8_NAN = 0x80


def _decoding(name: str, target: Scalar) -> Function:
    if name == "int4x2":
        table = (np.arange(16) + 8) % 16 - 8.0
    elif name == "e8m0":  # The code becomes the exponent's bits, so 0 gives zero.
        table = np.array([0, *2.0 ** np.arange(-126, 128), np.nan])
    else:
        table = np.append(_magnitudes(name), -_magnitudes(name))
    if name == "hifloat8":
        table[[_HIFLOAT8_INFINITY, _HIFLOAT8_INFINITY + 128]] = np.inf, -np.inf
        table[_HIFLOAT8_NAN] = np.nan
    values = table.astype(np.float32).astype(target.dtype)
    if len(values) == 16:
        pairs = np.stack([np.tile(values, 16), values.repeat(16)], axis=1)
        values = pairs.view(UNSIGNED[2 * target.size])[:, 0]
    return values.take


def _encoding(name: str, rounding: Rounding, saturates: bool) -> Function:
    def encode(values: Array) -> Array:
        wide = values.astype(np.float32)
        if name == "e8m0":  # It takes the exponent's bits, so an infinity gives NaN.
            return (wide.view(np.uint32) >> 23).astype(np.uint8)
        if name == "hifloat8":
            return _to_hifloat8(wide, rounding, saturates)
        if name == "int4x2":
            limited = (
                np.clip(wide, -8, 7) if saturates else np.nan_to_num(wide, posinf=7, neginf=-8)
            )
            codes = _between(FLOAT32, INT8, rounding, False, False)(limited).view(np.uint8) & 15
        else:
            signs = np.signbit(wide) & ~np.isnan(wide)
            codes = _nearest(_magnitudes(name), np.nan_to_num(wide), rounding) | signs * np.uint8(8)
        return np.asarray(codes[..., ::2] | codes[..., 1::2] << 4)

    return encode


def _to_hifloat8(values: Array, rounding: Rounding, saturates: bool) -> Array:
    codes = _nearest(_magnitudes("hifloat8"), np.nan_to_num(values), rounding)
    if saturates:
        codes = codes - (codes == _HIFLOAT8_INFINITY)
    codes = codes | (np.signbit(values) & (codes != 0)) * np.uint8(128)
    return np.where(np.isnan(values), np.uint8(0 if saturates else _HIFLOAT8_NAN), codes)


def _nearest(magnitudes: Array, values: Array, rounding: Rounding) -> Array:
    """The code of each value's magnitude, rounded to one of those in a table."""
    codes = np.argsort(magnitudes).astype(np.uint8)
    ladder = magnitudes[codes]
    size = np.minimum(np.abs(values), ladder[-1])
    below = np.searchsorted(ladder, size, "right") - 1
    excess = size - ladder[below]
    gap = ladder[np.minimum(below + 1, len(ladder) - 1)] - ladder[below]
    goes_up = {
        Rounding.EVEN: (2 * excess > gap) | ((2 * excess == gap) & (codes[below] % 2 == 1)),
        Rounding.AWAY: 2 * excess >= gap,
        Rounding.UP: values > 0,
        Rounding.DOWN: values < 0,
    }.get(rounding, False)
    return np.asarray(codes[below + (goes_up & (excess > 0))])
