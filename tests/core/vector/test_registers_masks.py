"""The instructions that make and change masks. A mask has a bit for each byte of a register."""

import operator

import numpy as np
from register_bench import Case, Group, failures, interleaved, lowest_bits, mask, packed, register
from register_numbers import size_of

# Which of so many lanes each pattern turns on.
PATTERNS = {
    "ALL": lambda lane, lanes: lane < lanes,
    "ALLF": lambda lane, lanes: lane < 0,
    "M3": lambda lane, lanes: lane % 3 == 0,
    "M4": lambda lane, lanes: lane % 4 == 0,
    "H": lambda lane, lanes: lane < lanes // 2,
    "Q": lambda lane, lanes: lane < lanes // 4,
    **{f"VL{n}": lambda lane, lanes, n=n: lane < n for n in (1, 2, 3, 4, 8, 16, 32, 64, 128)},
}
HIGH, LOW = 0x0123456789ABCDEF, 0xF0E1D2C3B4A59687


def pattern(name):
    def rule(given):
        return lowest_bits(PATTERNS[name](np.arange(given.lanes), given.lanes))

    return mask("CreateMask", f"k = CreateMask<T, MaskPattern::{name}, R::trait>()", rule)


def counting_down():
    """Each call takes a register's worth from its count, which stops at 0."""

    def rule(given):
        lanes = np.arange(4 * given.lanes) < given.lanes + 5
        return packed(np.concatenate([lowest_bits(each) for each in np.split(lanes, 4)]))

    code = """uint32_t count = R::REG_NUM * 256 / sizeof(T) + 5;
        for (uint16_t i = 0; i < 4; i++) {
            k = UpdateMask<T, R::trait>(count); StoreAlign((uint8_t*)out + 32 * i, k);
        }"""
    return Case("UpdateMask", code, rule)


def in_use(rows, code, rule):
    """A new mask `k` is stored, and it also steers an instruction, a store and another mask."""

    def lanes(given):
        return rule(given)[:: 256 // given.lanes]

    yield mask(rows, code, rule)
    yield register(rows, f"{code}; Select(r, a, b, k)", lambda g: np.where(lanes(g), g.a, g.b))
    yield Case(
        rows,
        f"{code}; StoreAlign(out, a, k);",
        lambda g: np.where(lanes(g), g.a, g.blank(g.lanes)),
    )
    yield mask(rows, f"{code}; Xor(k, k, n, all)", lambda g: rule(g) ^ g.n)


def logic():
    """`third` is another random mask."""
    start = "MaskReg third; LoadAlign(third, in);"

    def third(given):
        return np.unpackbits(given.a.view(np.uint8)[:32], bitorder="little") != 0

    for name, function in [("And", operator.and_), ("Or", operator.or_), ("Xor", operator.xor)]:
        yield from in_use(
            f"Mask{name}",
            f"{start} {name}(k, third, n, m)",
            lambda g, function=function: function(third(g), g.n) & g.m,
        )
    yield from in_use("MaskNot", "Not(k, n, m)", lambda g: ~g.n & g.m)
    yield from in_use("MaskNot", "Not(k, m, all)", lambda g: ~g.m)
    yield from in_use("MaskOr", "Or(k, m, n, all)", lambda g: g.m | g.n)
    yield from in_use("MaskAnd", "Move(k, n, m)", lambda g: g.n & g.m)
    yield from in_use("", "Move(k, m)", lambda g: g.m)
    code = f"{start} Select(k, third, n, m)"
    yield from in_use("Select", code, lambda g: np.where(g.m, third(g), g.n))


def resizing():
    nothing = np.zeros(128, bool)
    yield from in_use("Pack", "Pack(k, m)", lambda g: np.concatenate([g.m[::2], nothing]))
    code = "Pack<HighLowPart::HIGHEST>(k, m)"
    yield from in_use("Pack", code, lambda g: np.concatenate([nothing, g.m[::2]]))
    yield from in_use("UnPack", "UnPack(k, m)", lambda g: interleaved(g.m[:128], nothing))
    code = "UnPack<HighLowPart::HIGHEST>(k, m)"
    yield from in_use("UnPack", code, lambda g: interleaved(g.m[128:], nothing))


def shuffles(size):
    """All the bits of a lane move together."""

    def zipped(given):
        return interleaved(given.m.reshape(-1, size), given.n.reshape(-1, size)).reshape(2, -1)

    def unzipped(given):
        both = np.concatenate([given.m, given.n]).reshape(-1, size)
        return both[::2].ravel(), both[1::2].ravel()

    for row, rule in [("Interleave", zipped), ("DeInterleave", unzipped)]:
        for half, results in enumerate(["k, other", "other, k"]):
            code = f"MaskReg other; {row}<T>({results}, m, n)"
            yield from in_use(row, code, lambda g, rule=rule, half=half: rule(g)[half])


def from_bits(size):
    """These have a bit for each lane, which becomes all the bits of that lane."""

    def spread(data):
        return (
            np.unpackbits(data.view(np.uint8), bitorder="little")[: 256 // size].repeat(size) != 0
        )

    yield from in_use("MoveMask", "k = MoveMask<T>()", lambda g: spread(np.uint64([LOW, HIGH])))
    for part in (0, 5, 8 * size - 1):
        yield from in_use(
            "MaskFromBits",
            f"MaskGenWithRegTensor<T, {part}>(k, a)",
            lambda g, part=part: spread(np.split(g.a, 8 * size)[part]),
        )


def cases(kind):
    size = size_of(kind)
    yield from map(pattern, PATTERNS)
    yield counting_down()
    if kind == "uint16":
        yield from (*logic(), *resizing())
    if size < 8:
        yield from shuffles(size)
    if size in (2, 4):
        yield from from_bits(size)


KERNELS = {
    "masks": [
        *(
            Group(kind, [*cases(kind)], before=f"SetVectorMask<half>({HIGH}UL, {LOW}UL);")
            for kind in ("uint8", "uint16", "int32", "int64")
        ),
        *(
            Group(kind, [*map(pattern, ("ALL", "H", "M3", "VL3")), counting_down()], is_pair=True)
            for kind in ("int64", "complex32")
        ),
    ]
}


def test_each_mask_follows_the_vendors_rule():
    found = failures(KERNELS["masks"])
    assert not found, found
