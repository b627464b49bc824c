"""The register instructions that fill, reduce and rearrange lanes."""

import numpy as np
import pytest
from register_bench import Case, Group, failures, interleaved, other_register, padded, register
from register_numbers import (
    BYTE_FORMATS,
    COMPLEX,
    DTYPES,
    INTEGERS,
    NUMBERS,
    bits_of,
    is_float,
    saturated,
    size_of,
    wrapped,
)

REAL = ["float16", "float32"]
WIDER_SUMS = {"int16": "int32", "uint16": "uint32"}


def filling(kind):
    merging = "MaskMergeMode::MERGING"
    yield register("Duplicate", "Duplicate(r, a, m)", lambda g: g.zeroing(g.a[:1]))
    code = f"Duplicate<T, HighLowPart::LOWEST, {merging}>(r, a, m)"
    yield register("Duplicate Select", code, lambda g: np.where(g.on, g.a[:1], g.c))
    if kind == "hifloat8":  # A scalar of this type is refused.
        return
    yield register("Splat", "Duplicate(r, s)", lambda g: g.s)
    yield register("Move", "Duplicate(r, s, m)", lambda g: g.zeroing(g.s))
    code = f"Duplicate<T, {merging}>(r, s, m)"
    yield register("Move Select", code, lambda g: np.where(g.on, g.s, g.c))


def counting():
    """The scalar is the least value in both orders."""

    def rising(given):
        return given.s + np.arange(given.lanes).astype(given.dtype)

    yield register("Arange", "Arange(r, s)", rising)
    code = "Arange<T, IndexOrder::DECREASE_ORDER>(r, s)"
    yield register("Arange", code, lambda g: rising(g)[::-1])


def tree_sum(values):
    """Neighbours are added first, and every sum is rounded."""
    if len(values) == 1:
        return values
    left, right = np.split(values, 2)
    return tree_sum(left) + tree_sum(right)


def extreme_place(values, is_maximum):
    """Of the first NaN, or else of the first extreme. +0 is greater than -0."""
    if is_float(values.dtype) and np.isnan(values).any():
        return np.isnan(values).argmax()
    keys = [(number, not sign) for number, sign in zip(values.tolist(), np.signbit(values))]
    return keys.index(max(keys) if is_maximum else min(keys))


