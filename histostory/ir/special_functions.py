"""The rarer routines of the maths library, for one double at a time. NumPy lacks them."""

import ctypes
import math
import sys
from fractions import Fraction
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np

_SQRT2 = math.sqrt(2)


def sinpi(x: float) -> float:
    turns = math.remainder(x, 2)  # exact, so that whole numbers give zeros
    near = turns if abs(turns) <= 0.5 else math.copysign(1, turns) - turns
    return math.sin(math.pi * near) or math.copysign(0, x)


def cospi(x: float) -> float:
    return sinpi(0.5 - abs(math.remainder(x, 2))) + 0.0


def normcdfinv(p: float) -> float:
    return math.copysign(math.inf, p - 0.5) if p in (0, 1) else NormalDist().inv_cdf(p)


def erfcinv(y: float) -> float:
    return -normcdfinv(y / 2) / _SQRT2 + 0.0


def erfinv(y: float) -> float:
    if abs(y) < 1e-4:  # 1 - y would lose digits, so use the power series
        return math.sqrt(math.pi) / 2 * (y + math.pi / 12 * y**3)
    return math.copysign(erfcinv(1 - abs(y)), y)


def erfcx(x: float) -> float:
    if x > 25:  # erfc underflows, so use the asymptotic series
        return (1 - 0.5 / (x * x) + 0.75 / (x * x * x * x)) / (x * math.sqrt(math.pi))
    return math.exp(x * x) * math.erfc(x) if x > -25 or x != x else math.inf


def normcdf(x: float) -> float:
    return math.erfc(-x / _SQRT2) / 2


def bessel_i1(x: float) -> float:
    """Sums the power series. A float32 overflows before that needs more terms."""
    if abs(x) > 100:
        return math.copysign(math.inf, x)
    k = np.arange(1, 150)
    return x / 2 * (1 + float(np.cumprod(x * x / 4 / (k * (k + 1))).sum()))


@cache
def _c_function(name: str) -> Any:
    windows = sys.platform == "win32"
    library = ctypes.CDLL("ucrtbase" if windows else None)
    function = library[f"_{name}" if windows else name]
    function.restype = ctypes.c_double
    function.argtypes = [ctypes.c_int, ctypes.c_double]
    return function


def bessel(name: str, order: float, x: float) -> float:
    """Calls the C library's function `name`, which is `jn` or `yn`."""
    return float(_c_function(name)(int(order), x))


def quotient(x: float, y: float) -> float:
    """Returns the sign and the last three bits of the quotient that `remainder` rounds to."""
    exact = round(Fraction(x) / Fraction(y)) if y and math.isfinite(x) and math.isfinite(y) else 0
    return math.copysign(abs(exact) % 8, exact)
