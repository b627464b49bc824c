"""What the vendors' compilers refuse though it is valid C++, and what their attributes mean.

What we can run all the same is only a warning.
"""

import re
from collections.abc import Iterator

from histostory.chips.architecture import RegisterHints
from histostory.chips.ascend950 import ASCEND_950
from histostory.errors import KernelError
from histostory.frontends.cpp.llvm import UnsupportedError
from histostory.frontends.cpp.modules import Symbol
from histostory.frontends.cpp.outline import Outline
from histostory.frontends.cpp.source import PreprocessedFile, Remark
from histostory.frontends.cpp.tokens import is_name
from histostory.ir.types import Record, Type

_OPERATORS = frozenset("+ - * / < > <= >= == != += -= *= /=".split())
_VECTOR = re.compile(
    r"(u?(char|short|int|long|longlong)|float|half)[234]|\w+x2_t|float8_\w+|Complex.*"
)
_ON_DEVICE = frozenset({"device", "callee", "threaded", "simd", "simd_callee"})


def require_callable(caller: Symbol, callee: Symbol, is_started_as_threads: bool) -> None:
    name = callee.name
    if (
        caller.name.startswith("asc_vf_call")
        and "threaded" in callee.marks
        and not is_started_as_threads
    ):
        summary = f"`{name}` is a __simt_vf__ function, so asc_vf_call needs its number of threads"
        raise UnsupportedError(summary, "give a dim3 first")
    if reason := callee.mark("refuse:"):
        raise UnsupportedError(f"`{name}` is not supported: {reason}")
    if "kernel" in callee.marks:
        raise UnsupportedError(f"a kernel cannot call or launch another, such as `{name}`")
    if is_started_as_threads and "threaded" not in callee.marks:
        raise UnsupportedError(f"`{name}` cannot be started as threads", "mark it __simt_vf__")


def doubts(caller: Symbol, callee: Symbol, is_started_as_threads: bool) -> Iterator[str]:
    """About one function's call of another."""
    is_cuda = caller.file.source.is_cuda
    name = callee.name
    if is_started_as_threads and "maxnreg" in callee.marks:
        yield f"`__maxnreg__` is only for kernels; give `{name}` a `__launch_bounds__`"
    if is_started_as_threads and callee.signature.result:
        yield f"`{name}` is started as threads, so it must return void"
    if caller.prelude_part:
        return
    if reason := callee.mark("doubt:") or (is_cuda and callee.mark("cuda:")):
        yield f"`{name}` {reason}"
    elif callee.prelude_part == "cuda.h" and not is_cuda:
        yield f"`{name}` is CUDA's, and Ascend C lacks it; see docs/cpp.md for Ascend's own names"
    elif is_cuda and callee.prelude_part and _is_ascends(callee):
        yield f"`{name}` is Ascend C's, and CUDA lacks it"
    if callee.prelude_part or callee.is_implicit or _needs_no_mark(callee):
        return
    if not _ON_DEVICE & callee.marks.keys():
        mark = "__device__" if is_cuda else "__aicore__"
        yield f"`{name}` is a host function, which a kernel cannot call; add {mark}"
    elif "cuda" in callee.marks and not is_cuda:
        yield f"`__device__`, which `{name}` has, is CUDA's; Ascend C has `__aicore__`"
    elif "threaded" in callee.marks:
        yield f"`{name}` is a __simt_vf__ function, which only asc_vf_call can start"
    elif caller.marks.keys() & {"threaded", "callee"} and "callee" not in callee.marks:
        yield f"threads in mixed code may call `{name}` only if it is marked __simt_callee__"


def require_vector_cores(kernel: Symbol) -> None:
    if kernel.marks.get("mix", [0])[0]:
        summary = f"`{kernel.name}` is not supported: its `__mix__` asks for Cube, the matrix unit"
        raise UnsupportedError(summary, "for vector cores alone, write `__mix__(0, 1)`")


