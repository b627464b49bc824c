"""A folder's CSV, the values that are drawn for it, and the verdict. Nothing here is built."""

import csv
import io
import math
from pathlib import Path

import numpy as np
import pytest

from histostory.errors import InputError, KernelError, Position
from histostory.folders.cases import Case, read_cases
from histostory.folders.definition import Option, Parameter
from histostory.folders.judging import Rule, judge, rule_for
from histostory.folders.values import draw

CSV = Path("tests/st/arch35/row_scale.csv")
TEXT = (Path(__file__).parents[2] / "examples/row_scale" / CSV).read_text().replace("wide", "很宽")
HEADER = "testcase_name,input_shapes,input_dtypes,output_shapes,output_dtypes"
FLOAT32 = np.dtype(np.float32)


def parameters(*options):
    return [Parameter(f"p{n}", each, None, False, ["DT_INT32"]) for n, each in enumerate(options)]


THREE = parameters(Option.REQUIRED, Option.REQUIRED, Option.OPTIONAL)


def case(**cells):
    return Case({"testcase_name": "one", **cells}, Position("cases.csv", 2, ""))


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / CSV).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / CSV).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_cases(tmp_path)

    return read


def rewritten(change=list, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(map(change, csv.reader(io.StringIO(TEXT))))
    return text.getvalue()


SAVED = {
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "utf-16": TEXT.encode("utf-16"),
    "gbk": TEXT.encode("gbk"),
    "blank rows": TEXT.replace("\n", "\n\n,,,,\n"),
    "blank rows first": f"\n,,,\n{TEXT}",
    "title": f"Cases of row_scale,,\n{TEXT}",
    "no last newline": TEXT.rstrip(),
    "all quoted": rewritten(quoting=csv.QUOTE_ALL),
    "padded": rewritten(lambda row: [f" {each} " for each in row]),
    "space after commas": TEXT.replace(',"', ', "'),
    "other order": rewritten(lambda row: row[::-1]),
    "capitals": TEXT.replace("attributes", "Attributes").replace("testcase", "Testcase"),
    "semicolons": rewritten(delimiter=";"),
    "tabs": rewritten(delimiter="\t").encode("utf-16"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_csv_reads_the_same_however_it_was_saved(read, form):
    def meaning(cases):
        return [
            (e.name, e.tensors("input", THREE), e.attributes, rule_for(e, 0, FLOAT32))
            for e in cases
        ]

    assert meaning(read(SAVED[form])) == meaning(read(TEXT))
    assert [each.name for each in read(SAVED[form])][::4] == ["plain", "很宽"]


def test_only_enabled_cases_are_read(read):
    cells = "TRUE", "True", "1", "", "FALSE", "False", "0"
    rows = "".join(f"case{n},,,,,{each}\n" for n, each in enumerate(cells))
    names = [each.name for each in read(f"{HEADER},is_enabled\n{rows}")]
    assert names == ["case0", "case1", "case2", "case3"]


def test_cases_of_one_name_or_none_are_told_apart_by_their_line(read):
    assert [each.name for each in read(f"{HEADER}\na\na\n,(1)")] == ["a", "a@3", "@4"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "has no column `testcase_name`"),
        (TEXT.replace("attributes", "attribute"), "column `attribute`; did you mean `attributes`"),
        (TEXT.replace("output_shapes", "shapes"), "has no column `output_shapes`"),
        (f"{HEADER},is_enabled\na,,,,,FALSE\n", "is enabled"),
        (b"PK\x03\x04\xff\xff\xff", "is not text"),
        (f"{HEADER}\na,{'1' * 200_000}\n", "is not CSV"),
        (TEXT.replace('None)"', "None)", 1), "`input_shapes` is no Python literal"),
    ],
    ids=["empty", "misspelt column", "column", "disabled", "workbook", "huge cell", "open quote"],
)
def test_an_unusable_csv_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)[0].tensors("input", THREE)


def test_cells_are_literals_and_are_never_run(tmp_path):
    given = case(attributes="{'a': -inf, 'b': float('inf'), 'c': TRUE, 'd': mean}").attributes
    assert given == {"a": -math.inf, "b": math.inf, "c": True, "d": "mean"}
    with pytest.raises(InputError, match="is no Python literal"):
        case(attributes=f"open({str(tmp_path / 'made')!r}, 'w')").cell("attributes")
    assert not list(tmp_path.iterdir())


def test_a_lone_entry_serves_all_tensors_and_none_is_absent():
    one = case(input_shapes="((2, 3), (), None)", input_dtypes="half", input_data_ranges="(0, 1)")
    (x,), (scalar,), absent = one.tensors("input", THREE)
    assert (x.shape, scalar.shape, absent) == ((2, 3), (), [])
    assert {(each.element.name, each.range) for each in (x, scalar)} == {("float16", (0, 1))}


