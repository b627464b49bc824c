"""How each warp's addresses coalesce into sectors, bank rounds and atomic queues.

Many accesses are handled at once. A row is one warp's part of one access. Each active lane gets the
key `row << _ROW_SHIFT | address`, so one sorted array serves all rows. For example, a row with the
addresses 0, 4, 4 and 200 has three distinct words, in two sectors of 128 B.
"""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from histostory.ir.types import WARP, Array, group_starts
from histostory.simt.affine import Affine
from histostory.simt.lanes import Mask

_ROW_SHIFT = 40
_WORD = 4


class Runs(NamedTuple):
    """A ragged array's layout: each owner has a run of consecutive items."""

    starts: Array
    lengths: Array

    @classmethod
    def from_lengths(cls, lengths: Array) -> "Runs":
        return cls(np.cumsum(lengths) - lengths, lengths)

    def expand(self, owners: Array) -> tuple[Array, Array]:
        """Lists these owners' items, as the owner's index in `owners` and the item's index.

        With the lengths [2, 1], the owners [1, 0] give ([0, 1, 1], [2, 0, 1]).
        """
        lengths = self.lengths[owners]
        indices = np.arange(len(owners)).repeat(lengths)
        shifts = self.starts[owners] - (np.cumsum(lengths) - lengths)
        return indices, np.arange(len(indices)) + shifts[indices]


class ActiveWarps:
    """The rows of some masks: each mask has a run of the warps in which a lane is active."""

    def __init__(self, masks: Sequence[Mask]) -> None:
        bits = np.concatenate([mask.bits for mask in masks])
        lanes = np.bitwise_count(np.packbits(bits).view(np.uint32)).astype(np.int64)
        all_warps = Runs.from_lengths(np.array([len(mask.group.warps) for mask in masks]))
        active = np.flatnonzero(lanes)
        self.runs = Runs.from_lengths(np.add.reduceat(lanes > 0, all_warps.starts, dtype=np.int64))
        self.lanes: Array = lanes[active]
        self.warp: Array = np.concatenate([mask.group.warps for mask in masks])[active]
        self.in_group: Array = active - all_warps.starts.repeat(self.runs.lengths)


def _sorted_by_row(keys: Array, lanes: Array) -> Array:
    """Sorts row by row where it can: many short sorts are much faster than one long one."""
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
    """The addresses of every row's active lanes, sorted within each row."""

    def __init__(self, rows: ActiveWarps, addresses: Sequence[Array]) -> None:
        """`addresses` has an array for each mask, of its active lanes' non-negative addresses."""
        self._rows = len(rows.lanes)
        keys = (np.arange(self._rows) << _ROW_SHIFT).repeat(rows.lanes)
        keys += np.concatenate(addresses)
        if np.count_nonzero(keys[1:] < keys[:-1]):
            keys = _sorted_by_row(keys, rows.lanes)
        self._keys = keys

    def distinct(self, size: int) -> tuple[Array, Array, Array]:
        """Returns the row, number and first lane of each distinct `size`-byte piece of a row."""
        shift = size.bit_length() - 1
        pieces = self._keys >> shift
        starts = group_starts(pieces)
        pieces = pieces[starts]
        return pieces >> (_ROW_SHIFT - shift), pieces & ((1 << (_ROW_SHIFT - shift)) - 1), starts

    def _count_distinct(self, size: int) -> Array:
        return np.bincount(self.distinct(size)[0], minlength=self._rows)

    def has_partial_word(self, width: int) -> Array:
        """Returns whether each row, with `width` bytes per lane, fills some word only in part."""
        gaps: Array = self._count_distinct(1) * width < self._count_distinct(_WORD) * _WORD
        return gaps

    def bank_loads(self, banks: int, bank_bytes: int) -> Array:
        """Returns [bank, row]: the distinct words in each bank. Lanes in one word count once."""
        row, word, _ = self.distinct(bank_bytes)
        load = np.bincount((word & (banks - 1)) * self._rows + row, minlength=self._rows * banks)
        return load.astype(np.uint8).reshape(banks, self._rows)

    @cached_property
    def _address_starts(self) -> Array:
        return group_starts(self._keys)

    def atomic_queues(self, sector_starts: Array) -> tuple[Array, Array]:
        """Returns, for each sector of each row, its lanes and the most lanes on one address."""
        on_address = np.diff(self._address_starts, append=len(self._keys))
        most = np.maximum.reduceat(on_address, np.searchsorted(self._address_starts, sector_starts))
        return np.diff(sector_starts, append=len(self._keys)), most


class Shapes:
    """The distinct address patterns of a batch, so that each is analysed only once."""

    def __init__(self, period: int) -> None:
        """Accesses that are a multiple of `period` bytes apart have the same shape."""
        self._period = period
        self._numbers: dict[Hashable, int] = {}
        self.masks: list[Mask] = []
        self.addresses: list[Array] = []  # of each mask's active lanes
        self.weight = 0  # roughly how many numbers counting the batch will hold in memory

    def find(self, offset: Affine, start: int, mask: Mask) -> tuple[int, int]:
        """Returns the shape of the addresses `start + offset`, and its shift in whole periods."""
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
