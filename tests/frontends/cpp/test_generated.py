"""Generated programs agree with the host's compiler, and damaged files end in a KernelError."""

import random
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from cpp_generator import program
from host_compiler import on_the_host
from support import cpp, cpp_file, ints, partly_long

from histostory import Device, KernelError
from histostory.histogram.target import CASE_FILES

SEEDS = range(20)
MUTANTS = 15  # for each seed


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return on_the_host(list(map(program, SEEDS)), 64, tmp_path_factory.mktemp("host"))


@pytest.mark.parametrize("seed", partly_long(SEEDS, 10))
def test_a_generated_program_agrees_with_the_host(seed, expected):
    kernel = cpp("a[t] = run(t);", before=f"#define D __aicore__\n{program(seed)}")
    kernel[1, 64](a := ints(64))
    assert a.tolist() == expected[seed]
    assert len(set(expected[seed])) > 1


def mutated(text, rng):
    """Most changes keep the syntax, so that they reach the lowering."""
    tokens = re.findall(r"\w+|\s+|[<>=!+\-*&|]{2}|.", re.sub("//.*", "", text))
    places = [n for n, token in enumerate(tokens) if token.strip()]
    kinds = r"\d\w*", r"int|float|bool|u?int\d+_t|auto", r"[a-z]\w{0,5}", r"[-+*/%&|^<>]+|[=!<>]="
    for _ in range(rng.randint(1, 2)):
        place, kind = rng.choice(places), rng.choice(kinds)
        alike = [n for n in places if re.fullmatch(kind, tokens[n])]
        if rng.random() < 0.8:
            extra = rng.choice(["0", "double", "half", "char", "1e30f", "void", "4294967295u"])
            tokens[rng.choice(alike)] = rng.choice([tokens[rng.choice(alike)]] * 3 + [extra])
        else:
            tokens[place] = rng.choice(["", tokens[rng.choice(places)]])
    return "".join(tokens)


def outcome(text):
    x, ends = np.linspace(0, 1, 50, dtype=np.float32), np.array([[0], [1]], np.float32)
    try:
        kernel = cpp_file(text)
        shape = (2, 32) if kernel.launch_bounds else (2,)
        given = (x, *ends, ints(4), 50, 4) if "histogram" in text else (ints(64),)
        kernel[(*shape, Device(max_passes=300))](*given)
    except KernelError as error:
        assert error.line >= 1
        return error.kind
    return "result"


PROGRAMS = re.split("// --- .*", Path(__file__).with_name("programs.h").read_text())[1:]
KERNEL = (
    "#define D __aicore__\n{}\n__global__ void k(int* a) {{ a[threadIdx.x] = run(threadIdx.x); }}"
)
FILES = [file.with_suffix(".asc").read_text() for file in CASE_FILES]
FILES += [KERNEL.format(text) for text in PROGRAMS]


@pytest.mark.parametrize("seed", partly_long(range(8), 1))
def test_a_mutant_ends_in_a_result_or_a_kernel_error(seed):
    rng = random.Random(seed)
    outcomes = Counter(outcome(mutated(rng.choice(FILES), rng)) for _ in range(MUTANTS))
    assert len(outcomes) > 1
