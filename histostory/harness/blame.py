"""Runs a kernel again, to find the line behind a wrong element."""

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
from histostory.runtime.hooks import unseen


def blame(
    fault: KernelError,
    trial: Trial,
    fresh: Callable[[], Mapping[str, Any]],
    name: str,
    wrong: Array,
    expected: Array | None,
) -> None:
    """Add to the fault who stored the first wrong element, and what made a NaN or an infinity."""
    array = arrays_in(arguments := fresh(), trial.target.where)[name]
    first = int(wrong.argmax())
    was_undefined = (bytes_of(array)[first] == GARBAGE).all()
    _replay(trial, arguments, stores := Stores(array, first))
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
        strange = wrong.ravel() & stores.written & ~np.isfinite(array).ravel()
        if strange.any():
            element = int(strange.argmax())
            kind = "NaN" if np.isnan(array.flat[element]) else "infinity"
            fault.notes += _origin(trial, fresh, name, element, kind)


def _who_wrote(stores: Stores, author: Author, label: str) -> str:
    verb = "added to" if stores.is_summed else "updated"
    if len(stores.updaters) > 1:
        noun = "thread" if "thread" in author.name else "block"
        return f"{plural(len(stores.updaters), noun)} {verb} {label} with atomics, such as this one"
    return f"{author.name} {verb if stores.updaters else 'stored'} {label} here"


def _may_be_rounding(stores: Stores, got: Array, expected: Array, wrong: Array) -> bool:
    """A sum of n terms is off by at most n roundings of the sum of their sizes.

    We know the terms of the first wrong element only, and take the others' to be like them.
    """
    if not stores.is_summed or not is_float(got.dtype):
        return False
    one = np.ones(1, got.dtype)
    epsilon = float((one.view(f"u{got.itemsize}") + 1).view(got.dtype)[0]) - 1
    a = got[wrong].astype(np.float64)
    b = expected[wrong].astype(np.float64)
    bound = stores.updates * epsilon * np.maximum(stores.magnitude, np.abs(b))
    return bool((np.abs(a - b) <= bound).all())


def _replay(trial: Trial, arguments: Mapping[str, Any], watcher: Watcher) -> None:
    """The first run has printed what it prints, and reported any fault of a later launch."""
    with unseen(), suppress(KernelError):
        trial.run((), arguments, [watcher])


def _origin(
    trial: Trial, fresh: Callable[[], Mapping[str, Any]], name: str, element: int, kind: str
) -> list[str]:
    array = arrays_in(arguments := fresh(), trial.target.where)[name]
    _replay(trial, arguments, stores := Stores(array, element))
    assert stores.author
    _replay(trial, fresh(), watcher := NonFinite(stores.author.place))
    notes: list[str] = []
    for each in dict.fromkeys([kind, "infinity"]):
        if birth := watcher.births.get(each):
            notes.append(f"the first {each} is from {birth.how} in {birth.author.name}:")
            notes.append(f"  {birth.author.where}")
        if not birth or "inf" not in birth.how:  # a NaN often comes of an infinity
            break
    return notes or [f"no thread's arithmetic made the {kind}: it was loaded, or is a constant"]


def left_alone(name: str, before: Array, stores: Stores, where: Position) -> KernelError | None:
    """The fault for elements of an output that are right only because they were given that way.

    An output that the kernel reads, such as a sum's starting zeros, is an input too, and is exempt.
    """
    if stores.is_read or stores.written.all():
        return None
    left = ~stores.written.reshape(before.shape)
    place = f" ({words})" if (words := difference.pattern(left)) else ""
    summary = f"no thread wrote {difference.share(name, left)}{place}, which match only by luck"
    remedy = f"write them, or let the reference start from the `{name}` that it is given"
    return KernelError("result", summary, where, (), remedy)


def may_be_meant(before: Array, stores: Stores, expected: Mapping[str, Array | None]) -> bool:
    """One value all over may be a background, like the zeros behind a compaction's survivors."""
    elements = bytes_of(before)
    outputs = sum(each is not None for each in expected.values())
    did_work = stores.written.any() or (stores.is_writable and outputs > 1)
    return bool(did_work and (elements == elements[0]).all() and (elements != GARBAGE).any())
