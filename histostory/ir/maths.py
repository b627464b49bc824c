"""The maths library, one row for each routine, under C's names without the `f`.

A row computes on doubles and its result is rounded once. NumPy's own float32 routines differ
between processors; these do not.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from histostory.ir import special_functions as special
from histostory.ir.numerics import choose, fused, round_half_away
from histostory.ir.types import BOOL, INT32, Scalar


class Routine(NamedTuple):
    function: Callable[..., Any]
    arity: int = 1
    result: Scalar | None = None  # None: the operands' type


def _per_lane(function: Callable[..., float], outside: Callable[..., float]) -> Callable[..., Any]:
    """Applies a Python function lane by lane. `outside` gives C's result where Python raises."""

    def one(*values: float) -> float:
        try:
            return function(*values)
        except (ValueError, OverflowError):
            return outside(*values)

    return lambda *values: np.vectorize(one, otypes=[np.float64])(*values)[()]


def _nan(*values: float) -> float:
    return math.nan


def _gamma_pole(x: float) -> float:
    return math.copysign(math.inf, x) if x >= 0 else math.nan


_sinpi = _per_lane(special.sinpi, _nan)
_cospi = _per_lane(special.cospi, _nan)
_quotient = _per_lane(special.quotient, _nan)
ROUTINES = {
    "sqrt": Routine(np.sqrt),
    "rsqrt": Routine(lambda x: 1 / np.sqrt(x)),
    "cbrt": Routine(np.cbrt),
    "exp": Routine(np.exp),
    "exp2": Routine(np.exp2),
    "expm1": Routine(np.expm1),
    "log": Routine(np.log),
    "log2": Routine(np.log2),
    "log10": Routine(np.log10),
    "log1p": Routine(np.log1p),
    "pow": Routine(np.power, 2),
    "sin": Routine(np.sin),
    "cos": Routine(np.cos),
    "tan": Routine(np.tan),
    "asin": Routine(np.arcsin),
    "acos": Routine(np.arccos),
    "atan": Routine(np.arctan),
    "atan2": Routine(np.arctan2, 2),
    "sinh": Routine(np.sinh),
    "cosh": Routine(np.cosh),
    "tanh": Routine(np.tanh),
    "asinh": Routine(np.arcsinh),
    "acosh": Routine(np.arccosh),
    "atanh": Routine(np.arctanh),
    "hypot": Routine(np.hypot, 2),
    "erf": Routine(_per_lane(math.erf, _nan)),
    "erfc": Routine(_per_lane(math.erfc, _nan)),
    "tgamma": Routine(_per_lane(math.gamma, _gamma_pole)),
    "lgamma": Routine(_per_lane(math.lgamma, lambda x: math.inf)),
    "fma": Routine(fused, 3),
    "fabs": Routine(np.abs),
    "fmod": Routine(np.fmod, 2),
    "remainder": Routine(_per_lane(math.remainder, _nan), 2),
    "copysign": Routine(np.copysign, 2),
    "ldexp": Routine(lambda x, n: choose(x == 0, x, x * np.exp2(np.clip(n, -999, 999))), 2),
    "rcbrt": Routine(lambda x: 1 / np.cbrt(x)),
    "exp10": Routine(lambda x: np.power(10.0, x)),
    "logb": Routine(lambda x: np.floor(np.log2(np.abs(x)))),
    "sinpi": Routine(_sinpi),
    "cospi": Routine(_cospi),
    "tanpi": Routine(lambda x: _sinpi(x) / _cospi(x)),
    "erfcx": Routine(_per_lane(special.erfcx, _nan)),
    "erfinv": Routine(_per_lane(special.erfinv, _nan)),
    "erfcinv": Routine(_per_lane(special.erfcinv, _nan)),
    "normcdf": Routine(_per_lane(special.normcdf, _nan)),
    "normcdfinv": Routine(_per_lane(special.normcdfinv, _nan)),
    "jn": Routine(_per_lane(partial(special.bessel, "jn"), _nan), 2),
    "yn": Routine(_per_lane(partial(special.bessel, "yn"), _nan), 2),
    "cyl_bessel_i0": Routine(lambda x: np.i0(np.clip(x, -100, 100))[()]),
    "cyl_bessel_i1": Routine(_per_lane(special.bessel_i1, _nan)),
    "quotient": Routine(lambda x, y: _quotient(x, y).astype("i4"), 2, INT32),
    "nextafter": Routine(lambda x, y: np.nextafter(x.astype("f4"), y.astype("f4")), 2),
    # frexp gives the mantissa and the exponent, and modf gives the fraction and trunc.
    "mantissa": Routine(lambda x: np.frexp(x)[0]),
    "exponent": Routine(lambda x: np.frexp(x)[1] * np.isfinite(x), result=INT32),
    "fraction": Routine(lambda x: np.modf(x)[0]),
    "floor": Routine(np.floor),
    "ceil": Routine(np.ceil),
    "trunc": Routine(np.trunc),
    "rint": Routine(np.rint),
    "round": Routine(round_half_away),
    "isnan": Routine(np.isnan, result=BOOL),
    "isinf": Routine(np.isinf, result=BOOL),
    "isfinite": Routine(np.isfinite, result=BOOL),
    "signbit": Routine(np.signbit, result=BOOL),
}
# Their results are whole numbers.
ROUNDINGS = frozenset({"floor", "ceil", "trunc", "rint", "round"})
