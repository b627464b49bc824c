"""The commands on whole folders. Builds are kept by path, so all tests share one copy of each."""

import json
import shutil
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "row_scale"
TILING, KERNEL = "op_host/row_scale_tiling.cpp", "op_kernel/row_scale.cpp"
GOLDEN, CSV = "tests/assets/golden.py", "tests/st/arch35/row_scale.csv"
HEADER = "testcase_name,input_shapes,input_dtypes,output_shapes,output_dtypes,attributes"


def contents(folder):
    return {each: each.is_file() and each.read_bytes() for each in folder.rglob("*")}


def replace(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    return tmp_path_factory.mktemp("folders") / "Li's 算子 (new)"


@pytest.fixture
def folder(place):
    """A fresh copy of the example, always at the same path."""
    shutil.rmtree(place, ignore_errors=True)
    return shutil.copytree(EXAMPLE, place / "row_scale")


def row(name, attributes="", x="(2, 8)", kind="float32", y="(2, 8)"):
    return f'"{name}","({x}, (2,), None)",{kind},"({y},)",{kind},"{attributes}"'


def write_cases(folder, *rows):
    (folder / CSV).write_text("\n".join([HEADER, *rows]), "utf-8")


def test_the_example_passes_and_nothing_is_written_there(cli, folder):
    before = contents(folder.parent)
    rows = cli.json("verify", folder)
    assert [(each["name"], each["tiling_key"], each["grid"]) for each in rows] == [
        ("plain", 1, 32), ("biased", 2, 32), ("ragged", 2, 38), ("halves", 2, 30), ("wide", 1, 56),
    ]  # fmt: skip
    facts = {(e["passed"], e["skipped"], e["missed"], e["operator"]) for e in rows}
    assert facts == {(True, None, 0, "row_scale")}
    assert contents(folder.parent) == before


@pytest.mark.parametrize(
    ("file", "old", "new", "kind"),
    [
        (TILING, "set_rows(rows)", "set_rows(rows - 1)", "result"),
        (KERNEL, "bias[i % columns]", "bias[i / columns]", "result"),
        (KERNEL, "(__gm__ T*)scale + row", "(__gm__ T*)scale + row + 1", "bounds"),
        (GOLDEN, "y + bias", "y - bias", "result"),
    ],
)
def test_a_planted_bug_fails_it(cli, folder, file, old, new, kind):
    replace(folder / file, old, new)
    (found,) = cli.json("verify", f"{folder}::biased", code=1)
    assert (found["passed"], found["error"]["kind"]) == (False, kind)
    assert found["error"]["file"].endswith(KERNEL)
    assert "fused" not in found["error"]["message"]


def test_run_and_profile_take_a_case(cli, folder):
    assert cli.json("run", folder, "--max-elements", 1000)["name"] == "ragged"
    found = cli.json("profile", f"{folder}::halves", "--cores", 4)
    assert (found["name"], found["tiling_key"], found["grid"]) == ("halves", 2, 4)
    assert any(each["file"].endswith(KERNEL) for each in found["lines"])


def test_compare_finds_a_regression_from_a_baseline(cli, folder):
    words = "compare", f"{folder}::plain", "--cores", 2
    Path("baseline.json").write_text(json.dumps(cli.json(*words)))
    assert cli.json(*words, "--baseline", "baseline.json")[0]["change_percent"] == 0
    replace(folder / KERNEL, "THREADS = 256", "THREADS = 32")
    assert cli.json(*words, "--baseline", "baseline.json", code=1)[0]["regressed"]


def test_cases_of_one_name_go_by_their_folders(cli, folder):
    other = shutil.copytree(folder, "new/row_scale")
    replace(Path(other, KERNEL), "bias[i % columns]", "bias[0]")
    old, new = cli.json("compare", f"{folder}::biased", f"{other}::biased", code=1)
    assert [old["name"], new["name"]] == [f"{folder}::biased", "new/row_scale::biased"]
    assert "histostory debug new/row_scale::biased --watch" in new["error"]["message"]


def test_a_large_case_and_one_that_lacks_a_package_are_skipped(cli, folder):
    write_cases(folder, row("huge", x="(2, 8388609)"), row("needy", "{'alpha': 2}"), row("fine"))
    replace(
        folder / GOLDEN,
        "    y: ",
        "    if alpha == 2:\n        import not_installed.part\n    y: ",
    )
    huge, needy, fine = cli.json("verify", folder)
    assert (huge["passed"], needy["passed"], fine["passed"]) == (None, None, True)
    assert "16,777,218 elements" in huge["skipped"]
    assert "`not_installed`" in needy["skipped"]
    assert huge.keys() == fine.keys()
    for command in "verify", "run":
        result = cli(command, folder, "--max-elements", 1, code=2)
        assert "every case of row_scale is skipped: a tensor has" in result.stderr


BAD_ROWS = {
    "refused": ({"x": "(2, 5000)", "y": "(2, 5000)"}, "launch", "1 to 4096 columns"),
    "cell": ({"attributes": "{'alpha':"}, "case", "`attributes` is no Python literal"),
    "raises": ({"x": "(3, 8)"}, "case", "ValueError"),
    "size": ({"y": "(2, 9)"}, "case", "the golden returns 16 elements for `y`, which has 18"),
    "no output": ({"y": "None"}, "case", "nothing would be checked"),
    "type": ({"kind": "int4"}, "compile", "`int4`"),
    "attribute": ({"attributes": "{'alpha': 1j}"}, "launch", "`alpha` is defined as Float"),
}


def test_bad_cases_do_not_stop_the_others(cli, folder):
    write_cases(folder, *(row(name, **each[0]) for name, each in BAD_ROWS.items()), row("fine"))
    *bad, fine = cli.json("verify", folder, code=2)
    assert fine["passed"]
    for found, (_, kind, cause) in zip(bad, BAD_ROWS.values(), strict=True):
        assert (found["passed"], found["error"]["kind"]) == (False, kind)
        assert cause in found["error"]["message"]
        assert found.keys() == fine.keys()
    printed = cli("verify", folder, code=2).stderr
    assert all(cause in printed for *_, cause in BAD_ROWS.values())
    assert "it logs: x must be a matrix" in cli("verify", f"{folder}::refused", code=1).stderr


def test_a_tiling_that_crashes_or_hangs_is_a_launch_fault(cli, folder):
    trouble = """float alpha = *context->GetAttrs()->GetFloat(0);
    if (alpha == 2) { OP_LOGE("", "last words"); *(volatile int*)0 = 1; }
    if (alpha == 3) throw std::runtime_error("thrown");
    if (alpha == 4) exit(0);
    if (alpha == 5) return ge::GRAPH_SUCCESS;
    for (volatile bool stays = alpha == 6; stays;) {}
    puts("chatter");
    RowScaleTiling tiling;"""
    replace(folder / TILING, "RowScaleTiling tiling;", trouble)
    write_cases(folder, *(row(n, {"alpha": n}) for n in (2, 3, 4, 5, 1, 6)))
    *bad, fine, hung = cli.json("verify", folder, "--timeout", 2, code=1)
    assert fine["passed"]
    causes = "last words", "it throws: thrown", "the tiling function", "the grid is 0", "after 2 s"
    for found, cause in zip([*bad, hung], causes, strict=True):
        assert found["error"]["kind"] == "launch"
        assert cause in found["error"]["message"]


def test_host_code_that_does_not_build_is_refused_at_its_line(cli, folder):
    replace(folder / TILING, "<algorithm>", '"op_host/util/math_util.h"')
    message = cli.refuses("verify", folder)
    assert "the host code of row_scale does not build" in message
    assert "row_scale_tiling.cpp:3" in message
    assert "name a checkout of opbase with -I" in message


@pytest.mark.parametrize(
    ("gone", "cause"),
    [
        (CSV, "has no cases: there is no tests/st/arch35/*.csv"),
        (GOLDEN, "has no golden"),
        ("op_host/row_scale_def.cpp", "has no definition"),
        (KERNEL, "has no kernel"),
        ("op_host", "is no operator's folder"),
    ],
)
def test_a_missing_part_is_named(cli, folder, gone, cause):
    (folder / gone).rename("gone")
    assert cause in cli.refuses("verify", folder)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("    y: ", "    1 / 0\n    y: ", "ZeroDivisionError"),
        ("    y: ", "    y:: ", "golden.py:12"),
        ("__golden__", "golden", "names no golden function"),
        ("def row_scale", "def other", "names `row_scale`, and does not define it"),
        ("return y if", "return None if", "returns 0 of its 1 output tensors"),
        ("return y if", "return [[1], [2, 3]], 'x' if", "the golden returns"),
        ("return y if", "return np.full(y.shape, 'a') if", "the golden returns"),
    ],
)
def test_an_unusable_golden_is_bad_input(cli, folder, old, new, cause):
    replace(folder / GOLDEN, old, new)
    assert cause in cli("verify", f"{folder}::plain", code=2).stderr
    assert cause in cli.refuses("run", folder)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("verify", "{}::plan"), "has no enabled case `plan`; did you mean"),
        (("verify", "{}", "--grid", "2"), "tiling settles its launch"),
        (("verify", "{}", "-I", "nowhere"), "nowhere"),
        (("verify", "{}", "--case", "1"), "folders or files, not both"),
        (("verify", "{}", "--chip", "h100"), "is for an Ascend chip"),
        (("verify", "{}", "--actual", "."), "--actual is not for an operator's folder"),
        (("sweep", "{}"), "tiling settles its launch"),
        (("gen-data", "--operator", "{}"), "--operator is not for an operator's folder"),
    ],
)
def test_what_a_folder_cannot_do_is_refused(cli, folder, words, cause):
    assert cause in cli.refuses(*(each.format(folder) for each in words))


