"""Finds the kernels and lines whose time has changed since a baseline, and says why.

Kernels are paired by name, and their lines by text, as in a diff. Say `y[i] = x[i]` has become
`y[i] = x[8 * i]` and takes longer. The two texts are similar enough to be paired, and the counters
that changed in the same direction as the time give the reason: "sectors per request 1 to 8".
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import product
from typing import NamedTuple

from histostory.errors import Position
from histostory.harness.breakdown import Breakdown, KernelCost, LineCost, lines_of
from histostory.report.changes import KernelChange, LineChange, RowChanges

_MAX_CHANGES = 10
# A line's change is reported if it reaches both of these shares.
_MIN_SHARE_OF_TOTAL = 0.001  # of the baseline's total time
_MIN_SHARE_OF_LARGEST = 0.05  # of the largest change
_MIN_KERNEL_CHANGE = 1e-6  # relative; a kernel that changed less is skipped
_MIN_FACTOR = 1.1  # by which a counter must change to be a reason
_MIN_SIMILARITY = 0.5  # for a line to count as an edit of another
_MAX_PAIRS = 10_000  # with more pairs of lines, only the likeliest are compared
_MAX_REASONS = 2


class _ComparedCounter(NamedTuple):
    label: str
    more_is_slower: bool = True
    is_a_mean: bool = False  # a mean of zero stands for no events, and cannot be compared


# Only the first few that changed are shown, so causes are listed before their effects.
_LINE_COUNTERS = {
    "atomic_lanes": _ComparedCounter("atomic lanes"),
    "atomic_copies": _ComparedCounter("atomic copies"),
    "sectors_per_request": _ComparedCounter("sectors per request", is_a_mean=True),
    "bank_conflicts_per_request": _ComparedCounter("bank conflicts per request"),
    "atomic_rounds": _ComparedCounter("rounds of atomics on one sector"),
    "bytes_per_copy": _ComparedCounter("bytes per copy", more_is_slower=False, is_a_mean=True),
    "rows_per_copy": _ComparedCounter("rows per copy", is_a_mean=True),
    "active_lanes": _ComparedCounter("active lanes", more_is_slower=False, is_a_mean=True),
    "special_functions": _ComparedCounter("divisions and maths routines"),
    "copies": _ComparedCounter("copies"),
    "vector_calls": _ComparedCounter("vector calls"),
    "scalar_loads": _ComparedCounter("Scalar's loads from GM"),
    "gm_requests": _ComparedCounter("GM requests"),
    "ub_requests": _ComparedCounter("UB requests"),
    "cache_misses": _ComparedCounter("loads that miss the data cache"),
    "l2_misses": _ComparedCounter("L2 misses"),
    "instructions": _ComparedCounter("instructions"),
}
_KERNEL_COUNTERS = {
    "launches": "launches",
    "blocks": "blocks",
    "threads": "threads per block",
    "stack_bytes": "stack bytes",
    "busy_pipes": "pipes busy at once",
}


def changes(before: Breakdown, after: Breakdown, is_same_chip: bool) -> RowChanges:
    moves = []
    lines = list[LineChange]()
    fallback = "no counter of its own moved" if is_same_chip else "other chip constants"
    for old, new in _pair_kernels(before.kernels, after.kernels):
        if old and new and abs(new.time_us - old.time_us) < _MIN_KERNEL_CHANGE * old.time_us:
            continue
        move = _kernel_move(old, new)
        moves.append(move)
        for was, now in _pair_lines(old.lines if old else [], new.lines if new else []):
            line = now or was
            assert line
            where = Position(_path_of(line.file, after), line.line, line.text)
            before_us = was.time_us if was else 0.0
            after_us = now.time_us if now else 0.0
            reason = _explain_line(was, now, move.reason or fallback)
            lines.append(LineChange(move.name, where, before_us, after_us, reason))
    moves.sort(key=lambda move: -abs(move.after_us - move.before_us))
    lines.sort(key=lambda line: -line.size_us)
    threshold = _MIN_SHARE_OF_TOTAL * sum(each.time_us for each in before.kernels)
    if lines:
        threshold = max(threshold, _MIN_SHARE_OF_LARGEST * lines[0].size_us)
    largest = [each for each in lines[:_MAX_CHANGES] if each.size_us >= threshold]
    return RowChanges(moves, largest, list(_edited_lines(before, after)) if moves else [])


def _path_of(file: str, now: Breakdown) -> str:
    """Returns a file's path in this run, since a baseline stores only its name."""
    return next((path for path in now.sources if os.path.basename(path) == file), file)


def _pair_kernels(
    before: Sequence[KernelCost], after: Sequence[KernelCost]
) -> Iterator[tuple[KernelCost | None, KernelCost | None]]:
    """Pairs old and new kernels by name, with None for a missing partner.

    A kernel with a new name counts as renamed if its first launch has the same number as that of a
    kernel that is gone.
    """
    old = {each.name: each for each in before}
    names = {each.name for each in after}
    gone = {each.launches[0]: each for each in before if each.name not in names}
    for kernel in after:
        yield old.get(kernel.name) or gone.pop(kernel.launches[0], None), kernel
    yield from ((each, None) for each in gone.values())


