"""Whatever Python a kernel contains, a launch ends in a result or a KernelError."""

import ast
import copy
import random
import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from kernel_generator import HEADER, Program, generate, load
from support import partly_long

from histostory import Device, KernelError

CASES = Path(__file__).parents[2] / "cases"
MUTANTS = 45  # of each kernel

RECORDS = """
Pixel = asc.struct({"r": asc.uint8, "g": asc.uint8, "weight": asc.float16}, align=4)

@asc.function
def scaled(v, by=2.0):
    if by == 0:
        return asc.float2(0.0, 0.0), False
    return asc.float2(v.x * by, y=v.y**2), True

@asc.kernel
def kernel(x, table, out, n, T):
    t = asc.threadIdx.x
    tile = asc.ubuf(asc.blockDim.x, Pixel)
    tile[t] = Pixel(t, 2, x[t])
    pair, changed = scaled(x.view(asc.float2)[t], by=t % 3)
    total: T = 0
    for value in x[4:].view(asc.float4)[t % 8]:
        total += value * Pixel.itemsize
    r, g, weight = tile[t]
    out[asc.blockIdx.x, t] = int(total + pair.y + weight) + r - g + changed
"""
POINTERS = """
@asc.function
def total(row, count):
    result = 0
    for i in range(min(count, len(row))):
        result += row[i]
    return result

@asc.kernel
def kernel(x, table, out, n, T):
    t = asc.threadIdx.x
    p = table[t % table.shape[0]]
    q = table[0, 2:] if t & 1 else table[1][1:]
    steps = 0
    while len(p) > 5:
        p = p[1:]
        p, q = q, p
        steps += 1
    mine = out[asc.blockIdx.x]
    mine[t] = total(p, n) + q.view(asc.uint8)[t % 4] + steps
"""
WARPS = """
@asc.kernel(launch_bounds=64)
def kernel(x, table, out, n, T):
    t, lane = asc.threadIdx.x, asc.laneid()
    sums = asc.ubuf((2, n), T)
    v = x[t]
    for distance in (4, 2, 1):
        v += asc.shfl_down(v, distance, width=8) + asc.shfl_xor(v, 1)
    v = asc.reduce_add(math.sqrt(abs(v))) + asc.shfl(v, 0) - asc.shfl_up(v, 1)
    votes = asc.ballot(v > 1)
    if lane == asc.ffs(asc.activemask()) - 1:
        sums[t // asc.warpSize, 0] = v
    asc.syncthreads()
    assert asc.any(t >= 0) and n > 0, f"thread {t} has {v:.2f}"
    if t == 0:
        print("sum", sums[0, 0] + sums[1][0], f"{votes:x}", sep=", ")
        out[asc.blockIdx.x, 0] = asc.popc(votes) + asc.clz(votes)
        asc.threadfence()
        if asc.atomic_add(table[0, 0], 1) == asc.gridDim.x - 1:
            asc.atomic_cas(table[1, 1], 9, out[0, 0])
"""
OPERATOR = """
Cell = asc.struct({"key": asc.int32, "pair": asc.half2, "more": (asc.bfloat16, 2)})

@asc.function
def biased(value, bias, k):
    return value if bias is None else value + bias[k]

@asc.kernel
def kernel(x, table, out, n, T):
    t, best = asc.threadIdx.x, asc.local((2, 2), T)
    for k in asc.unroll(range(4)):
        best[k // 2, k % 2] = biased(asc.ldcg(x[t + k]), None, k)
    cells = asc.ubuf(40, Cell)
    cell = Cell(t, asc.half2(1, 2) * best[0, t & 1], (1, 2))
    cell.more[t % 2] = asc.fma(math.atan2(x[t], 2), asc.rsqrt(2), round(x[t]))
    cells[t] = cell
    asc.atomic_add(cells[t].pair, asc.shfl_xor(cell.pair, 1))
    for k in asc.unroll(range(n), 2):
        cells[t].key += (3, k, 5)[k] + asc.bitcast(asc.float8_e4m3(k), asc.uint8)
    asc.dcci_single(x[t])
    asc.stcg(out[asc.blockIdx.x, t], cells[t].key + int(cells[t].more[1]))
"""
EXPRESSIONS = """
0; -1; 33; 2147483647; -2147483648; 2**40; 18446744073709551615; 10**30; 0.5; 1e39; 1j; True; None
...; "text"; b"x"; (); (1,); (1, 2.0); ((1, 2), 3); [1]; {1: 2}; lambda: 0; [i for i in range(2)]
f"{1!r:>3}"; f"{-1:c}"; (w := 1); math.inf; math.nan; math; asc; int; bool; range; range(2); len
asc.int8; asc.uint64(-1); asc.float16(1); asc.float4; asc.half2(1, 2); asc.threadIdx; asc.shfl
asc.threadIdx.y; asc.ubuf(4, int); asc.ubuf((2, 0), float); asc.syncthreads(); print(); kernel
asc.local(2, int); asc.bfloat16(1); asc.float8_e5m2(1); asc.bfloat16x2(1, 2); asc.unroll(range(2))
"""
WRAPPERS = """
-_; ~_; not _; _[0]; _[1:]; _[-1:]; _[:]; _[0, 0]; _[()]; _[_]; _.x; _.shape; _.shape[0]; _(); _(1)
_.itemsize; _.view(asc.int8); _.view(asc.float4); len(_); abs(_); int(_); bool(_); asc.uint64(_)
asc.float16(_); (_, _); _ if _ else 0; _ if asc.laneid() else _; _ ** 2; _ ** -1; 1 << _; 1 // _
_ == _; _ is None; _ and _; min(_, _); print(_); f"{_:d}"; asc.shfl(_, _); asc.shfl(1, 0, _)
asc.reduce_max(_); asc.popc(_); math.floor(_); asc.atomic_max(_, 1); asc.ubuf(_, int); max(*_)
asc.local(_, int); asc.local(2, _); asc.bitcast(_, asc.half2); asc.ldca(_); asc.stwt(_, _); round(_)
asc.dcci_entire(_); asc.fma(_, _, _); math.pow(_, _); (_, _)[asc.laneid()]; (_, 1)[_]; _.more
"""
STATEMENTS = """
break; continue; return; return _; pass; del _; assert _; assert 0, _; raise _; import os; yield _
w: _; w: _ = 1; w = _; w, = _; w, *z = _; _ = _; _ += 1; _ = 0.5; _: int = 1; global w; print(_)
asc.syncthreads(); while _: pass; for w in _: pass; for _ in range(2): pass; with _: pass
if _: return; if asc.laneid(): break; def inner(): pass; _.x = 1; for w in asc.unroll(_): pass
"""
TOKEN = re.compile(r"\w+(?:\.\d+)?|[-+*/%&|^<>=!]+|\S")