def reduction(kind, function, name, finish=lambda values: values):
    """A lane that is off counts as 0, or as the end of the range that never wins."""
    target = WIDER_SUMS.get(kind, kind) if name == "SUM" else kind
    dtype = DTYPES[target]
    low, high = (-np.inf, np.inf) if kind in REAL else (np.iinfo(kind).min, np.iinfo(kind).max)
    neutral = np.array({"SUM": 0, "MAX": low, "MIN": high}[name], dtype)

    def rule(given):
        values = np.where(given.on, given.a.astype(dtype), neutral)
        count = {"Reduce": 1, "ReduceDataBlock": 8, "PairReduceElem": given.lanes // 2}[function]
        groups = values.reshape(count, -1)
        if name == "SUM":
            return padded(finish(np.concatenate([*map(tree_sum, groups)])), given.a.nbytes)
        places = [extreme_place(each, name == "MAX") for each in groups]
        found = finish(groups[range(count), places])
        index = wrapped(places if function == "Reduce" else [], dtype)
        return padded(np.concatenate([found, index]), given.a.nbytes)

    row = f"Reduce{name.title()}"
    choice = "PairReduce::SUM" if function == "PairReduceElem" else f"ReduceType::{name}"
    if target != kind:
        return other_register(row, target, f"{function}<{choice}>(w, a, m)", rule)
    return register(row, f"{function}<{choice}>(r, a, m)", rule)


def reductions(kind, **options):
    for name in ("SUM", "MAX", "MIN"):
        yield reduction(kind, "Reduce", name, **options)
        if size_of(kind) < 8:
            yield reduction(kind, "ReduceDataBlock", name, **options)
    if kind in REAL:
        yield reduction(kind, "PairReduceElem", "SUM", **options)


def finite_numbers(kind, random, count):
    """With no NaN to hide the order of a sum, and with each extreme several times."""
    return random.choice(random.normal(size=40) * 100, count).astype(DTYPES[kind])


def zeros_of_both_signs(kind, random, count):
    return random.choice([0.0, -0.0], count).astype(DTYPES[kind])


def two_results(rows, code, rule):
    stores = "StoreAlign(out, r, all); StoreAlign(out + R::REG_NUM * 256 / sizeof(T), q, all);"
    return Case(rows, f"R q = b; {code}; {stores}", rule)


def shuffles():
    def zipped(given):
        return interleaved(given.a, given.b)

    def unzipped(first, second):
        both = np.concatenate([first, second])
        return np.concatenate([both[::2], both[1::2]])

    yield two_results("Interleave Half", "Interleave(r, q, a, b)", zipped)
    yield two_results("DeInterleave Part", "DeInterleave(r, q, a, b)", lambda g: unzipped(g.a, g.b))
    # The results may replace the operands.
    yield two_results("Interleave", "Interleave(r, q, r, q)", lambda g: interleaved(g.c, g.b))
    yield two_results("DeInterleave", "DeInterleave(r, q, r, q)", lambda g: unzipped(g.c, g.b))


def permutation(kind):
    """An index beyond the register wraps round."""
    code = f"Gather(r, a, (RegTensor<uint{8 * size_of(kind)}_t>&)b)"
    return register("Permute", code, lambda g: g.a[bits_of(g.b).astype(np.int64) % g.lanes])


def squeeze():
    return register("Squeeze", "Squeeze(r, a, m)", lambda g: padded(g.a[g.on]))


def unsqueeze():
    def rule(given):
        return wrapped((given.on[:lane].sum() for lane in range(given.lanes)), given.dtype)

    return register("Unsqueeze", "Unsqueeze(r, m)", rule)


def packing(kind, part):
    """It keeps the low half of each element, in one half of the result."""
    target = f"uint{4 * size_of(kind)}"

    def rule(given):
        low = padded(given.a.astype(target))
        return np.roll(low, len(low) // 2) if part == "HIGHEST" else low

    code = f"Pack<{target}_t, T, HighLowPart::{part}>(w, a)"
    return other_register("Pack", target, code, rule)


def unpacking(kind, part, is_pair=False):
    target = kind.replace(str(8 * size_of(kind)), str(16 * size_of(kind)))

    def rule(given):
        return (given.a if is_pair else np.split(given.a, 2)[part == "HIGHEST"]).astype(target)

    code = f"UnPack<{target}_t, T, HighLowPart::{part}>(w, a)"
    return other_register("UnPack", target, code, rule, is_pair=is_pair)


def histogram(half, name):
    """The counts are added to what the result holds, in 16 bits."""

    def rule(given):
        bins = np.arange(128 * half, 128 * (half + 1))[:, None]
        counted = given.a[given.on]
        hits = counted == bins if name == "FREQUENCY" else counted <= bins
        return given.c.view(np.uint16) + hits.sum(axis=1).astype(np.uint16)

    modes = f"HistogramsBinType::BIN{half}, HistogramsType::{name}"
    code = f"w = (RegTensor<uint16_t>&)c; Histograms<T, uint16_t, {modes}>(w, a, m)"
    return other_register("Histograms", "uint16", code, rule)


def cases(kind, is_pair=False):
    size = size_of(kind)
    yield from filling(kind)
    if kind in ["int8", "int16", "int32", "int64", *REAL]:
        yield from counting()
    if kind in INTEGERS[2:] + REAL:
        yield from reductions(kind)
    if kind in ["bool", *NUMBERS] and (size < 8 or is_pair):
        yield from shuffles()
    if kind in NUMBERS and size < 8:
        yield permutation(kind)
    if kind in INTEGERS[:6] + REAL:
        yield squeeze()
    if kind in INTEGERS[:6]:
        yield unsqueeze()
        yield from (unpacking(kind, part) for part in ("LOWEST", "HIGHEST"))
    if kind in ("int32", "uint32"):
        yield unpacking(kind, "LOWEST", is_pair=True)
    if kind in INTEGERS[2:]:
        yield from (packing(kind, part) for part in ["LOWEST", "HIGHEST"][: 2 - is_pair])
    if kind == "uint8":
        yield from (histogram(half, e) for half in (0, 1) for e in ("FREQUENCY", "ACCUMULATE"))


KERNELS = {
    "every type": [
        *(Group(kind, [*cases(kind)]) for kind in ["bool", *NUMBERS, *COMPLEX, *BYTE_FORMATS]),
        *(Group(kind, [*cases(kind, True)], True) for kind in ["int64", "uint64", *COMPLEX]),
    ],
    "the order and the saturation of reductions": [
        *(
            Group(kind, [*reductions(kind)], data=data)
            for kind in REAL
            for data in (finite_numbers, zeros_of_both_signs)
        ),
        Group(
            "float16",
            [*reductions("float16", finish=saturated)],
            before="SetCtrlSpr<48, 48>(0);",
        ),
    ],
}


@pytest.mark.parametrize("name", KERNELS)
def test_each_result_follows_the_vendors_rule(name):
    found = failures(KERNELS[name])
    assert not found, found
