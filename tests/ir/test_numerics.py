"""Conversions and fused multiply-add, against exact fractions."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from support import simt

from histostory.ir import maths
from histostory.ir.evaluate import function_of
from histostory.ir.opcodes import Op, Rounding
from histostory.ir.types import BFLOAT16, FLOAT16, FLOAT32, INT32, INT64, UINT32, UINT64

WHOLE = {
    Rounding.EVEN: round,
    Rounding.ZERO: math.trunc,
    Rounding.DOWN: math.floor,
    Rounding.UP: math.ceil,
    Rounding.AWAY: lambda x: math.trunc(x + (Fraction(1, 2) if x > 0 else -Fraction(1, 2))),
    Rounding.ODD: lambda x: x if x.denominator == 1 else math.floor(x) | 1,
}
RANDOM = np.random.default_rng(0)


def nearest(exact, kind, rounding):
    info = ml_dtypes.finfo(kind.dtype)
    size = abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    unit = Fraction(2) ** int(max(exponent, info.minexp) - info.nmant)
    return float(WHOLE[rounding](exact / unit) * unit)


def samples(kind):
    """Numbers with few bits set, so that many are ties or just beside one."""
    if kind.is_float:
        whole = RANDOM.integers(-4100, 4100, 300) + RANDOM.choice([0, 0.5, 2.0**-10], 300)
        return (whole * 2.0 ** RANDOM.integers(-30, 3, 300)).astype(kind.dtype)
    top = RANDOM.integers(26, 8 * kind.size - 1, 300).tolist()
    values = [(1 << n) + (1 << n - int(RANDOM.choice([7, 8, 9, 23, 24, 25]))) for n in top]
    return np.array([v + int(RANDOM.integers(-1, 2)) for v in values], kind.dtype)


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize(
    ("source", "target"),
    [
        (FLOAT32, FLOAT16),
        (FLOAT32, BFLOAT16),
        (INT32, FLOAT32),
        (INT64, FLOAT32),
        (UINT64, BFLOAT16),
    ],
)
def test_a_conversion_to_a_float_rounds_once(source, target, rounding):
    values, convert = samples(source), function_of(Op.CONVERT, (source,), target, rounding)
    wanted = [nearest(Fraction(value), target, rounding) for value in values.tolist()]
    assert convert(values).astype(float).tolist() == wanted
    assert [float(convert(value)) for value in values[:30]] == wanted[:30]


@pytest.mark.parametrize("rounding", [*Rounding][:-1])
def test_a_conversion_to_an_integer_rounds_and_saturates(rounding):
    values = np.float32([-2.5, -0.5, 0.49999997, 0.5, 1.5, 2.25, 5e9, np.nan])
    wanted = [max(0, WHOLE[rounding](Fraction(v))) for v in values[:-2].tolist()] + [2**32 - 1, 0]
    assert function_of(Op.CONVERT, (FLOAT32,), UINT32, rounding)(values).tolist() == wanted


def test_rounding_toward_zero_does_not_overflow():
    convert = function_of(Op.CONVERT, (FLOAT32,), FLOAT16, Rounding.ZERO)
    with np.errstate(all="ignore"):
        assert convert(np.float32([1e9, -np.inf])).tolist() == [65504, -np.inf]


def test_fma_rounds_once_where_a_double_would_round_twice():
    a, b, c = np.float32([[1 + 2**-12], [1 + 2**-12], [2**-80]])
    assert function_of(Op.MATH, (FLOAT32,) * 3, FLOAT32, "fma")(a, b, c)[0] == 1 + 2**-11 + 2**-23


@pytest.mark.parametrize("name", sorted(maths.ROUTINES.keys() & dir(math)))
def test_each_routine_agrees_with_pythons(name):
    function, arity = getattr(math, name), maths.ROUTINES[name].arity
    given = np.float32([1.75 if name == "acosh" else 0.75, 3, 0.5][:arity])
    call = ", ".join(f"x[{n}]" for n in range(arity))
    simt(f"a[0] = math.{name}({call})", "a, x")[1, 1](out := np.zeros(1, np.float32), given)
    wanted = function(*(int(v) if v == 3 else float(v) for v in given))
    assert out[0] == (np.nextafter(*given) if name == "nextafter" else np.float32(wanted))


def test_one_row_adds_a_function_of_two_arguments(monkeypatch):
    monkeypatch.setitem(maths.ROUTINES, "dist", maths.Routine(lambda a, b: abs(a - b), 2))
    simt("a[t] = math.dist(t, 2)")[1, 4](out := np.zeros(4, np.float32))
    assert out.tolist() == [2, 1, 0, 1]
