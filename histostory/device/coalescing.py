"""How one warp's addresses combine: into sectors, into bank passes, into rounds of atomics.

Each function takes the warp and the byte address of every active lane, in lane order.
"""

import numpy as np

from histostory.compiler.types import Array
from histostory.limits import BANK_BYTES, BANKS, SECTOR

_WARP_SHIFT = 40


def _sorted_keys(warp: Array, items: Array) -> Array:
    keys: Array = (warp << _WARP_SHIFT) + items
    if np.count_nonzero(keys[1:] < keys[:-1]):
        keys.sort()
    return keys


def _firsts(keys: Array) -> Array:
    """Where each run of equal keys starts."""
    new = np.empty(len(keys), bool)
    new[0] = True
    np.not_equal(keys[1:], keys[:-1], out=new[1:])
    return new.nonzero()[0]


def _split(keys: Array) -> tuple[Array, Array]:
    return keys >> _WARP_SHIFT, keys & ((1 << _WARP_SHIFT) - 1)


def distinct(warp: Array, address: Array, size: int) -> tuple[Array, Array]:
    """The different pieces of `size` bytes that each warp touches, as (warps, pieces)."""
    keys = _sorted_keys(warp, address >> (size.bit_length() - 1))
    return _split(keys[_firsts(keys)])


def bank_passes(warp: Array, address: Array, warps: int) -> Array:
    """[half of the banks, warp]: the most different words in one bank. Lanes in one word merge."""
    warp, word = distinct(warp, address, BANK_BYTES)
    load = np.bincount((word & (BANKS - 1)) * warps + warp, minlength=warps * BANKS)
    passes: Array = load.reshape(2, BANKS // 2, warps).max(axis=1)
    return passes


def atomic_rounds(warp: Array, address: Array, merging: bool) -> tuple[Array, Array, Array]:
    """(warps, sectors, rounds). A round serves one lane, or if `merging` one per address."""
    keys = _sorted_keys(warp, address)
    starts = _firsts(keys)
    lanes, keys = np.diff(starts, append=len(keys)), keys[starts]
    starts = _firsts(keys // SECTOR)
    warp, address = _split(keys[starts])
    return warp, address // SECTOR, (np.maximum if merging else np.add).reduceat(lanes, starts)
