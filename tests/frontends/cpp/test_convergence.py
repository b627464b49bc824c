"""Lanes rejoin where the source's statements end, as `activemask` shows."""

import numpy as np
import pytest
from support import cpp, ints

T = np.arange(32)
BEFORE = """#define LANES __popc(asc_activemask())
    struct Guard { int n = 0; __aicore__ ~Guard() { n++; } };"""
EVEN = T % 2 == 0

# Each stores how many lanes are with it. `GUARD` is nothing, or an object with a destructor.
CASES = {
    "after an if": ("if (t & 1) { GUARD a[t] = 1; } a[t] = LANES;", 32),
    "after an if whose other arm returns": (
        "if (t >= 8) { GUARD if (t & 1) a[t] = 1; } else { GUARD return; } a[t] = LANES;",
        24 * (T >= 8),
    ),
    "in an arm that either test leads to": (
        "GUARD if (t < 4 || a[t] + t > 27) a[t] = LANES;",
        8 * ((T < 4) | (T > 27)),
    ),
    "in an else that either test leads to": (
        "GUARD if (t > 3 && a[t] + t < 28) {} else a[t] = LANES;",
        8 * ((T < 4) | (T > 27)),
    ),
    "under a conditional test": (
        "if (t & 1 ? t < 8 : a[t] + t > 99) a[t] = LANES;",
        4 * ~EVEN * (T < 8),
    ),
    "in the second operand": ("a[t] = t < 20 && LANES == 20;", T < 20),
    "before a break": (
        "for (int i = 0; ; i++) { GUARD if (i == t % 4) { a[t] = LANES; break; } }",
        8,
    ),
    "before a break after the last continue": (
        "int i = 0; while (i < 9) { GUARD if (i++ < t % 4) continue; a[t] = LANES; break; }",
        8,
    ),
    "before a return in an endless loop": (
        "int i = 0; while (true) { GUARD if (i++ < t % 4) continue; a[t] = LANES; return; }",
        8,
    ),
    "after a loop that they leave apart": (
        "for (int i = 0; i < 9; i++) { GUARD if (i == t % 4) break; } a[t] = LANES;",
        32,
    ),
    "after a loop's only break": (
        "for (int i = 0; ; i++) { GUARD if (i == t % 4) break; } a[t] = LANES;",
        32,
    ),
    "after a continue": (
        "for (int i = 0; i < 2; a[t] = LANES, i++) { GUARD if (t & 1) continue; a[t] = 1; }",
        32,
    ),
    "in a while's test after a continue": (
        "int i = 0; while (a[t] = LANES, i++ < 2) { GUARD if (t & 1) continue; a[t] = 1; }",
        32,
    ),
    "after a do that does not repeat": (
        "do { GUARD if (t & 1) break; a[t] = 1; } while (0); a[t] = LANES;",
        32,
    ),
    "after an inner loop": (
        "for (int i = 0; i < 2; i++) { for (int j = 0; j < t; j++) { GUARD } a[t] = LANES; }",
        32,
    ),
    "where one case falls into the next": (
        "switch (t % 4) { case 0: { GUARD a[t] = 1; } case 1: a[t] = LANES; break; case 2: ; }",
        16 * (T % 4 < 2),
    ),
    "after a switch": (
        "switch (t % 4) { case 0: return; case 1: { GUARD break; } default: ; } a[t] = LANES;",
        24 * (T % 4 > 0),
    ),
    "after a function with several returns": (
        "[&] { GUARD if (t & 1) return; for (int i = 0; i < t; i++) if (i > 5) return; }();"
        "a[t] = LANES;",
        32,
    ),
}


@pytest.mark.parametrize("guard", ["", "Guard guard;"])
@pytest.mark.parametrize("name", CASES)
def test_lanes_are_together(name, guard):
    body, expected = CASES[name]
    cpp(body.replace("GUARD", guard), before=BEFORE)[1, 32](a := ints(32))
    np.testing.assert_array_equal(a, expected)
