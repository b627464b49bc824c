"""What the register API cannot model, or the chip cannot run, is refused by name."""

import pytest
from one_core import on_a_core
from support import fault, ints

OPENING = """using namespace Reg; RegTensor<float> a;
    MaskReg all = CreateMask<uint8_t>(); Duplicate(a, 1.0f); auto in = (__ubuf__ float*)UB(u);"""


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        ("vector_hifloat8_t w; asc_float2hif8_rh(w, a, all);", "compile", "HYBRID"),
        (
            "vector_half w; vector_uint32_t index; asc_gather(w, (half*)in, index, all);",
            "compile",
            "`Gather` of float16 by indices of 32 bits",
        ),
        (
            "StoreAlign<float, StoreDist::DIST_INTLV_B32>(in, a, all);",
            "compile",
            "another number of registers",
        ),
        ("MaskGenWithRegTensor<float, 32>(all, a);", "bounds", "no part number 32"),
        ("RegTensor<uint8_t> index; Reg::Gather(a, a, index);", "compile", "as wide as"),
        ("all = MoveMask<uint8_t>();", "compile", "16 or 32 bits"),
    ],
)
def test_a_call_with_no_published_meaning_is_refused(code, kind, words):
    error = fault(lambda: on_a_core(f"__VEC_SCOPE__ {{ {OPENING} {code} }}")[1](ints(8), ints(8)))
    assert (error.kind, words in str(error)) == (kind, True), error
