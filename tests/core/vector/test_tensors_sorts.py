"""The sorts of tensors, against Python's own, which is stable as the vendor's are."""

import numpy as np
import pytest
from tensor_bench import NUMBERS, Bench, Case, noise, starting

FLOATS = "float16", "float32"
INDICES = noise("uint32", 2)


def with_ties(kind):
    return np.random.default_rng(1).choice(noise(kind, 1)[:25], 400)


def falling(pairs):
    return sorted(pairs, key=lambda pair: -float(pair[0]))


def as_records(pairs, kind):
    """Each takes 8 B: the score from the first byte, and the index from the fifth."""
    layout = np.dtype({"names": ["score", "index"], "formats": [kind, "u4"], "offsets": [0, 4]})
    records = np.zeros(len(pairs), layout)
    records["score"], records["index"] = zip(*pairs)
    return records.view(kind)


def pointer(tensor, kind="float"):
    return f"(__ubuf__ {kind}*){tensor}.GetPhyAddr()"


def groups():
    for kind in FLOATS:
        to, a = noise(kind), with_ties(kind)
        pairs, own = list(zip(a[:160], INDICES)), "half" if kind == "float16" else "float"
        by_32 = [pair for start in range(0, 160, 32) for pair in falling(pairs[start : start + 32])]
        before = {"to": to, "a": a, "b": to, "c": INDICES}
        pointers = pointer("to", own), pointer("a", own), pointer("c", "uint32_t")
        in_c = f"asc_bitsort({', '.join(pointers)}, 5);"
        whole = (
            f"LocalTensor<{own}> all; Concat(all, a, b, 10); Sort<{own}, true>(to, all, c, b, 5);"
        )
        for name, code, results in (
            ("Sort32", "Sort32(to, a, c, 5);", by_32),
            ("asc_bitsort", in_c, by_32),
            ("Sort in groups", f"Sort<{own}, false>(to, a, c, b, 5);", by_32),
            ("Sort of all", whole, falling(pairs)),
        ):
            yield Case(
                f"{name} {kind}", code, before, {"to": starting(to, as_records(results, kind))}
            )
        before = {"to": to, "too": noise("uint32"), "a": as_records(pairs, kind)}
        after = {"to": starting(to, a[:160]), "too": starting(before["too"], INDICES[:160])}
        yield Case(f"Extract {kind}", "Extract(to, too, a, 5);", before, after)


def merging(name, kind, call, lengths, used=4, stops=False, repeats=1):
    """The lists lie one after another. `taken` goes to `too` if the merge may stop early."""
    to, counts, pairs = noise(kind), noise("uint32"), iter(zip(with_ties(kind), INDICES))
    source, results, taken = [], [], []
    for _ in range(repeats):
        lists = [falling([next(pairs) for _ in range(length)]) for length in lengths]
        source += [pair for each in lists for pair in each]
        left = [list(each) for each in lists[:used]]
        while all(left) if stops else any(left):
            best = max((each for each in left if each), key=lambda each: each[0][0])
            results.append(best.pop(0))
        taken = [len(whole) - len(rest) for whole, rest in zip(lists, left)]
    starts = np.cumsum([0, *lengths[:3]]) * 8 // to.itemsize
    code = f"""uint16_t n[4] = {{{str(lengths)[1:-1]}}}, taken[4];
        MrgSortSrcList lists({", ".join(f"a[{start}]" for start in starts)});
        {call.format(stops=int(stops), valid=2**used - 1, repeats=repeats)}"""
    after = {"to": starting(to, as_records(results, kind))}
    if stops:
        code += f"for (int i = 0; i < {used}; i++) too.SetValue(i, taken[i]);"
        after["too"] = starting(counts, taken)
    before = {"to": to, "too": counts, "a": as_records(source, kind)}
    return Case(f"MrgSort {name} {kind}", code, before, after)


def merges():
    uneven = [30, 7, 41, 18]
    call = """MrgSort(to, lists, MrgSort4Info(n, {stops}, {valid}, {repeats}));
        GetMrgSortResult(taken[0], taken[1], taken[2], taken[3]);"""
    for kind in FLOATS:
        for used in (2, 3, 4):
            yield merging(f"of {used}", kind, call, uneven, used)
        yield merging("until a list ends", kind, call, uneven, stops=True)
        yield merging("with repeats", kind, call, [20] * 4, repeats=3)
    yield merging("with an empty list", "float32", call, [9, 0, 5, 3])
    call = """uint32_t counts[4]; MrgSort<float, true>(to, lists, n, counts, {valid}, 1);
        for (int i = 0; i < 4; i++) taken[i] = counts[i];"""
    yield merging("of the library", "float32", call, uneven, 3, stops=True)
    starts = ", ".join(pointer(f"lists.src{number}") for number in (1, 2, 3, 4))
    call = f"""__ubuf__ float* starts[] = {{{{{starts}}}}};
        asc_mrgsort4({pointer("to")}, starts, 1, n[0], n[1], n[2], n[3], true, 15);
        asc_get_vms4_sr(taken);"""
    yield merging("of the C API", "float32", call, uneven, stops=True)


def library_sorts():
    for kind in NUMBERS.split():
        to, a, numbers = noise(kind), with_ties(kind), noise("uint32")
        before, keys = {"to": to, "too": numbers, "a": a}, a[:150].tolist()
        for name, options, falls in (("rising", "", False), ("falling", ", false, FALLING", True)):
            order = sorted(range(150), key=keys.__getitem__, reverse=falls)
            code = f"Sort<std::decay_t<decltype(a)>::PrimType{options}>(to, too, a, 150);"
            after = {"to": starting(to, a[order]), "too": starting(numbers, order)}
            yield Case(f"Sort {name} {kind}", code, before, after)
    to, a, numbers, given = (
        noise("float32"),
        with_ties("float32"),
        noise("int64"),
        noise("int64", 1),
    )
    before = {"to": to, "too": numbers, "a": a, "b": given, "c": noise("uint8")}
    order = sorted(range(150), key=a.__getitem__)
    after = {"to": starting(to, a[order])}
    yield Case("Sort without indices", "Sort(to, a, c, 150);", before, after)
    after = after | {"too": starting(numbers, given[order])}
    yield Case("Sort with given indices", "Sort(to, too, a, b, c, 150);", before, after)


BENCH = Bench(
    [*groups(), *merges(), *library_sorts()],
    "constexpr SortConfig FALLING = {SortType::RADIX_SORT, true};",
)


@pytest.mark.parametrize("case", BENCH.cases, ids=str)
def test_a_sort_follows_the_vendors_rule(case):
    BENCH.check(case)


def test_every_row_is_tested_with_every_type():
    assert not BENCH.untested("sorts")