def test_an_input_function_must_return_numbers(cli, folder):
    text = '__input__ = {"kernel": {"row_scale": lambda *inputs: ["text"]}}'
    (folder / "tests/assets/input.py").write_text(text)
    assert "the input function returns no array of numbers" in cli.refuses("run", folder)


def test_an_unusable_folder_does_not_stop_the_others(cli, folder):
    result = cli("verify", folder.parent, f"{folder}::plain", code=2)
    assert "[plain] PASSED" in result.stdout
    assert "is no operator's folder" in result.stderr


def test_a_path_that_no_include_line_can_hold_is_refused(cli):
    assert "a double quote" in cli.refuses("verify", shutil.copytree(EXAMPLE, 'a "b"/row_scale'))


def test_a_name_stays_text(cli, folder):
    name = "=[red]<b>\x1b[2J很宽"
    write_cases(folder, row(name, x="(2, 8388609)"), row(f"{name}!", "{"))
    printed = {
        e: cli("verify", folder, "--format", e, code=2) for e in ("table", "csv", "markdown")
    }
    assert not any("\x1b" in each.output for each in printed.values())
    assert printed["table"].stdout.count("[=[red]<b>") == 2
    assert printed["csv"].stdout.count("\n'=[red]") == 2
    assert "<b>" not in printed["markdown"].stdout.replace("\\<", "")
    assert cli.json("verify", folder, code=2)[0]["name"] == name


