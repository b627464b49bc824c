"""Bank conflicts in UB.

Of an address, bits 5 to 7 are the bank group, and bit 8 the bank within it. In a cycle a bank
serves one access, and a group one access of each instruction. Reads of one address merge.
"""

from functools import lru_cache

import numpy as np

from histostory.core.spans import BLOCK
from histostory.ir.types import Array

_GROUPS, _SUBBANK_BYTES, _SUBBANKS = 8, 8, 64


def _most_in_one(places: Array, count: int) -> Array:
    """For each row, the most different places that share one of `count` banks. -1 is no place."""
    ordered = np.sort(places, axis=-1)
    is_new = np.diff(ordered, axis=-1, prepend=-1) != 0
    banks = ordered % count + count * np.arange(len(places))[:, None]
    return np.asarray(
        np.bincount(banks[is_new], minlength=count * len(places)).reshape(-1, count).max(1)
    )


@lru_cache(256)
def cycles_for_blocks(stride: int) -> int:
    """Of eight blocks at a stride, which is in blocks."""
    return int(_most_in_one(np.arange(8)[None] * stride, _GROUPS)[0])


def cycles_for_elements(addresses: Array, size: int) -> Array:
    """For each row of a gather or a scatter. Elements conflict by subbank, and blocks by group."""
    if size == BLOCK:
        return _most_in_one(addresses // BLOCK, _GROUPS)
    return _most_in_one(addresses // _SUBBANK_BYTES, _SUBBANKS)
