"""The race check of GM for copies, for Scalar, and for threads against those two.

It reads a launch's log (core/gm_log.py) when the launch is over. Each entry has its number on its
pipe, and the vector clock at its start. One happens before another if that clock covers its number.

A buffer is cut into pieces at both ends of every access, so that the accesses to one piece form a
list in the order in which they ran. Happens-before is transitive, so it is enough to compare
neighbouring groups there. For writes and reads that are listed as

    W1  R1 R2 R3  W2 W3  R4

that is W1 with R1 to R3, those with W2 and W3, W2 with W3, and those two with R4.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from histostory.core.core import LaunchState
from histostory.core.gm_log import Entries, EntryKind, EntrySite
from histostory.core.pipes import PIPE_NAMES, PIPES, SCALAR, ordering_remedy
from histostory.core.scalar import LINE, automatic_flag_warning
from histostory.errors import KernelError
from histostory.ir.types import Array, group_starts
from histostory.simt.memory import Buffer

_BY_THREADS = EntryKind.THREAD_READ, EntryKind.THREAD_WRITE, EntryKind.THREAD_ATOMIC
# Each conflicting pair of kinds is listed once. check.py compares threads with threads.
_CONFLICTS = {
    EntryKind.WRITE: (EntryKind.WRITE, EntryKind.READ, EntryKind.ATOMIC, *_BY_THREADS),
    EntryKind.ATOMIC: (EntryKind.READ, EntryKind.THREAD_READ, EntryKind.THREAD_WRITE),
    EntryKind.READ: (EntryKind.THREAD_WRITE, EntryKind.THREAD_ATOMIC),
    EntryKind.CACHED_WRITE: (EntryKind.READ, EntryKind.THREAD_READ),
    EntryKind.WRITE_BACK: (
        EntryKind.WRITE_BACK,
        EntryKind.WRITE,
        EntryKind.ATOMIC,
        *_BY_THREADS[1:],
    ),
}
_READS = EntryKind.READ, EntryKind.THREAD_READ
_VERBS = dict.fromkeys(EntryKind, "write") | dict.fromkeys(_READS, "read")
_VERBS |= {EntryKind.ATOMIC: "atomic update", EntryKind.THREAD_ATOMIC: "atomic"}
_STORES = EntryKind.CACHED_WRITE, EntryKind.WRITE_BACK
_MOST_PAIRS = 1 << 20  # pairs of entries are compared in batches of about this size
_FLUSH = "AscendC::DataCacheCleanAndInvalid"


class _UnorderedEntries(NamedTuple):
    """Two entries that nothing orders, and a byte that both touch."""

    later: int
    earlier: int
    byte: int


def check_transfers(launch: LaunchState, entries: Entries) -> None:
    """Raises the fault whose later access came first."""
    check = _TransferCheck(launch, entries)
    reading = np.isin(entries.kind, _READS)
    written = np.unique(entries.buffer[~reading]).tolist()
    pairs = [pair for number in written for pair in check.unordered_in(number)]
    if pairs:
        raise check.fault(min(pairs))


def _expand_runs(counts: Array) -> tuple[Array, Array]:
    """Returns each item's run and its place there: [2, 1] gives [0, 0, 1] and [0, 1, 0]."""
    run = np.arange(len(counts)).repeat(counts)
    return run, np.arange(len(run)) - (np.cumsum(counts) - counts)[run]