# Adds a power of each tensor in a list to a total, by way of the workspace.
ACCUMULATE = {
    "math/accumulate/op_host/accumulate_def.cpp": """
#include "register/op_def_registry.h"
#include "../op_kernel/keys.h"
struct Accumulate : ops::OpDef {
    explicit Accumulate(const char* name) : OpDef(name) {
        Input("total").DataType({ge::DT_FLOAT});
        Input("terms").ParamType(ops::DYNAMIC).DataType({ge::DT_FLOAT});
        Output("total").DataType({ge::DT_FLOAT});
        Attr("power").Int(1);
    }
};
OP_ADD(Accumulate);
static ge::graphStatus Tile(gert::TilingContext* context) {
    int32_t length = context->GetInputShape(0)->GetStorageShape().GetShapeSize();
    int32_t count = context->GetComputeNodeInfo()->GetInputInstanceInfo(1)->GetInstanceNum();
    *context->GetTilingData<Sizes>() = {length, count};
    context->SetTilingKey(GET_TPL_TILING_KEY(true, *context->GetAttrs()->GetInt(0)));
    context->SetBlockDim(1);
    context->SetLocalMemorySize(1024);
    context->GetWorkspaceSizes(1)[0] = (16 << 20) + length * sizeof(float);
    return ge::GRAPH_SUCCESS;
}
IMPL_OP_OPTILING(Accumulate).Tiling(Tile);
""",
    "math/accumulate/op_kernel/keys.h": """
#include "ascendc/host_api/tiling/template_argument.h"
ASCENDC_TPL_ARGS_DECL(Accumulate, ASCENDC_TPL_BOOL_DECL(ADDS, 0, 1),
    ASCENDC_TPL_UINT_DECL(POWER, 2, ASCENDC_TPL_UI_LIST, 1, 2));
struct Sizes { int32_t length, count; };
""",
    "math/accumulate/op_kernel/accumulate.cpp": """
#include "kernel_operator.h"
#include "keys.h"
#include "../power/arch35/power.h"
using namespace AscendC;
template <bool ADDS, int POWER>
__global__ __aicore__ void accumulate(
    GM_ADDR total, GM_ADDR terms, GM_ADDR out, GM_ADDR workspace, GM_ADDR tiling) {
    REGISTER_TILING_DEFAULT(Sizes);
    GET_TILING_DATA(sizes, tiling);
    ListTensorDesc list((__gm__ void*)terms);
    __gm__ float* sums = (__gm__ float*)GetUserWorkspace(workspace);
    for (int i = 0; ADDS && i < sizes.length; i++) {
        sums[i] = ((__gm__ float*)total)[i];
        for (int k = 0; k < sizes.count; k++) {
            sums[i] = PlusPower<POWER>(sums[i], list.GetDataPtr<float>(k)[i]);
        }
        ((__gm__ float*)total)[i] = sums[i];
    }
#ifdef UNORDERED
    TPipe pipe;
    TBuf<TPosition::VECCALC> buffer;
    pipe.InitBuffer(buffer, 32);
    LocalTensor<float> local = buffer.Get<float>();
    Duplicate(local, 1.0f, 8);
    Adds(local, local, 1.0f, 8);
    sums[0] = local.GetValue(0);
#endif
}
""",
    "other/power/op_kernel/arch35/power.h": """
template <int POWER> __aicore__ inline float PlusPower(float sum, float x) {
    return POWER == 2 ? x * x + sum : x + sum;
}
""",
    "math/accumulate/CMakeLists.txt": "add_kernel_sources(COMPUTE_UNITS ascend950 AUTO_SYNC false)",
    "math/accumulate/tests/assets/golden.py": """
__golden__ = {"kernel": {"accumulate": "golden"}}
def golden(total, terms, power=1, **kwargs):
    expected = total + sum(each.astype(float) ** power for each in terms)
    expected[0] += kwargs["testcase_name"] == "lenient"
    return expected
""",
    "math/accumulate/tests/assets/input.py": """
__input__ = {"kernel": {"accumulate": "inputs"}}
def inputs(total, terms, **kwargs):
    return -terms[0] ** 2 if kwargs["testcase_name"] == "cancels" else total, terms
""",
    "math/accumulate/tests/st/arch35/cases.csv": f"""\
{HEADER},precision_tolerances,absolute_precision
sums,"((8,), ((8,), (8,), (8,)))",float32,"((8,),)",float32
squares,"((8,), ((8,), (8,)))",float32,"((8,),)",float32,{{'power': 2}}
lenient,"((8,), ((8,),))",float32,"((8,),)",float32,,"((0.001, 0.125),)"
cancels,"((8,), ((8,),))",float32,"((8,),)",float32,{{'power': 2}},"((0.001, 0),)",1e-12
""",
    "cmake/empty": "",
    "common/empty": "",
}


