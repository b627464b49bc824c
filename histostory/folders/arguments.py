"""The arguments of a case's launch, laid out as the framework does it."""

from typing import Any

import numpy as np

from histostory.folders.data import Arrays, CaseData, as_list, by_parameter
from histostory.folders.definition import Option
from histostory.folders.tiling import Tiling
from histostory.folders.types import for_the_device
from histostory.folders.values import stored_shape
from histostory.ir.types import GARBAGE, Array
from histostory.simt.memory import Padded

_SHAPE_WORDS = 9  # for an output whose shape the kernel works out: its rank, and 8 dimensions
_TILING_BYTES = 1 << 16  # the kernel may read a larger struct than the host has filled


def arguments_of(data: CaseData, tiling: Tiling) -> tuple[list[Any], list[Array]]:
    """Makes fresh arguments for the kernel. Returns them, and the output tensors among them."""
    definition = data.definition
    inputs: Arrays = [[Padded.copy_of(np.atleast_1d(e)) for e in group] for group in data.values]
    outputs: Arrays = []
    for number, (parameter, group) in enumerate(zip(definition.outputs, data.outputs)):
        is_cleared = tiling.needs_atomic and parameter.initial is not None
        first = parameter.initial if is_cleared else 1
        shared = _shared_input(data, number)
        if shared is not None and inputs[shared]:
            outputs.append(inputs[shared])
        else:
            fresh = (np.full(stored_shape(each), first, each.element.dtype) for each in group)
            outputs.append(list(map(Padded.copy_of, fresh)))
    given = [[for_the_device(each) for each in group] for group in [*inputs, *outputs]]
    arguments = by_parameter([*definition.inputs, *definition.outputs], given)
    if computed := sum(each.shape_is_computed for each in definition.outputs):
        arguments.append(Padded.copy_of(np.zeros(_SHAPE_WORDS * computed, np.uint64)))
    arguments.append(Padded.copy_of(np.full(tiling.workspace, GARBAGE, np.uint8)))
    arguments.append(np.frombuffer(tiling.data.ljust(_TILING_BYTES, b"\0"), np.uint8).copy())
    present = (arrays for arrays, tensors in zip(outputs, data.outputs) if tensors)
    return arguments, [np.asarray(each) for group in present for each in group]


def _shared_input(data: CaseData, output: int) -> int | None:
    """Returns the number of the input whose memory an output shares, if there is one."""
    definition = data.definition
    names = [each.name for each in definition.inputs]
    name = definition.outputs[output].name
    if name in names:
        return names.index(name)
    numbers = as_list(data.case.cell("output_inplace_indexes") or ())
    if any(each.option is Option.DYNAMIC for each in definition.outputs):
        numbers = numbers[:1] if len(data.outputs) == 1 else []
    number = numbers[output] if output < len(numbers) else None
    return number if isinstance(number, int) and 0 <= number < len(names) else None
