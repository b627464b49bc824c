"""Compares an array with what it should be, and says what the wrong elements have in common."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from histostory.errors import plural
from histostory.ir.types import Array

# These are the defaults of torch.testing.assert_close. Any other type must match exactly.
_RELATIVE = {"float16": 1e-3, "bfloat16": 1.6e-2, "float32": 1.3e-6, "float64": 1e-7}
_ABSOLUTE = 1e-5
_LISTED = 3
_CHUNK = 1 << 17


def is_float(dtype: np.dtype[np.generic]) -> bool:
    return "float" in dtype.name


class Tolerance(NamedTuple):
    """How far a float may be off. None stands for the default of its type."""

    rtol: float | None = None
    atol: float | None = None

    def rtol_and_atol(self, dtype: np.dtype[np.generic]) -> tuple[float, float]:
        default_rtol = _RELATIVE.get(dtype.name, 0.0)
        default_atol = _ABSOLUTE if default_rtol else 0.0
        rtol = default_rtol if self.rtol is None else self.rtol
        atol = default_atol if self.atol is None else self.atol
        return rtol, atol

    def differs(self, got: Array, expected: Array) -> Array:
        """Returns a mask of the wrong elements. A record is wrong if one of its fields is."""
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
                # Most elements are well inside the tolerance, and float32 is enough to clear them.
                rtol, atol = self.rtol_and_atol(got.dtype)
                wrong &= ~(np.abs(got - expected) < 0.99 * (atol + rtol * np.abs(expected)))
            if is_float(got.dtype):
                a, b = (each[wrong].astype(np.float64) for each in (got, expected))
                wrong[wrong] = ~np.isclose(a, b, *self.rtol_and_atol(got.dtype), equal_nan=True)
        return wrong


EXACT = Tolerance(0, 0)


def element_name(name: str, shape: tuple[int, ...], flat: int) -> str:
    return name + str([int(index) for index in np.unravel_index(flat, shape or (1,))])


def describe_mask_size(name: str, chosen: Array) -> str:
    """Describes a mask, as in "3 of 100 elements of `y`"."""
    return f"{np.count_nonzero(chosen):,} of {plural(chosen.size, 'element')} of `{name}`"


def list_wrong_elements(name: str, got: Array, expected: Array, wrong: Array) -> list[str]:
    """Returns a note for each of the first few wrong elements."""
    first = np.flatnonzero(wrong)[:_LISTED]
    notes = []
    for flat in first:
        element = element_name(name, got.shape, flat)
        notes.append(f"{element}: {got.flat[flat]!s}, expected {expected.flat[flat]!s}")
    return notes


def describe_mask_pattern(wrong: Array) -> str | None:
    """Says where the wrong elements are, such as "the last row", if a few words are enough."""
    where = np.flatnonzero(wrong)
    first = int(where[0])
    last = int(where[-1])
    count = len(where)
    if count == wrong.size:
        return None
    if wrong.ndim > 1:
        grid = wrong.reshape(-1, wrong.shape[-1])
        for noun, axis in ("row", 1), ("column", 0):
            affected = grid.any(axis)
            if (affected == grid.all(axis)).all():  # each is either all wrong or all right
                if words := _describe_indices(np.flatnonzero(affected), affected.size, noun):
                    return words
    if words := _describe_indices(where, wrong.size, "element"):
        return words
    if count == 1:
        return None
    # Some elements of a bad region are often right by chance, so try to name the region.
    if wrong.ndim > 1:
        for noun, axis in ("row", 1), ("column", 0):
            affected = grid.any(axis)
            indices = np.flatnonzero(affected)
            is_contiguous = (np.diff(indices) == 1).all()
            if is_contiguous and not affected.all():
                return f"all within {_describe_indices(indices, affected.size, noun)}"
    return f"all from element {first:,} to {last:,}" if last - first < wrong.size / 2 else None


def _describe_indices(indices: Array, length: int, noun: str) -> str | None:
    """Describes evenly spaced indices out of `length`, and returns None for any others."""
    first = int(indices[0])
    last = int(indices[-1])
    steps = np.unique(np.diff(indices))
    if first == last:
        if place := {0: "the first", length - 1: "the last"}.get(first):
            return f"{place} {noun}"
        # `list_wrong_elements` names an element.
        return None if noun == "element" else f"{noun} {first:,}"
    if len(steps) > 1 or (steps[0] > 1 and len(indices) < 3):
        return None
    if steps[0] > 1:
        return f"one {noun} in every {steps[0]:,}, from {first:,} to {last:,}"
    if last == length - 1:
        return f"every {noun} from {first:,} on"
    return f"the first {last + 1:,} {noun}s" if not first else f"{noun}s {first:,} to {last:,}"


def observations(got: Array, expected: Array, tolerance: Tolerance) -> Iterator[str]:
    """Describes the error as a common offset or factor, or else by its largest value.

    `got` and `expected` hold only the wrong elements.
    """
    if got.dtype.names or got.dtype == bool:
        return
    with np.errstate(all="ignore"):
        actual = got.astype(np.float64)
        wanted = expected.astype(np.float64)
        offset = actual - wanted
        factor = actual / wanted
        is_finite = np.isfinite(offset).all()
        relative = np.abs(offset / wanted).max()
    # An offset can be told from a factor only if the expected values are not all the same.
    can_show_trend = len(actual) > 2 and is_finite and np.ptp(wanted)
    if can_show_trend and offset[0] and _are_about_equal(offset):
        yield f"each is too {'large' if offset[0] > 0 else 'small'} by about {abs(offset[0]):.3g}"
    elif can_show_trend and factor[0] and _is_one_factor(factor):
        yield f"each is about {factor[0]:.3g} times what it should be"
    elif is_float(got.dtype) and is_finite:
        rtol, atol = tolerance.rtol_and_atol(got.dtype)
        largest = f"the largest error is {np.abs(offset).max():.2g}, or relatively {relative:.2g}"
        yield f"{largest}; atol is {atol:g} and rtol {rtol:g}"


def _is_one_factor(factors: Array) -> bool:
    is_clearly_off = np.isfinite(factors).all() and abs(factors[0] - 1) > 0.01
    return bool(is_clearly_off and _are_about_equal(factors - 1))


def _are_about_equal(values: Array) -> bool:
    return np.allclose(values, values[0], rtol=0.01, atol=0)
