"""Well-known correct kernels give the right result, and raise no false alarm."""

import numpy as np
import pytest
from support import ints, simt

from histostory import Device

VALUES = np.random.default_rng(0).integers(-100, 100, 1024, np.int32)


def test_tree_reduction():
    kernel = simt(
        """
        sums = asc.ubuf(asc.blockDim.x, asc.int32)
        sums[t] = x[g]
        asc.syncthreads()
        d = asc.blockDim.x // 2
        while d > 0:
            if t < d:
                sums[t] += sums[t + d]
            asc.syncthreads()
            d >>= 1
        if t == 0:
            asc.atomic_add(out[0], sums[0])
        """,
        "x, out",
    )
    kernel[4, 256](VALUES, out := ints(1))
    assert out[0] == VALUES.sum()


def test_warp_shuffle_reduction():
    kernel = simt(
        """
        sums, v = asc.ubuf(32, asc.int32), x[t]
        for k in range(5):
            v += asc.shfl_down(v, 16 >> k)
        if asc.laneid() == 0:
            sums[t // 32] = v
        asc.syncthreads()
        if t < 32:
            out[0] = asc.reduce_add(sums[t])
        """,
        "x, out",
    )
    kernel[1, 1024](VALUES, out := ints(1))
    assert out[0] == VALUES.sum()


def test_block_scan():
    kernel = simt(
        """
        buffers, side, d = asc.ubuf((2, asc.blockDim.x), asc.int32), 0, 1
        buffers[0, t] = x[g]
        asc.syncthreads()
        while d < asc.blockDim.x:
            buffers[1 - side, t] = buffers[side, t] + (buffers[side, t - d] if t >= d else 0)
            side, d = 1 - side, 2 * d
            asc.syncthreads()
        x[g] = buffers[side, t]
        """,
        "x",
    )
    kernel[4, 256](out := VALUES.copy())
    assert np.array_equal(out, VALUES.reshape(4, 256).cumsum(axis=1).ravel())


def test_tiled_transpose():
    kernel = simt(
        """
        tile = asc.ubuf((32, 34), asc.int32)
        top, left = 32 * asc.blockIdx.y, 32 * asc.blockIdx.x
        for y in range(asc.threadIdx.y, 32, asc.blockDim.y):
            if top + y < a.shape[0] and left + t < a.shape[1]:
                tile[y, t] = a[top + y, left + t]
        asc.syncthreads()
        for y in range(asc.threadIdx.y, 32, asc.blockDim.y):
            if left + y < a.shape[1] and top + t < a.shape[0]:
                b[left + y, top + t] = tile[t, y]
        """,
        "a, b",
    )
    matrix = np.arange(50 * 70, dtype=np.int32).reshape(50, 70)
    kernel[(3, 2), (32, 8)](matrix, out := ints((70, 50)))
    assert np.array_equal(out, matrix.T)


def test_tiled_matrix_product():
    kernel = simt(
        """
        left, right = asc.ubuf((16, 16), asc.float32), asc.ubuf((16, 16), asc.float32)
        y, total = asc.threadIdx.y, 0.0
        row = 16 * asc.blockIdx.y + y
        for start in range(0, len(b), 16):
            left[y, t], right[y, t] = a[row, start + t], b[start + y, g]
            asc.syncthreads()
            for k in range(16):
                total += left[y, k] * right[k, t]
            asc.syncthreads()
        c[row, g] = total
        """,
        "a, b, c",
    )
    a = VALUES.reshape(32, 32).astype(np.float32)
    kernel[(2, 2), (16, 16)](a, a, out := np.zeros_like(a))
    assert np.array_equal(out, a @ a)


@pytest.mark.parametrize("seed", range(3))
def test_cas_hash_insert(seed):
    kernel = simt(
        """
        key = abs(keys[g]) + 1
        slot = key * 7 % 40
        while True:
            found = asc.atomic_cas(table[slot], 0, key)
            if found == 0 or found == key:
                break
            slot = (slot + 1) % len(table)
        """,
        "keys, table",
    )
    kernel[4, 256, Device(seed=seed)](VALUES, table := ints(128))
    assert sorted(table[table > 0]) == sorted(set(abs(VALUES) + 1))


@pytest.mark.parametrize("seed", range(3))
def test_last_block_finishes(seed):
    kernel = simt(
        """
        is_last = asc.ubuf(1, asc.int32)
        partial[g] = x[g]
        asc.threadfence()
        asc.syncthreads()
        if t == 0:
            is_last[0] = asc.atomic_add(ticket[0], 1) == asc.gridDim.x - 1
        asc.syncthreads()
        if is_last[0]:
            for i in range(t, len(x), asc.blockDim.x):
                asc.atomic_add(out[0], partial[i])
            if t == 0:
                ticket[0] = 0
        """,
        "x, partial, ticket, out",
    )
    kernel[8, 128, Device(seed=seed)](VALUES, ints(1024), ticket := ints(1), out := ints(1))
    assert (out[0], ticket[0]) == (VALUES.sum(), 0)