@pytest.fixture
def accumulate(folder):
    for name, text in ACCUMULATE.items():
        (folder.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (folder.parent / name).write_text(text)
    return folder.parent / "math/accumulate"


def test_a_templated_key_a_list_an_output_in_place_and_a_workspace(cli, accumulate):
    result = cli("verify", accumulate, code=1)
    assert result.stdout.splitlines() == [
        "[sums] PASSED with tiling key 1",
        "[squares] PASSED with tiling key 3",
        "[lenient] PASSED with tiling key 1; its tolerance lets 1 element miss",
        "[cancels] FAILED with tiling key 3",
        "accumulate on 56 cores: 3 passed, 1 failed, 0 skipped",
    ]
    # input.py has left only the product's rounding error to be found.
    assert "it would meet its tolerance with multiply-adds fused" in result.stderr


def test_cmake_turns_automatic_flags_off(cli, accumulate):
    words = "run", f"{accumulate}::sums", "-D", "UNORDERED=1"
    assert cli.json(*words, code=1)["error"]["kind"] == "pipeline"
    (accumulate / "CMakeLists.txt").unlink()
    assert cli.json(*words)["passed"]


def test_cmake_gives_macros_and_may_drop_the_last_write_back(cli, accumulate):
    words = "run", f"{accumulate}::sums"
    assert cli.json(*words)["warnings"] == []
    replace(accumulate / "CMakeLists.txt", ")", ' OPTIONS "--cce-no-dcache-flush")')
    messages = {each["message"] for each in cli.json(*words)["warnings"]}
    assert ["may never reach GM" in each for each in messages] == [True]
    kernel = accumulate / "op_kernel/accumulate.cpp"
    replace(kernel, "#ifdef UNORDERED", "asc_dcci_entire(nullptr);\n#ifdef UNORDERED")
    assert cli.json(*words)["warnings"] == []
    replace(accumulate / "CMakeLists.txt", ")", ' "-DUNORDERED")')
    assert cli.json(*words, code=1)["error"]["kind"] == "pipeline"


def test_an_entry_that_is_plain_for_another_chip_is_still_a_template_here(cli, accumulate):
    other = "#if __NPU_ARCH__ != 3510\n__global__ __aicore__ void accumulate(GM_ADDR) {}\n#endif\n"
    replace(accumulate / "op_kernel/accumulate.cpp", "template <bool", other + "template <bool")
    assert cli.json("run", f"{accumulate}::squares")["passed"]


def test_a_dependency_may_register_the_tiling(cli, accumulate):
    definition = accumulate / "op_host/accumulate_def.cpp"
    replace(definition, "static ge::graphStatus Tile", "int tiles_so_far;\nge::graphStatus Tile")
    replace(definition, "SetBlockDim(1)", "SetBlockDim(tiles_so_far)")
    shared = accumulate.parents[1] / "other/power/op_host/power_tiling.cpp"
    shared.parent.mkdir()
    shared.write_text(
        "extern int tiles_so_far;\n"
        "#define REGISTER_TILING(name) static int registered = ++tiles_so_far\n"
        "REGISTER_TILING(Accumulate);\n"
    )
    assert "the grid is 0" in cli("run", f"{accumulate}::sums", code=1).stderr
    (accumulate / "op_host/CMakeLists.txt").write_text("add_modules_sources(DEPENDENCIES power)")
    assert cli.json("run", f"{accumulate}::sums")["passed"]


def test_an_output_that_the_golden_leaves_out_is_said_to_be_unchecked(cli, folder):
    definition = folder / "op_host/row_scale_def.cpp"
    replace(
        definition, '        Attr("', '        Output("spare").DataType(types);\n        Attr("'
    )
    replace(
        folder / KERNEL, "GM_ADDR y, GM_ADDR workspace", "GM_ADDR y, GM_ADDR, GM_ADDR workspace"
    )
    write_cases(folder, row("two", y="(2, 8), (3,)"), row("one", y="(2, 8), None"))
    assert [len(each["warnings"]) for each in cli.json("verify", folder)] == [1, 0]
    assert "`spare` is not checked" in cli("run", folder).stderr
    assert "`spare` is not checked" in cli("run", folder, "--strict", code=1).stderr


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        (GOLDEN, "alpha", "scale_by", "the golden has no parameter `alpha`"),
        (KERNEL, "TILING_KEY_IS(2)", "TILING_KEY_IS(3)", "wrote nothing: see to its tiling key 2"),
        (TILING, "GetFloat(0)", "GetFloat(1)", "attribute 1, and the definition has 1 attribute"),
        (TILING, "CLASS(RowScale,", "CLASS(Old,", "REGISTER_TILING_DATA_CLASS(RowScale, STRUCT)"),
    ],
)
def test_a_slip_between_the_parts_is_named(cli, folder, file, old, new, words):
    replace(folder / file, old, new)
    assert words in cli("verify", f"{folder}::biased", code=1).stderr


