"""Writes an operator's data as files for a real chip, and checks the files that the chip wrote."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from histostory.errors import InputError, KernelError
from histostory.files import os_errors, read_text, size_of, write_all
from histostory.harness.arguments import bytes_of, flatten
from histostory.harness.sized import SizedProblem
from histostory.harness.target import Target
from histostory.ir.types import INT32, Array
from histostory.runtime.kernels import Launchable

DESCRIPTION = "operator.json"


def write_golden(target: Target, problem: SizedProblem, folder: Path) -> None:
    """Writes the arrays raw, little-endian and in C order, and describes them in DESCRIPTION.

    An output also gets an input file, which holds its initial contents.
    """
    files: dict[Path, bytes | memoryview] = {}
    described: dict[str, Any] = {}
    first_names: dict[int, str] = {}
    declared = (
        target.kernel.source.declared_number_types if isinstance(target.kernel, Launchable) else {}
    )
    for name, value in flatten(problem.given).items():
        array = problem.before.get(name)
        if array is None:
            described[name] = _describe_scalar(value, declared.get(name))
            continue
        kind = array.dtype.descr if array.dtype.names else array.dtype.name
        described[name] = {"type": kind, "shape": array.shape, "input": f"input/{name}.bin"}
        first_name = first_names.setdefault(id(value), name)
        if first_name != name:
            described[name]["same_as"] = first_name
        files[folder / described[name]["input"]] = bytes_of(array).reshape(-1).data
        golden = problem.expected.get(name)
        if golden is not None:
            described[name]["golden"] = f"output/golden_{name}.bin"
            files[folder / described[name]["golden"]] = bytes_of(golden).reshape(-1).data
    launch = {"grid": target.grid_for(problem), "block": target.block}
    whole = {"name": target.name, "data": problem.name, "data_id": problem.id, **launch}
    text = json.dumps({**whole, "arguments": described}, indent=2)
    write_all({**files, folder / DESCRIPTION: f"{text}\n".encode()})


def _type_name(value: Any) -> str:
    """Returns the type that a Python kernel gives to a scalar argument."""
    if type(value) is float:
        return "float32"
    if type(value) is int:
        return "int32" if INT32.holds(value) else "int64"
    return str(value.dtype) if isinstance(value, np.generic) else type(value).__name__


def _describe_scalar(value: Any, declared: str | None) -> dict[str, Any]:
    kind = declared or _type_name(value)
    value = value.item() if isinstance(value, np.generic) else value
    is_plain = value is None or (isinstance(value, int | float) and np.isfinite(float(value)))
    return {"type": kind, "value": value if is_plain else str(getattr(value, "__name__", value))}


def check_actual(problem: SizedProblem, folder: Path) -> KernelError | None:
    """Checks a folder of NAME.bin files. Each output must be there, and an input may be."""
    with os_errors(folder, "read"):
        if not folder.is_dir():
            raise InputError(
                f"{folder} is no folder; for an operator --actual takes one of NAME.bin"
            )
    _require_same_data(problem, folder)
    arrays = {}
    for name, like in problem.before.items():
        path = folder / f"{name}.bin"
        is_output = problem.expected.get(name) is not None
        is_input = name not in problem.expected  # a scratch array is neither
        if is_output or (is_input and path.exists()):
            arrays[name] = _read_array(path, name, like)
    faults = problem.faults(arrays)
    if not faults:
        return None
    _, fault, _ = faults[0]
    fault.where = None  # the chip ran it, and we cannot tell which line was at fault
    return fault


def _require_same_data(problem: SizedProblem, folder: Path) -> None:
    for path in (place / DESCRIPTION for place in (folder, folder.absolute().parent)):
        if path.is_file() and problem.id not in read_text(path):
            raise InputError(
                f"{path} describes other data than this operator's: run gen-data again"
            )


def _read_array(path: Path, name: str, like: Array) -> Array:
    size = size_of(path)
    if size != like.nbytes:
        needed = f"`{name}` is {like.dtype} of the shape {like.shape}, {like.nbytes:,} B"
        raise InputError(
            f"{path} has {size:,} B, and {needed}: is it cut short, or of another type?"
        )
    with os_errors(path, "read"):
        return np.fromfile(path, np.uint8).view(like.dtype).reshape(like.shape)
