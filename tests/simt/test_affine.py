"""Affine values give what plain arrays would, also where those wrap."""

import numpy as np
import pytest

from histostory.ir.types import INT8, INT32, INT64, UINT32, UINT64
from histostory.simt.affine import Affine, Algebra, dense, exact_affine, to_affine


@pytest.mark.parametrize("kind", [INT8, INT32, UINT32, INT64, UINT64])
def test_a_sum_is_exact_or_declined(kind):
    random, algebra, kept = np.random.default_rng(0), Algebra(), 0

    def operand():
        top = 1 << int(random.integers(1, 8 * kind.size))
        values = random.integers(max(-top, kind.limits[0]), top, 8, kind.dtype)
        return to_affine(values, kind) if random.random() < 0.7 else values[0]

    for _ in range(500):
        a, b, factor = operand(), operand(), int(random.choice([1, -1, 0, 4, 3]))
        if (result := algebra.add_scaled(a, b, factor, kind)) is not None:
            kept += 1
            exact = dense(a).astype(object) + np.asarray(dense(b)).astype(object) * factor
            assert result.array.tolist() == np.broadcast_to(exact, 8).tolist()
            assert result.low <= min(result.array) <= max(result.array) <= result.high
    assert 100 < kept < 490


def test_a_step_of_a_loop_keeps_the_pattern():
    algebra, first = Algebra(), to_affine(np.arange(64, dtype=np.int32), INT32)
    later = algebra.add_scaled(first, np.int32(64), 1, INT32)
    assert isinstance(later, Affine) and later.pattern is first.pattern
    assert (later.low, later.high) == (64, 127)


def test_pointers_that_were_merged_get_their_scale_back():
    found = exact_affine(np.array([1036, 1004, 1020]), INT64)
    assert (found.scale, found.low, found.high, found.array.tolist()) == (
        16,
        1004,
        1036,
        [1036, 1004, 1020],
    )
