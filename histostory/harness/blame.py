"""Explains a result by the stores that made it.

`blame` runs a kernel again to find the line that stored a wrong element. `unwritten_fault` reports
an output that matches the reference although some of its elements were never stored.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from histostory.checks.provenance import Author, NonFinite, Stores, Watcher
from histostory.errors import KernelError, Position, plural
from histostory.harness import difference
from histostory.harness.arguments import arrays_in, bytes_of
from histostory.harness.difference import element_name, is_float
from histostory.harness.target import Trial
from histostory.ir.types import GARBAGE, Array
from histostory.runtime.hooks import hidden_rerun


def blame(
    fault: KernelError,
    trial: Trial,
    fresh: Callable[[], Mapping[str, Any]],
    name: str,
    wrong: Array,
    expected: Array | None,
) -> None:
    """Adds to the fault who stored the first wrong element, and what made a NaN or an infinity.

    `fresh` makes new arguments for each replay, and `wrong` is a mask over the array `name`.
    """
    arguments = fresh()
    array = arrays_in(arguments, trial.target.where)[name]
    first = int(wrong.argmax())
    was_undefined = (bytes_of(array)[first] == GARBAGE).all()
    stores = Stores(array, first)
    _replay(trial, arguments, stores)
    label = element_name(name, array.shape, first)
    author = stores.author
    if author is None:
        fault.notes.append(f"no thread wrote {label}")
        fault.remedy = "check the index, and that the launch and the loops cover every element"
    else:
        fault.where = author.where
        fault.element = label
        fault.notes.insert(0, f"  {_who_wrote(stores, author, label)}")
        if was_undefined and stores.builds_on_it:
            fault.remedy = f"`{name}` starts undefined: if the kernel adds to it, use np.zeros"
        elif expected is not None and _may_be_rounding(stores, array, expected, wrong):
            fault.remedy = (
                "float atomics add in any order, and rounding could explain this error: "
                "give the Operator a larger rtol or atol"
            )
    if is_float(array.dtype):
        non_finite = wrong.ravel() & stores.written & ~np.isfinite(array).ravel()
        if non_finite.any():
            element = int(non_finite.argmax())
            kind = "NaN" if np.isnan(array.flat[element]) else "infinity"
            fault.notes += _trace_non_finite(trial, fresh, name, element, kind)


def _who_wrote(stores: Stores, author: Author, label: str) -> str:
    verb = "added to" if stores.is_summed else "updated"
    if len(stores.updaters) > 1:
        noun = "thread" if "thread" in author.name else "block"
        return f"{plural(len(stores.updaters), noun)} {verb} {label} with atomics, such as this one"
    return f"{author.name} {verb if stores.updaters else 'stored'} {label} here"


def _may_be_rounding(stores: Stores, got: Array, expected: Array, wrong: Array) -> bool:
    """Returns whether the order of float atomics could explain every wrong element.

    A sum of n terms is off by at most n × epsilon × the sum of their magnitudes. Only the terms of
    the first wrong element are known, so those of the others are assumed to be similar.
    """
    if not stores.is_summed or not is_float(got.dtype):
        return False
    one = np.ones(1, got.dtype)
    next_after_one = (one.view(f"u{got.itemsize}") + 1).view(got.dtype)
    epsilon = float(next_after_one[0]) - 1
    actual = got[wrong].astype(np.float64)
    wanted = expected[wrong].astype(np.float64)
    bound = stores.updates * epsilon * np.maximum(stores.magnitude, np.abs(wanted))
    return bool((np.abs(actual - wanted) <= bound).all())


def _replay(trial: Trial, arguments: Mapping[str, Any], watcher: Watcher) -> None:
    """Runs the trial again in silence, since the first run has shown any output and any fault."""
    with hidden_rerun(), suppress(KernelError):
        trial.run((), arguments, [watcher])


def _trace_non_finite(
    trial: Trial, fresh: Callable[[], Mapping[str, Any]], name: str, element: int, kind: str
) -> list[str]:
    """Returns notes on the operation that first made the NaN or infinity in an element.

    One replay finds the thread that stored the element, and a second watches the arithmetic.
    """
    arguments = fresh()
    array = arrays_in(arguments, trial.target.where)[name]
    stores = Stores(array, element)
    _replay(trial, arguments, stores)
    assert stores.author
    watcher = NonFinite(stores.author.place)
    _replay(trial, fresh(), watcher)
    notes: list[str] = []
    for each in dict.fromkeys([kind, "infinity"]):
        if first := watcher.first_non_finite.get(each):
            notes.append(f"the first {each} is from {first.how} in {first.author.name}:")
            notes.append(f"  {first.author.where}")
        # A NaN that was computed from an infinity leads on to the origin of that infinity.
        if not first or "inf" not in first.how:
            break
    return notes or [f"no thread's arithmetic made the {kind}: it was loaded, or is a constant"]


def unwritten_fault(
    name: str, before: Array, stores: Stores, where: Position
) -> KernelError | None:
    """Returns a fault if elements of an output match only because of their initial values.

    An output that the kernel reads, such as a sum's starting zeros, is an input too, and is exempt.
    """
    if stores.is_read or stores.written.all():
        return None
    unwritten = ~stores.written.reshape(before.shape)
    pattern = difference.describe_mask_pattern(unwritten)
    place = f" ({pattern})" if pattern else ""
    elements = difference.describe_mask_size(name, unwritten)
    summary = f"no thread wrote {elements}{place}, which match only by luck"
    remedy = f"write them, or let the reference start from the `{name}` that it is given"
    return KernelError("result", summary, where, (), remedy)


def may_be_padding(before: Array, stores: Stores, expected: Mapping[str, Array | None]) -> bool:
    """Returns whether the kernel may have left elements of an output unwritten on purpose.

    That is plausible if the output starts filled with one value, like the zeros that follow the
    survivors of a stream compaction.
    """
    elements = bytes_of(before)
    outputs = sum(each is not None for each in expected.values())
    did_work = stores.written.any() or (stores.is_writable and outputs > 1)
    return bool(did_work and (elements == elements[0]).all() and (elements != GARBAGE).any())
