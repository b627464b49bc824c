"""The shapes of the sorts.

Sort32 and MrgSort work on records of 8 B: a score in the low word, and an index in the high word.
All the sorts are stable.
"""

import itertools

import numpy as np

from histostory.core.vector import undefined
from histostory.core.vector.elements import UNSIGNED, ElementType, element_of
from histostory.core.vector.frame import WIDTH
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.operands import locate_range, read, require_apart, write
from histostory.core.vector.undefined import Causes, causes_at, or_zeros, worst
from histostory.core.vector.unit import VectorUnit
from histostory.ir.types import FLOAT32, Array, ceil_div

_GROUP = 32  # records in a repeat
_WORD = 4
_RECORD = 2 * _WORD
_LISTS = 4  # that MrgSort can merge
_LONGEST_LIST = 4095


def _argsort(bits: Array, element: ElementType, descends: bool = True) -> Array:
    """Sorts along the last axis. NaN counts as the largest."""
    keys = bits.astype(UNSIGNED[element.size]).view(element.dtype)
    if element.is_float:
        keys = keys.astype(np.float32)
    if not descends:
        return np.argsort(keys, kind="stable")
    # Reversing both before and after the sort keeps equal keys in their order.
    reversed_order = np.argsort(keys[..., ::-1], kind="stable")[..., ::-1]
    return np.asarray(keys.shape[-1] - 1 - reversed_order)


def _taint_groups(unit: VectorUnit, op: Instruction, causes: Causes, group: int) -> Causes:
    """An undefined key could land anywhere in its group, so it taints all of that."""
    if causes is None:
        return None
    by_group = undefined.reduce_causes(unit.core, op.name, causes.reshape(-1, group), active=True)
    return by_group.repeat(group)


def _reorder(values: Array, order: Array) -> Array:
    return np.take_along_axis(values.reshape(order.shape), order, -1).ravel()


def _write_records(
    unit: VectorUnit, op: Instruction, to: int, scores: Array, indices: Array, *causes: Causes
) -> None:
    """`causes` are the scores' and the indices', since either may be defined without the other."""
    target = locate_range(unit.core, op.name, to, 2 * len(scores), _WORD, writes=True)
    words = np.stack([scores.astype(np.uint32), indices], axis=1).ravel()
    word_causes = None
    if any(each is not None for each in causes):
        word_causes = np.stack([or_zeros(each, len(scores)) for each in causes], axis=1).ravel()
    write(unit.core, target, words, word_causes)


def sort_groups(
    unit: VectorUnit,
    op: Instruction,
    to: int,
    scores: int,
    indices: int,
    repeats: int,
    is_whole: bool,
) -> None:
    """Sort32 sorts each repeat by itself. With `is_whole`, the repeats are then merged."""
    core = unit.core
    count = _GROUP * repeats
    core.require_within("repeatTime", repeats, 255)
    if not repeats:
        return
    score_place = locate_range(core, op.name, scores, count, op.source.size)
    index_place = locate_range(core, op.name, indices, count, _WORD)
    target = locate_range(core, op.name, to, count, _RECORD, writes=True)
    rounds = 1
    if is_whole:  # each further round merges four lists into one
        rounds += ceil_div((repeats - 1).bit_length(), 2)
    unit.issue(op, repeats * rounds, [score_place, index_place], [target])
    keys, key_causes = read(core, score_place)
    numbers, number_causes = read(core, index_place)
    group = count if is_whole else _GROUP
    order = _argsort(keys.reshape(-1, group), op.source)
    key_causes = _taint_groups(unit, op, key_causes, group)
    if number_causes is not None:
        number_causes = _reorder(number_causes, order)
    keys = _reorder(keys, order)
    numbers = _reorder(numbers, order)
    _write_records(unit, op, to, keys, numbers, key_causes, worst(key_causes, number_causes))


