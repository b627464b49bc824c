"""The other spellings of the register instructions: the C API, and the older names of `Reg`."""

import operator

import numpy as np
import pytest
from register_bench import (
    Case,
    Group,
    failures,
    interleaved,
    lowest_bits,
    mask,
    packed,
    padded,
    register,
)
from register_numbers import DTYPES, IN_CPP, bits_of, to_floats, whole, wrapped


def quarters(kind, random, count):
    """Small multiples of a quarter, whose sums and products are exact.

    Integers drop the fraction.
    """
    values = random.integers(1, 40, count) * random.choice([-0.25, 0.25], count)
    return values.astype(np.int64 if "int" in kind else float).astype(DTYPES[kind])


def in_c(code, rule, target=None, ulps=0):
    """A case whose result is in `r`, or in `w` if it has another type."""
    if not target:
        return Case("", f"{code}; asc_storealign(out, r, all);", rule, ulps)
    element = IN_CPP[target]
    return Case(
        "", f"vector_{element} w; {code}; asc_storealign(({element}*)out, w, all);", rule, ulps
    )


def mask_in_c(code, rule):
    return Case("", f"{code}; asc_storealign((uint32_t*)out, k);", lambda g: packed(rule(g)))


def zeroing(name, operands, function, ulps=0):
    """`c` is what the result held before."""

    def rule(given):
        return given.zeroing(function(*(getattr(given, each) for each in operands)))

    return in_c(f"asc_{name}(r, {', '.join(operands.replace('c', ''))}, m)", rule, ulps=ulps)


def precisely(function):
    return lambda *values: function(*(e.astype(float) for e in values)).astype(np.float32)


def on_floats():
    for name, function in [
        ("add", np.add),
        ("mul", np.multiply),
        ("max", np.maximum),
        ("min", np.minimum),
    ]:
        yield zeroing(name, "ab", function)
        yield zeroing(f"{name}_scalar", "as", function)
    for name, operands, function in [
        ("sub", "ab", np.subtract),
        ("div", "ab", np.divide),
        ("abs", "a", np.abs),
        ("neg", "a", np.negative),
        ("relu", "a", lambda a: np.maximum(a, 0)),
        ("prelu", "ab", lambda a, b: np.where(a > 0, a, a * b)),
        ("leakyrelu", "as", lambda a, s: np.where(a > 0, a, a * s)),
        ("abs_sub", "ab", lambda a, b: np.abs(a - b)),
        ("axpy", "asc", lambda a, s, c: a * s + c),
        ("madd", "abc", lambda a, b, c: c * a + b),
        ("duplicate", "a", lambda a: a[:1]),
        ("duplicate_scalar", "s", lambda s: s),
        ("ceil", "a", np.ceil),
        ("floor", "a", np.floor),
        ("rint", "a", np.rint),
        ("trunc", "a", np.trunc),
        ("round", "a", lambda a: np.trunc(a + np.copysign(0.5, a))),
    ]:
        yield zeroing(name, operands, function)
    for name, function in [("exp", np.exp), ("ln", np.log), ("sqrt", np.sqrt)]:
        yield zeroing(name, "a", precisely(function), ulps=1)
    yield zeroing("exp_sub", "ab", precisely(lambda a, b: np.exp(a - b)), ulps=1)
    yield in_c("asc_select(r, a, b, m)", lambda g: np.where(g.on, g.a, g.b))
    code = "const R first = a; const vector_bool on = m; asc_add(r, first, b, on)"
    yield in_c(code, lambda g: g.zeroing(g.a + g.b))
    yield in_c("asc_copy(r, a, m)", lambda g: np.where(g.on, g.a, g.c))
    for name in ("lt", "le", "gt", "ge", "eq", "ne"):
        yield from comparisons(name, getattr(operator, name))
    for place, name in enumerate(["asc_muls", "asc_muls_v2"]):
        yield in_c(
            f"{name}(w, a, s, m)",
            lambda g, place=place: in_slots(g.zeroing(g.a * g.s).astype(np.float16), place),
            "float16",
        )


