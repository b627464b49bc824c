"""The shapes of the memory-based calls that compute lane by lane.

A shape on tensors takes the unit, the instruction, and then the arguments of the prelude's call. It
locates its operands, issues the call, and then computes a whole tile in one NumPy operation. Here
each source comes as two arguments: its role, and a pointer or a scalar's bits.
"""

from collections.abc import Sequence

import numpy as np

from histostory.core.spans import BLOCK
from histostory.core.vector import lanes, operands, undefined
from histostory.core.vector.elements import UNSIGNED, ElementType, Function
from histostory.core.vector.frame import WIDTH
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.operands import (
    UbOperand,
    Walk,
    expand_lanes,
    locate_offsets,
    locate_range,
    locate_source,
    locate_target,
    read,
    write,
)
from histostory.core.vector.undefined import Causes, causes_at, or_zeros, worst
from histostory.core.vector.unit import VectorUnit
from histostory.ir.types import Array, ceil_div

TENSOR, SCALAR, FIRST_ELEMENT, DESTINATION = range(4)  # the roles of a source
_SAME_BITS_IN_EVERY_REPEAT = 0  # a SELMODE
# GatherMask's patterns 1 to 7 each keep one lane in a period. These are the period and the lane.
_PATTERNS = (2, 0), (2, 1), (4, 0), (4, 1), (4, 2), (4, 3), (1, 0)


class _Sources:
    """Locates and reads the sources of a call, and checks them for overlap with its target."""

    def __init__(
        self,
        unit: VectorUnit,
        op: Instruction,
        walk: Walk,
        given: Sequence[int],
        target: UbOperand | None = None,
    ) -> None:
        core = unit.core
        size = op.source.size
        self._core = core
        self.places = list[UbOperand]()
        self.accumulates = False  # whether a repeat reads an earlier one's result
        self._sources: list[tuple[ElementType, int, UbOperand | int]] = []
        number = 0
        for role, value in zip(given[::2], given[1::2]):
            # The tensors take the walk's strides in turn. In a Select, every source has a turn.
            if role == TENSOR or op.name == "Select":
                number += 1
            if role == SCALAR:
                self._sources.append((op.source, role, value))
                continue
            element = op.source
            if role == FIRST_ELEMENT:
                place = locate_range(core, op.name, value, 1, size, alignment=size)
            elif role == DESTINATION:
                assert target
                place = target
                element = op.target
            else:
                place = locate_source(core, op.name, value, walk, size, number)
            if target and role != FIRST_ELEMENT:
                self.accumulates |= operands.check_overlap(core, op.name, walk, target, place)
            self._sources.append((element, role, place))
            self.places.append(place)

    def read(self, chosen: Array | None = None) -> tuple[list[Array], list[Causes]]:
        """Returns each source's values and causes, in all active lanes or in the chosen ones."""
        values = []
        all_causes = []
        for element, role, place in self._sources:
            if isinstance(place, int):
                bits = np.array([place], UNSIGNED[element.size])
                causes = None
            elif chosen is None or role == FIRST_ELEMENT:
                bits, causes = read(self._core, place)
            else:
                bits, causes = read(self._core, place.subset(chosen))
            values.append(bits.view(element.dtype))
            all_causes.append(causes)
        return values, all_causes


def elementwise(
    unit: VectorUnit,
    op: Instruction,
    keeps_subnormals: bool,
    rounding: int,
    count: int,
    to: int,
    *given: int,
) -> None:
    """Applies the row's formula, and casts the result if the target has another type."""
    element = op.working_type
    function = op.function(unit.control, keeps_subnormals)

    def compute(*values: Array) -> Array:
        result: Array = function(*[each.astype(element.dtype, copy=False) for each in values])
        if element is not op.target and op.row.shape == "elementwise":
            result = op.conversion(unit.control, rounding, asks_to_saturate=True).function(result)
        return result

    map_lanes(unit, op, compute, count, to, given)


magnitude = duplicate = elementwise  # these shapes differ only on registers


