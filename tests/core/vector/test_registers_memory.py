"""The instructions that move data between UB and registers."""

import numpy as np
import pytest
from register_bench import (
    Case,
    Group,
    failures,
    interleaved,
    mask,
    other_register,
    packed,
    register,
)
from register_numbers import BYTE_FORMATS, COMPLEX, NUMBERS, bits_of, size_of

NAMES = """constexpr auto UPDATE = PostLiteral::POST_MODE_UPDATE;
constexpr auto STAY = PostLiteral::POST_MODE_NORMAL;
constexpr auto BLOCKS = DataCopyMode::DATA_BLOCK_COPY;
template <class R> constexpr int lanes = R::REG_NUM * 256 / sizeof(typename R::ActualT);
template <class T> constexpr int block = 32 / sizeof(T);"""


def with_zeros(x, count):
    """Each element has so many zeros after it."""
    return np.stack([x, *[np.zeros_like(x)] * count], axis=1).ravel()


# For each distribution of a load: the sizes of element that it has, and what it makes of UB.
LOADS = {
    "BRC": ((1, 2, 4), lambda x: x[:1].repeat(256)),
    "US": ((1, 2), lambda x: x.repeat(2)),
    "DS": ((1, 2), lambda x: x[::2]),
    "UNPACK": ((1, 2, 4), lambda x: with_zeros(x, 1)),
    "UNPACK4": ((1,), lambda x: with_zeros(x, 3)),
    "E2B": ((2, 4), lambda x: x.repeat(32 // x.itemsize)),
    "BLK": ((1, 2, 4), lambda x: np.tile(x[: 32 // x.itemsize], 8)),
}


def distributed_load(name, size):
    """It starts at the least alignment that the distribution allows."""
    start = {"BRC": 3, "E2B": 8}.get(name, 32 // size)
    distribution = "DIST_BLK" if name == "BLK" else f"DIST_{name}_B{8 * size}"
    code = f"LoadAlign<T, LoadDist::{distribution}>(r, in + {start})"
    return register("LoadAlign", code, lambda g: LOADS[name][1](g.x[start:])[: g.lanes])


def two_registers(size):
    evens_and_odds = f"LoadDist::DIST_DINTLV_B{8 * size}"
    stores = "StoreAlign(out, r, all); StoreAlign(out + lanes<R>, q, all);"

    def parted(given):
        both = given.x[32 // size :][: 2 * given.lanes]
        return np.concatenate([both[::2], both[1::2]])

    for load in (
        f"LoadAlign<T, {evens_and_odds}>(r, q, in + block<T>);",
        f"LoadAlign<T, {evens_and_odds}>(r, q, in, CreateAddrReg<T>(1, block<T>));",
        "T* p = in;" + f"LoadAlign<T, UPDATE, {evens_and_odds}>(r, q, p, block<T>);" * 2,
    ):
        yield Case("LoadAlign Part", f"R q; {load} {stores}", parted)
    # The store ignores its mask.
    for offset in ("", "CreateAddrReg<T>(0, 64),"):
        code = f"StoreAlign<T, StoreDist::DIST_INTLV_B{8 * size}>(out, a, b, {offset} m);"
        yield Case("StoreAlign Join", code, lambda g: interleaved(g.a, g.b))


def masked(given, values):
    """A store leaves the places of the lanes that are off as they were."""
    return np.where(given.on, values, given.blank(given.lanes, values.dtype))


def distributed_stores(size):
    def store(name, rule, start=0):
        code = f"StoreAlign<T, StoreDist::DIST_{name}>(out + {start}, a, m);"
        return Case("StoreAlign", code, rule)

    def low_parts(kept):
        return lambda g: masked(g, bits_of(g.a).astype(f"u{kept}"))

    # Elements of 64 bits are stored as words, and both words obey the lane's mask.
    yield store(f"NORM_B{8 * min(size, 4)}", lambda g: masked(g, g.a))
    if size < 8:
        yield store(f"FIRST_ELEMENT_B{8 * size}", lambda g: g.written([3], g.a[:1], 4), start=3)
    if size > 1:
        yield store(f"PACK_B{8 * size}", low_parts(size // 2))
    if size == 4:
        yield store("PACK4_B32", low_parts(1))


def contiguous(size, is_pair):
    block = 32 // size
    yield register("LoadAlign", "LoadAlign(r, in + block<T>)", lambda g: g.x[block:][: g.lanes])
    yield Case("StoreAlign", "StoreAlign(out, a, m);", lambda g: masked(g, g.a))
    # The pointer moves on after the access.
    code = """T *from = in, *to = out;
        for (uint16_t i = 0; i < 2; i++) {
            LoadAlign<T, UPDATE>(r, from, block<T>); StoreAlign<T, UPDATE>(to, r, lanes<R>, m);
        }"""
    yield Case(
        "LoadAlign StoreAlign", code, lambda g: [masked(g, g.x[n:][: g.lanes]) for n in (0, block)]
    )
    if not is_pair:
        yield address_registers(block)


def address_registers(block):
    """An offset is the sum of each index times its stride, in elements."""

    def rule(given):
        starts = [(7 * i + 2 * j) * block for i in range(2) for j in range(2)]
        return [given.x[start:][: given.lanes] for start in starts]

    code = """for (uint16_t i = 0; i < 2; i++) for (uint16_t j = 0; j < 2; j++) {
        LoadAlign(r, in, CreateAddrReg<T>(i, 7 * block<T>, j, 2 * block<T>));
        StoreAlign(out, r, CreateAddrReg<T>(i, 2 * lanes<R>, j, lanes<R>), all);
    }"""
    return Case("LoadAlign StoreAlign", code, rule)


def four_loops():
    def rule(given):
        return given.x[[8 * np.dot(each, (20, 9, 3, 1)) for each in np.ndindex(2, 2, 2, 2)]]

    loops = "".join(f"for (uint16_t {e} = 0; {e} < 2; {e}++)" for e in "ijpq")
    code = f"""{loops} {{
        LoadAlign(r, in, CreateAddrReg<T>(i, 160, j, 72, p, 24, q, 8));
        StoreAlign<T, UPDATE, StoreDist::DIST_FIRST_ELEMENT_B32>(out, r, 1, all);
    }}"""
    return Case("LoadAlign", code, rule)


def strided(size):
    block = 32 // size

    def loaded(first, stride):
        """A block is read whole if any of its lanes is on, and else it is zero."""

        def rule(given):
            blocks = given.x.reshape(-1, block)[first + stride * np.arange(8)]
            blocks[~given.on.reshape(8, -1).any(axis=1)] = 0
            return blocks

        return rule

    def stored(first):
        def rule(given):
            blocks = given.blank((first + 15) * block).reshape(-1, block)
            blocks[first::2] = masked(given, given.a).reshape(8, -1)
            return blocks

        return rule

    for stride in (0, 3):
        code = f"LoadAlign<T, BLOCKS>(r, in, {stride}, m)"
        yield register("LoadBlocks", code, loaded(0, stride))
    # The last stride is an offset unless the pointer is updated.
    yield register(
        "LoadBlocks", "T* p = in; LoadAlign<T, BLOCKS, STAY>(r, p, 2, 5, m)", loaded(5, 2)
    )
    code = "T* p = in;" + "LoadAlign<T, BLOCKS, UPDATE>(r, p, 2, 5, m);" * 2
    yield register("LoadBlocks", code, loaded(5, 2))
    yield Case("StoreBlocks", "StoreAlign<T, BLOCKS>(out, a, 2, m);", stored(0))
    yield Case("StoreBlocks", "StoreAlign<T, BLOCKS, STAY>(out, a, 2, 3, m);", stored(3))
    code = """k = CreateMask<T, MaskPattern::ALLF>();
        StoreAlign<T, BLOCKS, UPDATE>(out, b, 2, 3, k);
        StoreAlign<T, BLOCKS, UPDATE>(out, a, 2, 3, m);"""
    yield Case("StoreBlocks", code, stored(3))


def blocks_with_stray_bits():
    """Only a lane's lowest bit counts, so the other three do not make a block be read."""
    code = "k = CreateMask<T>(); Not(k, k, all); LoadAlign<T, BLOCKS>(r, in, 1, k)"
    return register("LoadBlocks", code, lambda g: np.zeros_like(g.a))


def after_three(given, values):
    return np.concatenate([given.blank(3), values])


def unaligned(is_pair):
    states = "UnalignRegForLoad held; UnalignRegForStore kept; T *from = in + 5, *to = out + 3;"
    rows = "LoadUnAlignPre LoadUnAlign LoadUnAlignNext StoreUnAlign StoreUnAlignPost"

    def copy(code, count):
        return Case(rows, states + code, lambda g: after_three(g, g.x[5:][: count(g.lanes)]))

    for less in (0, 7):
        code = f"""LoadUnAlignPre(held, from);
            for (uint16_t i = 0; i < 3; i++) {{
                LoadUnAlign(r, held, from, lanes<R> - {less});
                StoreUnAlign(to, r, kept, lanes<R> - {less});
            }}
            StoreUnAlignPost(to, kept, 0);"""
        yield copy(code, lambda lanes, less=less: 3 * (lanes - less))
    yield Case("StoreUnAlign", "Store(out + 3, a, 11);", lambda g: after_three(g, g.a[:11]))
    # Without a count it stores 256 B, even of a pair of registers.
    yield Case(
        "StoreUnAlign", "Store(out + 3, a);", lambda g: after_three(g, g.a[: 256 // g.a.itemsize])
    )
    if is_pair:
        return
    yield register("LoadUnAlign", "Load(r, in + 5)", lambda g: g.x[5:][: g.lanes])
    code = """AddrReg offset;
        for (uint16_t i = 0; i < 2; i++) {
            offset = CreateAddrReg<T>(i, lanes<R>);
            LoadUnAlignPre(held, from, offset); LoadUnAlign(r, held, from, offset, 0);
            StoreUnAlign(to, r, kept, offset);
        }
        StoreUnAlignPost(to, kept, offset);"""
    yield copy(code, lambda lanes: 2 * lanes)


def squeezed():
    """Each store goes on where the last ended, which the register AR remembers."""

    def rule(given):
        values = np.concatenate([given.a[given.on], given.b[given.n[:: given.a.itemsize]]])
        return given.written(3 + np.arange(len(values)), values, 3 + 2 * given.lanes)

    code = """UnalignRegForStore kept; Reg::ClearSpr<SpecialPurposeReg::AR>();
        Squeeze<T, Reg::GatherMaskMode::STORE_REG>(r, a, m); StoreUnAlign(out + 3, r, kept);
        Squeeze<T, Reg::GatherMaskMode::STORE_REG>(r, b, n); StoreUnAlign(out + 3, r, kept);
        StoreUnAlignPost(out + 3, kept);"""
    return Case("ClearSpr Squeeze StoreSqueezed", code, rule)


def masks_in_memory(size):
    def bits(given, start):
        return np.unpackbits(given.x.view(np.uint8)[start:], bitorder="little")

    def load(code, rule):
        return mask("LoadMask", code, lambda g: rule(g)[:256])

    yield load("LoadAlign(k, in + block<T>)", lambda g: bits(g, 32))
    code = "LoadAlign<T, MaskDist::DIST_US>(k, in + block<T> / 2)"
    yield load(code, lambda g: bits(g, 16).repeat(2))
    yield load("LoadAlign<T, MaskDist::DIST_DS>(k, in + block<T>)", lambda g: bits(g, 32)[::2])
    yield load("LoadAlign(k, in, CreateAddrReg<T>(2, block<T>))", lambda g: bits(g, 64))
    # For a mask, the pointer's step is in bytes.
    yield load("T* p = in;" + "LoadAlign<T, UPDATE>(k, p, 96);" * 2, lambda g: bits(g, 96))
    code = "StoreAlign<T, UPDATE>(out, m, 32); StoreAlign(out, n);"
    yield Case("StoreMask", code, lambda g: packed([g.m, g.n]))
    code = """StoreAlign<T, MaskDist::DIST_PACK>(out, m);
        StoreAlign<T, MaskDist::DIST_PACK>(out, n, CreateAddrReg<T>(1, block<T> / 2));"""
    yield Case("StoreMask", code, lambda g: packed([g.m[::2], g.n[::2]]))
    if size in (2, 4):  # These store a bit for each lane.
        code = """UnalignRegForStore kept; StoreUnAlign(out, m, kept); StoreUnAlign(out, n, kept);
            StoreUnAlign(out, m, kept); StoreUnAlignPost(out, kept, 0);"""
        yield Case("MaskBits", code, lambda g: packed([g.on, g.n[::size], g.on]))


def indices(bits, factor, modulus, is_pair=False):
    """Code that puts `factor * lane % modulus` into each lane of `index`."""
    trait = ", RegTraitNumTwo" * is_pair
    return f"""RegTensor<uint{bits}_t{trait}> index, limit;
        Arange((RegTensor<int{bits}_t{trait}>&)index, 0); Duplicate(limit, {modulus - 1});
        Muls(index, index, {factor}, all); And(index, index, limit, all);"""


def gather_and_scatter(kind, bits, has_paired_index=False):
    """Bytes are gathered into lanes of 16 bits, with zeros above, and scattered from even lanes."""
    step = 2 if size_of(kind) == 1 else 1

    def gathered(given):
        places = np.arange(given.lanes // step) * 37 % 256
        values = bits_of(given.x)[places] * given.on[::step]
        return values.astype(np.uint16) if step == 2 else values

    def scattered(given):
        places, is_on = np.arange(given.lanes // step) * 37 % 128, given.on[::step]
        return given.written(places[is_on], given.a[::step][is_on], 128)

    start = indices(bits, 37, 256, has_paired_index)
    if step == 2:
        wider = kind.replace("8", "16")
        yield other_register("Gather", wider, f"{start} Gather(w, in, index, m)", gathered)
    else:
        yield register("Gather", f"{start} Gather(r, in, index, m)", gathered)
    start = indices(bits, 37, 128, has_paired_index)
    yield Case("Scatter", f"{start} Scatter(out, a, index, m);", scattered)


def gathered_blocks():
    """The first eight indices are offsets in bytes. Half of the blocks are masked off."""

    def rule(given):
        blocks = given.x.reshape(64, -1)[np.arange(8) * 13 % 64]
        blocks[4:] = 0
        return blocks

    code = "k = CreateMask<T, MaskPattern::H>(); GatherB(r, in, index, k)"
    return register("GatherB", indices(32, 13 * 32, 2048) + code, rule)


def barrier():
    code = """StoreAlign(out, a, all); StoreAlign(out + 64, b, all);
        LocalMemBar<MemType::VEC_STORE, MemType::VEC_LOAD>();
        LoadAlign(r, out + 32); StoreAlign(out + 128, r, all);"""
    return Case("LocalMemBar", code, lambda g: np.concatenate([g.a, g.b, g.a[32:], g.b[:32]]))


def aligned_cases(kind):
    size = size_of(kind)
    yield from contiguous(size, is_pair=False)
    yield from distributed_stores(size)
    yield from (distributed_load(name, size) for name in LOADS if size in LOADS[name][0])
    yield from masks_in_memory(size)
    if size < 8:
        yield from (*two_registers(size), *strided(size))
    if kind == "int32":
        yield from (four_loops(), barrier(), blocks_with_stray_bits())


def indexed_cases(kind, is_pair=False):
    size = size_of(kind)
    if size == 8:
        yield from gather_and_scatter(kind, 32)
        yield from gather_and_scatter(kind, 64, has_paired_index=True)
    if not is_pair:
        yield from gather_and_scatter(kind, 8 * max(size, 2))
        yield gathered_blocks()


def simplest_moves():
    yield Case("StoreAlign", "StoreAlign(out, a, m);", lambda g: masked(g, g.a))
    yield register("LoadUnAlign", "Load(r, in + 5)", lambda g: g.x[5:][: g.lanes])


def plain_cases(kind, is_pair=False):
    yield from contiguous(size_of(kind), is_pair)
    yield from unaligned(is_pair)


# A move depends on the size of its elements alone, so the whole list runs on one type of each size.
ONE_OF_EACH_SIZE = "uint8", "float16", "int32", "int64"
KERNELS = {
    "aligned": [Group(kind, [*aligned_cases(kind)]) for kind in ONE_OF_EACH_SIZE],
    "unaligned": [
        *(Group(kind, [*unaligned(False)]) for kind in ONE_OF_EACH_SIZE),
        *(Group(kind, [squeezed()]) for kind in ONE_OF_EACH_SIZE[:3]),
        *(Group(kind, [*plain_cases(kind, True)], True) for kind in ["uint64", *COMPLEX]),
        *(Group(kind, [*simplest_moves()]) for kind in ["bool", *NUMBERS, *COMPLEX, *BYTE_FORMATS]),
    ],
    "indexed": [
        *(Group(kind, [*indexed_cases(kind)]) for kind in NUMBERS),
        *(Group(kind, [*indexed_cases(kind, True)], True) for kind in ("int64", "uint64")),
    ],
}


@pytest.mark.parametrize("name", KERNELS)
def test_each_access_follows_the_vendors_rule(name):
    found = failures(KERNELS[name], NAMES)
    assert not found, found