def snippets(text):
    return re.split(r"; |\n", text.strip())


def fixed_program(source):
    arguments = {
        "x": np.linspace(-2, 2, 80, dtype=np.float32),
        "table": np.arange(32, dtype=np.int32).reshape(4, 8),
        "out": np.zeros((2, 40), np.int32),
        "n": 3,
        "T": np.float32,
    }
    return Program(HEADER + source, 2, 40, arguments)


def case(name):
    source = (CASES / f"{name}.py").read_text(encoding="utf-8")
    arguments = {
        "x": np.linspace(-1, 9, 203, dtype=np.float32),
        "lo": np.float32([0]),
        "hi": np.float32([8]),
        "y": np.zeros(5, np.int32),
        "n": 203,
        "bins": 5,
    }
    return Program(
        "import math\n" + source.replace("def histogram(", "def kernel("), 2, 40, arguments
    )


PROGRAMS = {
    "records": fixed_program(RECORDS),
    "pointers": fixed_program(POINTERS),
    "warps": fixed_program(WARPS),
    "operator": fixed_program(OPERATOR),
    **{name: case(name) for name in ("1_basic_simt", "2_mem_optimized", "3_advanced_tuning")},
    **{f"generated_{seed}": generate(seed, depth=2, length=2) for seed in (1, 3)},
}


