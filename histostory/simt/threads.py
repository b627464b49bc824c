"""Starts the threads that block-level code asks for. That code is thread 0 of each block."""

from typing import Any

import numpy as np

from histostory.ir import nodes
from histostory.ir.nodes import Special, Value
from histostory.simt.affine import lifted, plain
from histostory.simt.events import Strand
from histostory.simt.lanes import Mask
from histostory.simt.layout import Layout
from histostory.simt.operations import Operation


def thread_starter(region: nodes.Threads, layout: Layout) -> Operation:
    own = nodes.definitions(region.body)
    used = {arg for instr in nodes.walk(region.body) for arg in instr.args if arg not in own}
    inherited = [each for each in used if type(each) is Value]
    indices = [
        each
        for each in used
        if isinstance(each, Special) and each.name[:-2] in ("threadIdx", "blockDim")
    ]

    def start(strand: Strand) -> None:
        group, lanes = strand.group, strand.group.geometry.lanes

        def shared(value: Any) -> Any:
            value = plain(value)
            return value[::lanes].repeat(lanes) if value.ndim else value

        def put(value: Value, held: Any) -> None:
            strand.values[layout.slots[value]] = (
                lifted(held, value.type) if value in layout.affine else held
            )

        starting = shared(strand.mask.bits)
        x, y, z = (np.maximum(shared(strand.value(size)), 1) for size in region.args)
        for value in inherited:
            put(value, shared(strand.value(value)))
        thread = group.thread.astype(np.uint32)
        given = {
            "threadIdx": (thread % x, thread // x % y, thread // (x * y) % z),
            "blockDim": (x, y, z),
        }
        for special in indices:
            put(special, given[special.name[:-2]]["xyz".index(special.name[-1])])
        strand.mask = Mask(group, starting & (thread < x * y * z))
        slots = np.flatnonzero(strand.mask.threads_per_slot)
        group.residents.threads[slots] = strand.mask.threads_per_slot[slots]

    return start
