"""Threads or vector instructions: one modulo, in SIMT and in SIMD."""

from dataclasses import replace

from histostory.labs import hybrids, streams
from histostory.labs.experiment import Bench, Lesson, pipe_shares, table
from histostory.report.document import Line


def lesson(bench: Bench) -> Lesson:
    through_ub = hybrids.MODULO.lesson_rows(bench)
    (in_gm,) = streams.MODULO.lesson_rows(bench)
    rows = [replace(in_gm, name="SIMT, straight in GM"), *through_ub]
    return Lesson(
        rows,
        [
            Line("x mod y on 8192 × 8192 int32. All but the first copy tiles through UB."),
            table(rows, pipe_shares("MTE2", "Vec")),
            Line("MTE2 loads, and Vec runs both SIMT and SIMD. Their busy shares are predicted."),
        ],
        "Threads that read GM themselves spend their time waiting for it, so let copies bring the "
        "tiles. SIMD has no remainder and no branch: it divides in software, works out both "
        "outcomes and selects one, which here takes longer than threads do. But threads win only "
        "if a warp's lanes take adjacent elements; eight adjacent ones for each thread make the "
        "lanes meet in UB's banks.",
    )