def comparisons(name, holds):
    yield mask_in_c(f"asc_{name}(k, a, b, m)", lambda g: lowest_bits(g.on & holds(g.a, g.b)))
    yield mask_in_c(f"asc_{name}_scalar(k, a, s, m)", lambda g: lowest_bits(g.on & holds(g.a, g.s)))


def in_slots(values, place, places=2):
    slots = np.zeros((len(values), places), values.dtype)
    slots[:, place] = values
    return slots


def both(code, rule):
    """A case with two results, in `r` and `q`."""
    stores = "asc_storealign(out, r, all); asc_storealign(out, q, 256 / sizeof(T), all);"
    return Case("", f"R q; {code}; {stores}", rule)


def on_integers():
    for name in ("and", "or", "xor"):
        yield zeroing(name, "ab", getattr(np, f"bitwise_{name}"))
    yield zeroing("not", "a", np.invert)
    for name, shift in [("shiftleft", np.left_shift), ("shiftright", np.right_shift)]:
        code = f"asc_{name}_scalar(r, a, 3, m)"
        yield in_c(code, lambda g, shift=shift: g.zeroing(shift(g.a, 3)))
        code = f"asc_duplicate_scalar(r, 2); asc_{name}(r, a, r, m)"
        yield in_c(code, lambda g, shift=shift: g.zeroing(shift(g.a, 2)))
    yield both("asc_mull(r, q, a, b, m)", lambda g: [g.zeroing(g.a * g.b >> n) for n in (0, 31)])
    yield in_c("asc_addc(k, r, a, b, n, m)", lambda g: g.zeroing(g.a + g.b + g.n[::4]))
    yield in_c("asc_subc(k, r, a, b, n, m)", lambda g: g.zeroing(g.a - g.b - ~g.n[::4]))
    yield mask_in_c("asc_add(k, r, a, b, m)", carries)
    yield mask_in_c("asc_sub(k, r, a, b, m)", borrows_nothing)
    yield in_c("asc_arange(r, s)", lambda g: g.s + np.arange(64, dtype=np.int32))
    yield in_c("asc_arange_descend(r, s)", lambda g: g.s + np.arange(64, dtype=np.int32)[::-1])


def carries(given):
    return lowest_bits(given.on & (bits_of(given.a) + bits_of(given.b) < bits_of(given.a)))


def borrows_nothing(given):
    return lowest_bits(given.on & (bits_of(given.a) >= bits_of(given.b)))


def reductions(spell, names):
    """`names` has the sum, maximum and minimum, then the three by block, then the sum by pair."""

    def reduced(function, neutral, groups):
        def rule(given):
            values = np.where(given.on, given.a, np.float32(neutral)).reshape(groups, -1)
            found = function(values, axis=1)
            has_index = groups == 1 and neutral != 0
            index = wrapped([(values == found).argmax()] if has_index else [], np.float32)
            return padded(np.concatenate([found, index]))

        return rule

    kinds = (np.sum, 0), (np.max, -np.inf), (np.min, np.inf)
    rules = [
        *(reduced(*each, groups) for groups in (1, 8) for each in kinds),
        reduced(np.sum, 0, 32),
    ]
    return [
        spell(f"{name}(r, a, m)", rule) for name, rule in zip(names.split(), rules, strict=True)
    ]


def prefix_sums(given):
    return (given.on.cumsum() - given.on).astype(given.dtype)