def merge(
    unit: VectorUnit,
    op: Instruction,
    to: int,
    repeats: int,
    stops_early: bool,
    valid: int,
    *lists: int,
) -> None:
    """`lists` are four pointers and then four lengths, and `valid` has a bit for each list in use.

    With `stops_early`, the merge ends as soon as one list is used up.
    """
    core = unit.core
    used = valid.bit_length()
    if valid not in (1, 3, 7, 15):
        core.fail("bounds", f"validBit is {valid}, and must be 3, 7 or 15")
    pointers = lists[:used]
    lengths = lists[_LISTS : _LISTS + used]
    for length in lengths:
        core.require_within("a list's length", length, _LONGEST_LIST)
    has_four_alike = lengths == (lengths[0],) * _LISTS
    is_regular = has_four_alike and set(np.diff(pointers)) == {_RECORD * lengths[0]}
    if repeats > 1 and (stops_early or not is_regular):
        summary = "MrgSort can repeat only on four adjacent lists of one length, merged to the end"
        core.fail("bounds", summary, "call it once for each group of lists")
    total = sum(lengths)
    if not total:
        return
    for repeat in range(repeats):
        shift = repeat * total * _RECORD
        places = [
            locate_range(core, op.name, pointer + shift, 2 * length, _WORD, alignment=_RECORD)
            for pointer, length in zip(pointers, lengths)
            if length
        ]
        words, word_causes = zip(*(read(core, each) for each in places))
        records = np.concatenate(words).reshape(-1, 2)
        causes = np.concatenate(list(map(or_zeros, word_causes, map(len, words)))).reshape(-1, 2)
        list_numbers = np.repeat(np.arange(used), lengths)
        order = _merging_order(records[:, 0], list_numbers, op.source)
        if stops_early:
            last_records = np.cumsum([length for length in lengths if length]) - 1
            end = np.flatnonzero(np.isin(order, last_records))[0] + 1
            order = order[:end]
        unit.merge_counts = tuple(np.bincount(list_numbers[order], minlength=_LISTS).tolist())
        target = locate_range(core, op.name, to + shift, len(order), _RECORD, writes=True)
        for place in places:
            require_apart(core, op.name, target, place)
        unit.issue(op, ceil_div(len(order), _GROUP), places, [target])
        if core.hazards:
            causes[:, 0] = _taint_groups(unit, op, causes[:, 0], total)
        _write_records(unit, op, to + shift, *records[order].T, *causes[order].T)


def _merging_order(scores: Array, list_numbers: Array, element: ElementType) -> Array:
    """A merge takes each list in its own order, even one that is not sorted as it should be.

    A stable sort gives that order, if each key is first lowered to the least so far in its list.
    """
    keys = scores.astype(UNSIGNED[element.size]).view(element.dtype).astype(np.float32)
    for number in np.unique(list_numbers):
        in_list = list_numbers == number
        keys[in_list] = np.fmin.accumulate(keys[in_list])
    return _argsort(keys.view(np.uint32), element_of(FLOAT32))


def extract(
    unit: VectorUnit, op: Instruction, scores: int, indices: int, source: int, repeats: int
) -> None:
    """Splits records into their scores and their indices."""
    core = unit.core
    count = _GROUP * repeats
    size = op.source.size
    origin = locate_range(core, op.name, source, 2 * count, _WORD)
    targets = [
        locate_range(core, op.name, scores, count, size, writes=True),
        locate_range(core, op.name, indices, count, _WORD, writes=True),
    ]
    unit.issue(op, repeats, [origin], targets)
    words, causes = read(core, origin)
    parts = words[::2].astype(UNSIGNED[size]), words[1::2].copy()
    for first, (target, values) in enumerate(zip(targets, parts)):
        write(core, target, values, None if causes is None else causes[first::2])


def sort(
    unit: VectorUnit,
    op: Instruction,
    descends: bool,
    count: int,
    to: int,
    source: int,
    indices_to: int | None = None,
    indices_from: int | None = None,
) -> None:
    """The library's Sort may also write indices, of the type `op.target`.

    They are the keys' positions in the source, unless it is given indices to carry along.
    """
    core = unit.core
    size = op.source.size
    index_size = op.target.size
    if not count:
        return
    targets = [locate_range(core, op.name, to, count, size, writes=True)]
    if indices_to is not None:
        targets.append(locate_range(core, op.name, indices_to, count, index_size, writes=True))
    places = [locate_range(core, op.name, source, count, size)]
    if indices_from is not None:
        places.append(locate_range(core, op.name, indices_from, count, index_size))
    for target, place in itertools.product(targets, places):
        require_apart(core, op.name, target, place)
    unit.issue(op, ceil_div(count * size, WIDTH), places, targets)
    keys, causes = read(core, places[0])
    order = _argsort(keys, op.source, descends)
    causes = _taint_groups(unit, op, causes, count)
    indices, index_causes = read(core, places[1]) if len(places) > 1 else (np.arange(count), None)
    indices = indices[order].astype(UNSIGNED[index_size])
    write(core, targets[0], keys[order], causes)
    if indices_to is not None:
        write(core, targets[1], indices, worst(causes, causes_at(index_causes, order)))
