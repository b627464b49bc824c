"""Settles which struct GET_TILING_DATA reads, where the preprocessor alone cannot."""

import re
from collections.abc import Callable, Iterable

_QUOTED_TEST = re.compile(r'__hs_unquote\(([^,]*), *((?:"[^"]*"\s*)+)\)')
_REGISTERED = "decltype(__hs_tiling(0, 0))"
_SELECTED = re.compile(r"^(?![ \t]*//).*\bASCENDC_TPL_TILING_STRUCT_SEL\s*\(([\w:\s]+)\)", re.M)
_DEFAULT = re.compile(r"(\w+)\s+__hs_tiling\(__hs_when<true,")
_BETWEEN = "__hs_next_test"


def with_tests(text: str, files: Iterable[str], expanded: Callable[[str], str]) -> str:
    """`text` is preprocessed from the texts `files`, and `expanded` applies their macros.

    REGISTER_TILING_FOR_TILINGKEY has its test in a string, where no macro has been expanded.
    """
    if _REGISTERED not in text:  # every struct is named where it is read, so no test matters
        return _QUOTED_TEST.sub(lambda found: "false" + "\n" * found[0].count("\n"), text)
    selected = {name.split("::")[-1].strip() for each in files for name in _SELECTED.findall(each)}
    if selected - set(_DEFAULT.findall(text)):
        text = text.replace(_REGISTERED, "typename __hs_selected_tiling<>::type")
    tests = [
        " ".join(test.replace('"', "").replace("TILING_KEY_VAR", f"({key})").split())
        for key, test in _QUOTED_TEST.findall(text)
    ]
    plain = iter(expanded(f" {_BETWEEN} ".join(tests)).split(_BETWEEN) if tests else ())
    return _QUOTED_TEST.sub(lambda found: next(plain) + "\n" * found[0].count("\n"), text)