def map_lanes(
    unit: VectorUnit, op: Instruction, compute: Function, count: int, to: int, given: Sequence[int]
) -> None:
    """Runs a call in which each lane of the target is `compute` of the sources' same lane."""
    core = unit.core
    widest = max(op.source.size, op.target.size)
    walk = unit.walk(count, widest, counts_each_repeat=op.name == "Move")
    if not walk.length:
        return
    target = locate_target(core, op.name, to, walk, op.target.size)
    sources = _Sources(unit, op, walk, given, target)
    unit.issue(op, walk.repeats * ceil_div(walk.lanes * widest, WIDTH), sources.places, [target])

    def run(place: UbOperand, chosen: Array | None) -> None:
        values, causes = sources.read(chosen)
        write(core, place, compute(*values), worst(*causes))

    if not sources.accumulates:
        run(target, None)
        return
    for repeat in range(walk.repeats):
        chosen = walk.positions // walk.lanes == repeat
        run(target.subset(chosen), chosen)


def multiply_long(
    unit: VectorUnit, op: Instruction, count: int, low: int, high: int, *given: int
) -> None:
    """Mull writes the two halves of each product to two tensors."""
    core = unit.core
    size = op.source.size
    walk = unit.walk(count, size)
    if not walk.length:
        return
    targets = [locate_target(core, op.name, each, walk, size) for each in (low, high)]
    sources = _Sources(unit, op, walk, given, targets[0])
    for place in sources.places:
        operands.check_overlap(core, op.name, walk, targets[1], place)
    unit.issue(op, walk.repeats, sources.places, targets)
    (a, b), causes = sources.read()
    product = a.astype(np.int64) * b.astype(np.int64)
    for target, half in zip(targets, (product, product >> 8 * size)):
        write(core, target, half.astype(UNSIGNED[size]), worst(*causes))


def interpolate(
    unit: VectorUnit,
    op: Instruction,
    count: int,
    to: int,
    source: int,
    index: int,
    factors: int,
    terms: int,
    weighs_blocks: bool,
    pitch: int,
) -> None:
    """BilinearInterpolation makes each repeat a sum of terms: eight gathered blocks times weights.

    A term has one weight, or one for each block. The repeats are `pitch` elements apart.
    """
    core = unit.core
    size = op.source.size
    walk = unit.walk(count, size)
    core.require_within("hRepeat", terms, 255, 1)
    core.require_within("vROffset", pitch, 65534, walk.lanes)
    if pitch * size % BLOCK:
        core.fail("bounds", f"vROffset is {pitch:,} elements, no multiple of {BLOCK} B")
    if not walk.length:
        return
    repeat, lane = np.divmod(walk.positions, walk.lanes)
    block, byte = np.divmod(lane * size, BLOCK)
    term = repeat * terms + np.arange(terms)[:, None]  # as [term, active lane]
    blocks = (8 * term + block).ravel()
    index_place, offsets = operands.read_offsets(core, op.name, index, blocks, BLOCK)
    weight_numbers = blocks if weighs_blocks else term.ravel()
    value_place = locate_offsets(core, op.name, source, offsets + np.tile(byte, terms), size)
    weight_place = locate_offsets(core, op.name, factors, weight_numbers * size, size)
    target = locate_target(core, op.name, to, walk, size)
    unit.issue(op, walk.repeats * terms, [value_place, weight_place, index_place], [target])
    values, value_causes = read(core, value_place)
    weights, weight_causes = read(core, weight_place)
    products = values.view(op.source.dtype) * weights.view(op.source.dtype)
    total = np.zeros(len(lane), op.source.dtype)
    for row in products.reshape(terms, -1):
        total += row
    causes = worst(value_causes, weight_causes)
    write(core, target, total, None if causes is None else causes.reshape(terms, -1).max(axis=0))


def arange(unit: VectorUnit, op: Instruction, count: int, to: int, first: int) -> None:
    element = op.source
    walk = unit.walk(count, element.size)
    target = locate_target(unit.core, op.name, to, walk, element.size)
    unit.issue(op, walk.repeats, [], [target])
    start = np.array([first], UNSIGNED[element.size]).view(element.dtype)
    write(unit.core, target, op.function(unit.control)(start, walk.positions.astype(element.dtype)))