def test_a_renamed_folder_is_told_which_kernel_file_it_needs(cli, folder):
    message = cli.refuses("verify", folder.rename(folder.with_name("row_clip")))
    assert "has no row_clip_apt.cpp or row_clip.cpp, only row_scale.cpp" in message


def test_a_type_that_the_definition_lacks_earns_a_warning(cli, folder):
    write_cases(folder, row("whole", kind="int32"))
    assert "does not allow int32 for `x`" in cli.json("run", folder)["warnings"][0]["message"]


def test_a_sweep_suggests_no_grid_for_a_folder(cli, folder):
    replace(folder / KERNEL, "THREADS = 256", "THREADS = MOST")
    printed = cli("sweep", f"{folder}::plain", "--vary", "MOST=128,256").stdout
    assert "Best: MOST=" in printed and "--grid" not in printed


def test_a_misspelt_attribute_earns_a_warning(cli, folder):
    write_cases(folder, row("slip", {"alpah": 2}), row("own", {"for_the_golden": 2}))
    slip, own = cli.json("verify", folder)
    assert "did you mean `alpha`?" in slip["warnings"][0]["message"]
    assert own["warnings"] == []
    assert [each["passed"] for each in cli.json("verify", folder, "--strict", code=1)] == [
        False,
        True,
    ]


