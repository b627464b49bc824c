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
# A smaller launch bound leaves each thread more registers.
_LAUNCH_BOUNDS = 2048, 1024, 512, 256
_VECTOR = re.compile(
    r"(u?(char|short|int|long|longlong)|float|half)[234]|\w+x2_t|float8_\w+|Complex.*"
)
_ON_DEVICE = frozenset({"device", "callee", "threaded", "simd", "simd_callee"})


def require_callable(caller: Symbol, callee: Symbol, is_started_as_threads: bool) -> None:
    name = callee.name
    is_vf_call = caller.name.startswith("asc_vf_call")
    if is_vf_call and "threaded" in callee.marks and not is_started_as_threads:
        summary = f"`{name}` is a __simt_vf__ function, so asc_vf_call needs its number of threads"
        raise UnsupportedError(summary, "give a dim3 first")
    if reason := callee.mark("refuse:"):
        raise UnsupportedError(f"`{name}` is not supported: {reason}")
    if "kernel" in callee.marks and not _is_a_plain_call(caller, callee):
        raise UnsupportedError(f"a kernel cannot call or launch another, such as `{name}`")
    if is_started_as_threads and "threaded" not in callee.marks:
        raise UnsupportedError(f"`{name}` cannot be started as threads", "mark it __simt_vf__")


def _is_a_plain_call(caller: Symbol, callee: Symbol) -> bool:
    """Ascend C lets block-level code call a `__global__ __aicore__` function like any other."""
    source = caller.file.source
    if source.is_cuda or "device" not in caller.marks or "device" not in callee.marks:
        return False
    launch = rf"\b{re.escape(callee.name)}\s*(<[^;]*>)?\s*<<<"
    return not re.search(launch, source.text[source.prelude_end :])


def call_warnings(caller: Symbol, callee: Symbol, is_started_as_threads: bool) -> Iterator[str]:
    """Yields what the vendor's compiler would object to in one function's call of another."""
    is_cuda = caller.file.source.is_cuda
    name = callee.name
    if is_started_as_threads and "maxnreg" in callee.marks:
        yield f"`__maxnreg__` is only for kernels; give `{name}` a `__launch_bounds__`"
    if is_started_as_threads and callee.signature.result:
        yield f"`{name}` is started as threads, so it must return void"
    if caller.prelude_header:
        return
    reason = callee.mark("warn:") or (is_cuda and callee.mark("cuda:"))
    if reason:
        yield f"`{name}` {reason}"
    elif callee.prelude_header == "cuda.h" and not is_cuda:
        yield f"`{name}` is CUDA's, and Ascend C lacks it; see docs/cpp.md for Ascend's own names"
    elif is_cuda and callee.prelude_header and _is_only_in_ascend_c(callee):
        yield f"`{name}` is Ascend C's, and CUDA lacks it"
    if callee.prelude_header or callee.is_implicit or _needs_no_mark(callee):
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
    cube_cores = kernel.marks.get("mix", [0])[0]
    if cube_cores:
        summary = f"`{kernel.name}` is not supported: its `__mix__` asks for Cube, the matrix unit"
        raise UnsupportedError(summary, "for vector cores alone, write `__mix__(0, 1)`")


def is_a_users_struct(kind: Type) -> bool:
    """Whether it is a struct other than those, such as `float4`, that the vendor builds in."""
    return isinstance(kind, Record) and bool(kind.fields) and not _VECTOR.fullmatch(kind.name)


def _is_only_in_ascend_c(function: Symbol) -> bool:
    is_named = re.fullmatch(r"asc_\w+|__h\w+x2(_[a-z]+)?|__(shfl\w*|ballot|all|any)", function.name)
    return function.prelude_header != "cuda.h" and (bool(is_named) or "AscendC" in function.symbol)


def _needs_no_mark(function: Symbol) -> bool:
    """Whether it is a lambda or `= default`, which device code may call without a mark."""
    mentions_lambda = re.search(r"Ul.*E\d*_|\$_\d", function.symbol)
    is_lambda_member = function.name.startswith(("operator()", "__invoke", "operator "))
    is_defaulted = re.search(r"=\s*default", function.where.text)
    return bool((mentions_lambda and is_lambda_member) or is_defaulted)


def launch_bound(function: Symbol) -> int:
    """Returns its `__launch_bounds__`, or else the largest that its `__maxnreg__` allows."""
    if given := function.marks.get("launch_bounds"):
        return given[0]
    if most := register_hints(function).most:
        fitting = (bound for bound in _LAUNCH_BOUNDS if most <= ASCEND_950.register_cap(bound))
        return next(fitting, _LAUNCH_BOUNDS[-1])
    return ASCEND_950.default_launch_bounds


def register_hints(function: Symbol) -> RegisterHints:
    bounds = function.marks.get("launch_bounds", [])
    most = function.marks.get("maxnreg")
    fewest_blocks = max(1, bounds[1]) if len(bounds) > 1 else 1
    return RegisterHints(bool(bounds), fewest_blocks, most[0] if most else None)


def cluster_size(kernel: Symbol) -> int | None:
    """Returns the number of blocks that its `__cluster_dims__` asks for, if it has one."""
    sizes = kernel.marks.get("cluster_dims", [])
    if set(sizes[1:]) - {1}:
        summary = "a cluster is supported only along x, as in `__cluster_dims__(4, 1, 1)`"
        raise KernelError("compile", summary, kernel.where)
    return sizes[0] if sizes else None


def kernel_warnings(kernel: Symbol) -> Iterator[str]:
    marks = kernel.marks
    if "launch_bounds" in marks and "maxnreg" in marks:
        yield "a kernel may have `__launch_bounds__` or `__maxnreg__`, and not both"
    if len(marks.get("launch_bounds", ())) > 1 and not kernel.file.source.is_cuda:
        yield "Ascend's `__launch_bounds__` takes one argument"


def cuda_warnings(
    source: PreprocessedFile, outline: Outline, promotions: list[int]
) -> Iterator[Remark]:
    """Yields what nvcc refuses and the LLVM IR does not show.

    `promotions` are the tokens at which Clang has implicitly widened a half to a float.
    """
    tokens = outline.tokens
    words = tokens.words
    for token in promotions:
        message = "a `half` and a `float` in one operation are ambiguous in CUDA; convert one"
        if _is_an_operand(outline, token):
            yield Remark(message, source.position_at(tokens.starts[token]))
    for token in (n for n, word in enumerate(words) if word == "warpSize"):
        before = words[tokens.clause(token).first : token]
        bracket = tokens.enclosing[token]
        is_declared = words[bracket] == "[" and all(map(is_name, words[bracket - 2 : bracket]))
        is_length = is_declared and words[bracket - 2] not in ("return", "else", "do")
        if is_length or {"constexpr", "static_assert", "case"} & set(before):
            message = "`warpSize` is no constant in CUDA; write 32"
            yield Remark(message, source.position_at(tokens.starts[token]))


def _is_an_operand(outline: Outline, token: int) -> bool:
    """Whether the expression at a token stands beside an arithmetic operator."""
    tokens = outline.tokens
    words = tokens.words
    first = last = token
    while words[last + 1] in ("(", "[", ".", "->"):
        last = tokens.closing_bracket.get(last + 1, last + 2)
    while words[first - 1] in (".", "->"):
        first -= 2
    # If the token is itself an operator, its whole result is widened, as by an assignment.
    is_compound = words[token] in _OPERATORS
    return not is_compound and not _OPERATORS.isdisjoint((words[first - 1], words[last + 1]))