def compare(
    unit: VectorUnit, op: Instruction, mode: int, count: int, to: int | None, *given: int
) -> None:
    """Writes a bit for each lane. With a null destination, the bits go to the register CmpMask."""
    core = unit.core
    walk = unit.walk(count, op.source.size)
    if not walk.length:
        return
    sources = _Sources(unit, op, walk, given)
    length = walk.repeats * walk.lanes // 8
    targets = [locate_range(core, op.name, to, length, 1, writes=True)] if to else []
    unit.issue(op, walk.repeats, sources.places, targets)
    values, source_causes = sources.read()
    holds = expand_lanes(walk, lanes.COMPARISONS[mode](*values))
    causes = worst(*source_causes)
    if causes is not None:
        causes = expand_lanes(walk, np.broadcast_to(causes, len(walk.positions))).ravel()
    packed = lanes.pack_bits(holds.ravel(), causes)
    if targets:
        write(core, targets[0], *packed)
    else:
        unit.fill_cmp_mask(*packed)


def _bits_at(data: Array, causes: Causes, positions: Array) -> tuple[Array, Causes]:
    bits = np.unpackbits(data, bitorder="little")[positions].view(bool)
    return bits, causes_at(causes, positions // 8)


def select(
    unit: VectorUnit, op: Instruction, mode: int, count: int, to: int, choices: int, *given: int
) -> None:
    """`choices` points to a bit for each lane. The register CmpMask supplies what a call lacks.

    That is a missing second source, or with null `choices` their bits or else their address.
    """
    core = unit.core
    size = op.source.size
    bits = UNSIGNED[size]
    walk = unit.walk(count, size)
    if not walk.length:
        return
    lacks_a_source = len(given) < 4
    if unit.cmp_mask is None and (not choices or lacks_a_source):
        core.fail("uninitialized", "this Select has no Compare or SetCmpMask before it")
    cmp_bytes, cmp_causes = unit.cmp_mask or (np.zeros(0, np.uint8), None)
    if lacks_a_source:
        given += SCALAR, int(cmp_bytes[:size].view(bits)[0])
    repeats_bits = mode == _SAME_BITS_IN_EVERY_REPEAT
    if not choices and not repeats_bits:
        choices = int(cmp_bytes[:4].view(np.uint32)[0])
    positions = walk.positions % walk.lanes if repeats_bits else walk.positions
    target = locate_target(core, op.name, to, walk, size)
    sources = _Sources(unit, op, walk, given, target)
    places = []
    if choices or not repeats_bits:
        places.append(locate_range(core, op.name, choices, int(positions.max()) // 8 + 1, 1))
    unit.issue(op, walk.repeats, sources.places + places, [target])
    choice_bytes, causes = read(core, places[0]) if places else (cmp_bytes, cmp_causes)
    takes_first, causes = _bits_at(choice_bytes, causes, positions)
    (first, second), source_causes = sources.read()
    if any(each is not None for each in source_causes):
        causes = worst(causes, np.where(takes_first, *map(or_zeros, source_causes)))
    write(core, target, np.where(takes_first, first.view(bits), second.view(bits)), causes)


def compact(
    unit: VectorUnit,
    op: Instruction,
    to: int,
    source: int,
    pattern: int,
    length: int,
    repeats: int,
    *strides: int,
) -> int:
    """GatherMask packs the lanes that a pattern picks, and returns how many they are.

    `pattern` is a pointer to bits, or the number of a built-in one.
    """
    unit.set_counting(False)  # as the vendor documents
    core = unit.core
    size = op.source.size
    block_stride, repeat_stride, pattern_stride = strides
    length = length or WIDTH // size
    walk = Walk(length, length * repeats, None, (operands.Strides(block_stride, repeat_stride),))
    repeat, lane = np.divmod(walk.positions, length)
    places = []
    if op.is_pointer[2]:  # the pattern
        positions = repeat * pattern_stride * BLOCK * 8 + lane
        pattern_bytes = int(positions.max(initial=-1)) // 8 + 1
        places.append(locate_range(core, op.name, pattern, pattern_bytes, 1))
        is_picked, causes = _bits_at(*read(core, places[0]), positions)
        undefined.require_defined(core, causes, "is in the pattern of GatherMask")
    else:
        core.require_within("src1Pattern", pattern, len(_PATTERNS), 1)
        period, first = _PATTERNS[pattern - 1]
        is_picked = lane % period == first
    picked = int(is_picked.sum())
    origin = locate_source(core, op.name, source, walk, size, number=0)
    target = locate_range(core, op.name, to, picked, size, writes=True)
    unit.issue(op, repeats * ceil_div(length * size, WIDTH), [origin, *places], [target])
    write(core, target, *read(core, origin.subset(is_picked)))
    unit.await_results()
    return picked
