"""The shapes of the memory-based calls that compute lane by lane.

Each takes one NumPy operation for a tile.

The arguments are the unit, the instruction, and then those of the prelude's call. A source comes as
two: its role, and a pointer or a scalar's bits.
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
    adjacent,
    along,
    at_offsets,
    in_every_lane,
    read,
    write,
)
from histostory.core.vector.undefined import Causes, worst
from histostory.core.vector.unit import VectorUnit
from histostory.ir.types import Array, ceil_div

TENSOR, SCALAR, FIRST_ELEMENT, DESTINATION = range(4)  # the roles
_SAME_BITS_IN_EVERY_REPEAT = 0  # a SELMODE


class _Sources:
    """The tensors take the walk's strides in turn. In a Select, a scalar too has its own."""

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
        self.feeds_itself = False
        self._each: list[tuple[ElementType, int, UbOperand | int]] = []
        operand = 0
        for role, value in zip(given[::2], given[1::2]):
            operand += role == TENSOR or op.name == "Select"
            if role == SCALAR:
                self._each.append((op.source, role, value))
                continue
            if role == FIRST_ELEMENT:
                place = adjacent(core, op.name, value, 1, size, False, size)
            elif role == DESTINATION:
                assert target
                place = target
            else:
                place = along(core, op.name, value, walk, size, operand)
            if target and role != FIRST_ELEMENT:
                self.feeds_itself |= operands.feeds_itself(core, op.name, walk, target, place)
            self._each.append((op.target if role == DESTINATION else op.source, role, place))
            self.places.append(place)

    def read(self, chosen: Array | None = None) -> tuple[list[Array], list[Causes]]:
        values = []
        causes = []
        for element, role, place in self._each:
            if isinstance(place, int):
                bits = np.array([place], UNSIGNED[element.size])
                own = None
            else:
                bits, own = read(
                    self._core,
                    place if chosen is None or role == FIRST_ELEMENT else place.part(chosen),
                )
            values.append(bits.view(element.dtype))
            causes.append(own)
        return values, causes


def elementwise(
    unit: VectorUnit,
    op: Instruction,
    keeps_subnormals: bool,
    rounding: int,
    count: int,
    to: int,
    *given: int,
) -> None:
    computed = op.computed
    function = op.function(unit.control, keeps_subnormals)

    def compute(*values: Array) -> Array:
        result: Array = function(*[each.astype(computed.dtype, copy=False) for each in values])
        if computed is not op.target and op.row.shape == "elementwise":
            result = op.conversion(unit.control, rounding, True).function(result)
        return result

    lane_by_lane(unit, op, compute, count, to, given)


def lane_by_lane(
    unit: VectorUnit, op: Instruction, compute: Function, count: int, to: int, given: Sequence[int]
) -> None:
    core = unit.core
    widest = max(op.source.size, op.target.size)
    walk = unit.walk(count, widest, counts_each_repeat=op.name == "Move")
    if not walk.length:
        return
    target = along(core, op.name, to, walk, op.target.size, 0, True)
    sources = _Sources(unit, op, walk, given, target)
    unit.issue(op, walk.repeats * ceil_div(walk.lanes * widest, WIDTH), sources.places, [target])

    def run(place: UbOperand, chosen: Array | None) -> None:
        values, causes = sources.read(chosen)
        write(core, place, compute(*values), worst(*causes))

    if not sources.feeds_itself:
        run(target, None)
        return
    for repeat in range(walk.repeats):
        chosen = walk.positions // walk.lanes == repeat
        run(target.part(chosen), chosen)


magnitude = duplicate = elementwise


def multiply_long(
    unit: VectorUnit, op: Instruction, count: int, low: int, high: int, *given: int
) -> None:
    """Mull: the two halves of each product go to two tensors."""
    core = unit.core
    size = op.source.size
    walk = unit.walk(count, op.source.size)
    if not walk.length:
        return
    targets = [along(core, op.name, each, walk, size, 0, True) for each in (low, high)]
    sources = _Sources(unit, op, walk, given, targets[0])
    for place in sources.places:
        operands.feeds_itself(core, op.name, walk, targets[1], place)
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
    """BilinearInterpolation. Each repeat is a sum of terms: eight gathered blocks, times weights.

    A term has one weight, or one for each block. The repeats are `pitch` elements apart.
    """
    core = unit.core
    size = op.source.size
    walk = unit.walk(count, op.source.size)
    core.require_within("hRepeat", terms, 255, 1)
    core.require_within("vROffset", pitch, 65534, walk.lanes)
    if pitch * size % BLOCK:
        core.fail("bounds", f"vROffset is {pitch:,} elements, no multiple of {BLOCK} B")
    if not walk.length:
        return
    repeat, lane = np.divmod(walk.positions, walk.lanes)
    block, byte = np.divmod(lane * size, BLOCK)
    term = repeat * terms + np.arange(terms)[:, None]  # as [term, lane that is on]
    blocks = (8 * term + block).ravel()
    given, offsets = operands.offsets_at(core, op.name, index, blocks, BLOCK)
    numbers = blocks if weighs_blocks else term.ravel()
    places = [
        at_offsets(core, op.name, source, offsets + np.tile(byte, terms), size, False),
        at_offsets(core, op.name, factors, numbers * size, size, False),
    ]
    target = along(core, op.name, to, walk, size, 0, True)
    unit.issue(op, walk.repeats * terms, [*places, given], [target])
    (values, own), (weights, their) = (read(core, each) for each in places)
    products = values.view(op.source.dtype) * weights.view(op.source.dtype)
    total = np.zeros(len(lane), op.source.dtype)
    for row in products.reshape(terms, -1):
        total += row
    causes = worst(own, their)
    write(core, target, total, None if causes is None else causes.reshape(terms, -1).max(axis=0))


