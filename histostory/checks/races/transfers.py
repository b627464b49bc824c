"""The race check of GM for copies, for Scalar, and for threads against those two.

It looks at a launch's log when the launch is over. A buffer is cut at every end of every access, so
that the accesses to one piece form a list in the order in which they ran. Order is transitive, so
it is enough to compare neighbours there. For writes and reads that are listed as

    W1  R1 R2 R3  W2 W3  R4

that is W1 with R1 to R3, those with W2 and W3, W2 with W3, and those two with R4.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from histostory.core.core import LaunchState
from histostory.core.gm_log import Entries, EntryKind, EntrySite
from histostory.core.pipes import PIPE_NAMES, SCALAR, waiting_for
from histostory.core.scalar import LINE, automatic_flag
from histostory.errors import KernelError
from histostory.ir.types import Array, firsts
from histostory.simt.memory import Buffer

_THREADS = EntryKind.THREAD_READ, EntryKind.THREAD_WRITE, EntryKind.THREAD_ATOMIC
# Each pair once. Threads against threads are the business of check.py.
_CONFLICTS = {
    EntryKind.WRITE: (EntryKind.WRITE, EntryKind.READ, EntryKind.ATOMIC, *_THREADS),
    EntryKind.ATOMIC: (EntryKind.READ, EntryKind.THREAD_READ, EntryKind.THREAD_WRITE),
    EntryKind.READ: (EntryKind.THREAD_WRITE, EntryKind.THREAD_ATOMIC),
    EntryKind.CACHED_WRITE: (EntryKind.READ, EntryKind.THREAD_READ),
    EntryKind.WRITE_BACK: (EntryKind.WRITE_BACK, EntryKind.WRITE, EntryKind.ATOMIC, *_THREADS[1:]),
}
_VERBS = dict.fromkeys(EntryKind, "write") | dict.fromkeys(
    (EntryKind.READ, EntryKind.THREAD_READ), "read"
)
_VERBS |= {EntryKind.ATOMIC: "atomic update", EntryKind.THREAD_ATOMIC: "atomic"}
_STORES = EntryKind.CACHED_WRITE, EntryKind.WRITE_BACK
_MOST_PAIRS = 1 << 20  # that are compared at once
_FLUSH = "AscendC::DataCacheCleanAndInvalid"


class _UnorderedEntries(NamedTuple):
    """Two entries that nothing orders, and a byte that both touch."""

    later: int
    earlier: int
    byte: int


def check_transfers(launch: LaunchState, entries: Entries) -> None:
    """Raises the fault whose later access came first."""
    check = _TransferCheck(launch, entries)
    reading = np.isin(entries.kind, (EntryKind.READ, EntryKind.THREAD_READ))
    written = np.unique(entries.buffer[~reading]).tolist()
    pairs = [pair for number in written for pair in check.unordered_in(number)]
    if pairs:
        raise check.fault(min(pairs))


def _expanded(counts: Array) -> tuple[Array, Array]:
    """For each item of runs with these lengths: its run, and its place there."""
    run = np.arange(len(counts)).repeat(counts)
    return run, np.arange(len(run)) - (np.cumsum(counts) - counts)[run]


def _overlapping(starts: Array, stops: Array) -> Array:
    """Which of these runs meet another."""
    order = np.argsort(starts, kind="stable")
    follows = starts[order][1:] < np.maximum.accumulate(stops[order])[:-1]
    return np.asarray(order[np.append(follows, False) | np.append(False, follows)])


class _TransferCheck:
    def __init__(self, launch: LaunchState, entries: Entries) -> None:
        self._launch = launch
        self._entries = entries
        self._sites = list(launch.log.sites)
        self._is_cached = np.array([site.is_cached for site in self._sites], bool)
        self._by_tensor = np.array([site.by_tensor for site in self._sites], bool)
        self._remote = np.stack(launch.others.clocks)

    def unordered_in(self, buffer: int) -> Iterator[_UnorderedEntries]:
        own = np.flatnonzero(self._entries.buffer == buffer)
        entry, starts = self._entries.only(own).runs()
        entry = own[entry]
        stops = starts + self._entries.length[entry]
        if not len(chosen := np.sort(_overlapping(starts, stops))):
            return
        entry = entry[chosen]
        starts = starts[chosen]
        stops = stops[chosen]
        edges = np.unique(np.concatenate([starts, stops]))
        first = np.searchsorted(edges, starts)
        last = np.searchsorted(edges, stops)
        run, place = _expanded(last - first)
        piece = first[run] + place
        order = np.argsort(piece, kind="stable")
        entry = entry[run[order]]
        byte = edges[piece[order]]
        kinds = self._entries.kind[entry]
        present = set(np.unique(kinds).tolist())
        for one, others in _CONFLICTS.items():
            for other in present.intersection(others) if one in present else ():
                listed = (kinds == one) | (kinds == other)
                yield from self._among(entry[listed], byte[listed], one == other)

    def _among(self, entry: Array, byte: Array, is_one_kind: bool) -> Iterator[_UnorderedEntries]:
        """The entries are of two kinds, or one, and sorted by piece and then by time."""
        entries = self._entries
        alike = entries.kind[entry]
        if is_one_kind:  # then only writes of one value are alike
            alike = np.where(entries.value[entry], entries.value[entry], 2 * entry)
        group = np.cumsum(np.append(True, (alike[1:] != alike[:-1]) | (byte[1:] != byte[:-1]))) - 1
        piece = byte[firsts(group)]
        # Of each pipe of each block, it is enough to take the last to end and the first to start.
        ends, end_counts = self._extremes(entry, group, -entries.number[entry])
        began = entries.scalar[entry] * len(entries.kind) + entry
        starts, start_counts = self._extremes(entry, group, began)
        groups = np.flatnonzero(piece[1:] == piece[:-1])
        end_firsts, start_firsts = (np.cumsum(each) - each for each in (end_counts, start_counts))
        which, place = _expanded(end_counts[groups])
        earlier = ends[end_firsts[groups][which] + place]
        following = groups[which] + 1
        batch = np.cumsum(start_counts[following]) // _MOST_PAIRS
        for part in np.split(np.arange(len(earlier)), np.flatnonzero(np.diff(batch)) + 1):
            which, place = _expanded(start_counts[following[part]])
            a = earlier[part][which]
            after = following[part][which]
            b = starts[start_firsts[after] + place]
            if len(wrong := np.flatnonzero(self._race(a, b))):
                found = wrong[b[wrong].argmin()]
                yield _UnorderedEntries(int(b[found]), int(a[found]), int(piece[after[found]]))
                return

    def _extremes(self, entry: Array, group: Array, key: Array) -> tuple[Array, Array]:
        """For each group the entry of each pipe and block with the least key, and their number."""
        entries = self._entries
        pipe = (entries.block[entry] * 4 + entries.pipe[entry]) * 2 + self._is_cached[
            entries.site[entry]
        ]
        order = np.lexsort((key, pipe, group))
        least = order[firsts(group[order] << 32 | pipe[order])]
        return entry[least], np.bincount(group[least])

    def _is_over(self, a: Array, b: Array, number: Array) -> Array:
        """Whether b's start knows of that number on a's pipe."""
        entries = self._entries
        pipe = self._entries.pipe[a]
        clock = np.choose(pipe, [each[b] for each in (entries.scalar, *entries[-3:])])
        remote = self._remote[entries.remote[b], entries.block[a], pipe]
        return np.asarray(number <= np.where(entries.block[a] == entries.block[b], clock, remote))

    def _race(self, a: Array, b: Array) -> Array:
        entries = self._entries
        is_own = entries.block[a] == entries.block[b]
        races = ~self._is_over(a, b, entries.number[a])
        races &= ~(
            is_own & (entries.pipe[a] == entries.pipe[b]) & (entries.number[a] == entries.number[b])
        )
        races &= ~(is_own & self._is_cached[entries.site[a]] & self._is_cached[entries.site[b]])
        # The compiler lets a tensor's GetValue or SetValue wait for what was issued before it.
        is_automatic = races & is_own & self._by_tensor[entries.site[b]]
        is_automatic &= (entries.pipe[a] != SCALAR) & (entries.scalar[a] < entries.scalar[b])
        if not self._launch.rules.automatic_flags or not is_automatic.any():
            return np.asarray(races)
        columns = entries.buffer[a], entries.pipe[a], entries.site[a], entries.site[b]
        for buffer, pipe, *sites in np.unique(np.transpose(columns)[is_automatic], axis=0).tolist():
            first, second = (self._sites[each].where for each in sites)
            message = automatic_flag(self._launch.memory.buffers[buffer].name, pipe, first)
            self._launch.warn("pipeline", message, second)
        return np.asarray(races & ~is_automatic)

    # The message

    def fault(self, pair: _UnorderedEntries) -> KernelError:
        entries = self._entries
        a, b = (
            _AccessDescription(self._sites, entries, each) for each in (pair.earlier, pair.later)
        )
        buffer: Buffer = self._launch.memory.buffers[entries.buffer[pair.later]]
        element = buffer.part_at(pair.byte, 1)
        notes = [f"  in block {b.block}", *b.origin, str(a.site.where), f"  in block {a.block}"]
        error = partial(KernelError, where=b.site.where, notes=notes + a.origin)
        is_own = a.block == b.block
        stores = [each for each in (a, b) if each.kind in _STORES]
        if len(stores) == 2:
            summary = f"the Scalar units of blocks {a.block} and {b.block} store into the {LINE} B "
            summary += f"line of {element}, and each writes all of that line back"
            remedy = f"give each block {LINE} B of its own, or store with DataCopyPad or with "
            return error("race", summary, remedy=remedy + "WriteGmByPassDCache")
        for store in stores:
            other = a if store is b else b
            indices = np.array([store.index]), np.array([other.index])
            if self._is_over(*indices, entries.scalar[indices[0]])[0]:
                summary = f"Scalar's store to the line of {element} is still in its cache when "
                summary += f"{other.doer} comes to {other.verb.replace('atomic ', '')} it"
                notes = [f"  in block {other.block}", *other.origin, str(store.site.where)]
                remedy = f"after the store call {_FLUSH}"
                return KernelError("race", summary, other.site.where, notes, remedy)
        if b.site.is_cached and b.site.origin:
            summary = f"{element} may be stale: {a.doer} writes it, and Scalar has had its line in "
            summary += f"its cache since {b.site.origin.place}"
            return error("race", summary, remedy=f"wait for the write, and then call {_FLUSH}")
        if is_own:
            summary = f"a {b.verb} of {element} by {b.doer} does not wait for this block's "
            summary += f"{a.verb} of it on {PIPE_NAMES[a.pipe]}"
            waiting = waiting_for(a.pipe, b.pipe, not self._launch.rules.is_python)
            return error("pipeline", summary, remedy=f"between the two, {waiting}")
        summary = f"block {b.block}'s {b.verb} of {element} meets block {a.block}'s {a.verb}"
        remedy = "give each block its own elements"
        if {a.kind, b.kind} <= {EntryKind.READ, EntryKind.WRITE}:
            remedy += ", or copy increments after aicore.set_atomic_add()"
        if not self._launch.rules.is_python:
            flush = f"{_FLUSH} and then " if stores else ""
            remedy += f", or put {flush}AscendC::SyncAll() between the two"
        return error("race", summary, remedy=remedy)


class _AccessDescription:
    """One of two accesses, in words."""

    def __init__(self, sites: list[EntrySite], entries: Entries, index: int) -> None:
        self.index = index
        self.site = sites[entries.site[index]]
        self.kind = EntryKind(entries.kind[index])
        self.block = int(entries.block[index])
        self.pipe = int(entries.pipe[index])
        self.verb = _VERBS[self.kind]
        self.doer = "Scalar" if self.pipe == SCALAR else "a copy"
        self.origin = []
        if self.kind in _THREADS:
            self.doer = "a thread"
            self.origin = [f"  at {self.site.origin}"]