INPUT_FUNCTIONS = {
    "a list": "[1.5] * x.size, scale",
    "one value": "np.float32(1.5), scale",
    "in place": "x.fill(1.5)",
    "one number": "np.full_like(x, float(scale) * 0 + 1.5), scale",
}


@pytest.mark.parametrize("returned", INPUT_FUNCTIONS.values(), ids=INPUT_FUNCTIONS)
def test_the_golden_gets_what_inputs_py_makes(cli, folder, returned):
    text = f'__input__ = {{"kernel": {{"row_scale": lambda x, scale, *rest: ({returned})}}}}'
    (folder / "tests/assets/inputs.py").write_text(f"import numpy as np\n{text}")
    replace(
        folder / GOLDEN, "    y: ", "    assert x.shape == (1, 8) and (x == 1.5).all()\n    y: "
    )
    write_cases(folder, row("only", x="(1, 8)", y="(1, 8)").replace("(2,)", "(1,)"))
    assert cli.json("run", folder)["passed"]


def test_an_input_function_draws_the_same_numbers_each_time(cli, folder):
    drawn = "x + random.random(), scale + np.random.random()"
    text = f'__input__ = {{"kernel": {{"row_scale": lambda x, scale, *rest: ({drawn})}}}}'
    plain = cli.json("run", folder)["data_id"]
    (folder / "tests/assets/input.py").write_text(f"import random\nimport numpy as np\n{text}")
    assert cli.json("run", folder)["data_id"] == cli.json("run", folder)["data_id"] != plain