def arange(unit: VectorUnit, op: Instruction, count: int, to: int, first: int) -> None:
    element = op.source
    walk = unit.walk(count, op.source.size)
    target = along(unit.core, op.name, to, walk, element.size, 0, True)
    unit.issue(op, walk.repeats, [], [target])
    start = np.array([first], UNSIGNED[element.size]).view(element.dtype)
    write(unit.core, target, op.function(unit.control)(start, walk.positions.astype(element.dtype)))


def compare(
    unit: VectorUnit, op: Instruction, mode: int, count: int, to: int | None, *given: int
) -> None:
    """The result has a bit for each lane.

    With a null destination it goes to the register CmpMask.
    """
    core = unit.core
    walk = unit.walk(count, op.source.size)
    if not walk.length:
        return
    sources = _Sources(unit, op, walk, given)
    targets = [adjacent(core, op.name, to, walk.repeats * walk.lanes // 8, 1, True)] if to else []
    unit.issue(op, walk.repeats, sources.places, targets)
    values, causes = sources.read()
    holds = in_every_lane(walk, lanes.COMPARISONS[mode](*values))
    spoilt = worst(*causes)
    if spoilt is not None:
        spoilt = in_every_lane(walk, np.broadcast_to(spoilt, len(walk.positions))).ravel()
    packed = lanes.packed_bits(holds.ravel(), spoilt)
    if targets:
        write(core, targets[0], *packed)
    else:
        unit.keep_compared(*packed)


def _chosen_bits(data: Array, causes: Causes, positions: Array) -> tuple[Array, Causes]:
    bits = np.unpackbits(data, bitorder="little")[positions].view(bool)
    return bits, None if causes is None else causes[positions // 8]


def select(
    unit: VectorUnit, op: Instruction, mode: int, count: int, to: int, choices: int, *given: int
) -> None:
    """With null `choices`, the register CmpMask has their bits, or else their address."""
    core = unit.core
    walk = unit.walk(count, op.source.size)
    if not walk.length:
        return
    if unit.compared is None and (not choices or len(given) < 4):
        core.fail("uninitialized", "this Select has no Compare or SetCmpMask before it")
    held = unit.compared or (np.zeros(0, np.uint8), None)
    if len(given) < 4:  # then it has the scalar
        given += SCALAR, int(held[0][: op.source.size].view(UNSIGNED[op.source.size])[0])
    if not choices and mode != _SAME_BITS_IN_EVERY_REPEAT:
        choices = int(held[0][:4].view(np.uint32)[0])
    positions = (
        walk.positions % walk.lanes if mode == _SAME_BITS_IN_EVERY_REPEAT else walk.positions
    )
    target = along(core, op.name, to, walk, op.source.size, 0, True)
    sources = _Sources(unit, op, walk, given, target)
    is_in_ub = choices or mode != _SAME_BITS_IN_EVERY_REPEAT
    places = (
        [adjacent(core, op.name, choices, int(positions.max()) // 8 + 1, 1, False)]
        if is_in_ub
        else []
    )
    unit.issue(op, walk.repeats, sources.places + places, [target])
    takes_first, spoilt = _chosen_bits(*(read(core, places[0]) if places else held), positions)
    (first, second), causes = sources.read()
    if any(each is not None for each in causes):
        spoilt = worst(
            spoilt, np.where(takes_first, *(np.uint8(0) if e is None else e for e in causes))
        )
    bits = UNSIGNED[op.source.size]
    write(core, target, np.where(takes_first, first.view(bits), second.view(bits)), spoilt)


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
    """GatherMask. `pattern` is a pointer to bits, or a number. Returns how many it has kept."""
    unit.set_counting(False)  # as the vendor documents
    core = unit.core
    size = op.source.size
    block_stride, repeat_stride, pattern_stride = strides
    length = length or WIDTH // size
    walk = Walk(length, length * repeats, None, (operands.Strides(block_stride, repeat_stride),))
    repeat, lane = np.divmod(walk.positions, length)
    places = []
    if op.is_pointer[2]:
        positions = repeat * pattern_stride * BLOCK * 8 + lane
        places = [
            adjacent(core, op.name, pattern, int(positions.max(initial=-1)) // 8 + 1, 1, False)
        ]
        is_kept, spoilt = _chosen_bits(*read(core, places[0]), positions)
        if spoilt is not None and spoilt.any():
            undefined.fail(core, int(spoilt.max()), "is in the pattern of GatherMask")
    else:
        core.require_within("src1Pattern", pattern, 7, 1)
        period, first = ((2, 0), (2, 1), (4, 0), (4, 1), (4, 2), (4, 3), (1, 0))[pattern - 1]
        is_kept = lane % period == first
    origin = along(core, op.name, source, walk, size, 0)
    target = adjacent(core, op.name, to, int(is_kept.sum()), size, True)
    unit.issue(op, repeats * ceil_div(length * size, WIDTH), [origin, *places], [target])
    write(core, target, *read(core, origin.part(is_kept)))
    unit.await_results()
    return int(is_kept.sum())