def _kernel_move(old: KernelCost | None, new: KernelCost | None) -> KernelChange:
    if not old or not new:
        kernel = old or new
        assert kernel
        times = (0.0, kernel.time_us) if new else (kernel.time_us, 0.0)
        return KernelChange(
            kernel.name, kernel.launches, *times, "new" if new else "no longer launched"
        )
    launches = new.launches
    if len(old.launches) == len(launches):
        steps = [abs(now - was) for was, now in zip(old.times_us, new.times_us)]
        threshold = _MIN_SHARE_OF_LARGEST * max(steps)
        launches = [number for number, step in zip(launches, steps) if step >= threshold]
    reasons = [f"was {old.name}"] if old.name != new.name else []
    for key, label in _KERNEL_COUNTERS.items():
        was = old.counters.get(key, 0)
        now = new.counters.get(key, 0)
        is_count = key != "busy_pipes"
        if was != now and (is_count or max(was, now) >= _MIN_FACTOR * min(was, now)):
            reasons.append(_from_to(label, was, now))
    return KernelChange(new.name, launches, old.time_us, new.time_us, "; ".join(reasons))


def _pair_lines(
    before: Sequence[LineCost], after: Sequence[LineCost]
) -> list[tuple[LineCost | None, LineCost | None]]:
    """Pairs old and new lines by their text and order, and never by their numbers or files.

    A diff pairs the unchanged lines. The rest are paired greedily, the most similar first. Below,
    `n` is the index of a new line and `o` that of an old one.
    """
    old = ["".join(line.text.split()) for line in before]
    new = ["".join(line.text.split()) for line in after]
    partners: dict[int, int] = {}  # from n to o
    in_place: set[tuple[int, int]] = set()  # from hunks that replace lines one for one
    for tag, old_start, old_end, new_start, new_end in _diff(old, new).get_opcodes():
        aligned = zip(range(new_start, new_end), range(old_start, old_end))
        if tag == "equal":
            partners.update(aligned)
        elif old_end - old_start == new_end - new_start:
            in_place.update(aligned)
    unpaired_old = set(range(len(old))) - set(partners.values())
    unpaired_new = [n for n in range(len(new)) if n not in partners]
    pairs = list(product(unpaired_new, sorted(unpaired_old)))
    if len(pairs) > _MAX_PAIRS:
        pairs = [(n, o) for n, o in pairs if (n, o) in in_place or new[n] == old[o]]
    similarity = {(n, o): _diff(old[o], new[n]).ratio() for n, o in pairs}
    for n, o in sorted(pairs, key=lambda pair: -similarity[pair]):
        is_edit = similarity[n, o] >= _MIN_SIMILARITY or (n, o) in in_place
        if is_edit and n not in partners and o in unpaired_old:
            partners[n] = o
            unpaired_old.remove(o)
    present = [(before[partners[n]] if n in partners else None, now) for n, now in enumerate(after)]
    gone = [(before[o], None) for o in sorted(unpaired_old)]
    return [*present, *gone]


def _diff(old: Sequence[str], new: Sequence[str]) -> SequenceMatcher[str]:
    return SequenceMatcher(None, old, new, autojunk=False)


def _explain_line(was: LineCost | None, now: LineCost | None, fallback: str) -> str:
    """Says why a line's time changed. `fallback` serves if its counters and advice do not."""
    if not now:
        return "the line is gone; its number is the baseline's"
    is_slower = not was or now.time_us > was.time_us
    old_topics = was.advice if was else []
    old_counters = was.counters if was else None
    reasons = list(_counter_changes(old_counters, now.counters, is_slower))[:_MAX_REASONS]
    if is_slower:
        reasons += (f"new advice: {each}" for each in now.advice if each not in old_topics)
    else:
        reasons += (f"no more advice: {each}" for each in old_topics if each not in now.advice)
    if not was:
        return "; ".join(["a new line", *reasons])
    reasons = reasons or [fallback]
    if was.text.split() != now.text.split():
        reasons.append("the line was edited")
    return "; ".join(reasons)


def _counter_changes(
    before: Mapping[str, float] | None, after: Mapping[str, float], is_slower: bool
) -> Iterator[str]:
    """Describes the counters that changed in the direction that explains the time.

    For a new line `before` is None, and its counters are only listed.
    """
    for key, counter in _LINE_COUNTERS.items():
        was = (before or {}).get(key, 0)
        now = after.get(key, 0)
        if before is None:
            if now and key != "active_lanes":
                yield f"{counter.label} {_format_number(now)}"
        elif (was and now) or not counter.is_a_mean:
            low, high = (was, now) if counter.more_is_slower == is_slower else (now, was)
            if high > low * _MIN_FACTOR:
                yield _from_to(counter.label, was, now)


def _from_to(label: str, was: float, now: float) -> str:
    return f"{label} {_format_number(was)} to {_format_number(now)}"


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _edited_lines(before: Breakdown, after: Breakdown) -> Iterator[Position]:
    """Yields the new and edited lines of code, since a cause such as a tile size takes no time."""
    names = list(map(os.path.basename, after.sources))
    for file, hashes in after.sources.items():
        old = before.sources.get(os.path.basename(file), hashes).split()
        new = hashes.split()
        if old == new or names.count(os.path.basename(file)) > 1:
            continue
        texts = lines_of(file)
        comments = ("#",) if file.endswith(".py") else ("//", "/*", "* ")
        for tag, _, _, start, stop in SequenceMatcher(None, old, new).get_opcodes():
            if tag == "equal":
                continue
            for number, text in enumerate(texts[start:stop], start + 1):
                if text.strip() and not text.strip().startswith(comments):
                    yield Position(file, number, text.strip())
