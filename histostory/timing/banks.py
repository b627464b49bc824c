"""Counts the rounds in which UB's banks serve loads and stores."""

import numpy as np

from histostory.chips.architecture import Architecture
from histostory.simt.events import AccessEvent
from histostory.timing.coalescing import ActiveWarps, Addresses, Shapes
from histostory.timing.counts import Metric
from histostory.timing.ledger import Ledger


class Banks:
    """For one batch. To an access that is wider than a bank, they are fewer and as wide as it."""

    def __init__(self, ledger: Ledger, architecture: Architecture, word: int) -> None:
        self._ledger = ledger
        self._architecture = architecture
        self._word = word
        self._count = architecture.banks * architecture.bank_bytes // word
        self._shapes = Shapes(word)
        # For a shape, a moment and a site: how often it was moved by each number of banks.
        self._accesses: dict[tuple[int, int, int], list[int]] = {}

    def note(self, event: AccessEvent, site: int) -> int:
        """Returns the weight that it adds."""
        kind = event.instr.type
        shapes = self._shapes
        accesses = self._accesses
        before = shapes.weight
        for start in range(0, kind.size, self._architecture.access_width(kind)):
            shape, words = shapes.find(event.offset, start, event.mask)
            if (key := (shape, self._ledger.moment, site)) not in accesses:
                accesses[key] = [0] * (
                    self._count // 2 if self._architecture.banks_take_turns else 1
                )
                shapes.weight += 32 + 4 * len(event.mask.group.warps)
            accesses[key][words % len(accesses[key])] += 1
        return shapes.weight - before

    def count(self) -> None:
        ledger = self._ledger
        rows = ActiveWarps(self._shapes.masks)
        loads = Addresses(rows, self._shapes.addresses).bank_loads(self._count, self._word)
        shape, moment, site = np.array(list(self._accesses)).T
        moved = np.array(list(self._accesses.values()))
        (access, row) = rows.runs.expand(shape)
        times = moved.sum(axis=1)
        most = loads.max(axis=0)
        halves = 2.0 * most[row] * times[access]
        if self._architecture.banks_take_turns:  # so it matters where an access starts
            halves = np.zeros(len(row))
            twice = np.concatenate([loads, loads])
            for banks in np.flatnonzero(moved.any(axis=0)):
                turned = twice[len(loads) - banks :][: len(loads)].reshape(2, len(loads) // 2, -1)
                # None takes less than a whole round.
                halves += turned.max(axis=1).sum(axis=0).clip(min=2)[row] * moved[:, banks][access]
        ledger.add(
            Metric.UB_HALF_ROUNDS,
            ledger.cells(moment[access], rows.warp[row]),
            site[access],
            halves,
        )
        fewest = (loads.sum(axis=0, dtype=np.int64) - 1) // self._count + 1
        conflicts = np.add.reduceat(most - fewest, rows.runs.starts)
        ledger.add_to_sites(Metric.BANK_CONFLICTS, site, conflicts[shape] * times)
        ledger.add_to_sites(Metric.UB_REQUESTS, site, rows.runs.lengths[shape] * times)
