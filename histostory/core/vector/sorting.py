"""The shapes of the sorts.

Sort32 and MrgSort work on records of 8 B: a score in the low half, and an index in the high half.
All the sorts are stable.
"""

import itertools

import numpy as np

from histostory.core.vector import undefined
from histostory.core.vector.elements import UNSIGNED, ElementType
from histostory.core.vector.frame import WIDTH
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.operands import adjacent, read, require_apart, write
from histostory.core.vector.undefined import Causes, worst
from histostory.core.vector.unit import VectorUnit
from histostory.ir.types import FLOAT32, Array, ceil_div

_GROUP = 32
_LONGEST_LIST = 4095


def _order(bits: Array, element: ElementType, falls: bool = True) -> Array:
    """Along the last axis. NaN counts as the largest."""
    keys = bits.astype(UNSIGNED[element.size]).view(element.dtype)
    keys = keys.astype(np.float32) if element.is_float else keys
    if not falls:
        return np.argsort(keys, kind="stable")
    return np.asarray(keys.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1])


def _spoilt(unit: VectorUnit, op: Instruction, causes: Causes, group: int) -> Causes:
    """An undefined key could land anywhere in its group."""
    if causes is None:
        return None
    spoilt = undefined.in_groups(unit.core, op.name, causes.reshape(-1, group), True)
    return None if spoilt is None else spoilt.repeat(group)


def _taken(values: Causes, order: Array) -> Causes:
    return (
        None
        if values is None
        else np.take_along_axis(values.reshape(order.shape), order, -1).ravel()
    )


def _write_records(
    unit: VectorUnit, op: Instruction, to: int, scores: Array, indices: Array, *causes: Causes
) -> None:
    """A score and an index are defined or not each by itself."""
    target = adjacent(unit.core, op.name, to, 2 * len(scores), 4, True)
    spoilt = None
    if any(each is not None for each in causes):
        spoilt = np.stack(
            [np.zeros(len(scores), np.uint8) if e is None else e for e in causes], axis=1
        ).ravel()
    write(unit.core, target, np.stack([scores.astype(np.uint32), indices], axis=1).ravel(), spoilt)


def sort_groups(
    unit: VectorUnit,
    op: Instruction,
    to: int,
    scores: int,
    indices: int,
    repeats: int,
    is_whole: bool,
) -> None:
    core = unit.core
    count = _GROUP * repeats
    core.require_within("repeatTime", repeats, 255)
    if not repeats:
        return
    places = [
        adjacent(core, op.name, scores, count, op.source.size, False),
        adjacent(core, op.name, indices, count, 4, False),
    ]
    rounds = 1 + ceil_div((repeats - 1).bit_length(), 2) * is_whole  # each merges four lists
    unit.issue(op, repeats * rounds, places, [adjacent(core, op.name, to, count, 8, True)])
    (keys, key_causes), (numbers, number_causes) = (read(core, each) for each in places)
    group = count if is_whole else _GROUP
    order = _order(keys.reshape(-1, group), op.source)
    spoilt = _spoilt(unit, op, key_causes, group)
    sorted_keys, sorted_numbers = (
        np.take_along_axis(e.reshape(order.shape), order, -1).ravel() for e in (keys, numbers)
    )
    _write_records(
        unit,
        op,
        to,
        sorted_keys,
        sorted_numbers,
        spoilt,
        worst(spoilt, _taken(number_causes, order)),
    )


