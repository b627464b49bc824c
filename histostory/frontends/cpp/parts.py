"""Which parts of the prelude a file needs. Clang need not spend time on the others."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path

_IN_C = (
    r"\bvector_(bool|half|float|(bfloat|hifloat|u?int|fp)\d\w*_t)\b"
    r"|\basc_(load|store)(un)?align|\b(asc_)?mem_bar\b"
)
_REGISTERS = rf"__simd_|__VEC_SCOPE__|RegTensor|MicroAPI|\bReg\b|{_IN_C}"
_BLOCK_LEVEL = (
    r"__simt_vf__|__vector__|__mix__|kernel_operator|asc_simd\.h|AscendC|TILING|GM_ADDR|_IS_AI[CV]"
    rf"|asc_(sync(?!threads)|init|get_block|copy)|{_REGISTERS}"
)
_PARTS = {"HS_BLOCK_LEVEL": _BLOCK_LEVEL, "HS_REGISTERS": _REGISTERS, "HS_REGISTERS_IN_C": _IN_C}

# The C API has a name for each conversion, such as `asc_float2half_rn_sat_v2`: about 600 in all.
_TYPES = {
    **{name: name for name in ("half", "float")},
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "bfloat16": "bfloat16_t",
    "int4x2": "int4b_t",
    "hif8": "hifloat8_t",
    "e4m3": "fp8_e4m3fn_t",
    "e5m2": "fp8_e5m2_t",
    "e2m1x2": "fp4x2_e2m1_t",
    "e1m2x2": "fp4x2_e1m2_t",
}
_ROUNDINGS = {
    "": "NONE",
    "rn": "RINT",
    "rd": "FLOOR",
    "ru": "CEIL",
    "rna": "ROUND",
    "rz": "TRUNC",
    "ro": "ODD",
    "rh": "HYBRID",
}
_TYPE = "|".join(_TYPES)
_CONVERSION = re.compile(
    rf"\b(asc_({_TYPE})2({_TYPE})(?:_(rna|r[ndzuoh]))?(_sat)?(?:_v([234]))?)\b"
)


def needed_by(texts: Collection[str]) -> list[str]:
    """Returns the macros that turn on the parts which these texts need."""

    def has(words: str) -> bool:
        return any(re.search(words, text) for text in texts)

    parts = [part for part, words in _PARTS.items() if has(words)]
    if parts[-1:] == ["HS_REGISTERS"] and has(_instructions_in_c()):  # on the types of `Reg`
        parts.append("HS_REGISTERS_IN_C")
    return parts


@cache
def _instructions_in_c() -> str:
    """Returns a pattern for the C API's names of instructions, such as `asc_add`."""
    header = Path(__file__).with_name("prelude") / "registers_c.h"
    names = re.findall(r"\bHS_C\((\w+),", header.read_text("utf-8"))
    return rf"\basc_({'|'.join(names)})\b"


def conversions_in(texts: Collection[str]) -> str:
    """Returns C++ that declares each of the C API's conversions which the texts name."""
    matches = sorted({each for text in texts for each in _CONVERSION.findall(text)})
    return " ".join(
        f"HS_C_CONVERSION({name}, {_TYPES[source]}, {_TYPES[target]}, CAST_{_ROUNDINGS[rounding]}, "
        f"{int(bool(saturates))}, {int(version or 1) - 1})"
        for name, source, target, rounding, saturates, version in matches
    )