def rearranging():
    def unzipped(given):
        return np.concatenate([given.a, given.b]).reshape(-1, 2).T

    yield in_c("asc_squeeze(r, a, m)", lambda g: padded(g.a[g.on]))
    yield in_c("asc_unsqueeze(r, m)", prefix_sums)
    yield both("asc_intlv(r, q, a, b)", lambda g: interleaved(g.a, g.b))
    yield both("asc_deintlv(r, q, a, b)", unzipped)
    yield in_c("asc_gather(r, a, (vector_uint32_t&)b)", lambda g: g.a[g.b % 64])
    yield in_c("asc_pack(w, a)", lambda g: padded(g.a.astype(np.uint16)), "uint16")
    yield in_c("asc_pack_v2(w, a)", lambda g: np.roll(padded(g.a.astype(np.uint16)), 64), "uint16")
    yield in_c("asc_unpack_lower(w, a)", lambda g: g.a[:32].astype(np.int64), "int64")
    yield in_c("asc_unpack_upper(w, a)", lambda g: g.a[32:].astype(np.int64), "int64")


def histograms():
    def case(name, half, hits):
        def rule(given):
            bins = np.arange(128)[:, None] + 128 * half
            return 7 + hits(given.a[given.on], bins).sum(axis=1, dtype=np.uint16)

        code = f"asc_duplicate_scalar(w, 7); asc_{name}_histogram_bin{half}(w, a, m)"
        return in_c(code, rule, "uint16")

    for half in (0, 1):
        yield from (case("frequency", half, np.equal), case("cumulative", half, np.less_equal))


def unpacked(data):
    return np.unpackbits(data.view(np.uint8), bitorder="little")


def masks():
    nothing = np.zeros(128, bool)
    for code, rule in [
        ("k = asc_create_mask_b8(PAT_M3)", lambda g: np.arange(256) % 3 == 0),
        ("k = asc_create_mask_b16(PAT_VL8)", lambda g: lowest_bits(np.arange(128) < 8)),
        ("k = asc_create_mask_b32(PAT_H)", lambda g: lowest_bits(np.arange(64) < 32)),
        (
            "uint32_t count = 70; asc_update_mask_b32(count); k = asc_update_mask_b16(count)",
            lambda g: lowest_bits(np.arange(128) < 6),
        ),
        ("k = asc_get_mask_spr_b32()", lambda g: unpacked(np.uint64([0xF3])).repeat(4)),
        ("asc_and(k, m, n, all)", lambda g: g.m & g.n),
        ("asc_or(k, m, n, all)", lambda g: g.m | g.n),
        ("asc_xor(k, m, n, all)", lambda g: g.m ^ g.n),
        ("asc_not(k, n, m)", lambda g: ~g.n & g.m),
        ("asc_select(k, n, all, m)", lambda g: g.n | ~g.m),
        ("asc_copy(k, n, m)", lambda g: g.n & g.m),
        ("asc_copy(k, (vector_uint32_t&)a, 2)", lambda g: unpacked(g.a[4:6]).repeat(4)),
        ("asc_pack(k, m)", lambda g: [g.m[::2], nothing]),
        ("asc_pack_v2(k, m)", lambda g: [nothing, g.m[::2]]),
        ("asc_unpack_lower(k, m)", lambda g: interleaved(g.m[:128], nothing)),
        ("asc_unpack_upper(k, m)", lambda g: interleaved(g.m[128:], nothing)),
        ("vector_bool high; asc_intlv_b8(k, high, m, n)", lambda g: interleaved(g.m, g.n)[:256]),
        (
            "vector_bool odds; asc_deintlv_b32(k, odds, m, n)",
            lambda g: np.concatenate([g.m, g.n]).reshape(-1, 4)[::2],
        ),
        # For a mask, an offset is in bytes.
        ("asc_loadalign(k, (uint32_t*)in, 64)", lambda g: unpacked(g.x[16:24])),
        ("asc_loadalign_upsample(k, (uint32_t*)in)", lambda g: unpacked(g.x[:4]).repeat(2)),
        ("asc_loadalign_downsample(k, (uint32_t*)in)", lambda g: unpacked(g.x[:16])[::2]),
        (
            "auto p = (uint32_t*)in;" + "asc_loadalign_postupdate(k, p, 64);" * 2,
            lambda g: unpacked(g.x[16:24]),
        ),
    ]:
        yield mask_in_c(code, rule)
    code = """auto p = (uint32_t*)out;
        asc_storealign_pack_postupdate(p, m, 16); asc_storealign(p, n, 16);"""
    yield Case("", code, lambda g: g.written(np.r_[:16, 32:64], packed([*g.m[::2], *g.n]), 64))


