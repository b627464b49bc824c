"""Real operators in plain style, against NumPy."""

import math

import ml_dtypes
import numpy as np

from histostory import asc

RANDOM = np.random.default_rng(0)
K, TILE, DEPTH = 4, 4, 8


@asc.kernel
def rms_norm(x, weight, bias, y, epsilon):
    sums = asc.ubuf(32, asc.float32)
    row, t = asc.blockIdx.x, asc.threadIdx.x
    total = 0.0
    for i in range(t, len(weight), asc.blockDim.x):
        total += float(x[row, i]) ** 2
    total = asc.reduce_add(total)
    if asc.laneid() == 0:
        sums[t // 32] = total
    asc.syncthreads()
    total = asc.reduce_add(sums[asc.laneid()] if asc.laneid() < asc.blockDim.x // 32 else 0.0)
    scale = asc.rsqrt(total / len(weight) + epsilon)
    for i in range(t, len(weight), asc.blockDim.x):
        value = x[row, i] * scale * weight[i]
        if bias is not None:
            value += bias[i]
        y[row, i] = value


def test_rms_norm_in_bfloat16_with_and_without_a_bias():
    x, (weight, bias) = (RANDOM.normal(size=(n, 300)).astype(ml_dtypes.bfloat16) for n in (5, 2))
    wide = x.astype(float)
    wanted = wide / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-6) * weight.astype(float)
    for given, added in (None, 0), (bias, bias.astype(float)):
        rms_norm[5, 128](x, weight, given, y := np.empty_like(x), 1e-6)
        np.testing.assert_allclose(y.astype(float), wanted + added, rtol=2**-8, atol=1e-6)


@asc.kernel
def gelu(x, exact, approximate):
    v = x[asc.threadIdx.x]
    exact[asc.threadIdx.x] = 0.5 * v * (1 + math.erf(v / math.sqrt(2)))
    inner = math.sqrt(2 / math.pi) * asc.fma(0.044715, v**3, v)
    approximate[asc.threadIdx.x] = 0.5 * v * (1 + math.tanh(inner))


def test_gelu():
    x = np.linspace(-5, 5, 999, dtype=np.float32)
    gelu[1, 999](x, exact := np.empty_like(x), approximate := np.empty_like(x))
    wanted = [v * math.erfc(-v / math.sqrt(2)) / 2 for v in x.tolist()]
    np.testing.assert_allclose(exact, wanted, atol=1e-6)
    np.testing.assert_allclose(approximate, wanted, atol=5e-4)


@asc.kernel
def top_k(x, values, indices):
    row = asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x
    best, where = asc.local(K, asc.float32), asc.local(K, asc.int32)
    for k in range(K):
        best[k], where[k] = -math.inf, -1
    for i in range(x.shape[1]):
        value, index = x[row, i], i
        for k in range(K):
            if value > best[k]:
                best[k], value = value, best[k]
                where[k], index = index, where[k]
    for k in range(K):
        values[row, k], indices[row, k] = best[k], where[k]


@asc.kernel
def top_k_by_insertion(x, values, indices):
    row = asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x
    best, where = asc.local(K + 1, asc.float32), asc.local(K + 1, asc.int32)
    for i in range(x.shape[1]):
        k = min(i, K)
        while k > 0 and best[k - 1] < x[row, i]:
            best[k], where[k] = best[k - 1], where[k - 1]
            k -= 1
        best[k], where[k] = x[row, i], i
    for k in range(K):
        values[row, k], indices[row, k] = best[k], where[k]


def test_top_k_in_registers_and_on_the_stack():
    x = RANDOM.standard_normal((128, 40), np.float32)
    for kernel, stack in (top_k, 0), (top_k_by_insertion, 40):
        values, indices = np.empty((128, K), np.float32), np.empty((128, K), np.int32)
        assert kernel[2, 64](x, values, indices).stack_bytes == stack
        assert np.array_equal(indices, np.argsort(-x)[:, :K])
        assert np.array_equal(values, -np.sort(-x)[:, :K])


@asc.kernel(launch_bounds=256)
def product(a, b, c):
    top = (asc.blockIdx.y * asc.blockDim.y + asc.threadIdx.y) * TILE
    left = (asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x) * TILE
    sums = asc.local((TILE, TILE), asc.float32)
    for i in range(TILE):
        for j in range(TILE):
            sums[i, j] = 0
    for k in range(len(b)):
        for i in range(TILE):
            for j in range(TILE):
                sums[i, j] = asc.fma(a[top + i, k], b[k, left + j], sums[i, j])
    for i in range(TILE):
        for j in range(TILE):
            c[top + i, left + j] = sums[i, j]


def test_a_register_tiled_matrix_product():
    a, b = (RANDOM.integers(-9, 9, s).astype(np.float32) for s in ((32, DEPTH), (DEPTH, 64)))
    profile = product[(2, 1), (8, 8)](a, b, c := np.empty((32, 64), np.float32))
    assert np.array_equal(c, a @ b)
    assert profile.stack_bytes == 0
    assert profile.registers > TILE * TILE


@asc.kernel
def add(x, y, z, T):
    a, b, c = x.view(T), y.view(T), z.view(T)
    for i in range(asc.threadIdx.x, len(c), asc.blockDim.x):
        c[i] = a[i] + b[i]


def test_a_half2_add_is_right_and_beats_single_halves():
    x, y = RANDOM.normal(size=(2, 1 << 15)).astype(np.float16)
    times = []
    for kind in asc.float16, asc.half2:
        times.append(add[1, 1024](x, y, z := np.empty_like(x), kind).task_duration_us)
        assert np.array_equal(z, x + y)
    assert times[1] < 0.7 * times[0]


@asc.kernel
def scatter_add(table, index, rows, T):
    for k in range(asc.threadIdx.x, len(rows[0].view(T)), asc.blockDim.x):
        asc.atomic_add(table[index[asc.blockIdx.x]].view(T)[k], rows[asc.blockIdx.x].view(T)[k])


def test_a_scatter_add_of_halves():
    index = RANDOM.integers(0, 7, 60, np.int32)
    for half, kinds in (np.float16, [asc.half2]), (ml_dtypes.bfloat16, [asc.bfloat16x2]):
        rows, wanted = RANDOM.integers(-4, 5, (60, 10)), np.zeros((7, 10))
        np.add.at(wanted, index, rows)
        for kind in half, *kinds:
            scatter_add[60, 32](table := np.zeros((7, 10), half), index, rows.astype(half), kind)
            assert np.array_equal(table.astype(float), wanted)
