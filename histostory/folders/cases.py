"""The test cases in an operator's CSV files."""

import ast
import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from histostory.errors import InputError, KernelError, Position, suggestion
from histostory.files import read_text
from histostory.folders.definition import Option, Parameter
from histostory.folders.types import ELEMENTS, DataType

_NEEDED = "testcase_name", "input_shapes", "input_dtypes", "output_shapes", "output_dtypes"
_OPTIONAL = """op_name attributes input_data_ranges precision_tolerances absolute_precision
output_inplace_indexes is_enabled soc_series input_formats output_formats input_ori_shapes
output_ori_shapes input_ori_formats output_ori_formats""".split()
_SEPARATOR = re.compile(r'testcase_name[" ]*([,;\t])|([,;\t])[" ]*testcase_name', re.IGNORECASE)
_MOST_DIMENSIONS = 25
_NAMES = {"inf": math.inf, "nan": math.nan, "true": True, "false": False, "none": None}


class TensorSpec(NamedTuple):
    shape: tuple[int, ...]
    element: DataType
    format: str
    original_shape: tuple[int, ...]
    original_format: str
    range: Any  # of an input's random values

    @property
    def size(self) -> int:
        return math.prod(self.shape)


# The tensors of each parameter: none if it is absent, and any number for a tensor list.
Tensors: TypeAlias = list[list[TensorSpec]]


class _BareNames(ast.NodeTransformer):
    """`inf`, `nan` and `float("inf")` are numbers, and any other bare name is a string."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(_NAMES.get(node.id.lower(), node.id))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if getattr(node.func, "id", "") == "float" and len(node.args) == 1:
            return ast.Constant(float(ast.literal_eval(self.visit(node.args[0]))))
        return node


def is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list)


def _is_list_of_shapes(value: Any) -> bool:
    return is_sequence(value) and any(map(is_sequence, value))


class Case:
    """One row. A cell is read only when it is needed, so a bad one fails this case alone."""

    def __init__(self, cells: dict[str, str], where: Position) -> None:
        self._cells = cells
        self.where = where
        self.name = cells["testcase_name"]
        self.operator = cells.get("op_name", "")

    def refuse(self, reason: str) -> InputError:
        return InputError(f"the case {self.name}: {reason}\n  {self.where.place}")

    def cell(self, column: str) -> Any:
        """Parses a cell as a Python literal, without running it. An empty one gives None."""
        text = self._cells.get(column, "")
        if not text:
            return None
        try:
            return ast.literal_eval(_BareNames().visit(ast.parse(text, mode="eval")))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise self.refuse(f"`{column}` is no Python literal: {text[:80]}") from None

    @property
    def is_enabled(self) -> bool:
        chips = self._cells.get("soc_series", "")
        is_for_ours = "950" in chips or "910_95" in chips or "scend" not in chips.lower()
        return is_for_ours and self._cells.get("is_enabled", "").lower() not in ("0", "false", "no")

    @property
    def attributes(self) -> dict[str, Any]:
        given = self.cell("attributes") or {}
        if not isinstance(given, dict):
            raise self.refuse("`attributes` is no dict")
        return {str(name): value for name, value in given.items()}

    def tensors(self, side: str, parameters: Sequence[Parameter]) -> Tensors:
        """Returns the tensors of one `side`, which is "input" or "output"."""
        shapes = self._shapes(f"{side}_shapes", parameters)
        originals = self._shapes(f"{side}_ori_shapes", parameters)
        counts = list(map(len, shapes))
        types = self._spread(self._types(side, parameters), counts)
        formats = self._spread(self.cell(f"{side}_formats"), counts)
        original_formats = self._spread(self.cell(f"{side}_ori_formats"), counts)
        ranges = self.cell("input_data_ranges") if side == "input" else None
        is_lone = is_sequence(ranges) and ranges and not any(map(is_sequence, ranges))
        ranges = self._spread([ranges] if is_lone else ranges, counts, are_pairs=True)
        found: Tensors = []
        for group, original_group, parameter in zip(shapes, originals, parameters):
            if len(original_group) != len(group):
                original_group = group
            specs = []
            for shape, original_shape in zip(group, original_group):
                element = self._element(next(types), parameter)
                format = str(next(formats) or "ND")
                original_format = str(next(original_formats) or format)
                if not (format + original_format).isprintable():
                    raise self.refuse(f"a format of `{parameter.name}` is no name")
                original = original_shape, original_format
                specs.append(TensorSpec(shape, element, format, *original, next(ranges)))
            found.append(specs)
        return found

    def _shapes(self, column: str, parameters: Sequence[Parameter]) -> list[list[tuple[int, ...]]]:
        given = self.cell(column) or []
        if not is_sequence(given):
            raise self.refuse(f"`{column}` is no sequence of shapes")
        if given and all(isinstance(each, int) for each in given):  # `((2, 3))` lacks a comma
            given = [given]
        lists = [n for n, each in enumerate(parameters) if each.option is Option.DYNAMIC]
        extra = len(given) - len(parameters)
        if extra > 0 and len(lists) == 1:  # the list's shapes stand among the others, unbracketed
            start = lists[0]
            end = lists[0] + extra + 1
            given = [*given[:start], given[start:end], *given[end:]]
        if any(each is not None for each in given[len(parameters) :]) and "ori" not in column:
            names = ", ".join(each.name for each in parameters)
            raise self.refuse(f"`{column}` has {len(given)} shapes, for the parameters {names}")
        found = []
        for each in [*given, *[None] * len(parameters)][: len(parameters)]:
            group: Any = each if _is_list_of_shapes(each) else [each]
            found.append([self._shape(column, shape) for shape in group if shape is not None])
        return found

    def _shape(self, column: str, given: Any) -> tuple[int, ...]:
        shape = tuple(given) if is_sequence(given) else (given,)
        if len(shape) > _MOST_DIMENSIONS or not all(
            type(n) is int and 0 <= n < 1 << 60 for n in shape
        ):
            raise self.refuse(f"`{column}` has {given!r}, which is no shape")
        return shape

    def _types(self, side: str, parameters: Sequence[Parameter]) -> Any:
        """Returns the row's types, with None for an input that it gives only as an attribute."""
        types = self.cell(f"{side}_dtypes")
        constants = self.attributes
        others = [each for each in parameters if each.name not in constants]
        if not is_sequence(types) or not 1 < len(types) == len(others):
            return types
        listed = iter(types)
        return [next(listed) if each in others else None for each in parameters]

    @staticmethod
    def _spread(given: Any, counts: list[int], are_pairs: bool = False) -> Iterator[Any]:
        """Yields an entry for each tensor. `counts` has the number of tensors of each parameter.

        A cell may hold one entry for all, one for each parameter, or one for each tensor.
        """
        entries = list(given) if is_sequence(given) else [given]
        is_nested = _is_list_of_shapes if are_pairs else is_sequence
        if len(entries) == 1:
            entries *= len(counts)
        elif len(counts) != len(entries) == sum(counts) and not any(map(is_nested, entries)):
            yield from entries
            return
        for count, entry in zip(counts, [*entries, *[None] * len(counts)]):
            group = list(entry) if is_nested(entry) and entry else [entry]
            yield from (group[min(k, len(group) - 1)] for k in range(count))

    def _element(self, name: Any, parameter: Parameter) -> DataType:
        name = str(name or next(iter(parameter.types), ""))
        if name not in ELEMENTS:
            summary = f"the type `{name}` of `{parameter.name}` is not supported in a case"
            raise KernelError("compile", summary, self.where)
        return ELEMENTS[name]


