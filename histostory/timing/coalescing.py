"""How each warp's addresses combine: into sectors, into rounds of the banks, into queues.

It works on many accesses at once. A row is one warp's part in one of them.
"""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from histostory.ir.types import WARP, Array, firsts
from histostory.simt.affine import Affine
from histostory.simt.lanes import Mask

_ROW_SHIFT = 40
_WORD = 4


class Runs(NamedTuple):
    """Items that lie side by side in one array, a run of them for each owner."""

    starts: Array
    lengths: Array

    @classmethod
    def of(cls, lengths: Array) -> "Runs":
        return cls(np.cumsum(lengths) - lengths, lengths)

    def expand(self, owners: Array) -> tuple[Array, Array]:
        """For every item of each of these owners: the owner's place in `owners`, and the item."""
        lengths = self.lengths[owners]
        places = np.arange(len(owners)).repeat(lengths)
        firsts = self.starts[owners] - (np.cumsum(lengths) - lengths)
        return places, np.arange(len(places)) + firsts[places]


class ActiveWarps:
    """The warps that have an active lane, mask after mask."""

    def __init__(self, masks: Sequence[Mask]) -> None:
        bits = np.concatenate([mask.bits for mask in masks])
        lanes = np.bitwise_count(np.packbits(bits).view(np.uint32)).astype(np.int64)
        every = Runs.of(np.array([len(mask.group.warps) for mask in masks]))
        active = np.flatnonzero(lanes)
        self.runs = Runs.of(np.add.reduceat(lanes > 0, every.starts, dtype=np.int64))
        self.lanes: Array = lanes[active]
        self.warp: Array = np.concatenate([mask.group.warps for mask in masks])[active]
        self.in_group: Array = active - every.starts.repeat(self.runs.lengths)


def _sorted_by_row(keys: Array, lanes: Array) -> Array:
    """Many short sorts take a fraction of the time of one long one."""
    if len(keys) == len(lanes) * WARP:
        return np.sort(keys.reshape(-1, WARP)).ravel()
    if len(keys) < len(lanes) * 2:
        return np.sort(keys)
    active = np.arange(WARP) < lanes[:, None]
    padded = np.full(active.shape, np.iinfo(np.int64).max)
    padded[active] = keys
    padded.sort()
    return padded[active]


class Addresses:
    def __init__(self, rows: ActiveWarps, addresses: Sequence[Array]) -> None:
        """`addresses` has for each mask a byte address, from 0 on, for each active lane."""
        self._count = len(rows.lanes)
        keys = (np.arange(self._count) << _ROW_SHIFT).repeat(rows.lanes)
        keys += np.concatenate(addresses)
        if np.count_nonzero(keys[1:] < keys[:-1]):
            keys = _sorted_by_row(keys, rows.lanes)
        self._keys = keys

    def distinct(self, size: int) -> tuple[Array, Array, Array]:
        """The different pieces of `size` bytes in each row: (rows, pieces, their first lanes)."""
        shift = size.bit_length() - 1
        pieces = self._keys >> shift
        starts = firsts(pieces)
        pieces = pieces[starts]
        return pieces >> (_ROW_SHIFT - shift), pieces & ((1 << (_ROW_SHIFT - shift)) - 1), starts

    def _per_row(self, size: int) -> Array:
        return np.bincount(self.distinct(size)[0], minlength=self._count)

    def leave_gaps(self, width: int) -> Array:
        """Whether each row, with `width` bytes at each address, fills a word only in part."""
        gaps: Array = self._per_row(1) * width < self._per_row(_WORD) * _WORD
        return gaps

    def bank_loads(self, banks: int, bank_bytes: int) -> Array:
        """[bank, row]: the different words in each bank. Lanes in one word merge."""
        row, word, _ = self.distinct(bank_bytes)
        load = np.bincount((word & (banks - 1)) * self._count + row, minlength=self._count * banks)
        return load.astype(np.uint8).reshape(banks, self._count)

    @cached_property
    def _address_starts(self) -> Array:
        return firsts(self._keys)

    def queues(self, sector_starts: Array) -> tuple[Array, Array]:
        """For each sector of each row: its lanes, and the most of them on one address."""
        on_address = np.diff(self._address_starts, append=len(self._keys))
        most = np.maximum.reduceat(on_address, np.searchsorted(self._address_starts, sector_starts))
        return np.diff(sector_starts, append=len(self._keys)), most


class Shapes:
    """The different patterns of addresses in a batch, so that each is worked out only once."""

    def __init__(self, period: int) -> None:
        """Accesses that are a multiple of `period` bytes apart have the same shape."""
        self._period = period
        self._numbers: dict[Hashable, int] = {}
        self.masks: list[Mask] = []
        self.addresses: list[Array] = []  # of each mask's active lanes
        self.weight = 0  # about the numbers that counting the batch will hold at once

    def find(self, offset: Affine, start: int, mask: Mask) -> tuple[int, int]:
        """The shape of the addresses `start + offset`, and by how many periods it is moved."""
        periods, phase = divmod(start + offset.low, self._period)
        key = offset.pattern, offset.scale, phase, mask
        if (number := self._numbers.get(key)) is None:
            number = self._numbers[key] = len(self.masks)
            addresses = np.multiply(offset.pattern.values, offset.scale, dtype=np.int64)
            addresses += offset.shift - offset.low + phase
            self.masks.append(mask)
            self.addresses.append(addresses)
            self.weight += len(mask.bits)
        return number, periods
