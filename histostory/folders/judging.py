"""Whether an output is close enough to its golden, by the rules of the vendor's test kit."""

from typing import Any, NamedTuple

import numpy as np

from histostory.folders.cases import Case, is_sequence
from histostory.harness.difference import is_float
from histostory.ir.types import Array

# The kit's default rule: rtol, atol, and a cap that no element may exceed unless by few ulp.
_DEFAULTS = {
    "float16": (2**-9, 2**-9, 0.1),
    "bfloat16": (2**-6, 2**-6, 1.0),
    "float32": (2**-10, 2**-16, 0.01),
}
_DEFAULT_SHARE = 0.01
_MOST_ULP = 32
_USUAL_ATOL = 1e-8  # rows that set no tolerance still spell this out
_FRACTION_BITS = {"float16": 10, "bfloat16": 7, "float32": 23}


class Rule(NamedTuple):
    rtol: float
    atol: float
    share: float  # of the elements, that may miss
    cap: float | None = None

    def __str__(self) -> str:
        cap = f", by at most {self.cap:g}" if self.cap else ""
        return f"rtol is {self.rtol:g} and atol {self.atol:g}; {100 * self.share:g} % may miss{cap}"


class Verdict(NamedTuple):
    misses: Array  # for each element
    passed: bool


def rule_for(case: Case, output: int, dtype: np.dtype[Any]) -> Rule | None:
    """Returns an output's tolerance, or None for a type whose values must be equal."""
    if not is_float(dtype) and dtype.kind != "c":
        return None
    pairs = case.cell("precision_tolerances")
    absolute = case.cell("absolute_precision")
    if is_sequence(pairs) and pairs and not any(map(is_sequence, pairs)):
        pairs = [pairs]
    pair = _entry_for(pairs, output)
    atol = _entry_for(absolute, output)
    if not pair and atol in (None, _USUAL_ATOL):
        rtol, atol, cap = _DEFAULTS.get(dtype.name, _DEFAULTS["float32"])
        return Rule(rtol, atol, _DEFAULT_SHARE, cap)
    usual = 0.001 if dtype.itemsize <= 2 else 0.0001
    while is_sequence(pair) and pair and is_sequence(pair[0]):  # a list's tensors each have one
        pair = pair[0]
    try:
        rtol, share = (usual if each is None else float(each) for each in pair or (None, None))
        if not share >= 0:
            raise ValueError
        return Rule(rtol, _USUAL_ATOL if atol is None else float(atol), share)
    except (TypeError, ValueError):
        raise case.refuse("its tolerances are not (rtol, share) pairs and a number") from None


def _entry_for(entries: Any, output: int) -> Any:
    if not is_sequence(entries):
        return entries
    return entries[min(output, len(entries) - 1)] if entries else None


def judge(got: Array, wanted: Array, rule: Rule | None) -> Verdict:
    """Compares two flat arrays, of which `wanted` may have a wider type."""
    with np.errstate(all="ignore"):
        misses = got != wanted.astype(got.dtype)
        if rule is None:
            return Verdict(misses, not misses.any())
        wide = np.complex128 if got.dtype.kind == "c" else np.float64
        a = got[misses].astype(wide)
        b = wanted[misses].astype(wide)
        is_far = ~np.isclose(a, b, rule.rtol, rule.atol, equal_nan=True)
        misses[misses] = is_far
        passed = np.count_nonzero(is_far) <= rule.share * misses.size
        if rule.cap:
            exponents = np.frexp(np.abs(b))[1] - 1
            ulp = 2.0 ** (exponents - _FRACTION_BITS.get(got.dtype.name, 23))
            is_under_cap = np.abs(a - b) <= np.maximum(rule.cap, _MOST_ULP * ulp)
            passed &= bool(is_under_cap[is_far].all())
    return Verdict(misses, passed)
