"""`Operator` from Python: its verdicts, and how it explains them."""

import ml_dtypes
import numpy as np
import pytest
from support import cpp, fault, serial, simt

from histostory import Device, Operator, asc
from histostory.errors import InputError
from histostory.harness.difference import Tolerance, describe_mask_pattern

DOUBLE = "if g < len(x): y[g] = 2 * x[g]"


def arguments(rng, size):
    x = rng.random(size, np.float32) + 1
    return {"x": x, "y": np.empty_like(x)}


def doubled(x, y):
    return {"y": 2 * x}


def operator(body=DOUBLE, make=arguments, reference=doubled, **options):
    options = {"sizes": [100, 1], "grid": 2, "block": 64, **options}
    return Operator(simt(body, "x, y"), make, reference, **options)


def test_a_right_operator_passes_and_gives_its_profile():
    right = operator(grid=lambda size, block: -(-size // block), sizes=[1000, 1, 65])
    assert right.verify() is None
    assert right.run().task_duration_us > right.run(1, Device(cores=8)).task_duration_us


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        (
            "if g < 97: y[g] = 2 * x[g]",
            1,
            ["3 of 100", "every element from 97 on", "no thread wrote y[97]"],
        ),
        ("if g < 100: y[g] = 2 * x[g] + 1", 4, ["100 of 100", "too large by about 1"]),
        ("if g < 100: y[g] = x[g]", 4, ["0.5 times", "block 0, thread 0 stored y[0]"]),
        (f"{DOUBLE}\nif g == 70: y[g] = 0", 5, ["y[70]: 0.0, expected", "block 1, thread 6"]),
        (f"{DOUBLE}\nif g % 32 == 31 and g < 99: y[g] = 0", 5, ["one element in every 32"]),
        (f"{DOUBLE}\nif g == 9: x[g] = 0", 5, ["`x` changed", "scratch"]),
        ("if g < 100: y[g] = 2 * x[g] * (1 + (g & 1) * 1e-4)", 4, ["largest error"]),
        (f"v = math.log(50.0 - g)\n{DOUBLE} + 0 * v", 5, ["NaN is from mul(", "from log(0.0)"]),
        (f"v = math.exp(g + 0.0)\n{DOUBLE} + (v if g > 98 else 0)", 5, ["infinity is from exp(99"]),
        (f"{DOUBLE} + math.inf", 4, ["is a constant"]),
    ],
)
def test_a_wrong_result_leads_to_its_line(body, line, words):
    error = fault(operator(body).verify)
    assert error.kind == "result"
    assert error.line == line or "no thread" in str(error)
    assert all(each in str(error) for each in words), str(error)
    assert len(str(error).splitlines()) <= 14


def test_verify_runs_every_size_and_names_the_one_that_fails():
    hidden = operator("if g < len(x) // 2 * 2: y[g] = 2 * x[g]")
    hidden.run()
    assert "Data: size 1" in str(fault(hidden.verify))


def test_a_kernels_own_fault_keeps_its_kind():
    assert fault(operator("y[g] = 2 * x[g]").run).kind == "bounds"


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (np.s_[-1], "the last row"),
        (np.s_[:, 0], "the first column"),
        (np.s_[2:], "every row from 2 on"),
        (np.s_[1], "row 1"),
        (np.s_[:, 3:5], "columns 3 to 4"),
        (np.s_[3, 2:], "every element from 26 on"),
        (np.s_[3, [0, 1, 5]], "all within the last row"),
        (([0, 1, 3], [0, 6, 3]), None),
    ],
)
def test_a_pattern_is_named_where_there_is_one(wrong, words):
    (mask := np.zeros((4, 8), bool))[wrong] = True
    assert describe_mask_pattern(mask) == words


@pytest.mark.parametrize(
    ("dtype", "got", "expected", "differs"),
    [
        ("f4", 1000.001, 1000, False),
        ("f4", 1000.002, 1000, True),
        ("f4", 9e-6, 0, False),
        ("f4", np.nan, np.nan, False),
        ("f4", np.nan, 1, True),
        ("f4", np.inf, np.inf, False),
        ("f4", 3e38, np.inf, True),
        ("f2", 1.001, 1, False),
        ("f2", 1.002, 1, True),
        (ml_dtypes.bfloat16, 1.0156, 1, False),
        (ml_dtypes.bfloat16, 1.03, 1, True),
        ("i8", 2**60 + 1, 2**60, True),
        (asc.float2, (1, 2), (1, 2.000001), False),
        (asc.float2, (1, 2), (1, 3), True),
    ],
)
def test_the_tolerances_are_torchs(dtype, got, expected, differs):
    pair = (np.array([each], dtype) for each in (got, expected))
    assert Tolerance().differs(*pair).tolist() == [differs]


def test_a_tolerance_can_be_set():
    operator(f"{DOUBLE} + 0.01", atol=0.02).verify()
    assert fault(operator(f"{DOUBLE} + 3e-6", atol=0, rtol=0).verify).kind == "result"


def given(make_y):
    return lambda rng, size: {"x": (x := rng.random(size, np.float32)), "y": make_y(x)}