def _refuse_misspelt_columns(file: Path, columns: Sequence[str]) -> None:
    """Other columns are ignored, so a slip in a name would drop that column from every case."""
    absent = [each for each in _OPTIONAL if each not in columns]
    for column in columns:
        hint = suggestion(column, absent, cutoff=0.85)
        if hint and column not in (*_NEEDED, *_OPTIONAL):
            raise InputError(f"{file} has the unknown column `{column}`{hint}")


def read_cases(folder: Path) -> list[Case]:
    """Returns the enabled cases. A CSV without the kernel's columns is for the API, and skipped."""
    cases: dict[str, Case] = {}
    reason = f"there is no tests/st/arch35/*.csv in {folder}"
    for file in sorted(folder.glob("tests/st/arch35/*.[cC][sS][vV]")):
        text = read_text(file, "gb18030")
        found = _SEPARATOR.search(text)
        separator = (found[1] or found[2]) if found else ","
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            headers = ([each.strip().lower() for each in row] for row in reader)
            columns = next((each for each in headers if "testcase_name" in each), [])
            if lacking := [each for each in _NEEDED if each not in columns]:
                reason = f"{file} has no column `{lacking[0]}`"
                continue
            _refuse_misspelt_columns(file, columns)
            reason = f"none in {file} is enabled"
            for row in reader:
                cells = dict(zip(columns, (each.strip() for each in row)))
                if cells.get("input_shapes") and not cells.get("testcase_name"):
                    cells["testcase_name"] = f"@{reader.line_num}"
                if cells.get("testcase_name"):
                    case = Case(cells, Position(str(file), reader.line_num, ""))
                    if case.name in cases:
                        case.name += f"@{reader.line_num}"
                    cases[case.name] = case
        except csv.Error as error:
            raise InputError(f"{file}:{reader.line_num} is not CSV: {error}") from None
    enabled = [each for each in cases.values() if each.is_enabled]
    if not enabled:
        raise InputError(f"{folder.name} has no cases: {reason}")
    return enabled
