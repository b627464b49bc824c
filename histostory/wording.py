"""Puts a message into a chip's or a language's words.

Every message is written once, for the Ascend 950 and in Python's spelling. A chip and a source
language each have a `Wording` that translates it:

    "UB needs asc.syncthreads()"  ->  "shared memory needs __syncthreads()"    (H100, CUDA)

A remedy quotes code, so it goes through both. Other text goes through the chip's alone.
"""

import re
from collections.abc import Callable, Mapping

# A regular expression and what replaces it, as `re.sub` takes them.
Substitution = tuple[str, str | Callable[[re.Match[str]], str]]


class Wording:
    """Substitutions that are applied in order. With none, it leaves a text as it is."""

    def __init__(self, *substitutions: Substitution) -> None:
        self._substitutions = substitutions

    @classmethod
    def of_terms(cls, terms: Mapping[str, str]) -> "Wording":
        """Replaces whole words, but never a user's names: those in backticks or before an index."""
        quoted = r"`[^`]*`"
        term = rf"(?<![\w.])({'|'.join(terms)})(?![\w\[]|\.\w)"
        return cls((f"{quoted}|{term}", lambda found: terms.get(found[0], found[0])))

    def then(self, other: "Wording") -> "Wording":
        return Wording(*self._substitutions, *other._substitutions)

    def __call__(self, text: str) -> str:
        for pattern, replacement in self._substitutions:
            text = re.sub(pattern, replacement, text)
        return text


# For the Ascend 950, and for Python.
AS_WRITTEN = Wording()

_FLAG = "AscendC::{}Flag<AscendC::HardEvent::\\1>(id)"
IN_ASCEND_C = Wording(
    (r"hopper\.syncwarp", "__syncwarp"),
    (r"hopper\.cluster_sync", "cluster.sync"),
    (r"asc\.(atomic_\w+|ldcg)\(a\[i\]", r"asc_\1(&a[i]"),
    (r"asc\.bitcast\(v, asc\.int32\)", "__float_as_int(v)"),
    (r"\basc\.(?!struct)([a-z]\w+)", r"asc_\1"),
    (r'(?:aicore\.)?set_flag\("(\w+)"\)', _FLAG.format("Set")),
    (r'wait_flag\("(\w+)"\)', _FLAG.format("Wait")),
    (r"aicore\.set_atomic_add\(\)", "AscendC::SetAtomicAdd<T>()"),
    (r"aicore\.duplicate", "AscendC::Duplicate"),
    (r"\(launch_bounds=(\d+)\)", r"with __launch_bounds__(\1)"),
)
IN_CUDA = IN_ASCEND_C.then(
    Wording((r"asc_atomic_add", "atomicAdd"), (r"\basc_(syncthreads|threadfence|ldcg)", r"__\1"))
)