@pytest.mark.parametrize(
    ("body", "make_y", "factor"),
    [
        ("if g < 90: y[g] = 2 * x[g]", lambda x: 2 * x, 2),
        ("if g < 90: y[g] = 0", lambda x: np.empty_like(x), 0),
        ("pass", np.zeros_like, 0),
        ("if g > 999: y[g] = 0", np.zeros_like, 0),
    ],
)
def test_an_output_that_is_left_alone_does_not_pass_by_luck(body, make_y, factor):
    lucky = operator(body, given(make_y), lambda x, y: {"y": factor * x})
    assert "no thread wrote" in str(fault(lucky.run))


def test_a_background_that_the_host_filled_earns_only_a_warning():
    partly = operator("if g < 90: y[g] = 0", given(np.zeros_like), lambda x, y: {"y": 0 * x})
    assert "10 of 100" in partly.run().warnings[0].message
    assert fault(partly.run, None, Device(strict=True)).kind == "result"


@pytest.mark.parametrize(
    ("body", "reference"),
    [
        ("if g < 9: y[g] = 1", lambda x, y: {"y": np.where(np.arange(100) < 9, 1, y)}),
        ("if g < 9: asc.atomic_add(y[g], 1)", lambda x, y: {"y": np.arange(100) < 9}),
        ("if g < 9: y[g] = x[g] = 1", lambda x, y: {"y": None, "x": np.r_[[1] * 9, x[9:]]}),
    ],
)
def test_what_is_meant_to_be_left_alone_passes(body, reference):
    assert not operator(body, given(np.zeros_like), reference).run().warnings


def test_the_reference_gets_copies():
    def spoiling(x, y):
        x *= 2
        return {"y": x}

    operator(reference=spoiling).verify()
    assert not hasattr(np.empty, "__wrapped__")


def raising(x, y):
    return {"y": x[len(x)]}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"reference": raising}, "`raising` stopped with IndexError"),
        ({"reference": lambda x, y: 2 * x}, "not a dict"),
        ({"reference": lambda x, y: {}}, "nothing would be checked"),
        ({"reference": lambda x, y: {"yy": x}}, "did you mean `y`"),
        ({"reference": lambda x, y: {"y": x[1:]}}, "the shape (99,), not (100,)"),
        ({"reference": lambda x, y: {"y": "x"}}, "as a str"),
        ({"reference": lambda x, y: {"y": x * 1j}}, "as complex64"),
        ({"make": given(lambda x: np.zeros(100, "i1"))}, "as float32, and it is int8"),
        ({"make": lambda rng, size: 1 / 0}, "ZeroDivisionError"),
        ({"make": lambda rng, size: [1]}, "not a dict"),
        ({"make": lambda rng, size: {"x": 1, "z": 2}}, "(x, y), but `z` is none"),
        ({"make": lambda rng, size: {"x": 1}}, "'y'"),
        ({"grid": lambda size, block: size / block}, "returns 1.5625"),
    ],
)
def test_a_mistake_of_the_users_has_their_file_and_line(options, words):
    with pytest.raises(InputError, match=r"test_operators\.py:\d+: ") as caught:
        operator(**options).verify()
    assert words in str(caught.value)


@pytest.mark.parametrize("options", [{"sizes": []}, {"sizes": 5}, {"block": 0.5}, {"rtol": -1}])
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(InputError, match=next(iter(options))):
        operator(**options)


def test_several_launches_add_up_on_the_device_that_is_given():
    copy, double = simt("y[g] = x[g]", "x, y"), simt("y[g] *= 2", "y")
    parts = []

    def both(x, y):
        parts[:] = copy[4, 32](x, y), double[4, 32](y)

    twice = Operator(both, arguments, doubled, sizes=[128])
    slow = twice.run(device=Device(cores=1))
    profile = twice.run()
    assert profile.task_duration_us == pytest.approx(sum(p.task_duration_us for p in parts))
    assert slow.task_duration_us > profile.task_duration_us
    assert len({line.file for line in profile.lines}) == 2
    assert sum(line.time_share for line in profile.lines) == pytest.approx(1)
    with pytest.raises(InputError, match="its own launches"):
        twice.sweep(grid=[1, 2])
    with pytest.raises(InputError, match="launched no kernel"):
        Operator(lambda x, y: np.multiply(x, 2, y), arguments, doubled, sizes=[4]).run()


def test_a_serial_kernel_is_an_operator_too():
    body = """
        tile = aicore.Queue(np.float32, 8).alloc()
        aicore.duplicate(tile, 1)
        aicore.set_flag("V_MTE3"); aicore.wait_flag("V_MTE3")
        aicore.data_copy_pad(y[8 * aicore.block_idx():], tile, 8)
    """
    error = fault(Operator(serial(body, "x, y"), arguments, doubled, sizes=[16], grid=2).run)
    assert (error.line, "block 0 stored y[0]" in str(error)) == (6, True)


