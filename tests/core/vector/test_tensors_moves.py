"""The memory-based calls that only move elements, against the vendor's rules in plain NumPy."""

import numpy as np
import pytest
from tensor_bench import NUMBERS, Bench, Case, Counted, Repeated, changed, noise, size_of, starting

OWN_TYPE = "std::decay_t<decltype(a)>::PrimType"


def gathers_and_scatters():
    """The offsets are in bytes from a base. Each repeat takes a whole repeat's worth of them."""
    for kind in NUMBERS.split():
        to, a, size = noise(kind), noise(kind, 1), size_of(kind)
        indices = np.random.default_rng(0).permutation(500).astype(np.uint32)
        before = {"to": to, "a": a, "c": indices * size}
        calls = [(Counted(150), "150")]
        if size > 1:
            calls.append((Repeated(None, 3, ((1, 11),)), f"bits{size}, 3, 11"))
        for form, given in calls:
            repeat, lane = form.lanes(size)
            in_order, listed = (
                form.places(size, size, 0),
                3 + indices[repeat * (256 // size) + lane],
            )
            for name, after in (
                ("Gather", changed(to, in_order, a[listed])),
                ("Scatter", changed(to, listed, a[in_order])),
            ):
                code = f"{name}(to, a, c, {3 * size}, {given});"
                yield Case(f"{name} {kind}, {form}", code, before, {"to": after})


def whole_blocks():
    blocks = np.random.default_rng(0).integers(0, 128, 24, np.uint32)
    for kind in NUMBERS.split():
        to, a, size = noise(kind), noise(kind, 1), size_of(kind)
        before = {"to": to, "a": a, "c": 32 * blocks}
        places = Repeated(256 // size).places(size, size, 0)
        after = changed(to, places, a.reshape(128, -1)[blocks].ravel())
        yield Case(f"Gatherb {kind}", "Gatherb(to, a, c, 3, {2, 17});", before, {"to": after})
        after = changed(to, places, a[:24].repeat(32 // size))
        yield Case(f"Brcb {kind}", "Brcb(to, a, 3, {2, 17});", before, {"to": after})


def interleavings():
    for kind in NUMBERS.split():
        to, a, b = (noise(kind, seed) for seed in range(3))
        before = {"to": to, "too": to, "a": a, "b": b}
        joined, mixed = np.concatenate([a[:150], b[:150]]), np.empty(300, a.dtype)
        mixed[::2], mixed[1::2] = a[:150], b[:150]
        for name, code, first, second in (
            ("Interleave", "Interleave(to, too, a, b, 150);", mixed[:150], mixed[150:]),
            ("DeInterleave", "DeInterleave(to, too, a, b, 150);", joined[::2], joined[1::2]),
            ("DeInterleave of one", "DeInterleave(to, too, a, 150);", a[:150:2], a[1:150:2]),
        ):
            after = {"to": starting(to, first), "too": starting(to, second)}
            yield Case(f"{name} {kind}", code, before, after)


def transposes():
    for kind in NUMBERS.split():
        to, a = noise(kind), noise(kind, 1)
        before = {"to": to, "too": to, "a": a, "c": noise("uint8")}
        code = """Transpose(to, a, c, {2, 3, 4, 8, TransposeType::TRANSPOSE_NCHW2NHWC});
            Transpose(too, a, c, {2, 3, 4, 8, TransposeType::TRANSPOSE_NHWC2NCHW});"""
        after = {
            "to": starting(to, a[:192].reshape(2, 3, 4, 8).transpose(0, 2, 3, 1).ravel()),
            "too": starting(to, a[:192].reshape(2, 4, 8, 3).transpose(0, 3, 1, 2).ravel()),
        }
        yield Case(f"Transpose of channels {kind}", code, before, after)
    to, a = noise("uint16"), noise("uint16", 1)
    before, square = {"to": to, "a": a, "c": noise("uint8")}, a[:256].reshape(16, 16).T.ravel()
    for code in (
        "Transpose(to, a);",
        "Transpose(to, a, c, {0, 0, 16, 16, TransposeType::TRANSPOSE_ND2ND_B16});",
        "asc_transpose((__ubuf__ uint16_t*)to.GetPhyAddr(), (__ubuf__ uint16_t*)a.GetPhyAddr());",
    ):
        yield Case(code[:20], code, before, {"to": starting(to, square)})
    yield Case("Transpose in place", "Transpose(a, a);", before, {"a": starting(a, square)})


def transposed_blocks(to, a, shifts, to_high=False, a_high=False):
    """The source's list is every third block, and the destination's every second.

    `shifts` has the blocks by which each repeat moves the destination's list and the source's.
    """
    result, source = to.copy().reshape(128, -1), a.reshape(128, -1)
    for to_shift, a_shift in shifts:
        rows, targets = source[3 * np.arange(16) + a_shift], 2 * np.arange(16) + to_shift
        if a.itemsize == 1:
            half = rows[:, 16:] if a_high else rows[:, :16]
            result[targets, slice(16, 32) if to_high else slice(16)] = half.T
        else:
            result[targets] = rows.T.reshape(16, -1)
    return {"to": result.ravel()}


def lists_of_blocks():
    def listing(kind, target, source):
        return f"""{kind} targets[16], sources[16];
            for (int n = 0; n < 16; n++) targets[n] = {target}, sources[n] = {source};"""

    target, source = "to.GetPhyAddr() + 64 * n", "a.GetPhyAddr() + 96 * n"
    addresses, twice = listing("uint64_t", target, source), [(0, 0), (33, 1)]
    for kind in NUMBERS.split():
        to, a = noise(kind), noise(kind, 1)
        code = (
            f"{addresses} TransDataTo5HD<{OWN_TYPE}>(targets, sources, {{true, false, 2, 33, 1}});"
        )
        yield Case(
            f"TransDataTo5HD {kind}",
            code,
            {"to": to, "a": a},
            transposed_blocks(to, a, twice, True),
        )
    for bits in (8, 16, 32):
        to, a, pointer = noise(f"uint{bits}"), noise(f"uint{bits}", 1), f"__ubuf__ uint{bits}_t*"
        lists = listing("Pointer", f"Pointer({target})", f"Pointer({source})")
        code = f"""using Pointer = {pointer}; {lists}
            asc_set_va_reg(VA0, targets); asc_set_va_reg(VA1, targets + 8);
            asc_set_va_reg(VA2, sources); asc_set_va_reg(VA3, sources + 8);
            asc_transto5hd_b{bits}(VA0, VA2, 2, 33, 1{", false, true" * (bits == 8)});"""
        after = transposed_blocks(to, a, twice, False, True)
        yield Case(f"asc_transto5hd_b{bits}", code, {"to": to, "a": a}, after)
    to, a = noise("float16"), noise("float16", 1)
    code = listing("LocalTensor<half>", "to[32 * n]", "a[48 * n]")
    code += "TransDataTo5HD(targets, sources, {false, false, 1, 5, 7});"
    after = transposed_blocks(to, a, [(5, 7)])
    yield Case("a single repeat starts one stride on", code, {"to": to, "a": a}, after)
    code = f"""for (int n = 0; n < 16; n++) c.SetValue(n, {target}), c.SetValue(16 + n, {source});
        TransDataTo5HD<half>(c, c[16], {{false, false, 2, 33, 1}}); Duplicate(c, 0, 32);"""
    before = {"to": to, "a": a, "c": np.zeros(32, np.uint64)}
    yield Case("lists in tensors", code, before, transposed_blocks(to, a, twice))


def broadcasts():
    def broadcasting(name, kind, call, given, wanted):
        to, a = noise(kind), noise(kind, 1)
        values = np.broadcast_to(a[: np.prod(given)].reshape(given), wanted).ravel()
        code = (
            f"uint32_t given[] = {{{str(given)[1:-1]}}}, wanted[] = {{{str(wanted)[1:-1]}}}; {call}"
        )
        before = {"to": to, "a": a, "c": noise("uint8")}
        return Case(f"Broadcast {name} {kind}", code, before, {"to": starting(to, values)})

    for kind in NUMBERS.split():
        call = f"Broadcast<{OWN_TYPE}, 2, 1>(to, a, wanted, given);"
        yield broadcasting("of a column", kind, call, [5, 1], [5, 11])
    call = "Broadcast<float, 2, 0>(to, a, wanted, given, c);"
    yield broadcasting("of a row", "float32", call, [1, 16], [5, 16])
    for is_padded in ("false", "true"):  # the chip's library takes no notice of it
        call = f"""BroadcastTiling tiling;
            GetBroadcastTilingInfo<float>(4, wanted, given, {is_padded}, tiling);
            Broadcast<float>(to, a, wanted, given, &tiling);"""
        yield broadcasting(
            f"with srcInnerPad {is_padded}", "float32", call, [1, 3, 1, 5], [2, 3, 4, 5]
        )


BENCH = Bench(
    [
        *gathers_and_scatters(),
        *whole_blocks(),
        *interleavings(),
        *transposes(),
        *lists_of_blocks(),
        *broadcasts(),
    ]
)


@pytest.mark.parametrize("case", BENCH.cases, ids=str)
def test_a_move_follows_the_vendors_rule(case):
    BENCH.check(case)


def test_every_row_is_tested_with_every_type():
    assert not BENCH.untested("moves")
