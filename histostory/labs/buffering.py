"""Tiles through UB: their size, a second set of buffers, and the way around L2."""

from histostory.labs.copies import ADD
from histostory.labs.experiment import Bench, Lesson, pipe_shares, table
from histostory.report.document import Line


def lesson(bench: Bench) -> Lesson:
    rows = ADD.lesson_rows(bench)
    return Lesson(
        rows,
        [
            Line("z = x + y on 8192 × 8192 halves, in tiles of 4096 and then of 21760."),
            table(rows, pipe_shares("MTE2", "Vec", "MTE3")),
            Line("MTE2 loads, Vec adds and MTE3 stores. Their busy shares are predicted."),
        ],
        "With one set of buffers, the next load waits until the add has read the last one. A "
        "second set lets the pipes overlap, but that saves only the time for which the busiest "
        "pipe stood idle. Here that is MTE2, which waits for GM nearly all the time, so the chip "
        "gains under 2 %. Use every core and large tiles first, and send what is read only once "
        "around L2.",
    )