def test_deeper_nesting_is_a_list_of_tensors():
    one = case(input_shapes="(((2,), (3,)), (4,))", input_dtypes="(('int8', 'int16'), 'float')")
    found = one.tensors("input", parameters(Option.DYNAMIC, Option.REQUIRED))
    assert [[(each.size, each.element.name) for each in own] for own in found] == [
        [(2, "int8"), (3, "int16")],
        [(4, "float32")],
    ]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"input_shapes": "((2, 3"}, "is no Python literal"),
        ({"input_shapes": "（2，3）"}, "is no Python literal"),
        ({"input_shapes": "7"}, "is no sequence of shapes"),
        ({"input_shapes": "((-1, 3),)"}, "which is no shape"),
        ({"input_shapes": "((2.5,),)"}, "which is no shape"),
        ({"input_shapes": "((1,),) * 4"}, "is no Python literal"),
        ({"input_shapes": "((1,), (1,), (1,), (1,))"}, "has 4 shapes"),
        ({"input_shapes": f"((0, {10**30}),)"}, "which is no shape"),
        ({"input_shapes": "((1,),)", "input_formats": r"'N\0D'"}, "is no name"),
        ({"attributes": "[1]"}, "is no dict"),
    ],
)
def test_a_bad_cell_is_named_with_its_row(cells, cause):
    with pytest.raises(InputError, match=f"the case one: .*{cause}.*\n  cases.csv:2"):
        case(**cells).tensors("input", THREE)


def test_a_type_that_we_lack_is_refused_by_name():
    with pytest.raises(KernelError, match="the type `int4` of `p0`"):
        case(input_shapes="((2,),)", input_dtypes="int4").tensors("input", THREE)


def values(kind, limits=""):
    one = case(input_shapes="((20, 60),)", input_dtypes=kind, input_data_ranges=limits)
    return draw(one.tensors("input", THREE)[0][0], np.random.default_rng(0))


def test_values_fill_their_range_with_its_entries_in_a_quarter():
    assert (values("float32").min(), values("float32").max()) == (-2, 2)
    found = values("float32", "((3, 5, nan),)")
    assert found.shape == (20, 60)
    assert [(found == 3).sum(), (found == 5).sum(), np.isnan(found).sum()] == [100] * 3
    assert ((found > 3) & (found < 5)).sum() == 900


@pytest.mark.parametrize("kind", ["int8", "uint8", "int64", "uint64"])
def test_an_infinite_end_is_an_integers_limit(kind):
    found, limits = values(kind, "((-inf, inf),)"), np.iinfo(kind)
    assert (found.dtype, found.min(), found.max()) == (kind, limits.min, limits.max)


def test_a_range_from_nan_to_nan_has_nothing_else():
    assert np.isnan(values("float16", "((nan, nan),)")).all()
    assert np.isnan(values("float16", "((nan, 1),)")).sum() == 150


def test_an_infinite_end_of_floats_is_only_planted():
    assert np.isinf(values("float16", "((None, inf),)")).sum() == 150


def test_tolerances_come_from_the_row_or_else_by_type():
    own = case(precision_tolerances="((0.1, 0.2), (0.3, 0))", absolute_precision="1E-03")
    assert [rule_for(own, n, FLOAT32) for n in (0, 1)] == [Rule(0.1, 1e-3, 0.2), Rule(0.3, 1e-3, 0)]
    assert rule_for(case(), 0, FLOAT32) == Rule(2**-10, 2**-16, 0.01, 0.01)
    assert rule_for(own, 0, np.dtype(np.int32)) is None


def test_the_usual_absolute_precision_alone_sets_no_tolerance():
    assert rule_for(case(absolute_precision="1e-08"), 0, FLOAT32) == rule_for(case(), 0, FLOAT32)
    assert rule_for(case(absolute_precision="1e-06"), 0, FLOAT32) == Rule(1e-4, 1e-6, 1e-4)


@pytest.mark.parametrize(
    "cells",
    [
        {"precision_tolerances": "tight"},
        {"precision_tolerances": "0.1"},
        {"precision_tolerances": "(0.1, -1)"},
        {"absolute_precision": "small"},
    ],
)
def test_bad_tolerances_are_refused(cells):
    with pytest.raises(InputError, match="its tolerances are not"):
        rule_for(case(**cells), 0, FLOAT32)


@pytest.mark.parametrize(
    ("count", "error", "passes"),
    [
        (2, 0.005, True),
        (3, 0.005, False),
        (1, 0.02, False),
        (1, math.nan, False),
        (1, math.inf, False),
    ],
)
def test_by_default_few_elements_may_miss_and_by_little(count, error, passes):
    got = np.ones(200, np.float32)
    got[:count] += error
    verdict = judge(got, np.ones(200), rule_for(case(), 0, FLOAT32))
    assert (verdict.misses.sum(), verdict.passed) == (count, passes)


def test_nan_matches_nan_and_integers_must_be_equal():
    odd = np.array([math.nan, math.inf, 0], np.float32)
    assert judge(odd, odd.astype(np.float64), Rule(0, 0, 0)).passed
    assert not judge(odd, -odd, Rule(1, 1, 0)).passed
    assert not judge(np.array([2**62]), np.array([2**62 + 1]), None).passed
