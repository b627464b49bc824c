"""The different patterns of addresses in a batch of accesses, so that each is worked out once."""

from collections.abc import Hashable

import numpy as np

from histostory.ir.types import Array
from histostory.simt.affine import Affine
from histostory.simt.lanes import Mask


class Shapes:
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
