"""A case's data: the values of its inputs, and what the golden makes of them."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import islice
from random import seed as seed_python
from typing import Any

import numpy as np

from histostory.errors import KernelError, KernelWarning, suggestion
from histostory.folders.cases import Case, Tensors, is_sequence
from histostory.folders.definition import Definition, Option, Parameter
from histostory.folders.golden import Golden
from histostory.folders.values import as_numpy, as_tensor, drawn
from histostory.ir.types import Array

Arrays = list[list[Array]]  # like `Tensors`


class _OneNumber(np.ndarray[Any, Any]):
    """Goldens call int() on an input of shape (1,), which only older versions of NumPy allow."""

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())


class CaseData:
    def __init__(self, case: Case, definition: Definition, golden: Golden) -> None:
        self.case = case
        self.definition = definition
        self._golden = golden
        self.name = case.name

    @cached_property
    def inputs(self) -> Tensors:
        return self.case.tensors("input", self.definition.inputs)

    @cached_property
    def outputs(self) -> Tensors:
        return self.case.tensors("output", self.definition.outputs)

    def _for_python(self, arrays: Arrays) -> list[Any]:
        """Copies, as a golden takes them."""
        given = [[e.view(_OneNumber) if e.size == 1 else e for e in own] for own in arrays]
        return deepcopy(by_parameter(self.definition.inputs, given))

    @cached_property
    def _keywords(self) -> dict[str, Any]:
        found: dict[str, Any] = {"testcase_name": self.name, "short_soc_version": "Ascend950"}
        definition = self.definition
        sides = (
            ("input", definition.inputs, self.inputs),
            ("output", definition.outputs, self.outputs),
        )
        for side, parameters, tensors in sides:
            columns: dict[str, list[list[Any]]] = {
                "dtypes": [[each.element.name for each in own] for own in tensors],
                "formats": [[each.format for each in own] for own in tensors],
                "ori_shapes": [[each.original_shape for each in own] for own in tensors],
                "ori_formats": [[each.original_format for each in own] for own in tensors],
            }
            for name, column in columns.items():
                found[f"{side}_{name}"] = tuple(by_parameter(parameters, column))
        return found | self.case.attributes

    @cached_property
    def values(self) -> Arrays:
        case = self.case
        parameters = self.definition.inputs
        self._golden.require(case.operator)
        seed = zlib.crc32(self.name.encode())
        random = np.random.default_rng(seed)
        values = []
        try:
            for parameter, own in zip(parameters, self.inputs):
                given = case.attributes.get(parameter.name)
                is_random = given is None or len(own) > 1
                values.append([drawn(e, random) if is_random else as_tensor(given, e) for e in own])
        except (TypeError, ValueError, OverflowError) as error:
            raise case.refuse(f"`{parameter.name}` cannot be given its values: {error}") from None
        arguments = self._for_python(values)
        for reseed in np.random.seed, seed_python:  # input functions draw from shared generators
            reseed(seed)
        adjusted = self._golden.adjusted(case.operator, arguments, self._keywords)
        if adjusted is None:  # it may have changed them in place
            adjusted = arguments
        adjusted = listed(adjusted)
        counts = [len(own) or 1 for own in self.inputs]
        if len(counts) < len(adjusted) == sum(counts):  # a list's tensors come one by one
            flat = iter(adjusted)
            adjusted = by_parameter(parameters, [list(islice(flat, n)) for n in counts])
        for number, (new, own) in enumerate(zip(adjusted, self.inputs)):
            is_list = parameters[number].option is Option.DYNAMIC and is_sequence(new)
            if new is not None and len(arrays := new if is_list else [new]) == len(own):
                numbers = (self._numbers(each, "the input function") for each in arrays)
                values[number] = [as_tensor(*pair) for pair in zip(numbers, own)]
                if getattr(new, "shape", None) == () and own[0].size == 1:  # as its golden needs it
                    values[number] = [values[number][0].reshape(())]
        return values

    @cached_property
    def expected(self) -> list[Array | None]:
        """For each output tensor, flat. None for one that is not to be checked."""
        arguments = self._for_python(self.values)
        golden = self._golden
        returned = listed(golden.expected(self.case.operator, arguments, self._keywords))
        found = [e for own in returned for e in (own if _has_arrays(own) else [own])]
        counts: list[int] = [len(each) for each in self.outputs]
        total = sum(counts)
        if len(returned) == len(counts):  # with an entry for an absent output too
            present = (own for own, count in zip(returned, counts) if count)
            found = [each for own in present for each in (own if _has_arrays(own) else [own])]
        found += [None] * (total - len(found))
        if total and all(each is None for each in found[:total]):
            raise self.case.refuse(f"the golden returns 0 of its {total} output tensors")
        if not total:
            raise self.case.refuse("`output_shapes` has no tensor, so nothing would be checked")
        return [e if e is None else self._numbers(e, "the golden").ravel() for e in found[:total]]

    def misspelt_attributes(self) -> Iterator[KernelWarning]:
        """Warns of each key that the definition lacks, and that is close to one that the row lacks.

        Other unknown keys are common, since a row may have some for its golden alone.
        """
        given = self.case.attributes
        known = [each.name for each in self.definition.attributes]
        known += [each.name for each in self.definition.inputs]
        unused = [name for name in known if name not in given]
        for name in given:
            hint = suggestion(name, unused, cutoff=0.75)
            if hint and name not in known:
                message = f"the tiling does not get `{name}`, which the definition lacks{hint}"
                yield KernelWarning("launch", message, self.case.where._replace(text=self.name))

    def _numbers(self, value: Any, source: str) -> Array:
        try:
            array = as_numpy(value)
            if array.dtype.kind in "OSU":
                array.astype(np.float64)  # only to see that it can be done
            return array
        except (TypeError, ValueError) as error:
            raise self.case.refuse(f"{source} returns no array of numbers: {error}") from None

    @cached_property
    def id(self) -> str:
        digest = hashlib.sha256(repr(sorted(self.case.attributes.items())).encode())
        try:
            for array in (each for own in self.values for each in own):
                digest.update(f"{array.dtype}{array.shape}".encode())
                digest.update(array.reshape(-1).view(np.uint8).data)
        except KernelError:
            pass  # a type that we lack
        return digest.hexdigest()[:12]


def by_parameter(parameters: Sequence[Parameter], values: Sequence[list[Any]]) -> list[Any]:
    """A list for a list of tensors, and else the one value or None."""
    return [
        own if parameter.option is Option.DYNAMIC and own else next(iter(own), None)
        for parameter, own in zip(parameters, values)
    ]


def listed(value: Any) -> list[Any]:
    return list(value) if is_sequence(value) else [value]


def _has_arrays(value: Any) -> bool:
    return is_sequence(value) and all(hasattr(each, "shape") for each in value)