def loads(kind):
    """Each starts 32 elements on: by an offset, by an address register, or after an update."""
    rules = {
        "": lambda x: x,
        "_brc_elem": lambda x: x[:1].repeat(256),
        "_upsample": lambda x: x.repeat(2),
        "_downsample": lambda x: x[::2],
        "_unpack": lambda x: in_slots(x, 0).ravel(),
        "_brc_datablock": lambda x: np.tile(x[:16], 8),
        "_brc_elem2datablock": lambda x: x.repeat(16),
    }
    if kind == "uint8":
        rules = {"_unpack4": lambda x: in_slots(x, 0, 4).ravel()}
    for suffix, rule in rules.items():
        name, step = (
            f"asc_loadalign{suffix}",
            f"asc_update_addr_reg_b{8 * DTYPES[kind].itemsize}(32)",
        )
        for code in (
            f"{name}(r, in, 32)",
            f"for (uint16_t i = 0; i < 2; i++) {name}(r, in, {step})",
            "T* p = in;" + f"{name}_postupdate(r, p, 32);" * 2,
        ):
            yield in_c(code, lambda g, rule=rule: rule(g.x[32:])[: g.lanes])


def address_register():
    """The first stride goes with the outermost loop."""

    def rule(given):
        return given.x[[np.dot(each, (200, 72, 24, 8)) for each in np.ndindex(2, 3, 2, 2)]]

    loops = "".join(f"for (uint16_t {e} = 0; {e} < {n}; {e}++)" for e, n in zip("ijpq", "2322"))
    code = f"""{loops} {{
        addr_reg offset = asc_update_addr_reg_b32(200, 72, 24, 8);
        asc_loadalign(r, in, offset); asc_storealign_1st_postupdate(out, r, 1);
    }}"""
    return Case("", code, rule)


def masked(given, dtype=np.int32):
    return np.where(given.on, given.a.astype(dtype), given.blank(64, dtype))


