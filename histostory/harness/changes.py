"""Which kernels and lines have moved since a baseline, and the counters that say why."""

import os
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from histostory.errors import Position
from histostory.harness.breakdown import Breakdown, KernelCost, LineCost, lines_of
from histostory.report.changes import Change, Changes, Move

_MOST_CHANGES = 10
_LEAST_OF_THE_TIME, _LEAST_OF_THE_LARGEST = 0.001, 0.05  # for a line to have moved
_LEAST_FACTOR = 1.1  # for a counter to have moved
_LEAST_LIKENESS = 0.5  # for a line to be the edit of another
_MOST_PAIRS = 10_000  # of lines, to compare for their likeness
_MOST_REASONS = 2


class _ComparedCounter(NamedTuple):
    words: str
    more_is_slower: bool = True
    is_a_mean: bool = False  # so it says nothing where there is nothing to take the mean of


# Causes come before what follows from them.
_OF_A_LINE = {
    "atomic_lanes": _ComparedCounter("atomic lanes"),
    "atomic_copies": _ComparedCounter("atomic copies"),
    "sectors_per_request": _ComparedCounter("sectors per request", is_a_mean=True),
    "bank_conflicts_per_request": _ComparedCounter("bank conflicts per request"),
    "atomic_rounds": _ComparedCounter("rounds of atomics on one sector"),
    "bytes_per_copy": _ComparedCounter("bytes per copy", False, True),
    "rows_per_copy": _ComparedCounter("rows per copy", is_a_mean=True),
    "active_lanes": _ComparedCounter("active lanes", False, True),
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
_OF_A_KERNEL = {
    "launches": "launches",
    "blocks": "blocks",
    "threads": "threads per block",
    "stack_bytes": "stack bytes",
    "busy_pipes": "pipes busy at once",
}


def changes(before: Breakdown, after: Breakdown, is_same_chip: bool) -> Changes:
    moves = []
    lines = list[Change]()
    otherwise = "no counter of its own moved" if is_same_chip else "other chip constants"
    for old, new in _paired_kernels(before.kernels, after.kernels):
        if old and new and abs(new.time_us - old.time_us) < 1e-6 * old.time_us:
            continue
        moves.append(move := _move(old, new))
        for was, now in _paired_lines(old.lines if old else [], new.lines if new else []):
            line = now or was
            assert line
            where = Position(_path_of(line.file, after), line.line, line.text)
            before_us, after_us = (each.time_us if each else 0.0 for each in (was, now))
            reason = _reason(was, now, move.reason, otherwise)
            lines.append(Change(move.name, where, before_us, after_us, reason))
    moves.sort(key=lambda move: -abs(move.after_us - move.before_us))
    lines.sort(key=lambda line: -line.size_us)
    least = _LEAST_OF_THE_TIME * sum(each.time_us for each in before.kernels)
    least = max([least, *(_LEAST_OF_THE_LARGEST * each.size_us for each in lines[:1])])
    largest = [each for each in lines[:_MOST_CHANGES] if each.size_us >= least]
    return Changes(moves, largest, list(_edits(before, after)) if moves else [])


def _path_of(file: str, now: Breakdown) -> str:
    """A baseline knows only a file's name."""
    return next((path for path in now.sources if os.path.basename(path) == file), file)


def _paired_kernels(
    before: Sequence[KernelCost], after: Sequence[KernelCost]
) -> Iterator[tuple[KernelCost | None, KernelCost | None]]:
    """By name. One that has a new name and the launches of one that is gone was renamed."""
    old = {each.name: each for each in before}
    names = {each.name for each in after}
    gone = {each.launches[0]: each for each in before if each.name not in names}
    for kernel in after:
        yield old.get(kernel.name) or gone.pop(kernel.launches[0], None), kernel
    yield from ((each, None) for each in gone.values())


def _move(old: KernelCost | None, new: KernelCost | None) -> Move:
    if not old or not new:
        kernel = old or new
        assert kernel
        times = (0.0, kernel.time_us) if new else (kernel.time_us, 0.0)
        return Move(kernel.name, kernel.launches, *times, "new" if new else "no longer launched")
    launches = new.launches
    if len(old.launches) == len(launches):
        steps = [abs(now - was) for was, now in zip(old.times_us, new.times_us)]
        least = _LEAST_OF_THE_LARGEST * max(steps)
        launches = [number for number, step in zip(launches, steps) if step >= least]
    reasons = [f"was {old.name}"] if old.name != new.name else []
    for key, words in _OF_A_KERNEL.items():
        was = old.counters.get(key, 0)
        now = new.counters.get(key, 0)
        is_count = key != "busy_pipes"
        if was != now and (is_count or max(was, now) >= _LEAST_FACTOR * min(was, now)):
            reasons.append(_from_to(words, was, now))
    return Move(new.name, launches, old.time_us, new.time_us, "; ".join(reasons))


def _paired_lines(
    before: Sequence[LineCost], after: Sequence[LineCost]
) -> list[tuple[LineCost | None, LineCost | None]]:
    """By their text and order, and never by their numbers or files."""
    old, new = (["".join(line.text.split()) for line in each] for each in (before, after))
    partners: dict[int, int] = {}  # a new line's old one
    in_place: set[tuple[int, int]] = set()
    for tag, first, end, start, stop in SequenceMatcher(None, old, new, False).get_opcodes():
        if tag == "equal":
            partners.update(zip(range(start, stop), range(first, end)))
        elif end - first == stop - start:
            in_place.update(zip(range(start, stop), range(first, end)))
    left = set(range(len(old))) - set(partners.values())
    pairs = [(n, o) for n in range(len(new)) if n not in partners for o in sorted(left)]
    if len(pairs) > _MOST_PAIRS:
        pairs = [(n, o) for n, o in pairs if (n, o) in in_place or new[n] == old[o]]
    likeness = {(n, o): SequenceMatcher(None, old[o], new[n], False).ratio() for n, o in pairs}
    for n, o in sorted(pairs, key=lambda pair: -likeness[pair]):
        is_alike = likeness[n, o] >= _LEAST_LIKENESS or (n, o) in in_place
        if is_alike and n not in partners and o in left:
            partners[n] = o
            left.remove(o)
    kept = [(before[partners[n]] if n in partners else None, now) for n, now in enumerate(after)]
    return [*kept, *((before[o], None) for o in sorted(left))]


def _reason(was: LineCost | None, now: LineCost | None, of_kernel: str, otherwise: str) -> str:
    if not now:
        return "the line is gone; its number is the baseline's"
    is_slower = not was or now.time_us > was.time_us
    old_topics = was.advice if was else []
    reasons = list(_moved(was.counters if was else None, now.counters, is_slower))[:_MOST_REASONS]
    if is_slower:
        reasons += (f"new advice: {each}" for each in now.advice if each not in old_topics)
    else:
        reasons += (f"no more advice: {each}" for each in old_topics if each not in now.advice)
    if not was:
        return "; ".join(["a new line", *reasons])
    is_edited = was.text.split() != now.text.split()
    reasons = reasons or [of_kernel or otherwise]
    return "; ".join(reasons + ["the line was edited"] * is_edited)


def _moved(
    before: Mapping[str, float] | None, after: Mapping[str, float], is_slower: bool
) -> Iterator[str]:
    """The counters that went the way that the time did. A new line has none `before`."""
    for key, counter in _OF_A_LINE.items():
        was = (before or {}).get(key, 0)
        now = after.get(key, 0)
        if before is None:
            if now and key != "active_lanes":
                yield f"{counter.words} {_figure(now)}"
        elif (was and now) or not counter.is_a_mean:
            low, high = (was, now) if counter.more_is_slower == is_slower else (now, was)
            if high > low * _LEAST_FACTOR:
                yield _from_to(counter.words, was, now)


def _from_to(words: str, was: float, now: float) -> str:
    return f"{words} {_figure(was)} to {_figure(now)}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _edits(before: Breakdown, after: Breakdown) -> Iterator[Position]:
    """The lines that are new, since a cause such as a tile's size has no time of its own."""
    names = list(map(os.path.basename, after.sources))
    for file, hashes in after.sources.items():
        old = before.sources.get(os.path.basename(file), hashes).split()
        new = hashes.split()
        if old == new or names.count(os.path.basename(file)) > 1:
            continue
        texts = lines_of(file)
        comments = ("#",) if file.endswith(".py") else ("//", "/*", "* ")
        for tag, _, _, start, stop in SequenceMatcher(None, old, new).get_opcodes():
            for number, text in enumerate(texts[start:stop], start + 1) if tag != "equal" else ():
                if text.strip() and not text.strip().startswith(comments):
                    yield Position(file, number, text.strip())