def _overlapping(starts: Array, stops: Array) -> Array:
    """Returns the indices of the ranges that overlap another."""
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
        """Yields an unordered pair for each pair of conflicting kinds that has any."""
        in_buffer = np.flatnonzero(self._entries.buffer == buffer)
        entry, starts = self._entries.only(in_buffer).runs()
        entry = in_buffer[entry]
        stops = starts + self._entries.length[entry]
        chosen = np.sort(_overlapping(starts, stops))
        if not len(chosen):
            return
        entry = entry[chosen]
        starts = starts[chosen]
        stops = stops[chosen]
        # List each entry once for every piece that it covers, sorted by piece.
        edges = np.unique(np.concatenate([starts, stops]))
        first = np.searchsorted(edges, starts)
        last = np.searchsorted(edges, stops)
        run, place = _expand_runs(last - first)
        piece = first[run] + place
        order = np.argsort(piece, kind="stable")
        entry = entry[run[order]]
        byte = edges[piece[order]]
        kinds = self._entries.kind[entry]
        present = set(np.unique(kinds).tolist())
        for one, others in _CONFLICTS.items():
            if one not in present:
                continue
            for other in present.intersection(others):
                listed = (kinds == one) | (kinds == other)
                yield from self._compare_neighbours(entry[listed], byte[listed], one == other)

    def _compare_neighbours(
        self, entry: Array, byte: Array, is_one_kind: bool
    ) -> Iterator[_UnorderedEntries]:
        """The entries are of two kinds, or one, and sorted by piece and then by time."""
        entries = self._entries
        alike = entries.kind[entry]
        if is_one_kind:  # only writes of one value are alike: a hash is odd, and the rest unique
            alike = np.where(entries.value[entry], entries.value[entry], 2 * entry)
        # A group is a run of alike entries on one piece, such as R1 R2 R3 in the header.
        starts_a_group = (alike[1:] != alike[:-1]) | (byte[1:] != byte[:-1])
        group = np.cumsum(np.append(True, starts_a_group)) - 1
        piece = byte[group_starts(group)]
        # Of each pipe of each block, it is enough to take the last to end and the first to start.
        ends, end_counts = self._least_per_pipe(entry, group, -entries.number[entry])
        began = entries.scalar[entry] * len(entries.kind) + entry
        starts, start_counts = self._least_per_pipe(entry, group, began)
        # Pair each group's ends with the starts of the next group on the same piece.
        groups = np.flatnonzero(piece[1:] == piece[:-1])
        end_firsts = np.cumsum(end_counts) - end_counts
        start_firsts = np.cumsum(start_counts) - start_counts
        which, place = _expand_runs(end_counts[groups])
        earlier = ends[end_firsts[groups][which] + place]
        following = groups[which] + 1
        batch = np.cumsum(start_counts[following]) // _MOST_PAIRS
        for part in np.split(np.arange(len(earlier)), np.flatnonzero(np.diff(batch)) + 1):
            which, place = _expand_runs(start_counts[following[part]])
            a = earlier[part][which]
            after = following[part][which]
            b = starts[start_firsts[after] + place]
            racing = np.flatnonzero(self._are_racing(a, b))
            if len(racing):
                first = racing[b[racing].argmin()]
                yield _UnorderedEntries(int(b[first]), int(a[first]), int(piece[after[first]]))
                return

    def _least_per_pipe(self, entry: Array, group: Array, key: Array) -> tuple[Array, Array]:
        """Returns the entry with the least key of each group and pipe, and their count by group.

        Each block's pipes count separately, and so do the accesses through Scalar's cache.
        """
        entries = self._entries
        pipe = entries.block[entry] * len(PIPES) + entries.pipe[entry]
        pipe = pipe * 2 + self._is_cached[entries.site[entry]]
        order = np.lexsort((key, pipe, group))
        least = order[group_starts(group[order] << 32 | pipe[order])]
        return entry[least], np.bincount(group[least])

    def _clock_covers(self, a: Array, b: Array, number: Array) -> Array:
        """Returns whether the vector clock at b's start has reached `number` on a's pipe."""
        entries = self._entries
        pipe = entries.pipe[a]
        by_pipe = entries.scalar, entries.vector, entries.mte2, entries.mte3
        clock = np.choose(pipe, [each[b] for each in by_pipe])
        remote = self._remote[entries.remote[b], entries.block[a], pipe]
        return np.asarray(number <= np.where(entries.block[a] == entries.block[b], clock, remote))

    def _are_racing(self, a: Array, b: Array) -> Array:
        entries = self._entries
        same_block = entries.block[a] == entries.block[b]
        races = ~self._clock_covers(a, b, entries.number[a])
        same_pipe = entries.pipe[a] == entries.pipe[b]
        same_operation = same_pipe & (entries.number[a] == entries.number[b])
        both_cached = self._is_cached[entries.site[a]] & self._is_cached[entries.site[b]]
        races &= ~(same_block & (same_operation | both_cached))
        # The compiler lets a tensor's GetValue or SetValue wait for what was issued before it.
        is_automatic = races & same_block & self._by_tensor[entries.site[b]]
        is_automatic &= (entries.pipe[a] != SCALAR) & (entries.scalar[a] < entries.scalar[b])
        if not self._launch.rules.automatic_flags or not is_automatic.any():
            return np.asarray(races)
        columns = entries.buffer[a], entries.pipe[a], entries.site[a], entries.site[b]
        for buffer, pipe, *sites in np.unique(np.transpose(columns)[is_automatic], axis=0).tolist():
            first, second = (self._sites[each].where for each in sites)
            message = automatic_flag_warning(self._launch.memory.buffers[buffer].name, pipe, first)
            self._launch.warn("pipeline", message, second)
        return np.asarray(races & ~is_automatic)

    # The message

    def fault(self, pair: _UnorderedEntries) -> KernelError:
        entries = self._entries
        a = _AccessDescription(self._sites, entries, pair.earlier)
        b = _AccessDescription(self._sites, entries, pair.later)
        buffer: Buffer = self._launch.memory.buffers[entries.buffer[pair.later]]
        element = buffer.part_at(pair.byte, 1)
        notes = [f"  in block {b.block}", *b.origin, str(a.site.where), f"  in block {a.block}"]
        error = partial(KernelError, where=b.site.where, notes=notes + a.origin)
        same_block = a.block == b.block
        stores = [each for each in (a, b) if each.kind in _STORES]
        if len(stores) == 2:
            summary = f"the Scalar units of blocks {a.block} and {b.block} store into the {LINE} B "
            summary += f"line of {element}, and each writes all of that line back"
            remedy = f"give each block {LINE} B of its own, or store with DataCopyPad or with "
            return error("race", summary, remedy=remedy + "WriteGmByPassDCache")
        for store in stores:
            other = a if store is b else b
            indices = np.array([store.index]), np.array([other.index])
            if self._clock_covers(*indices, entries.scalar[indices[0]])[0]:
                summary = f"Scalar's store to the line of {element} is still in its cache when "
                summary += f"{other.agent} comes to {other.verb.replace('atomic ', '')} it"
                notes = [f"  in block {other.block}", *other.origin, str(store.site.where)]
                remedy = f"after the store call {_FLUSH}"
                return KernelError("race", summary, other.site.where, notes, remedy)
        if b.site.is_cached and b.site.origin:
            summary = (
                f"{element} may be stale: {a.agent} writes it, and Scalar has had its line in "
            )
            summary += f"its cache since {b.site.origin.place}"
            return error("race", summary, remedy=f"wait for the write, and then call {_FLUSH}")
        if same_block:
            summary = f"a {b.verb} of {element} by {b.agent} does not wait for this block's "
            summary += f"{a.verb} of it on {PIPE_NAMES[a.pipe]}"
            waiting = ordering_remedy(a.pipe, b.pipe, not self._launch.rules.is_python)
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
        self.agent = "Scalar" if self.pipe == SCALAR else "a copy"
        self.origin = []
        if self.kind in _BY_THREADS:
            self.agent = "a thread"
            self.origin = [f"  at {self.site.origin}"]
