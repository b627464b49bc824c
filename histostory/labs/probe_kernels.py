"""The kernels of the microbenchmarks. Those with `(memory, n)` run their loop `n` times."""

import math
from functools import cache
from typing import Any

from histostory import asc
from histostory.asc import Array
from histostory.labs.streams import floor_mod


@asc.function
def _add(v: float, c: float) -> float:
    return v + c


@asc.function
def _divide(v: float, c: float) -> float:
    return v / c


@asc.function
def _log(v: float, c: float) -> float:
    return math.log(v)


@asc.function
def _exp(v: float, c: float) -> float:
    return math.exp(v)


@asc.function
def _sin(v: float, c: float) -> float:
    return math.sin(v)


@asc.function
def _select(v: float, c: float) -> float:
    return v if c > 0 else c


@asc.function
def _cast(v: float, c: float) -> Any:
    return float(asc.bitcast(v, asc.int32))


@asc.function
def _abs(v: float, c: float) -> float:
    return abs(v)


@asc.function
def _compare(v: float, c: float) -> float:
    return float(v < c)


@asc.function
def _max(v: float, c: float) -> float:
    return max(v, c)


STEPS: dict[str, Any] = {"add": _add, "divide": _divide, "log": _log, "exp": _exp, "sin": _sin}
STEPS |= {"select": _select, "cast": _cast, "abs": _abs, "compare": _compare, "max": _max}


@asc.kernel
def eightfold(memory: Array, n: int, step: Any) -> None:
    t, v = asc.threadIdx.x, asc.local(8, float)
    for k in range(8):
        v[k] = t + k
    c = memory[t]
    for _ in range(n):
        for k in range(8):
            v[k] = step(v[k], c)
    for k in range(8):
        memory[t] += v[k]


@asc.function
def _always(a: int, b: int, c: int) -> int:
    return a + b


@asc.function
def _one_test(a: int, b: int, c: int) -> int:
    return a + b if a < c else a


@asc.function
def _two_tests(a: int, b: int, c: int) -> int:
    return a + b if a < c and b > c else a


RING = _always, _one_test, _two_tests


@asc.kernel
def ring(memory: Array, n: int, step: Any) -> None:
    t, v = asc.threadIdx.x, asc.local(8, int)
    for k in range(8):
        v[k] = t + k
    for _ in range(n):
        for k in range(8):
            v[k] = step(v[k], v[(k + 1) % 8], n)
    for k in range(8):
        memory[t] += v[k]


@asc.kernel
def shuffle(memory: Array, n: int) -> None:
    a, b, c, d = asc.threadIdx.x, asc.threadIdx.x + 1, asc.threadIdx.x + 2, asc.threadIdx.x + 3
    for _ in range(n):
        a, b, c, d = asc.shfl_up(a, 1), asc.shfl_up(b, 1), asc.shfl_up(c, 1), asc.shfl_up(d, 1)
    memory[asc.threadIdx.x] = a + b + c + d


@asc.kernel
def dependent_shuffle(memory: Array, n: int) -> None:
    a = asc.threadIdx.x
    for _ in range(n):
        a = asc.shfl_up(a, 1)
    memory[asc.threadIdx.x] = a


@asc.kernel
def stack_load(memory: Array, n: int) -> None:
    own, at = asc.local(8, int), n % 8
    for k in range(8):
        own[k] = (k + n + 1) % 8
    for _ in range(n):
        at = own[at]
    memory[asc.threadIdx.x] = at


@asc.kernel
def ub_store(memory: Array, n: int) -> None:
    words = asc.ubuf(8 * 1024, asc.int32)
    for i in range(n):
        for k in range(8):
            words[asc.threadIdx.x + k * 1024] = i


@asc.kernel
def ub_load(memory: Array, n: int) -> None:
    words, total = asc.ubuf(8 * 1024, asc.float32), 0.0
    for k in range(8):
        words[asc.threadIdx.x + k * 1024] = k
    for _ in range(n):
        for k in range(8):
            total += words[asc.threadIdx.x + k * 1024]
    memory[asc.threadIdx.x] = total


@asc.kernel
def gm_load(memory: Array, n: int) -> None:
    first, total = asc.threadIdx.x // 32 * 256 + asc.laneid(), 0.0
    for i in range(first, n * 8 * asc.blockDim.x, 8 * asc.blockDim.x):
        for k in range(8):
            total += memory[i + 32 * k]
    memory[first] = total


@asc.kernel
def gm_store(memory: Array, n: int) -> None:
    first = asc.threadIdx.x // 32 * 256 + asc.laneid()
    for i in range(first, n * 8 * asc.blockDim.x, 8 * asc.blockDim.x):
        for k in range(8):
            memory[i + 32 * k] = 1


# These two first touch GM once, since the published figures leave a core's first access out.


@cache
def first_loads(count: int) -> Any:
    @asc.kernel
    def loads(memory: Array, lane: int, step: int) -> None:
        sums, total = asc.ubuf(32, asc.float32), memory[len(memory) - 1]
        asc.syncthreads()
        for k in range(count):
            total += memory[asc.laneid() * lane + k * step]
        sums[asc.laneid()] = total

    return loads


@cache
def first_stores(count: int) -> Any:
    @asc.kernel
    def stores(memory: Array, lane: int, step: int) -> None:
        memory[len(memory) - 1] = 1
        asc.syncthreads()
        for k in range(count):
            memory[asc.laneid() * lane + k * step] = 1

    return stores


# The rest are timed as whole calls.


@asc.kernel
def empty() -> None:
    pass


@asc.kernel
def modulo(thread_step: int, step: int, n: int) -> None:
    x, y, z = asc.ubuf(8192, asc.int32), asc.ubuf(8192, asc.int32), asc.ubuf(8192, asc.int32)
    first = asc.threadIdx.x * thread_step
    for i in range(first, min(first + 8 * step, n), step):
        z[i] = floor_mod(x[i], y[i])


@asc.kernel(launch_bounds=2048)
def divide(divisor: asc.uint32, shift: asc.uint32, n: int) -> None:
    x, y, t = asc.ubuf(2048, asc.uint32), asc.ubuf(2048, asc.uint32), asc.threadIdx.x
    if asc.blockIdx.x * asc.blockDim.x + t < n:
        y[t] = x[t] // divisor


@asc.kernel(launch_bounds=2048)
def multiply(magic: asc.uint32, shift: asc.uint32, n: int) -> None:
    x, y, t = asc.ubuf(2048, asc.uint32), asc.ubuf(2048, asc.uint32), asc.threadIdx.x
    if asc.blockIdx.x * asc.blockDim.x + t < n:
        value = x[t]
        y[t] = (value + (value * magic | 1)) >> shift  # two instructions for the upper product


@asc.kernel(launch_bounds=2048)
def turn(pitch: int, tiles: int) -> None:
    given, turned = asc.ubuf(2 * 32 * 40, asc.float32), asc.ubuf(2 * 32 * 32, asc.float32)
    x, y, tile = asc.threadIdx.x, asc.threadIdx.y & 31, asc.threadIdx.y >> 5
    if tile < tiles:
        turned[tile * 1024 + y * 32 + x] = given[(tile * 32 + x) * pitch + y]
