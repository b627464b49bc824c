"""Runs a kernel again, to find the line behind a wrong element."""

import io
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from histostory.checks.provenance import NonFinite, Stores, Watcher
from histostory.errors import KernelError
from histostory.harness.arguments import arrays_in, bytes_of
from histostory.harness.difference import element_name, is_float
from histostory.harness.target import Trial
from histostory.ir.types import GARBAGE, Array


def blame(
    fault: KernelError,
    trial: Trial,
    fresh: Callable[[], Mapping[str, Any]],
    name: str,
    wrong: Array,
) -> None:
    """Add to the fault who stored the first wrong element, and what made a NaN or an infinity."""
    array = arrays_in(arguments := fresh(), trial.target.where)[name]
    first = int(wrong.argmax())
    was_undefined = (bytes_of(array)[first] == GARBAGE).all()
    _replay(trial, arguments, stores := Stores(array, first))
    label, author = element_name(name, array.shape, first), stores.author
    if author is None:
        fault.notes.append(f"no thread wrote {label}")
        fault.remedy = "check that the launch and the loops cover every element"
    else:
        fault.where = author.where
        fault.notes.insert(0, f"  {author.name} stored {label} here")
        if was_undefined and stores.builds_on_it:
            fault.remedy = f"`{name}` starts undefined: if the kernel adds to it, use np.zeros"
        elif stores.is_summed and is_float(array.dtype):
            fault.remedy = (
                "float atomics add in any order: if the error is as small as rounding, "
                "give the Operator a larger rtol or atol"
            )
    if is_float(array.dtype):
        strange = wrong.ravel() & stores.written & ~np.isfinite(array).ravel()
        if strange.any():
            element = int(strange.argmax())
            kind = "NaN" if np.isnan(array.flat[element]) else "infinity"
            fault.notes += _origin(trial, fresh, name, element, kind)


def _replay(trial: Trial, arguments: Mapping[str, Any], watcher: Watcher) -> None:
    with redirect_stdout(io.StringIO()):  # the first run has printed it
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
