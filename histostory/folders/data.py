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
from histostory.folders.values import as_numpy, as_tensor, draw
from histostory.ir.types import Array
from histostory.runtime.userfile import definition_line

Arrays = list[list[Array]]  # like `Tensors`


class _OneNumber(np.ndarray[Any, Any]):
    """Goldens call int() on an input of shape (1,), which only older versions of NumPy allow."""

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())


class CaseData:
    """Each part is worked out when it is first needed, and is the same in every run."""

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
        """Returns copies of the inputs, one for each parameter, as a golden takes them."""
        given = [[e.view(_OneNumber) if e.size == 1 else e for e in group] for group in arrays]
        return deepcopy(by_parameter(self.definition.inputs, given))

    @cached_property
    def _keywords(self) -> dict[str, Any]:
        """The keyword arguments that the vendor's test kit gives a golden."""
        found: dict[str, Any] = {"testcase_name": self.name, "short_soc_version": "Ascend950"}
        definition = self.definition
        sides = (
            ("input", definition.inputs, self.inputs),
            ("output", definition.outputs, self.outputs),
        )
        for side, parameters, tensors in sides:
            columns: dict[str, list[list[Any]]] = {
                "dtypes": [[each.element.name for each in group] for group in tensors],
                "formats": [[each.format for each in group] for group in tensors],
                "ori_shapes": [[each.original_shape for each in group] for group in tensors],
                "ori_formats": [[each.original_format for each in group] for group in tensors],
            }
            for name, column in columns.items():
                found[f"{side}_{name}"] = tuple(by_parameter(parameters, column))
        return found | self.case.attributes

    @cached_property
    def values(self) -> Arrays:
        """The inputs: drawn at random or given by the case, and then adjusted by input.py."""
        self._golden.require(self.case.operator)
        seed = zlib.crc32(self.name.encode())
        values = self._draw(np.random.default_rng(seed))
        # An input function draws from the shared generators.
        np.random.seed(seed)
        seed_python(seed)
        for number, (new, specs) in enumerate(zip(self._adjust(values), self.inputs)):
            is_list = self.definition.inputs[number].option is Option.DYNAMIC and is_sequence(new)
            arrays = new if is_list else [new]
            if new is None or len(arrays) != len(specs):
                continue
            numbers = (self._numbers(each, "the input function") for each in arrays)
            values[number] = [as_tensor(*pair) for pair in zip(numbers, specs)]
            # A scalar stays one, since its golden may need it so.
            if getattr(new, "shape", None) == () and specs[0].size == 1:
                values[number] = [values[number][0].reshape(())]
        return values

    def _draw(self, random: np.random.Generator) -> Arrays:
        values = []
        attributes = self.case.attributes
        for parameter, specs in zip(self.definition.inputs, self.inputs):
            given = attributes.get(parameter.name)
            try:
                if given is None or len(specs) > 1:
                    values.append([draw(each, random) for each in specs])
                else:
                    values.append([as_tensor(given, each) for each in specs])
            except (TypeError, ValueError, OverflowError) as error:
                reason = f"`{parameter.name}` cannot be given its values: {error}"
                raise self.case.refuse(reason) from None
        return values

    def _adjust(self, values: Arrays) -> list[Any]:
        """Returns what the input function makes of the inputs, one entry for each parameter."""
        arguments = self._for_python(values)
        returned = self._golden.adjust_inputs(self.case.operator, arguments, self._keywords)
        # If it returns nothing, it may have changed its arguments in place.
        adjusted = as_list(arguments if returned is None else returned)
        counts = [len(specs) or 1 for specs in self.inputs]
        if len(counts) < len(adjusted) == sum(counts):  # a list's tensors come one by one
            flat = iter(adjusted)
            return by_parameter(self.definition.inputs, [list(islice(flat, n)) for n in counts])
        return adjusted

    @cached_property
    def expected(self) -> list[Array | None]:
        """The golden's values for each output tensor, flat, or None where it gives none."""
        arguments = self._for_python(self.values)
        returned = as_list(self._golden.call(self.case.operator, arguments, self._keywords))
        counts = [len(each) for each in self.outputs]
        total = sum(counts)
        if not total:
            raise self.case.refuse("`output_shapes` has no tensor, so nothing would be checked")
        if len(returned) == len(counts):  # then it has an entry for an absent output too
            returned = [entry for entry, count in zip(returned, counts) if count]
        arrays: list[Any] = []
        for entry in returned:
            arrays += entry if _is_list_of_arrays(entry) else [entry]
        arrays = (arrays + [None] * total)[:total]
        if all(each is None for each in arrays):
            raise self.case.refuse(f"the golden returns 0 of its {total} output tensors")
        return [e if e is None else self._numbers(e, "the golden").ravel() for e in arrays]

    def warnings(self) -> Iterator[KernelWarning]:
        """Yields the ways in which the case, the definition and the golden do not fit together."""
        where = self.case.where._replace(text=self.name)
        for message in (*self._misspelt_attributes(), *self._undefined_types()):
            yield KernelWarning("launch", message, where)
        where = definition_line(self._golden.require(self.case.operator))
        given = self.case.attributes
        for name in (each.name for each in self.definition.attributes):
            if name in given and not self._golden.takes(self.case.operator, name):
                message = f"the golden has no parameter `{name}`, so only the tiling gets it"
                yield KernelWarning("result", message, where)

    def _undefined_types(self) -> Iterator[str]:
        parameters = [*self.definition.inputs, *self.definition.outputs]
        for parameter, specs in zip(parameters, [*self.inputs, *self.outputs]):
            if specs and parameter.types and specs[0].element.constant not in parameter.types:
                kind = specs[0].element.name
                yield f"the definition does not allow {kind} for `{parameter.name}`"

    def _misspelt_attributes(self) -> Iterator[str]:
        """Finds each key that the definition lacks, and that is close to one that the row lacks.

        Other unknown keys are common, since a row may have some for its golden alone.
        """
        given = self.case.attributes
        known = [each.name for each in self.definition.attributes]
        known += [each.name for each in self.definition.inputs]
        unused = [name for name in known if name not in given]
        for name in given:
            hint = suggestion(name, unused, cutoff=0.75)
            if hint and name not in known:
                yield f"the tiling does not get `{name}`, which the definition lacks{hint}"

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
            for array in (each for group in self.values for each in group):
                digest.update(f"{array.dtype}{array.shape}".encode())
                digest.update(array.reshape(-1).view(np.uint8).data)
        except KernelError:
            pass  # a type that we lack
        return digest.hexdigest()[:12]


def by_parameter(parameters: Sequence[Parameter], values: Sequence[list[Any]]) -> list[Any]:
    """Gives each parameter a list if it is a tensor list, and else its one value or None."""
    return [
        group if parameter.option is Option.DYNAMIC and group else next(iter(group), None)
        for parameter, group in zip(parameters, values)
    ]


def as_list(value: Any) -> list[Any]:
    return list(value) if is_sequence(value) else [value]


def _is_list_of_arrays(value: Any) -> bool:
    return is_sequence(value) and all(hasattr(each, "shape") for each in value)
