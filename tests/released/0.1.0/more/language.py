"""Most of what the kernel language offered in version 0.1.0, with the results that it gave."""

import math

import numpy as np

from histostory import Device, asc

Pixel = asc.struct({"r": asc.uint8, "weight": asc.float16}, align=4)
SCALE = 3


@asc.function
def split(value, base=10):
    if value < 0:
        return 0, 0.5
    return value // base, value % base


@asc.kernel(launch_bounds=64)
def mixed(x, table, out, n: asc.int64, T):
    t, lane = asc.threadIdx.x, asc.laneid()
    tile = asc.ubuf((2, asc.blockDim.x), Pixel)
    tile[1, t] = Pixel(t, x[t])
    asc.syncthreads()
    r, weight = tile[1][63 - t]
    row = table[t % table.shape[0]][1:] if t & 1 else table[0]
    total: T = 0
    for value in x[4:].view(asc.float4)[t % 8]:
        total += math.floor(value) ** 2
    for i in range(len(row) - 1, 0, -2):
        if row[i] % 3 == 0:
            continue
        total += row[i]
    high, low = split(base=4, value=t - 1)
    votes = asc.popc(asc.ballot(lane > 4 and weight > 0))
    total += asc.shfl_down(total, 1, width=8) + asc.reduce_max(low)
    asc.atomic_add(out[t % 8], int(total * SCALE) + r + high + votes + int(n >> 33))


def run():
    x, table = np.linspace(-9, 9, 64, dtype=np.float32), np.arange(24, dtype=np.int32).reshape(4, 6)
    out = np.zeros(8, np.int32)
    mixed.with_launch_bounds(128)[2, (64, 1), Device(cores=1, seed=3)](x, table, out, 1 << 35, T=float)
    return out.tolist()
