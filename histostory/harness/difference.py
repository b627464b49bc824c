"""Compares an array with what it should be, and says what the wrong elements have in common."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from histostory.errors import plural
from histostory.ir.types import Array

# As in torch.testing.assert_close. Any other type must be equal.
_RELATIVE = {"float16": 1e-3, "bfloat16": 1.6e-2, "float32": 1.3e-6, "float64": 1e-7}
_ABSOLUTE = 1e-5
_LISTED = 3
_CHUNK = 1 << 17


def is_float(dtype: np.dtype[np.generic]) -> bool:
    return "float" in dtype.name


class Tolerance(NamedTuple):
    rtol: float | None = None
    atol: float | None = None

    def of(self, dtype: np.dtype[np.generic]) -> tuple[float, float]:
        default = _RELATIVE.get(dtype.name, 0.0)
        atol = _ABSOLUTE * bool(default) if self.atol is None else self.atol
        return default if self.rtol is None else self.rtol, atol

    def differs(self, got: Array, expected: Array) -> Array:
        """For each element. A record differs if one of its fields does."""
        if got.size > _CHUNK and got.flags.c_contiguous:  # so that the temporaries stay small
            a = got.reshape(-1)
            b = expected.reshape(-1)
            chunks = [
                self.differs(a[n : n + _CHUNK], b[n : n + _CHUNK]) for n in range(0, a.size, _CHUNK)
            ]
            return np.concatenate(chunks).reshape(got.shape)
        if got.dtype.names:
            fields = (self.differs(got[name], expected[name]) for name in got.dtype.names)
            parts = [each.any(axis=tuple(range(got.ndim, each.ndim))) for each in fields]
            return np.asarray(np.any(parts, axis=0))
        with np.errstate(all="ignore"):
            wrong = np.array(got != expected)
            if got.dtype == expected.dtype == np.float32 and wrong.ndim:
                # Most are well inside the tolerance, which single precision is enough to show.
                rtol, atol = self.of(got.dtype)
                wrong &= ~(np.abs(got - expected) < 0.99 * (atol + rtol * np.abs(expected)))
            if is_float(got.dtype):
                a, b = (each[wrong].astype(np.float64) for each in (got, expected))
                wrong[wrong] = ~np.isclose(a, b, *self.of(got.dtype), equal_nan=True)
        return wrong


EXACT = Tolerance(0, 0)


def element_name(name: str, shape: tuple[int, ...], flat: int) -> str:
    return name + str([int(index) for index in np.unravel_index(flat, shape or (1,))])


def share(name: str, chosen: Array) -> str:
    return f"{np.count_nonzero(chosen):,} of {plural(chosen.size, 'element')} of `{name}`"


def listing(name: str, got: Array, expected: Array, wrong: Array) -> list[str]:
    first = np.flatnonzero(wrong)[:_LISTED]
    notes = []
    for flat in first:
        element = element_name(name, got.shape, flat)
        notes.append(f"{element}: {got.flat[flat]!s}, expected {expected.flat[flat]!s}")
    return notes


def pattern(wrong: Array) -> str | None:
    """Where the wrong elements are, if that can be said in a few words."""
    where = np.flatnonzero(wrong)
    first = int(where[0])
    last = int(where[-1])
    count = len(where)
    if count == wrong.size:
        return None
    if wrong.ndim > 1:
        grid = wrong.reshape(-1, wrong.shape[-1])
        for noun, axis in ("row", 1), ("column", 0):
            some = grid.any(axis)
            whole = grid.all(axis)
            if (some == whole).all() and (words := _run(np.flatnonzero(some), some.size, noun)):
                return words
    if words := _run(where, wrong.size, "element"):
        return words
    if count == 1:
        return None
    # A few of the bad elements are often right by chance.
    if wrong.ndim > 1:
        for noun, axis in ("row", 1), ("column", 0):
            some = grid.any(axis)
            if not some.all() and (np.diff(among := np.flatnonzero(some)) == 1).all():
                return f"all within {_run(among, some.size, noun)}"
    return f"all from element {first:,} to {last:,}" if last - first < wrong.size / 2 else None


def _run(indices: Array, length: int, noun: str) -> str | None:
    first = int(indices[0])
    last = int(indices[-1])
    steps = np.unique(np.diff(indices))
    if first == last:
        place = {0: "the first", length - 1: "the last"}.get(first)
        return f"{place} {noun}" if place else f"{noun} {first:,}" if noun != "element" else None
    if len(steps) > 1 or (steps[0] > 1 and len(indices) < 3):
        return None
    if steps[0] > 1:
        return f"one {noun} in every {steps[0]:,}, from {first:,} to {last:,}"
    if last == length - 1:
        return f"every {noun} from {first:,} on"
    return f"the first {last + 1:,} {noun}s" if not first else f"{noun}s {first:,} to {last:,}"


def observations(got: Array, expected: Array, tolerance: Tolerance) -> Iterator[str]:
    """About the wrong elements, which are all that is given."""
    if got.dtype.names or got.dtype == bool:
        return
    with np.errstate(all="ignore"):
        a = got.astype(np.float64)
        b = expected.astype(np.float64)
        offset = a - b
        factor = a / b
        finite = np.isfinite(a - b).all()
        relative = np.abs(offset / b).max()
    if (
        len(a) > 2
        and finite
        and np.ptp(b)
        and offset[0]
        and np.allclose(offset, offset[0], 1e-2, 0)
    ):
        yield f"each is too {'large' if offset[0] > 0 else 'small'} by about {abs(offset[0]):.3g}"
    elif len(a) > 2 and finite and np.ptp(b) and factor[0] and _is_one_factor(factor):
        yield f"each is about {factor[0]:.3g} times what it should be"
    elif is_float(got.dtype) and finite:
        rtol, atol = tolerance.of(got.dtype)
        largest = f"the largest error is {np.abs(offset).max():.2g}, or relatively {relative:.2g}"
        yield f"{largest}; atol is {atol:g} and rtol {rtol:g}"


def _is_one_factor(factors: Array) -> bool:
    is_plain = np.isfinite(factors).all() and abs(factors[0] - 1) > 0.01
    return bool(is_plain and np.allclose(factors - 1, factors[0] - 1, 1e-2, 0))
