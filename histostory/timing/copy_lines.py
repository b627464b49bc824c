"""The copies of a block-level launch, by source line."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from histostory.core.pipes import Operation, Transfer
from histostory.errors import Position
from histostory.timing.blocks import PIPE_TITLES, BlockRecord
from histostory.timing.profile import PipeSpan


class CopyLine(NamedTuple):
    """The copies that a line gives to one pipe, over all blocks."""

    where: Position
    pipe: str  # named as in `Profile.bound`
    copies: int
    total_bytes: int
    sizes: tuple[int, int]  # the fewest and the most bytes in one copy
    rows: tuple[int, int]  # the fewest and the most rows in one copy
    gb_per_s: float | None  # of block 0 while its pipe works on them; None if it makes none


def copy_lines(record: BlockRecord, spans: Sequence[PipeSpan]) -> list[CopyLine]:
    """Returns the lines that copy, in source order. `spans` are block 0's operations."""
    by_line: dict[tuple[Position, str], Counter[Transfer]] = defaultdict(Counter)
    in_block_0 = Counter[tuple[Position, str]]()  # bytes
    for group in record.groups:
        for step in record.traces[group[0]].steps:
            if isinstance(step, Operation) and isinstance(step.cost, Transfer):
                line = step.where, PIPE_TITLES[step.pipe].lower()
                by_line[line][step.cost] += len(group)
                if group[0] == 0:
                    in_block_0[line] += step.cost.size
    times = _times_us(spans)
    lines = []
    for (where, pipe), copies in sorted(by_line.items()):
        sizes = [each.size for each in copies]
        rows = [each.rows for each in copies]
        time = times.get((where.file, where.line, pipe))
        lines.append(
            CopyLine(
                where,
                pipe,
                copies.total(),
                sum(each.size * count for each, count in copies.items()),
                (min(sizes), max(sizes)),
                (min(rows), max(rows)),
                in_block_0[where, pipe] / time / 1000 if time else None,
            )
        )
    return lines


def _times_us(spans: Sequence[PipeSpan]) -> dict[tuple[str, int, str], float]:
    """Returns the busy time by file, line and pipe. An overlap counts for the earlier copy."""
    times: dict[tuple[str, int, str], float] = defaultdict(float)
    counted_to: dict[str, float] = defaultdict(float)
    for span in sorted(spans, key=lambda each: each.start_us):
        start = max(span.start_us, counted_to[span.pipe])
        counted_to[span.pipe] = max(span.end_us, start)
        times[span.file, span.line, span.pipe] += counted_to[span.pipe] - start
    return times
