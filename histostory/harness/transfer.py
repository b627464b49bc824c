"""An operator's data as files for a real chip, and the check of what the chip wrote."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from histostory.errors import InputError, KernelError
from histostory.files import os_errors, read_text, size_of, write_all
from histostory.harness.arguments import bytes_of, flattened
from histostory.harness.sized import Sized
from histostory.harness.target import Target
from histostory.ir.types import INT32, Array
from histostory.runtime.kernels import Launchable

DESCRIPTION = "operator.json"


def write_golden(target: Target, problem: Sized, folder: Path) -> None:
    """Raw, little-endian and in C order. An output also has an input file: how it starts."""
    files: dict[Path, bytes | memoryview] = {}
    described: dict[str, Any] = {}
    first_names: dict[int, str] = {}
    declared = target.kernel.source.declared if isinstance(target.kernel, Launchable) else {}
    for name, value in flattened(problem.given).items():
        if (array := problem.before.get(name)) is None:
            described[name] = _scalar(value, declared.get(name))
            continue
        kind = array.dtype.descr if array.dtype.names else array.dtype.name
        described[name] = {"type": kind, "shape": array.shape, "input": f"input/{name}.bin"}
        if (twin := first_names.setdefault(id(value), name)) != name:
            described[name]["same_as"] = twin
        files[folder / described[name]["input"]] = bytes_of(array).reshape(-1).data
        if (golden := problem.expected.get(name)) is not None:
            described[name]["golden"] = f"output/golden_{name}.bin"
            files[folder / described[name]["golden"]] = bytes_of(golden).reshape(-1).data
    launch = {"grid": target.grid_for(problem), "block": target.block}
    whole = {"name": target.name, "data": problem.name, "data_id": problem.id, **launch}
    text = json.dumps({**whole, "arguments": described}, indent=2)
    write_all({**files, folder / DESCRIPTION: f"{text}\n".encode()})


def _scalar(value: Any, declared: str | None) -> dict[str, Any]:
    kind = str(value.dtype) if isinstance(value, np.generic) else type(value).__name__
    if type(value) in (int, float):  # as a Python kernel takes them
        kind = "float32" if kind == "float" else "int32" if INT32.holds(value) else "int64"
    kind = declared or kind
    value = value.item() if isinstance(value, np.generic) else value
    is_plain = value is None or (isinstance(value, int | float) and np.isfinite(float(value)))
    return {"type": kind, "value": value if is_plain else str(getattr(value, "__name__", value))}


def check_actual(problem: Sized, folder: Path) -> KernelError | None:
    """Every output must be there. An input that is there must be unchanged."""
    with os_errors(folder, "read"):
        if not folder.is_dir():
            raise InputError(
                f"{folder} is no folder; for an operator --actual takes one of NAME.bin"
            )
    _require_same_data(problem, folder)
    arrays = {}
    for name, like in problem.before.items():
        path = folder / f"{name}.bin"
        if problem.expected.get(name) is not None or (
            name not in problem.expected and path.exists()
        ):
            arrays[name] = _read(path, name, like)
    for _, fault, _ in problem.faults(arrays):
        fault.where = None  # the chip ran it, and we cannot tell which line was at fault
        return fault
    return None


def _require_same_data(problem: Sized, folder: Path) -> None:
    for path in (place / DESCRIPTION for place in (folder, folder.absolute().parent)):
        if path.is_file() and problem.id not in read_text(path):
            raise InputError(
                f"{path} describes other data than this operator's: run gen-data again"
            )


def _read(path: Path, name: str, like: Array) -> Array:
    if (size := size_of(path)) != like.nbytes:
        needed = f"`{name}` is {like.dtype} of the shape {like.shape}, {like.nbytes:,} B"
        raise InputError(
            f"{path} has {size:,} B, and {needed}: is it cut short, or of another type?"
        )
    with os_errors(path, "read"):
        return np.fromfile(path, np.uint8).view(like.dtype).reshape(like.shape)
