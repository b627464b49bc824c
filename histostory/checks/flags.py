"""What a thread may learn by reading each flag or counter in one buffer."""

from array import array

import numpy as np

from histostory.checks.knowledge import NOTHING
from histostory.ir.types import Array


class History:
    """A counter's values since it last turned round, with what each tells."""

    def __init__(self, value: int, node: int, sign: int) -> None:
        self.sign = sign  # by which the values ascend
        self.values, self.nodes = array("d", [value * sign]), array("q", [node])

    def earliest(self, limits: Array, seen: Array, settles_at_limit: Array) -> Array:
        """The first values that would have compared with the limits as those that were seen.

        `settles_at_limit` says where the limit itself would have given the same answer.
        """
        values, limits = np.frombuffer(self.values), limits * self.sign
        after = np.searchsorted(values, limits, "right")
        first = np.where(settles_at_limit, np.searchsorted(values, limits), after)
        first[seen * self.sign < limits] = 0
        return np.frombuffer(self.nodes, np.int64).take(first, mode="clip")


class Flags:
    def __init__(self, size: int) -> None:
        self.nodes = np.zeros(size, np.int32)  # by byte; pages that stay zero take no memory
        self.histories: dict[int, History] = {}

    def replace(self, places: Array, nodes: Array | int = NOTHING) -> None:
        for place in places[self.nodes[places] != NOTHING].tolist() if self.histories else ():
            self.histories.pop(place, None)
        self.nodes[places] = nodes

    def count(self, place: int, old: int, new: int, node: int) -> None:
        sign, history = 1 if new > old else -1, self.histories.get(place)
        if history is None or history.sign != sign or history.values[-1] != old * sign:
            history = self.histories[place] = History(old, int(self.nodes[place]), sign)
        history.values.append(new * sign)
        history.nodes.append(node)