def is_a_users_struct(kind: Type) -> bool:
    """Unlike `float4` and its kin, which the vendor's compiler has as its own types."""
    return isinstance(kind, Record) and bool(kind.fields) and not _VECTOR.fullmatch(kind.name)


def _is_ascends(function: Symbol) -> bool:
    is_named = re.fullmatch(r"asc_\w+|__h\w+x2(_[a-z]+)?|__(shfl\w*|ballot|all|any)", function.name)
    return function.prelude_part != "cuda.h" and (bool(is_named) or "AscendC" in function.symbol)


def _needs_no_mark(function: Symbol) -> bool:
    """A lambda, or what is `= default`."""
    is_lambda = re.search(r"Ul.*E\d*_|\$_\d", function.symbol)
    is_own = function.name.startswith(("operator()", "__invoke", "operator "))
    return bool(is_lambda and is_own) or bool(re.search(r"=\s*default", function.where.text))


def launch_bound(function: Symbol) -> int:
    """Its `__launch_bounds__`, or the one that Ascend's `__maxnreg__` stands for."""
    if given := function.marks.get("launch_bounds"):
        return given[0]
    if most := register_hints(function).most:
        return next((b for b in (2048, 1024, 512) if most <= ASCEND_950.register_cap(b)), 256)
    return ASCEND_950.default_launch_bounds


def register_hints(function: Symbol) -> RegisterHints:
    bounds = function.marks.get("launch_bounds", [])
    most = function.marks.get("maxnreg")
    return RegisterHints(bool(bounds), max([1, *bounds[1:2]]), most[0] if most else None)


def cluster_size(kernel: Symbol) -> int | None:
    """Its `__cluster_dims__`."""
    sizes = kernel.marks.get("cluster_dims", [])
    if set(sizes[1:]) - {1}:
        summary = "a cluster is supported only along x, as in `__cluster_dims__(4, 1, 1)`"
        raise KernelError("compile", summary, kernel.where)
    return sizes[0] if sizes else None


def kernel_doubts(kernel: Symbol) -> Iterator[str]:
    marks = kernel.marks
    if "launch_bounds" in marks and "maxnreg" in marks:
        yield "a kernel may have `__launch_bounds__` or `__maxnreg__`, and not both"
    if len(marks.get("launch_bounds", ())) > 1 and not kernel.file.source.is_cuda:
        yield "Ascend's `__launch_bounds__` takes one argument"


def cuda_doubts(
    source: PreprocessedFile, outline: Outline, promotions: list[int]
) -> Iterator[Remark]:
    """What only the tokens show. `promotions` are where Clang widens a float by itself."""
    tokens = outline.tokens
    words = outline.tokens.words
    for token in promotions:
        message = "a `half` and a `float` in one operation are ambiguous in CUDA; convert one"
        if _is_an_operand(outline, token):
            yield Remark(message, source.position_at(tokens.starts[token]))
    for token in (n for n, word in enumerate(words) if word == "warpSize"):
        before = words[tokens.clause(token).first : token]
        bracket = tokens.outer[token]
        is_declared = words[bracket] == "[" and all(map(is_name, words[bracket - 2 : bracket]))
        is_length = is_declared and words[bracket - 2] not in ("return", "else", "do")
        if is_length or {"constexpr", "static_assert", "case"} & set(before):
            message = "`warpSize` is no constant in CUDA; write 32"
            yield Remark(message, source.position_at(tokens.starts[token]))


def _is_an_operand(outline: Outline, token: int) -> bool:
    """Whether the expression at a token stands beside an arithmetic operator."""
    tokens = outline.tokens
    words = outline.tokens.words
    first = last = token
    while words[last + 1] in ("(", "[", ".", "->"):
        last = tokens.mate.get(last + 1, last + 2)
    while words[first - 1] in (".", "->"):
        first -= 2
    is_compound = (
        words[token] in _OPERATORS
    )  # then the whole result is widened, as by an assignment
    return not is_compound and not _OPERATORS.isdisjoint((words[first - 1], words[last + 1]))
