"""Counts the rounds in which UB's banks serve loads and stores."""

import numpy as np

from histostory.chips.architecture import Architecture
from histostory.simt.events import AccessEvent
from histostory.timing.coalescing import ActiveWarps, Addresses, Shapes
from histostory.timing.counts import Metric
from histostory.timing.ledger import Ledger


class Banks:
    """Collects one batch of UB accesses, and counts their rounds and bank conflicts.

    An access that is wider than a bank sees fewer banks, each as wide as the access (`word`).
    """

    def __init__(self, ledger: Ledger, architecture: Architecture, word: int) -> None:
        self._ledger = ledger
        self._architecture = architecture
        self._word = word
        self._bank_count = architecture.banks * architecture.bank_bytes // word
        self._shapes = Shapes(word)
        # Where the banks' halves take turns, the cost depends on the bank where an access starts.
        self._rotations = self._bank_count // 2 if architecture.banks_take_turns else 1
        # (shape, moment, site) -> how many accesses had that shape rotated by 0, 1, ... banks.
        self._accesses: dict[tuple[int, int, int], list[int]] = {}

    def record(self, event: AccessEvent, site: int) -> int:
        """Adds an access to the batch, and returns by how much the batch's weight grew."""
        element = event.instr.type
        shapes = self._shapes
        accesses = self._accesses
        before = shapes.weight
        for start in range(0, element.size, self._architecture.access_width(element)):
            shape, words = shapes.find(event.offset, start, event.mask)
            key = shape, self._ledger.moment, site
            if key not in accesses:
                accesses[key] = [0] * self._rotations
                shapes.weight += 32 + 4 * len(event.mask.group.warps)
            accesses[key][words % self._rotations] += 1
        return shapes.weight - before

    def count(self) -> None:
        """Adds the batch to the ledger. A warp takes a round for each word in its busiest bank."""
        ledger = self._ledger
        rows = ActiveWarps(self._shapes.masks)
        loads = Addresses(rows, self._shapes.addresses).bank_loads(self._bank_count, self._word)
        shape, moment, site = np.array(list(self._accesses)).T
        by_rotation = np.array(list(self._accesses.values()))
        access, row = rows.runs.expand(shape)
        times = by_rotation.sum(axis=1)
        rounds = loads.max(axis=0)
        if self._architecture.banks_take_turns:
            half_rounds = np.zeros(len(row))
            twice = np.concatenate([loads, loads])  # every rotation is a slice of this
            for banks in np.flatnonzero(by_rotation.any(axis=0)):
                rotated = twice[len(loads) - banks :][: len(loads)]
                halves = rotated.reshape(2, len(loads) // 2, -1)

                # No access takes less than a whole round.
                per_row = halves.max(axis=1).sum(axis=0).clip(min=2)
                half_rounds += per_row[row] * by_rotation[:, banks][access]
        else:
            half_rounds = 2.0 * rounds[row] * times[access]
        cells = ledger.cells(moment[access], rows.warp[row])
        ledger.add(Metric.UB_HALF_ROUNDS, cells, site[access], half_rounds)
        fewest = (loads.sum(axis=0, dtype=np.int64) - 1) // self._bank_count + 1
        conflicts = np.add.reduceat(rounds - fewest, rows.runs.starts)
        ledger.add_to_sites(Metric.BANK_CONFLICTS, site, conflicts[shape] * times)
        ledger.add_to_sites(Metric.UB_REQUESTS, site, rows.runs.lengths[shape] * times)