def functions(tree):
    return [node for node in tree.body if isinstance(node, ast.FunctionDef)]


def mutate_tree(source, rng):
    """Replace, wrap, insert or drop a node in the body of a function."""
    tree = ast.parse(source)
    function = rng.choice(functions(tree))
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    expressions = [node for node in nodes if isinstance(node, ast.expr)]
    statements = [node for node in nodes if isinstance(node, ast.stmt)]

    def filled(templates, node):
        text = rng.choice(snippets(templates))
        return ast.parse(re.sub(r"\b_\b", lambda _: f"({ast.unparse(node)})", text)).body[0]

    if rng.random() < 0.7:
        old, other = rng.choice(expressions), copy.deepcopy(rng.choice(expressions))
        new = rng.choice([other, filled(EXPRESSIONS, old).value, filled(WRAPPERS, old).value])
    else:
        old, other = rng.choice(statements), copy.deepcopy(rng.choice(statements))
        extra = filled(STATEMENTS, rng.choice(expressions))
        new = rng.choice([ast.Pass(), [other, old], [old, other], [extra, old], [old, extra]])

    class Replace(ast.NodeTransformer):
        def visit(self, node):
            return new if node is old else self.generic_visit(node)

    return ast.unparse(ast.fix_missing_locations(Replace().visit(tree)))


def mutate_tokens(source, rng):
    """Drop, double or replace a token in the body of a function."""
    function, lines = rng.choice(functions(ast.parse(source))), source.splitlines()
    row = rng.randrange(function.body[0].lineno - 1, function.end_lineno)
    if tokens := list(TOKEN.finditer(lines[row])):
        old = rng.choice(tokens)
        pool = [*TOKEN.findall(source), "@", "**", "/", "is", "in", "0", "1.5", "99999"]
        alike = [token for token in pool if token[0].isalnum() == old[0][0].isalnum()]
        new = rng.choice(["", f"{old[0]} {old[0]}", *rng.choices(alike, k=4)])
        lines[row] = lines[row][: old.start()] + new + lines[row][old.end() :]
    return "\n".join(lines)


class BoundLoops(ast.NodeTransformer):
    """`max_passes` bounds while loops only, and a mutant's range may have billions of steps."""

    def visit_For(self, node):
        name = f"passes_{node.lineno}"
        self.generic_visit(node)
        node.body[:0] = ast.parse(f"{name} += 1\nif {name} > 20: break").body
        return [*ast.parse(f"{name} = 0").body, node]


def mutant(source, rng):
    """One to three mutations that leave valid Python."""
    remaining = rng.choice([1, 1, 1, 2, 3])
    while remaining:
        try:
            changed = rng.choice([mutate_tree, mutate_tree, mutate_tokens])(source, rng)
            compile(changed, "mutant", "exec")
        except (SyntaxError, ValueError, IndexError, AttributeError):  # it made no valid Python
            continue
        source, remaining = changed, remaining - 1
    return ast.unparse(BoundLoops().visit(ast.parse(source)))


def outcome(program, source, path):
    kernel = load(source, path).kernel
    try:
        kernel[program.grid, program.block, Device(max_passes=50)](*program.fresh_arguments())
    except KernelError as error:
        assert str(error).startswith(error.kind)
        assert error.file == str(path) and 1 <= error.line <= len(source.splitlines())
        return error.kind
    return "result"


@pytest.mark.parametrize("name", partly_long(PROGRAMS, 5))
def test_mutants_end_in_a_result_or_a_kernel_error(name, tmp_path):
    program, rng = PROGRAMS[name], random.Random(name)
    assert outcome(program, program.source, tmp_path / "original.py") == "result"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)
        outcomes = Counter(
            outcome(program, mutant(program.source, rng), tmp_path / f"mutant_{index}.py")
            for index in range(MUTANTS)
        )
    assert outcomes["compile"] >= 3 and outcomes["result"] >= 3, outcomes