def merge(
    unit: VectorUnit,
    op: Instruction,
    to: int,
    repeats: int,
    stops_early: bool,
    valid: int,
    *lists: int,
) -> None:
    """`lists` are four pointers and then four lengths. It may stop when one list is used up."""
    core = unit.core
    used = valid.bit_length()
    if valid not in (1, 3, 7, 15):
        core.fail("bounds", f"validBit is {valid}, and must be 3, 7 or 15")
    pointers = lists[:used]
    lengths = lists[4 : 4 + used]
    for length in lengths:
        core.require_within("a list's length", length, _LONGEST_LIST)
    total = sum(lengths)
    is_regular = used == 4 and lengths == lengths[:1] * 4 and set(np.diff(pointers)) == {2 * total}
    if repeats > 1 and (stops_early or not is_regular):
        summary = "MrgSort can repeat only on four adjacent lists of one length, merged to the end"
        core.fail("bounds", summary, "call it once for each group of lists")
    for shift in range(0, 8 * total * repeats, 8 * total or 1):
        places = [
            adjacent(core, op.name, p + shift, 2 * n, 4, False, 8)
            for p, n in zip(pointers, lengths)
            if n
        ]
        words, causes = zip(*(read(core, each) for each in places))
        records = np.concatenate(words).reshape(-1, 2)
        spoilt = np.concatenate(
            [np.zeros(len(w), np.uint8) if c is None else c for w, c in zip(words, causes)]
        ).reshape(-1, 2)
        owners = np.repeat(np.arange(used), lengths)
        order = _merging_order(records[:, 0], owners, op.source)
        if stops_early:
            lasts = np.cumsum([n for n in lengths if n]) - 1
            order = order[: np.flatnonzero(np.isin(order, lasts))[0] + 1]
        unit.merged = tuple(np.bincount(owners[order], minlength=4).tolist())
        target = adjacent(core, op.name, to + shift, len(order), 8, True)
        for place in places:
            require_apart(core, op.name, target, place)
        unit.issue(op, ceil_div(len(order), _GROUP), places, [target])
        _spoilt(unit, op, spoilt[:, 0] if core.hazards else None, total)
        _write_records(unit, op, to + shift, *records[order].T, *spoilt[order].T)


def _merging_order(scores: Array, owners: Array, element: ElementType) -> Array:
    """A merge takes each list in its own order, even one that is not sorted as it should be."""
    keys = scores.astype(UNSIGNED[element.size]).view(element.dtype).astype(np.float32)
    for owner in np.unique(owners):
        keys[owners == owner] = np.fmin.accumulate(keys[owners == owner])
    return _order(keys.view(np.uint32), ElementType("float32", 4, FLOAT32))


def extract(
    unit: VectorUnit, op: Instruction, scores: int, indices: int, source: int, repeats: int
) -> None:
    core = unit.core
    count = _GROUP * repeats
    size = op.source.size
    origin = adjacent(core, op.name, source, 2 * count, 4, False)
    targets = [
        adjacent(core, op.name, scores, count, size, True),
        adjacent(core, op.name, indices, count, 4, True),
    ]
    unit.issue(op, repeats, [origin], targets)
    words, causes = read(core, origin)
    parts = words[::2].astype(UNSIGNED[size]), words[1::2].copy()
    for first, (target, values) in enumerate(zip(targets, parts)):
        write(core, target, values, None if causes is None else causes[first::2])


def sort(
    unit: VectorUnit, op: Instruction, falls: bool, count: int, to: int, source: int, *indices: int
) -> None:
    """The high-level library's.

    It may write indices, and may take them too. Their type is `target`.
    """
    core = unit.core
    size = op.source.size
    index_size = op.target.size
    if not count:
        return
    targets = [
        adjacent(core, op.name, to, count, size, True),
        *(adjacent(core, op.name, e, count, index_size, True) for e in indices[:1]),
    ]
    places = [
        adjacent(core, op.name, source, count, size, False),
        *(adjacent(core, op.name, e, count, index_size, False) for e in indices[1:]),
    ]
    for target, place in itertools.product(targets, places):
        require_apart(core, op.name, target, place)
    unit.issue(op, ceil_div(count * size, WIDTH), places, targets)
    keys, causes = read(core, places[0])
    order = _order(keys, op.source, falls)
    spoilt = _spoilt(unit, op, causes, count)
    numbers, number_causes = read(core, places[1]) if len(places) > 1 else (np.arange(count), None)
    results = keys[order], numbers[order].astype(UNSIGNED[index_size])
    for target, values, own in zip(
        targets, results, (spoilt, worst(spoilt, _taken(number_causes, order)))
    ):
        write(core, target, values, own)