def every_other_block(given):
    return given.written(np.arange(120) // 8 % 2 == 0, masked(given), 120)


def squeezed(given):
    return given.written(1 + np.arange(given.on.sum()), given.a[given.on], 65)


def scattered(given):
    return given.written((63 - np.arange(64))[given.on], given.a[given.on], 64)


def copied(given):
    return given.written(slice(1, None), given.x[3:131], 129)


def moves():
    yield address_register()
    yield both("asc_loadalign_deintlv(r, q, in, 8)", lambda g: g.x[8:136].reshape(-1, 2).T)
    yield in_c("asc_loadalign(r, in, 2, 1, all)", lambda g: g.x.reshape(-1, 8)[1:17:2])
    yield in_c("asc_load(r, in + 3)", lambda g: g.x[3:67])
    falling = "vector_uint32_t index; asc_arange_descend((vector_int32_t&)index, 0);"
    yield in_c(f"{falling} asc_gather(r, in, index, m)", lambda g: g.zeroing(g.a[::-1]))
    code = f"{falling} asc_mul_scalar(index, index, 32, all); asc_gather_datablock(r, in, index)"
    yield in_c(code, lambda g: g.x.reshape(-1, 8)[:55:-1])
    states = "vector_load_unalign held; vector_store_unalign kept; T *from = in + 3, *to = out + 1;"
    twice = f"{states} asc_loadunalign_pre(held, from); for (uint16_t i = 0; i < 2; i++)"
    for code, rule in [
        ("asc_storealign(out + 8, a, -8, m);", masked),
        ("asc_storealign_pack(out, a, m);", lambda g: masked(g, np.int16)),
        ("asc_storealign_pack_quarter(out, a, m);", lambda g: masked(g, np.int8)),
        ("asc_storealign_1st(out, a, 3);", lambda g: g.written([3], g.a[:1], 4)),
        ("asc_storealign_intlv(out, a, b);", lambda g: interleaved(g.a, g.b)),
        ("asc_storealign(out, a, 2, 0, m);", every_other_block),
        (
            "asc_storealign_postupdate(out, a, 64, m); asc_storealign(out, b, all);",
            lambda g: [masked(g), g.b],
        ),
        # This form takes its pointer by value.
        (
            "asc_storealign_postupdate(out, a, 1, 5, m); asc_storealign(out + 64, b, all);",
            lambda g: [masked(g), g.b],
        ),
        ("asc_store(out + 1, a, 9);", lambda g: g.written(slice(1, None), g.a[:9], 10)),
        (f"{falling} asc_scatter(out, a, index, m);", scattered),
        (f"{falling} asc_scatter(a, out, index, m);", scattered),
        (
            f"""{twice} {{
                asc_loadunalign(r, held, from + 64 * i); asc_storeunalign(to + 64 * i, kept, r, 64);
            }}
            asc_storeunalign_post(to, kept, 128);""",
            copied,
        ),
        (
            f"""{twice} {{
                asc_loadunalign_postupdate(r, held, from, 64);
                asc_storeunalign_postupdate(to, kept, r, 64);
            }}
            asc_storeunalign_post_postupdate(to, kept, 0);""",
            copied,
        ),
        (
            f"""{states} asc_clear_ar_spr(); asc_squeeze_with_status(r, a, m);
            asc_storeunalign_postupdate(out + 1, kept, r); asc_storeunalign_post(out + 1, kept);""",
            squeezed,
        ),
        (
            """asc_storealign(out, a, all); asc_mem_bar(VST_VLD);
            asc_loadalign_brc_elem(r, out + 5); asc_storealign(out + 64, r, all);""",
            lambda g: [g.a, g.a[[5] * 64]],
        ),
    ]:
        yield Case("", code, rule)


def conversions():
    """The name has the rounding, whether it saturates, and the place in a slot."""
    modes = {"rn": "RINT", "rna": "ROUND", "rd": "FLOOR", "ru": "CEIL", "rz": "TRUNC"}

    def to_integers(mode):
        return lambda g: g.zeroing(np.int32([whole(each, mode) for each in g.a.tolist()]))

    def to_halves(mode, place, saturates):
        def rule(given):
            products = (given.a * np.float32(9999.9)).tolist()
            return in_slots(given.zeroing(to_floats(products, np.float16, mode, saturates)), place)

        return rule

    for suffix, mode in modes.items():
        yield in_c(f"asc_float2int32_{suffix}(w, a, m)", to_integers(mode), "int32")
    for suffix, rule in [
        ("rn", to_halves("RINT", 0, False)),
        ("rn_sat", to_halves("RINT", 0, True)),
        ("ro_sat_v2", to_halves("ODD", 1, True)),
    ]:
        code = f"asc_mul_scalar(r, a, 9999.9f, all); asc_float2half_{suffix}(w, r, m)"
        yield in_c(code, rule, "float16")


def widening():
    for place, suffix in enumerate(["", "_v2", "_v3", "_v4"]):
        yield in_c(
            f"asc_uint82uint32{suffix}(w, a, m)",
            lambda g, place=place: g.zeroing(g.a)[place::4].astype(np.uint32),
            "uint32",
        )
    code = """vector_int4x2_t pairs; asc_loadalign(pairs, (int4b_t*)in);
        asc_int4x22int16_v2(w, pairs, all)"""
    yield in_c(code, nibbles_at_place_one, "int16")


def nibbles_at_place_one(given):
    pairs = given.a[1::4].view(np.int8)
    return interleaved(pairs << 4 >> 4, pairs >> 4).astype(np.int16)


def older_on_floats():
    def old(code, rule, ulps=0):
        return register("", f"MicroAPI::{code}", rule, ulps)

    yield old("DataCopy(r, in + 8)", lambda g: g.x[8:72])
    yield old("Copy(r, a, m)", lambda g: np.where(g.on, g.a, g.c))
    yield old("Mula(r, a, b, m)", lambda g: g.zeroing(g.a * g.b + g.c))
    yield old("FusedMulDstAdd(r, a, b, m)", lambda g: g.zeroing(g.c * g.a + g.b))
    yield old("FusedAbsSub(r, a, b, m)", lambda g: g.zeroing(abs(g.a - g.b)))
    yield old("FusedExpSub(r, a, b, m)", lambda g: g.zeroing(precisely(np.exp)(g.a - g.b)), 1)
    yield old("GatherMask(r, a, m)", lambda g: padded(g.a[g.on]))
    code = "CompareScalar<T, CMPMODE::GE>(k, a, s, m)"
    yield mask("", code, lambda g: lowest_bits(g.on & (g.a >= g.s)))
    yield from reductions(
        old,
        """ReduceSum ReduceMax ReduceMin ReduceSumWithDataBlock ReduceMaxWithDataBlock
        ReduceMinWithDataBlock PairReduceSum""",
    )


def older_on_integers():
    falling = "RegTensor<uint32_t> index; Arange<int, IndexOrder::DECREASE_ORDER>((R&)index, 0);"
    yield register("", "PrefixSum(r, m)", prefix_sums)
    yield register("", f"{falling} DataCopyGather(r, in, index, m)", lambda g: g.zeroing(g.a[::-1]))
    yield Case("", f"{falling} DataCopyScatter(out, a, index, m);", scattered)
    yield Case("", "MicroAPI::DataCopy(out, a, m);", masked)
    code = """UnalignReg held, kept; T *from = in + 3, *to = out + 1;
        DataCopyUnAlignPre(held, from);
        for (uint16_t i = 0; i < 2; i++) {
            DataCopyUnAlign(r, held, from, 64); DataCopyUnAlign(to, r, kept, 64);
        }
        DataCopyUnAlignPost(to, kept, 0);"""
    yield Case("", code, copied)
    for code, rule in [
        ("AddCarryOut(k, r, a, b, m)", carries),
        ("SubCarryOut(k, r, a, b, m)", borrows_nothing),
        ("MaskAnd(k, m, n, all)", lambda g: g.m & g.n),
        ("MaskOr(k, m, n, all)", lambda g: g.m | g.n),
        ("MaskXor(k, m, n, all)", lambda g: g.m ^ g.n),
        ("MaskNot(k, m, all)", lambda g: ~g.m),
        ("MaskSel(k, n, all, m)", lambda g: g.n | ~g.m),
        ("MaskPack(k, m); MaskUnPack(k, k)", lambda g: lowest_bits(g.m[::2])),
    ]:
        yield mask("", code, rule)


C_REDUCTIONS = """asc_reduce_sum asc_reduce_max asc_reduce_min asc_reduce_sum_datablock
asc_reduce_max_datablock asc_reduce_min_datablock asc_pair_reduce_sum"""
KERNELS = {
    "the C API": [
        Group(
            "float32", [*on_floats(), *reductions(in_c, C_REDUCTIONS)], data=quarters, is_in_c=True
        ),
        Group("int32", [*on_integers()], data=quarters, is_in_c=True),
        Group(
            "int32",
            [*rearranging(), *masks(), *moves()],
            before="asc_set_vector_mask(0, 0xF3);",
            is_in_c=True,
        ),
        Group("uint16", [*loads("uint16")], is_in_c=True),
        Group("uint8", [*loads("uint8"), *histograms(), *widening()], is_in_c=True),
        Group("float32", [*conversions()], data=quarters, before="asc_set_ctrl(0);", is_in_c=True),
    ],
    "the older names": [
        Group("float32", [*older_on_floats()], data=quarters),
        Group("int32", [*older_on_integers()]),
    ],
}


@pytest.mark.parametrize("name", KERNELS)
def test_each_name_runs_the_instruction_that_the_vendor_describes(name):
    found = failures(KERNELS[name])
    assert not found, found