def test_arrays_inside_a_struct_and_keywords_as_names():
    kernel = cpp("v.data[t] = in[t] + v.by;", "int* in, View v", "struct View { int *data, by; };")

    def make(rng, size):
        return {"in": np.arange(size, dtype="i4"), "v": {"data": np.empty(size, "i4"), "by": 2}}

    def made(by):
        return lambda x, v: {"v": {"data": x + by}}

    Operator(kernel, make, made(2), sizes=[4], grid=1, block=4).verify()
    error = fault(Operator(kernel, make, made(3), sizes=[4], grid=1, block=4).verify)
    assert "stored v.data[0]" in str(error)


def test_a_sweep_gives_rows_and_a_grid_function_follows_the_block():
    rows = operator(grid=lambda size, block: -(-size // block), sizes=[5000]).sweep()
    assert [(row["grid"], row["block"]) for row in rows[:3]] == [(79, 64), (40, 128), (20, 256)]
    assert all(row["passed"] for row in rows)
    assert sum(row["best"] for row in rows) == 1
    assert [row["passed"] for row in operator().sweep(grid=[1, 2])] == [False, True]


def test_a_profile_has_the_details_as_attributes():
    profile = simt("for i in range(50): a[t * 32] += i")[1, 1024](np.zeros(32768, "i4"))
    (line,) = (line for line in profile.lines if line.line == 4)
    assert (line.active_lanes, line.sectors_per_request, line.bank_conflicts) == (1, 32, None)
    assert any(tip.line == 4 and tip.topic and tip.message for tip in profile.advice)
    assert sum(profile.warp_states.values()) == pytest.approx(1)
    assert profile.limited_by and 0 < max(profile.busy.values()) <= 1


def test_a_function_may_launch_nothing_at_a_size_that_is_not_timed():
    kernel = simt(DOUBLE, "x, y")

    def launch(x, y):
        if len(x):
            kernel[2, 64](x, y)

    Operator(launch, arguments, doubled, sizes=[100, 0]).verify()
    with pytest.raises(InputError, match="launched no kernel"):
        Operator(launch, arguments, doubled, sizes=[0]).run()


def test_adding_to_an_undefined_output_is_told_to_zero_it():
    def make(rng, size):
        return {"x": np.ones(size, np.int32), "y": np.empty(size, np.int32)}

    adding = operator("if g < len(x): asc.atomic_add(y[g], 2)", make)
    assert "np.zeros" in fault(adding.run).remedy


@pytest.mark.parametrize(("store", "is_told"), [("y[i] += 3", True), ("y[i] = 3; i += 1", False)])
def test_only_a_kernel_that_builds_on_its_output_is_told_to_zero_it(store, is_told):
    def make(rng, size):
        return {"x": np.ones(size, np.int32), "y": np.empty(size, np.int32)}

    error = fault(operator(f"i = g\nif i < len(x): {store}", make).run)
    assert ("np.zeros" in error.remedy) == is_told


@pytest.mark.parametrize(("term", "is_rounding"), [("0.1", True), ("0.1 + (g == 5) * 9", False)])
def test_a_wrong_atomic_sum_names_all_adders_and_a_tolerance_only_for_rounding(term, is_rounding):
    summing = Operator(
        simt(f"asc.atomic_add(y[0], {term})", "y"),
        lambda rng, size: {"y": np.zeros(1, np.float32)},
        lambda y: {"y": y + 409.6},
        sizes=[1],
        grid=4,
        block=1024,
    )
    error = fault(summing.run)
    assert "4,096 threads added to y[0]" in str(error)
    assert ("rtol" in error.remedy) == is_rounding


@pytest.mark.parametrize(("step", "kind"), [(1, "race"), (-99, "bounds")])
def test_an_intermediate_array_that_is_already_wrong_is_named(step, kind):
    number = simt(f"ranks[t] = t if t < 32 else t - {step}", "ranks")
    scatter = simt("y[places[t]] = t", "places, y")

    def both(ranks, y):
        number[1, 64](ranks)
        scatter[1, 64](ranks, y)

    def make(rng, size):
        return {name: np.empty(64, np.int32) for name in ("ranks", "y")}

    wanted = dict.fromkeys(("ranks", "y"), np.arange(64))
    error = fault(Operator(both, make, lambda ranks, y: wanted, sizes=[1]).run)
    assert error.kind == kind
    assert "32 of 64 elements of `ranks` already differ" in str(error)
    assert "thread 32 stored ranks[32] here" in str(error)


def test_a_choice_between_temporaries_stays_in_registers():
    kernel = cpp("float2 v = t & 1 ? make_float2(1, 2) : make_float2(3, 4); a[t] = v.x + v.y;")
    assert kernel[1, 2](a := np.zeros(2, np.int32)).stack_bytes == 0
    assert a.tolist() == [7, 3]


def test_where_grids_tie_the_search_spreads_small_blocks_over_every_core():
    by_row = "if g < len(x):\n    for c in range(64): y[g, c] = 2 * x[g, c]"
    rows = operator(by_row, sizes=[(1024, 64)], grid=1, block=1024).sweep()
    (best,) = (row for row in rows if row["best"])
    assert best["grid"] == 56
    assert best["block"] <= 64
