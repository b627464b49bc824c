"""The reductions of tensors, against the vendor's rules. Sums are checked to the last bit."""

import numpy as np
import pytest
from tensor_bench import NUMBERS, Bench, Case, Counted, Repeated, changed, is_float, noise, starting

FLOATS = "float16 float32"
REDUCIBLE = f"int16 uint16 int32 uint32 int64 uint64 {FLOATS}"
EXTREMES = {"Max": np.argmax, "Min": np.argmin}


def tree(values):
    """Adds neighbours, and then the sums of those, in the values' own type."""
    while len(values) > 1:
        values = np.append(values, np.zeros(len(values) % 2, values.dtype))
        values = values[::2] + values[1::2]
    return values[0]


def in_repeats(a, form):
    """As [repeat, lane], with 0 where a lane is off; and which lanes are on."""
    repeat, lane = form.lanes(a.itemsize)
    values = np.zeros((repeat.max() + 1, 256 // a.itemsize), a.dtype)
    is_on = np.zeros(values.shape, bool)
    values[repeat, lane], is_on[repeat, lane] = a[form.places(a.itemsize, a.itemsize, 1)], True
    return values, is_on


def with_ties(kind):
    """Each value occurs many times, so that only the first index is right."""
    return np.random.default_rng(1).choice(noise(kind, 1)[:20], len(noise(kind)))


def as_bits(index, dtype):
    return np.array([index], f"u{dtype.itemsize}").view(dtype)[0]


def sums_of_all():
    def by_repeats(values):
        return tree(np.array([tree(row) for row in values]))

    def by_lanes(values):
        return tree(np.array([tree(column) for column in values.T]))

    for kind in REDUCIBLE.split():
        to, a = noise(kind), noise(kind, 1)
        lanes, before = 256 // a.itemsize, {"to": to, "a": a, "b": a}
        # With a count, up to 1,024 B are first added lane by lane.
        counts = [
            lanes // 2,
            2 * lanes - 3,
            3 * lanes,
            *range(4 * lanes - 5, 4 * lanes + 2),
            13 * lanes + 5,
        ]
        totals = []
        for count in counts:
            values, _ = in_repeats(a, Counted(count))
            totals.append(by_lanes(values) if len(values) <= 4 else by_repeats(values))
        code = f"""int counts[] = {{{", ".join(map(str, counts))}}};
            for (int n = 0; n < {len(counts)}; n++) ReduceSum(to[n], a, b, counts[n]);"""
        yield Case(f"ReduceSum {kind}, count", code, before, {"to": starting(to, totals)})
        if kind in FLOATS:
            shapes = [Repeated(None, repeats, ((1, 1), (1, 9))) for repeats in range(1, 9)]
            totals = [by_repeats(in_repeats(a, form)[0]) for form in shapes]
            code = (
                f"for (int n = 0; n < 8; n++) ReduceSum(to[n], a, b, bits{a.itemsize}, n + 1, 9);"
            )
            yield Case(f"ReduceSum {kind}, bits", code, before, {"to": starting(to, totals)})
    to, a = noise("float32"), noise("float32", 1)
    code = """ReduceSum(to, a, a, 64); ReduceMax(to[1], a, a, 64);
        to.SetValue(2, GetReduceRepeatSumSpr<float>());"""
    after = starting(to, [tree(a[:64]), a[:64].max(), tree(a[:64])])
    yield Case("Scalar reads the last sum", code, {"to": to, "a": a}, {"to": after})


def extremes_of_all():
    """The index is the element's in the source, so the gaps between the repeats count."""
    for name, find in EXTREMES.items():
        for kind in REDUCIBLE.split():
            to, a, form = noise(kind), with_ties(kind), Repeated(None, 5, ((1, 1), (1, 11)))
            a[:150] = np.sort(a)[len(a) // 2]  # so that the extremes lie in later repeats
            first = find(a[:300])
            results = [a[first], as_bits(first, a.dtype), a[first]]
            code = f"Reduce{name}(to, a, b, 300, true); Reduce{name}(to[2], a, b, 300);"
            after = starting(to, results)
            if a.itemsize < 8:
                places = form.places(a.itemsize, a.itemsize, 1)
                first = places[find(a[places])]
                after[4:6] = a[first], as_bits(first, a.dtype)
                code += f"Reduce{name}(to[4], a, b, bits{a.itemsize}, 5, 11, true);"
            yield Case(f"Reduce{name} {kind}", code, {"to": to, "a": a, "b": a}, {"to": after})
    to, a = noise("uint32"), np.zeros(64, np.uint32)
    code = "ReduceMax(to, a, a, bits4, 1, 8, true);"
    after = starting(to, [0, Repeated().is_on(4).argmax()])
    yield Case("the index is of a lane that is on", code, {"to": to, "a": a}, {"to": after})
    to, a = noise("float32"), np.float32([1, np.inf, np.nan, 2])
    after = starting(to, [np.nan, np.nan])
    code = "ReduceMax(to, a, a, 4); ReduceMin(to[1], a, a, 4);"
    yield Case("NaN wins", code, {"to": to, "a": a}, {"to": after})


def in_groups(name, call, to, a, results):
    """`results` has a row for each repeat. The destination's stride is two such rows."""
    results = np.array(results, to.dtype).reshape(3, -1)
    width = results.shape[1]
    places = 2 * width * np.arange(3)[:, None] + np.arange(width)
    code = call.format(mask=f"bits{a.itemsize}", strides="2, 3, 5")
    return Case(name, code, {"to": to, "a": a}, {"to": changed(to, places, results)})


def each_repeat():
    for kind in f"int16 uint16 int32 uint32 {FLOATS}".split():
        a = noise(kind, 1)
        to = noise(kind if is_float(a.dtype) else kind.replace("16", "32"))
        sums = [tree(row) for row in in_repeats(a, Repeated())[0].astype(to.dtype)]
        call = "ReduceRepeat<ReduceType::SUM>(to, a, {mask}, 3, {strides});"
        yield in_groups(f"ReduceRepeat SUM {kind}", call, to, a, sums)
        if kind == "float32":
            call = "WholeReduceSum(to, a, {mask}, 3, {strides});"
            yield in_groups("WholeReduceSum", call, to, a, sums)

        to, a = noise(kind), with_ties(kind)
        values, is_on = in_repeats(a, Repeated())
        on = np.flatnonzero(is_on[0])
        for name, find in EXTREMES.items():
            lanes = on[find(values[:, on], axis=1)]
            found, indices = values[range(3), lanes], lanes.astype(f"u{a.itemsize}").view(kind)
            orders = {
                "VALUE_INDEX": np.stack([found, indices], axis=1),
                "INDEX_VALUE": np.stack([indices, found], axis=1),
                "ONLY_VALUE": found,
                "ONLY_INDEX": lanes.astype(np.uint32).view(kind),
            }
            for order in list(orders)[: 4 if kind in FLOATS else 1]:
                call = f"ReduceRepeat<ReduceType::{name.upper()}>(to, a, {{mask}}, 3, {{strides}},"
                call += f" ReduceOrder::ORDER_{order});"
                yield in_groups(f"ReduceRepeat {name} {kind} {order}", call, to, a, orders[order])
            if kind == "float32":
                call = f"WholeReduce{name}(to, a, {{mask}}, 3, {{strides}});"
                yield in_groups(f"WholeReduce{name}", call, to, a, orders["VALUE_INDEX"])


def each_block_or_pair():
    """A group with no lane on is written too, as 0, or as the infinity that never wins."""
    for kind in FLOATS.split():
        to, a = noise(kind), noise(kind, 1)
        values, is_on = (each.reshape(24, -1) for each in in_repeats(a, Repeated()))
        assert not is_on.any(axis=1).all()
        for new, old, results in (
            ("ReduceDataBlock<ReduceType::SUM>", "BlockReduceSum", [tree(each) for each in values]),
            (
                "ReduceDataBlock<ReduceType::MAX>",
                "BlockReduceMax",
                values.max(1, where=is_on, initial=-np.inf),
            ),
            (
                "ReduceDataBlock<ReduceType::MIN>",
                "BlockReduceMin",
                values.min(1, where=is_on, initial=np.inf),
            ),
            ("ReducePairElem<ReduceType::SUM>", "PairReduceSum", values[:, ::2] + values[:, 1::2]),
        ):
            yield in_groups(
                f"{new} {kind}", f"{new}(to, a, {{mask}}, 3, {{strides}});", to, a, results
            )
            yield in_groups(
                f"{old} {kind}", f"{old}(to, a, 3, {{mask}}, {{strides}});", to, a, results
            )
    to, a = noise("float16"), np.float16([60000, 60000, -30000, 100])
    for name, setting, total in (
        ("overflows", "", np.inf),
        ("saturates", "SetCtrlSpr<48, 48>(0);", 35584),
    ):
        code = f"{setting} ReduceDataBlock<ReduceType::SUM>(to, a, 4, 1, 1, 1, 8);"
        after = starting(to, [total] + [0] * 7)
        yield Case(f"a sum of halves {name}", code, {"to": to, "a": a}, {"to": after})


def along_an_axis():
    """The rows are packed, whatever srcInnerPad says. The numbers are small, and so exact."""
    for name, kinds, rule, choices in (
        ("Sum", NUMBERS, np.sum, range(8)),
        ("Max", NUMBERS, np.max, range(100)),
        ("Min", NUMBERS, np.min, range(100)),
        ("Mean", "float32", np.mean, range(-50, 50)),
        ("Prod", "float32", np.prod, (-2, -1, 0.5, 1, 3)),
        ("Any", "uint8 float32", np.any, [0] * 9 + [1]),
        ("All", "uint8 float32", np.all, [1] * 9 + [0]),
    ):
        matrix = np.random.default_rng(0).choice(choices, (6, 11))
        for kind in kinds.split():
            to, a = noise(kind), matrix.astype(noise(kind).dtype).ravel()
            call = f"Reduce{name}<std::decay_t<decltype(a)>::PrimType, Pattern::Reduce::"
            code = f"""uint32_t shape[] = {{6, 11}};
                {call}AR>(to, a, shape, true); {call}RA, true>(too, a, c, shape, false);"""
            after = {"to": starting(to, rule(matrix, 1)), "too": starting(to, rule(matrix, 0))}
            before = {"to": to, "too": to, "a": a, "c": noise("uint8")}
            yield Case(f"Reduce{name} {kind} along each axis", code, before, after)


BENCH = Bench(
    [*sums_of_all(), *extremes_of_all(), *each_repeat(), *each_block_or_pair(), *along_an_axis()]
)


@pytest.mark.parametrize("case", BENCH.cases, ids=str)
def test_a_reduction_follows_the_vendors_rule(case):
    BENCH.check(case)


def test_every_row_is_tested_with_every_type():
    assert not BENCH.untested("reductions")
